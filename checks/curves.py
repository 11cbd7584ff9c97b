"""How far apart two curves of a program's loss are, over the steps that both have."""

from collections.abc import Sequence

Curve = Sequence[float]

# Summing in another order moves a loss in float32 by less than this share.
ROUNDING = 1e-4
# Two commits differ if their curves are so many times as far apart as those of one commit.
BEYOND_NOISE = 3


def distance(a: Curve, b: Curve) -> float:
    return max(_gaps(a, b), default=0)


def differs(curve: Curve, old: Curve, new: Curve) -> bool:
    """Whether it has left `old` by a good part of what `new` has."""
    return distance(curve, old) > max(ROUNDING, distance(old, new) / BEYOND_NOISE)


def described(old: Curve, new: Curve, noise: float = 0) -> str:
    gaps, least = _gaps(old, new), max(ROUNDING, noise)
    first = next((n for n, gap in enumerate(gaps) if gap > least), 0)
    widest = gaps.index(max(gaps))
    values = [f"{old[n]:.6g} → {new[n]:.6g}" for n in (first, widest)]
    most = f", and most at step {widest + 1} ({values[1]})" if widest != first else ""
    return f"the curve differs: first at step {first + 1} ({values[0]}){most}"


def _gaps(a: Curve, b: Curve) -> list[float]:
    """As a share of the largest loss so far, since a loss may come near zero."""
    gaps, size = [], 0.0
    for x, y in zip(a, b, strict=False):
        size = max(size, abs(x), abs(y))
        gaps.append(abs(x - y) / (size or 1))
    return gaps

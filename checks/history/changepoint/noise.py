"""How likely a new level is, given the noise. Values are logarithms, in a row for each series.

`noise` holds a series' past distances from its level, oldest first, with NaN where it has none.
"""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating]

# No two runs agree better than this, whatever a source's rounding suggests.
LEAST_NOISE = 0.0005
# Turns the median distance between neighbouring runs into a normal standard deviation.
TO_DEVIATION = 1.0484
BANDWIDTH = 0.7
# This share of the density is spread as widely as the series' worst runs.
WIDE_SHARE = 0.4
# A step is tested at these multiples of its apparent size, since that is itself uncertain.
SIZES = np.array([0.7, 0.85, 1, 1.15, 1.3])
CORRELATED = 5
# A move from 3 to 4 may be rounding. A larger one counts as a change, whatever the source.
COARSEST = np.log(1.4)


def quantile(values: Array, q: float) -> Array:
    """Of each row, ignoring NaN. Many times faster than np.nanquantile."""
    ordered = np.sort(values, axis=1)
    place = q * np.maximum(_runs(values) - 1, 0)
    rows, low = np.arange(len(values)), np.floor(place).astype(int)
    below, above = ordered[rows, low], ordered[rows, np.ceil(place).astype(int)]
    result: Array = below + (above - below) * (place - low)
    return result


def median(values: Array) -> Array:
    """`quantile` at a half, in fewer steps, since it is taken at every run."""
    ordered, runs, rows = np.sort(values, axis=1), _runs(values), np.arange(len(values))
    below, above = ordered[rows, (runs - 1) // 2], ordered[rows, runs // 2]
    result: Array = below + (above - below) * np.float64(0.5)
    return result


def _runs(values: Array) -> NDArray[np.intp]:
    runs: NDArray[np.intp] = (values == values).sum(axis=1, dtype=np.uint16).astype(np.intp)
    return runs


def deviation(values: Array) -> float:
    """A series' noise as a standard deviation, or NaN with under two values.

    It comes from the differences between neighbouring runs, so that a step is no noise.
    """
    values = values[np.isfinite(values)]
    return float(deviations(values[None])[0]) if len(values) > 1 else np.nan


def deviations(values: Array) -> Array:
    """The `deviation` of each row, for rows that have NaN only at their ends."""
    return TO_DEVIATION * median(np.abs(np.diff(values)))


def spread(noise: Array, q: float = 0.68) -> Array:
    """A robust standard deviation, widened where few runs make it uncertain."""
    runs = _runs(noise)
    result: Array = np.maximum(quantile(np.abs(noise), q), LEAST_NOISE) * (1 + 30 / runs**2)
    return result


def evidence(recent: Array, size: Array, noise: Array) -> Array:
    """The log likelihood ratio of "`recent` lies `size` away" to "nothing changed".

    The density is a kernel estimate from the series' own noise, so a second level or a habit of
    spikes explains runs that a bell curve could not. It is mirrored, because the level of a
    two-level series may sit on either.
    """
    narrow = (BANDWIDTH * spread(noise, 0.6)).astype(np.float32)[:, None, None]
    wide = spread(noise, 0.95)[:, None]
    noise, runs = np.where(np.isnan(noise), np.float32(np.inf), noise), _runs(noise)[:, None]
    centres = np.concatenate([noise, -noise], axis=1)[:, None, :]

    def log_likelihood(values: Array) -> Array:
        near = _kernel(values.astype(np.float32)[:, :, None] - centres, narrow).sum(axis=2)
        density = (1 - WIDE_SHARE) * near / (2 * runs) + WIDE_SHARE * _kernel(values, wide)
        total: Array = np.log(density).sum(axis=1)
        return total

    moved = [log_likelihood(recent - (share * size)[:, None]) for share in SIZES]
    ratio: Array = np.logaddexp.reduce(moved) - np.log(len(SIZES)) - log_likelihood(recent)
    return ratio


def is_rounding(size: Array, noise: Array) -> NDArray[np.bool_]:
    """Whether a move is about as large as the smallest that the series has ever shown.

    Then it is one step of the source's rounding, which makes the series look steadier than it is.
    """
    finest = np.where(np.abs(noise) > LEAST_NOISE, np.abs(noise), np.inf).min(axis=1)
    steps = np.abs(size) / finest
    rounding: NDArray[np.bool_] = (np.round(steps) == 1) & (np.abs(size) < COARSEST)
    return rounding


def _kernel(distance: Array, scale: Array) -> Array:
    """Student's t with 3 degrees of freedom, whose heavy tails keep a spike from being proof."""
    density: Array = (1 / (1 + (distance / scale) ** 2 / 3)) ** 2 / scale
    return density


def shared_part(noise: Array, size: Array, rows: NDArray[np.intp]) -> Array:
    """How much of each chosen row's move its correlated series made too, from 0 to 1.

    Those are the series whose noise is most like its own: stages of one pipeline, or cases
    of one process. When they move together, that is one event and not many.
    """
    scale = spread(noise)
    # arcsinh keeps one huge spike from deciding a correlation.
    shapes = np.arcsinh(noise / (10 * scale[:, None]).astype(np.float32))
    shapes[np.isnan(shapes)] = 0
    shapes -= shapes.mean(axis=1, keepdims=True)
    shapes /= np.sqrt(np.einsum("ij,ij->i", shapes, shapes))[:, None] + np.float32(1e-9)
    moved, count = size / scale, min(CORRELATED, len(noise))
    parts = []
    for chunk in np.array_split(rows, len(rows) // 256 + 1):
        likeness = shapes[chunk] @ shapes.T
        likeness[np.arange(len(chunk)), chunk] = 0
        closest = np.argpartition(-likeness, count - 1, axis=1)[:, :count]
        weights = np.take_along_axis(likeness, closest, axis=1).clip(0)
        alike = (moved[closest] / moved[chunk, None]).clip(0, 1)
        parts.append((weights * alike).sum(axis=1) / CORRELATED)
    return np.concatenate(parts)


def discoveries(log_ratios: Array, tested: int, rate: float) -> NDArray[np.bool_]:
    """The e-Benjamini-Hochberg procedure, which holds however the series depend on each other.

    The more series are tested, the more evidence one alone needs, and the more that moved on the
    same night, the less.
    """
    ordered = np.sort(log_ratios)[::-1]
    accepted = ordered[ordered >= np.log(tested / (rate * np.arange(1, len(ordered) + 1)))]
    found: NDArray[np.bool_] = log_ratios >= (accepted[-1] if accepted.size else np.inf)
    return found

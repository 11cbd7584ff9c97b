"""What the fingerprints of some pairs say: whether both commits ran the same code.

Only the two processes of a pair are compared, since other pairs may have run other cases too.
"""

from collections.abc import Sequence
from dataclasses import replace

from nightbench.checks.investigation.samples import Pairs
from nightbench.records.findings import Series
from nightbench.records.fingerprints import Fingerprint
from nightbench.records.results import Status


def ran_the_same(series: Series, pairs: Pairs) -> bool:
    """The same kernels and, for a wall time, the same code on the host too.

    The two may still differ in their data, or in arguments that the fingerprints do not hold.
    """
    kernels = [(a.gpu, b.gpu) for a, b in _fingerprints(replace(series, clock="device"), pairs)]
    if series.clock == "device":
        return _match(kernels)
    return has_the_same_host_code(series, pairs) and (not kernels or _match(kernels))


def has_the_same_host_code(series: Series, pairs: Pairs) -> bool:
    """In the pairs that counted their calls. There must be one."""
    return _match([(a.host, b.host) for a, b in _fingerprints(series, pairs) if a.host and b.host])


def was_retuned(series: Series, pairs: Pairs) -> bool:
    """Whether the autotuners had the same candidates at both commits, and chose differently."""
    found = _fingerprints(series, pairs)
    has_the_same_candidates = _match([(a.candidates, b.candidates) for a, b in found])
    return has_the_same_candidates and any(a.choice != b.choice for a, b in found)


def held_ratios(series: Series, pairs: Pairs) -> list[float]:
    """Each pair's ratio with the autotuners held at one candidate. Empty if any pair lacks it."""
    found = _fingerprints(series, pairs)
    ratios = [b.held_us / a.held_us for a, b in found if a.held_us and b.held_us]
    return ratios if len(ratios) == len(pairs) else []


def _fingerprints(series: Series, pairs: Pairs) -> list[tuple[Fingerprint, Fingerprint]]:
    """Of the pairs in which both commits timed it."""
    results = ((old.results.get(series), new.results.get(series)) for old, new in pairs)
    return [
        (Fingerprint.of(a), Fingerprint.of(b))
        for a, b in results
        if a and b and a.status == b.status == Status.OK
    ]


def _match(digests: Sequence[tuple[str, str]]) -> bool:
    return bool(digests) and all(a and a == b for a, b in digests)

"""What the fingerprints of some pairs say: whether both commits ran the same code."""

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
    kernels = [each.gpu for each in _fingerprints(replace(series, clock="device"), pairs)]
    if series.clock == "device":
        return _are_one(kernels)
    return has_the_same_host_code(series, pairs) and (not kernels or _are_one(kernels))


def has_the_same_host_code(series: Series, pairs: Pairs) -> bool:
    """In each process that counted its calls, which at least one of each commit must have done."""
    old, new = (
        [Fingerprint.of(r).host for pair in pairs if (r := pair[n].results.get(series))]
        for n in (0, 1)
    )
    return any(old) and any(new) and _are_one(list(filter(None, (*old, *new))))


def was_retuned(series: Series, pairs: Pairs) -> bool:
    """Whether the autotuners had the same candidates at both commits, and chose differently."""
    found = _fingerprints(series, pairs)
    return _are_one([each.candidates for each in found]) and len({e.choice for e in found}) > 1


def held_ratios(series: Series, pairs: Pairs) -> list[float]:
    """Each pair's ratio with the autotuners held at one candidate. Empty if any pair lacks it."""
    times = [[Fingerprint.of(sample.results[series]).held_us for sample in pair] for pair in pairs]
    ratios = [new / old for old, new in times if old and new]
    return ratios if len(ratios) == len(pairs) else []


def _fingerprints(series: Series, pairs: Pairs) -> list[Fingerprint]:
    """Of the pairs in which both commits timed it."""
    results = ([sample.results.get(series) for sample in pair] for pair in pairs)
    timed = (both for both in results if all(each and each.status == Status.OK for each in both))
    return [Fingerprint.of(each) for both in timed for each in both if each]


def _are_one(digests: Sequence[str]) -> bool:
    return len(set(digests)) == 1 and all(digests)

"""Measuring chosen series of one suite at chosen commits, each time in fresh processes."""

import statistics
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from nightbench.checks.paired import controlled, paired
from nightbench.records.aliases import all_names, current_name
from nightbench.records.findings import Finding, Kind, Rerun, Series
from nightbench.records.results import PASSES, UNKNOWN, Result, Status
from nightbench.records.runs import Pins
from nightbench.tasks.bench import Bench
from nightbench.tasks.run import draft_folder
from nightbench.warehouse.result_file import RESULTS_NAME, read_results


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Sample:
    """One pass over the cases."""

    results: Mapping[Series, Result] = field(default_factory=dict)
    failure: str = ""
    built: bool = True

    def figure(
        self, series: Series, kind: Kind = Kind.SLOWER, control_us: float | None = None
    ) -> float | None:
        """None unless the result can be trusted. With `control_us`, scaled to that control."""
        result = self.results.get(series)
        if result is None or result.status != Status.OK or result.tainted:
            return None
        if kind == Kind.MEMORY:
            return result.peak_memory_bytes
        value = result.median_us if result.value is None else result.value
        if value is None and result.samples_us:
            value = statistics.median(result.samples_us)
        if value and control_us:
            value = value / result.control_us * control_us if result.control_us else None
        return value if value is not None and 0 <= value < float("inf") else None

    def passes(self, series: Series) -> bool | None:
        """None when the suite broke before it came to this series."""
        if series.whole_suite:
            return not self.failure
        if result := self.results.get(series):
            return result.status in PASSES
        return None if self.failure else False

    def shows(self, finding: Finding) -> bool | None:
        """Whether the series fails as in the finding. None if another failure may hide that."""
        passes, result = self.passes(finding.series), self.results.get(finding.series)
        if passes is None or (result and not passes and str(result.status) != finding.kind):
            return None
        return not passes if result or finding.series.whole_suite else None


Pairs = Sequence[tuple[Sample, Sample]]


def weigh(
    pairs: Pairs, series: Series, kind: Kind, *, floor: float, tested: int, sign: int, control: bool
) -> Rerun:
    """The verdict on one series, from the pairs in which both commits gave it a figure."""
    usable = [pair for pair in pairs if None not in (s.figure(series, kind) for s in pair)]
    good, bad = ([pair[n].figure(series, kind) or 0 for pair in usable] for n in (0, 1))
    if not control:
        return paired(good, bad, floor, tested, sign)
    old, new = ([pair[n].results[series].control_us for pair in usable] for n in (0, 1))
    steady_good, steady_bad, control_us = controlled(good, bad, (old, new))
    return replace(paired(steady_good, steady_bad, floor, tested, sign), control_us=control_us)


@dataclass(frozen=True)
class Sampler:
    bench: Bench
    suite: str
    deadline: float  # by time.monotonic()

    def sample(self, pins: Pins, wanted: Collection[Series] = ()) -> Sample:
        """With nothing `wanted`, the whole suite."""
        self._time_left()
        built = self.bench.build(pins)
        if built.failure:
            return Sample(failure=built.failure, built=False)
        whole = any(series.whole_suite for series in wanted)
        aliases = self.bench.night.aliases
        narrow = () if whole else wanted
        with draft_folder(self.bench.home) as folder:
            failure = self.bench.run(
                self.suite,
                built,
                folder,
                cases=sorted({n for series in narrow for n in all_names(series.case, aliases)}),
                backends=sorted({series.backend for series in narrow}),
                clocks=sorted({series.clock for series in narrow}),
                timeout_s=self._time_left(),
            )
            if failure:
                self._time_left()  # our own limit is no failure of the suite's
            found = read_results(folder / RESULTS_NAME)
        # A series may have an imported run's device, or the version that an alias gave it.
        named = {(series.cell, series.unit): series for series in wanted}
        results = {}
        for recorded in found.results:
            result = replace(recorded, case=current_name(recorded.case, aliases))
            device = found.header.device or UNKNOWN
            own = Series(**vars(result.cell), suite=self.suite, device=device, unit=result.unit)
            results[named.get((result.cell, result.unit), own)] = result
        return Sample(results, failure)

    @contextmanager
    def card_for(self, *commits: Pins) -> Iterator[None]:
        """Hold the card from one sample to the next, but not while their commits build."""
        for pins in commits:
            self._time_left()
            self.bench.build(pins)
        with self.bench.card():
            yield

    def alternate(
        self, good: Pins, bad: Pins, wanted: Collection[Series]
    ) -> Iterator[tuple[Sample, Sample]]:
        """Pairs without end, in the order AB BA, which cancels a steady drift of the machine.

        The caller may shrink `wanted` between pairs.
        """
        while True:
            first = self.sample(good, wanted)
            yield first, self.sample(bad, wanted)
            first = self.sample(bad, wanted)
            yield self.sample(good, wanted), first

    def _time_left(self) -> float:
        if (left := self.deadline - time.monotonic()) <= 0:
            raise OutOfTime
        return left

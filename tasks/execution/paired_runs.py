"""Measuring chosen series of one suite at chosen commits, each time in fresh processes."""

import itertools
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from nightbench.checks.investigation.paired import ANALYSES
from nightbench.checks.investigation.samples import Sample
from nightbench.records.aliases import all_names, current_name
from nightbench.records.findings import Series
from nightbench.records.job import Checks
from nightbench.records.packages import PACKAGES_PIN
from nightbench.records.results import FIXED_CONTROL, PASSES, UNKNOWN, Cell, Result, Status
from nightbench.records.runs import Pins
from nightbench.tasks.execution.suite_runner import SuiteRunner, draft_folder
from nightbench.tasks.execution.suites import kind_of
from nightbench.tasks.execution.suites.context import SuiteRun
from nightbench.tasks.execution.waiting_run import WaitingRun, at_once
from nightbench.warehouse.result_file import read_results

Key = tuple[str, ...]


class OutOfTime(Exception):
    pass


class Sampler:
    """Close it after use, since processes that it has set up may still be waiting."""

    def __init__(
        self, runner: SuiteRunner, suite: str, deadline: float, times_compilation: bool = False
    ) -> None:
        """`deadline` is by time.monotonic()."""
        assert runner.fresh, "both sides of a verdict must be built in the same environment"
        self.runner, self.suite, self._deadline = runner, suite, deadline
        self._times_compilation = times_compilation
        # What is still checked at a commit once a process has found its results right.
        self.recheck = Checks.NONE
        self.profile = False
        self._checked: dict[Key, dict[Cell, Result]] = {}
        self._trusted: set[Key] = set()
        self._at_once = 1 if times_compilation else at_once(runner.config.suites[suite])
        self._waiting: list[tuple[Key, WaitingRun]] = []
        self._held = ExitStack()
        # The errors that each commit has shown with the machine to itself.
        self._own_errors: dict[Key, set[object]] = {}

    @property
    def has_waiting_runs(self) -> bool:
        return bool(self._waiting)

    def close(self) -> None:
        for _, waiting in self._waiting:
            waiting.cancel()
        self._waiting.clear()
        self._held.close()

    def trust(self, *commits: Pins) -> None:
        """A night has checked these commits already."""
        self._trusted.update(map(_key, commits))

    def sample(
        self,
        pins: Pins,
        wanted: Collection[Series] = (),
        whole: bool = False,
        next_up: Iterable[Pins] = (),
    ) -> Sample:
        """With nothing `wanted`, or with `whole`, it runs the whole suite.

        `next_up` are the commits that will probably be asked for next, once for each sample.
        """
        self._time_left()
        built = self.runner.build(pins)
        if built.failure:
            return Sample(failure=built.failure, built=False)
        if wanted and all(series.whole_suite for series in wanted):
            return Sample()  # only a build's failure is rerun
        narrow = [series for series in wanted if not (whole or series.whole_suite)]
        if self._at_once == 1:
            return self._alone(pins, wanted, narrow)
        sample = self._in_turn(pins, wanted, narrow, next_up)
        if _errors(sample) <= self._own_errors.get(_key(pins), set()):
            return sample
        # The waiting processes may have caused them, by holding memory or a port.
        self.close()
        alone = self._alone(pins, wanted, narrow)
        self._own_errors[_key(pins)] = _errors(alone)
        if not _errors(sample) <= _errors(alone):
            self._at_once = 1
        return alone

    @contextmanager
    def gpu_for(self, *commits: Pins) -> Iterator[None]:
        """Hold the GPU lock from one sample to the next, but not while their commits build."""
        self.close()
        for pins in commits:
            self._time_left()
            self.runner.build(pins)
        with self.runner.lock_gpu():
            try:
                yield
            finally:
                self.close()

    def alternate(
        self,
        good: Pins,
        bad: Pins,
        wanted: Collection[Series],
        whole: bool = False,
        likely: int = ANALYSES[0],
    ) -> Iterator[tuple[Sample, Sample]]:
        """Pairs without end, in the order AB BA, which cancels a steady drift of the machine.

        The caller may shrink `wanted` between pairs. At first only the `likely` pairs are set up.
        """
        order = [good, bad, bad, good]

        left = itertools.count(2 * likely - 1, -1)

        def sample(n: int) -> Sample:
            more = next(left)
            ahead = itertools.islice(itertools.cycle(order), n + 1, None)
            next_up = itertools.islice(ahead, more if more >= 0 else None)
            return self.sample(order[n], wanted, whole, next_up)

        while True:
            yield sample(0), sample(1)
            first = sample(2)
            yield sample(3), first

    def _alone(self, pins: Pins, wanted: Collection[Series], narrow: Collection[Series]) -> Sample:
        with draft_folder(self.runner.home) as folder, self.runner.lock_gpu():
            run = self._run(pins, folder, narrow, self._is_trusted(pins, narrow))
            return self._read(pins, run, kind_of(run.suite).run(run), wanted)

    def _in_turn(
        self,
        pins: Pins,
        wanted: Collection[Series],
        narrow: Collection[Series],
        next_up: Iterable[Pins],
    ) -> Sample:
        needed = self._run(pins, Path(), narrow, self._is_trusted(pins, narrow))
        ours = [each for each in self._waiting if each[0] == _key(pins)]
        if not (ours and _covers(ours[0][1].run, needed)):
            self._set_up([pins, *itertools.islice(next_up, self._at_once - 1)], narrow)
            ours = self._waiting[:1]
        waiting = ours[0][1]
        failure = waiting.finish()
        self._waiting.remove(ours[0])
        sample = self._read(pins, waiting.run, failure, wanted)
        if not self._waiting:
            self.close()
        return sample

    def _set_up(self, commits: Iterable[Pins], narrow: Collection[Series]) -> None:
        self.close()
        commits = [pins for pins in commits if not self.runner.build(pins).failure]
        self._held.enter_context(self.runner.lock_gpu())
        for pins in commits:
            # In the hope that the commit's first process will find it right.
            hopeful = _key(pins) in dict(self._waiting) and _key(pins) not in self._checked
            trusted = self._is_trusted(pins, narrow) or hopeful
            folder = self._held.enter_context(draft_folder(self.runner.home))
            waiting = WaitingRun(self._run(pins, folder, narrow, trusted))
            self._held.callback(waiting.close)
            self._waiting.append((_key(pins), waiting))
        for _, waiting in self._waiting:
            waiting.wait_until_ready()

    def _is_trusted(self, pins: Pins, narrow: Collection[Series]) -> bool:
        results = self._checked.get(_key(pins), {})
        cells = [series.cell for series in narrow] or results
        right = (c in results and results[c].status in (*PASSES, Status.UNSUPPORTED) for c in cells)
        return _key(pins) in self._trusted or (bool(results) and all(right))

    def _run(self, pins: Pins, folder: Path, narrow: Collection[Series], trusted: bool) -> SuiteRun:
        run = self.runner.whole_run(self.suite, self.runner.build(pins), folder)
        cases = [series.case for series in narrow] or run.cases
        aliases = self.runner.night.aliases
        return replace(
            run,
            cases=tuple(sorted({name for case in cases for name in all_names(case, aliases)})),
            backends=tuple(sorted({series.backend for series in narrow})) or run.backends,
            clocks=tuple(sorted({series.clock for series in narrow})) or run.clocks,
            shard=None,
            timeout_s=min(self._time_left(), run.timeout_s),
            checks=self.recheck if trusted and kind_of(run.suite).takes_turns else Checks.ALL,
            times_compilation=self._times_compilation,
            profile=self.profile,
        )

    def _read(self, pins: Pins, run: SuiteRun, failure: str, wanted: Collection[Series]) -> Sample:
        if failure:
            self._time_left()  # our own limit is no failure of the suite's
        found = read_results(run.results)
        # A series may have an imported run's device, or the version that an alias gave it.
        named = {(series.cell, series.unit): series for series in wanted}
        checked, results = self._checked.setdefault(_key(pins), {}), {}
        for recorded in found.results:
            result = replace(recorded, case=current_name(recorded.case, self.runner.night.aliases))
            if run.checks == Checks.ALL or (run.checks and result.status not in PASSES):
                checked[result.cell] = result
            elif result.cell in checked:
                ratios = (each.error_ratio for each in (result, checked[result.cell]))
                worst = max((each for each in ratios if each is not None), default=None)
                result = replace(result, error_ratio=worst)
            device = found.header.device or UNKNOWN
            own = Series(**vars(result.cell), suite=self.suite, device=device, unit=result.unit)
            results[named.get((result.cell, result.unit), own)] = result
        if failure:  # Some cells may have gone unchecked.
            checked.clear()
        return Sample(
            results,
            failure,
            has_other_packages=bool(pins.get(PACKAGES_PIN)),
            has_fixed_control=FIXED_CONTROL in found.header.environment.items(),
        )

    def _time_left(self) -> float:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise OutOfTime
        return left


def _key(pins: Pins) -> Key:
    return tuple(filter(None, pins.values()))


def _covers(run: SuiteRun, needed: SuiteRun) -> bool:
    """Whether a waiting run does all that is needed. An empty filter selects everything."""
    filters = [(each.cases, each.backends, each.clocks) for each in (run, needed)]
    wide = all(
        not has or (wants and set(wants) <= set(has)) for has, wants in zip(*filters, strict=True)
    )
    return wide and run.checks >= needed.checks


def _errors(sample: Sample) -> set[object]:
    crashed = {each.cell for each in sample.results.values() if each.status == Status.ERROR}
    return {*crashed, *(["the whole suite"] if sample.failure else [])}

"""Measuring chosen series of one suite at chosen commits, each time in fresh processes."""

import itertools
import math
import random
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from nightbench.checks.investigation.lab import OutOfTime
from nightbench.checks.investigation.paired import ANALYSES
from nightbench.checks.investigation.samples import Sample, lacks_the_code
from nightbench.config.suites import TestsSuite
from nightbench.home import Home, load
from nightbench.records import NightbenchError
from nightbench.records.findings import Series
from nightbench.records.job import Checks
from nightbench.records.packages import PACKAGES_PIN
from nightbench.records.plans import Portion
from nightbench.records.results import FIXED_CONTROL, PASSES, UNKNOWN, Cell, Result, Status
from nightbench.records.runs import Cause, Pins, Run, why_nothing
from nightbench.records.testing import TESTS_PIN
from nightbench.tasks.execution.case_names import CaseNames
from nightbench.tasks.execution.mirror import Mirror
from nightbench.tasks.execution.suite_runner import SuiteRunner, draft_folder
from nightbench.tasks.execution.suites import kind_of
from nightbench.tasks.execution.suites.context import SuiteRun
from nightbench.tasks.execution.waiting_run import WaitingRun, at_once
from nightbench.warehouse.result_file import MANIFEST_NAME, RESULTS_NAME, ResultFile, read_results

Key = tuple[str, ...]

# A suite that is known to hang is stopped after so many times as long as it has needed, and at
# least so many seconds. Its own time limit may be longer than the whole budget.
HANG_FACTOR, LEAST_HANG_S = 5, 60


class Sampler:
    """Close it after use, since processes that it has set up may still be waiting."""

    def __init__(
        self,
        runner: SuiteRunner,
        suite: str,
        deadline: float,
        *,
        times_compilation: bool = False,
        only_builds: bool = False,
        expects_a_hang: bool = False,
        may_use_own_benchmarks: bool = False,
        like: str | None = None,
    ) -> None:
        """`deadline` is by time.monotonic().

        The whole suite means the cases of the run whose id is `like`, by default the night's.
        """
        assert runner.fresh, "both sides of a verdict must be built in the same environment"
        self.runner, self.suite, self._deadline = runner, suite, deadline
        self._times_compilation, self._only_builds = times_compilation, only_builds
        self._expects_a_hang, self._may_use_own = expects_a_hang, may_use_own_benchmarks
        self._time_limit = math.inf
        self._built: set[Key] = set()
        # What is still checked at a commit once a process has found its results right.
        self.recheck = Checks.NONE
        self.profile = False
        self.case_timeout_s = math.inf
        # The nth process at each commit gets the same seed.
        self._first_seed, self._sampled = random.randrange(1, 2**31), Counter[Key]()
        self._checked: dict[Key, dict[Cell, Result]] = {}
        self._trusted: set[Key] = set()
        is_alone = times_compilation or expects_a_hang
        self._at_once = 1 if is_alone else at_once(runner.config.suites[suite])
        self._waiting: list[tuple[Key, WaitingRun]] = []
        self._held = ExitStack()
        # The errors that each commit has shown with the machine to itself.
        self._own_errors: dict[Key, set[object]] = {}
        self.names, self.runs = CaseNames(runner, suite), 0
        self.portion = _portion_of(runner.home, like or runner.night.run_id(runner.worker, suite))
        # Gets all that each process has written.
        self.on_results: Callable[[ResultFile], object] = lambda found: None
        self.on_sample: Callable[[Pins], object] = lambda pins: None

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
        self.runs += 1
        self.on_sample(pins)
        if (failure := self._build(pins)) or self._only_builds:
            return Sample(failure=failure)
        narrow = [series for series in wanted if not (whole or series.whole_suite)]
        if whole and not self.portion.is_whole:
            names = {*self.portion.names, *self.names.to_ask_for(wanted)}
            self.portion = replace(self.portion, names=tuple(sorted(names)))
        if self.runner.config.build.runs:  # A guess is not worth a build.
            next_up = itertools.takewhile(lambda each: _key(each) in self._built, next_up)
        sample = self._as_pinned(pins, wanted, narrow, next_up)
        self._sampled[_key(pins)] += 1
        cannot_run = sample.failure or any(map(lacks_the_code, sample.results.values()))
        if cannot_run and self._may_use_own and (own := self._with_own_benchmarks(pins)):
            return _completed(sample, own._alone(pins, wanted, narrow))
        return sample

    def _build(self, pins: Pins) -> str:
        """Returns why it failed, or ""."""
        self._built.add(_key(pins))
        return self.runner.build(self.suite, pins).failure

    def _with_own_benchmarks(self, pins: Pins) -> "Sampler | None":
        """One that takes the benchmarks from this commit, if they differ from the pinned ones."""
        runner, suite = self.runner, self.runner.config.suites[self.suite]
        pinned, path = runner.night.case_pins.get(self.suite), kind_of(suite).pinned_path()
        if not (pinned and path and kind_of(suite).in_repository) or isinstance(suite, TestsSuite):
            return None
        mirror, sha = (
            Mirror.of(runner.config, runner.home, suite.repository_name),
            pins[suite.repository_name],
        )
        if mirror.git("ls-tree", sha, "--", path) in (
            "",
            mirror.git("ls-tree", pinned, "--", path),
        ):
            return None
        night = replace(runner.night, case_pins={**runner.night.case_pins, self.suite: sha})
        own = replace(runner, night=night)
        other = Sampler(own, self.suite, self._deadline, times_compilation=self._times_compilation)
        other.portion = self.portion
        return other

    def _as_pinned(
        self,
        pins: Pins,
        wanted: Collection[Series],
        narrow: Collection[Series],
        next_up: Iterable[Pins],
    ) -> Sample:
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
            self._build(pins)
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
            started, failure = time.monotonic(), kind_of(run.suite).run(run)
            if self._expects_a_hang and not failure:
                self._time_limit = max(HANG_FACTOR * (time.monotonic() - started), LEAST_HANG_S)
            return self._read(pins, run, failure, wanted)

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
        commits = [pins for pins in commits if not self._build(pins)]
        self._held.enter_context(self.runner.lock_gpu())
        for pins in commits:
            # In the hope that the commit's first process will find it right.
            hopeful = _key(pins) in dict(self._waiting) and _key(pins) not in self._checked
            trusted = self._is_trusted(pins, narrow) or hopeful
            folder = self._held.enter_context(draft_folder(self.runner.home))
            # Its time limit stands still while it waits, and the deadline does not.
            run = replace(self._run(pins, folder, narrow, trusted), tick=self._time_left)
            waiting = WaitingRun(run)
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
        run = self.runner.whole_run(self.suite, self.runner.build(self.suite, pins), folder)
        ahead = sum(key == _key(pins) for key, _ in self._waiting)
        return replace(
            run,
            cases=self.names.to_ask_for(narrow),
            exact=bool(narrow),
            backends=tuple(sorted({series.backend for series in narrow})) or run.backends,
            clocks=tuple(sorted({series.clock for series in narrow})) or run.clocks,
            shard=None,
            portion=Portion() if narrow else self.portion,
            timeout_s=min(self._time_left(), self._time_limit, run.timeout_s),
            checks=self.recheck if trusted and kind_of(run.suite).takes_turns else Checks.ALL,
            times_compilation=self._times_compilation,
            profile=self.profile,
            is_paired=True,
            tests_at=pins.get(TESTS_PIN),
            seed=self._first_seed + self._sampled[_key(pins)] + ahead,
            case_timeout_s=self.case_timeout_s,
        )

    def _read(self, pins: Pins, run: SuiteRun, failure: str, wanted: Collection[Series]) -> Sample:
        if failure:
            self._time_left()  # our own limit is no failure of the suite's
        self.on_results(found := read_results(run.results))
        # A series may have an imported run's device, or the version that an alias gave it.
        named = {(series.cell, series.unit): series for series in wanted}
        checked, results = self._checked.setdefault(_key(pins), {}), {}
        shown = self.names.shown(found, wanted)
        for recorded in found.results:
            result = replace(recorded, case=shown[recorded.case])
            if run.checks == Checks.ALL or (run.checks and result.status not in PASSES):
                checked[result.cell] = result
            elif result.cell in checked:
                ratios = (each.error_ratio for each in (result, checked[result.cell]))
                worst = max((each for each in ratios if each is not None), default=None)
                result = replace(result, error_ratio=worst)
            device = found.header.device or UNKNOWN
            own = Series(**vars(result.cell), suite=self.suite, device=device, unit=result.unit)
            own = replace(own, recorded=(recorded.case,)) if recorded.case != own.case else own
            results[named.get((result.cell, result.unit), own)] = result
        is_whole = not (run.cases or found.header.stopped) and run.portion.is_whole
        is_asked = any(s.whole_suite for s in wanted) and not run.portion.only_lists
        if not failure and (is_asked or (results and is_whole)):
            failure = why_nothing(found.results, found.header)
        if failure:  # Some cells may have gone unchecked.
            checked.clear()
        return Sample(
            results,
            failure,
            is_mixture=bool(pins.get(PACKAGES_PIN)),
            has_fixed_control=FIXED_CONTROL in found.header.environment.items(),
        )

    def _time_left(self) -> float:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise OutOfTime
        return left


def _portion_of(home: Home, run_id: str) -> Portion:
    """A suite that a budget has cut down may be far too long to run whole, time after time."""
    with suppress(OSError, NightbenchError):  # It was imported, pruned, or measured elsewhere.
        folder = home.runs / run_id
        run, found = load(folder / MANIFEST_NAME, Run), read_results(folder / RESULTS_NAME)
        names = tuple(dict.fromkeys(each.case for each in found.results))
        return Portion(names=names, without=found.header.left_out, others=not run.partial)
    return Portion()


def _completed(pinned: Sample, own: Sample) -> Sample:
    """With what the commit's own benchmarks gave, where it could not run the pinned ones."""
    usable = {series for series, result in pinned.results.items() if not lacks_the_code(result)}
    usable -= {s for s, result in pinned.results.items() if result.status == Status.MISSING}
    more = {series: result for series, result in own.results.items() if series not in usable}
    return replace(
        pinned,
        results={**pinned.results, **more},
        failure=pinned.failure and own.failure,
        from_own_benchmarks=more.keys(),
    )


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
    """Not those of tests, of which a second try would count only if it passed."""
    errors = (each for each in sample.results.values() if each.status == Status.ERROR)
    crashed = {e.cell for e in errors if not e.is_test or Cause.of(e.reason) == Cause.OUT_OF_MEMORY}
    return {*crashed, *(["the whole suite"] if sample.failure else [])}

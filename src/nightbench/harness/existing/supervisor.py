"""Runs the user's program, and starts it again after a case has crashed it or made it hang."""

import math
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from nightbench.harness.devices import device_named
from nightbench.harness.environment import import_hook
from nightbench.harness.existing import events, startup, timing_styles
from nightbench.harness.existing.events import Failed, Finished, Idle, Orders, Skipped, Started
from nightbench.harness.existing.pooling import Pool
from nightbench.harness.failures import exit_reason, timeout_reason
from nightbench.harness.processes import stacks
from nightbench.harness.processes.allowance import Allowance
from nightbench.harness.processes.group import process_group
from nightbench.harness.processes.ranks import merged
from nightbench.harness.processes.tree import whole_tree
from nightbench.records import NightbenchError
from nightbench.records.job import COMPILE_CACHES, Job
from nightbench.records.plans import Portion
from nightbench.records.results import FIXED_CONTROL, Header, Result, Status
from nightbench.records.runs import MEASURED_NOTHING
from nightbench.records.turns import own_time

# Stored in each run's environment, where new wording shows as a possible cause of a change.
TIMING_POLICY = (
    "adaptive sampling, no garbage collection, freed memory kept, fixed calls, all work awaited"
)
POLL_S = 0.02
NOT_THE_COMMIT = (
    "the benchmarks import nothing from the measured commit. Add the library's folder to"
    " build.python_path or, if the benchmarks' own files hold the code to track, set pin = false"
)

NO_TIMER = "it calls no timer that nightbench knows"

Record = Header | Result


def records(job: Job, header: Header, env: Mapping[str, str]) -> Generator[Record, None, None]:
    """Raises NightbenchError if the program fails outside any case."""
    policy = dict([("timing_policy", TIMING_POLICY), FIXED_CONTROL])
    yield replace(header, environment={**header.environment, **policy})
    pool = Pool()
    try:
        yield from _records(job, env, pool)
    except NightbenchError:
        yield from pool.results(job, partial(_again, env=env))
        raise
    yield from pool.results(job, partial(_again, env=env))


def _records(job: Job, env: Mapping[str, str], pool: Pool | None) -> Iterator[Record]:
    with tempfile.TemporaryDirectory() as folder:
        yield from _Supervisor(job, Path(folder), env, pool).records()


def _again(job: Job, env: Mapping[str, str]) -> Iterator[Result]:
    """A further process. If the first had to compile everything, so does this one."""
    job = replace(job, portion=Portion())
    with tempfile.TemporaryDirectory() as cache, suppress(NightbenchError):
        if job.times_compilation:
            env = {**env, **{name: f"{cache}/{name.lower()}" for name in COMPILE_CACHES}}
        yield from (each for each in _records(job, env, None) if isinstance(each, Result))


class _Supervisor:
    def __init__(self, job: Job, folder: Path, env: Mapping[str, str], pool: Pool | None) -> None:
        """The `pool` gets the results of the cases whose number of calls is fixed."""
        assert job.program
        self._pool, self._idle = pool, ""
        self._job, self._program, self._folder = job, job.program, folder
        self._env = {
            "MPLBACKEND": "Agg",  # so that showing a plot does not wait for a person
            "KINETO_LOG_LEVEL": "6",
            "TORCH_CPP_LOG_LEVEL": "ERROR",
            **({"PYTHONHASHSEED": "0"} if job.profile else {}),  # for outputs that repeat
            **env,
            "PYTHONUNBUFFERED": "1",
            events.FOLDER_VARIABLE: str(folder),
            **({startup.GIVES_WAY: "1"} if job.gives_way else {}),
        }
        if job.program.replaces_timers:
            shutil.copy(startup.__file__, folder / "sitecustomize.py")
            shutil.copy(import_hook.__file__, folder / f"{startup.HOOK_MODULE}.py")
            paths = filter(None, [str(folder), env.get("PYTHONPATH")])
            self._env["PYTHONPATH"] = os.pathsep.join(paths)
            self._env[startup.HELPERS_VARIABLE] = " ".join(job.program.timers)
        self._places: dict[str, str] = {}  # of each finished case
        self._current: Started | None = None
        # By case, how many ranks have started it, and those that have finished it.
        self._started, self._parts = Counter[str](), defaultdict[str, list[Finished]](list)
        self._deadline = math.inf
        self._skipped = False
        self._wanted = {*job.cases}
        self._allowance = Allowance(job.portion, partial(own_time, job.turn))
        self._imports_commit: list[bool] = []

    def records(self) -> Iterator[Record]:
        calls_all = False
        while True:
            before = len(self._places)
            failure = yield from self._run(calls_all)
            for case in list(self._parts):  # Not every rank times every case.
                if len(parts := self._parts.pop(case)) == self._started[case]:
                    yield from self._finish(_of_all_ranks(parts))
            self._started.clear()
            if self._allowance.has_refused:
                yield Header(stopped=True)
                break
            if self._current:
                blanks, failure = self._current.blanks, failure or exit_reason(0)
                failure = "\n".join([failure, *stacks.dumped_lines(self._folder)])
                errors = tuple(replace(r, status=Status.ERROR, reason=failure) for r in blanks)
                yield from self._finish(Finished(case=blanks[0].case, results=errors))
                self._current = None
                if blanks[0].case in self._done:  # It would fail there at every start.
                    raise NightbenchError(f"{blanks[0].case}: {failure}")
            elif not failure:
                break
            elif failure == exit_reason(events.RESTART) and len(self._places) > before:
                continue
            elif self._skipped and not calls_all:
                calls_all = True
            else:
                raise NightbenchError(next(iter(self._reasons), failure.removeprefix("crash: ")))
        job = self._job
        is_narrowed = job.cases or job.shard or not job.portion.is_whole
        if not (self._places or is_narrowed or self._allowance.has_refused):
            raise NightbenchError(f"{MEASURED_NOTHING}: {self._idle or self._advice()}")
        measured = self._imports_commit
        if self._program.must_import_commit and measured and not any(measured):
            raise NightbenchError(NOT_THE_COMMIT)

    def _advice(self) -> str:
        named = re.findall(r"[\w./-]+\.py\b", " ".join(self._program.command))
        files = [each for each in map(Path, named) if each.is_file()]
        advice = files and timing_styles.advice(files[0])
        return f"{NO_TIMER}. {advice}" if advice else NO_TIMER

    def _run(self, calls_all: bool) -> Generator[Record, None, str]:
        """One start of the program. Returns why it failed, or ""."""
        job, self._done = self._job, frozenset(self._places)
        on_gpu = device_named(job.device).processes()
        orders = Orders(job=job, done=self._done, calls_all=calls_all, on_gpu=on_gpu)
        events.give_orders(self._folder, orders)
        self._reasons: list[str] = []
        reader = events.Reader(self._folder)
        command = self._program.command
        with (
            whole_tree(self._folder) as marks,
            process_group(
                command, env=self._env | marks, stdin=subprocess.DEVNULL, stdout=2
            ) as process,
        ):
            while True:
                status = process.poll()  # before reading: it may report, and then exit
                for event in reader.new_events():
                    if isinstance(event, Started) and not self._allowance.admits(event.case):
                        return ""
                    yield from self._handle(event)
                if self._has_all_that_is_wanted():
                    self._current = None
                    return ""
                if status is not None:
                    return exit_reason(status) if status else ""
                if self._current and own_time(job.turn) > self._deadline:
                    stacks.ask_for_a_dump(process.pid, self._folder)
                    return timeout_reason(self._current.timeout_s)
                time.sleep(POLL_S)

    def _has_all_that_is_wanted(self) -> bool:
        job = self._job
        if not job.portion.others:
            return self._places.keys() >= {*job.portion.names}
        return job.exact and self._places.keys() >= self._wanted

    def _handle(self, event: events.Event) -> Iterator[Record]:
        match event:
            case Started():
                self._current, self._deadline = event, own_time(self._job.turn) + event.timeout_s
                self._started[event.case] += 1
            case Finished():
                if any(each.status == Status.OK for each in event.results):
                    self._imports_commit.append(event.imports_commit)
                yield from self._finish_part(event)
            case Skipped():
                self._skipped = True
            case Failed():
                self._reasons.append(event.reason)
            case Idle():
                self._idle = self._idle or event.reason
            case Header():
                yield event

    def _finish_part(self, event: Finished) -> Iterator[Result]:
        if not event.share:
            self._current = None
            yield from self._finish(event)
            return
        (parts := self._parts[event.case]).append(event)
        is_current = self._current and self._current.case == event.case
        if is_current and len(parts) == self._started[event.case]:
            self._current = None
        if len(parts) == event.share.ranks:
            yield from self._finish(_of_all_ranks(self._parts.pop(event.case)))

    def _finish(self, event: Finished) -> Iterator[Result]:
        """Of two results for one cell, the later one counts."""
        if event.case not in self._places:
            self._places[event.case] = event.place
            first, *others = event.results
            first = self._allowance.charged(first)
            if event.cells and self._pool:
                self._pool.add(first, event.cells)
            else:
                yield from (first, *others)
            return
        places = " and ".join(dict.fromkeys(filter(None, [self._places[event.case], event.place])))
        reason = (
            f"invalid value: two callables cannot be told apart: they are timed at {places},"
            " by processes that run at the same time. Give one of them a label or an argument"
        )
        for each in event.results:
            cell = vars(each.cell)
            yield Result(**cell, version=each.version, status=Status.ERROR, reason=reason)


def _of_all_ranks(parts: Sequence[Finished]) -> Finished:
    return replace(parts[0], results=tuple(merged(each.share for each in parts if each.share)))

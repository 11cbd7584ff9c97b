"""Runs an asv suite. asv_runner finds its benchmarks and sets them up, and nightbench times them.

python -m nightbench.harness.existing.asv FOLDER
"""

import itertools
import json
import math
import os
import pickle
import pkgutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from asv_runner._aux import update_sys_path
from asv_runner.discovery import disc_benchmarks

from nightbench.harness.clocks import Call
from nightbench.harness.clocks.fixed import Schedule
from nightbench.harness.existing import events, frameworks
from nightbench.harness.existing.recorder import Benchmark, recorder
from nightbench.harness.failures import summary
from nightbench.harness.processes.turns import TURN
from nightbench.records.params import parsed_param, without_addresses
from nightbench.records.results import Result, Status

# asv_runner's own way to run one benchmark, in a process that holds nothing of nightbench's.
RUN_ALONE = "import sys; from asv_runner.run import _run; _run(sys.argv[1:])"
WALL_TIMERS = (time.perf_counter, time.monotonic, time.time)
# asv's own: the least and the most samples in one process, and the seconds that they may take.
DEFAULT_REPEAT, DEFAULT_WARM_UP_S = (1, 5, 10.0), 0.1


@dataclass(frozen=True)
class _Case:
    """One combination of the parameters of an asv_runner benchmark."""

    benchmark: Benchmark
    theirs: Any
    index: int


def main(root: Path) -> int:
    ours = recorder()
    update_sys_path(str(root))
    # A module that cannot be imported fails the run, once the others have been measured.
    found = list(_cases(root))
    unimported = list(_unimported(root.name))
    wanted = [case for case in found if ours.wants(case.benchmark.name)]
    events.report(events.Idle("asv finds no benchmark there"))
    ours.plan(case.benchmark for case in wanted)
    ours.wait_for_turn()
    with tempfile.TemporaryDirectory() as scratch:
        folders: dict[str | None, Path] = {}
        for n, case in enumerate(wanted):
            if n and _schedule(case.theirs) and not _can_fork():
                sys.exit(events.RESTART)  # so that no earlier case has warmed it up
            key = case.theirs.setup_cache_key
            folder = folders.setdefault(key, Path(scratch, str(len(folders))))
            folder.mkdir(exist_ok=True)
            ours.begin(case.benchmark)
            with chdir(folder):
                _isolated(partial(_run, case, root))
    for each in unimported:
        events.report(events.Failed(f"cannot import {each}"))
    return int(bool(unimported))


def _cases(root: Path) -> Iterator[_Case]:
    for theirs in {b.name: b for b in disc_benchmarks(str(root), True)}.values():
        combinations = list(itertools.product(*theirs.params))
        name = theirs.name
        every = [
            dict(zip(theirs.param_names, map(parsed_param, c), strict=True)) for c in combinations
        ]
        given = (f"{name}({', '.join(c)})" if c else name for c in combinations)
        names = without_addresses(given, every)
        for index, (name, params) in enumerate(zip(names, every, strict=True)):
            benchmark = Benchmark(
                name=name,
                version=theirs.version,
                params=params,
                unit=None if _is_timed_here(theirs) else theirs.unit,
                timeout_s=(theirs.timeout or 0) + (theirs.setup_cache_timeout or 0),
            )
            yield _Case(benchmark, theirs, index)


def _unimported(name: str) -> Iterator[str]:
    try:
        module = import_module(name)
    except Exception as error:
        yield f"{name}: {summary(error)}"
        return
    for each in pkgutil.iter_modules(getattr(module, "__path__", []), f"{name}."):
        yield from _unimported(each.name)


def _is_timed_here(theirs: Any) -> bool:
    """With a timer of its own, such as the CPU's time, its value is what that timer says."""
    return type(theirs).__name__ == "TimeBenchmark" and theirs.timer in WALL_TIMERS


def _schedule(theirs: Any) -> Schedule | None:
    """Its calls, if it says how many to make. By `number` alone, asv makes as many as it likes."""
    if not (_is_timed_here(theirs) and theirs.number and (theirs.repeat or not theirs.warmup_time)):
        return None
    limits = theirs.repeat or DEFAULT_REPEAT
    least, most, limit_s = limits if isinstance(limits, Sequence) else (limits, limits, math.inf)
    # With a setup, each call is timed by itself.
    calls, singles = (1, theirs.number) if theirs._setups else (theirs.number, 1)
    return Schedule(
        rounds=int(most) * singles,
        calls=calls,
        warm_up_s=theirs.warmup_time if theirs.warmup_time >= 0 else DEFAULT_WARM_UP_S,
        least_rounds=max(int(least), 1) * singles,
        limit_s=limit_s,
    )


def _can_fork() -> bool:
    """A fork would break CUDA, and JAX's threads."""
    return not (recorder().device.is_gpu or "jax" in sys.modules)


def _isolated(run: Callable[[], None]) -> None:
    """As under asv, in a process of its own."""
    if not _can_fork():
        run()
    elif child := os.fork():
        if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) < 0:
            signal.raise_signal(-status)
        if status:
            sys.exit(status)
    else:
        try:
            run()
        finally:
            os._exit(1 if sys.exception() else 0)


def _run(case: _Case, root: Path) -> None:
    ours, benchmark = recorder(), case.benchmark
    frameworks.seed()
    try:
        results = _results(case, root)
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        results = ours.failed(benchmark, error)
    ours.finish(benchmark, results)


def _results(case: _Case, root: Path) -> list[Result]:
    ours, benchmark, theirs = recorder(), case.benchmark, case.theirs
    stored = Path("cache.pickle")
    if theirs.setup_cache_key and not stored.exists():
        stored.write_bytes(pickle.dumps(theirs.do_setup_cache()))
        frameworks.seed()
    if theirs.type == "peakmemory":
        return _of_value(benchmark, _alone(case, root))
    theirs.set_param_idx(case.index)
    theirs.set_cache(pickle.loads(stored.read_bytes()) if theirs.setup_cache_key else None)
    if theirs.do_setup():
        return _of_value(benchmark, math.nan)
    try:
        if not _is_timed_here(theirs):
            with TURN.kept():
                return _of_value(benchmark, theirs.do_run())

        def ready() -> Call:
            theirs.redo_setup()
            return partial(theirs.func, *theirs._build_params())

        if schedule := _schedule(theirs):
            return ours.measure_fixed(benchmark, ready, schedule)[1]
        if theirs._setups:  # As asv_runner does, it sets up before each call.
            return ours.measure(benchmark, ready=ready)
        return ours.measure(benchmark, ready())
    finally:
        theirs.do_teardown()


def _alone(case: _Case, root: Path) -> Any:
    """Through a shell, since a process inherits the peak memory of the one that starts it."""
    name = f"{case.theirs.name}-{case.index}" if case.theirs.params else case.theirs.name
    python = [sys.executable, "-c", RUN_ALONE, str(root), name, "{}", "None", "result.json"]
    done = subprocess.run(["sh", "-c", '"$@"; exit', "sh", *python], stderr=subprocess.PIPE)
    sys.stderr.buffer.write(done.stderr)
    if done.returncode:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise RuntimeError(last_line or f"its process exited with status {done.returncode}")
    return json.loads(Path("result.json").read_text())


def _of_value(benchmark: Benchmark, value: Any) -> list[Result]:
    if isinstance(value, dict):
        value = statistics.median(value["samples"])
    if math.isnan(value):
        return recorder().without_value(benchmark, Status.UNSUPPORTED, "skipped")
    return [replace(blank, value=float(value)) for blank in recorder().blanks(benchmark)]


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))

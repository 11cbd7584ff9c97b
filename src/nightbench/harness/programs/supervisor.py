"""Runs a program, or a server and its load, until enough is measured."""

import os
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from nightbench.harness.environment import import_hook
from nightbench.harness.failures import exit_reason
from nightbench.harness.measuring.modes import modes
from nightbench.harness.processes import stacks
from nightbench.harness.processes.ranks import merged
from nightbench.harness.processes.tree import whole_tree
from nightbench.harness.programs import readings, reports, server, startup
from nightbench.harness.programs.reports import Report
from nightbench.harness.programs.running import Running, running
from nightbench.records import NightbenchError
from nightbench.records import programs as names
from nightbench.records.job import Job
from nightbench.records.names import selects
from nightbench.records.results import Header, Result, Status, series_version

POLL_S = 0.05
# The output and the reports are looked at less often, since that takes time from the program.
LOOK_S = 0.5
# How long a server gets to start tracing, and then to report.
TRACING_S = 0.2, 30


def records(
    job: Job, header: Header, env: Mapping[str, str]
) -> Generator[Header | Result, None, None]:
    """Raises NightbenchError if the program fails, once it has given what was measured by then."""
    yield header
    with tempfile.TemporaryDirectory() as folder:
        supervisor = _Supervisor(job, Path(folder), env)
        failure = supervisor.run()
        found = supervisor.results(is_whole=not failure)
        yield from (each for each in found if job.exact or selects(job.cases, each.case))
    if failure:
        raise NightbenchError(failure)


class _Supervisor:
    def __init__(self, job: Job, folder: Path, env: Mapping[str, str]) -> None:
        assert job.watching
        self._job, self._watching, self._folder = job, job.watching, folder
        reports.give_job(folder, job)
        shutil.copy(startup.__file__, folder / "sitecustomize.py")
        shutil.copy(import_hook.__file__, folder / f"{startup.HOOK_MODULE}.py")
        self._recorded = folder / "recorded"
        self._env = {
            **{"MPLBACKEND": "Agg", "KINETO_LOG_LEVEL": "6", "PYTHONHASHSEED": "0", **env},
            "PYTHONUNBUFFERED": "1",
            "PYTHONPATH": os.pathsep.join(filter(None, [str(folder), env.get("PYTHONPATH")])),
            reports.FOLDER_VARIABLE: str(folder),
            names.RECORD_VARIABLE: str(self._recorded),
        }
        self._own: list[Result] = []
        self._program: Running | None = None
        self._since, self._has_ended = time.time(), False

    def run(self) -> str:
        """Returns why it failed, or ""."""
        watching = self._watching
        with whole_tree(self._folder) as marks, ExitStack() as alive:
            self._env |= marks
            watched = {startup.FUNCTIONS_VARIABLE: " ".join(watching.functions)}
            if not watching.serve:
                return self._run_command(watched, None)
            port = server.free_port()
            self._env["NIGHTBENCH_PORT"] = str(port)
            self._env["NIGHTBENCH_URL"] = f"http://{server.HOST}:{port}"
            log = self._folder / "server.log"
            served = alive.enter_context(running(watching.serve, self._env | watched, log))
            return self._wait_until_up(served, port) or self._load(served)

    def _wait_until_up(self, served: Running, port: int) -> str:
        while (status := served.poll()) is None:
            if server.is_up(served, port, self._watching.ready):
                self._own.append(_time_since(names.READY, served.started_at, time.monotonic()))
                return ""
            spent_s, limit_s = time.monotonic() - served.started_at, self._job.case_timeout_s
            if spent_s > limit_s:
                return f"timeout: the server was not ready after {limit_s:g} s"
            time.sleep(min(POLL_S, spent_s / 100))
        return self._failure_of("server", status)

    def _load(self, served: Running) -> str:
        for _ in range(self._watching.warm_ups):
            if failure := self._run_command({}, served):
                return failure
        if not (self._job.profile and ("device", "hot") in modes(self._job)):
            return self._run_command({}, served)
        (tracing := self._folder / reports.TRACING).touch()
        time.sleep(TRACING_S[0])
        failure, deadline = self._run_command({}, served), time.monotonic() + TRACING_S[1]
        tracing.unlink()
        while time.monotonic() < deadline and not self._reports()[names.OF_SERVER]:
            time.sleep(LOOK_S)
        return failure

    def _run_command(self, variables: Mapping[str, str], served: Running | None) -> str:
        # What a warm-up has left, or the commit holds, is no result of this run.
        outputs = [self._recorded, self._watching.results, self._env.get("NIGHTBENCH_RESULTS")]
        for path in map(Path, filter(None, outputs)):
            for file in filter(Path.is_file, [path, *path.rglob("*")]):
                file.unlink()
        self._since, log = time.time() - 1, self._folder / "output.log"
        with running(self._watching.command, {**self._env, **variables}, log) as program:
            self._program, looked_at = program, time.monotonic()
            while (status := program.poll()) is None:
                if served and (ended := served.poll()) is not None:
                    return self._failure_of("server", ended)
                if not served and time.monotonic() > looked_at + LOOK_S:
                    if self._has_enough(program) or self._hangs():
                        return ""
                    looked_at = time.monotonic()
                time.sleep(POLL_S)
            self._has_ended = True
        if served and (ended := served.poll()) is not None:
            return self._failure_of("server", ended)
        has_failed = status or (self._folder / reports.IN_A_PIPELINE).exists()
        return self._failure_of("load" if served else "program", status) if has_failed else ""

    def _failure_of(self, what: str, status: int) -> str:
        """The first exception, since a launcher then fails with one of its own."""
        with suppress(FileNotFoundError):
            first = (self._folder / reports.FAILURES).read_text().partition("\0")[0]
            reason, *lines = first.split("\n")
            return f"{reason} ({'; '.join(lines)})" if lines else reason
        return exit_reason(status).replace("the process", f"the {what}")

    def _reports(self) -> dict[str, list[Report]]:
        found = defaultdict(list)
        for report, _ in reports.read_all(self._folder):
            found[report.case].append(report)
        return found

    def _has_enough(self, program: Running) -> bool:
        watching, found = self._watching, self._reports()
        if not (found and self._may_stop()):
            return False
        begun = [found[case] for case in {*found, *watching.functions}]
        steps = found[names.STEP]
        return (
            all(each and all(report.is_done for report in each) for each in begun)
            and len(steps) >= max((each.ranks for each in steps), default=0)
            and all(readings.in_output(each, program.output) for each in watching.readings)
        )

    def _may_stop(self) -> bool:
        """Not if a result would depend on when it is stopped."""
        watching = self._watching
        return (
            watching.may_stop
            and not (watching.results or any(each.tensorboard for each in watching.readings))
            and all(
                map(readings.is_settled, [*watching.readings, *readings.recorded(self._recorded)])
            )
        )

    def _hangs(self) -> bool:
        """Whether its steps have stopped. They then get an error, with where each rank stands."""
        steps = [each for each in reports.read_all(self._folder) if each[0].case == names.STEP]
        limit_s, last = self._job.case_timeout_s, max((at for _, at in steps), default=time.time())
        if time.time() - last < limit_s or all(report.is_done for report, _ in steps):
            return False
        lines = [f"timeout: no step for {limit_s:g} s"]
        for report in sorted((report for report, _ in steps), key=lambda each: each.rank):
            stacks.ask_for_a_dump(report.pid, folder := self._folder / str(report.pid))
            rank = f"rank {report.rank} at " * (report.ranks > 1)
            lines += [rank + line for line in stacks.dumped_lines(folder)[-1:]]
        self._own += _without_a_time(self._job, names.STEP, Status.ERROR, "\n".join(lines))
        return True

    def results(self, is_whole: bool) -> Iterator[Result]:
        """What a program that has failed did not get to is part of that one failure."""
        watching, found, program = self._watching, self._reports(), self._program
        of_server = [each for report in found.pop(names.OF_SERVER, ()) for each in report.results]
        given = {each.cell: each for each in merged(r for each in found.values() for r in each)}
        given |= {each.cell: each for each in self._own}
        yield from given.values()
        if program and (firsts := [each.first_at or 0 for each in found[names.STEP]]):
            yield _time_since(names.FIRST_STEP, program.started_at, max(firsts))
        if not (program and is_whole):
            return
        for name in (each for each in watching.functions if not found[each]):
            why = "no function or method of that name was called"
            yield from _without_a_time(self._job, name, Status.MISSING, why)
        # Whether a program with steps ends before it is stopped is a matter of chance.
        is_never_stopped = not (self._may_stop() and (found[names.STEP] or watching.functions))
        if self._has_ended and (is_never_stopped or watching.serve):
            yield _time_since(names.WHOLE_RUN, program.started_at, program.ended_at())
        for each in readings.results(
            watching.readings, program.output, self._recorded, self._since
        ):
            yield _with_kernels(each, of_server)


def _with_kernels(result: Result, of_server: Sequence[Result]) -> Result:
    if not (kernels := tuple(kernel for each in of_server for kernel in each.kernels)):
        return result
    return replace(result, kernels=kernels, details={names.OF_SERVER: True})


def _time_since(case: str, start: float, end: float) -> Result:
    return Result(case=case, median_us=(end - start) * 1e6)


def _without_a_time(job: Job, case: str, status: Status, reason: str) -> list[Result]:
    blank = Result(case=case, status=status, reason=reason)
    return [replace(blank, clock=c, version=series_version("", c)) for c, _ in modes(job)]

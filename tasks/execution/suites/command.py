"""The `command` kind: any program that writes its results to $NIGHTBENCH_RESULTS."""

import shutil
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, count, takewhile
from pathlib import Path

from nightbench.config.suites import CommandSuite, TestsSuite
from nightbench.records.job import Shard
from nightbench.tasks.execution.output_limits import TooMuchOutput, check_size
from nightbench.tasks.execution.process import ending
from nightbench.tasks.execution.suites.collect import collect
from nightbench.tasks.execution.suites.context import SuiteRun
from nightbench.tasks.execution.suites.harness_job import Adapt
from nightbench.tasks.execution.suites.machine import (
    record_gpu_health,
    record_machine,
    recording_imports,
)
from nightbench.tasks.execution.suites.protocol import SuiteKind
from nightbench.warehouse.result_file import read_results

# Linux starts no program with a variable or an argument of over 128 KiB.
MAX_NAMES_BYTES = 100_000
NO_OUTPUT = "crash: the command wrote nothing to $NIGHTBENCH_RESULTS"


class CommandKind(SuiteKind[CommandSuite | TestsSuite]):
    needs = ()
    shell = ("sh", "-ec")

    def run(self, run: SuiteRun) -> str:
        if failure := record_machine(run):
            return failure
        cases = list(filter(run.shard.owns, run.cases) if run.shard else run.cases)
        cases = list(filter(run.portion.includes, cases))
        if (run.shard or run.cases) and not cases:
            return ""
        cases = cases or list(run.portion.patterns if run.portion.others else run.portion.names)
        if not (run.shard or all(map(_fits_on_a_line, cases))):
            cases = list(self.suite.cases)  # more than is needed, of which a rerun takes its part
        record_gpu_health(run)
        try:
            with recording_imports(run) as recorded:
                failure, unreadable = self._run_in_batches(run, cases, recorded)
        except TooMuchOutput as error:
            return str(error)
        record_gpu_health(run)
        if run.shard and (strays := _cases_of_other_shards(run.results, run.shard)) and not failure:
            return f"invalid value: a sharded command must run only $NIGHTBENCH_CASES, not {strays}"
        return failure or unreadable

    def _run_in_batches(self, run: SuiteRun, cases: Sequence[str], adapt: Adapt) -> tuple[str, str]:
        """Returns why the program first failed, and why its output could first not be read."""
        deadline = time.monotonic() + run.timeout_s
        failure, unreadable, wrote = "", "", False
        for number in count(1):
            batch = _first_batch(cases)
            cases = cases[len(batch) :]
            output = run.folder / ("output" if number == 1 else f"output-{number}")
            failed = self._execute(run, batch, output, deadline, adapt)
            failure = failure or failed
            check_size(run.folder)
            if output.exists():
                measured, problem = _add_results(run, output, with_names=bool(cases))
                # A program may run more than it was asked for.
                cases = [case for case in cases if case not in measured]
                unreadable, wrote = unreadable or problem, True
            if not cases or (failed and time.monotonic() >= deadline):
                break
        return failure, unreadable if wrote else NO_OUTPUT

    def _execute(
        self, run: SuiteRun, cases: Sequence[str], output: Path, deadline: float, adapt: Adapt
    ) -> str:
        command = adapt(run.command(*self.shell, self.suite.command or ""))
        env = {**command.env, "NIGHTBENCH_RESULTS": str(output)}
        if cases:
            env["NIGHTBENCH_CASES"] = "\n".join(cases)
        cwd, left_s = run.built.tree(self.suite.repository_name), deadline - time.monotonic()
        failure = run.execute(replace(command, cwd=cwd, env=env, timeout_s=left_s))
        # The limit to report is the whole suite's.
        return failure.replace(ending(None, left_s), ending(None, run.timeout_s), 1)

    def may_be_empty(self, shard: Shard) -> bool:
        return not any(map(shard.owns, self.suite.cases))


def _cases_of_other_shards(results: Path, shard: Shard) -> str:
    """The names of up to three cases that another GPU measures, and that would be stored twice."""
    cases = {result.case for result in read_results(results).results}
    return ", ".join(sorted(case for case in cases if not shard.owns(case))[:3])


def _fits_on_a_line(case: str) -> bool:
    return case.splitlines() == [case]


def _first_batch(cases: Sequence[str]) -> Sequence[str]:
    """As many as one variable can hold, and at least one."""
    sizes = accumulate(len(case.encode()) + 1 for case in cases)
    return cases[: sum(1 for _ in takewhile(lambda size: size <= MAX_NAMES_BYTES + 1, sizes)) or 1]


def _add_results(run: SuiteRun, output: Path, with_names: bool) -> tuple[set[str], str]:
    """Returns the cases that `output` holds, if asked, and why it could not be read, or ""."""
    with run.home.scratch() as scratch:
        (part := scratch / "results").touch()
        problem = collect(output, part)
        with part.open("rb") as source, run.results.open("ab") as target:
            shutil.copyfileobj(source, target)
        return {each.case for each in read_results(part).results} if with_names else set(), problem


KIND = CommandKind

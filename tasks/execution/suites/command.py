"""The `command` kind: any program that writes its results to $NIGHTBENCH_RESULTS."""

from dataclasses import replace
from pathlib import Path

from nightbench.config.suites import CommandSuite
from nightbench.records.job import Shard
from nightbench.tasks.execution.output_limits import TooMuchOutput, check_size
from nightbench.tasks.execution.suites.collect import collect
from nightbench.tasks.execution.suites.context import SuiteRun
from nightbench.tasks.execution.suites.machine import record_gpu_health, record_machine
from nightbench.tasks.execution.suites.protocol import SuiteKind
from nightbench.warehouse.result_file import read_results

# Linux starts no program with a variable of over 128 KiB.
MAX_NAMES_BYTES = 100_000


class CommandKind(SuiteKind[CommandSuite]):
    def run(self, run: SuiteRun) -> str:
        if failure := record_machine(run):
            return failure
        cases = list(filter(run.shard.owns, run.cases) if run.shard else run.cases)
        if run.shard and not cases:
            return ""
        output = run.folder / "output"
        command = run.command("sh", "-ec", self.suite.command)
        env = {**command.env, "NIGHTBENCH_RESULTS": str(output)}
        if not (run.shard or _can_be_listed(cases)):
            cases = list(self.suite.cases)  # more than is needed, of which a rerun takes its part
        if cases:
            env["NIGHTBENCH_CASES"] = "\n".join(cases)
        cwd = run.built.tree(self.suite.repository_name)
        record_gpu_health(run)
        failure = run.execute(replace(command, cwd=cwd, env=env))
        record_gpu_health(run)
        try:
            check_size(run.folder)
        except TooMuchOutput as error:
            return str(error)
        unreadable = collect(output, run.results)
        if run.shard and (strays := _cases_of_other_shards(run.results, run.shard)) and not failure:
            return f"invalid value: a sharded command must run only $NIGHTBENCH_CASES, not {strays}"
        return failure or unreadable

    def may_be_empty(self, shard: Shard) -> bool:
        return not any(map(shard.owns, self.suite.cases))


def _cases_of_other_shards(results: Path, shard: Shard) -> str:
    """The names of up to three cases that another GPU measures, and that would be stored twice."""
    cases = {result.case for result in read_results(results).results}
    return ", ".join(sorted(case for case in cases if not shard.owns(case))[:3])


KIND = CommandKind


def _can_be_listed(cases: list[str]) -> bool:
    """Whether one variable can hold them, with one on each line."""
    text = "\n".join(cases)
    return text.splitlines() == cases and len(text.encode()) <= MAX_NAMES_BYTES

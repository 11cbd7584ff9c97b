"""The confirm stage: the suspect cases again, at the last good commit and the suspect one."""

from nightbench.artifacts import findings_path, read_findings, write_findings
from nightbench.tasks.execution.lab import RERUNS, planner_on
from nightbench.tasks.execution.progress import PROGRESS
from nightbench.tasks.execution.suite_runner import SuiteRunner


def confirm_night(runner: SuiteRunner) -> None:
    home, night_id = runner.home, runner.night.night_id
    if not (path := findings_path(home, night_id, "confirm", runner.worker)).exists():
        findings = read_findings(home, night_id, runner.worker)
        planner = planner_on(runner, findings, runner.config.detection.confirm_budget_s)
        try:
            with PROGRESS.step("rerunning suspects", RERUNS):
                write_findings(path, planner.confirm())
        except KeyboardInterrupt:
            write_findings(path, planner.findings)
            raise

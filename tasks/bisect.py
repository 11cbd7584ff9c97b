"""The bisect stage: from a confirmed finding to its commit, and from any other to its package."""

from nightbench.artifacts import findings_path, read_findings, write_findings
from nightbench.tasks.execution.lab import RERUNS, planner_on
from nightbench.tasks.execution.progress import PROGRESS
from nightbench.tasks.execution.suite_runner import SuiteRunner


def bisect_night(runner: SuiteRunner) -> None:
    home, night_id = runner.home, runner.night.night_id
    if not (path := findings_path(home, night_id, "bisect", runner.worker)).exists():
        findings = read_findings(home, night_id, runner.worker)
        planner = planner_on(runner, findings, runner.config.detection.bisect_budget_s)
        try:
            with PROGRESS.step("searching for causes", RERUNS):
                write_findings(path, planner.bisect())
        except KeyboardInterrupt:
            write_findings(path, planner.findings)
            raise

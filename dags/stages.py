"""The tasks that the nightly and the backfill DAG share.

Stages that need DuckDB, SciPy or Great Expectations are imported inside their tasks: the scheduler
parses these files again and again.
"""

from datetime import timedelta
from typing import Any

from airflow.sdk import TriggerRule, task
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from nightbench.config import Config
from nightbench.dags.wiring import SLACK_S, current_night_id
from nightbench.home import Home
from nightbench.tasks.bench import Bench
from nightbench.tasks.papers import judgement_path, read_outcome
from nightbench.tasks.pin import read_night
from nightbench.tasks.problems import problems


def tonight(config: Config, home: Home, worker: str) -> Bench:
    return Bench(config, home, read_night(home, current_night_id()), worker)


def on_card(config: Config, worker: str, name: str, seconds: float) -> dict[str, Any]:
    """The settings of a task that measures."""
    return {
        "task_id": f"{worker}.{name}",
        "queue": config.workers[worker].queue,
        "pool": config.pool_of(worker),
        "execution_timeout": timedelta(seconds=seconds + config.build.timeout_s + SLACK_S),
    }


def verdict(config: Config, home: Home, measured: list[Any]) -> Any:
    """Load, judge, confirm, bisect and conclude. Returns the last of them."""

    @task(trigger_rule=TriggerRule.ALL_DONE)
    def load() -> None:
        from nightbench.tasks.load import load_night

        load_night(config, home, read_night(home, current_night_id()))

    # Only a worker with something to rerun is waited for.
    @task.branch
    def judge() -> list[str]:
        from nightbench.tasks.judge import judge

        findings = judge(config, home, read_night(home, current_night_id())).findings
        needed = {finding.worker for finding in findings if finding.worth_a_rerun}
        return [*(f"{each}.confirm" for each in config.busy_workers if each in needed), "conclude"]

    def confirm(worker: str) -> None:
        from nightbench.tasks.confirm import confirm_night

        confirm_night(tonight(config, home, worker))

    def bisect(worker: str) -> None:
        from nightbench.tasks.bisect import bisect_night

        bisect_night(tonight(config, home, worker))

    @task(trigger_rule=TriggerRule.ALL_DONE)
    def conclude() -> None:
        from nightbench.tasks.conclude import conclude

        if not judgement_path(home, current_night_id()).exists():
            raise AirflowSkipException("nothing was judged")
        conclude(config, home, read_night(home, current_night_id()))

    judged, concluded, budgets = judge(), conclude(), config.detection
    measured >> load() >> judged >> concluded
    for worker in config.busy_workers:
        confirmed = task(confirm, **on_card(config, worker, "confirm", budgets.confirm_budget_s))
        bisected = task(bisect, **on_card(config, worker, "bisect", budgets.bisect_budget_s))
        judged >> confirmed(worker) >> bisected(worker) >> concluded
    return concluded


def completion(home: Home) -> Any:
    # A DAG run takes the state of its last tasks. Without this one, a failed night would be green.
    @task(retries=0, trigger_rule=TriggerRule.ALL_DONE)
    def complete() -> None:
        outcome = read_outcome(home, current_night_id())
        failed = [*(outcome.failed_suites if outcome else ["the night"])]
        failed += [step for step in problems(home, current_night_id()) if step != "complete"]
        if failed:
            raise AirflowFailException(f"{', '.join(failed)} did not finish")

    return complete()

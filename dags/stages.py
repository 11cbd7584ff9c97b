"""The tasks that the nightly and the backfill DAG share.

Stages that need DuckDB, SciPy or Great Expectations are imported inside their tasks: the scheduler
parses these files again and again.
"""

import logging
from contextlib import nullcontext, suppress
from datetime import timedelta
from typing import Any

from airflow.sdk import TriggerRule, chain, task
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from nightbench.artifacts import judgement_path, plan_path, read_night, read_outcome
from nightbench.config import Config
from nightbench.dags.wiring import (
    SLACK_S,
    current_night_id,
    gather_problems,
    gather_times,
    is_last_try,
    stage_task,
)
from nightbench.home import Home
from nightbench.records import NightbenchError
from nightbench.tasks.pipeline import Stage, in_order
from nightbench.tasks.transfer.sync import receive_reruns, rerunning, send_judgement

log = logging.getLogger(__name__)

# For each stage, its task or a list with one task for each worker.
Tasks = dict[Stage, Any]


def on_host(config: Config, worker: str, stage: str, seconds: float) -> dict[str, Any]:
    """The settings of a task that runs on the host of a worker's GPU."""
    return {
        "task_id": f"{worker}.{stage}",
        "queue": config.queue_of(worker),
        "execution_timeout": timedelta(seconds=seconds + config.build.timeout_s + SLACK_S),
    }


def on_gpu(config: Config, worker: str, stage: str, seconds: float) -> dict[str, Any]:
    """The settings of a task that also needs the GPU to itself."""
    pool = config.pool_of(worker)
    return on_host(config, worker, stage, seconds) | {"pool": pool.name, "pool_slots": pool.taken}


def analysis_tasks(config: Config, home: Home) -> Tasks:
    """The tasks of the stages from load to report."""

    @stage_task(home, trigger_rule=TriggerRule.ALL_DONE)
    def load() -> None:
        from nightbench.tasks.load import load_night

        gather_problems(config, home)
        if not plan_path(home, current_night_id()).exists():
            raise AirflowSkipException("no commit was pinned")
        load_night(config, home, read_night(home, current_night_id()))

    # A branch, so that the night waits only for workers with something to rerun.
    @stage_task(home, task.branch)
    def judge() -> list[str]:
        from nightbench.tasks.judge import judge

        if needed := judge(config, home, read_night(home, current_night_id())).workers:
            send_judgement(config, home, current_night_id())
        reruns = [Stage.CONFIRM.task_id(each) for each in config.busy_workers if each in needed]
        return [*reruns, Stage.CONCLUDE.task_id()]

    @stage_task(home)
    def confirm(worker: str) -> None:
        from nightbench.tasks.confirm import confirm_night

        with rerunning(config, home, current_night_id(), worker) as runner:
            confirm_night(runner)

    @stage_task(home)
    def bisect(worker: str) -> None:
        from nightbench.tasks.bisect import bisect_night

        with rerunning(config, home, current_night_id(), worker) as runner:
            bisect_night(runner)

    @stage_task(home, retries=0)
    def explain(worker: str) -> None:
        from nightbench.tasks.explain import explain_night

        # Without the storage there is no explanation, and the alert goes out as it would have.
        with (
            suppress(NightbenchError),
            rerunning(config, home, current_night_id(), worker) as runner,
        ):
            explain_night(runner)

    @stage_task(home, trigger_rule=TriggerRule.ALL_DONE)
    def conclude() -> None:
        from nightbench.tasks.conclude import conclude

        if not judgement_path(home, current_night_id()).exists():
            raise AirflowSkipException("nothing was judged")
        # The last try goes on without the reruns that it cannot fetch, so the alert is sent.
        with suppress(NightbenchError) if is_last_try() else nullcontext():
            receive_reruns(config, home, current_night_id())
        conclude(config, home, read_night(home, current_night_id()))

    @stage_task(home, trigger_rule=TriggerRule.ALL_DONE)
    def report() -> None:
        from nightbench.tasks.report import write_report

        gather_problems(config, home)
        written = write_report(config, home)
        log.info("Wrote the report: %s", config.report.url or written)

    judged, concluded, budgets = judge(), conclude(), config.detection
    explaining_s = budgets.explain_budget_s + budgets.lines_budget_s
    judged >> concluded  # the path that is taken when nothing needs a rerun
    return {
        Stage.LOAD: load(),
        Stage.JUDGE: judged,
        Stage.CONFIRM: [
            confirm.override(**on_gpu(config, w, Stage.CONFIRM, budgets.confirm_budget_s))(w)
            for w in config.busy_workers
        ],
        Stage.BISECT: [
            bisect.override(**on_gpu(config, w, Stage.BISECT, budgets.bisect_budget_s))(w)
            for w in config.busy_workers
        ],
        Stage.EXPLAIN: [
            explain.override(**on_gpu(config, w, Stage.EXPLAIN, explaining_s))(w)
            for w in config.busy_workers
        ],
        Stage.CONCLUDE: concluded,
        Stage.REPORT: report(),
    }


def connect(config: Config, home: Home, tasks: Tasks, *after: Any) -> None:
    """Chain the tasks in the pipeline's order, then those `after`, and last the task `complete`."""

    # A DAG run takes the state of its last tasks. Without this one, a failed night would be green.
    @stage_task(home, trigger_rule=TriggerRule.ALL_DONE)
    def complete() -> None:
        outcome = read_outcome(home, current_night_id())
        failed = [
            *(outcome.failed_suites if outcome else ["the night"]),
            *gather_problems(config, home),
        ]
        gather_times(config, home)
        if failed:
            raise AirflowFailException(f"{', '.join(failed)} did not finish")
        log.info("Every suite and stage finished")

    chain(*in_order(tasks), *after, complete())

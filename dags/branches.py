"""The nightly DAG's tasks that start a run of the branches DAG for each branch that is due."""

import logging
import re
from typing import Any

from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import TriggerRule, get_current_context

from nightbench.artifacts import read_night, read_outcome
from nightbench.config import Config
from nightbench.dags.wiring import CHOOSE_BRANCHES, START_BRANCH, current_night_id, stage_task
from nightbench.home import Home
from nightbench.tasks.commands.branches import due_branches

log = logging.getLogger(__name__)

# Airflow allows a run id 250.
MAX_NAME_CHARS = 100


def start_branches(config: Config, home: Home, dag_id: str) -> list[Any]:
    """In their order. They do not wait for the runs that they start."""

    @stage_task(home, task_id=CHOOSE_BRANCHES, trigger_rule=TriggerRule.ALL_DONE)
    def choose() -> list[dict[str, Any]]:
        context, night_id = get_current_context(), current_night_id()
        if context["params"]["ref"] or not read_outcome(home, night_id):
            return []
        if context["ti"].get_dr_count(dag_id, states=["queued", "running"]):
            log.warning("No branch is started: %s is paused, or has not finished its runs", dag_id)
            return []
        due = due_branches(config, home, read_night(home, night_id))
        return [
            {"conf": {"ref": ref}, "trigger_run_id": f"{night_id}.{n}.{_in_a_run_id(name)}"}
            for n, (name, ref) in enumerate(due.items(), 1)
        ]

    chosen = choose()
    # Only one run may have a given logical date. A retry finds its run by the id.
    start = TriggerDagRunOperator.partial(
        task_id=START_BRANCH,
        trigger_dag_id=dag_id,
        logical_date=None,
        skip_when_already_exists=True,
    )
    return [chosen, start.expand_kwargs(chosen)]


def _in_a_run_id(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "-", name)[:MAX_NAME_CHARS]

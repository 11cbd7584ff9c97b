"""What the DAGs need from Airflow: run ids, task defaults, task states and connections."""

import functools
import hashlib
import logging
import os
import re
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from typing import Any
from urllib.parse import quote

from airflow.sdk import Connection, Context, get_current_context, task
from airflow.sdk.configuration import conf
from airflow.sdk.exceptions import (
    AirflowFailException,
    AirflowNotFoundException,
    AirflowTaskTimeout,
)

from nightbench.artifacts import Problems, StageTimes, problems_path, stages_path
from nightbench.config import HUB_QUEUE, Alerts, Config
from nightbench.config.tables import Report, Schedule
from nightbench.home import Home, adapter, save
from nightbench.records import PermanentError
from nightbench.records.runs import StageTime
from nightbench.tasks.delivery.outbox import Channels
from nightbench.tasks.delivery.smtp import MailServer
from nightbench.tasks.execution.progress import PROGRESS
from nightbench.tasks.execution.stage_times import load_stage_times, timed
from nightbench.tasks.pipeline import Stage, cause_of
from nightbench.warehouse.upgrade import upgrade

log = logging.getLogger(__name__)

# Stages enforce their own time limits, and store the reason. Airflow's limit is this much later,
# which also covers fetching a repository and building the image.
SLACK_S = 3600
CAUSE_KEY, TIME_KEY = "cause", "time"
CHOOSE_BRANCHES, START_BRANCH = "choose_branches", "start_branch"
# A night is whole without these tasks.
DISPENSABLE = ("complete", Stage.EXPLAIN, CHOOSE_BRANCHES, START_BRANCH)
NO_CAUSE = "its worker died, was cut off, or never took it from the queue"


def night_id(context: Context) -> str:
    """The same for every task and try of a DAG run. A manual run has no logical date."""
    run = context["dag_run"]
    unique = hashlib.sha256(f"{run.dag_id} {run.run_id}".encode()).hexdigest()[:6]
    return f"{run.run_after:%Y%m%dT%H%M%S}-{unique}"


def current_night_id() -> str:
    return night_id(get_current_context())


def current_dag_run() -> str:
    """The path of the DAG run's page in Airflow's UI."""
    run = get_current_context()["dag_run"]
    return f"dags/{run.dag_id}/runs/{quote(run.run_id, safe='')}"


def linked(config: Config) -> Config:
    """The config, with its report in this Airflow's UI unless it names another address."""
    base = conf.get("api", "base_url", fallback="") or ""
    if config.report.url or not base.startswith(("http://", "https://")):
        return config
    report = Report(url=f"{base.rstrip('/')}/nightbench/{config.project}")
    return config.model_copy(update={"report": report})


def defaults(schedule: Schedule) -> dict[str, Any]:
    return {
        "retries": schedule.retries,
        "retry_delay": timedelta(seconds=schedule.retry_delay_s),
        "execution_timeout": timedelta(seconds=SLACK_S),
        "queue": HUB_QUEUE,
    }


def stage_task(home: Home, kind: Any = task, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Like Airflow's `task`, but it also stores its time and the cause of a failure in XComs.

    A file would not do, since the failure may be that this host cannot reach the storage.
    Any task may be the first to use `home` after a new release, so each upgrades it.
    """

    def define(function: Callable[..., Any]) -> Any:
        @functools.wraps(function)
        def recording(*arguments: Any, **named: Any) -> Any:
            instance = get_current_context()["ti"]
            worker, _, stage = instance.task_id.rpartition(".")

            def keep(time: StageTime) -> None:
                instance.xcom_push(TIME_KEY, adapter(StageTime).dump_python(time, mode="json"))

            log.info("Stage %s%s", stage, f" on {worker}" if worker else "")
            PROGRESS.start()
            try:
                with (
                    timed(stage, worker or None, named.get("suite"), keep),
                    PROGRESS.logged(),
                    PROGRESS.step(f"the {stage} stage"),
                ):
                    upgrade(home)
                    return function(*arguments, **named)
            except (Exception, AirflowTaskTimeout) as error:
                instance.xcom_push(CAUSE_KEY, cause_of(error))
                if isinstance(error, PermanentError):
                    raise AirflowFailException(str(error)) from None
                raise

        return kind(recording, show_return_value_in_logs=False, **options)

    return define


def is_last_try() -> bool:
    instance = get_current_context()["ti"]
    return instance.try_number > instance.max_tries


def _pull(key: str, states: tuple[str, ...]) -> list[tuple[str, Any]]:
    """The id of each of this DAG run's tasks that is in one of the states, and its XCom."""
    context = get_current_context()
    instance, run = context["ti"], context["dag_run"]
    found = []
    for task_key, state in instance.get_task_states(run.dag_id, run_ids=[run.run_id])[
        run.run_id
    ].items():
        if state in states:
            mapped = re.fullmatch(r"(.+)_(\d+)", task_key)
            name, index = (mapped[1], int(mapped[2])) if mapped else (task_key, -1)
            found.append((name, instance.xcom_pull(task_ids=name, key=key, map_indexes=index)))
    return found


def gather_times(config: Config, home: Home) -> None:
    """Store the time of each task that has ended, and load them into the warehouse."""
    pulled = [time for _, time in _pull(TIME_KEY, ("success", "failed")) if time]
    times = sorted(adapter(list[StageTime]).validate_python(pulled), key=lambda t: t.started_at)
    save(
        stages_path(home, current_night_id()), StageTimes(config.project, current_night_id(), times)
    )
    load_stage_times(home, [current_night_id()])


def gather_problems(config: Config, home: Home) -> dict[str, str]:
    """Store and return the cause of each failed task, by task id.

    It reads Airflow's task states, since a task that was killed or never started records nothing.
    """
    causes: dict[str, str] = {}
    for name, cause in _pull(CAUSE_KEY, ("failed",)):
        causes[name] = causes.get(name) or cause or NO_CAUSE
    causes = {k: v for k, v in causes.items() if k.split(".")[-1] not in DISPENSABLE}
    ref = get_current_context()["params"].get("ref")
    save(problems_path(home, current_night_id()), Problems(config.project, causes, ref))
    return causes


def _connection(name: str) -> Connection | None:
    try:
        found: Connection = Connection.get(f"nightbench_{name}")
    except AirflowNotFoundException:
        return None
    return found


def channels(alerts: Alerts) -> Channels:
    """The alert channels. An Airflow connection overrides the config and the environment."""
    found = Channels.of(alerts)
    if alerts.to and (smtp := _connection("smtp")):
        server = MailServer(
            host=smtp.host or alerts.smtp_host or "localhost",
            port=smtp.port or alerts.smtp_port,
            user=smtp.login,
            password=smtp.password,
            alerts=alerts,
        )
        found = replace(found, mail=server)
    if webhook := _connection("webhook"):
        found = replace(found, webhook_url=webhook.password)
    return replace(found, github_token=github_token()) if alerts.github_repository else found


def github_token() -> str | None:
    github = _connection("github")
    return github.password if github else os.environ.get("NIGHTBENCH_GITHUB_TOKEN")

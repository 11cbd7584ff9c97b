"""What every nightbench DAG takes from Airflow."""

import hashlib
from datetime import timedelta
from typing import Any

from airflow.sdk import Context, get_current_context

from nightbench.config import Config
from nightbench.home import Home
from nightbench.tasks.outbox import MailServer
from nightbench.tasks.problems import clear_problem, note_problem

# Stages enforce their own time limits, and store the reason. Airflow's limit is this much later,
# which also covers fetching a repository and building the image.
SLACK_S = 3600


def night_id(context: Context) -> str:
    """The same for every task and try of a DAG run. A manual run has no logical date."""
    run = context["dag_run"]
    unique = hashlib.sha256(f"{run.dag_id} {run.run_id}".encode()).hexdigest()[:6]
    return f"{run.run_after:%Y%m%dT%H%M%S}-{unique}"


def current_night_id() -> str:
    return night_id(get_current_context())


def defaults(config: Config, home: Home) -> dict[str, Any]:
    def failed(context: Context) -> None:
        note_problem(home, night_id(context), context["ti"].task_id, str(context.get("exception")))

    def succeeded(context: Context) -> None:
        clear_problem(home, night_id(context), context["ti"].task_id)

    return {
        "retries": config.schedule.retries,
        "retry_delay": timedelta(seconds=config.schedule.retry_delay_s),
        "execution_timeout": timedelta(seconds=SLACK_S),
        "on_failure_callback": failed,
        "on_success_callback": succeeded,
    }


def mail_server(config: Config) -> MailServer | None:
    return MailServer.of(config.alerts)

"""What every nightbench DAG takes from Airflow."""

import hashlib
from dataclasses import replace
from datetime import timedelta
from typing import Any

from airflow.sdk import Connection, Context, get_current_context
from airflow.sdk.exceptions import AirflowNotFoundException

from nightbench.config import Config
from nightbench.home import Home
from nightbench.tasks.outbox import Channels, MailServer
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


def _connection(name: str) -> Connection | None:
    try:
        found: Connection = Connection.get(f"nightbench_{name}")
    except AirflowNotFoundException:
        return None
    return found


def channels(config: Config) -> Channels:
    """An Airflow connection goes before the config and the environment."""
    found = Channels.of(config.alerts)
    if config.alerts.to and (smtp := _connection("smtp")):
        server = MailServer(
            host=smtp.host or config.alerts.smtp_host or "localhost",
            port=smtp.port or config.alerts.smtp_port,
            security=config.alerts.smtp_security,
            user=smtp.login,
            password=smtp.password,
        )
        found = replace(found, mail=server)
    if webhook := _connection("webhook"):
        found = replace(found, webhook_url=webhook.password)
    if config.alerts.github_repository and (github := _connection("github")):
        found = replace(found, github_token=github.password)
    return found

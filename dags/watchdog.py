"""The watchdog DAG, which needs no worker and no pool, so that it runs when the night cannot."""

from datetime import UTC, datetime, timedelta

from airflow.sdk import DAG, task

from nightbench.config import Config
from nightbench.dags.wiring import channels, defaults
from nightbench.home import Home
from nightbench.tasks.prune import prune


def watchdog_dag(config: Config, home: Home) -> DAG:
    @task
    def watch() -> None:
        from nightbench.tasks.watchdog import watch

        prune(config.retention, home)
        watch(config, home, channels(config), datetime.now(UTC))

    with DAG(
        dag_id=f"nightbench_{config.project}_watchdog",
        description=f"Write when a night of {config.project} is overdue",
        schedule=timedelta(hours=1),
        default_args=defaults(config),
        max_active_runs=1,
        catchup=False,
        tags={"nightbench"},
    ) as dag:
        watch()
    return dag

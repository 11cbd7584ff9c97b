"""The nightly DAG."""

from datetime import timedelta

from airflow.sdk import DAG, Param, TriggerRule, get_current_context, task
from airflow.sdk.exceptions import AirflowFailException
from airflow.timetables.trigger import CronTriggerTimetable

from nightbench.config import Config
from nightbench.dags.stages import completion, on_card, tonight, verdict
from nightbench.dags.wiring import SLACK_S, channels, current_night_id, defaults
from nightbench.home import Home
from nightbench.tasks.pin import pin


def nightly_dag(config: Config, home: Home) -> DAG:
    @task(task_id="pin")
    def pin_commits() -> None:
        pin(config, home, current_night_id(), get_current_context()["params"]["ref"])

    @task(execution_timeout=timedelta(seconds=config.build.timeout_s + SLACK_S))
    def build(worker: str) -> None:
        bench = tonight(config, home, worker)
        bench.build(bench.night.pins)

    @task(map_index_template="{{ task.op_kwargs['suite'] }}")
    def measure(worker: str, suite: str) -> None:
        from nightbench.tasks.run import run_suite

        if failure := run_suite(tonight(config, home, worker), suite).failure:
            raise AirflowFailException(failure)  # it is stored: another try would change nothing

    @task(trigger_rule=TriggerRule.ALL_DONE)
    def notify() -> None:
        from nightbench.tasks.notify import notify

        notify(config, home, current_night_id(), channels(config))

    with DAG(
        dag_id=f"nightbench_{config.project}",
        description=f"Measure {config.project}, and tell what got slower or wrong",
        schedule=CronTriggerTimetable(config.schedule.cron, timezone=config.schedule.timezone),
        params={"ref": Param(None, type=["null", "string"], description="Branch, tag or SHA")},
        default_args=defaults(config, home),
        max_active_runs=1,
        catchup=False,
        tags={"nightbench"},
    ) as dag:
        pinned, measured = pin_commits(), []
        for worker in config.busy_workers:
            suites, queue = config.suites_of(worker), config.workers[worker].queue
            longest = max(config.suites[suite].timeout_s for suite in suites)
            built = build.override(task_id=f"{worker}.build", queue=queue)(worker)
            each_suite = measure.override(**on_card(config, worker, "measure", longest))
            measured.append(
                pinned >> built >> each_suite.partial(worker=worker).expand(suite=suites)
            )
        verdict(config, home, measured) >> notify() >> completion(home)
    return dag

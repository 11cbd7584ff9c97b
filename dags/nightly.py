"""The nightly DAG."""

from datetime import timedelta

from airflow.sdk import DAG, Param, TriggerRule, get_current_context, task, task_group
from airflow.sdk.exceptions import AirflowFailException
from airflow.timetables.trigger import CronTriggerTimetable

from nightbench.config import Config
from nightbench.dags.wiring import SLACK_S, current_night_id, defaults, mail_server
from nightbench.home import Home
from nightbench.tasks.bench import Bench
from nightbench.tasks.pin import pin, read_night

# Stages that need DuckDB or Great Expectations are imported inside their tasks: the scheduler
# parses this file again and again.


def nightly_dag(config: Config, home: Home) -> DAG:
    def bench(worker: str) -> Bench:
        return Bench(config, home, read_night(home, current_night_id()), worker)

    @task(task_id="pin")
    def pin_commits() -> None:
        pin(config, home, current_night_id(), get_current_context()["params"]["ref"])

    @task(execution_timeout=timedelta(seconds=config.build.timeout_s + SLACK_S))
    def build(worker: str) -> None:
        ours = bench(worker)
        ours.build(ours.night.pins)

    @task(map_index_template="{{ task.op_kwargs['suite'] }}")
    def measure(worker: str, suite: str) -> None:
        from nightbench.tasks.run import run_suite

        if failure := run_suite(bench(worker), suite).failure:
            raise AirflowFailException(failure)  # it is stored: another try would change nothing

    @task_group
    def on_worker(worker: str) -> None:
        suites, queue = config.suites_of(worker), config.workers[worker].queue
        longest = max(config.suites[suite].timeout_s for suite in suites)
        on_card = measure.override(
            queue=queue,
            pool=config.pool_of(worker),
            execution_timeout=timedelta(seconds=longest + SLACK_S),
        )
        build.override(queue=queue)(worker) >> on_card.partial(worker=worker).expand(suite=suites)

    @task(trigger_rule=TriggerRule.ALL_DONE)
    def load() -> None:
        from nightbench.tasks.load import load_night

        load_night(config, home, read_night(home, current_night_id()))

    @task
    def judge() -> None:
        from nightbench.tasks.judge import judge

        judge(config, home, read_night(home, current_night_id()))

    @task(trigger_rule=TriggerRule.ALL_DONE)
    def notify() -> None:
        from nightbench.tasks.notify import notify

        notify(config, home, current_night_id(), mail_server(config))

    # A DAG run takes the state of its last tasks. Without this one, a failed night would be green.
    @task(retries=0)
    def complete() -> None:
        from nightbench.tasks.notify import read_outcome

        outcome = read_outcome(home, current_night_id())
        if outcome is None or outcome.failed_suites:
            what = ", ".join(outcome.failed_suites) if outcome else "the night"
            raise AirflowFailException(f"{what} did not finish")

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
        busy = [worker for worker in config.workers if config.suites_of(worker)]
        workers = [on_worker.override(group_id=worker)(worker) for worker in busy]
        pin_commits() >> workers >> load() >> judge() >> notify() >> complete()
    return dag

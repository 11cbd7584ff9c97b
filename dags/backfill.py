"""The backfill DAG: many past commits, each taking its turn on the card with the nights."""

from airflow.sdk import DAG, Param, get_current_context, task

from nightbench.config import Config
from nightbench.dags.stages import completion, on_card, verdict
from nightbench.dags.wiring import current_night_id, defaults
from nightbench.home import Home
from nightbench.tasks.bench import Bench
from nightbench.tasks.pin import read_night


def backfill_dag(config: Config, home: Home) -> DAG:
    @task
    def plan() -> list[str]:
        from nightbench.tasks.backfill import plan_backfill

        params = get_current_context()["params"]
        nights = plan_backfill(config, home, current_night_id(), params["range"], params["every"])
        return [night.night_id for night in nights]

    @task(priority_weight=-1000)  # a night that is waiting for the card goes first
    def measure(worker: str, night_id: str) -> None:
        from nightbench.tasks.run import run_suite

        bench = Bench(config, home, read_night(home, night_id), worker)
        for suite in (suite for name, suite in bench.night.assignments if name == worker):
            run_suite(bench, suite)

    with DAG(
        dag_id=f"nightbench_{config.project}_backfill",
        description=f"Measure past commits of {config.project}",
        schedule=None,
        params={
            "range": Param(type="string", description="A..B: the commits after A, up to B"),
            "every": Param(1, type="integer", minimum=1, description="Only every Nth commit"),
        },
        default_args=defaults(config, home),
        max_active_runs=1,
        tags={"nightbench"},
    ) as dag:
        nights, measured = plan(), []
        for worker in config.busy_workers:
            seconds = sum(config.suites[suite].timeout_s for suite in config.suites_of(worker))
            each_commit = measure.override(**on_card(config, worker, "measure", seconds))
            measured.append(each_commit.partial(worker=worker).expand(night_id=nights))
        verdict(config, home, measured) >> completion(home)
    return dag

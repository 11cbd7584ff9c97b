"""The backfill DAG: it measures past commits, and yields the GPU to a night between them."""

from airflow.sdk import DAG, Param, TriggerRule, get_current_context

from nightbench.config import Config
from nightbench.dags.stages import analysis_tasks, connect, on_gpu, on_host
from nightbench.dags.wiring import (
    current_dag_run,
    current_night_id,
    defaults,
    stage_task,
)
from nightbench.home import Home
from nightbench.tasks.build import build_night
from nightbench.tasks.measure import expect, run_suite
from nightbench.tasks.pipeline import Stage
from nightbench.tasks.transfer.storage import Storage
from nightbench.tasks.transfer.sync import receive_night, send_night


def backfill_dag(config: Config, home: Home) -> DAG:
    @stage_task(home)
    def plan() -> list[str]:
        from nightbench.tasks.commands.backfill import plan_backfill

        params = get_current_context()["params"]
        span, every = params["range"], params["every"]
        nights = plan_backfill(config, home, current_night_id(), span, every, current_dag_run())
        for night in nights:  # the first holds the cases that all of them use
            send_night(config, home, night)
        return [night.night_id for night in nights]

    @stage_task(home, priority_weight=-1000, max_active_tis_per_dagrun=1)
    def build(worker: str, night_id: str) -> None:
        # A past commit that does not build is a result, and no failure of the backfill.
        build_night(receive_night(config, home, night_id, worker))

    @stage_task(home, priority_weight=-1000)  # a night that is waiting for the GPU goes first
    def measure(worker: str, night_id: str) -> None:
        runner = receive_night(config, home, night_id, worker)
        expect(home, runner.night, worker)
        for suite in runner.suites:
            run_suite(runner, suite)
        Storage(config, home).send_runs()

    with DAG(
        dag_id=f"nightbench_{config.project}_backfill",
        description=f"Measure past commits of {config.project}",
        schedule=None,
        params={
            "range": Param(type="string", description="A..B: the commits after A, up to B"),
            "every": Param(1, type="integer", minimum=1, description="Only every Nth commit"),
        },
        default_args=defaults(config.schedule),
        max_active_runs=1,
        tags={"nightbench"},
    ) as dag:
        nights, builds, measures = plan(), [], []
        for worker in config.busy_workers:
            limit = sum(config.suites[suite].timeout_s for suite in config.suites_of(worker))
            each_build = build.override(**on_host(config, worker, Stage.BUILD, limit))
            each_commit = measure.override(
                **on_gpu(config, worker, Stage.MEASURE, limit), trigger_rule=TriggerRule.ALL_DONE
            )
            builds += [each_build.partial(worker=worker).expand(night_id=nights)]
            measures += [each_commit.partial(worker=worker).expand(night_id=nights)]
        tasks = {Stage.PIN: nights, Stage.BUILD: builds, Stage.MEASURE: measures}
        connect(config, home, tasks | analysis_tasks(config, home))
    return dag

"""The nightly DAG. `Stage`, in tasks/pipeline.py, gives the order of its tasks."""

import logging
from contextlib import nullcontext

from airflow.sdk import DAG, Param, TriggerRule, get_current_context
from airflow.sdk.exceptions import AirflowFailException

from nightbench.config import Config
from nightbench.dags.branches import start_branches
from nightbench.dags.stages import Tasks, analysis_tasks, connect, on_gpu, on_host
from nightbench.dags.timetable import NightlyTimetable
from nightbench.dags.wiring import (
    channels,
    current_dag_run,
    current_night_id,
    defaults,
    gather_problems,
    stage_task,
)
from nightbench.home import Home
from nightbench.schedule import edited_at
from nightbench.tasks.build import build_night
from nightbench.tasks.commands.prune import prune
from nightbench.tasks.measure import expect, run_suite
from nightbench.tasks.pin import pin
from nightbench.tasks.pipeline import Stage
from nightbench.tasks.transfer.storage import Storage
from nightbench.tasks.transfer.sync import receive_night, send_night

log = logging.getLogger(__name__)


def nightly_dags(config: Config, home: Home) -> list[DAG]:
    """With `repository.branches`, a second DAG has a night for each branch that is due.

    As runs of the first, they would hold up its next night: Airflow counts even a queued run
    against `max_active_runs`.
    """
    dags, branches_id = [], f"nightbench_{config.project}_branches"
    has_branches = config.repository and config.repository.branches
    with DAG(
        dag_id=f"nightbench_{config.project}",
        description=f"Measure {config.project}, and report regressions",
        schedule=NightlyTimetable(
            config.schedule.cron, config.schedule.timezone, edited_at(config, home)
        ),
        params={"ref": Param(None, type=["null", "string"], description="Branch, tag or SHA")},
        default_args=defaults(config.schedule),
        max_active_runs=1,
        catchup=False,
        tags={"nightbench"},
    ) as dag:
        starts = start_branches(config, home, branches_id) if has_branches else []
        connect(config, home, _night(config, home), *starts)
    dags.append(dag)
    if has_branches:
        with DAG(
            dag_id=branches_id,
            description=f"Measure another branch of {config.project}",
            schedule=None,
            params={"ref": Param(type="string", minLength=1, description="Branch")},
            # The tracked branch gets the GPU first.
            default_args=defaults(config.schedule) | {"priority_weight": -1},
            max_active_runs=1,
            is_paused_upon_creation=False,  # It only runs when the nightly DAG does.
            tags={"nightbench"},
        ) as dag:
            connect(config, home, _night(config, home))
        dags.append(dag)
    return dags


def _night(config: Config, home: Home) -> Tasks:
    @stage_task(home, task_id="pin")
    def pin_commits() -> None:
        ref = get_current_context()["params"]["ref"]
        night = pin(config, home, current_night_id(), ref, dag_run=current_dag_run())
        send_night(config, home, night)

    @stage_task(home)
    def build(worker: str) -> None:
        runner = receive_night(config, home, current_night_id(), worker)
        failure = build_night(runner)
        prune(config.retention, home)
        if failure:
            for suite in runner.suites:  # which stores the failure, and needs no GPU
                run_suite(runner, suite)
            Storage(config, home).send_runs()
            raise AirflowFailException(failure)

    @stage_task(home, map_index_template="{{ task.op_kwargs['suite'] }}")
    def measure(worker: str, suite: str) -> None:
        runner = receive_night(config, home, current_night_id(), worker)
        if suite not in runner.suites:
            log.info("The night's budget leaves %s out", suite)
            return
        expect(home, runner.night, worker)
        run = run_suite(runner, suite)
        Storage(config, home).send_runs()
        if run.failure:
            raise AirflowFailException(run.failure)  # the run is stored, so a retry cannot help

    @stage_task(home, trigger_rule=TriggerRule.ALL_DONE)
    def notify() -> None:
        from nightbench.tasks.delivery.failures import Activity, alerting

        gather_problems(config, home)
        alert_channels = channels(config.alerts)
        # As with `run --ref`, another ref's night must not answer for the tracked branch's.
        is_tracked = not get_current_context()["params"]["ref"]
        with (
            alerting(config, home, alert_channels, Activity.NIGHT) if is_tracked else nullcontext()
        ):
            from nightbench.tasks.notify import notify  # an upgrade may have broken its libraries

            notify(config, home, current_night_id(), alert_channels)

    builds, measures = [], []
    for worker in config.busy_workers:
        suites = config.suites_of(worker)
        limits = [config.suites[suite].timeout_s for suite in suites]
        builds += [build.override(**on_host(config, worker, Stage.BUILD, sum(limits)))(worker)]
        each_suite = measure.override(**on_gpu(config, worker, Stage.MEASURE, max(limits)))
        measures += [each_suite.partial(worker=worker).expand(suite=suites)]
    tasks = {Stage.PIN: pin_commits(), Stage.BUILD: builds, Stage.MEASURE: measures}
    return tasks | analysis_tasks(config, home) | {Stage.NOTIFY: notify()}

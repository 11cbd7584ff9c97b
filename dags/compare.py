"""The compare DAG: `nightbench compare`, for teams whose GPUs belong to Airflow."""

import logging
from dataclasses import replace
from typing import Any

from airflow.sdk import DAG, Param, TriggerRule, get_current_context, task
from airflow.sdk.exceptions import AirflowFailException

from nightbench.config import Config
from nightbench.dags.stages import on_gpu
from nightbench.dags.wiring import CAUSE_KEY, NO_CAUSE, defaults, github_token, stage_task
from nightbench.home import Home, adapter
from nightbench.records.environments import DEFAULT
from nightbench.report.comparison import Summary, failed, summary
from nightbench.tasks.delivery.pull_request import PullRequest
from nightbench.tasks.execution.mirror import Mirror

log = logging.getLogger(__name__)

PLAN_KEY = "plan"


def compare_dag(config: Config, home: Home) -> DAG:
    def plan() -> dict[str, str]:
        found: dict[str, str] = get_current_context()["ti"].xcom_pull("pin", key=PLAN_KEY)
        if not found:
            raise AirflowFailException("no commit was pinned")
        return found

    @stage_task(home, task.branch, task_id="pin")
    def pin() -> str:
        context, mirror = get_current_context(), Mirror.of(config, home)
        params = context["params"]
        mirror.update()
        pinned = {name: mirror.resolve(params[name]) for name in ("base", "head")}
        if number := params["pull_request"]:
            request = PullRequest.of(config, github_token()).find(number, pinned["head"])
            request.set_status(pinned["head"], "pending", "Waiting for a GPU")
        context["ti"].xcom_push(PLAN_KEY, pinned)
        log.info("Comparing %s with where it left %s", pinned["head"], pinned["base"])
        return f"{params['worker']}.compare"

    @stage_task(home, multiple_outputs=False)
    def compare(worker: str) -> dict[str, Any]:
        from nightbench.tasks.commands.compare import compare
        from nightbench.tasks.commands.ends import Ends, narrowed, setups

        params, pinned = get_current_context()["params"], plan()
        places = setups([params["base_environment"], params["head_environment"]])
        ends = Ends(refs=(pinned["base"], pinned["head"]), from_fork=True, setups=places)
        policy = narrowed(config, worker, params["suites"], params["cases"], ends.environments)
        with_lines = bool(params["pull_request"])
        found = summary(compare(policy, home, ends, None, params["touched_first"], with_lines))
        return dict(adapter(Summary).dump_python(found, mode="json"))

    # On the hub, so that no GPU host needs the token.
    @stage_task(home, trigger_rule=TriggerRule.ALL_DONE)
    def publish() -> None:
        context, pinned = get_current_context(), plan()
        params, pull = context["params"], context["ti"].xcom_pull
        measured = f"{params['worker']}.compare"
        given = pull(measured)
        found = adapter(Summary).validate_python(given) if given else failed(pinned["head"])
        log.info("%s", found.markdown if given else pull(measured, key=CAUSE_KEY) or NO_CAUSE)
        if number := params["pull_request"]:
            request = PullRequest.of(config, github_token())
            request = replace(request, number=number)
            request.publish(pinned["head"], found)
        if found.state != "success":
            raise AirflowFailException(found.line)

    workers = config.busy_workers
    names: dict[str, Any] = {"type": "array", "items": {"type": "string"}}
    environment: dict[str, Any] = {
        "type": ["null", "string"],
        "enum": [None, *dict.fromkeys([DEFAULT, *config.environments])],
        "description": "Default: each suite in each of its own",
    }
    with DAG(
        dag_id=f"nightbench_{config.project}_compare",
        description=f"Measure two refs of {config.project} in turn, on one GPU",
        schedule=None,
        params={
            "base": Param(type="string", description="The branch that the change is for"),
            "head": Param(type="string", description="The change: a branch, tag or SHA"),
            "pull_request": Param(None, type=["null", "integer"], description="Comment on it"),
            "worker": Param(workers[0], enum=workers),
            "suites": Param([], **names, description="Default: all of the worker's"),
            "cases": Param([], **names, description="Default: all"),
            "touched_first": Param(False, type="boolean"),
            "base_environment": Param(None, **environment),
            "head_environment": Param(None, **environment),
        },
        default_args=defaults(config.schedule),
        tags={"nightbench"},
    ) as dag:
        limit_s = config.detection.confirm_budget_s + config.detection.explain_budget_s
        limit_s += config.detection.lines_budget_s
        limit_s += config.build.timeout_s  # It builds two commits.
        each = [compare.override(**on_gpu(config, w, "compare", limit_s))(w) for w in workers]
        pin() >> each >> publish()
    return dag

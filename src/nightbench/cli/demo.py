"""The whole pipeline on a small repository that really regresses."""

import logging
import shutil
from pathlib import Path
from typing import Annotated

import typer

from nightbench.cli.nights import print_outcome
from nightbench.cli.start import template
from nightbench.records import NightbenchError

log = logging.getLogger(__name__)

MARKER = ".nightbench-demo"
HISTORY = [
    "Add softmax, rms_norm, silu and logsumexp",
    "Describe the operations",
    "Note the supported dtypes",
    "Explain the epsilon",
    "Add a usage example",
    "Mention the licence",
]
SLOWS = "Check and log the inputs"
BREAKS = "Centre the input of rms_norm"
OVERFLOWS = "Simplify logsumexp"
PLANTED = {SLOWS, BREAKS, OVERFLOWS}
TONIGHT = ["Fix a typo", SLOWS, "List the backends", OVERFLOWS, BREAKS, "Add a roadmap"]


def demo(
    folder: Annotated[
        Path,
        typer.Option("--dir", metavar="DIR", help="Where to work. An earlier demo is replaced."),
    ] = Path("nightbench-demo"),
    home: Annotated[
        Path | None, typer.Option(metavar="DIR", help="An empty folder for the demo's history.")
    ] = None,
) -> None:
    """Run the nightly DAG on a sample repository, under an embedded Airflow."""
    from nightbench.artifacts import read_nights, read_outcome
    from nightbench.config import load_config
    from nightbench.deploy.embedded import EmbeddedAirflow, require_airflow
    from nightbench.home import USUAL_NAME, Home
    from nightbench.tasks.delivery import outbox
    from nightbench.tasks.pipeline import measure_night

    require_airflow()
    history = Home(home or folder / USUAL_NAME)
    for each in (folder, history.root):
        _reset_folder(each)
    shas = write_project(folder)
    config = load_config(folder / "nightbench.toml")
    log.info("Measuring %d earlier commits, for a history", len(HISTORY))
    for sha in shas[: len(HISTORY)]:
        measure_night(config, history, sha)

    log.info("Running tonight's DAG under Airflow, %d commits later", len(TONIGHT))
    airflow = EmbeddedAirflow(folder / "nightbench.toml", history)
    airflow.prepare()
    succeeded = airflow.run_dag("nightbench_demo")
    tonight = read_nights(history)[-1].night_id
    outcome = read_outcome(history, tonight)
    if not succeeded or not outcome:
        raise NightbenchError(f"the DAG run failed: see {airflow.log}")
    print_outcome(config, outcome)
    if not {each.culprit.subject for each in outcome.incidents if each.culprit} >= PLANTED:
        raise NightbenchError("a planted regression was not traced: is this machine very busy?")
    print(f"\nEmail:     {outbox.find(history, tonight)}")
    print(f"Warehouse: {history.warehouse}")
    print(f'Try:       nightbench sql --home {history.root} "FROM incidents"')
    print(f"\nOpen the report: {(history.report / 'index.html').as_uri()}")


def _reset_folder(folder: Path) -> None:
    """Empty a folder, but only one that an earlier demo made."""
    if (folder / MARKER).exists():
        for item in folder.iterdir():
            shutil.rmtree(item) if item.is_dir() else item.unlink()
    elif folder.exists() and any(folder.iterdir()):
        raise NightbenchError(
            f"{folder} holds files that are not the demo's: choose another folder"
        )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MARKER).touch()


def write_project(folder: Path) -> list[str]:
    """Write the config, the cases and the repository. Returns its commits, oldest first."""
    from importlib.util import find_spec

    from nightbench.harness.devices import gpu_present
    from nightbench.tasks.execution.mirror import git

    on_gpu = gpu_present() and find_spec("torch") is not None
    for name in ("nightbench.toml", "cases.py"):
        (folder / name).write_text(template(f"demo/{name}", on_gpu=on_gpu))
    repository = folder / "tinyops"
    (repository / "tests").mkdir(parents=True)
    (repository / "tests/test_tinyops.py").write_text(template("demo/test_tinyops.py"))
    git(repository, "init", "--quiet", "--initial-branch=main")
    settings = ["user.name", "nightbench demo", "user.email", "demo@example.com"]
    settings += ["commit.gpgsign", "false", "core.hooksPath", "/dev/null"]
    subjects = HISTORY + TONIGHT
    for n, subject in enumerate(subjects, 1):
        done = subjects[:n]
        source = template(
            "demo/tinyops.py",
            slow=SLOWS in done,
            broken=BREAKS in done,
            overflows=OVERFLOWS in done,
        )
        (repository / "tinyops.py").write_text(source)
        (repository / "CHANGES").write_text("\n".join(done))
        git(repository, "add", ".")
        git(repository, "commit", "--quiet", "--message", subject, settings=settings)
    return git(repository, "rev-list", "--reverse", "HEAD").split()

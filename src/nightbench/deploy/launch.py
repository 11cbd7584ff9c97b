"""Airflow's command line, made quicker to start: python -m nightbench.deploy.launch ARGUMENTS

Each task is a fork of the scheduler or of a Celery worker. Those two import the stages once, which
would otherwise take every task several seconds.
"""

import importlib
import runpy
import sys
from contextlib import suppress

from nightbench.startup import collect_garbage_less

FORKS_TASKS = (["scheduler"], ["celery", "worker"])
PRELOADED = (
    "airflow",
    "nightbench.dags",
    "nightbench.tasks.load",
    "nightbench.tasks.judge",
    "nightbench.tasks.confirm",
    "nightbench.tasks.bisect",
    "nightbench.tasks.explain",
    "nightbench.tasks.conclude",
    "nightbench.tasks.report",
    "nightbench.tasks.notify",
    "great_expectations",
    "s3fs",
)


def preload() -> None:
    for name in PRELOADED:
        # A task that needs a broken library imports it again, and its error is then emailed.
        with suppress(Exception):
            importlib.import_module(name)


if __name__ == "__main__":
    collect_garbage_less()
    if any(sys.argv[1 : 1 + len(command)] == command for command in FORKS_TASKS):
        preload()
    runpy.run_module("airflow", run_name="__main__", alter_sys=True)

"""A whole night without Airflow: the stages of the nightly DAG, one after another."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from nightbench.config import Config
from nightbench.harness.machine import gpu_present
from nightbench.home import Home
from nightbench.records import NightbenchError
from nightbench.records.runs import Night
from nightbench.tasks.bench import Bench
from nightbench.tasks.load import load_night
from nightbench.tasks.pin import new_night_id, pin
from nightbench.tasks.run import Progress, run_suite

# Shows one suite's progress, under a title.
Display = Callable[[str], AbstractContextManager[Progress | None]]


def measure_night(
    config: Config, home: Home, ref: str | None = None, display: Display = lambda _: nullcontext()
) -> Night:
    """Pin, build, run, validate and load."""
    for name, worker in config.workers.items():
        if worker.device == "cuda" and not gpu_present():
            raise NightbenchError(
                f'workers.{name} needs an NVIDIA GPU, and there is none. Set device = "cpu".'
            )
    night = pin(config, home, new_night_id(), ref)
    for worker_name in config.workers:
        bench = Bench(config, home, night, worker_name)
        for suite in config.suites_of(worker_name):
            with display(f"{suite} on {worker_name}") as progress:
                run_suite(bench, suite, progress)
    load_night(config, home, night)
    return night

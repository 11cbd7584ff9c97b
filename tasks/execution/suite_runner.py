"""One worker's runner: it builds commits, and runs suites on them under the GPU lock."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from nightbench.config import Config
from nightbench.config.suites import CaseSuite, TimedSuite
from nightbench.home import Home
from nightbench.records.job import Shard
from nightbench.records.runs import SUITE_FILE, SUITE_SETTINGS, Night, Pins
from nightbench.tasks.execution.build_cache import Built, build
from nightbench.tasks.execution.container import Container
from nightbench.tasks.execution.gpu_lock import lock_gpu
from nightbench.tasks.execution.runtime import Host, Runtime, digest
from nightbench.tasks.execution.suites import kind_of
from nightbench.tasks.execution.suites.context import SuiteContext, SuiteRun
from nightbench.warehouse.result_file import RESULTS_NAME

# These keys do not change what a suite measures, so its fingerprint leaves them out.
SCHEDULING_KEYS = {
    *("timeout_s", "case_timeout_s", "parallel_setup"),
    *("workers", "shard", "environments"),
}


def open_runtime(config: Config, home: Home) -> Runtime:
    return Container(config, home) if config.runtime.kind == "container" else Host(config, home)


@dataclass(frozen=True)
class SuiteRunner:
    config: Config
    home: Home
    night: Night
    worker: str
    # To compare two commits fairly, use nothing that was built or compiled before this night.
    fresh: bool = False
    _memo: dict[str, str] = field(default_factory=dict, init=False)

    @cached_property
    def runtime(self) -> Runtime:
        return open_runtime(self.config, self.home)

    @property
    def suites(self) -> list[str]:
        return [suite for worker, suite in self.night.assignments if worker == self.worker]

    def build(self, pins: Pins) -> Built:
        attempt = self.night.cases_of  # the nights of one backfill share this id
        return build(self.config, self.home, self.runtime, pins, attempt, self.fresh)

    def fingerprint(self, suite_name: str) -> dict[str, str]:
        """Digests of the suite's settings and files, by their key in a run's environment."""
        suite, found = self.config.suites[suite_name], {}
        work = suite.model_dump(exclude_defaults=True, exclude=SCHEDULING_KEYS)
        how = self.config.build.model_dump(exclude_defaults=True, exclude=SCHEDULING_KEYS)
        for table, settings in ((f"suites.{suite_name}", work), ("build", how)):
            found[f"{SUITE_SETTINGS}[{table}]"] = digest(json.dumps(settings, sort_keys=True))
        context = SuiteContext(
            config=self.config, home=self.home, night=self.night, name=suite_name
        )
        for file, file_digest in kind_of(suite).file_digests(context).items():
            found[f"{SUITE_FILE}{file}"] = file_digest
        return found

    @contextmanager
    def lock_gpu(self) -> Iterator[None]:
        worker = self.config.workers[self.worker]
        with lock_gpu(worker.device, worker.gpu) as newly_locked:
            if newly_locked:
                self.runtime.clear(worker)
            yield

    def run(
        self,
        suite_name: str,
        built: Built,
        folder: Path,
        shard: Shard | None = None,
        tick: Callable[[], None] | None = None,
    ) -> str:
        """Write the suite's results and log into `folder`. Returns why it failed, or ""."""
        run = replace(self.whole_run(suite_name, built, folder), shard=shard, tick=tick)
        with self.lock_gpu():
            return kind_of(run.suite).run(run)

    def prepare(self, suite_name: str, built: Built) -> None:
        """Do the suite's slow preparation, such as compiling, without the GPU lock."""
        with draft_folder(self.home) as folder:
            run = self.whole_run(suite_name, built, folder)
            kind_of(run.suite).prepare(run)

    def whole_run(self, suite_name: str, built: Built, folder: Path) -> SuiteRun:
        """A run of all that the config gives this worker of the suite."""
        suite = self.config.suites[suite_name]
        return SuiteRun(
            config=self.config,
            home=self.home,
            night=self.night,
            name=suite_name,
            worker=self.config.workers[self.worker],
            runtime=self.runtime,
            built=built,
            folder=folder,
            timeout_s=suite.timeout_s,
            fresh=self.fresh,
            cases=suite.cases,
            backends=suite.backends if isinstance(suite, CaseSuite) else (),
            clocks=suite.clocks if isinstance(suite, TimedSuite) else (),
            shard=self.config.shard_of(self.worker, suite_name),
            tick=None,
            memo=self._memo,
        )


@contextmanager
def draft_folder(home: Home) -> Iterator[Path]:
    """A temporary folder for a run. It is deleted unless it is published."""
    with home.scratch() as scratch:
        folder = scratch / "run"
        folder.mkdir()
        (folder / RESULTS_NAME).touch()
        yield folder

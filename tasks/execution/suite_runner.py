"""One worker's runner: it builds commits, and runs suites on them under the GPU lock."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from nightbench.config import Config
from nightbench.config.suites import CaseSuite, ProgramSuite, TimedSuite
from nightbench.home import Home
from nightbench.records.environments import DEFAULT, ENVIRONMENT_PIN, split_suite
from nightbench.records.results import Header, json_line
from nightbench.records.runs import SUITE_FILE, SUITE_SETTINGS, Night, Pins
from nightbench.tasks.execution.build_cache import Built, build
from nightbench.tasks.execution.gpu_lock import lock_gpu
from nightbench.tasks.execution.packages import Unavailable
from nightbench.tasks.execution.packages.environment import Environment
from nightbench.tasks.execution.packages.stack import Stack
from nightbench.tasks.execution.runtime import Runtime, digest
from nightbench.tasks.execution.suites import kind_of
from nightbench.tasks.execution.suites.context import SuiteContext, SuiteRun
from nightbench.warehouse.result_file import RESULTS_NAME, read_results

# These keys do not change what a suite measures, so its fingerprint leaves them out.
SCHEDULING_KEYS = {
    *("timeout_s", "case_timeout_s", "parallel_setup"),
    *("workers", "shard", "environments"),
}


@dataclass(frozen=True)
class SuiteRunner:
    config: Config
    home: Home
    night: Night
    worker: str
    # To compare two commits fairly, use nothing that was built before this night.
    fresh: bool = False
    # The commit that a comparison is to judge.
    proposed: str | None = None
    # Its copies share them, since each takes a process to look at.
    environments: dict[str, Environment] = field(default_factory=dict, repr=False)
    _memo: dict[str, str] = field(default_factory=dict, init=False)

    @property
    def runtime(self) -> Runtime:
        """The other environments' differ from it only in their Python."""
        return self.environment(DEFAULT).runtime

    @property
    def suites(self) -> list[str]:
        return [suite for worker, suite in self.night.assignments if worker == self.worker]

    def environment(self, name: str) -> Environment:
        if name not in self.environments:
            self.environments[name] = Environment(
                self.config, self.home, name, self.night, self.proposed
            )
        return self.environments[name]

    def environment_of(self, suite: str, pins: Pins) -> Environment:
        return self.environment(pins.get(ENVIRONMENT_PIN) or split_suite(suite)[1])

    def packages(self, suite: str, pins: Pins) -> Stack:
        """All that the suite is measured with there. Raises Unavailable."""
        needs = kind_of(self.config.suites[suite]).needs
        device = self.config.workers[self.worker].device
        return self.environment_of(suite, pins).for_device(pins, needs, device)

    def build(self, suite: str, pins: Pins) -> Built:
        """The commits as the suite is measured on them, in its environment."""
        environment = self.environment_of(suite, pins)
        attempt = self.night.cases_of  # the nights of one backfill share this id
        try:
            layers = self.packages(suite, pins).layers
        except Unavailable as error:
            return Built(self.home.cache / "builds", f"build: {error}", environment=environment)
        return replace(build(environment, pins, attempt, self.fresh), layers=layers)

    def fingerprint(self, suite_name: str) -> dict[str, str]:
        """Digests of the suite's settings and files, by their key in a run's environment."""
        suite, found = self.config.suites[suite_name], {}
        work = suite.model_dump(exclude_defaults=True, exclude=SCHEDULING_KEYS)
        how = self.config.build.model_dump(exclude_defaults=True, exclude=SCHEDULING_KEYS)
        tables = {f"suites.{suite_name}": work, "build": how}
        if variables := self.environment_of(suite_name, {}).settings.env:
            tables[f"environments.{split_suite(suite_name)[1]}"] = variables
        for table, settings in tables.items():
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

    def run(self, run: SuiteRun) -> str:
        """Write the suite's results and log into its folder. Returns why it failed, or ""."""
        with self.lock_gpu():
            failure = kind_of(run.suite).run(run)
        if (count := len(run.worker.gpus)) > 1:  # A group's series are not those of one GPU.
            device = f"{count}x {read_results(run.results).header.device or run.worker.device}"
            with run.results.open("a", encoding="utf-8") as results:
                results.write("\n" + json_line(Header(device=device)))
        return failure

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
            built=built,
            folder=folder,
            timeout_s=suite.timeout_s,
            fresh=self.fresh,
            cases=suite.cases,
            backends=suite.backends if isinstance(suite, CaseSuite) else (),
            clocks=suite.clocks if isinstance(suite, TimedSuite | ProgramSuite) else (),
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

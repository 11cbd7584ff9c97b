"""One worker's bench: it builds commits, and runs a suite on them with the card to itself."""

import json
import math
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path

from filelock import FileLock

from nightbench.config import Config, Suite
from nightbench.home import Home
from nightbench.records.job import BUILT_IN_NN, Job, Kernels
from nightbench.records.results import Clock
from nightbench.records.runs import MAIN, Night, Pins
from nightbench.tasks.build import Built, build
from nightbench.tasks.checkout import Mirror
from nightbench.tasks.collect import collect
from nightbench.tasks.pin import copy_cases, local_cases
from nightbench.tasks.process import ending, tail
from nightbench.tasks.runtime import Runtime, Step, digest, open_runtime
from nightbench.warehouse.result_file import RESULTS_NAME

DESCRIBE_TIMEOUT_S = 60
SOLUTION_TIMEOUT_S = 600


@dataclass(frozen=True)
class Bench:
    config: Config
    home: Home
    night: Night
    worker: str
    _described: list[str] = field(default_factory=list, init=False)

    @cached_property
    def runtime(self) -> Runtime:
        return open_runtime(self.config, self.home)

    def build(self, pins: Pins) -> Built:
        return build(self.config, self.home, self.runtime, pins, attempt=self.night.night_id)

    def card(self) -> FileLock:
        """Held by whoever measures, across every project and home folder on this machine."""
        worker = self.config.workers[self.worker]
        name = f"gpu-{worker.gpu}" if worker.device == "cuda" else "cpu"
        path = Path(tempfile.gettempdir(), f"nightbench-{name}.lock")
        return FileLock(path, mode=0o666, is_singleton=True)

    def run(
        self,
        suite_name: str,
        built: Built,
        folder: Path,
        *,
        cases: Sequence[str] = (),
        backends: Sequence[str] = (),
        clocks: Sequence[Clock] = (),
        timeout_s: float = math.inf,
        tick: Callable[[], None] | None = None,
    ) -> str:
        """Write the suite's results and log into `folder`. Returns why it failed, if it did."""
        suite = self.config.suites[suite_name]
        worker = self.config.workers[self.worker]
        timeout_s = min(timeout_s, suite.timeout_s)
        results, log = folder / RESULTS_NAME, folder / "suite.log"
        folders = [built.folder, folder]
        python_path = [
            built.tree(name) / entry
            for name in self.config.all_repositories
            for entry in self.config.build.python_path
        ]
        env = {
            "PYTHONPATH": os.pathsep.join(map(str, [self.runtime.harness_path, *python_path])),
            "NIGHTBENCH_DEVICE": worker.device,
        }

        def step(command: list[str], log: Path, timeout_s: float) -> str:
            status = self.runtime.run(
                Step(
                    command=command,
                    cwd=built.tree((suite.command and suite.repository) or MAIN),
                    env=env | built.env(self.config),
                    folders=folders,
                    log=log,
                    timeout_s=timeout_s,
                    worker=worker,
                    tick=tick,
                )
            )
            cause = "timeout" if status is None else "crash"
            return "" if status == 0 else f"{cause}: {ending(status, timeout_s)}\n{tail(log)}"

        harness = [self.runtime.python, "-P", "-m"]

        def note_health() -> None:
            command, reading = [*harness, "nightbench.harness.health"], folder / "machine.log"
            if worker.device == "cuda" and not step(command, reading, DESCRIBE_TIMEOUT_S):
                with results.open("a") as file:
                    print(tail(reading).splitlines()[-1], file=file)

        with self.card():
            if suite.command:
                # The program need not know its machine: the harness describes it first.
                if not self._described:
                    describe = [*harness, "nightbench.harness.machine", worker.device]
                    if failure := step(describe, folder / "machine.log", DESCRIBE_TIMEOUT_S):
                        return failure
                    self._described.append(tail(folder / "machine.log").splitlines()[-1] + "\n")
                results.write_text(self._described[0])
                output = folder / "output"
                env["NIGHTBENCH_RESULTS"] = str(output)
                if wanted := cases or suite.cases:
                    env["NIGHTBENCH_CASES"] = "\n".join(wanted)
                note_health()
                failure = step(["sh", "-ec", suite.command], log, timeout_s)
                note_health()
                unread = collect(output, results)
                return failure or unread

            source = self._cases(suite_name) if suite.path else None
            folders += [source.parent] if source else []
            kernels = self._kernels(suite, built) if suite.solutions else None
            folders += (
                [Path(each) for each in (kernels.solutions, kernels.cache) if Path(each).exists()]
                if kernels
                else []
            )
            job = Job(
                suite=suite_name,
                source=str(source or BUILT_IN_NN),
                device=worker.device,
                cases=tuple(cases or suite.cases),
                backends=() if kernels else tuple(backends or suite.backends),
                clocks=tuple(clocks or suite.clocks),
                caches=suite.caches,
                dtypes=suite.dtypes,
                case_timeout_s=suite.case_timeout_s
                or (SOLUTION_TIMEOUT_S if kernels else Job.case_timeout_s),
                kernels=kernels,
            )
            (folder / "job.json").write_text(json.dumps(asdict(job)))
            command = [*harness, "nightbench.harness", str(folder / "job.json"), str(results)]
            return step(command, log, timeout_s)

    def _kernels(self, suite: Suite, built: Built) -> Kernels:
        """Solutions come from the measured commit, so that a change in them can be bisected."""
        assert suite.solutions
        cache = self.home.cache / "kernels"
        cache.mkdir(parents=True, exist_ok=True)
        precision = "" if suite.precision == "fp32" else suite.precision
        return Kernels(
            solutions=str(
                (built.tree() if self.night.pins else self.config.folder) / suite.solutions
            ),
            cache=str(cache),
            label="-".join(filter(None, [suite.model, suite.variant, precision])),
            precision=suite.precision,
            levels=suite.levels,
            memory_gb=suite.memory_gb,
        )

    def _cases(self, suite_name: str) -> Path:
        """The night's fixed copy of a Python suite, whichever commit is being measured."""
        suite = self.config.suites[suite_name]
        assert suite.path
        sha = self.night.case_pins.get(suite_name)
        if sha is None:
            return local_cases(self.home, self.night.cases_of, suite_name) / Path(suite.path).name
        folder = self.home.cache / "cases" / digest(sha, suite.path)
        with self.home.lock("cases"):
            if not folder.exists():
                folder.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                    tree, draft = Path(scratch, "tree"), Path(scratch, "cases")
                    Mirror.of(self.config, self.home, suite.repository or MAIN).check_out(sha, tree)
                    copy_cases(tree / suite.path, draft, suite_name)
                    draft.rename(folder)
        return folder / Path(suite.path).name

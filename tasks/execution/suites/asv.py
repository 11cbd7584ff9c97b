"""The `asv` kind: the benchmarks of an airspeed velocity suite."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import json5

from nightbench.config.suites import AsvSuite
from nightbench.records import NightbenchError
from nightbench.records.job import Program
from nightbench.tasks.execution.mirror import Mirror
from nightbench.tasks.execution.suites.context import SuiteRun
from nightbench.tasks.execution.suites.existing import ExistingKind

CONFIG_NAMES = ("asv.conf.json", "asv.conf.jsonc")


@dataclass(frozen=True)
class AsvConfig:
    """What nightbench needs of asv.conf.json. Of each list in its matrix, the first entry."""

    benchmark_dir: str = "benchmarks"
    environment_type: str = "virtualenv"
    requirements: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str) -> "AsvConfig":
        try:
            given = json5.loads(text)
            matrix = given.get("matrix") or {}
            is_nested = matrix.keys() & {"req", "env", "env_nobuild"}
            return cls(
                given.get("benchmark_dir") or cls.benchmark_dir,
                given.get("environment_type") or cls.environment_type,
                _first(matrix.get("req", {}) if is_nested else matrix),
                _first(matrix.get("env", {}) | matrix.get("env_nobuild", {})),
            )
        except (ValueError, AttributeError, TypeError) as error:
            raise NightbenchError(f"asv.conf.json is not valid: {error}") from None

    def environment_name(self, python: str) -> str:
        """As asv names it. An import of its results has that name as the backend."""
        pairs = (*sorted(self.requirements.items()), *sorted(self.variables.items()))
        parts = [self.environment_type, f"py{python}", *(key + value for key, value in pairs)]
        return re.sub(r'[<>:"/\\^|?*\x00-\x1f]', "_", "-".join(parts))


def _first(matrix: dict[str, Any]) -> dict[str, str]:
    firsts = {k: next(iter(v), "") if isinstance(v, list) else v for k, v in matrix.items()}
    return {key: str(value) for key, value in firsts.items() if value is not None}


class AsvKind(ExistingKind[AsvSuite]):
    needs = ("numpy", "asv-runner")

    def program(self, run: SuiteRun, benchmarks: Path) -> Program:
        version = run.built.environment.at({}).inventory.python.rpartition(".")[0]
        config = _config(run, self.suite)
        python = [run.runtime.python, "-P", "-m", "nightbench.harness.existing.asv"]
        return Program(
            command=[*python, str(benchmarks)],
            backend=self.suite.backend or config.environment_name(version),
        )

    def environment(self, run: SuiteRun) -> dict[str, str]:
        return _config(run, self.suite).variables


def _config(run: SuiteRun, suite: AsvSuite) -> AsvConfig:
    if (key := f"asv {run.name}") not in run.memo:
        run.memo[key] = _config_text(run, suite)
    return AsvConfig.parse(run.memo[key])


def _config_text(run: SuiteRun, suite: AsvSuite) -> str:
    """The nearest above the benchmarks. Every commit gets that of one, as it names the series."""
    repository = suite.repository_name
    if not (sha := run.night.case_pins.get(run.name) or run.night.pins.get(repository)):
        return "{}"
    mirror = Mirror.of(run.config, run.home, repository)
    folders = Path(suite.path).parents
    paths = [str(folder / name) for folder in folders for name in CONFIG_NAMES]
    present = mirror.git("ls-tree", "-z", "--name-only", sha, "--", *paths).split("\0")[:-1]
    return mirror.git("show", f"{sha}:{min(present, key=paths.index)}") if present else "{}"


KIND = AsvKind

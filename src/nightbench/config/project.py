"""The whole config: the rules that span its tables, and how it is read."""

import hashlib
import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, NamedTuple, Self

from pydantic import (
    BeforeValidator,
    Field,
    PrivateAttr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from nightbench import __version__
from nightbench.config.detection import Detection
from nightbench.config.suites import AnySuite, Suite
from nightbench.config.tables import (
    Alerts,
    Build,
    Environment,
    Report,
    Repository,
    Retention,
    Runtime,
    Schedule,
    Storage,
    Worker,
    one_for_each_gpu,
)
from nightbench.config.toml_file import read_toml
from nightbench.config.values import Name, Section, describe
from nightbench.records import NightbenchError
from nightbench.records.environments import DEFAULT, suite_in
from nightbench.records.job import Shard
from nightbench.records.runs import MAIN

# Airflow's default queue. It is served by the hub, the machine that has the history.
HUB_QUEUE = "default"


class Pool(NamedTuple):
    name: str
    slots: int
    # By one task of the worker.
    taken: int


class Config(Section):
    project: Name
    repository: Repository | None = None
    repositories: dict[Name, Repository] = Field(default_factory=dict)
    build: Build = Build()
    runtime: Runtime = Runtime()
    environments: dict[Name, Environment] = Field(default_factory=dict)
    # Once for each environment that it runs in, under its name there.
    suites: dict[Name, AnySuite] = Field(min_length=1)
    workers: Annotated[dict[Name, Worker], BeforeValidator(one_for_each_gpu), Field(min_length=1)]
    storage: Storage | None = None
    retention: Retention = Retention()
    aliases: dict[str, str] = Field(default_factory=dict)
    detection: Detection = Detection()
    alerts: Alerts = Alerts()
    report: Report = Report()
    schedule: Schedule = Schedule()

    _folder: Path = PrivateAttr(default_factory=Path.cwd)

    @field_validator("suites")
    @classmethod
    def _in_each_environment(
        cls, suites: dict[str, Suite], info: ValidationInfo
    ) -> dict[str, Suite]:
        if "environments" not in info.data:  # which has an error of its own
            return suites
        known = dict.fromkeys([DEFAULT, *info.data["environments"]])
        for name, suite in suites.items():
            if unknown := set(suite.environments) - known.keys():
                raise ValueError(f"{name}.environments: there is no environment {min(unknown)!r}")
        return {
            suite_in(name, environment): suite
            for name, suite in suites.items()
            for environment in suite.environments or known
        }

    @model_validator(mode="after")
    def _names_exist(self) -> Self:
        if further := [name for name, each in self.repositories.items() if each.branches]:
            raise ValueError(f"repositories.{further[0]}: only [repository] takes 'branches'")
        if MAIN in self.repositories:
            raise ValueError(f"repositories.{MAIN}: that name belongs to [repository]")
        if self.repositories and not self.repository:
            raise ValueError("[repositories] are pinned beside a [repository], and there is none")
        labels = {label for worker in self.workers for label in self._labels(worker)}
        for name, suite in self.suites.items():
            if unknown := set(suite.workers) - labels:
                raise ValueError(
                    f"suites.{name}.workers: there is no worker, model or host {min(unknown)!r}"
                )
            lone = [w for w in self.workers_of(name) if not self.workers[w].model]
            if suite.shard and lone:
                raise ValueError(f"suites.{name}.shard: give workers.{lone[0]} its 'model'")
            source = suite.repository_name
            if suite.needs_repository and source not in self.all_repositories:
                raise ValueError(f"suites.{name}: there is no repository {source!r}")
        return self

    @model_validator(mode="after")
    def _each_gpu_is_one_worker(self) -> Self:
        """A group may hold GPUs that are workers by themselves too."""
        seen: dict[tuple[str, frozenset[str]], str] = {}
        for name, worker in self.workers.items():
            gpu = worker.host or self.queue_of(name), frozenset(worker.gpus)
            if worker.device == "cuda" and seen.setdefault(gpu, name) != name:
                raise ValueError(
                    f"workers {seen[gpu]} and {name} share a GPU: give them a 'gpu' or a 'host'"
                )
        return self

    @property
    def folder(self) -> Path:
        """Relative paths in the file start here."""
        return self._folder

    @property
    def digest(self) -> str:
        """A digest of the settings that affect builds and measurements. All hosts must agree."""
        tables = {"build", "runtime", "environments", "suites", "workers", "detection"}
        parts = self.model_dump_json(include=tables)
        trees = [(each.lfs, each.skip_submodules) for each in self.all_repositories.values()]
        return hashlib.sha256(f"{__version__} {parts} {trees}".encode()).hexdigest()[:16]

    @property
    def all_repositories(self) -> dict[str, Repository]:
        return ({MAIN: self.repository} if self.repository else {}) | self.repositories

    @property
    def busy_workers(self) -> list[str]:
        """The workers that have at least one suite."""
        return [worker for worker in self.workers if self.suites_of(worker)]

    def suites_of(self, worker: str) -> list[str]:
        labels = self._labels(worker)
        return [n for n, each in self.suites.items() if labels & set(each.workers or labels)]

    def workers_of(self, suite: str) -> list[str]:
        wanted = set(self.suites[suite].workers)
        return [worker for worker in self.workers if not wanted or wanted & self._labels(worker)]

    def _labels(self, name: str) -> set[str]:
        return set(filter(None, [name, self.workers[name].model, self.workers[name].host]))

    def shard_of(self, worker: str, suite: str) -> Shard | None:
        if not self.suites[suite].shard:
            return None
        model = self.workers[worker].model
        alike = (each for each in self.workers_of(suite) if self.workers[each].model == model)
        return Shard(worker=worker, among=tuple(alike))

    def queue_of(self, name: str) -> str:
        """A worker's Airflow queue. It names the host, so that a rerun gets the same GPU."""
        worker = self.workers[name]
        place = "-".join(filter(None, [worker.model, worker.host])) if worker.host else HUB_QUEUE
        return worker.queue or place

    @property
    def hosts(self) -> list[str]:
        return sorted({worker.host for worker in self.workers.values() if worker.host})

    def pool_of(self, worker: str) -> Pool:
        """A task has one pool. So workers that share GPUs share it, with a slot for each GPU."""
        if named := self.workers[worker].pool:
            return Pool(named, 1, 1)
        places = {
            name: {(each.host or self.queue_of(name), gpu) for gpu in each.gpus}
            for name, each in self.workers.items()
            if name == worker or each.device == self.workers[worker].device == "cuda"
        }
        joined = places[worker]
        for _ in places:
            joined = joined.union(*(each for each in places.values() if each & joined))
        largest = max((n for n in places if places[n] & joined), key=lambda n: len(places[n]))
        return Pool(f"nightbench_{largest}", len(joined), len(places[worker]))

    def commit_link(self, sha: str, name: str = MAIN) -> str | None:
        if (repository := self.all_repositories.get(name)) is None:
            return None
        if repository.commit_url:
            return repository.commit_url.replace("{sha}", sha)
        forge = re.search(r"[/@](github\.com|gitlab\.com)[:/](.+?)(\.git)?/?$", repository.url)
        return f"https://{forge[1]}/{forge[2]}/commit/{sha}" if forge else None


def load_config(path: str | os.PathLike[str]) -> Config:
    path = Path(path)
    try:
        config = Config.model_validate(read_toml(path))
    except FileNotFoundError:
        raise NightbenchError(f"{path} does not exist. `nightbench init` writes one.") from None
    except OSError as error:
        raise NightbenchError(f"{path} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise NightbenchError(f"{path} is not UTF-8 (byte {error.start}): save it so") from None
    except tomllib.TOMLDecodeError as error:
        raise NightbenchError(f"{path} is not valid TOML: {error}") from None
    except ValidationError as error:
        raise NightbenchError(f"{path}: " + "; ".join(map(describe, error.errors()))) from None
    config._folder = path.resolve().parent
    return config


def optional_config(path: Path, default: Path) -> Config | None:
    """For commands that work without one. A file that the user named must exist."""
    return load_config(path) if path.exists() or path != default else None


def detection_of(config: Config | None, project: str) -> Detection:
    """A history may hold other projects than the config's. They get the defaults."""
    return config.detection if config and config.project == project else Detection()

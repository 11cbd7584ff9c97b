"""nightbench.toml, the whole policy. docs/config.md describes every key."""

import difflib
import math
import os
import re
import tomllib
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from croniter import croniter
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails

from nightbench.records import NightbenchError
from nightbench.records.findings import Series
from nightbench.records.job import Device, Shard, matches
from nightbench.records.results import Cache, Clock
from nightbench.records.runs import MAIN

# Names become folder names and Airflow ids.
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$"
# Airflow's own default, which the machine with the home folder serves.
HUB_QUEUE = "default"

Name = Annotated[str, Field(pattern=NAME_PATTERN)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Budget = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Change = Annotated[
    float,
    Field(gt=0, allow_inf_nan=False),
    BeforeValidator(lambda v: float(v[:-1]) / 100 if isinstance(v, str) and v[-1:] == "%" else v),
]
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
OneOrMany = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Strings = Annotated[tuple[str, ...], OneOrMany]
Dtype = Literal["f32", "f64", "f16", "bf16"]
Address = Annotated[str, Field(pattern=r"^[^@\r\n]+@[^@\s]+$")]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _only_known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        known: dict[str, Any] = {}
        for key, value in given.items():
            name = key.lower().replace("-", "_")
            if name in known:
                raise ValueError(f"{name!r} is given twice")
            if name not in cls.model_fields:
                close = difflib.get_close_matches(name, cls.model_fields, n=1)
                hint = f"did you mean {close[0]!r}?" if close else ", ".join(cls.model_fields)
                raise ValueError(f"unknown key {key!r} ({hint if close else 'known: ' + hint})")
            known[name] = value
        return known


class Repository(Section):
    url: str = Field(min_length=1)
    ref: str = "HEAD"
    commit_url: str | None = None


class Build(Section):
    command: str | None = None
    timeout_s: Seconds = 3600
    env: dict[str, str] = Field(default_factory=dict)
    python_path: Strings = (".", "src")


class Runtime(Section):
    kind: Annotated[Literal["host", "container"], AnyCase] = "host"
    python: str | None = None
    base_image: str = "nvidia/cuda:13.0.1-devel-ubuntu24.04"
    apt: Strings = ("build-essential", "git")
    cuda: str = Field(default="13.0.2", pattern=r"^[\d.]*$")
    pip: Strings = ("torch==2.11.0", "jax[cuda13]==0.11.2")
    build_network: str | None = None


# By kind, the keys that it needs, and those that it may have beside the common ones.
SUITE_KEYS = {
    "nn": ("", "backends clocks caches dtypes case_timeout_s"),
    "python": ("path", "repository ref backends clocks caches case_timeout_s"),
    "command": ("command", "repository"),
    "kernelbench": (
        "path solutions",
        "repository ref model variant precision levels memory_gb case_timeout_s",
    ),
}


class Suite(Section):
    kind: Annotated[Literal["nn", "python", "command", "kernelbench"], AnyCase]
    path: str | None = None
    command: str | None = None
    repository: Name | None = None
    ref: str | None = None
    cases: Strings = ()
    backends: Strings = ()
    clocks: Annotated[tuple[Annotated[Clock, AnyCase], ...], OneOrMany] = ()
    caches: Annotated[tuple[Annotated[Cache, AnyCase], ...], OneOrMany] = ()
    dtypes: Annotated[tuple[Annotated[Dtype, AnyCase], ...], OneOrMany] = ()
    workers: Strings = ()
    shard: bool = False
    timeout_s: Seconds = 3600
    case_timeout_s: Seconds | None = None
    solutions: str | None = None
    model: str = Field(default="solution", min_length=1)
    variant: str = ""
    precision: Annotated[Literal["fp32", "fp16", "bf16"], AnyCase] = "fp32"
    levels: tuple[int, ...] = ()
    memory_gb: float = Field(default=64, gt=0)

    @model_validator(mode="after")
    def _keys_fit_the_kind(self) -> Self:
        needed, allowed = SUITE_KEYS[self.kind]
        if absent := [key for key in needed.split() if not getattr(self, key)]:
            raise ValueError(f"a {self.kind} suite needs {absent[0]!r}")
        fitting = f"kind cases workers shard timeout_s {needed} {allowed}".split()
        if stray := sorted(self.model_fields_set.difference(fitting)):
            raise ValueError(f"{stray[0]!r} does not apply to a {self.kind} suite")
        unlisted = not self.cases or any(set(case) & set("*?") for case in self.cases)
        if self.shard and self.kind == "command" and unlisted:
            raise ValueError("to shard a command, list its 'cases' by name")
        return self


class Worker(Section):
    device: Annotated[Device, AnyCase] = "cuda"
    gpu: Annotated[str, Field(coerce_numbers_to_str=True, pattern=r"^[\w-]+$")] = "0"
    model: Name | None = None
    host: Name | None = None
    queue: str | None = Field(default=None, pattern=r"^[\w.-]+$")
    pool: str | None = None


def _one_for_each_card(workers: Any) -> Any:
    """A table with `gpu = [0, 1]` stands for the like workers NAME-0 and NAME-1."""
    if not isinstance(workers, dict):
        return workers
    cards = []
    for name, table in workers.items():
        keys = {key.lower(): key for key in table} if isinstance(table, dict) else {}
        if "gpu" not in keys or not isinstance(gpus := table[keys["gpu"]], list):
            cards.append((name, table))
            continue
        if not gpus or "pool" in keys:
            raise ValueError(f"{name}: a list of cards cannot be empty, or share one 'pool'")
        alike = table | ({} if "model" in keys else {"model": name})
        cards += [(f"{name}-{gpu}", alike | {keys["gpu"]: gpu}) for gpu in gpus]
    if twice := [name for name, count in Counter(name for name, _ in cards).items() if count > 1]:
        raise ValueError(f"there are two workers called {twice[0]!r}")
    return dict(cards)


class Storage(Section):
    url: str = Field(min_length=1)

    @field_validator("url")
    @classmethod
    def _holds_no_login(cls, url: str) -> str:
        if re.match(r"\w+://[^/]*@", url):
            raise ValueError("keep the login in the environment, as AWS_ACCESS_KEY_ID and so on")
        return url


class Retention(Section):
    # At least a day, so that nothing goes while a night is using it.
    cache_days: float = Field(default=14, ge=1, le=36500)
    log_days: float = Field(default=30, ge=1, le=36500)


class Alerts(Section):
    to: Annotated[tuple[Address, ...], OneOrMany] = ()
    sender: Address = "nightbench@localhost"
    smtp_host: str | None = None
    smtp_port: int | None = Field(default=None, gt=0, lt=65536)
    smtp_security: Annotated[Literal["starttls", "tls", "none"], AnyCase] = "starttls"
    good_news: bool = False
    github_repository: str | None = Field(default=None, pattern=r"^[\w.-]+/[\w.-]+$")
    github_api: str = Field(default="https://api.github.com", pattern=r"^https?://")

    @model_validator(mode="after")
    def _mail_goes_somewhere(self) -> Self:
        if self.smtp_host and not self.to:
            raise ValueError("'smtp_host' is set, but 'to' names nobody")
        return self


class Override(Section):
    cases: Strings = ("*",)
    suites: Strings = ("*",)
    backends: Strings = ("*",)
    clocks: Annotated[tuple[Annotated[Clock, AnyCase], ...], OneOrMany] = ("wall", "device")
    min_change: Change | None = None
    ignore: bool = False

    def covers(self, series: Series) -> bool:
        return (
            matches(series.case, self.cases)
            and matches(series.suite, self.suites)
            and matches(series.backend, self.backends)
            and series.clock in self.clocks
        )


class Detection(Section):
    # Below this, two hosts with one model of card already differ.
    min_change: Change = 0.015
    min_memory_change: Change = 0.05
    confirm_budget_s: Budget = 1800
    bisect_budget_s: Budget = 3600
    overrides: tuple[Override, ...] = ()

    def floor(self, series: Series, memory: bool = False) -> float:
        """The least relative change that counts. The last override that fits decides."""
        for override in reversed(self.overrides):
            if override.covers(series):
                if override.ignore:
                    return math.inf
                if override.min_change and not memory:
                    return override.min_change
        return self.min_memory_change if memory else self.min_change


class Schedule(Section):
    cron: str = "0 2 * * *"
    timezone: str = "UTC"
    retries: int = Field(default=2, ge=0)
    retry_delay_s: Seconds = 120
    overdue_after_s: Seconds = 6 * 3600

    @field_validator("cron")
    @classmethod
    def _looks_like_cron(cls, cron: str) -> str:
        if not croniter.is_valid(cron):
            raise ValueError("give five fields: minute, hour, day, month and weekday")
        return cron

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            return ZoneInfo(name).key
        except KeyError:
            raise ValueError(f"unknown time zone {name!r}") from None


class Config(Section):
    project: Name
    repository: Repository | None = None
    repositories: dict[Name, Repository] = Field(default_factory=dict)
    build: Build = Build()
    runtime: Runtime = Runtime()
    suites: dict[Name, Suite] = Field(min_length=1)
    workers: Annotated[dict[Name, Worker], BeforeValidator(_one_for_each_card), Field(min_length=1)]
    storage: Storage | None = None
    retention: Retention = Retention()
    aliases: dict[str, str] = Field(default_factory=dict)
    detection: Detection = Detection()
    alerts: Alerts = Alerts()
    schedule: Schedule = Schedule()

    _folder: Path = PrivateAttr(default_factory=Path.cwd)

    @model_validator(mode="after")
    def _names_exist(self) -> Self:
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
            source = suite.repository or MAIN
            if (suite.repository or suite.ref) and source not in self.all_repositories:
                raise ValueError(f"suites.{name}: there is no repository {source!r}")
        return self

    @model_validator(mode="after")
    def _each_card_is_one_worker(self) -> Self:
        seen: dict[tuple[str, str], str] = {}
        for name, worker in self.workers.items():
            card = worker.host or self.queue_of(name), worker.gpu
            if worker.device == "cuda" and seen.setdefault(card, name) != name:
                raise ValueError(
                    f"workers {seen[card]} and {name} are one card: give them a 'gpu' or a 'host'"
                )
        return self

    @property
    def folder(self) -> Path:
        """Relative paths in the file start here."""
        return self._folder

    @property
    def all_repositories(self) -> dict[str, Repository]:
        return ({MAIN: self.repository} if self.repository else {}) | self.repositories

    @property
    def busy_workers(self) -> list[str]:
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
        """A queue names the host too, or a rerun could not find its way back to the card."""
        worker = self.workers[name]
        place = "-".join(filter(None, [worker.model, worker.host])) if worker.host else HUB_QUEUE
        return worker.queue or place

    @property
    def hosts(self) -> list[str]:
        return sorted({worker.host for worker in self.workers.values() if worker.host})

    def pool_of(self, worker: str) -> str:
        return self.workers[worker].pool or f"nightbench_{worker}"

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
        config = Config.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except FileNotFoundError:
        raise NightbenchError(f"{path} does not exist. `nightbench init` writes one.") from None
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


def describe(problem: ErrorDetails) -> str:
    """A validation error as `place: cause`, without the value, which may be a secret."""
    place = ".".join(str(part) for part in problem["loc"] if part != "[key]")
    cause = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "string_pattern_mismatch":
        is_name = NAME_PATTERN in cause
        cause = "use up to 64 letters, digits, - and _" if is_name else "is not well formed"
    return f"{place}: {cause}" if place else cause

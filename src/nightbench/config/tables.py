"""The tables of the config, each by itself."""

import re
from collections import Counter
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from croniter import croniter
from pydantic import (
    Field,
    field_validator,
    model_validator,
)

from nightbench.config.suite_kinds import COMMON_KEYS, SUITE_KINDS
from nightbench.config.values import (
    Address,
    AnyCase,
    Dtype,
    Name,
    OneOrMany,
    Seconds,
    Section,
    Strings,
    Web,
)
from nightbench.records.job import Device
from nightbench.records.results import Cache, Clock


class Repository(Section):
    url: str = Field(min_length=1)
    ref: str = "HEAD"
    commit_url: Web | None = None
    skip_submodules: Strings = ()
    lfs: bool = True


class Build(Section):
    command: str | None = None
    timeout_s: Seconds = 3600
    env: dict[str, str] = Field(default_factory=dict)
    python_path: Strings = (".", "src")
    installed: Strings = ()


class Runtime(Section):
    kind: Annotated[Literal["host", "container"], AnyCase] = "host"
    python: str | None = None
    base_image: str = "nvidia/cuda:13.0.1-devel-ubuntu24.04"
    apt: Strings = ("build-essential", "git")
    cuda: str = Field(default="13.0.2", pattern=r"^[\d.]*$")
    pip: Strings = (
        "torch==2.11.0",
        "jax[cuda13]==0.11.2; python_version >= '3.12'",
        "jax[cuda13]==0.10.2; python_version < '3.12'",
    )
    build_network: str | None = None
    package_sources: Strings = ()


class Suite(Section):
    kind: Annotated[str, AnyCase]
    path: str | None = None
    command: str | None = None
    repository: Name | None = None
    ref: str | None = None
    pin: bool = True
    arguments: Strings = ()
    backend: str | None = None
    cases: Strings = ()
    backends: Strings = ()
    clocks: Annotated[tuple[Annotated[Clock, AnyCase], ...], OneOrMany] = ()
    caches: Annotated[tuple[Annotated[Cache, AnyCase], ...], OneOrMany] = ()
    dtypes: Annotated[tuple[Annotated[Dtype, AnyCase], ...], OneOrMany] = ()
    workers: Strings = ()
    shard: bool = False
    timeout_s: Seconds = 3600
    case_timeout_s: Seconds | None = None
    parallel_setup: int | None = Field(default=None, ge=1, le=64)
    solutions: str | None = None
    model: str = Field(default="solution", min_length=1)
    variant: str = ""
    precision: Annotated[Literal["fp32", "fp16", "bf16"], AnyCase] = "fp32"
    levels: tuple[int, ...] = ()
    memory_gb: float = Field(default=64, gt=0)
    strong_baseline: bool = False
    model_cache: str | None = None

    @field_validator("kind")
    @classmethod
    def _known_kind(cls, kind: str) -> str:
        if kind not in SUITE_KINDS:
            raise ValueError(f"must be one of {', '.join(map(repr, SUITE_KINDS))}")
        return kind

    @model_validator(mode="after")
    def _keys_fit_the_kind(self) -> Self:
        keys = SUITE_KINDS[self.kind]
        if absent := [key for key in keys.required if not getattr(self, key)]:
            raise ValueError(f"a {self.kind} suite needs {absent[0]!r}")
        if stray := sorted(self.model_fields_set - {*COMMON_KEYS, *keys.required, *keys.optional}):
            raise ValueError(f"{stray[0]!r} does not apply to a {self.kind} suite")
        if self.ref and not self.pin:
            raise ValueError("'ref' pins the benchmarks, and 'pin' is false")
        if "pin" in keys.optional and re.search(r"^/|(^|/)\.\.(/|$)", self.path or ""):
            raise ValueError("'path' must be relative, and lie within the repository")
        unlisted = not self.cases or any(set(case) & set("*?") for case in self.cases)
        if self.shard and unlisted and not keys.discovers_cases:
            raise ValueError(f"to shard a {self.kind} suite, list its 'cases' by name")
        return self


class Worker(Section):
    device: Annotated[Device, AnyCase] = "cuda"
    gpu: Annotated[str, Field(coerce_numbers_to_str=True, pattern=r"^[\w-]+$")] = "0"
    model: Name | None = None
    host: Name | None = None
    queue: str | None = Field(default=None, pattern=r"^[\w.-]+$")
    pool: str | None = None


def one_for_each_gpu(workers: Any) -> Any:
    """A table with `gpu = [0, 1]` expands to the workers NAME-0 and NAME-1."""
    if not isinstance(workers, dict):
        return workers
    expanded = []
    for name, table in workers.items():
        keys = {key.lower(): key for key in table} if isinstance(table, dict) else {}
        if "gpu" not in keys or not isinstance(gpus := table[keys["gpu"]], list):
            expanded.append((name, table))
            continue
        if not gpus or "pool" in keys:
            raise ValueError(f"{name}: a list of GPUs cannot be empty, or share one 'pool'")
        alike = table | ({} if "model" in keys else {"model": name})
        expanded += [(f"{name}-{gpu}", alike | {keys["gpu"]: gpu}) for gpu in gpus]
    if twice := [
        name for name, count in Counter(name for name, _ in expanded).items() if count > 1
    ]:
        raise ValueError(f"there are two workers called {twice[0]!r}")
    return dict(expanded)


class Storage(Section):
    url: str = Field(min_length=1)

    @field_validator("url")
    @classmethod
    def _holds_no_login(cls, url: str) -> str:
        if re.search(r"://([^/]*|[^/]*:.*)@", url, re.DOTALL):  # a secret key may hold a slash
            raise ValueError("keep the login in the environment, as AWS_ACCESS_KEY_ID and so on")
        return url


class Retention(Section):
    # At least a day, so that nothing is deleted while a night is using it.
    cache_days: float = Field(default=14, ge=1, le=36500)
    log_days: float = Field(default=30, ge=1, le=36500)
    profile_days: float = Field(default=90, ge=1, le=36500)
    # A host stops sending a run at this age too, so it must be longer than an outage.
    storage_days: float | None = Field(default=None, ge=7, le=36500)


Domain = Annotated[str, Field(pattern=r"^[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)*$")]


class Alerts(Section):
    to: Annotated[tuple[Address, ...], OneOrMany] = ()
    sender: Address = "nightbench@localhost"
    smtp_host: str | None = None
    smtp_port: int | None = Field(default=None, gt=0, lt=65536)
    smtp_security: Annotated[Literal["starttls", "tls", "none"], AnyCase] = "starttls"
    good_news: bool = False
    author_domains: Annotated[tuple[Domain, ...], OneOrMany] = ()
    github_repository: str | None = Field(default=None, pattern=r"^[\w.-]+/[\w.-]+$")
    github_api: Web = "https://api.github.com"

    def may_copy(self, address: str) -> bool:
        """Whether a commit's author may get an email. Anyone can put any text into a commit."""
        plain = re.fullmatch(r"[\w+-]+(?:\.[\w+-]+)*@([\w.-]+)", address, re.ASCII)
        return bool(plain and plain[1].lower() in map(str.lower, self.author_domains))

    @model_validator(mode="after")
    def _mail_goes_somewhere(self) -> Self:
        if self.smtp_host and not self.to:
            raise ValueError("'smtp_host' is set, but 'to' names nobody")
        return self


class Report(Section):
    url: Web | None = None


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

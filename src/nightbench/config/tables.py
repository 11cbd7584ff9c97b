"""The tables of the config, each by itself."""

import re
from collections import Counter
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from croniter import croniter
from packaging.requirements import InvalidRequirement, Requirement
from pydantic import (
    Field,
    field_validator,
    model_validator,
)

from nightbench.config.values import (
    Address,
    AnyCase,
    Name,
    OneOrMany,
    Seconds,
    Section,
    Strings,
    Web,
)
from nightbench.records.job import DeviceName


class Repository(Section):
    url: str = Field(min_length=1)
    ref: str = "HEAD"
    branches: Strings = ()
    commit_url: Web | None = None
    skip_submodules: Strings = ()
    lfs: bool = True


class Build(Section):
    command: str | None = None
    package: str | None = None
    timeout_s: Seconds = 3600
    env: dict[str, str] = Field(default_factory=dict)
    python_path: Strings = (".", "src")
    installed: Strings = ()
    requirements: Strings = ("pyproject.toml", "uv.lock")

    @field_validator("package")
    @classmethod
    def _is_in_the_repository(cls, folder: str | None) -> str | None:
        if folder == "" or re.search(r"^/|(^|/)\.\.(/|$)", folder or ""):
            raise ValueError('must be a folder within the repository, such as "."')
        return folder

    @property
    def runs(self) -> bool:
        """Whether a commit takes more than a checkout."""
        return bool(self.command or self.package)


class Runtime(Section):
    kind: Annotated[Literal["host", "container"], AnyCase] = "host"
    python: str | None = None
    engine: Annotated[Literal["docker", "podman"] | None, AnyCase] = None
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


class Environment(Section):
    python: str | None = None
    pip: Strings = ()
    index: Strings = ()
    env: dict[str, str] = Field(default_factory=dict)

    @field_validator("pip")
    @classmethod
    def _names_packages(cls, requirements: tuple[str, ...]) -> tuple[str, ...]:
        for text in requirements:
            try:
                is_named = not Requirement(text).url
            except InvalidRequirement:
                is_named = False
            if not is_named:
                raise ValueError('give requirements such as "torch>=2.6", and URLs in `index`')
        return requirements


class Worker(Section):
    device: Annotated[DeviceName, AnyCase] = "cuda"
    gpu: Annotated[str, Field(coerce_numbers_to_str=True, pattern=r"^[\w-]+(, ?[\w-]+)*$")] = "0"
    model: Name | None = None
    host: Name | None = None
    queue: str | None = Field(default=None, pattern=r"^[\w.-]+$")
    pool: str | None = None

    @property
    def gpus(self) -> list[str]:
        """Several for a group, such as "0,1"."""
        return self.gpu.replace(" ", "").split(",")

    @model_validator(mode="after")
    def _names_each_gpu_once(self) -> Self:
        if len({*self.gpus}) < len(self.gpus):
            raise ValueError("'gpu' names one GPU twice")
        return self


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
        expanded += [
            (f"{name}-{re.sub(', ?', '-', str(gpu))}", alike | {keys["gpu"]: gpu}) for gpu in gpus
        ]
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
    budget_s: Seconds | None = None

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

"""The settings of each kind of suite. The module of its name in tasks/execution/suites runs it.

A suite's fingerprint is a digest of the keys that differ from their defaults. So renaming a key,
or changing its default, is reported to users as a change of their suite.
"""

import re
from collections import Counter
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializeAsAny,
    field_validator,
    model_validator,
)

from nightbench.config.values import (
    AnyCase,
    Dtype,
    Name,
    OneOrMany,
    Seconds,
    Section,
    Strings,
    field_name,
)
from nightbench.records.job import Job
from nightbench.records.programs import OWN_CASES, Reading, Take, Watching
from nightbench.records.results import Cache, Clock
from nightbench.records.runs import MAIN


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"is no regular expression: {error}") from None
    return pattern


def _names_a_function(target: str) -> str:
    if not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", target) or ".py:" in target:
        raise ValueError("must be a module and a name in it, such as 'model:GPT.generate'")
    return target


Pattern = Annotated[str, AfterValidator(_compiles)]
Functions = Annotated[tuple[Annotated[str, AfterValidator(_names_a_function)], ...], OneOrMany]


class Suite(Section):
    """The keys that every kind takes."""

    kind: Annotated[str, AnyCase]
    cases: Strings = ()
    workers: Strings = ()
    environments: Strings = ()
    shard: bool = False
    timeout_s: Seconds = 3600

    @field_validator("kind")
    @classmethod
    def _known_kind(cls, kind: str) -> str:
        if kind not in SUITE_KINDS:
            raise ValueError(f"must be one of {', '.join(map(repr, SUITE_KINDS))}")
        return kind

    @property
    def repository_name(self) -> str:
        """The repository that holds its cases, or in which it runs."""
        return MAIN

    @property
    def needs_repository(self) -> bool:
        """Whether one of its keys refers to that repository."""
        return False


class RepositorySuite(Suite):
    """A suite that may belong to a further repository."""

    repository: Name | None = None

    @property
    def repository_name(self) -> str:
        return self.repository or MAIN

    @property
    def needs_repository(self) -> bool:
        return bool(self.repository)


class PinnedSuite(RepositorySuite):
    """A suite whose cases stay fixed while the measured commit varies."""

    ref: str | None = None

    @property
    def needs_repository(self) -> bool:
        return bool(self.repository or self.ref)


class TimedSuite(Suite):
    """A suite that is timed on nightbench's own clocks."""

    clocks: Annotated[tuple[Annotated[Clock, AnyCase], ...], OneOrMany] = ()
    caches: Annotated[tuple[Annotated[Cache, AnyCase], ...], OneOrMany] = ()
    case_timeout_s: Seconds = Job.case_timeout_s
    parallel_setup: int | None = Field(default=None, ge=1, le=64)


class CaseSuite(TimedSuite):
    """A suite of nightbench's own cases, which may each run on several backends."""

    backends: Strings = ()


class ExistingSuite(PinnedSuite, TimedSuite):
    """A suite of benchmarks that were written for another tool."""

    path: str | None = None
    pin: bool = True

    @model_validator(mode="after")
    def _can_be_pinned(self) -> Self:
        if self.ref and not self.pin:
            raise ValueError("'ref' pins the benchmarks, and 'pin' is false")
        _require_within_the_repository(self.path)
        return self


def _require_within_the_repository(path: str | None, key: str = "path") -> None:
    if re.search(r"^/|(^|/)\.\.(/|$)", path or ""):
        raise ValueError(f"{key!r} must be relative, and lie within the repository")


class ReportingSuite(ExistingSuite):
    """Its benchmarks may report values of their own, and cannot say which way is better."""

    bigger_is_better: Strings = ()
    smaller_is_better: Strings = ()

    @model_validator(mode="after")
    def _gives_one_direction(self) -> Self:
        if both := {*self.bigger_is_better} & {*self.smaller_is_better}:
            raise ValueError(f"{min(both)!r} is in 'bigger_is_better' and 'smaller_is_better'")
        return self


class NnSuite(CaseSuite):
    dtypes: Annotated[tuple[Annotated[Dtype, AnyCase], ...], OneOrMany] = ()


class PythonSuite(PinnedSuite, CaseSuite):
    path: str


class ScriptSuite(ReportingSuite):
    command: str
    timers: Functions = ()


class PytestSuite(ExistingSuite):
    path: str
    arguments: Strings = ()


class AsvSuite(ReportingSuite):
    path: str
    backend: str | None = None


class CommandSuite(RepositorySuite):
    command: str

    @model_validator(mode="after")
    def _lists_the_cases_to_shard(self) -> Self:
        _require_names_to_shard(self)
        return self


def _require_names_to_shard(suite: Suite) -> None:
    """nightbench cannot ask a command which cases it has."""
    if suite.shard and (not suite.cases or any(set(case) & set("*?") for case in suite.cases)):
        raise ValueError("to shard a command suite, list its 'cases' by name")


class TestsSuite(PinnedSuite):
    """Tests for pytest or, with a `command`, for any runner that writes JUnit XML."""

    path: str | None = None
    arguments: Strings = ()
    command: str | None = Field(default=None, min_length=1)
    case_timeout_s: Seconds = 600
    parallel_setup: int | None = Field(default=None, ge=1, le=64)

    @model_validator(mode="after")
    def _has_one_runner(self) -> Self:
        _require_within_the_repository(self.path)
        if "::" in (self.path or ""):
            raise ValueError("'path' is a file or a folder: name a class or a test in 'cases'")
        if self.command:
            _require_names_to_shard(self)
            for_pytest = ("path", "arguments", "ref", "case_timeout_s", "parallel_setup")
            for key in (each for each in for_pytest if each in self.model_fields_set):
                if getattr(self, key) != TestsSuite.model_fields[key].default:
                    raise ValueError(f"{key!r} is for pytest, and does not apply with a 'command'")
        return self


class ProgramMetric(Section):
    """An entry of a program's `metrics`."""

    name: str = Field(min_length=1)
    pattern: Pattern | None = None
    tensorboard: str | None = None
    unit: str = Field(default=Reading.unit, min_length=1)
    bigger_is_better: bool | None = None
    take: Annotated[Take, AnyCase] | None = None
    counts_failures: bool = False

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.pattern) == bool(self.tensorboard):
            raise ValueError("give either 'pattern' or 'tensorboard'")
        if self.pattern and re.compile(self.pattern).groups != 1:
            raise ValueError("'pattern' needs one group, in parentheses, around the number")
        return self


class ProgramSuite(RepositorySuite):
    command: str
    steps: int = Field(default=Watching.steps, ge=1, le=100_000)
    watch: Functions = ()
    metrics: tuple[ProgramMetric, ...] = ()
    results: str | None = None
    stop: bool = True
    serve: str | None = None
    ready: Pattern | None = None
    warm_ups: int = Field(default=Watching.warm_ups, ge=0, le=100)
    clocks: Annotated[tuple[Annotated[Clock, AnyCase], ...], OneOrMany] = ()
    case_timeout_s: Seconds = 600

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        _require_within_the_repository(self.results, "results")
        if self.results is not None and not PurePosixPath(self.results).parts:
            raise ValueError("'results' must be a file or a folder of their own")
        if self.shard:
            raise ValueError("a program gives all its cases in one run, and cannot be sharded")
        if not self.serve and (self.ready or self.warm_ups != Watching.warm_ups):
            raise ValueError("'ready' and 'warm_ups' are for a server, which 'serve' starts")
        names = [*OWN_CASES, *self.watch, *(each.name for each in self.metrics)]
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"there is already a case {twice[0]!r}: choose another name")
        return self


class KernelBenchSuite(PinnedSuite):
    path: str
    solutions: str
    model: str = Field(default="solution", min_length=1)
    variant: str = ""
    precision: Annotated[Literal["fp32", "fp16", "bf16"], AnyCase] = "fp32"
    levels: tuple[int, ...] = ()
    memory_gb: float = Field(default=64, gt=0)
    strong_baseline: bool = False
    model_cache: str | None = None
    case_timeout_s: Seconds = 600


SUITE_KINDS: dict[str, type[Suite]] = {
    "nn": NnSuite,
    "python": PythonSuite,
    "script": ScriptSuite,
    "pytest": PytestSuite,
    "asv": AsvSuite,
    "command": CommandSuite,
    "tests": TestsSuite,
    "program": ProgramSuite,
    "kernelbench": KernelBenchSuite,
}
SUITE_KEYS = {key for model in SUITE_KINDS.values() for key in model.model_fields}


def _as_its_kind(table: Any) -> Any:
    """Not a discriminated union, whose errors would have the kind in the middle of their place."""
    if not isinstance(table, dict):
        return table
    given = {field_name(key): value for key, value in table.items()}
    # Without a kind that says which keys apply, `Suite` is left to refuse the kind.
    if "kind" not in given:
        return {key: value for key, value in table.items() if field_name(key) not in SUITE_KEYS}
    if (kind := str(given["kind"]).lower()) not in SUITE_KINDS:
        return {"kind": given["kind"]}
    fields = SUITE_KINDS[kind].model_fields
    if given.keys() <= SUITE_KEYS:  # Otherwise the model suggests a spelling for the unknown key.
        required = (key for key, field in fields.items() if field.is_required())
        if absent := [key for key in required if given.get(key, "") == ""]:
            raise ValueError(f"a {kind} suite needs {absent[0]!r}")
        if stray := given.keys() - fields.keys():
            raise ValueError(f"{min(stray)!r} does not apply to a {kind} suite")
    return SUITE_KINDS[kind].model_validate(table)


# A `[suites.NAME]` table. It is read, and written, with all the keys of its kind.
AnySuite = Annotated[SerializeAsAny[Suite], BeforeValidator(_as_its_kind)]

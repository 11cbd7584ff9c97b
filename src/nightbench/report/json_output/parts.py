"""What the JSON of several commands has in it."""

from dataclasses import dataclass

from nightbench.records import explanations, findings, lines, packages, reruns, runs
from nightbench.records.environments import split_suite
from nightbench.records.results import Kernel as RecordedKernel


@dataclass(frozen=True, kw_only=True)
class Commit:
    sha: str
    repository: str
    author: str
    subject: str

    @classmethod
    def of(cls, it: runs.Commit) -> "Commit":
        return cls(sha=it.sha, repository=it.repository, author=it.author, subject=it.subject)


@dataclass(frozen=True, kw_only=True)
class Package:
    name: str
    old: str | None
    new: str | None

    @classmethod
    def of(cls, it: packages.PackageChange) -> "Package":
        old, new = (None if each == packages.ABSENT else each for each in (it.old, it.new))
        return cls(name=it.name, old=old, new=new)


@dataclass(frozen=True, kw_only=True)
class Statement:
    cause: str
    text: str
    amount: float | None
    path: str
    line: int


@dataclass(frozen=True, kw_only=True)
class Kernel:
    name: str
    time_us: float
    launches: int
    grid: tuple[int, int, int] | None
    block: tuple[int, int, int] | None
    registers: int | None
    shared_memory_bytes: int | None
    local_memory_bytes: int | None
    spills: int | None
    config: str | None

    @classmethod
    def of(cls, it: RecordedKernel | None) -> "Kernel | None":
        return cls(**{name: getattr(it, name) for name in cls.__annotations__}) if it else None


@dataclass(frozen=True, kw_only=True)
class KernelPair:
    before: Kernel | None
    after: Kernel | None


@dataclass(frozen=True, kw_only=True)
class Stack:
    frames: list[str]
    before_us: float
    after_us: float


@dataclass(frozen=True, kw_only=True)
class File:
    path: str
    added: int | None
    removed: int | None
    profiled: bool


@dataclass(frozen=True, kw_only=True)
class Place:
    repository: str
    path: str
    line: int
    removed: list[str]
    added: list[str]


@dataclass(frozen=True, kw_only=True)
class Revert:
    commit: str
    patch: str
    before: float | None
    after: float | None
    failures: int
    ended: int
    passing: int
    is_cut_short: bool
    broken: list[str]
    fixed_by_culprit: list[str]

    @classmethod
    def of(cls, it: lines.Revert) -> "Revert":
        return cls(
            commit=it.commit,
            patch=it.patch,
            before=it.before,
            after=it.after,
            failures=it.failures,
            ended=it.ended,
            passing=it.passing,
            is_cut_short=it.is_cut_short,
            broken=list(it.broken),
            fixed_by_culprit=list(it.fixed_by_culprit),
        )


@dataclass(frozen=True, kw_only=True)
class Lines:
    places: list[Place]
    more_places: int
    share: float | None
    only_together: bool
    mixtures: int
    revert: Revert | None
    note: str

    @classmethod
    def of(cls, it: lines.Lines) -> "Lines":
        return cls(
            places=[
                Place(
                    repository=each.repository,
                    path=each.path,
                    line=each.line,
                    removed=list(each.removed),
                    added=list(each.added),
                )
                for each in it.places
            ],
            more_places=it.more_places,
            share=it.share,
            only_together=it.only_together,
            mixtures=it.mixtures,
            revert=Revert.of(it.revert) if it.revert else None,
            note=it.note,
        )


@dataclass(frozen=True, kw_only=True)
class Explanation:
    statements: list[Statement]
    before: float | None
    after: float | None
    kernels: list[KernelPair]
    stacks: list[Stack]
    files: list[File]
    more_files: int
    traces: str
    output_change: str
    note: str
    lines: Lines | None

    @classmethod
    def of(cls, it: explanations.Explanation) -> "Explanation":
        return cls(
            statements=[
                Statement(
                    cause=each.cause,
                    text=each.text,
                    amount=each.amount,
                    path=each.path,
                    line=each.line,
                )
                for each in it.statements
            ],
            before=it.before,
            after=it.after,
            kernels=[
                KernelPair(before=Kernel.of(each.before), after=Kernel.of(each.after))
                for each in it.kernels
            ],
            stacks=[
                Stack(frames=list(each.frames), before_us=each.before_us, after_us=each.after_us)
                for each in it.stacks
            ],
            files=[
                File(path=f.path, added=f.added, removed=f.removed, profiled=f.profiled)
                for f in it.files
            ],
            more_files=it.more_files,
            traces=it.traces,
            output_change=it.output_change,
            note=it.note,
            lines=Lines.of(it.lines) if it.lines else None,
        )


@dataclass(frozen=True, kw_only=True)
class Series:
    suite: str
    environment: str
    case: str
    backend: str
    clock: str
    cache: str
    device: str
    version: str
    unit: str
    recorded: list[str]

    @classmethod
    def of(cls, it: findings.Series) -> "Series":
        return cls(
            suite=it.suite,
            environment=split_suite(it.suite)[1],
            case=it.case,
            backend=it.backend,
            clock=it.clock,
            cache=it.cache,
            device=it.device,
            version=it.version,
            unit=it.unit,
            recorded=list(it.recorded),
        )


@dataclass(frozen=True, kw_only=True)
class Rerun:
    verdict: str
    good_commit: str | None
    bad_commit: str | None
    good: list[float]
    bad: list[float]
    ratio: float | None
    low: float | None
    high: float | None
    tries: int
    good_failures: int
    bad_failures: int
    company: list[str]
    note: str

    @classmethod
    def of(cls, it: reruns.Rerun) -> "Rerun":
        good, bad = (pins.get(runs.MAIN) for pins in it.span or ({}, {}))
        low, high = it.interval or (None, None)
        return cls(
            verdict=it.verdict,
            good_commit=good,
            bad_commit=bad,
            good=list(it.good),
            bad=list(it.bad),
            ratio=it.ratio,
            low=low,
            high=high,
            tries=it.tries,
            good_failures=it.failed[0],
            bad_failures=it.failed[1],
            company=list(it.company),
            note=it.remark,
        )


def ratio_of(before: float | None, after: float | None) -> float | None:
    return after / before if before and before > 0 and after is not None else None

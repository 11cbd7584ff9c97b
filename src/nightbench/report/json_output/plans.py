"""The JSON of `--dry-run`, and of what a command has left out."""

from collections.abc import Iterable
from dataclasses import dataclass

from nightbench.records import plans


@dataclass(frozen=True, kw_only=True)
class LeftOut:
    suite: str
    worker: str
    cases: list[str]
    reason: str
    detail: str

    @classmethod
    def of(cls, it: plans.LeftOut) -> "LeftOut":
        reason = it.why.name.lower().replace("_", " ")
        return cls(
            suite=it.suite, worker=it.worker, cases=[*it.cases], reason=reason, detail=it.detail
        )


@dataclass(frozen=True, kw_only=True)
class Step:
    suite: str
    worker: str
    cases: list[str]
    commits: list[str]
    seconds: float
    touched_by: list[str]


@dataclass(frozen=True, kw_only=True)
class Plan:
    steps: list[Step]
    seconds: float
    left_out: list[LeftOut]

    @classmethod
    def of(cls, preview: plans.Preview) -> "Plan":
        steps = list(_steps(preview.steps))
        return cls(
            steps=steps,
            seconds=sum(each.seconds for each in steps),
            left_out=list(map(LeftOut.of, preview.left_out)),
        )


def _steps(steps: Iterable[plans.Step]) -> Iterable[Step]:
    for each in steps:
        yield Step(
            suite=each.work.suite,
            worker=each.work.worker,
            cases=[*each.cases],
            commits=[*each.commits],
            seconds=round(each.work.seconds * each.runs, 1),
            touched_by=[*each.work.touched_by],
        )

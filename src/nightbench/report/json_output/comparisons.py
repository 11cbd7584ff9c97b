"""The JSON of `compare` and `explain`."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from nightbench.records import comparison as records
from nightbench.records.comparison import NOT_COMPARED, Sides
from nightbench.records.environments import split_suite
from nightbench.records.kinds import Kind
from nightbench.records.reruns import Obstacle, Verdict
from nightbench.records.results import WHOLE_SUITE
from nightbench.report import wording as say
from nightbench.report.comparison import ordered
from nightbench.report.explanation import why
from nightbench.report.json_output.parts import Commit, Explanation, Series, ratio_of


@dataclass(frozen=True, kw_only=True)
class End:
    commit: Commit | None
    working_tree: bool
    environment: str
    packages: list[str]


def _ends(sides: Sides, suite: str) -> tuple[End, End]:
    tree = sides.working_tree
    commits = sides.a, tree.head if tree else sides.b
    a, b = (
        End(
            commit=Commit.of(commit) if commit else None,
            working_tree=is_tree,
            environment=setup.environment or split_suite(suite)[1],
            packages=list(setup.packages),
        )
        for commit, is_tree, setup in zip(commits, (False, bool(tree)), sides.setups, strict=True)
    )
    return a, b


@dataclass(frozen=True, kw_only=True)
class Compared:
    suite: str
    case_name: str
    backend: str | None = None
    clock: str | None = None
    cache: str | None = None
    verdict: str
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    pairs: int | None = None
    reason: str
    metric: str | None = None
    why: str = ""
    environment: str
    device: str | None = None
    unit: str | None = None
    before: float | None = None
    after: float | None = None
    a_values: list[float]
    b_values: list[float]
    explanation: Explanation | None = None
    a: End
    b: End
    answer: str


def compared_rows(comparison: records.Comparison) -> list[Compared]:
    answer = comparison.answer
    return [_compared(row, comparison.sides, answer) for row in ordered(comparison)]


def _compared(row: records.Row, sides: Sides, answer: str) -> Compared:
    series, rerun = row.series, row.rerun
    before, after = rerun.before_and_after if rerun and rerun.good else (None, None)
    low, high = (rerun and rerun.good and rerun.interval) or (None, None)
    a, b = _ends(sides, series.suite)
    return Compared(
        suite=series.suite,
        case_name=series.case,
        backend=series.backend,
        clock=series.clock,
        cache=series.cache,
        verdict=row.verdict,
        ratio=ratio_of(before, after),
        low=low,
        high=high,
        pairs=len(rerun.good) if rerun else None,
        reason=row.reason,
        metric=row.metric,
        why=why(row.explanation),
        environment=b.environment,
        device=series.device,
        unit=say.unit_of(row),
        before=before,
        after=after,
        a_values=list(rerun.good) if rerun else [],
        b_values=list(rerun.bad) if rerun else [],
        explanation=Explanation.of(row.explanation) if row.explanation else None,
        a=a,
        b=b,
        answer=answer,
    )


def suite_rows(comparison: records.Comparison) -> list[Compared]:
    """One for each suite that failed or has no verdict, and for each case that was left out."""
    whole, late = WHOLE_SUITE, Obstacle.OUT_OF_TIME
    found: list[tuple[str, str, str, str]] = [
        *((each.suite, whole, Kind.ERROR, each.reason) for each in comparison.failures),
        *((each.suite, whole, NOT_COMPARED, each.reason) for each in comparison.shared_failures),
        *((suite, whole, Verdict.INCONCLUSIVE, late) for suite in comparison.unmeasured),
        *(
            (each.suite, case, NOT_COMPARED, f"left out {each.why}")
            for each in comparison.left_out
            for case in each.cases or [whole] * (each.suite not in comparison.unmeasured)
        ),
    ]
    answer = comparison.answer
    return [
        Compared(
            suite=suite,
            case_name=case,
            verdict=verdict,
            reason=reason,
            environment=b.environment,
            a_values=[],
            b_values=[],
            a=a,
            b=b,
            answer=answer,
        )
        for suite, case, verdict, reason in found
        for a, b in [_ends(comparison.sides, suite)]
    ]


@dataclass(frozen=True, kw_only=True)
class Explained:
    series: Series
    metric: str
    explanation: Explanation
    unit: str
    a: End
    b: End


def explained_rows(sides: Sides, found: Iterable[records.Explained]) -> list[Explained]:
    return [
        Explained(
            series=replace(Series.of(each.series), environment=b.environment),
            metric=each.metric,
            explanation=Explanation.of(each.explanation),
            unit=each.metric.spec.unit or each.series.unit,
            a=a,
            b=b,
        )
        for each in found
        for a, b in [_ends(sides, each.series.suite)]
    ]

"""The JSON of `run` and `backfill`."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from nightbench.home import Home
from nightbench.records import runs
from nightbench.records.environments import split_suite
from nightbench.records.incidents import Outcome
from nightbench.report import wording as say
from nightbench.report.json_output.incidents import Finding, Incident
from nightbench.report.json_output.plans import LeftOut
from nightbench.warehouse.queries.night_results import night_results


@dataclass(frozen=True, kw_only=True)
class Result:
    suite: str
    environment: str
    case_name: str
    backend: str
    clock: str
    cache: str
    device: str
    worker: str | None
    commit_sha: str | None
    status: str
    reason: str
    value: float | None
    unit: str
    tainted: bool


@dataclass(frozen=True, kw_only=True)
class DroppedTest:
    suite: str
    case_name: str
    reason: str
    commit_sha: str | None


@dataclass(frozen=True, kw_only=True)
class Night:
    id: str
    ref: str | None
    branch: str | None
    commit_sha: str | None
    commits: list[str]
    started_at: datetime | None
    verdict: str
    counts: dict[str, int]
    failed_suites: list[str]
    left_out: list[LeftOut]
    dropped_tests: list[DroppedTest]
    errors: dict[str, str]
    incidents: list[Incident]
    good_news: list[Incident]
    suspects: list[Finding]
    results: list[Result]
    report: str | None
    email: str | None

    @classmethod
    def of(
        cls,
        home: Home,
        night_id: str,
        night: runs.Night | None,
        outcome: Outcome | None,
        errors: Mapping[str, str],
        report: Path | None,
        email: Path | None,
    ) -> "Night":
        """A night that failed may have no outcome, or not even be pinned."""
        ended = outcome or Outcome(counts={}, failed_suites=(), incidents=())
        good_news = {each.id: each for each in (*ended.in_range, *ended.good_news)}
        sha = night.commit_sha if night else None
        return cls(
            id=night_id,
            ref=night.ref if night else None,
            branch=night.branch if night else None,
            commit_sha=sha,
            commits=list((night and night.backfill_range) or filter(None, [sha])),
            started_at=night.started_at if night else None,
            verdict="failed" if errors else "regression" if ended.incidents else "no regression",
            counts=dict(ended.counts),
            failed_suites=list(ended.failed_suites),
            left_out=list(map(LeftOut.of, ended.left_out)),
            dropped_tests=[
                DroppedTest(
                    suite=each.series.suite,
                    case_name=each.series.case,
                    reason=each.reason,
                    commit_sha=each.commit.sha if each.commit else None,
                )
                for each in ended.dropped_tests
            ],
            errors=dict(errors),
            incidents=list(map(Incident.of, say.by_urgency(ended.incidents))),
            good_news=list(map(Incident.of, good_news.values())),
            suspects=list(map(Finding.of, say.worst_first(ended.dismissed))),
            results=[
                Result(**row, environment=split_suite(row["suite"])[1])
                for row in (night_results(home, night) if night and outcome else ())
            ],
            report=str(report) if report else None,
            email=str(email) if email else None,
        )


@dataclass(frozen=True, kw_only=True)
class Nights:
    nights: list[Night]

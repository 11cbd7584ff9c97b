"""The JSON of `incidents show`, `bisect`, `watchdog` and `replay`."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from nightbench.records import findings, incidents, packages, reruns
from nightbench.records.environments import split_suite
from nightbench.report import wording as say
from nightbench.report.json_output.parts import (
    Commit,
    Explanation,
    Package,
    Rerun,
    Series,
    ratio_of,
)


@dataclass(frozen=True, kw_only=True)
class Probe:
    commit: Commit
    verdict: str
    values: list[float]


@dataclass(frozen=True, kw_only=True)
class Cause:
    commit: Commit | None
    suspects: list[Commit]
    tried: list[Probe]
    packages: list[Package]
    packages_exact: bool
    explanation: Explanation | None
    note: str

    @classmethod
    def of(cls, it: findings.Finding) -> "Cause":
        bisection = it.bisection or reruns.Bisection(suspects=())
        # A culprit may have done it through its requirements.
        search = bisection.packages or it.investigation.package_search or packages.PackageSearch()
        return cls(
            commit=Commit.of(it.culprit) if it.culprit else None,
            suspects=list(map(Commit.of, bisection.suspects)),
            tried=[
                Probe(commit=Commit.of(each.commit), verdict=each.verdict, values=list(each.values))
                for each in bisection.probes
            ],
            packages=list(map(Package.of, search.culprits)),
            packages_exact=search.exact,
            explanation=Explanation.of(it.explanation) if it.explanation else None,
            note="; ".join(filter(None, [bisection.note, search.note])),
        )


@dataclass(frozen=True, kw_only=True)
class Finding:
    kind: str
    state: str
    series: Series
    metric: str
    worker: str | None
    unit: str
    before: float | None
    after: float | None
    ratio: float | None
    failure: str
    last_good_commit: str | None
    first_bad_commit: str | None
    also_changed: list[str]
    rerun: Rerun | None
    cause: Cause

    @classmethod
    def of(cls, it: findings.Finding) -> "Finding":
        before, after = say.summarised(it)[:2]
        return cls(
            kind=it.kind,
            state=it.state,
            series=Series.of(it.series),
            metric=it.metric,
            worker=it.worker,
            unit=say.unit_of(it),
            before=before,
            after=after,
            ratio=ratio_of(before, after),
            failure=it.failure.detail,
            last_good_commit=it.last_good.commit_sha if it.last_good else None,
            first_bad_commit=it.first_bad.commit_sha,
            also_changed=list(it.context.environment),
            rerun=Rerun.of(it.rerun) if it.rerun else None,
            cause=Cause.of(it),
        )


@dataclass(frozen=True, kw_only=True)
class Incident:
    id: str
    project: str
    kind: str
    state: str
    summary: str
    ref: str | None
    opened_at: datetime
    resolved_at: datetime | None
    muted_until: datetime | None
    reason: str
    triaged_by: str
    first_bad: Commit | None
    culprit: Commit | None
    packages: list[Package]
    findings: list[Finding]

    @classmethod
    def of(cls, it: incidents.Incident) -> "Incident":
        found = list(map(Finding.of, say.worst_first(it.findings)))
        guilty = (each for f in found if f.cause.packages_exact for each in f.cause.packages)
        return cls(
            id=it.id,
            project=it.project,
            kind=it.kind,
            state=it.state,
            summary=say.headline(it),
            ref=it.ref,
            opened_at=it.opened_at,
            resolved_at=it.resolved_at,
            muted_until=it.muted_until,
            reason=it.reason,
            triaged_by=it.triaged_by,
            first_bad=Commit.of(it.first_bad) if it.first_bad else None,
            culprit=Commit.of(it.culprit) if it.culprit else None,
            packages=list(dict.fromkeys(guilty)),
            findings=found,
        )


@dataclass(frozen=True, kw_only=True)
class Bisected:
    cleared: bool
    incident: Incident
    attempt: list[Finding]

    @classmethod
    def of(
        cls, incident: incidents.Incident, attempt: Iterable[findings.Finding], cleared: bool
    ) -> "Bisected":
        found = list(map(Finding.of, say.worst_first(attempt)))
        return cls(cleared=cleared, incident=Incident.of(incident), attempt=found)


@dataclass(frozen=True, kw_only=True)
class Watched:
    overdue: bool
    incident: Incident | None

    @classmethod
    def of(cls, incident: incidents.Incident | None) -> "Watched":
        if not incident:
            return cls(overdue=False, incident=None)
        return cls(overdue=incident.is_active, incident=Incident.of(incident))


@dataclass(frozen=True, kw_only=True)
class Replayed:
    kind: str
    case_name: str
    backend: str
    clock: str
    first_bad_commit: str | None
    alerted_commit: str | None
    change: float | None
    project: str
    suite: str
    device: str
    cache: str
    also_changed: str
    environment: str
    metric: str
    unit: str
    before: float | None
    after: float | None
    failure: str
    last_good_commit: str | None

    @classmethod
    def of(cls, project: str, it: findings.Finding) -> "Replayed":
        series = it.series
        return cls(
            kind=it.kind,
            case_name=series.case,
            backend=series.backend,
            clock=series.clock,
            first_bad_commit=it.first_bad.commit_sha,
            alerted_commit=(it.detected or it.first_bad).commit_sha,
            change=it.change.relative,
            project=project,
            suite=series.suite,
            device=series.device,
            cache=series.cache,
            also_changed="; ".join(it.context.environment + it.context.controls),
            environment=split_suite(series.suite)[1],
            metric=it.metric,
            unit=say.unit_of(it),
            before=it.change.before,
            after=it.change.after,
            failure=it.failure.detail,
            last_good_commit=it.last_good.commit_sha if it.last_good else None,
        )

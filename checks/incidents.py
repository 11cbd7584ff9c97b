"""Grouping findings into incidents, so that each is told once."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from nightbench.records.findings import Finding, Incident, Kind, State
from nightbench.records.runs import Commit, Night


def update(
    incidents: Sequence[Incident],
    findings: Sequence[Finding],
    night: Night,
    judged: Collection[tuple[str, str]],
    commits: Mapping[str, Commit],
) -> list[Incident]:
    """`judged` holds the (suite, device) pairs for which `findings` is the whole truth."""
    untold = {(finding.kind, finding.series): finding for finding in findings}
    standing = set(untold)
    updated = []
    for incident in incidents:
        if incident.project == night.project and incident.state != State.RESOLVED:
            for finding in incident.findings:
                untold.pop((finding.kind, finding.series), None)
            if all(
                (f.series.suite, f.series.device) in judged and (f.kind, f.series) not in standing
                for f in incident.findings
            ):
                incident = replace(incident, state=State.RESOLVED)
        updated.append(incident)

    causes: dict[tuple[Kind, str | None], list[Finding]] = defaultdict(list)
    for finding in untold.values():
        causes[finding.kind, finding.first_bad.commit_sha].append(finding)
    for (kind, sha), group in causes.items():
        updated.append(
            Incident(
                id=hashlib.sha256(f"{night.night_id} {kind} {sha}".encode()).hexdigest()[:8],
                project=night.project,
                kind=kind,
                opened_at=night.started_at,
                first_bad=commits.get(sha, Commit(sha=sha)) if sha else None,
                findings=tuple(group),
            )
        )
    return updated

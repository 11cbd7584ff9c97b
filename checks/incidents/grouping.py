"""Findings with one cause are one incident, and each incident is emailed once."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from nightbench.checks.failures import same_failure
from nightbench.records.findings import Finding, Origin, Series, Strength
from nightbench.records.findings import State as FindingState
from nightbench.records.incidents import Incident, State
from nightbench.records.kinds import Kind
from nightbench.records.metrics import Metric
from nightbench.records.reruns import Verdict
from nightbench.records.runs import Commit, Night

# So many series that moved in one run draw in those that seem to have moved a run or two apart.
GROUP_SIZE = 3
# A finding this many times the size of a muted one is not covered by that decision.
MUCH_LARGER = 2


def updated(incident: Incident, latest: Mapping[str, Finding]) -> tuple[Incident, list[Finding]]:
    """With its findings as they are now, and apart from it those that have another cause."""
    findings = [latest.get(each.id, each) for each in incident.findings]
    lead = (
        findings[0]
        if _cause(findings[0])
        else max(findings, key=lambda f: (bool(f.culprit), bool(_cause(f))))
    )
    others = [each for each in findings if each is not lead]
    staying = (lead, *(each for each in others if each.id not in latest or _may_share(each, lead)))
    leaving = [each for each in others if each.id in latest and not _may_share(each, lead)]
    return replace(incident, kind=lead.kind, culprit=lead.culprit, findings=staying), leaving


def add(
    incidents: Sequence[Incident],
    findings: Sequence[Finding],
    night: Night,
    ref: str | None,
    commits: Mapping[str, Commit],
) -> list[Incident]:
    """Give each finding to the incident with its cause, or to a new one."""
    by_id = {incident.id: incident for incident in incidents}
    ours = (each for each in incidents if (each.project, each.ref) == (night.project, ref))
    members = {each.id: list(each.findings) for each in ours if each.state != State.RESOLVED}
    active = [f for theirs in members.values() for f in theirs if not f.is_over]
    identities = set(map(_identity, active))
    flaky = [each for each in active if each.kind == Kind.FLAKY]
    per_run = Counter(finding.first_bad.run_id for finding in findings)
    for finding in sorted(
        findings, key=lambda f: (not f.culprit, not _cause(f), -per_run[f.first_bad.run_id])
    ):
        if _identity(finding) in identities or (
            finding.kind == Kind.FLAKY
            and finding.state != FindingState.CONFIRMED
            and _is_covered(finding, flaky)
        ):
            continue
        fitting = (key for key, theirs in members.items() if belongs(finding, theirs))
        target = next((key for key in fitting if _admits(by_id[key], finding)), None)
        if target is None:
            opened = _opened(finding, night, ref, commits)
            target, by_id[opened.id], members[opened.id] = opened.id, opened, []
        members[target].append(finding)
        if not finding.is_over:
            identities.add(_identity(finding))
    # One that was found again may have come further with its lines.
    with_lines = {_identity(each): each.explanation for each in findings if each.has_lines}
    for key, theirs in members.items():
        is_new = not by_id[key].findings
        for n, each in enumerate(theirs if with_lines else ()):
            if not each.has_lines and (found := with_lines.get(_identity(each))):
                theirs[n] = each.knowing(explanation=found)
        by_id[key] = replace(by_id[key], findings=tuple(theirs))
        if is_new:
            by_id[key] = _in_its_first_state(by_id[key], incidents)
    return list(by_id.values())


def _cause(finding: Finding) -> str:
    """What a measurement has shown its cause to be, or "" if none has."""
    if finding.guilty_packages:
        return ", ".join(map(str, finding.guilty_packages))
    if finding.culprit:
        return finding.culprit.sha
    is_at_both = finding.rerun and finding.rerun.at_both and finding.verdict != Verdict.CONFIRMED
    if finding.kind in (Kind.ENVIRONMENT, Kind.FLAKY) or (finding.kind.is_failure and is_at_both):
        return f"no commit, from {_start(finding)}"
    return ""


def _start(finding: Finding) -> str:
    """The commit at which it was first seen if the code had changed, and otherwise the night."""
    bad, good = finding.first_bad, finding.last_good
    is_new_commit = bad.commit_sha and (good is None or good.commit_sha != bad.commit_sha)
    return (bad.commit_sha if is_new_commit else bad.night_id) or bad.run_id


def _identity(finding: Finding) -> tuple[Kind, tuple[Series, Metric], str]:
    """The same for one change, in whichever run it was seen."""
    start = (
        finding.id if finding.origin in (Origin.REMAINDER, Origin.NEW_SERIES) else _start(finding)
    )
    return finding.kind, finding.key, _cause(finding) or f"from {start}"


def incident_kind(finding: Finding) -> Kind:
    """One fault may fail an assertion in one test, and raise in the next."""
    if finding.is_dropped_test:
        return Kind.MISSING
    return Kind.INCORRECT if finding.series.is_test and finding.kind == Kind.ERROR else finding.kind


def _may_share(finding: Finding, lead: Finding) -> bool:
    """Whether nothing that is known speaks against its having the cause of `lead`."""
    if finding.culprit or finding.guilty_packages:
        return (incident_kind(finding), _cause(finding)) == (incident_kind(lead), _cause(lead))
    if _cause(finding):
        return incident_kind(finding) == incident_kind(lead) and not (
            lead.culprit or lead.guilty_packages
        )
    if finding.bisection and _cause(lead):
        return lead.culprit in finding.bisection.suspects
    return finding.verdict != Verdict.CONFIRMED or not _cause(lead) or bool(lead.culprit)


def belongs(finding: Finding, members: Sequence[Finding]) -> bool:
    lead = members[0]
    if incident_kind(finding) != incident_kind(lead) or not _may_share(finding, lead):
        return False
    if finding.culprit or finding.guilty_packages:
        return True
    is_near = lead.first_bad.run_id in finding.change.nearby and len(members) >= GROUP_SIZE
    is_other_part = finding.origin == Origin.REMAINDER and (lead.culprit or lead.guilty_packages)
    return (is_near or _start(finding) == _start(lead)) and not is_other_part


def _admits(incident: Incident, finding: Finding) -> bool:
    """Whether people need not hear of the finding, given what they have heard of the incident."""
    if incident.told is None or incident.kind == Kind.FASTER:
        return True
    if incident.is_silenced:  # which covers only changes that are no larger than it had
        largest = max(each.change.size for each in incident.findings)
        return not finding.kind.is_failure and finding.change.size <= largest
    # A large change joins unheard only once a measurement has shown that the cause is the same.
    is_large = finding.strength >= Strength.LARGE or finding.state == FindingState.CONFIRMED
    return bool(_cause(finding)) or not is_large


def _opened(
    finding: Finding, night: Night, ref: str | None, commits: Mapping[str, Commit]
) -> Incident:
    name, sha = f"{night.project} {night.night_id} {finding.id}", finding.first_bad.commit_sha
    return Incident(
        id=hashlib.sha256(name.encode()).hexdigest()[:8],
        project=night.project,
        kind=finding.kind,
        opened_at=night.started_at,
        ref=ref,
        first_bad=commits.get(sha, Commit(sha=sha)) if sha else None,
        culprit=finding.culprit,
        findings=(),
    )


def _in_its_first_state(incident: Incident, earlier: Sequence[Incident]) -> Incident:
    findings, now = incident.findings, incident.opened_at
    if incident.kind == Kind.FASTER:
        return replace(incident, state=State.ACCEPTED)
    if all(finding.is_over for finding in findings):  # as a backfill may find it
        return replace(incident, state=State.RESOLVED, resolved_at=now)
    earlier = [
        old
        for old in earlier
        if old.project == incident.project and old.ref in (None, incident.ref)
    ]
    for old in earlier:
        recovered = [each for each in old.findings if each.is_over]
        muted = old.muted_until and old.muted_until > now
        if muted and all(_is_covered(finding, recovered) for finding in findings):
            return with_triage_of(old, replace(incident, state=State.MUTED))
    return _quiet_if_known(incident, earlier) if incident.ref else incident


def with_triage_of(old: Incident, new: Incident) -> Incident:
    state = new.state if old.state == State.RESOLVED else old.state
    return replace(
        new,
        state=state,
        told=old.told,
        muted_until=old.muted_until,
        reason=old.reason,
        triaged_by=old.triaged_by,
    )


def _quiet_if_known(incident: Incident, earlier: Sequence[Incident]) -> Incident:
    """At a ref, a cause that is known needs no alert, and one that was accepted stays so."""
    identities = set(map(_identity, incident.findings))
    for old in reversed(earlier):
        if identities <= set(map(_identity, old.findings)):
            is_accepted = old.state == State.ACCEPTED
            return (
                with_triage_of(old, incident) if is_accepted else replace(incident, told=State.OPEN)
            )
    return incident


def _is_covered(finding: Finding, earlier: Sequence[Finding]) -> bool:
    """Whether one of them is the same failure of its series, or a change of a like size."""
    alike = (old for old in earlier if (old.kind, old.key) == (finding.kind, finding.key))
    if finding.kind.is_failure:
        return any(same_failure(old.failure, finding.failure) for old in alike)
    return any(
        abs(finding.change.relative or 0) <= MUCH_LARGER * abs(old.change.relative or 0)
        for old in alike
    )

"""The life of incidents: findings with one cause are one incident, and each is emailed once."""

import hashlib
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from nightbench.checks.failures import same_failure
from nightbench.checks.history.shifts import REPORTED, UNEXPLAINED_RUNS
from nightbench.checks.history.statuses import as_flaky
from nightbench.config.detection import MIN_CHANGE
from nightbench.records.findings import Finding, Point, Series
from nightbench.records.incidents import Incident, Judgement, State
from nightbench.records.kinds import Kind
from nightbench.records.metrics import Metric
from nightbench.records.reruns import Verdict
from nightbench.records.runs import Commit, Night

# So many series that moved in one run draw in those that seem to have moved a run or two apart.
GROUP_SIZE = 3
# A finding this many times the size of a muted or accepted one is not covered by that decision.
MUCH_LARGER = 2


def settle(finding: Finding) -> Finding | None:
    """What a finding comes to after its rerun. None for one that is not to be reported yet."""
    rerun = finding.rerun
    if rerun and rerun.verdict == Verdict.CONFIRMED:
        if finding.change.no_baseline and rerun.ratio:
            before = finding.change.levels[1] / rerun.ratio
            return replace(finding, change=replace(finding.change, before=before))
        if finding.change.by_count and rerun.ratio:
            after = finding.change.levels[0] * rerun.ratio
            return replace(finding, change=replace(finding.change, after=after))
        return finding
    if _needs_confirming(finding):
        return None
    if finding.kind.is_failure:
        passed = finding.verdict == Verdict.NOT_REPRODUCED
        return as_flaky(finding) if passed or finding.failure.intermittent else finding
    unexplained = finding.change.overdue and finding.runs >= UNEXPLAINED_RUNS
    if not (rerun and (rerun.verdict == Verdict.NOT_REPRODUCED or rerun.at_both)):
        return finding if (finding.raised and not _is_doubted(finding)) or unexplained else None
    search = finding.investigation.package_search
    cleared = (
        len(finding.context.packages) - len(search.untested) if search and not search.note else 0
    )
    has_a_cause = finding.raised and len(finding.context.environment) > cleared
    if unexplained or (rerun.at_both and (finding.change.overdue or has_a_cause)):
        return replace(finding, kind=Kind.ENVIRONMENT)
    return None


def _needs_confirming(finding: Finding) -> bool:
    """Whether history alone is too little to report it on."""
    if finding.is_over or finding.metric.spec.needs_confirming:
        return True
    on_device = finding.series.clock == "device" and finding.metric == Metric.VALUE
    # Another GPU of the same model could explain so small a change.
    small = on_device and finding.change.log_size < math.log1p(MIN_CHANGE)
    return small and not finding.kind.is_failure


def _is_doubted(finding: Finding) -> bool:
    """Whether a rerun that settled nothing still saw less than half of the change."""
    if not (finding.rerun and finding.rerun.ratio and finding.change.size):
        return False
    return math.log(finding.rerun.ratio) / math.log1p(finding.change.size) < 0.5


def age(incident: Incident, night: Night, judgement: Judgement, now: datetime) -> Incident:
    """Bring it up to date with a night at the head of the tracked branch, or at its own ref."""
    at_its_ref = incident.ref and incident.ref == judgement.ref
    if incident.project != night.project or not (judgement.at_head or at_its_ref):
        return incident
    updates = judgement.updates.get(incident.id, {})
    findings = tuple(updates.get(n, each) for n, each in enumerate(incident.findings))
    if incident.ref and judgement.at_head and incident.state != State.ACCEPTED:
        # If it was merged, it is found there anew.
        end = Point(run_id=night.night_id)
        findings = tuple(f if f.is_over else f.over_at(end, retired=True) for f in findings)
    incident = replace(incident, findings=findings)
    if incident.state != State.RESOLVED and all(finding.is_over for finding in findings):
        return replace(incident, state=State.RESOLVED, resolved_at=now)
    if _accepted_by_nobody(incident):
        return replace(incident, state=State.OPEN, reason="", triaged_by="")
    return unmuted(incident, now)


def _accepted_by_nobody(incident: Incident) -> bool:
    """A stored slowdown, large enough to report, that release 0.1.0 accepted by itself."""
    if incident.kind != Kind.ENVIRONMENT or incident.state != State.ACCEPTED or incident.told:
        return False
    return any(abs(f.change.size) >= REPORTED[-1][0] and not f.is_over for f in incident.findings)


def unmuted(incident: Incident, now: datetime) -> Incident:
    """Open again, and in need of an alert, once its mute has run out."""
    if incident.state == State.MUTED and incident.muted_until and incident.muted_until <= now:
        return replace(
            incident, state=State.OPEN, muted_until=None, triaged_by="", told=State.MUTED
        )
    return incident


def is_active_at(incident: Incident, judgement: Judgement, found: Sequence[Finding]) -> bool:
    """Whether it holds for the night's commit, which may be an old one or on another branch."""
    if incident.id in judgement.elsewhere:  # unless a backfill has come upon its cause
        again = any(_belongs(finding, incident.findings) for finding in found)
        return incident.is_active and incident.ref == judgement.ref and again
    updates = judgement.updates.get(incident.id, {})
    over = all(updates.get(n, each).is_over for n, each in enumerate(incident.findings))
    return incident.is_active and not over


def add(
    incidents: Sequence[Incident],
    findings: Sequence[Finding],
    night: Night,
    ref: str | None,
    commits: Mapping[str, Commit],
) -> list[Incident]:
    """Give each finding to the incident with its cause, or to a new one."""
    by_id = {incident.id: incident for incident in incidents}
    ours = [each for each in incidents if (each.project, each.ref) == (night.project, ref)]
    members = {each.id: list(each.findings) for each in ours if each.state != State.RESOLVED}
    # A night that is concluded again adds nothing, but what was over may be found again.
    recorded = {
        (f.kind, f.key, f.first_bad.run_id)
        for each in ours
        for f in each.findings
        if not f.is_over or each.opened_at == night.started_at
    }
    active = {_identity(f) for theirs in members.values() for f in theirs if not f.is_over}
    flaky = [f for fs in members.values() for f in fs if f.kind == Kind.FLAKY and not f.is_over]
    per_run = Counter(finding.first_bad.run_id for finding in findings)
    for finding in sorted(findings, key=lambda f: (not f.culprit, -per_run[f.first_bad.run_id])):
        seen = finding.kind, finding.key, finding.first_bad.run_id
        if seen in recorded or _identity(finding) in active:
            continue
        if finding.kind == Kind.FLAKY and _is_covered(finding, flaky):
            continue
        fitting = (key for key, theirs in members.items() if _belongs(finding, theirs))
        target = next((key for key in fitting if _admits(by_id[key], finding)), None)
        if target is None:
            opened = replace(_opened(finding, night, commits), ref=ref)
            target, by_id[opened.id], members[opened.id] = opened.id, opened, []
        members[target].append(finding)
        if not finding.is_over:
            active.add(_identity(finding))
    for key, theirs in members.items():
        is_new = not by_id[key].findings
        by_id[key] = replace(by_id[key], findings=tuple(theirs))
        if is_new:
            by_id[key] = _first_state(by_id[key], incidents, night.started_at)
    return list(by_id.values())


def _cause(finding: Finding) -> str:
    """A commit where the code changed, the packages that were shown guilty, or else the night."""
    if finding.guilty_packages:
        return ", ".join(map(str, finding.guilty_packages))
    if finding.culprit:
        return finding.culprit.sha
    bad, good = finding.first_bad, finding.last_good
    new_commit = bad.commit_sha and (good is None or good.commit_sha != bad.commit_sha)
    return (bad.commit_sha if new_commit else bad.night_id) or bad.run_id


def _identity(finding: Finding) -> tuple[Kind, tuple[Series, Metric], str]:
    """The same for one change, in whichever run it was seen."""
    return finding.kind, finding.key, _cause(finding)


def _belongs(finding: Finding, members: Sequence[Finding]) -> bool:
    first = members[0]
    if finding.kind != first.kind:
        return False
    if finding.guilty_packages or first.guilty_packages:
        return finding.guilty_packages == first.guilty_packages
    if finding.culprit and first.culprit:
        return finding.culprit.sha == first.culprit.sha
    if _cause(finding) in (_cause(first), _cause(first.with_bisection(None))):
        return True
    near = first.first_bad.run_id in finding.change.nearby and not finding.culprit
    return near and len(members) >= GROUP_SIZE


def _admits(incident: Incident, finding: Finding) -> bool:
    """One that is muted or accepted takes in only changes that are no larger than it had."""
    if not incident.is_silenced or incident.kind == Kind.FASTER:
        return True
    largest = max(each.change.log_size for each in incident.findings)
    return not finding.kind.is_failure and finding.change.log_size <= largest


def _opened(finding: Finding, night: Night, commits: Mapping[str, Commit]) -> Incident:
    name = f"{night.project} {night.night_id} {finding.kind} {_cause(finding)}"
    sha = finding.first_bad.commit_sha
    return Incident(
        id=hashlib.sha256(name.encode()).hexdigest()[:8],
        project=night.project,
        kind=finding.kind,
        opened_at=night.started_at,
        first_bad=commits.get(sha, Commit(sha=sha)) if sha else None,
        culprit=finding.culprit,
        findings=(),
    )


def _first_state(incident: Incident, earlier: Sequence[Incident], now: datetime) -> Incident:
    findings = incident.findings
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
            return replace(
                incident,
                state=State.MUTED,
                muted_until=old.muted_until,
                reason=old.reason,
                triaged_by=old.triaged_by,
            )
    return _quiet_if_known(incident, earlier) if incident.ref else incident


def _quiet_if_known(incident: Incident, earlier: Sequence[Incident]) -> Incident:
    """At a ref, a cause that is known needs no alert, and one that was accepted stays so."""
    identities = set(map(_identity, incident.findings))
    for old in reversed(earlier):
        if identities <= set(map(_identity, old.findings)):
            quiet = replace(incident, told=State.OPEN)
            accepted = old.state == State.ACCEPTED
            return replace(quiet, state=old.state, reason=old.reason) if accepted else quiet
    return incident


def _is_covered(finding: Finding, earlier: Sequence[Finding]) -> bool:
    """Whether one of them is the same failure of its series, or a change of a like size."""
    alike = (old for old in earlier if (old.kind, old.key) == (finding.kind, finding.key))
    if finding.kind.is_failure:
        return any(same_failure(old, finding) for old in alike)
    return any(abs(finding.change.size) <= MUCH_LARGER * abs(old.change.size) for old in alike)

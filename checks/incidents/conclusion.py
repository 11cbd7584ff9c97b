"""The end of a night: its findings become incidents or stay watched, and old incidents move on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from nightbench.checks.incidents import grouping
from nightbench.checks.incidents.states import Event, after, ended, history_events, surer
from nightbench.records.findings import Finding
from nightbench.records.findings import State as FindingState
from nightbench.records.incidents import Backlog, Incident, Judgement, Outcome, State
from nightbench.records.kinds import Kind
from nightbench.records.runs import Commit, Night, Point

BACKGROUND = "It is no regression, so it was accepted once it had been reported."


@dataclass(frozen=True)
class Conclusion:
    incidents: list[Incident]  # of every project
    backlog: Backlog
    outcome: Outcome


def conclude(
    night: Night,
    judgement: Judgement,
    investigated: Sequence[Finding],
    incidents: Sequence[Incident],
    backlog: Backlog,
    commits: Mapping[str, Commit],
    now: datetime,
) -> Conclusion:
    """`investigated` are the findings that came back from the workers, which may be none."""
    judged = {each.id: each for each in judgement.findings}
    findings = [
        _settled(each, judgement) for each in (judged | {f.id: f for f in investigated}).values()
    ]
    after_night = _with_findings(incidents, findings, night, judgement.ref, commits)
    after_night = [_aged(each, night, judgement, now) for each in after_night]
    earlier = {each.id: each for each in incidents}
    if night.purpose == "backfill":  # Whoever asked for it reads what is past or is good news.
        after_night = [
            i if i.id in earlier or i.is_active else replace(i, told=i.state) for i in after_night
        ]
    ours = [each for each in after_night if each.project == night.project]
    watched = tuple(each for each in findings if each.is_watched and _is_followed(each))
    found = [each for each in findings if each.is_reported and not each.is_over]

    def is_here(incident: Incident) -> bool:
        """A backfill may come upon the cause of one that its last commit did not seem to have."""
        again = (
            f
            for f in found
            if incident.ref == judgement.ref and grouping.belongs(f, incident.findings)
        )
        is_present = incident.id not in judgement.absent or any(again)
        # Another branch's night may have opened it since this one was judged.
        is_elsewhere = incident.ref not in (None, judgement.ref, night.branch)
        return incident.is_active and is_present and not is_elsewhere

    outcome = Outcome(
        ref=judgement.ref,
        counts=judgement.counts,
        test_counts=judgement.test_counts,
        dropped_tests=judgement.dropped_tests,
        tainted=judgement.tainted,
        too_little_history=judgement.too_little_history,
        no_direction=judgement.no_direction,
        idle_limits=judgement.idle_limits,
        failed_suites=judgement.failed_suites,
        left_out=judgement.left_out,
        incidents=tuple(filter(is_here, ours)),
        good_news=tuple(
            each
            for each in ours
            if each.is_good_news and not (each.id in earlier and earlier[each.id].is_good_news)
        ),
        in_range=tuple(each for each in ours if _is_past_news(each, night)),
        dismissed=tuple(each for each in findings if _was_in_question(each, judged.get(each.id))),
        shifts=tuple(
            each for each in watched if judgement.at_head and each.runs > 1 and each.change.size
        ),
    )
    return Conclusion(after_night, _next_backlog(backlog, judgement, watched), outcome)


def _settled(finding: Finding, judgement: Judgement) -> Finding:
    """What no rerun has accounted for is reported once history speaks for it strongly enough."""
    # An old commit or another branch is measured on today's machine, against an older baseline.
    is_the_machines = finding.state in (FindingState.SHIFT, FindingState.NOT_REPRODUCED)
    if is_the_machines and not (judgement.at_head or finding.kind.is_failure):
        return finding
    return after(finding, *history_events(finding))


def after_a_retry(
    incident: Incident,
    findings: Sequence[Finding],
    incidents: Sequence[Incident],
    backlog: Backlog,
    night: Night,
) -> tuple[list[Incident], Backlog]:
    """`findings` are what another investigation has made of those of the `incident`."""
    traced = {each.key: each for each in incident.findings if each.is_traced}
    contexts, settled = {each.id: each.context for each in incident.findings}, []
    for finding in findings:
        finding = replace(finding, context=contexts.get(finding.id, finding.context))
        if not (old := traced.get(finding.key)):
            settled.append(after(finding, *history_events(finding)))
        elif (finding.id, finding.culprit) == (
            old.id,
            old.culprit,
        ):  # A known cause keeps its size.
            settled.append(replace(finding, change=old.change))
    watched = {each.id: each for each in (*settled, *backlog.watched) if each.is_watched}
    return (
        _with_findings(incidents, settled, night, incident.ref, {}),
        backlog if incident.ref else replace(backlog, watched=tuple(watched.values())),
    )


def _with_findings(
    incidents: Sequence[Incident],
    findings: Sequence[Finding],
    night: Night,
    ref: str | None,
    commits: Mapping[str, Commit],
) -> list[Incident]:
    """Bring the incidents' own findings up to date, and add the other reported ones."""
    stored = {f.id: f for each in incidents for f in each.findings}
    latest = {f.id: surer(stored[f.id], f) for f in findings if f.id in stored and f.is_reported}
    done, leavers = [], []
    for incident in incidents:
        is_touched = any(each.id in latest for each in incident.findings)
        updated, leaving = grouping.updated(incident, latest) if is_touched else (incident, [])
        done.append(updated)
        leavers += [(incident, leaving)] if leaving else []
    for old, leaving in leavers:  # They are news, unless someone has silenced them already.
        count = len(done)
        done = grouping.add(done, leaving, night, old.ref, commits)
        done[count:] = [
            grouping.with_triage_of(old, i) if old.is_silenced else i for i in done[count:]
        ]
    return grouping.add(
        done, [f for f in findings if f.is_reported and f.id not in stored], night, ref, commits
    )


def _aged(incident: Incident, night: Night, judgement: Judgement, now: datetime) -> Incident:
    """After a night at the head of the tracked branch, or at the incident's own ref."""
    at_its_ref = incident.ref and incident.ref == judgement.ref
    if incident.project != night.project or not (judgement.at_head or at_its_ref):
        return incident
    if incident.ref in judgement.closed_refs and incident.state != State.ACCEPTED:
        # If it was merged, it is found there anew.
        end = Point(run_id=night.night_id)
        findings = tuple(ended(each, Event.UNTRACKED, end) for each in incident.findings)
        incident = replace(incident, findings=findings)
    if incident.state != State.RESOLVED and all(finding.is_over for finding in incident.findings):
        return replace(incident, state=State.RESOLVED, resolved_at=now)
    is_told = incident.state == incident.told == State.OPEN and not incident.triaged_by
    if is_told and all(map(_is_background, incident.findings)):
        return replace(incident, state=State.ACCEPTED, reason=BACKGROUND)
    return unmuted(incident, now)


def _is_background(finding: Finding) -> bool:
    """A test that has always failed, or is flaky through no commit, must not keep nights red."""
    return finding.is_failing_test and (
        finding.state == FindingState.FLAKY or not finding.last_good
    )


def unmuted(incident: Incident, now: datetime) -> Incident:
    """Open again, and in need of an alert, once its mute has run out."""
    if incident.state == State.MUTED and incident.muted_until and incident.muted_until <= now:
        return replace(
            incident, state=State.OPEN, muted_until=None, triaged_by="", told=State.MUTED
        )
    return incident


def _is_followed(finding: Finding) -> bool:
    """Each night finds failures and improvements anew, but a changed loss only on its first."""
    if finding.failure.curves:
        return finding.state == FindingState.SUSPECT
    return not (finding.kind.is_failure or finding.kind == Kind.FASTER)


def _was_in_question(finding: Finding, judged: Finding | None) -> bool:
    """Whether it was due for a rerun tonight, and is not reported."""
    if finding.is_reported or (judged and judged.is_over):
        return False
    return (
        finding.state == FindingState.SUSPECT
        or not judged
        or finding.investigation != judged.investigation
    )


def _next_backlog(backlog: Backlog, judgement: Judgement, watched: Sequence[Finding]) -> Backlog:
    at_refs = dict(backlog.at_refs)
    if judgement.ref:
        kept = (f for f in watched if judgement.is_branch or f.state == FindingState.SUSPECT)
        at_refs[judgement.ref] = tuple(kept)
    return Backlog(
        watched=tuple(watched) if judgement.at_head else backlog.watched,
        at_refs={r: kept for r, kept in at_refs.items() if kept and r not in judgement.closed_refs},
        late_runs=tuple(sorted({*backlog.late_runs, *judgement.late_runs})),
    )


def _is_past_news(incident: Incident, night: Night) -> bool:
    """Whether it is an improvement in a backfill's range, or began there and has been fixed."""
    began = any(f.first_bad.commit_sha in night.backfill_range[1:] for f in incident.findings)
    fixed = all(each.state == FindingState.FIXED for each in incident.findings)
    return began and (fixed or incident.kind == Kind.FASTER)

"""Closing a night: its findings become incidents, and the old incidents move on."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import zip_longest

from nightbench.artifacts import outcome_path, read_findings, read_judgement
from nightbench.checks.history.shifts import is_worth_watching
from nightbench.checks.incidents import grouping as incidents
from nightbench.config import Config
from nightbench.home import Home, save
from nightbench.records.incidents import Backlog, Incident, Outcome, State
from nightbench.records.kinds import Kind
from nightbench.records.runs import Night
from nightbench.report import wording as say
from nightbench.tasks.execution.mirror import Mirror
from nightbench.tasks.load import place_commits
from nightbench.warehouse import state
from nightbench.warehouse.store import writing

log = logging.getLogger(__name__)


def conclude(config: Config, home: Home, night: Night) -> Outcome:
    """Takes each finding as far as its worker got with it, so a lost rerun loses no alert."""
    judgement = read_judgement(home, night.night_id)
    workers = dict.fromkeys(finding.worker for finding in judgement.findings)
    found = [f for worker in workers for f in read_findings(home, night.night_id, worker)]
    findings = list(filter(None, map(incidents.settle, found)))
    dismissed = tuple(finding for finding in found if not incidents.settle(finding))
    shifts = (*judgement.shifts, *filter(is_worth_watching, dismissed)) if judgement.at_head else ()
    shas = {sha for finding in findings if (sha := finding.first_bad.commit_sha)}
    commits = Mirror.of(config, home).commits(shas) if night.pins else {}
    with writing(home) as db:
        before = state.read_incidents(home)
        known = {incident.id for incident in before}
        aged = [incidents.age(each, night, judgement, datetime.now(UTC)) for each in before]
        after = incidents.add(aged, findings, night, judgement.ref, commits)
        if night.purpose == "backfill":  # whoever asked for it reads the answer, so no email is due
            after = [each if each.id in known else _as_told(each) for each in after]
        state.write_incidents(db, home, after)
        if judgement.at_head:
            late = {*state.read_backlog(home, night.project).late_runs, *judgement.late_runs}
            backlog = Backlog(shifts=shifts, late_runs=tuple(sorted(late)))
            state.write_backlog(home, night.project, backlog)
        if night.branch_tip and any(finding.culprit for finding in findings):
            place_commits(db, config, home, night.branch_tip)
        if (placed := _with_merges(after, home)) != after:
            state.write_incidents(db, home, after := placed)
    ours = [each for each in after if each.project == night.project]
    outcome = Outcome(
        ref=judgement.ref,
        counts=judgement.counts,
        tainted=judgement.tainted,
        too_little_history=judgement.too_little_history,
        no_direction=judgement.no_direction,
        failed_suites=judgement.failed_suites,
        incidents=tuple(each for each in ours if incidents.is_active_at(each, judgement, findings)),
        good_news=tuple(
            new
            for old, new in zip_longest(before, after)
            if new.is_good_news and not (old and old.is_good_news)
        ),
        in_range=tuple(each for each in ours if _is_past_news(each, night)),
        dismissed=dismissed,
        shifts=shifts,
    )
    save(outcome_path(home, night.night_id), outcome)
    new = [each for each in ours if each.id not in known]
    log.info(
        "Opened %s; %d active in all", say.plural(len(new), "incident"), len(outcome.incidents)
    )
    for line in say.at_most([f"{say.headline(i)}  [{i.id}]" for i in say.by_urgency(new)]):
        log.info("  %s", line)
    return outcome


def _with_merges(incidents: Sequence[Incident], home: Home) -> list[Incident]:
    """Each says whether the tracked branch has its culprit now."""
    unmerged = {(p.project, p.commit_sha) for p in state.read_placements(home) if not p.on_branch}
    return [
        replace(each, unmerged=(each.project, each.culprit and each.culprit.sha) in unmerged)
        for each in incidents
    ]


def _as_told(incident: Incident) -> Incident:
    return replace(
        incident, told=State.RESOLVED if incident.state == State.RESOLVED else State.OPEN
    )


def _is_past_news(incident: Incident, night: Night) -> bool:
    """Whether it is an improvement in a backfill's range, or began there and has been fixed."""
    began = any(f.first_bad.commit_sha in night.backfill_range[1:] for f in incident.findings)
    fixed = all(f.is_over and not f.recovery.retired for f in incident.findings)
    return began and (fixed or incident.kind == Kind.FASTER)

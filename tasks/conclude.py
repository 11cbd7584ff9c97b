"""The conclude stage: a night's findings become incidents, and the old incidents move on."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from nightbench.artifacts import outcome_path, read_findings, read_judgement
from nightbench.checks.incidents import conclusion
from nightbench.checks.investigation.planner import has_work
from nightbench.config import Config
from nightbench.home import Home, save
from nightbench.records.findings import State
from nightbench.records.incidents import Incident, Outcome
from nightbench.records.runs import Night
from nightbench.report import wording as say
from nightbench.tasks.execution.mirror import Mirror
from nightbench.tasks.load import place_commits, tracked_tip
from nightbench.warehouse import state
from nightbench.warehouse.store import writing

log = logging.getLogger(__name__)


def conclude(config: Config, home: Home, night: Night) -> Outcome:
    """Takes each finding as far as its worker got with it, so a lost rerun loses no alert."""
    judgement = read_judgement(home, night.night_id)
    found = [f for worker in judgement.workers for f in read_findings(home, night.night_id, worker)]
    shas = {sha for finding in judgement.findings if (sha := finding.first_bad.commit_sha)}
    commits = Mirror.of(config, home).commits(shas) if night.pins else {}
    with writing(home) as db:
        before, backlog = state.read_incidents(home), state.read_backlog(home, night.project)
        done = conclusion.conclude(
            night, judgement, found, before, backlog, commits, datetime.now(UTC)
        )
        state.write_incidents(db, home, done.incidents)
        state.write_backlog(home, night.project, done.backlog)
        if any(finding.culprit for finding in found) and (tip := tracked_tip(home, night)):
            place_commits(db, config, home, tip)
        if (after := _with_merges(done.incidents, home)) != done.incidents:
            state.write_incidents(db, home, after)
    outcome = replace(
        done.outcome,
        incidents=tuple(_with_merges(done.outcome.incidents, home)),
        unsettled=judgement.recovering or _has_open_questions(done, judgement.ref),
    )
    save(outcome_path(home, night.night_id), outcome)
    known = {incident.id for incident in before}
    new = [each for each in after if each.id not in known]
    log.info(
        "Opened %s; %d active in all", say.plural(len(new), "incident"), len(outcome.incidents)
    )
    for line in say.at_most([f"{say.headline(i)}  [{i.id}]" for i in say.by_urgency(new)]):
        log.info("  %s", line)
    return outcome


def _has_open_questions(done: conclusion.Conclusion, ref: str | None) -> bool:
    """Whether the night leaves a suspect, or a rerun or a search that is not finished."""
    watched = done.backlog.at_refs.get(ref, ()) if ref else done.backlog.watched
    reported = [f for each in done.outcome.incidents if each.ref == ref for f in each.findings]
    findings = (each for each in (*watched, *reported) if not each.is_over)
    return any(each.state == State.SUSPECT or has_work(each) for each in findings)


def _with_merges(incidents: Sequence[Incident], home: Home) -> list[Incident]:
    """Each says whether the tracked branch has its culprit now."""
    unmerged = {(p.project, p.commit_sha) for p in state.read_placements(home) if not p.on_branch}
    return [
        replace(each, unmerged=(each.project, each.culprit and each.culprit.sha) in unmerged)
        for each in incidents
    ]

"""The judge stage: a loaded night against the runs before it."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache

from nightbench.artifacts import judgement_path, last_branch_nights, outcome_path
from nightbench.checks.judging import night as judging
from nightbench.config import Config
from nightbench.home import Home, save
from nightbench.records.findings import Finding
from nightbench.records.history import CountHistory, History
from nightbench.records.incidents import Backlog, Incident, Judgement, State
from nightbench.records.plans import LeftOut
from nightbench.records.runs import ABSENT_ENDING, MAIN, PIPELINE, Commit, Night, Run
from nightbench.records.testing import TESTS
from nightbench.report import wording as say
from nightbench.tasks.execution.branches import Branches
from nightbench.tasks.execution.edited_tests import Edits
from nightbench.tasks.execution.mirror import GitError, Mirror
from nightbench.tasks.planning.omissions import as_shown, with_note
from nightbench.warehouse import queries, state
from nightbench.warehouse.queries.planning import left_out_by_run
from nightbench.warehouse.store import Connection, reading

log = logging.getLogger(__name__)

# For so many nights, commits that a force-push dropped serve series that have no other baseline.
DROPPED_NIGHTS = 30


def judge(config: Config, home: Home, night: Night) -> Judgement:
    incidents = [each for each in state.read_incidents(home) if each.project == night.project]
    backlog = state.read_backlog(home, night.project)
    with reading(home) as db:
        own, is_behind = _of_its_branch(db, config, home, night)
        store = _Warehouse(db, night, own, _editors(config, home))
        place = _place(store, is_behind)
        if place.is_latest:
            place = replace(place, late_runs=_late_runs(store, home) - set(backlog.late_runs))
        judgement = replace(
            judging.judge(night, place, store, config.detection, incidents, backlog),
            counts=queries.status_counts(db, night),
            test_counts=queries.status_counts(db, night, TESTS),
            tainted=queries.tainted_count(db, night),
            left_out=tuple(as_shown(home, night, _left_out(db, night))),
            closed_refs=_closed(config, home, night, incidents, backlog) if place.at_head else (),
        )
    save(judgement_path(home, night.night_id), judgement)
    earlier = {f.id for each in incidents for f in each.findings} | {f.id for f in backlog.watched}
    new = [each for each in judgement.findings if each.id not in earlier]
    judged = say.plural(sum(judgement.counts.values()), "result")
    log.info("Judged %s against history: %s", judged, say.plural(len(new), "new finding"))
    for line in say.at_most(list(map(say.brief, say.worst_first(new)))):
        log.info("  %s", line)
    return judgement


@dataclass(frozen=True)
class _Warehouse:
    """The store that judging reads."""

    db: Connection
    night: Night
    own: Sequence[Run]  # the runs of the night's branch, unless that is the tracked one
    editor: Callable[[Finding], Commit | None]
    _runs: dict[str, list[Run]] = field(default_factory=dict)

    def runs(self, suite: str) -> list[Run]:
        if suite not in self._runs:
            own = [run for run in self.own if run.suite == suite]
            # What the tracked branch did after the branch's first run is no part of its history.
            first = own[0].night_id if own else self.night.night_id
            shared = queries.suite_runs(self.db, self.night.project, suite, first, self.night)
            self._runs[suite] = [*(run for run in shared if not (own and run.forked_from)), *own]
        return self._runs[suite]

    def dropped_runs(self, suite: str) -> list[Run]:
        return queries.orphaned_runs(self.db, self.night.project, suite, DROPPED_NIGHTS)

    def history(self, runs: Sequence[Run]) -> History:
        return queries.read_history(self.db, runs)

    def counts(self, columns: Mapping[str, int]) -> CountHistory:
        return queries.read_counts(self.db, columns, self.night.purpose == "backfill")


def _editors(config: Config, home: Home) -> Callable[[Finding], Commit | None]:
    @cache
    def edits(repository: str, good: str, bad: str) -> Edits:
        return Edits(Mirror.of(config, home, repository), good, bad)

    def editor(finding: Finding) -> Commit | None:
        name = config.suites[finding.series.suite].repository_name
        ends = (finding.last_good, finding.first_bad)
        good, bad = (each and each.pins.get(name) for each in ends)
        return edits(name, good, bad).editor(finding.series.case) if good and bad else None

    return editor


def _of_its_branch(
    db: Connection, config: Config, home: Home, night: Night
) -> tuple[list[Run], bool]:
    """The branch's runs up to the night's commit, oldest first, and whether it has later ones.

    Those that a rebase dropped, or that the tracked branch had before the fork, are left out.
    """
    if not (night.branch and night.forked_from):
        return [], False
    mirror, sha = Mirror.of(config, home), night.pins[MAIN]
    commits = [night.forked_from, *mirror.between(night.forked_from, sha)]
    position: dict[str | None, int] = {commit: n for n, commit in enumerate(commits)}
    runs = queries.branch_runs(db, night.project, night.branch)
    own = sorted(
        (run for run in runs if run.commit_sha in position),
        key=lambda run: (position[run.commit_sha], run.night_id == night.night_id),
    )
    tip = Branches(mirror).tips.get(night.branch)
    later = mirror.between(sha, tip.sha) if tip else {}
    return own, any(run.commit_sha in later for run in runs)


def _place(store: _Warehouse, is_behind: bool) -> judging.Place:
    db, night = store.db, store.night
    if night.branch:
        ref = night.commit_sha if is_behind else night.branch
        return judging.Place(at_head=False, ref=ref, branch=night.branch)
    if queries.at_head(db, night):
        return judging.Place(at_head=True)
    # A backfill of the tracked branch speaks for that branch.
    fills_in = night.purpose == "backfill" and not night.forked_from
    is_tracked = fills_in or night.commit_sha == night.branch_tip
    return judging.Place(at_head=False, ref=None if is_tracked else night.ref)


def _left_out(db: Connection, night: Night) -> Iterator[LeftOut]:
    yield from night.plan.left_out
    idle = {(each.worker, each.suite) for each in night.plan.left_out}
    for row in left_out_by_run(db, night.night_id):
        if (row["worker"], row["suite"]) not in idle:
            found = LeftOut(worker=row["worker"], suite=row["suite"], why=night.plan.why)
            yield with_note(replace(found, cases=tuple(row["cases"] or ())), row["note"] or "")


def _closed(
    config: Config, home: Home, night: Night, incidents: Collection[Incident], backlog: Backlog
) -> tuple[str, ...]:
    """The refs with open findings that are no branch, or were merged since their last night.

    A branch that is merged as a matter of routine, and measured after that, keeps its incidents.
    """
    refs = {each.ref for each in incidents if each.ref and each.state != State.RESOLVED}
    refs |= backlog.at_refs.keys()
    if not (refs and night.branch_tip):
        return tuple(sorted(refs))
    branches, tip = Branches(Mirror.of(config, home)), night.branch_tip
    last_nights = last_branch_nights(home, night.project)

    def was_merged(last: Night | None) -> bool:
        with suppress(GitError):  # A new mirror lacks the commits that a force-push dropped.
            if last and last.branch_tip:
                return branches.contains(last.branch_tip, last.pins[MAIN])
        return False

    def is_closed(ref: str) -> bool:
        if ref not in branches.tips:
            return True
        is_merged = branches.contains(tip, branches.tips[ref].sha)
        return is_merged and not was_merged(last_nights.get(ref))

    return tuple(sorted(filter(is_closed, refs)))


def _late_runs(store: _Warehouse, home: Home) -> set[str]:
    night = store.night
    nights = {night.night_id, *(night.backfill or ())}
    runs = store.own or [run for suite in night.suites for run in store.runs(suite)]
    return _never_judged(home, [run for run in runs if run.night_id not in nights])


def _never_judged(home: Home, runs: Sequence[Run]) -> set[str]:
    """The runs whose night was aborted, or had given them up before they arrived."""

    def concluded(night_id: str) -> bool:
        # The last night of a backfill is judged for those whose ids continue its own.
        ids = night_id, night_id.rpartition("-")[0] or night_id
        return any(outcome_path(home, each).exists() for each in ids)

    nights = {run.night_id for run in runs if run.night_id and run.source == PIPELINE}
    aborted = {night_id for night_id in nights if not concluded(night_id)}
    ids = {run.run_id for run in runs}
    return {r.run_id for r in runs if r.night_id in aborted or r.run_id + ABSENT_ENDING in ids}

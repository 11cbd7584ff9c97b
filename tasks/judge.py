"""The judge stage: a loaded night against the runs before it."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from nightbench.artifacts import judgement_path, outcome_path, plan_path
from nightbench.checks.judging import night as judging
from nightbench.config import Config
from nightbench.home import Home, load_readable, save
from nightbench.records.history import CountHistory, History
from nightbench.records.incidents import Backlog, Judgement
from nightbench.records.runs import ABSENT_ENDING, PIPELINE, Night, Run
from nightbench.report import wording as say
from nightbench.warehouse import queries, state
from nightbench.warehouse.store import Connection, reading

log = logging.getLogger(__name__)

# For so many nights, commits that a force-push dropped serve series that have no other baseline.
DROPPED_NIGHTS = 30


def judge(config: Config, home: Home, night: Night) -> Judgement:
    incidents = [each for each in state.read_incidents(home) if each.project == night.project]
    backlog = state.read_backlog(home, night.project)
    with reading(home) as db:
        store = _Warehouse(db, night)
        place = _place(store, home, backlog)
        judgement = replace(
            judging.judge(night, place, store, config.detection, incidents, backlog),
            counts=queries.status_counts(db, night.night_id),
            tainted=queries.tainted_count(db, night.night_id),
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
    _runs: dict[str, list[Run]] = field(default_factory=dict)

    def runs(self, suite: str) -> list[Run]:
        if suite not in self._runs:
            night = self.night
            self._runs[suite] = queries.suite_runs(self.db, night.project, suite, night.night_id)
        return self._runs[suite]

    def dropped_runs(self, suite: str) -> list[Run]:
        return queries.orphaned_runs(self.db, self.night.project, suite, DROPPED_NIGHTS)

    def history(self, runs: Sequence[Run]) -> History:
        return queries.read_history(self.db, runs)

    def counts(self, columns: Mapping[str, int]) -> CountHistory:
        return queries.read_counts(self.db, columns)


def _place(store: _Warehouse, home: Home, backlog: Backlog) -> judging.Place:
    db, night = store.db, store.night
    if queries.at_head(db, night.project, night.night_id):
        nights = {night.night_id, *(night.backfill or ())}
        suites = dict.fromkeys(suite for _, suite in night.assignments)
        earlier = [
            run for suite in suites for run in store.runs(suite) if run.night_id not in nights
        ]
        late = _never_judged(home, earlier) - set(backlog.late_runs)
        return judging.Place(at_head=True, late_runs=late)
    # A backfill of the tracked branch speaks for that branch.
    fills_in = night.purpose == "backfill" and queries.on_branch(db, night.night_id)
    is_tracked = fills_in or night.commit_sha == night.branch_tip
    return judging.Place(at_head=False, ref=None if is_tracked else night.ref)


def _never_judged(home: Home, runs: Sequence[Run]) -> set[str]:
    """The runs whose night was aborted, or had given them up before they arrived."""

    def concluded(night_id: str) -> bool:
        if outcome_path(home, night_id).exists():
            return True
        # The last night of a backfill is judged for them all.
        plans = load_readable(filter(Path.exists, [plan_path(home, night_id)]), Night)
        return any(outcome_path(home, plan.cases_of).exists() for plan in plans)

    nights = {run.night_id for run in runs if run.night_id and run.source == PIPELINE}
    aborted = {night_id for night_id in nights if not concluded(night_id)}
    ids = {run.run_id for run in runs}
    return {r.run_id for r in runs if r.night_id in aborted or r.run_id + ABSENT_ENDING in ids}

"""Judging a loaded night against the runs before it."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from pathlib import Path

import numpy as np

from nightbench.artifacts import judgement_path, outcome_path, plan_path
from nightbench.checks.failures import same_failure
from nightbench.checks.history import backfill, counts, verdict
from nightbench.checks.history.metrics import too_little_history
from nightbench.checks.history.statuses import failing_suite, suite_series
from nightbench.config import Config
from nightbench.home import Home, load_readable, save
from nightbench.records.findings import Finding, Point, Series
from nightbench.records.history import ABSENT, History
from nightbench.records.incidents import Incident, Judgement, State
from nightbench.records.results import UNKNOWN, WHOLE_SUITE
from nightbench.records.runs import PIPELINE, Night, Run
from nightbench.report import wording as say
from nightbench.warehouse import queries, state
from nightbench.warehouse.store import Connection, reading

log = logging.getLogger(__name__)

# An incident's id, and a finding's place in it.
Key = tuple[str, int]

# For so many nights, commits that a force-push dropped serve series that have no other baseline.
ORPHAN_NIGHTS = 30


def judge(config: Config, home: Home, night: Night) -> Judgement:
    incidents = [each for each in state.read_incidents(home) if each.project == night.project]
    silenced = {each.id for each in incidents if each.is_silenced}
    backlog = state.read_backlog(home, night.project)
    new_nights = {night.night_id, *(night.backfill or ())}
    findings: list[Finding] = []
    devices: dict[str, set[str]] = {}
    failed, unjudged, no_direction = [], 0, 0
    with reading(home) as db:
        suite_runs = {
            suite: queries.suite_runs(db, night.project, suite, night.night_id)
            for suite in dict.fromkeys(suite for _, suite in night.assignments)
        }
        at_head = queries.at_head(db, night.project, night.night_id)
        ref = None if at_head else _off_branch_ref(db, night)
        ancestry = [run for runs in suite_runs.values() for run in runs]
        tonights = {run.run_id for run in ancestry if run.night_id in new_nights}
        late = (
            _never_judged(home, ancestry) - tonights - set(backlog.late_runs) if at_head else set()
        )
        past = None if at_head else {run.run_id for run in ancestry}
        known = {
            (incident.id, n): finding
            for incident in incidents
            for n, finding in enumerate(incident.findings)
            if _applies(incident, finding, ref, past)
        }
        latest, shifts = dict(known), list(backlog.shifts if at_head else ())
        for suite, runs in suite_runs.items():
            # Where a run came back after it was given up, the real one counts.
            ours = sorted(
                (r for r in runs if r.night_id == night.night_id), key=lambda r: -len(r.run_id)
            )
            tonight = {run.worker: run for run in ours}
            failed += [f"{suite} on {worker}" for worker, run in tonight.items() if run.failure]
            for run in tonight.values():
                earlier = [
                    r for r in runs if r.worker == run.worker and r.night_id != night.night_id
                ]
                findings += _judge_suite([*earlier, run], latest)
            devices[suite] = {run.device for run in tonight.values()}
            orphans = (
                queries.orphaned_runs(db, night.project, suite, ORPHAN_NIGHTS) if at_head else []
            )
            for history in _histories(db, runs, orphans, devices[suite]):
                keys = [key for key, finding in known.items() if finding.series in history.rows]
                before_tonight = [known[key] for key in keys]
                first = min(
                    n for run, n in history.columns.items() if run in tonights or run in late
                )
                found = verdict.tonight(
                    history,
                    config.detection,
                    first,
                    known=before_tonight,
                    silenced={n for n, key in enumerate(keys) if key[0] in silenced},
                    watched=[each for each in shifts if each.series in history.rows],
                )
                start = _backfill_start(night, history)
                found = _completed(db, config, history, first, start, found, before_tonight)
                new = found.new
                if not at_head:
                    new = [replace(f, change=replace(f.change, overdue=False)) for f in new]
                findings += new
                if first == 0 and (before := _on_another_device(runs, history.runs[0])):
                    findings += verdict.without_baseline(history, first, Point.of(before))
                latest.update(zip(keys, found.known, strict=True))
                shifts = [each for each in shifts if each.series not in history.rows] + found.shifts
                unjudged += too_little_history(history)
                no_direction += int(
                    (np.isfinite(history.value[:, -1]) & ~history.has_direction).sum()
                )
        for key, finding in latest.items():
            if not finding.is_over and _is_retired(finding.series, night, devices):
                # Any night that gets this far answers the watchdog.
                retired = finding.series.suite != WHOLE_SUITE
                latest[key] = finding.over_at(Point(run_id=night.night_id), retired)
        updates: dict[str, dict[int, Finding]] = defaultdict(dict)
        for (incident, n), finding in latest.items():
            if finding != known[incident, n]:
                updates[incident][n] = finding
        judgement = Judgement(
            findings=tuple(findings),
            updates=updates,
            elsewhere=tuple(sorted({each.id for each in incidents} - {key[0] for key in known})),
            at_head=at_head,
            ref=ref,
            counts=queries.status_counts(db, night.night_id),
            tainted=queries.tainted_count(db, night.night_id),
            too_little_history=unjudged,
            no_direction=no_direction,
            failed_suites=tuple(failed),
            shifts=tuple(each for each in shifts if not _is_retired(each.series, night, devices)),
            late_runs=tuple(sorted(late)),
        )
    save(judgement_path(home, night.night_id), judgement)
    judged = say.plural(sum(judgement.counts.values()), "result")
    log.info("Judged %s against history: %s", judged, say.plural(len(findings), "new finding"))
    for line in say.at_most(list(map(say.brief, say.worst_first(findings)))):
        log.info("  %s", line)
    return judgement


def _completed(
    db: Connection,
    config: Config,
    history: History,
    first_new: int,
    backfill_start: int | None,
    found: verdict.Tonight,
    known: Sequence[Finding],
) -> verdict.Tonight:
    """With what a backfill and the counts add. `known` are its known findings as they were."""
    ids = {run.run_id for run in history.runs[max(first_new - counts.PAST_RUNS, 0) :]}
    ids |= {f.last_good.run_id for f in known if f.change.by_count and f.last_good}
    columns = {history.columns[each] for each in ids if each in history.columns}
    read = queries.read_counts(db, {run: n for run, n in history.columns.items() if n in columns})
    known = [
        old if not now.recovery.retired and counts.is_still_raised(history, read, old) else now
        for old, now in zip(known, found.known, strict=True)
    ]
    new, policy, fixed_too = found.new, config.detection, backfill_start is not None
    if backfill_start is not None:
        new = backfill.every_change(history, policy, backfill_start, new, known)
    new = counts.with_counts(history, read, policy, first_new, new, known, fixed_too)
    return replace(found, new=new, known=known)


def _backfill_start(night: Night, history: History) -> int | None:
    """The column of the first commit of a backfill's range. None for any other night."""
    starts = (n for n, run in enumerate(history.runs) if run.commit_sha in night.backfill_range)
    return next(starts, None)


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
    return {r.run_id for r in runs if r.night_id in aborted or f"{r.run_id}.absent" in ids}


def _histories(
    db: Connection, runs: Sequence[Run], orphans: Sequence[Run], devices: Set[str]
) -> Iterator[History]:
    """Each series is in one of them. Those that began on orphaned commits keep those runs."""
    for device in sorted(devices):
        ours, dropped = (queries.on_device(each, device) for each in (runs, orphans))
        parts = [queries.read_history(db, ours)]
        if dropped:
            whole = queries.read_history(db, _in_measured_order(ours, dropped))
            first = (whole.status != ABSENT).argmax(axis=1)
            orphaned = np.isin(first, [whole.columns[run.run_id] for run in dropped])
            begun = whole.only(orphaned)
            others = np.array([each not in begun.rows for each in parts[0].series], bool)
            parts = [parts[0].only(others), begun]
        yield from (history for history in parts if history.series)


def _in_measured_order(runs: Sequence[Run], orphans: Sequence[Run]) -> list[Run]:
    """`runs` keep their order, and each orphan goes before the first that was measured later."""
    merged = list(runs)
    times = {
        run.run_id: run.measured_at.timestamp() if run.measured_at else 0
        for run in (*runs, *orphans)
    }
    for orphan in sorted(orphans, key=lambda run: times[run.run_id]):
        later = (n for n, run in enumerate(merged) if times[run.run_id] > times[orphan.run_id])
        merged.insert(next(later, len(merged) - 1), orphan)
    return merged


def _on_another_device(runs: Sequence[Run], first: Run) -> Run | None:
    """The worker's last whole run before the first on its present device."""
    earlier = runs[: runs.index(first)] if first in runs else ()
    return next((r for r in reversed(earlier) if r.worker == first.worker and not r.failure), None)


def _off_branch_ref(db: Connection, night: Night) -> str | None:
    """For a night that is not at the head. A backfill of the tracked branch speaks for that."""
    fills_in = night.purpose == "backfill" and queries.on_branch(db, night.night_id)
    return None if fills_in or night.commit_sha == night.branch_tip else night.ref


def _applies(incident: Incident, finding: Finding, ref: str | None, past: Set[str] | None) -> bool:
    """Whether a night has to know of it. Short of the head, it has only the runs in its `past`."""
    if incident.ref:
        return incident.ref == ref and incident.state != State.RESOLVED
    return past is None or finding.first_bad.run_id in past


def _judge_suite(runs: Sequence[Run], known: dict[Key, Finding]) -> list[Finding]:
    """A new failure of a suite on one worker. Marks those in `known` that are over."""
    run, failure = runs[-1], failing_suite(runs)
    assert run.worker
    ours = suite_series(run.suite, run.worker)
    active = {key: f for key, f in known.items() if f.series == ours and not f.is_over}
    if failure is None:
        known |= {key: f.over_at(Point.of(run)) for key, f in active.items()}
        return []
    return [] if any(same_failure(each, failure) for each in active.values()) else [failure]


def _is_retired(series: Series, night: Night, devices: Mapping[str, set[str]]) -> bool:
    """Whether the config no longer measures it. A failed run may not have named its device."""
    if series.whole_suite:
        return (series.backend, series.suite) not in night.assignments
    return not {series.device, UNKNOWN} & devices.get(series.suite, set())

"""Judging a loaded night against the runs before it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

from nightbench.checks import verdict
from nightbench.checks.correctness import failing_suite, suite_series
from nightbench.checks.latency import too_little_history
from nightbench.config import Config
from nightbench.home import Home, save
from nightbench.records.findings import Finding, Point, Series
from nightbench.records.incidents import Incident, Judgement, State
from nightbench.records.results import UNKNOWN, WHOLE_SUITE
from nightbench.records.runs import Night, Run
from nightbench.tasks.papers import judgement_path
from nightbench.warehouse import queries, state
from nightbench.warehouse.store import Connection, reading

# An incident's id, and a finding's place in it.
Key = tuple[str, int]


def judge(config: Config, home: Home, night: Night) -> Judgement:
    incidents = [each for each in state.read_incidents(home) if each.project == night.project]
    new_nights = {night.night_id, *(night.backfill or ())}
    findings: list[Finding] = []
    devices: dict[str, set[str]] = {}
    failed, unjudged = [], 0
    with reading(home) as db:
        suite_runs = {
            suite: queries.suite_runs(db, night.project, suite, night.night_id)
            for suite in dict.fromkeys(suite for _, suite in night.assignments)
        }
        at_head = queries.at_head(db, night.project, night.night_id)
        ref = None if at_head else _ref_aside(db, night)
        ancestry = {run.run_id for runs in suite_runs.values() for run in runs}
        told = {
            (incident.id, n): finding
            for incident in incidents
            for n, finding in enumerate(incident.findings)
            if _bears(incident, finding, ref, None if at_head else ancestry)
        }
        latest = dict(told)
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
            for device in sorted(devices[suite]):
                history = queries.history(db, queries.on_device(runs, device))
                if not history.series:
                    continue
                keys = [key for key, finding in told.items() if finding.series in history.rows]
                first = next(n for n, run in enumerate(history.runs) if run.night_id in new_nights)
                news, known = verdict.tonight(
                    history, config.detection, [told[k] for k in keys], first
                )
                findings += news
                latest.update(zip(keys, known, strict=True))
                unjudged += too_little_history(history)
        for key, finding in latest.items():
            if not finding.returned and _is_retired(finding.series, night, devices):
                # Any night that gets this far answers the watchdog.
                retired = finding.series.suite != WHOLE_SUITE
                latest[key] = replace(
                    finding, returned=Point(run_id=night.night_id), retired=retired
                )
        updates: dict[str, dict[int, Finding]] = defaultdict(dict)
        for (incident, n), finding in latest.items():
            if finding != told[incident, n]:
                updates[incident][n] = finding
        judgement = Judgement(
            findings=tuple(findings),
            updates=updates,
            elsewhere=tuple(sorted({each.id for each in incidents} - {key[0] for key in told})),
            at_head=at_head,
            ref=ref,
            counts=queries.status_counts(db, night.night_id),
            tainted=queries.tainted_count(db, night.night_id),
            too_little_history=unjudged,
            failed_suites=tuple(failed),
        )
    save(judgement_path(home, night.night_id), judgement)
    return judgement


def _ref_aside(db: Connection, night: Night) -> str | None:
    """For a night that is not at the head. A backfill of the tracked branch speaks for that."""
    fills_in = night.purpose == "backfill" and queries.on_branch(db, night.night_id)
    return None if fills_in or night.commit_sha == night.branch_tip else night.ref


def _bears(incident: Incident, finding: Finding, ref: str | None, past: Set[str] | None) -> bool:
    """Whether a night has to know of it. Short of the head, it has only the runs in its `past`."""
    if incident.ref:
        return incident.ref == ref and incident.state != State.RESOLVED
    return past is None or finding.first_bad.run_id in past


def _judge_suite(runs: Sequence[Run], told: dict[Key, Finding]) -> list[Finding]:
    """A new failure of a suite on one worker. Marks those in `told` that are over."""
    run, failure = runs[-1], failing_suite(runs)
    assert run.worker
    ours = suite_series(run.suite, run.worker)
    standing = {key: f for key, f in told.items() if f.series == ours and not f.returned}
    if failure is None:
        told |= {key: replace(f, returned=Point.of(run)) for key, f in standing.items()}
        return []
    return [] if any(finding.kind == failure.kind for finding in standing.values()) else [failure]


def _is_retired(series: Series, night: Night, devices: Mapping[str, set[str]]) -> bool:
    """Whether the config no longer measures it. A failed run may not have named its device."""
    if series.whole_suite:
        return (series.backend, series.suite) not in night.assignments
    return not {series.device, UNKNOWN} & devices.get(series.suite, set())

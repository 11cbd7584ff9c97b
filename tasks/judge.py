"""Judging a loaded night against the runs before it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from nightbench.checks import verdict
from nightbench.checks.correctness import failing_suite, suite_series
from nightbench.checks.latency import too_little_history
from nightbench.config import Config
from nightbench.home import Home, save
from nightbench.records.findings import Finding, Point, Series
from nightbench.records.incidents import Judgement
from nightbench.records.results import UNKNOWN, WHOLE_SUITE
from nightbench.records.runs import Night, Run
from nightbench.tasks.papers import judgement_path
from nightbench.warehouse import queries, state
from nightbench.warehouse.store import reading

# An incident's id, and a finding's place in it.
Key = tuple[str, int]


def judge(config: Config, home: Home, night: Night) -> Judgement:
    told = {
        (incident.id, n): finding
        for incident in state.read_incidents(home)
        if incident.project == night.project
        for n, finding in enumerate(incident.findings)
    }
    latest = dict(told)
    new_nights = {night.night_id, *(night.backfill or ())}
    findings: list[Finding] = []
    ancestry: set[str] = set()
    devices: dict[str, set[str]] = {}
    failed, unjudged = [], 0
    with reading(home) as db:
        for suite in dict.fromkeys(suite for _, suite in night.assignments):
            runs = queries.suite_runs(db, night.project, suite, night.night_id)
            ancestry |= {run.run_id for run in runs}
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
        at_head = queries.at_head(db, night.project, night.night_id)
        here = {key[0] for key, finding in told.items() if finding.first_bad.run_id in ancestry}
        judgement = Judgement(
            findings=tuple(findings),
            updates=updates,
            elsewhere=() if at_head else tuple(sorted({incident for incident, _ in told} - here)),
            at_head=at_head,
            counts=queries.status_counts(db, night.night_id),
            tainted=queries.tainted_count(db, night.night_id),
            too_little_history=unjudged,
            failed_suites=tuple(failed),
        )
    save(judgement_path(home, night.night_id), judgement)
    return judgement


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

"""One night of a whole project: which runs it is judged by, and which findings it speaks for."""

from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Protocol

import numpy as np

from nightbench.checks.failures import same_failure
from nightbench.checks.history import counts, testing
from nightbench.checks.history.metrics import too_little_history
from nightbench.checks.history.new_series import unversioned
from nightbench.checks.history.statuses import failing_suite, suite_series
from nightbench.checks.incidents.recovery import is_recovering
from nightbench.checks.incidents.states import Event, ended
from nightbench.checks.investigation.planner import has_work
from nightbench.checks.judging.environments import finished, passing, with_spared
from nightbench.checks.judging.suite import SuiteJudge, identified
from nightbench.config import Detection
from nightbench.records.findings import Finding, Loss, Origin, Series
from nightbench.records.history import ABSENT, CountHistory, History, on_device
from nightbench.records.incidents import Backlog, DroppedTest, Incident, Judgement, State
from nightbench.records.results import UNKNOWN, WHOLE_SUITE
from nightbench.records.runs import SUITE_FILE, Cause, Commit, Night, Point, Run
from nightbench.records.testing import function_of


class Store(Protocol):
    """The stored runs of the night's project."""

    def runs(self, suite: str) -> list[Run]:
        """Those of the night's branch up to its commit, and its own. Oldest first.

        For another branch or commit, they begin with those of the tracked branch up to the fork.
        """

    def dropped_runs(self, suite: str) -> list[Run]:
        """The recent ones whose commits have left the tracked branch."""

    def history(self, runs: Sequence[Run]) -> History: ...

    def counts(self, columns: Mapping[str, int]) -> CountHistory:
        """Of these runs, each given by its id with its column."""

    def editor(self, finding: Finding) -> Commit | None:
        """The commit that has edited its test since the last good run, if any has."""


@dataclass(frozen=True, kw_only=True)
class Place:
    """Where a night stands in its project's history."""

    at_head: bool
    ref: str | None = None  # as in a judgement
    branch: str | None = None  # as in its night
    # Runs of earlier nights that were never judged.
    late_runs: Set[str] = frozenset()

    @property
    def is_latest(self) -> bool:
        """Whether no later commit of its branch, the tracked one or another, was measured."""
        return self.at_head or (self.branch is not None and self.ref == self.branch)


def judge(
    night: Night,
    place: Place,
    store: Store,
    detection: Detection,
    incidents: Sequence[Incident],
    backlog: Backlog,
) -> Judgement:
    suite_runs = {suite: store.runs(suite) for suite in night.suites}
    past = {run.run_id for runs in suite_runs.values() for run in runs}
    reported = {f.id: f for i in incidents for f in i.findings if _applies(i, f, place, past)}
    watched = backlog.watched if place.at_head else backlog.at_refs.get(place.ref or "", ())
    findings = reported | {each.id: each for each in watched}
    silenced = {f.id for each in incidents if each.is_silenced for f in each.findings}
    devices: dict[str, set[str]] = {}
    all_series: list[Series] = []
    sound: list[Series] = []
    dropped_tests: list[DroppedTest] = []
    failed, unjudged, no_direction, recovering = [], 0, 0, set[str]()
    for suite, runs in suite_runs.items():
        if not (tonight := _tonight(night, place, runs)):
            continue
        devices[suite] = {run.device for run in tonight.values()}
        sound += finished(tonight.values())
        for worker, run in tonight.items():
            failed += [f"{suite} on {worker}"] if run.failure else []
            earlier = [r for r in runs if r.worker == worker and r.night_id != run.night_id]
            findings |= {f.id: f for f in _of_whole_suite([*earlier, run], findings.values())}
        dropped = store.dropped_runs(suite) if place.at_head else []
        for history in _histories(store, runs, dropped, devices[suite]):
            if not (new := _new_runs(night, place, runs) & history.columns.keys()):
                continue
            if place.branch and not (history := _of_its_benchmarks(history)).series:
                continue
            known = [each for each in findings.values() if each.series in history.rows]
            suite_judge = _suite_judge(night, new, store, detection, history, runs, known)
            judged = replace(suite_judge, silenced=silenced).judged(known)
            meant = _meant(history, store, [each for each in judged if each.id not in findings])
            findings |= {f.id: f for f in judged if f.id not in meant}
            dropped_tests += meant.values()
            recovering |= {f.id for f in known if is_recovering(history, findings[f.id])}
            all_series += history.series
            sound += passing(history)
            unjudged += too_little_history(history)
            no_direction += int((np.isfinite(history.value[:, -1]) & ~history.has_direction).sum())
    findings |= {f.id: f for f in with_spared(findings.values(), sound)}
    for finding in list(findings.values()):
        if _is_unmeasured(finding.series, night, devices):
            # Any night that gets this far answers the watchdog.
            event = Event.RECOVERED if finding.series.suite == WHOLE_SUITE else Event.UNTRACKED
            findings[finding.id] = ended(finding, event, Point(run_id=night.night_id))
    # Short of the head, a night changes only the incidents of its own ref.
    others = (i for i in incidents if not (place.at_head or (i.ref and i.ref == place.ref)))
    theirs = {f.id for incident in others for f in incident.findings}
    ours_to_change = [
        each
        for each in findings.values()
        if each.id not in theirs and (each != reported.get(each.id) or has_work(each))
    ]
    is_whole = not (night.plan.left_out or any(w.portion.without for w in night.plan.works))
    return Judgement(
        findings=tuple(ours_to_change),
        workers=tuple(sorted({f.worker for f in ours_to_change if f.worker and has_work(f)})),
        absent=tuple(
            each.id
            for each in incidents
            if each.is_active
            and all(f.id not in reported or findings[f.id].is_over for f in each.findings)
        ),
        dropped_tests=tuple(dropped_tests),
        at_head=place.at_head,
        ref=place.ref,
        is_branch=place.is_latest and not place.at_head,
        recovering=bool(recovering - theirs),
        too_little_history=unjudged,
        no_direction=no_direction,
        idle_limits=() if failed or not is_whole else detection.idle_limits(all_series),
        failed_suites=tuple(failed),
        late_runs=tuple(sorted(place.late_runs)),
    )


def _meant(history: History, store: Store, new: Sequence[Finding]) -> dict[str, DroppedTest]:
    """By id, the tests that are skipped or gone through an edit, and so are only listed."""
    found, renamed = {}, cache(partial(testing.functions_with_newcomers, history))
    for finding in (each for each in new if each.is_dropped_test):
        commit, sha = store.editor(finding), finding.first_bad.commit_sha
        is_gone, first = finding.failure.loss == Loss.VANISHED, history.column(finding.first_bad)
        is_renamed = is_gone and function_of(finding.series.case) in renamed(first)
        if commit or is_renamed or finding.context.suite_changed:
            commit = commit or (Commit(sha=sha) if sha else None)
            reason = "gone" if is_gone else finding.failure.detail
            found[finding.id] = DroppedTest(series=finding.series, reason=reason, commit=commit)
    return found


def _new_runs(night: Night, place: Place, runs: Sequence[Run]) -> Set[str]:
    """The ids of those that no night has judged."""
    nights = {night.night_id, *(night.backfill or ())}
    return {run.run_id for run in runs if run.night_id in nights or run.run_id in place.late_runs}


def _tonight(night: Night, place: Place, runs: Sequence[Run]) -> dict[str | None, Run]:
    """The night's run on each worker. If only earlier commits have new runs, the latest one."""
    new = _new_runs(night, place, runs)
    workers = {run.worker for run in runs if run.run_id in new}
    # Where a run came back after it was given up, the real one counts.
    ours = sorted((r for r in runs if r.night_id == night.night_id), key=lambda r: -len(r.run_id))
    return {run.worker: run for run in ours or runs if run.worker in workers}


def _applies(incident: Incident, finding: Finding, place: Place, past: Set[str]) -> bool:
    """Whether a night has to know of it. Short of the head, it has only the runs in its `past`."""
    if incident.ref and incident.ref == place.ref and incident.state != State.RESOLVED:
        return True
    is_in_its_past = place.at_head or finding.first_bad.run_id in past
    return incident.ref in (None, place.branch) and is_in_its_past


def _of_its_benchmarks(history: History) -> History:
    """A branch's history without the cases that only the tracked branch's benchmarks have.

    A backfill runs today's benchmarks on the commits before the fork. The branch never had those.
    """
    first = next((n for n, run in enumerate(history.runs) if run.forked_from), 0)
    files = [
        {key: digest for key, digest in run.environment.items() if key.startswith(SUITE_FILE)}
        for run in (history.runs[first - 1], history.runs[first])
    ]
    if first == 0 or files[0] == files[1]:
        return history
    rows = np.flatnonzero((history.status[:, first:] != ABSENT).any(axis=1))
    cases = {unversioned(history.series[row]) for row in rows.tolist()}
    return history.only(np.array([unversioned(each) in cases for each in history.series], bool))


def _suite_judge(
    night: Night,
    new: Set[str],
    store: Store,
    detection: Detection,
    history: History,
    runs: Sequence[Run],
    known: Sequence[Finding],
) -> SuiteJudge:
    first_new = min(history.columns[run_id] for run_id in new)
    wanted = set(range(first_new - counts.PAST_RUNS, len(history.runs)))
    wanted |= {history.column(each.last_good) for each in known if each.origin == Origin.COUNT}
    in_range = (n for n, run in enumerate(history.runs) if run.commit_sha in night.backfill_range)
    return SuiteJudge(
        history,
        detection,
        first_new,
        store.counts({run_id: n for run_id, n in history.columns.items() if n in wanted}),
        backfill_start=next(in_range, None),
        backfill_commits=len(night.backfill_range),
        elsewhere=_on_another_device(runs, history.runs[0]) if first_new == 0 else None,
    )


def _on_another_device(runs: Sequence[Run], first: Run) -> Point | None:
    """The worker's last whole run before the first on its present device."""
    earlier = runs[: runs.index(first)] if first in runs else ()
    whole = (run for run in reversed(earlier) if run.worker == first.worker and not run.failure)
    return next(map(Point.of, whole), None)


def _histories(
    store: Store, runs: Sequence[Run], dropped_runs: Sequence[Run], devices: Set[str]
) -> Iterator[History]:
    """Each series is in one of them. Those that began on dropped commits keep those runs."""
    for device in sorted(devices):
        ours, dropped = (on_device(each, device) for each in (runs, dropped_runs))
        parts = [store.history(ours)]
        if dropped:
            whole = store.history(_in_measured_order(ours, dropped))
            first = (whole.status != ABSENT).argmax(axis=1)
            is_dropped = np.isin(first, [whole.columns[run.run_id] for run in dropped])
            cases = {unversioned(whole.series[row]) for row in np.flatnonzero(is_dropped).tolist()}
            begun = whole.only(
                np.array([unversioned(each) in cases for each in whole.series], bool)
            )
            others = np.array([each not in begun.rows for each in parts[0].series], bool)
            parts = [parts[0].only(others), begun]
        yield from (testing.with_holders_spread(each) for each in parts if each.series)


def _in_measured_order(runs: Sequence[Run], dropped: Sequence[Run]) -> list[Run]:
    """`runs` keep their order, and each dropped one goes before the first that came later."""

    def time(run: Run) -> float:
        return run.measured_at.timestamp() if run.measured_at else 0

    merged = list(runs)
    for orphan in sorted(dropped, key=time):
        later = (n for n, run in enumerate(merged) if time(run) > time(orphan))
        merged.insert(next(later, len(merged) - 1), orphan)
    return merged


def _of_whole_suite(runs: Sequence[Run], known: Collection[Finding]) -> list[Finding]:
    """A new failure of a suite on one worker, or the known ones if it has run again."""
    run, failure = runs[-1], failing_suite(runs)
    series = suite_series(run.suite, run.worker or UNKNOWN)
    active = [each for each in known if each.series == series and not each.is_over]
    if failure is None:
        if run.partial:  # It may have stopped short of a failure, but not of the build.
            active = [
                f for f in active if Cause.of(f.failure.detail) in (Cause.BUILD, Cause.MISSING)
            ]
        return [ended(each, Event.RECOVERED, Point.of(run)) for each in active]
    if any(same_failure(each.failure, failure.failure) for each in active):
        return []
    return [identified(failure, run.night_id or "")]


def _is_unmeasured(series: Series, night: Night, devices: Mapping[str, set[str]]) -> bool:
    """Whether the config no longer measures it. A failed run may not have named its device."""
    if any(each.suite == series.suite for each in night.plan.left_out):
        return False
    if series.whole_suite:
        return (series.backend, series.suite) not in night.assignments
    return not {series.device, UNKNOWN} & devices.get(series.suite, set())

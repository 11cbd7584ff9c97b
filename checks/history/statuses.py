"""Cases and suites that are wrong, failing, flaky or gone, and since when."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from nightbench.checks.failures import identity, signature
from nightbench.checks.history.context import between
from nightbench.config import Detection
from nightbench.records.findings import (
    Failure,
    Finding,
    Investigation,
    Loss,
    Origin,
    Series,
    Strength,
)
from nightbench.records.history import ABSENT, CODE, History
from nightbench.records.kinds import Kind
from nightbench.records.metrics import Metric
from nightbench.records.results import LARGEST, PASSES, UNKNOWN, WHOLE_SUITE, Status
from nightbench.records.runs import PIPELINE, Cause, Point, Run

Statuses = NDArray[np.int8]

VANISHED, TAINTED, UNTIMED, BEYOND_LIMIT = range(len(CODE), len(CODE) + 4)
LOSSES = {VANISHED: Loss.VANISHED, TAINTED: Loss.TAINTED, UNTIMED: Loss.UNTIMED}
GOOD = tuple(CODE[status] for status in PASSES)
KINDS = {
    CODE[Status.INCORRECT]: Kind.INCORRECT,
    CODE[Status.ERROR]: Kind.ERROR,
    CODE[Status.MISSING]: Kind.MISSING,
    CODE[Status.UNSUPPORTED]: Kind.UNSUPPORTED,
    BEYOND_LIMIT: Kind.LIMIT,
    **dict.fromkeys(LOSSES, Kind.MISSING),
}
# A case is intermittent when, within so many runs, it fails again after it both failed and passed
# at one commit. A flaky case has recovered after as many good runs in a row.
FLAKY_RUNS = 10
# A flaky case that fails so many runs in a row is broken.
BROKEN_RUNS = 4
# Other tools' histories have gaps. There, a steady case is gone after so many runs without it.
GONE_RUNS = 7
# A series that is tainted so many runs in a row is no longer being watched.
TAINTED_RUNS = 3


def statuses(history: History, detection: Detection) -> Statuses:
    """Those that the runs gave, and those that only their history or the config can give."""
    ours = np.array([run.source == PIPELINE for run in history.runs])
    finished = np.array([not run.failure for run in history.runs])
    # What a failed suite did not get to is part of that one failure.
    given = np.where((history.status == CODE[Status.MISSING]) & ~finished, ABSENT, history.status)
    present = given != ABSENT
    expected = np.logical_or.accumulate(present & ours, axis=1) & ours & finished
    expected |= _lost_while_failing(history, present)
    if present.shape[1] >= 3 * GONE_RUNS and not ours.all():
        gappy = np.flatnonzero(~present.all(axis=1))
        windows = np.lib.stride_tricks.sliding_window_view(present[gappy], 3 * GONE_RUNS, axis=1)
        gone = windows[..., :-GONE_RUNS].all(axis=2) & ~windows[..., -GONE_RUNS:].any(axis=2)
        expected[gappy, -gone.shape[1] :] |= gone & ~ours[-gone.shape[1] :]
    expected &= ~history.left_out
    expected &= np.logical_or.accumulate(np.isin(history.status, GOOD), axis=1)
    # An edited case goes on under a new version: the old one has not vanished.
    versions = defaultdict(list)
    for row, series in enumerate(history.series):
        versions[series.cell, series.unit].append(row)
    for rows in (rows for rows in versions.values() if len(rows) > 1):
        for row in rows:
            others = present[[other for other in rows if other != row]].any(axis=0)
            last = np.flatnonzero(history.status[row] != ABSENT)[-1]
            expected[row] &= ~others & ~others[last:].any()
    status = np.where(expected & ~present, np.int8(VANISHED), given).astype(np.int8)
    tainted = (history.status == CODE[Status.OK]) & np.isnan(history.value) & ours
    for row in np.flatnonzero(tainted.any(axis=1)).tolist():
        in_a_row = np.convolve(tainted[row], np.ones(TAINTED_RUNS))[: len(ours)]
        status[row, in_a_row == TAINTED_RUNS] = TAINTED
    verified = (history.status == CODE[Status.VERIFIED_ONLY]) & ours
    for rows in versions.values() if verified.any() and CODE[Status.OK] in history.status else ():
        timed = np.logical_or.accumulate((history.status[rows] == CODE[Status.OK]).any(axis=0))
        status[rows] = np.where(verified[rows] & timed, UNTIMED, status[rows])
    for row, series in enumerate(history.series if detection.overrides else ()):
        low, high = detection.limits(series)
        status[row, (history.value[row] < low) | (history.value[row] > high)] = BEYOND_LIMIT
    return status


def _lost_while_failing(history: History, present: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """A suite that keeps failing in one way owes the cases that it gave when that began."""
    lost = np.zeros_like(present)
    for failure, streak in groupby(enumerate(history.runs), lambda run: signature(run[1].failure)):
        first, *later = (column for column, _ in streak)
        for column in later if failure else ():
            gone = present[:, first] & ~present[:, column]
            # How far a suite gets before its time limit varies from night to night.
            if Cause.of(failure) != Cause.TIMEOUT or 2 * gone.sum() >= present[:, first].sum():
                lost[:, column] = gone
    return lost


def failures(
    history: History, detection: Detection, status: Statuses, since: int = 0
) -> list[Finding]:
    """Each time that a series went bad, unless it had recovered by the column `since`."""
    rows = np.flatnonzero(np.isin(status[:, since:], list(KINDS)).any(axis=1)).tolist()
    return [f for row in rows for f in _of_series(history, detection, row, status[row], since)]


def _of_series(
    history: History, detection: Detection, row: int, status: Statuses, since: int
) -> Iterator[Finding]:
    columns = np.flatnonzero(status != ABSENT)
    seen = status[columns]
    good = np.isin(seen, GOOD)
    starts = np.flatnonzero(np.diff(seen, prepend=ABSENT))
    for start, end in zip(starts.tolist(), [*starts[1:].tolist(), len(seen)], strict=True):
        if good[start] or columns[end - 1] < since:
            continue
        earlier = np.flatnonzero(good[:start])
        if seen[start] == CODE[Status.UNSUPPORTED] and not earlier.size:
            continue  # what never was supported is no finding
        first = columns[start]
        if seen[start] == VANISHED and history.runs[first].source != PIPELINE:
            first = columns[start - 1] + 1
        finding = Finding(
            kind=KINDS[seen[start]],
            origin=Origin.FAILURE,
            strength=Strength.PERSISTENT if end - start >= BROKEN_RUNS else Strength.LARGE,
            series=history.series[row],
            first_bad=history.point(first),
            last_good=history.point(columns[earlier[-1]]) if earlier.size else None,
            detected=history.point(columns[start]),
            returned=history.point(columns[end]) if end < len(seen) else None,
            runs=end - start,
            failure=_failure(history, detection, row, columns[end - 1], seen[start]),
        )
        recent = slice(max(start - FLAKY_RUNS, 0), start + 1)
        comes_and_goes = _is_intermittent(history, columns[recent], seen[recent])
        yield as_intermittent(finding) if comes_and_goes else finding


def _failure(history: History, detection: Detection, row: int, column: int, code: int) -> Failure:
    reason, ratio = history.reasons[row], history.metrics[Metric.ERROR_RATIO][row, column]
    if code == BEYOND_LIMIT:
        return Failure(
            detail=detection.broken_limit(history.series[row], history.value[row, column])
        )
    details = {
        VANISHED: "is no longer in the suite",
        UNTIMED: f"is no longer timed: {reason}".strip(": "),
        TAINTED: f"tainted in {TAINTED_RUNS} runs in a row: {reason}",
    }
    return Failure(
        detail=details.get(code, reason),
        loss=LOSSES.get(code),
        error_ratio=None if np.isnan(ratio) else min(float(ratio), LARGEST),
    )


def as_intermittent(finding: Finding) -> Finding:
    """One more failure of a case that comes and goes says little, until it repeats."""
    strength = Strength.ONE_RUN if finding.runs == 1 else finding.strength
    return replace(finding, strength=strength, failure=replace(finding.failure, intermittent=True))


def as_changed(history: History, finding: Finding) -> Finding:
    """A failure that has, in the latest run, taken the place of another of its kind."""
    return replace(
        finding,
        origin=Origin.CHANGED_FAILURE,
        strength=Strength.LARGE,
        last_good=history.point(max(len(history.runs) - 2, 0)),
        first_bad=history.point(-1),
        detected=history.point(-1),
        runs=1,
        failure=replace(finding.failure, intermittent=False),
    )


def _is_intermittent(history: History, columns: NDArray[np.intp], seen: Statuses) -> bool:
    """Whether the last run repeats a failure that came or went with no change of code."""
    if KINDS[seen[-1]] not in (Kind.INCORRECT, Kind.ERROR, Kind.LIMIT) or seen[-1] not in seen[:-1]:
        return False
    failed, passed = (
        {(history.runs[column].commit_sha, *history.runs[column].pins.values()) for column in some}
        for some in (columns[seen == seen[-1]], columns[np.isin(seen, GOOD)])
    )
    return bool(failed & passed)


def steady_from(status: Statuses, column: int, runs: int = FLAKY_RUNS) -> int | None:
    """Where, after a column, a series first passed so many runs in a row."""
    columns = column + np.flatnonzero(status[column:] != ABSENT)
    passes = np.convolve(np.isin(status[columns], GOOD), np.ones(runs), "full")
    steady = np.flatnonzero(passes == runs)
    return int(columns[steady[0] - runs + 1]) if steady.size else None


def suite_series(suite: str, worker: str) -> Series:
    """Stands for a whole suite on one worker, whose device a failed run may never have named."""
    return Series(suite=suite, device=UNKNOWN, case=WHOLE_SUITE, backend=worker)


def failing_suite(runs: Sequence[Run]) -> Finding | None:
    """`runs` are those of one suite on one worker, oldest first."""
    latest = runs[-1]
    if not latest.failure:
        return None
    ours = identity(latest.failure)
    is_absent = latest.is_absent
    # A night on which the worker did not answer says nothing of the commit.
    if not is_absent:
        runs = [run for run in runs if not run.is_absent]
    good = max((n for n, run in enumerate(runs) if identity(run.failure) != ours), default=-1)
    finding = Finding(
        kind=Kind.MISSING if Cause.of(latest.failure) == Cause.MISSING else Kind.ERROR,
        origin=Origin.FAILURE,
        strength=Strength.LARGE,
        series=suite_series(latest.suite, latest.worker or UNKNOWN),
        first_bad=Point.of(runs[good + 1]),
        detected=Point.of(latest),
        worker=latest.worker,
        failure=Failure(detail=latest.failure),
    )
    if good < 0:
        return finding
    span = Point.of(runs[good]), finding.first_bad
    return replace(
        finding,
        origin=Origin.CHANGED_FAILURE if runs[good].failure else Origin.FAILURE,
        last_good=span[0],
        context=between(runs[good], runs[good + 1]),
        investigation=Investigation(spans=() if is_absent else (span,)),
    )

"""Cases and suites that are wrong, failing, flaky or gone, and since when."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from nightbench.records.findings import Finding, Kind, Point, Series
from nightbench.records.history import ABSENT, CODE, History
from nightbench.records.results import PASSES, UNKNOWN, WHOLE_SUITE, Status
from nightbench.records.runs import PIPELINE, Run

Statuses = NDArray[np.int8]

VANISHED, DISTURBED = len(CODE), len(CODE) + 1
GOOD = tuple(CODE[status] for status in PASSES)
KINDS = {
    CODE[Status.INCORRECT]: Kind.INCORRECT,
    CODE[Status.ERROR]: Kind.ERROR,
    CODE[Status.MISSING]: Kind.MISSING,
    CODE[Status.UNSUPPORTED]: Kind.UNSUPPORTED,
    VANISHED: Kind.MISSING,
    DISTURBED: Kind.MISSING,
}
# A case is flaky when it starts failing for the third time within so many runs, or for the second
# with no change of code. It stops being so after as many good runs in a row.
FLAKY_RUNS = 10
# A flaky case that fails so many runs in a row is broken.
BROKEN_RUNS = 4
# Other tools' histories have gaps. There, a steady case is gone after so many runs without it.
GONE_RUNS = 7
# A series that is tainted so many runs in a row is no longer being watched.
DISTURBED_RUNS = 3


def statuses(history: History) -> Statuses:
    """With VANISHED where a case that used to be measured is absent from a suite that finished."""
    present = history.status != ABSENT
    ours = np.array([run.source == PIPELINE for run in history.runs])
    finished = np.array([not run.failure for run in history.runs])
    expected = np.logical_or.accumulate(present & ours, axis=1) & ours & finished
    if present.shape[1] >= 3 * GONE_RUNS and not ours.all():
        gappy = np.flatnonzero(~present.all(axis=1))
        windows = np.lib.stride_tricks.sliding_window_view(present[gappy], 3 * GONE_RUNS, axis=1)
        gone = windows[..., :-GONE_RUNS].all(axis=2) & ~windows[..., -GONE_RUNS:].any(axis=2)
        expected[gappy, -gone.shape[1] :] |= gone & ~ours[-gone.shape[1] :]
    expected &= np.logical_or.accumulate(np.isin(history.status, GOOD), axis=1)
    # An edited case goes on under a new version: the old one has not vanished.
    versions = defaultdict(list)
    for row, series in enumerate(history.series):
        versions[series.cell, series.unit].append(row)
    for rows in (rows for rows in versions.values() if len(rows) > 1):
        for row in rows:
            others = present[[other for other in rows if other != row]].any(axis=0)
            last = np.flatnonzero(present[row])[-1]
            expected[row] &= ~others & ~others[last:].any()
    status = np.where(expected & ~present, VANISHED, history.status).astype(np.int8)
    tainted = (history.status == CODE[Status.OK]) & np.isnan(history.value) & ours
    for row in np.flatnonzero(tainted.any(axis=1)).tolist():
        in_a_row = np.convolve(tainted[row], np.ones(DISTURBED_RUNS))[: len(ours)]
        status[row, in_a_row == DISTURBED_RUNS] = DISTURBED
    return status


def failures(history: History, status: Statuses) -> list[Finding]:
    """Each time that a series went bad. One that is over says where, in `returned`."""
    rows = np.flatnonzero(np.isin(status, list(KINDS)).any(axis=1)).tolist()
    return [finding for row in rows for finding in _of_series(history, row, status[row])]


def _of_series(history: History, row: int, status: Statuses) -> Iterator[Finding]:
    columns = np.flatnonzero(status != ABSENT)
    seen = status[columns]
    good = np.isin(seen, GOOD)
    starts = np.flatnonzero(np.diff(seen, prepend=ABSENT))
    relapses: list[int] = []
    flaky_until = -1
    for start, end in zip(starts.tolist(), [*starts[1:].tolist(), len(seen)], strict=True):
        earlier = np.flatnonzero(good[:start])
        if good[start] or (seen[start] == CODE[Status.UNSUPPORTED] and not earlier.size):
            continue  # what never was supported is no finding
        vanished = seen[start] == VANISHED
        first = columns[start]
        if vanished and history.runs[first].source != PIPELINE:
            first = columns[start - 1] + 1
        finding = Finding(
            kind=KINDS[seen[start]],
            series=history.series[row],
            first_bad=history.point(first),
            last_good=history.point(columns[earlier[-1]]) if earlier.size else None,
            raised=history.point(columns[start]),
            detail={
                VANISHED: "is no longer in the suite",
                DISTURBED: f"tainted in {DISTURBED_RUNS} runs in a row: {history.reasons[row]}",
            }.get(seen[start], history.reasons[row]),
            returned=history.point(columns[end]) if end < len(seen) else None,
        )
        if finding.kind not in (Kind.INCORRECT, Kind.ERROR) or not (start and good[start - 1]):
            yield finding
            continue
        relapses = [each for each in relapses if each >= start - FLAKY_RUNS] + [start]
        same_code = (
            history.runs[columns[relapses[0] - 1]].commit_sha == finding.first_bad.commit_sha
        )
        if start > flaky_until and len(relapses) < (2 if same_code else 3):
            yield finding
            continue
        if start > flaky_until:
            over = steady_from(history, status, columns[start])
            yield replace(finding, kind=Kind.FLAKY, returned=over)
        flaky_until = end + FLAKY_RUNS - 1
        if end - start >= BROKEN_RUNS:
            yield replace(finding, raised=history.point(columns[start + BROKEN_RUNS - 1]))


def steady_from(history: History, status: Statuses, column: int) -> Point | None:
    """Where, after a column, a series first passed often enough in a row not to be flaky."""
    columns = column + np.flatnonzero(status[column:] != ABSENT)
    passes = np.convolve(np.isin(status[columns], GOOD), np.ones(FLAKY_RUNS), "full")
    steady = np.flatnonzero(passes == FLAKY_RUNS)
    return history.point(columns[steady[0] - FLAKY_RUNS + 1]) if steady.size else None


def suite_series(suite: str, worker: str) -> Series:
    """Stands for a whole suite on one worker, whose device a failed run may never have named."""
    return Series(suite=suite, device=UNKNOWN, case=WHOLE_SUITE, backend=worker)


def failing_suite(runs: Sequence[Run]) -> Finding | None:
    """`runs` are those of one suite on one worker, oldest first."""
    latest = runs[-1]
    if not latest.failure:
        return None
    good = max((n for n, run in enumerate(runs) if not run.failure), default=-1)
    return Finding(
        kind=Kind.MISSING if latest.failure.startswith(Status.MISSING) else Kind.ERROR,
        series=suite_series(latest.suite, latest.worker or UNKNOWN),
        first_bad=Point.of(runs[good + 1]),
        last_good=Point.of(runs[good]) if good >= 0 else None,
        raised=Point.of(latest),
        worker=latest.worker,
        detail=latest.failure,
    )

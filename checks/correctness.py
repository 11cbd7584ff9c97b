"""Cases and suites that are wrong, failing or gone, and since when."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nightbench.records.findings import Finding, Kind, Point, Series
from nightbench.records.history import ABSENT, CODE, History
from nightbench.records.results import UNKNOWN, WHOLE_SUITE, Status
from nightbench.records.runs import PIPELINE, Run

VANISHED = len(CODE)
GOOD = (CODE[Status.OK], CODE[Status.VERIFIED_ONLY])
KINDS = {
    CODE[Status.INCORRECT]: Kind.INCORRECT,
    CODE[Status.ERROR]: Kind.ERROR,
    CODE[Status.MISSING]: Kind.MISSING,
    CODE[Status.UNSUPPORTED]: Kind.UNSUPPORTED,
    VANISHED: Kind.MISSING,
}


def failing_cases(history: History) -> list[Finding]:
    """Series whose latest result is bad."""
    status = _with_vanished(history)
    findings = []
    for row in np.flatnonzero(np.isin(status[:, -1], list(KINDS))).tolist():
        columns = np.flatnonzero(status[row] != ABSENT)
        seen = status[row, columns]
        good = columns[np.isin(seen, GOOD)]
        if KINDS[seen[-1]] == Kind.UNSUPPORTED and not good.size:
            continue  # it never was supported
        different = np.flatnonzero(seen != seen[-1])
        findings.append(
            Finding(
                kind=KINDS[seen[-1]],
                series=history.series[row],
                first_bad=history.point(columns[different[-1] + 1 if different.size else 0]),
                last_good=history.point(good[-1]) if good.size else None,
                detail="is no longer in the suite"
                if seen[-1] == VANISHED
                else history.reasons[row],
            )
        )
    return findings


def _with_vanished(history: History) -> NDArray[np.int8]:
    """Mark where a case that the pipeline used to measure is absent from a suite that finished."""
    present = history.status != ABSENT
    ours = np.array([run.source == PIPELINE for run in history.runs])
    finished = np.array([not run.failure for run in history.runs])
    expected = np.logical_or.accumulate(present & ours, axis=1) & ours & finished
    expected &= np.logical_or.accumulate(np.isin(history.status, GOOD), axis=1)
    # An edited case goes on under a new version: the old one has not vanished.
    versions = defaultdict(list)
    for row, series in enumerate(history.series):
        versions[series.cell].append(row)
    for rows in (rows for rows in versions.values() if len(rows) > 1):
        for row in rows:
            others = present[[other for other in rows if other != row]].any(axis=0)
            last = np.flatnonzero(present[row])[-1]
            expected[row] &= ~others & ~others[last:].any()
    return np.where(expected & ~present, VANISHED, history.status).astype(np.int8)


def suite_series(suite: str, worker: str) -> Series:
    """Stands for a whole suite on one worker, whose device a failed run may never have named."""
    return Series(suite=suite, device=UNKNOWN, case=WHOLE_SUITE, backend=worker)


def failing_suite(runs: Sequence[Run]) -> list[Finding]:
    """`runs` are those of one suite on one worker, oldest first."""
    latest = runs[-1]
    if not latest.failure:
        return []
    points = [Point(run_id=run.run_id, commit_sha=run.commit_sha) for run in runs]
    good = max((n for n, run in enumerate(runs) if not run.failure), default=-1)
    return [
        Finding(
            kind=Kind.MISSING if latest.failure.startswith(Status.MISSING) else Kind.ERROR,
            series=suite_series(latest.suite, latest.worker or UNKNOWN),
            first_bad=points[good + 1],
            last_good=points[good] if good >= 0 else None,
            detail=latest.failure,
        )
    ]

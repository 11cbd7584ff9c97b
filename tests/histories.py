"""Histories and findings made in memory, for testing the rules without running a night."""

from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from nightbench.records.findings import Change, Failure, Finding, Origin, Series, State
from nightbench.records.history import ABSENT, CODE, History
from nightbench.records.kinds import Kind
from nightbench.records.metrics import Metric
from nightbench.records.results import Status
from nightbench.records.runs import Night, Point, Run

SERIES = Series(suite="ops", device="cpu", case="mul")


def point(n):
    return Point(
        run_id=f"run{n}", commit_sha=f"commit{n}", night_id=f"night{n}", pins={"main": f"commit{n}"}
    )


def history(results, reason="", error_ratios=None, commits=None, failures=None):
    """Of one series. A result is a time, a status, or None where the run lacks the case."""
    count = len(results)
    runs = [
        Run(
            run_id=f"run{n}",
            night_id=f"night{n}",
            commit_sha=f"commit{commits[n] if commits else n}",
            pins={"main": f"commit{commits[n] if commits else n}"},
            worker="local",
            failure=failures[n] if failures else "",
        )
        for n in range(count)
    ]
    codes = [
        ABSENT if each is None else CODE[Status(each if isinstance(each, str) else "ok")]
        for each in results
    ]
    nothing = np.full((1, count), np.nan)
    return History(
        series=[SERIES],
        rows={SERIES: 0},
        runs=runs,
        columns={run.run_id: n for n, run in enumerate(runs)},
        status=np.array([codes], np.int8),
        metrics=dict.fromkeys(Metric, nothing)
        | {
            Metric.VALUE: np.array([[None if isinstance(r, str) else r for r in results]], float),
            Metric.ERROR_RATIO: np.array([error_ratios], float) if error_ratios else nothing,
        },
        control=nothing,
        bigger_is_better=np.array([False]),
        has_direction=np.array([True]),
        reasons=[reason],
    )


def finding(kind=Kind.SLOWER, at=1, before=10, after=20, detail="", **more):
    """One that is reported on the strength of history."""
    usual = Finding(
        id=f"{kind} {at} {more.get('series')}",
        kind=kind,
        origin=Origin.FAILURE if kind.is_failure else Origin.STEP,
        state=State.UNEXPLAINED,
        series=SERIES,
        first_bad=point(at),
        last_good=point(at - 1),
        change=Change() if kind.is_failure else Change(before=before, after=after),
        failure=Failure(detail=detail),
    )
    return replace(usual, **more)


def night(n):
    return Night(
        night_id=f"night{n}",
        project="lib",
        ref="main",
        started_at=datetime.fromtimestamp(86400 * n, UTC),
        pins={"main": f"commit{n}"},
        branch_tip=f"commit{n}",
        case_pins={},
        assignments=(("local", "ops"),),
        cases_of=f"night{n}",
    )

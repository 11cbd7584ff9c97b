"""What the planner knows from earlier runs."""

import json
from collections import defaultdict

from nightbench.records.plans import KnownCase, KnownSuite
from nightbench.records.results import WHOLE_SUITE
from nightbench.records.runs import SET_ASIDE
from nightbench.warehouse.queries.runs import Row, rows
from nightbench.warehouse.store import Connection, statement


def known_suites(db: Connection, project: str, branch: str | None) -> list[KnownSuite]:
    db.execute(statement("known_runs"), {"project": project, "branch": branch})
    runs = {each["run_no"]: each for each in rows(db, "FROM known_runs ORDER BY age")}
    by_suite, cases, in_cases = defaultdict(list), defaultdict(list), {}
    for run in runs.values():
        run["pins"] = json.loads(run["pins"])
        by_suite[run["worker"], run["suite"]].append(run)
    for worker, suite, name, run_no, seconds, files, kernels, total in db.execute(
        statement("known_cases")
    ).fetchall():
        code = {"files": tuple(files or ()), "kernels": tuple(kernels or ())}
        cases[worker, suite].append(_case(name, runs.get(run_no), seconds, **code))
        in_cases[run_no] = total

    def known(worker: str, suite: str, ours: list[Row]) -> KnownSuite:
        is_set_aside = (ours[0]["note"] or "").startswith(SET_ASIDE)
        ended = ours[0] if is_set_aside else next((r for r in ours if not r["partial"]), None)
        timed = (r for r in ours if r["seconds"] and in_cases.get(r["run_no"]))
        return KnownSuite(
            worker=worker,
            suite=suite,
            cases=tuple(cases[worker, suite]),
            rest=_case(WHOLE_SUITE, ended, ended["seconds"] if ended else None),
            startup_s=next((max(r["seconds"] - in_cases[r["run_no"]], 0) for r in timed), None),
            is_set_aside=is_set_aside,
        )

    return [known(worker, suite, ours) for (worker, suite), ours in by_suite.items()]


def _case(
    name: str,
    run: Row | None,
    seconds: float | None,
    files: tuple[str, ...] = (),
    kernels: tuple[str, ...] = (),
) -> KnownCase:
    if run is None:
        return KnownCase(name=name)
    return KnownCase(
        name=name,
        seconds=seconds,
        files=files,
        kernels=kernels,
        measured_at=run["night_at"],
        pins=run["pins"],
    )


def left_out_by_run(db: Connection, night_id: str) -> list[Row]:
    """The night's runs that did not measure their whole suite, each with the cases it names."""
    query = """SELECT worker, suite, note, list(recorded_name ORDER BY recorded_name)
                   FILTER (recorded_name IS NOT NULL) AS cases
               FROM runs LEFT JOIN left_out USING (run_id)
               WHERE night_id = ? AND (partial OR recorded_name IS NOT NULL)
               GROUP BY worker, suite, note ORDER BY suite, worker"""
    found: list[Row] = db.sql(query, params=[night_id]).to_arrow_table().to_pylist()
    return found

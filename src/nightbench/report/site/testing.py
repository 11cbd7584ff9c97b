"""The page of tests: for each suite and device, what has changed and then what stands out."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from nightbench.records.incidents import Incident
from nightbench.report.site.overview import LastNight
from nightbench.report.site.pages import Site
from nightbench.warehouse.queries.runs import Row
from nightbench.warehouse.queries.testing import lists_of_tests
from nightbench.warehouse.store import Connection

MAX_ROWS = 200


def write_tests(
    site: Site, db: Connection, incidents: Sequence[Incident], nights: Mapping[str, LastNight]
) -> None:
    lists = lists_of_tests(db, MAX_ROWS)
    # A later incident takes the place of an earlier one.
    incident_of = {
        (each.project, f.series.suite, f.series.device, f.series.case, f.kind.is_failure): each
        for each in incidents
        for f in each.findings
        if f.series.is_test and not (each.ref or f.is_over)
    }
    editor_of = {
        (project, each.series.suite, each.series.device, each.series.case): each.commit
        for project, night in nights.items()
        for each in (night.outcome.dropped_tests if night.outcome else ())
    }
    suites: dict[tuple[str, ...], dict[str, Any]] = {
        _place(row): row | {"lists": defaultdict(list)} for row in lists.pop("counts")
    }
    for name, rows in lists.items():
        for row in rows:
            test = *_place(row), row["case_name"]
            incident = incident_of.get((*test, name not in ("closest", "slowest")))
            suites[_place(row)]["lists"][name].append(
                row | {"incident": incident, "editor": editor_of.get(test)}
            )
    site.page("tests.html", "tests.html", suites=list(suites.values()))


def _place(row: Row) -> tuple[str, str, str]:
    return row["project"], row["suite"], row["device"]

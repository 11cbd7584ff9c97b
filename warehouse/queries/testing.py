"""What the report's page of tests shows."""

from nightbench.warehouse.queries.runs import Row, rows
from nightbench.warehouse.store import Connection

# A change is listed for so many of its suite's runs.
RECENT_RUNS = 7

_PLACE = "project, suite, device"
# For each list: which tests it has, and in what order.
_LISTS = {
    "changed": (
        "is_recent AND (before IS NOT NULL OR (outcome = 'failed' AND place > first_place))",
        "outcome <> 'failed', place DESC, outcome = 'passed'",
    ),
    "failing": ("outcome = 'failed'", "place DESC"),
    "skipped": ("outcome = 'skipped'", "place DESC"),
    "closest": ("outcome = 'passed' AND error_ratio > 0", "error_ratio DESC"),
    "slowest": ("outcome <> 'gone' AND duration_us IS NOT NULL", "duration_us DESC"),
}


def suites_of_tests(db: Connection) -> dict[tuple[str, str], bool]:
    """Each project's suites that have tests, and whether they have nothing else."""
    query = """SELECT project, suite, bool_and(backend = 'tests') FROM series WHERE case_name <> '*'
               GROUP BY ALL HAVING bool_or(backend = 'tests')"""
    return {(project, suite): only for project, suite, only in db.execute(query).fetchall()}


def lists_of_tests(db: Connection, most: int) -> dict[str, list[Row]]:
    """At most so many rows for each suite and device, each with the `total` that there are."""
    db.execute(
        f"""CREATE OR REPLACE TEMP TABLE shown_tests AS
            SELECT tests.*, first_place, place >= recent_place AS is_recent FROM tests JOIN (
                SELECT {_PLACE}, min(place) AS first_place,
                    list_min(list(place ORDER BY place DESC)[:{RECENT_RUNS}]) AS recent_place
                FROM (
                    SELECT {_PLACE}, min(place) AS place FROM timeline WHERE on_branch
                    GROUP BY {_PLACE}, occasion
                ) GROUP BY ALL
            ) USING ({_PLACE})"""
    )

    def first(source: str, condition: str, order: str) -> list[Row]:
        return rows(
            db,
            f"""SELECT *, count(*) OVER (PARTITION BY {_PLACE}) AS total,
                    row_number() OVER (PARTITION BY {_PLACE} ORDER BY {order}, case_name) AS rank
                FROM {source} WHERE {condition} QUALIFY rank <= {most} ORDER BY rank""",
        )

    counts = f"SELECT {_PLACE}, histogram(outcome) AS counts FROM shown_tests GROUP BY ALL"
    return {
        "counts": rows(db, f"{counts} ORDER BY {_PLACE}"),
        "flaky": first("flaky_tests", "true", "failure_rate DESC"),
        **{name: first("shown_tests", *how) for name, how in _LISTS.items()},
    }

"""A year of a large suite of tests: python benchmarks/many_tests.py [TESTS] [FOLDER]

Two nights are whole commands, whose suite only copies a file of results. The other nights are
copies of the first, made in SQL, in which one test in a hundred fails one time in twenty.
"""

import sys
import tempfile
import time
from pathlib import Path

from measuring import NIGHTBENCH, NIGHTS, cost

from nightbench.artifacts import read_nights
from nightbench.home import Home
from nightbench.records.results import Result, Status, json_line
from nightbench.warehouse.queries.user_sql import ask
from nightbench.warehouse.store import writing

CONFIG = """project = "big"
[suites.tests]
kind = "tests"
command = 'cp {} "$NIGHTBENCH_RESULTS"'
[workers.local]
device = "cpu"
"""
COPIES = f"""
    CREATE TEMP TABLE back AS SELECT range::INT AS n FROM range(1, {NIGHTS - 1});
    INSERT INTO measurements SELECT m.* EXCLUDE (luck, n) REPLACE (
        run_no + n AS run_no,
        if(series_no % 100 = 1 AND luck < 0.05, 'incorrect', status) AS status,
        duration_us * (1 + luck) AS duration_us, relative_error * (1 + luck) AS relative_error,
        error_ratio * (1 + luck) AS error_ratio
    ) FROM (SELECT *, hash(series_no, n) % 1000 / 1000 AS luck FROM measurements, back) AS m
    ORDER BY n;
    INSERT INTO runs SELECT runs.* REPLACE (
        run_no + n AS run_no, 'earlier-' || n AS run_id,
        measured_at - INTERVAL (n) DAY AS measured_at
    ) FROM runs, back
"""
QUESTIONS = {
    "Which are flaky": "FROM flaky_tests",
    "Since when has each failed": "SELECT case_name, since FROM tests WHERE outcome = 'failed'",
    "Which are closest": "SELECT case_name FROM tests ORDER BY error_ratio DESC LIMIT 10",
}


def result(n: int) -> Result:
    status = {0: Status.UNSUPPORTED, 20: Status.INCORRECT}.get(n % 200, Status.VERIFIED_ONLY)
    return Result(
        case=f"tests/ops/test_{n // 500}.py::TestOp::test_{n // 20}[float32-cuda-{n % 20}]",
        backend="tests",
        status=status,
        reason="failed: AssertionError" * (status == Status.INCORRECT),
        duration_us=1000 + n,
        error_ratio=n % 97 / 200,
        relative_error=1e-6,
    )


def main(tests: int, folder: Path) -> None:
    (results := folder / "results.jsonl").write_text(
        "".join(map(json_line, map(result, range(tests))))
    )
    (config := folder / "nightbench.toml").write_text(CONFIG.format(results))
    home = Home(folder / "home")
    night = ["sh", "-c", '"$@" || test $? = 1', "-", NIGHTBENCH, "run"]
    night += ["--config", str(config), "--home", str(home.root)]
    cost(*night, "--no-report")
    with writing(home) as db:
        db.execute(COPIES)
    print(f"{tests:,} tests, {NIGHTS} nights. A whole night:", cost(*night))
    last = read_nights(home)[-1].night_id
    for row in ask(
        home, f"SELECT stage, seconds FROM stages WHERE night_id = '{last}'"
    ).to_pylist():
        print(f"  {row['stage']}: {row['seconds']:.1f} s")
    for question, query in QUESTIONS.items():
        start, rows = time.perf_counter(), len(ask(home, query))
        print(f"{question}: {time.perf_counter() - start:.1f} s, {rows:,} rows")
    sizes = (path.stat().st_size / 1e6 for path in (home.warehouse, home.report / "tests.html"))
    print("The warehouse has {:.0f} MB, and the page {:.2f} MB".format(*sizes))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(int((sys.argv[1:] or [50_000])[0]), Path((sys.argv[2:] or [scratch])[0]))

"""A year of a large suite of tests: python benchmarks/many_tests.py [TESTS] [FOLDER]

Two nights are whole commands, on a pytest suite whose tests each make one comparison and take no
time. The other nights are copies of the first, made in SQL, in which one test in a hundred fails
one time in twenty.
"""

import sys
import tempfile
import time
from pathlib import Path

from measuring import NIGHTBENCH, NIGHTS, cost, git

from nightbench.artifacts import read_nights
from nightbench.home import Home
from nightbench.warehouse.queries.user_sql import ask
from nightbench.warehouse.store import writing

CONFIG = """project = "big"
[repository]
url = "library"
ref = "HEAD"
[build.env]
PYTEST_DISABLE_PLUGIN_AUTOLOAD = "1"
[suites.tests]
kind = "tests"
[workers.local]
device = "cpu"
"""
FILE = """import pytest
import library

@pytest.mark.parametrize("n", range(500), ids="float32-cuda-{}".format)
def test_operation(n):
    if n % 100 == 0:
        pytest.skip("it needs two GPUs")
    assert n + library.ERROR * (n != 7) + (n == 7) == pytest.approx(n)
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
ALLOWING_FAILURES = ("sh", "-c", '"$@" || test $? = 1', "-")
QUESTIONS = {
    "Which are flaky": "FROM flaky_tests",
    "Since when has each failed": "SELECT case_name, since FROM tests WHERE outcome = 'failed'",
    "Which are closest": "SELECT case_name FROM tests ORDER BY error_ratio DESC LIMIT 10",
}


def main(tests: int, folder: Path) -> None:
    (library := folder / "library" / "tests").mkdir(parents=True)
    for n in range(tests // 500):
        (library / f"test_operation_{n}.py").write_text(FILE)
    git(library.parent, "init", "--quiet")

    def commit(note: str) -> None:
        (library.parent / "library.py").write_text(f"ERROR = 1e-7  # {note}")
        git(library.parent, "add", ".")
        git(library.parent, "commit", "--quiet", "--message", note)

    commit("Start")
    (config := folder / "nightbench.toml").write_text(CONFIG)
    home = Home(folder / "home")
    night = [*ALLOWING_FAILURES, NIGHTBENCH, "run"]
    night += ["--config", str(config), "--home", str(home.root)]
    cost(*night, "--no-report")
    with writing(home) as db:
        db.execute(COPIES)
    commit("Touch what every test imports")
    alone = ["env", "-C", str(library.parent), "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1", sys.executable]
    print("pytest alone:", cost(*ALLOWING_FAILURES, *alone, "-B", "-m", "pytest", "--tb=short"))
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

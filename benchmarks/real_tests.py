"""A real suite of tests: python benchmarks/real_tests.py CHECKOUT PATH NIGHTS FILE OLD NEW

In a clone, it times PATH under pytest and under nightbench. Then come quiet nights, each at a new
commit, and one more after three commits, of which the second replaces OLD by NEW in FILE. The
active environment has the project's dependencies.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measuring import git

from nightbench.home import Home
from nightbench.warehouse.queries.user_sql import ask

PYTHON = Path(os.environ["VIRTUAL_ENV"], "bin/python")
CONFIG = """project = "real"
[repository]
url = "clone"
ref = "HEAD"
[runtime]
python = "{}"
[suites.tests]
kind = "tests"
path = "{}"
[workers.local]
device = "cpu"
"""


def main(
    folder: Path, checkout: str, path: str, nights: str, file: str, old: str, new: str
) -> None:
    git(Path.cwd(), "clone", "--quiet", checkout, str(clone := folder / "clone"))
    (folder / "nightbench.toml").write_text(CONFIG.format(PYTHON, path))
    home, own_s = Home(folder / ".nightbench"), []

    def commit(subject: str) -> None:
        (clone / "NOTES").write_text(f"{subject} {time.time()}")
        git(clone, "add", "NOTES", file)
        git(clone, "commit", "--quiet", "--message", subject)

    def night() -> str:
        command = [sys.executable, "-m", "nightbench", "run", "--no-report"]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout

    for n in range(int(nights)):
        commit(f"Night {n}")
        print(night().partition("\n")[0], flush=True)
        if n < 5:
            start = time.perf_counter()
            subprocess.run([PYTHON, "-m", "pytest", path], cwd=clone, capture_output=True)
            own_s.append(time.perf_counter() - start)
    [row] = ask(home, "SELECT median(seconds) AS s FROM runs WHERE run_no <= 5").to_pylist()
    print(f"pytest {statistics.median(own_s):.1f} s, nightbench {row['s']:.1f} s")
    varying = "SELECT case_name FROM results GROUP BY ALL HAVING count(DISTINCT relative_error) > 1"
    print(f"{len(ask(home, varying))} tests have an error that varies from night to night")
    print(ask(home, "SELECT stage, sum(seconds)::INT AS s FROM stages GROUP BY ALL").to_pylist())
    print(f"{len(list(home.outbox.rglob('*.eml')))} emails in {nights} nights")
    commit("Before")
    text = (clone / file).read_text()
    assert old in text
    (clone / file).write_text(text.replace(old, new))
    commit("The planted change")
    commit("After")
    print(night())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), *sys.argv[1:])

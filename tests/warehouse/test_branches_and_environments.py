"""SQL knows branches, tags and environments by their names."""

import json
import re

import pytest

from nightbench.home import Home
from nightbench.records import NightbenchError
from nightbench.warehouse.importing import import_paths
from nightbench.warehouse.parsing.source import Options
from nightbench.warehouse.store import writing
from scenes import ROOT, history_csv, rows

QUERIES = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/sql.md").read_text(), re.DOTALL)


def documented(word):
    found = [query for query in QUERIES if word in query]
    assert found
    return found


@pytest.mark.slow
def test_a_branch_or_a_tag_stands_for_its_commit_also_after_a_rebuild(project):
    git = project.repository.git
    project.configure("[[detection.overrides]]\ncases = '*'\nignore = true")
    git("tag", "--annotate", "--message=First", "v1.0")
    project.cli("run", "--no-report")
    git("checkout", "--quiet", "-b", "release/1.0")
    project.commit(mul=30)
    project.cli("run", "--no-report", "--ref", "refs/heads/release/1.0")
    project.commit(mul=99)
    git("checkout", "--quiet", "-b", "draft", "main")
    project.commit(mul=99)
    git("checkout", "--quiet", "main")
    project.commit(mul=10)
    project.cli("run", "--no-report")
    git("tag", "v9", "draft")
    project.cli("run", "--no-report")

    def ratio(a, b):
        query = f"SELECT round(ratio, 1) FROM compare_commits('{a}', '{b}') WHERE case_name = 'mul'"
        return project.sql(query)[0][0]

    for _ in ("loaded", "rebuilt"):
        assert [ratio("v1.0", each) for each in ("main", "HEAD", "origin/main")] == [0.5] * 3
        assert ratio("main", "release/1.0") == ratio("main", "origin/release/1.0") == 3
        assert ratio(project.first[:5], "refs/tags/v1.0") == 1
        measured = project.sql("SELECT branch, count(*) FROM results GROUP BY ALL ORDER BY ALL")
        assert measured == [("main", 6), ("release/1.0", 2)]
        assert all(map(project.sql, documented("'main'")))
        for name in ("draft", "v9"):
            with pytest.raises(NightbenchError, match=f"'{name}' has not been measured"):
                ratio("main", name)
        with pytest.raises(NightbenchError, match="no run has the commit 'relaese'"):
            ratio("relaese", "main")
        project.cli("rebuild")
    git("branch", "--quiet", "-D", "release/1.0")
    project.cli("run", "--no-report")
    assert ratio("main", "release/1.0") == 3


def test_a_version_that_was_imported_as_a_commit_is_not_the_start_of_another(tmp_path):
    home = Home(tmp_path / "home")
    lines = [f"gelu,v{v},2026-01-0{n},{n},us" for n, v in enumerate(["1.0", "1.1", "1.10"], 1)]
    (tmp_path / "a.csv").write_text("\n".join(["case,commit,timestamp,value,unit", *lines]))
    import_paths(home, [tmp_path / "a.csv"], Options())
    assert rows(home, "SELECT ratio FROM compare_commits('v1.0', 'v1.1')") == [(2,)]


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path / "home")
    suites = {"ops": [9, 10], "ops@nightly": [9, 30], "ops@old": [20], "a@b.c": [1]}
    files = [
        history_csv(tmp_path / f"{n}.csv", {"gelu": times}, suite=suite, project="lib")
        for n, (suite, times) in enumerate(suites.items())
    ]
    import_paths(home, files, Options())
    return home


def test_two_environments_stand_side_by_side(home):
    assert rows(home, "SELECT suite, env FROM latest ORDER BY ALL") == [
        ("a@b.c", "default"),
        ("ops", "default"),
        ("ops@nightly", "nightly"),
        ("ops@old", "old"),
    ]
    query = "SELECT suite, median_us_a, median_us_b, ratio FROM compare_environments('{}', '{}')"
    assert rows(home, query.format("old", "nightly")) == [("ops", 20, 30, 1.5)]
    assert rows(home, query.format("default", "nightly")) == [
        ("ops", 10, 30, 3),
        ("a@b.c", 1, None, None),
    ]
    assert all(rows(home, query) for query in documented("compare_environments"))


@pytest.mark.parametrize(
    ("investigation", "guilty"),
    [
        ({"package_search": {"culprits": [{"name": "torch"}]}, "bisection": None}, ["torch"]),
        ({"bisection": {"packages": {"culprits": [{"name": "numpy"}]}}}, ["numpy"]),
        ({"bisection": {"packages": None}, "package_search": None}, []),
    ],
)
def test_a_package_is_guilty_whether_the_machine_or_a_commit_moved_it(home, investigation, guilty):
    explained = investigation | {"explanation": {"statements": []}}
    finding = {"series": {"suite": "ops@nightly"}, "investigation": explained}
    with writing(home) as db:
        db.execute("INSERT INTO incident_records VALUES (?)", [json.dumps({"findings": [finding]})])
    assert rows(home, "SELECT guilty_packages, env FROM explanations") == [(guilty, "nightly")]
    assert rows(home, "SELECT env FROM findings") == [("nightly",)]

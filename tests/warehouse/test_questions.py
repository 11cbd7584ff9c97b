"""Every query of docs/sql.md, on a history whose answers are known."""

import json
import re

import pytest

from nightbench.home import Home
from nightbench.records import NightbenchError
from nightbench.warehouse.importing import import_paths
from nightbench.warehouse.parsing.source import Options
from scenes import ROOT, rows, sha

ONLY_OF_NIGHTS = ("incident", "stages")
# test_branches_and_environments.py asks these, of a history that has branches and environments.
BY_NAME = ("compare_environments", "'main'")
QUERIES = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/sql.md").read_text(), re.DOTALL)
UNNAMED = [query for query in QUERIES if not any(word in query for word in BY_NAME)]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("questions")
    for night, time in enumerate([10, 20, 10, 20]):
        header = {"measured_at": f"2026-01-0{night + 1}", "environment": {"a/b.c": f"{night // 3}"}}
        header["environment"]["package torch"] = "2.11.0"
        torch = {"backend": "pytorch-cuda", "kernels": [{"name": "k", "time_us": 3}]}
        lines = [
            {"nightbench": 1, **header},
            {"case": "softmax", **torch, "median_us": time, "error_ratio": night / 10},
            {"case": "softmax", "backend": "jax-cuda-jit", "median_us": 5},
            {"case": "gelu", **torch, "median_us": 99, "status": "error" if night else "ok"},
        ]
        lines += [
            {"case": f"P{n}", "backend": "model", "details": {"level": 1, "problem": n}, **result}
            for n, result in enumerate([{"speedup": 4}, {"speedup": 1}, {"status": "incorrect"}])
            if night == 3
        ]
        (folder / "run").write_text("\n".join(map(json.dumps, lines)))
        import_paths(Home(folder / "home"), [folder / "run"], Options(commit=sha(night)))
    return Home(folder / "home")


@pytest.fixture(scope="module")
def home_of_tests(tmp_path_factory):
    folder = tmp_path_factory.mktemp("questions")
    for night, fault in enumerate(["", "<failure/>"] * 2):
        suite = f'<testsuite timestamp="2026-01-0{night + 1}T00:00:00Z">'
        (folder / "run").write_text(f'{suite}<testcase name="a">{fault}</testcase></testsuite>')
        import_paths(Home(folder / "home"), [folder / "run"], Options(commit=sha(night)))
    return Home(folder / "home")


@pytest.mark.parametrize("query", UNNAMED, ids=range(len(UNNAMED)))
def test_a_documented_query_has_an_answer(home, home_of_tests, query):
    home = home_of_tests if re.search(r"FROM \w*tests", query) else home
    assert bool(rows(home, query)) != any(word in query for word in ONLY_OF_NIGHTS)


@pytest.mark.parametrize(
    ("query", "answer"),
    [
        ("median_us FROM case_history('softmax') OFFSET 4", [10, 20, 10, 20]),
        ("status FROM latest WHERE case_name = 'gelu'", ["error"]),
        ("ratio FROM compare_commits('b6589fc', '356a192')", [2, 1, None]),
        ("geomean_ratio FROM overall_change('b6589fc', '356a192')", [1, 2]),
        ("in_a - in_both FROM overall_change('b6589fc', '356a192')", [0, 1]),
        ("ratio FROM compare_backends('pytorch-cuda', 'jax-cuda-jit')", [0.25, None]),
        ("round(spread, 2) FROM noise ORDER BY 1", [0, 0.73]),
        ("timed_share FROM coverage WHERE backend ^@ 'py' ORDER BY place", [1, 0.5, 0.5, 0.5]),
        ("error_ratio FROM error_ratios ORDER BY place", [0, 0.1, 0.2, 0.3]),
        ("setting || before || after || place FROM environment_changes", ["a/b.c014"]),
        ("unnest([fast_p, geomean_speedup]) FROM fast_p(1)", [1 / 3, 2]),
    ],
)
def test_the_answers_are_right(home, query, answer):
    assert [value for (value,) in rows(home, f"SELECT {query}")] == answer


def test_everything_is_described(home):
    assert rows(home, "FROM dictionary WHERE comment IS NULL AND column_name IS NULL") == []
    undescribed = """SELECT table_name, column_name FROM duckdb_columns() WHERE comment IS NULL
        AND table_name IN (SELECT name FROM dictionary WHERE type = 'table' OR name = 'results')"""
    assert rows(home, undescribed) == []


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (f"compare_commits('main', '{sha(0)}')", "no run has the commit 'main'"),
        (f"overall_change('{sha(0)}', 'v1.0')", "no run has the commit 'v1.0'"),
        (f"compare_commits('', '{sha(0)}')", "several commits start with"),
        ("compare_environments('default', 'nightly')", "no environment 'nightly'"),
        ("case_history('softmux')", "no case 'softmux'"),
        ("compare_backends('pytorch-cuda', 'jax')", "no backend 'jax'"),
    ],
)
def test_an_unknown_name_is_an_error(home, source, cause):
    for query in (f"FROM {source}", f"SELECT count(*) FROM {source} WHERE clock = 'device'"):
        with pytest.raises(NightbenchError, match=cause):
            rows(home, query)

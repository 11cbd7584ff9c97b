import csv
import io
import json

import pytest

from nightbench.records import NightbenchError
from scenes import CONFIG, history_csv, sha

EVERYTHING = "SELECT * EXCLUDE (run_no, line_no) FROM results ORDER BY ALL"
AWKWARD = ["=1+1", "'=quoted", "o'brien\"; DROP TABLE runs; --", "<b>bold</b>", "-x", "@a,b"]


def native(path, *lines):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def test_options_fill_what_a_file_lacks_and_override_nothing(project, tmp_path):
    bare = native(tmp_path / "bare.jsonl", {"case": "a", "median_us": 1})
    told = native(
        tmp_path / "told.jsonl",
        {"nightbench": 1, "device": "A100", "measured_at": "2026-01-01T00:00:00Z"},
        {"case": "b", "backend": "own", "median_us": 1},
    )
    options = ["--device", "H100", "--date", "2026-03-01T01:00+01:00", "--commit", "abc"]
    project.cli("import", bare, told, *options, "--backend", "given")
    assert project.sql(
        "SELECT project, backend, device, commit_sha, measured_at::VARCHAR FROM results "
        "ORDER BY case_name"
    ) == [
        ("lib", "given", "H100", "abc", "2026-03-01 00:00:00"),
        ("lib", "own", "A100", "abc", "2026-01-01 00:00:00"),
    ]


def test_without_options_a_file_loads_as_unknown(project, tmp_path):
    project.cli("import", native(tmp_path / "a.jsonl", {"case": "a", "value": 2, "unit": "ms"}))
    query = "SELECT device, commit_sha, measured_at, median_us FROM results"
    assert project.sql(query) == [("unknown", None, None, 2000)]


def test_the_same_content_adds_nothing_and_a_grown_file_adds_the_rest(project, tmp_path):
    project.cli("import", history_csv(tmp_path / "a.csv", {"a": [1, 2]}))
    assert "Added 0" in project.cli("import", history_csv(tmp_path / "b.csv", {"a": [1, 2]})).stdout
    grown = history_csv(tmp_path / "a.csv", {"a": [1, 2, 3], "b": [4]})
    assert "Added 2" in project.cli("import", grown).stdout
    assert project.sql("SELECT value FROM results ORDER BY 1") == [(1,), (2,), (3,), (4,)]


def test_two_undated_runs_that_share_a_result_both_load_whole(project, tmp_path):
    failed = {"case": "a", "status": "error"}
    files = [native(tmp_path / f"{n}.jsonl", failed, {"case": "b", "median_us": n}) for n in (1, 2)]
    project.cli("import", *files, *files)
    assert project.sql("SELECT count(*) FROM results GROUP BY run_id") == [(2,), (2,)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("hello", "no known format"),
        ('{"case": "a", "median_us": 1}\n{"case": "b", "med', "line 2"),
        ('{"case": "a", "median_us": 1}\n{"case": "a", "median_us": 2}', "'a' twice"),
        ('{"case": "a", "details": ' + "[" * 100_000, "nested too deeply"),
        ('{"case": "a", "median_us": 1, "peak_memory_bytes": 1' + "0" * 30 + "}", "cannot be"),
        (None, "cannot be read"),
    ],
    ids=range(7),
)
def test_a_bad_file_stores_nothing_and_the_others_load(project, tmp_path, caplog, content, cause):
    if content is not None:
        (tmp_path / "bad").write_text(content)
    good = history_csv(tmp_path / "good.csv", {"good": [1]})
    assert project.cli("import", tmp_path / "bad", good).exit_code == 2
    assert f"{tmp_path / 'bad'}: " in caplog.text
    assert cause in caplog.text
    assert project.sql("SELECT case_name FROM series") == [("good",)]
    assert len(list(project.home.imports.glob("files/*"))) == 1


def test_a_folder_skips_strangers_but_must_hold_something(project, tmp_path):
    native(tmp_path / "results/a.jsonl", {"case": "a", "median_us": 1})
    (tmp_path / "results/notes.txt").write_text("hello")
    assert project.cli("import", tmp_path / "results").exit_code == 0
    (tmp_path / "results/a.jsonl").unlink()
    assert project.cli("import", tmp_path / "results").exit_code == 2


def test_a_nan_marks_its_row_alone(project, tmp_path):
    rows = [{"case": "a", "samples_us": [1, float("nan"), 1]}, {"case": "b", "median_us": 1}]
    project.cli("import", native(tmp_path / "a.jsonl", *rows))
    query = "SELECT status, median_us FROM results ORDER BY case_name"
    assert project.sql(query) == [("error", None), ("ok", 1)]


def test_imported_commits_follow_the_repository(project, tmp_path):
    commits = [project.first, project.commit()]
    for day, commit in enumerate(reversed(commits), 1):
        file = native(tmp_path / "a.jsonl", {"case": "a", "median_us": day})
        project.cli("import", file, "--commit", commit, "--date", f"2026-01-0{day}")
    assert project.sql("SELECT commit_sha FROM timeline ORDER BY place") == [(c,) for c in commits]


@pytest.mark.parametrize("name", ["all.csv", "all.parquet"])
def test_an_export_imports_again_with_its_names_as_text(project, tmp_path, name):
    project.cli("import", history_csv(tmp_path / "a.csv", {case: [1.5, 2] for case in AWKWARD}))
    project.cli("export", tmp_path / name)
    assert "Added 0" in project.cli("import", tmp_path / name).stdout
    project.cli("import", tmp_path / name, "--home", tmp_path / "other")
    query = "SELECT case_name, commit_sha, measured_at, median_us FROM results ORDER BY ALL"
    answers = [
        project.cli("sql", query, "--format", "json", "--home", home).stdout
        for home in (project.home.root, tmp_path / "other")
    ]
    assert answers[0] == answers[1]
    assert len(json.loads(answers[0])) == 12


def test_names_print_in_an_ascii_locale(project, tmp_path):
    project.cli("import", native(tmp_path / "a.jsonl", {"case": "größe", "median_us": 1}))
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "größe" in project.shell("sql", "FROM results", "--format", "csv", env=env).stdout


def test_no_cell_of_a_csv_is_a_formula(project, tmp_path):
    project.cli("import", history_csv(tmp_path / "a.csv", {"=1+1": [1]}))
    query = 'SELECT case_name AS "=name", -1 AS n, [case_name] AS list FROM results'
    project.cli("export", tmp_path / "out.csv", "--query", query)
    printed = project.cli("sql", query, "--format", "csv").stdout
    for text in ((tmp_path / "out.csv").read_text(), printed):
        header, row = csv.reader(io.StringIO(text))
        assert (header[0], row[0], row[1], row[2][0]) == ("'=name", "'=1+1", "-1", "[")


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM runs",
        "DROP VIEW results",
        "COPY results TO '{tmp}/out.csv'",
        "ATTACH '{tmp}/out.db'",
        "SET enable_external_access = true",
    ],
)
def test_sql_changes_nothing(project, tmp_path, query):
    project.cli("import", history_csv(tmp_path / "a.csv", {"a": [1]}))
    before = project.home.warehouse.read_bytes()
    with pytest.raises(NightbenchError, match=r"read-only|disabled|locked"):
        project.cli("sql", query.format(tmp=tmp_path) + "; SELECT 1")
    assert project.home.warehouse.read_bytes() == before
    assert not list(tmp_path.glob("out.*"))


def test_a_rebuild_restores_runs_imports_incidents_and_aliases(project, tmp_path):
    project.cli("import", history_csv(tmp_path / "a.csv", {"old": [1, 2]}), "--device", "H100")
    (tmp_path / "a.csv").unlink()
    project.cli("alias", "old", "new")
    project.commit(add="incorrect")
    project.cli("run")
    queries = [EVERYTHING, "FROM incidents", "FROM commits", "FROM imports", "FROM validations"]
    before = list(map(project.sql, queries))
    assert all(before)
    project.home.warehouse.unlink()
    project.home.warehouse.write_bytes(b"damaged")
    with pytest.raises(NightbenchError, match="nightbench rebuild"):
        project.sql("FROM results")
    project.cli("rebuild")
    assert list(map(project.sql, queries)) == before


def test_an_alias_carries_parameters_and_the_last_version_over(project, tmp_path):
    nights = [("sum[n=8]", "v1"), ("sum[n=8]", "v2"), ("total[n=8]", "v3"), ("total[n=8]", "v4")]
    for night, (case, version) in reversed(list(enumerate(nights, 1))):
        rows = [{"case": name, "version": version, "median_us": night} for name in (case, "summit")]
        file = native(tmp_path / "a.jsonl", *rows)
        project.cli("import", file, "--commit", sha(night), "--date", f"2026-01-0{night}")
    project.cli("alias", "sum", "total")
    query = """SELECT list(value ORDER BY value) FROM results WHERE case_name = 'total[n=8]'
               GROUP BY line_no ORDER BY 1"""
    assert project.sql(query) == [([1],), ([2, 3],), ([4],)]
    assert project.sql("SELECT count(*) FROM case_history('summit')") == [(4,)]
    with pytest.raises(NightbenchError, match="lead back"):
        project.cli("alias", "total", "sum")
    project.cli("alias", "sum")
    with pytest.raises(NightbenchError, match="two cases"):
        project.cli("alias", "summit", "sum[n=8]")
    assert project.sql(query) == [([3],), ([4],)]


def test_a_command_suite_may_write_another_tools_format(project):
    report = {
        "context": {"date": "2026-01-01T00:00:00+00:00", "num_cpus": 2},
        "benchmarks": [{"name": "BM_add/8", "iterations": 9, "real_time": 500, "time_unit": "ns"}],
    }
    project.repository.commit({"report": json.dumps(report)})
    project.configure(
        base=CONFIG.replace('"python3 -S bench.py"', "'cp report \"$NIGHTBENCH_RESULTS\"'")
    )
    assert project.cli("run").exit_code == 0
    query = "SELECT suite, case_name, median_us, source FROM results"
    assert project.sql(query) == [("ops", "BM_add/8", 0.5, "pipeline")]
    project.repository.commit({"report": json.dumps(report)[:-20]})
    assert "cut short" in project.cli("run").stdout


def test_an_interval_is_plain_text_in_every_format(project, tmp_path):
    project.cli("import", history_csv(tmp_path / "a.csv", {"a": [1, 2, 3]}))
    query = """SELECT max(measured_at) - min(measured_at) AS age, 1 AS n,
                   [{'n': age}] AS nested FROM results"""
    project.cli("export", tmp_path / "out.csv", "--query", query)
    project.cli("export", tmp_path / "out.parquet", "--query", query)
    texts = [project.cli("sql", query, "--format", f).stdout for f in ("table", "csv", "json")]
    for text in [*texts, (tmp_path / "out.csv").read_text()]:
        assert text.count("2 days") == 2

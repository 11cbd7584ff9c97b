import csv
import io
import json
import subprocess
import sys

import pytest

from nightbench.home import Home
from scenes import CONFIG, Repository, call_main, rows, shell


@pytest.mark.slow_variants
@pytest.mark.parametrize(("in_repository", "shell"), [(False, call_main), (True, shell)])
def test_the_starter_runs_as_it_is(tmp_path, in_repository, shell):
    folder = tmp_path / "My Lib"
    commit = Repository(folder).commit() if in_repository else folder.mkdir()
    assert shell("init", cwd=folder).returncode == 0
    assert shell("run", cwd=folder).returncode == 0
    query = "SELECT DISTINCT project, commit_sha, status FROM results"
    assert rows(Home(folder / ".nightbench"), query) == [("My-Lib", commit, "ok")]
    again = shell("init", cwd=folder)
    assert (again.returncode, "already exists" in again.stderr) == (2, True)


@pytest.mark.parametrize(
    ("config", "arguments", "cause"),
    [
        (CONFIG + "[alert]", ["run"], "did you mean 'alerts'"),
        (CONFIG, ["run", "--ref", "nope"], "has no ref or commit 'nope'"),
        (CONFIG, ["run", "--config", "other.toml"], "other.toml does not exist"),
        (CONFIG.replace('url = "lib"', 'url = "gone"'), ["run"], "cannot reach the repository"),
        (
            CONFIG + "[runtime]\nkind = 'container'\nengine = 'docker'",
            ["run"],
            "there is no Docker engine",
        ),
        (CONFIG + "[suites.x]\nkind = 'python'\npath = 'x.py'", ["run"], "x.py does not exist"),
        (CONFIG, ["sql", "FROM results"], "there is no history"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(project, monkeypatch, config, arguments, cause):
    project.configure(base=config)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{project.path.parent}/none")
    result = call_main(*arguments, cwd=project.path)
    assert result.returncode == 2
    # A night that began and was aborted says where its report and its email are.
    assert [line.split(":")[0] for line in result.stdout.splitlines()] in ([], ["Report", "Email"])
    assert cause in result.stderr
    assert "Traceback" not in result.stderr
    assert not project.home.runs.exists()


def test_sql_prints_three_formats(project):
    project.cli("run")
    query = "SELECT case_name, commit_sha, tainted FROM results WHERE case_name = 'add'"
    assert json.loads(project.cli("sql", query, "--format", "json").stdout) == [
        {"case_name": "add", "commit_sha": project.first, "tainted": False}
    ]
    assert list(csv.reader(io.StringIO(project.cli("sql", query, "--format", "csv").stdout))) == [
        ["case_name", "commit_sha", "tainted"],
        ["add", project.first, "false"],
    ]
    assert project.cli("sql", query).stdout.split()[-3:] == ["add", project.first[:10], "False"]
    empty = project.cli("sql", f"{query} AND false", "--format", "csv")
    assert empty.stdout == "case_name,commit_sha,tainted\n"


def test_help_imports_nothing_heavy():
    code = "import sys, nightbench.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-P", "-c", code], text=True).split()
    assert not {"numpy", "duckdb", "pydantic", "pandas", "torch", "jinja2"} & set(loaded)


def test_a_command_in_the_wrong_folder_starts_no_second_history_unasked(project, tmp_path):
    project.nights(1)
    for command in (["watchdog"], ["run"], ["backfill", "main~1..main"], ["report"], ["replay"]):
        result = call_main(*command, "--config", project.config_path, cwd=tmp_path)
        assert (result.returncode, "name it with --home" in result.stderr) == (2, True), command
    assert not (tmp_path / ".nightbench").exists()
    asked = call_main("run", "--home=.nightbench", "--config", project.config_path, cwd=tmp_path)
    assert (asked.returncode, (tmp_path / ".nightbench/runs").exists()) == (0, True)


def test_a_mute_ends_at_the_same_moment_in_sql(project):
    project.commit(mul="incorrect")
    project.cli("run", "--no-report")
    [(incident,)] = project.sql("SELECT id FROM incidents")
    project.cli("incidents", "mute", incident, "--until=2999-03-01T00:00+05:00", "--reason=later")
    assert project.sql("SELECT muted_until::VARCHAR FROM incidents") == [("2999-02-28 19:00:00",)]


def test_an_export_with_a_time_and_a_throughput_for_one_case_can_be_imported(project):
    lines = [
        {"details": {"problem": 4096}, "case": "gemm", "median_us": 2},
        {"case": "gemm", "value": 900, "unit": "GB/s", "bigger_is_better": True},
    ]
    (project.path / "run").write_text("\n".join(map(json.dumps, lines)))
    project.cli("import", project.path / "run")
    assert project.sql("FROM solutions") == []
    project.cli("export", project.path / "all.csv")
    project.cli("import", project.path / "all.csv", "--home", project.path / "other")
    query = "SELECT unit, value, run_no FROM results ORDER BY 1"
    assert rows(Home(project.path / "other"), query) == project.sql(query)
    assert len(project.sql(query)) == 2

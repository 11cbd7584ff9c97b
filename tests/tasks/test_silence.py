"""Whole nights in which something is wrong, and silence would be the wrong answer."""

import json

import pytest

from nightbench.tasks.pin import new_night_id, pin
from nightbench.tasks.pipeline import run_suites
from scenes import CONFIG, PYTHON_SUITE, body, reproduce

INCIDENTS = "SELECT kind, state, culprit_commit FROM incidents ORDER BY opened_at, kind"


def run(project):
    return project.cli("run", "--no-report").exit_code


def accept_all(project):
    for (incident,) in project.sql("SELECT id FROM incidents WHERE state = 'open'"):
        project.cli("incidents", "accept", incident)


@pytest.mark.slow_variants
@pytest.mark.parametrize(
    ("factor", "night", "new_commits"), [(2, 2, False), (1.2, 2, True), (1.05, 5, True)]
)
def test_a_lasting_slowdown_outside_git_is_reported_once(project, factor, night, new_commits):
    project.nights(5)
    project.weather(mul=[factor] * 200)
    statuses = []
    for _ in range(night + 1):
        if new_commits:
            project.commit()
        statuses.append(run(project))
    assert statuses == [0] * (night - 1) + [1, 1]
    assert project.sql(INCIDENTS) == [("environment", "open", None)]
    [message] = project.emails()
    assert "shows it at both commits" in body(message)
    assert "between" not in message["Subject"]
    assert "To reproduce" not in body(message)


@pytest.mark.slow
def test_a_small_shift_outside_git_is_listed_and_rerun_no_more(project):
    project.nights(5)
    project.weather(mul=[1.03] * 200)
    project.nights(3)
    left = (project.path / "weather").read_text().count("1.03")
    project.nights(2)
    assert "1 unexplained shift" in project.cli("run").stdout
    assert (project.path / "weather").read_text().count("1.03") == left - 3
    assert "Unexplained shifts" in (project.home.report / "index.html").read_text()
    assert project.emails() == project.sql(INCIDENTS) == []
    project.weather()
    assert "shift" not in project.cli("run", "--no-report").stdout


@pytest.mark.slow
def test_memory_that_grows_outside_git_blames_no_commit(project):
    project.commit(mul={"median_us": 20, "peak_memory_bytes": 2**20})
    project.nights(2)
    project.weather(mul=[{"median_us": 20, "peak_memory_bytes": 2**24}] * 200)
    assert [(project.commit(), run(project))[1] for _ in range(2)] == [0, 1]
    assert (
        project.emails()[0]["Subject"] == "[lib] mul using more memory with the environment (16.0x)"
    )
    assert project.sql("SELECT unit, metric FROM findings") == [("bytes", "peak_memory")]


@pytest.mark.slow
def test_an_accepted_failure_of_a_suite_covers_no_other(project):
    command = CONFIG.replace("python3 -S bench.py", "python3 -S bench.py; exit 1")
    project.configure("[build]\ncommand = 'test ! -e broken'", base=command)
    assert run(project) == 1
    accept_all(project)
    project.commit(add=None)
    assert run(project) == 1
    accept_all(project)
    assert run(project) == 0
    guilty, _ = project.repository.commit({"broken": ""}), project.commit()
    assert run(project) == 1
    assert project.sql(INCIDENTS) == [
        ("error", "accepted", None),
        ("missing", "accepted", None),
        ("error", "open", guilty),
    ]
    assert len(project.emails()) == 3
    assert "does not build" not in (shown := reproduce(project)).output
    assert "build: the command exited" in shown.stdout


@pytest.mark.slow
def test_runs_that_were_never_judged_are_new_once(project):
    project.nights(1)
    commits = []
    for night in range(10):
        commits.append(project.commit(mul=40 if night else 20))
        planned = pin(project.config, project.home, new_night_id())
        run_suites(project.config, project.home, planned)
    assert [run(project), run(project)] == [1, 1]
    assert project.sql(INCIDENTS) == [("slower", "open", commits[1])]
    judgements = sorted(
        project.home.root.glob("nights/*/judgement.json"), key=lambda p: p.stat().st_mtime_ns
    )
    assert [len(json.loads(path.read_text())["late_runs"]) for path in judgements] == [0, 10, 0]


def squash(project, **times):
    project.repository.git("reset", "--quiet", "--soft", project.first)
    return project.commit("Squashed", **times)


def test_a_squash_of_every_measured_commit_is_compared_with_them(project):
    project.nights(2)
    guilty = squash(project, mul=40)
    assert [run(project), run(project)] == [1, 1]
    assert (project.sql(INCIDENTS), len(project.emails())) == ([("slower", "open", guilty)], 1)
    project.commit(mul=20)
    assert "mul fixed" in project.cli("run", "--no-report").stdout


@pytest.mark.slow
def test_cases_that_only_squashed_commits_had_keep_their_baseline(project):
    run(project)
    project.commit(div=5, pow=5)
    run(project)
    squash(project, div=10, pow=None)
    assert run(project) == 1
    found = project.sql("SELECT kind, case_name FROM findings ORDER BY ALL")
    assert found == [("missing", "pow"), ("slower", "div")]


def test_a_case_that_is_no_longer_timed_is_reported(project):
    project.nights(1)
    guilty, _ = project.commit(mul="verified_only"), project.commit()
    assert run(project) == 1
    assert project.sql(INCIDENTS) == [("missing", "open", guilty)]
    assert "is no longer timed" in reproduce(project).stdout
    project.commit(mul=20)
    assert run(project) == 0


@pytest.mark.slow_variants
@pytest.mark.parametrize("time", [20, 40])
@pytest.mark.parametrize(
    "rewrite",
    [
        """sed -i 's/{/{"version": "2", /' "$NIGHTBENCH_RESULTS\"""",
        """echo '{"nightbench": 1, "device": "Another"}' >> "$NIGHTBENCH_RESULTS\"""",
    ],
    ids=["version", "device"],
)
def test_a_series_that_starts_anew_still_compares_the_commits(project, rewrite, time):
    project.nights(1)
    command = json.dumps(f"python3 -S bench.py; {rewrite}")
    project.configure(base=CONFIG.replace('"python3 -S bench.py"', command))
    guilty, _ = project.commit(mul=time), project.commit()
    assert run(project) == (time != 20)
    assert project.sql(INCIDENTS) == [("slower", "open", guilty)][: time != 20]
    if time != 20:
        project.commit(mul=20)
        assert run(project) == 0


@pytest.mark.slow
@pytest.mark.parametrize("place", [0, 1])
def test_a_backfill_finds_a_small_step_right_after_its_start(project, place):
    commits = [project.commit(mul=20.8 if n >= place else 20) for n in range(3)]
    assert project.cli("backfill", f"{project.first}..main", "--no-report").exit_code == 1
    assert project.sql(INCIDENTS) == [("slower", "open", commits[place])]


def test_a_cost_on_a_minority_of_calls_counts_and_a_spike_does_not(project):
    project.nights(1)
    spiky = project.commit(mul={"samples_us": [20] * 19 + [2000]})
    assert run(project) == project.cli("compare", project.first, spiky).exit_code == 0
    guilty, _ = project.commit(mul={"samples_us": [20] * 14 + [60] * 6}), project.commit()
    assert run(project) == 1
    assert project.sql(INCIDENTS) == [("slower", "open", guilty)]
    assert "A minority of calls" in body(project.emails()[0])
    assert "| mul (default, wall, mean) | slower |" in reproduce(project).stdout


CASES = """
import sys
sys.path.append({outside!r})
import numpy as np
from nightbench import case

@case(backends=["numpy"])
def fill():
    import {module} as sizes
    return np.ones(sizes.N)
"""


@pytest.mark.slow
@pytest.mark.parametrize("file", ["cases/_sizes.py", "elsewhere/sizes.py"])
def test_a_file_outside_the_commit_that_changes_the_work_is_named(project, file):
    for folder in ("cases", "elsewhere"):
        (project.path / folder).mkdir()
    sizes = project.path / file
    source = CASES.format(outside=str(project.path / "elsewhere"), module=sizes.stem)
    (project.path / "cases/all.py").write_text(source)
    # Memory has no noise, and times are left out of it.
    overrides = "[[detection.overrides]]\nmin_change = 1e9"
    project.configure(overrides, base=PYTHON_SUITE.replace("cases.py", "cases"))
    for count in ("10_000", "10_000", "2 * 10_000", "2 * 10_000"):
        sizes.write_text(f"N = {count}")
        run(project)
    assert project.sql(INCIDENTS) == [("environment", "open", None)]
    assert f"{file} changed" in body(project.emails()[0])
    assert project.sql("SELECT count(DISTINCT case_version) FROM results") == [(1,)]


def test_one_damaged_old_record_stops_no_night_report_or_backfill(project):
    project.nights(1)
    for pattern in ("nights/*/night.json", "nights/*/outcome.json", "runs/*/manifest.json"):
        next(project.home.root.glob(pattern)).write_text("{")
    project.commit(mul=40)
    assert project.cli("run").exit_code == 1
    assert project.cli("backfill", "main~1..main", "--no-report").exit_code == 1

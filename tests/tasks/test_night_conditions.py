"""Slowdowns that a rerun of the case alone, at two commits, does not show."""

import pytest

from scenes import body

INCIDENTS = "SELECT kind, state, culprit_commit FROM incidents"


def test_a_lasting_shift_after_a_single_run_is_emailed_once_by_its_second_night(project):
    project.nights(1)
    project.weather(mul=[4] * 200)
    assert [project.cli("run", "--no-report").exit_code for _ in range(3)] == [0, 1, 1]
    assert project.sql(INCIDENTS) == [("environment", "open", None)]
    [message] = project.emails()
    assert message["Subject"] == "[lib] mul slower with the environment (4.0x)"


@pytest.mark.slow
def test_a_slowdown_that_needs_an_earlier_case_is_bisected_in_its_suite(project):
    project.nights(5)
    bench = (project.repository.path / "bench.py").read_text()
    after_add = "time *= 5 if case == 'mul' and 'add' in (wanted or ['add']) else 1"
    project.commit()
    guilty = project.repository.commit(
        {"bench.py": bench.replace("# Weather", f"{after_add}\n        # Weather")}
    )
    project.commit()
    assert project.cli("run", "--no-report").exit_code == 1
    assert project.sql(INCIDENTS) == [("slower", "open", guilty)]
    [message] = project.emails()
    assert message["Subject"] == f"[lib] mul slower (5.0x), caused by {guilty[:10]}"
    assert "--case" not in body(message).partition("To reproduce")[2].splitlines()[0]

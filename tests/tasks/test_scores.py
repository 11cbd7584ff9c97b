"""Metrics for which bigger is better, and that are negative, reach zero or repeat exactly."""

import pytest

from scenes import body

INCIDENTS = "SELECT kind, state, culprit_commit FROM incidents"
FINDINGS = "SELECT case_name, round(before, 4), round(after, 4) FROM findings ORDER BY ALL"


def scores(unit="points", **values):
    return {
        case: {"value": value, "unit": unit, "bigger_is_better": True}
        for case, value in values.items()
    }


def test_a_negative_score_that_falls_is_reported_and_one_that_rises_is_not(project):
    project.commit(**scores(below=-20, across=0.5, rising=-90))
    assert project.cli("run", "--no-report").exit_code == 0
    guilty, _ = project.commit(**scores(below=-75, across=-2, rising=-30)), project.commit()
    assert project.cli("run", "--no-report").exit_code == 1
    assert project.sql(INCIDENTS) == [("slower", "open", guilty)]
    assert project.sql(FINDINGS) == [("across", 0.5, -2), ("below", -20, -75)]
    [message] = project.emails()
    assert "-20 points → -75 points" in body(message)
    assert "0.5 points → -2 points" in body(message)


@pytest.mark.slow
def test_a_backfill_names_the_commit_at_which_a_rate_reached_zero(project):
    rates = [64, 64.1, 63.9, 64.05, 63.95, 64.02, 63.98, 0]
    commits = [project.commit(**scores("images/s", serve=rate)) for rate in rates]
    assert project.cli("backfill", f"{commits[0]}..main", "--no-report").exit_code == 1
    assert project.sql(INCIDENTS) == [("slower", "open", commits[-1])]
    assert project.sql(FINDINGS) == [("serve", pytest.approx(64, abs=0.1), 0)]


@pytest.mark.slow_variants
@pytest.mark.parametrize("nights", [1, 6])
def test_half_a_percent_counts_for_an_exact_accuracy_but_not_for_a_speed(project, nights):
    base = project.commit(**scores("share", accuracy=0.8), **scores("images/s", serve=800))
    project.nights(nights)
    guilty = project.commit(**scores("share", accuracy=0.796), **scores("images/s", serve=796))
    assert project.cli("run", "--no-report").exit_code == 1
    assert project.sql(INCIDENTS) == [("slower", "open", guilty)]
    assert project.sql(FINDINGS) == [("accuracy", 0.8, 0.796)]
    assert "accuracy worse (-0.5%)" in project.emails()[0]["Subject"]
    statuses = {
        case: project.cli("compare", base, guilty, "--case", case).exit_code
        for case in ("accuracy", "serve")
    }
    assert statuses == {"accuracy": 1, "serve": 0}

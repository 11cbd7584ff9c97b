import json

import pytest

from nightbench.records import NightbenchError


def verdicts(result):
    return {row["case_name"]: row["verdict"] for row in json.loads(result.stdout)}


def test_every_verdict_and_no_history(project):
    base = project.commit(same=5, wrong=5, gone=5, mended="error", never="unsupported")
    change = project.commit(add=5, mul=21, wrong="incorrect", gone=None, mended=5, added=1)
    result = project.cli("compare", base, change, "--format", "json")
    assert result.exit_code == 1
    assert verdicts(result) == {
        "wrong": "incorrect",
        "gone": "missing",
        "mul": "slower",
        "mended": "fixed",
        "add": "faster",
        "added": "new",
        "same": "unchanged",
        "never": "not compared",
    }
    assert not project.home.warehouse.exists()


def test_the_mean_covers_common_cases_and_says_how_many(project):
    result = project.cli("compare", project.first, project.commit(add=5, mul=10, **{"a|b": 9999}))
    assert result.exit_code == 0
    assert "Geometric mean -50.0%, over the 2 of 3 series" in result.stdout
    assert r"| a\|b (default, wall) | new |" in result.stdout


def test_a_comparison_of_nothing_fails(project):
    result = project.cli("compare", "main", "main", "--case", "no such case")
    assert result.exit_code == 1
    assert "nothing was compared" in result.stdout


def test_a_change_that_does_not_build_fails_and_such_a_base_cannot_be_judged(project):
    project.configure("[build]\ncommand = 'test ! -e broken'")
    broken = project.repository.commit({"broken": ""})
    assert project.cli("compare", project.first, broken).exit_code == 1
    with pytest.raises(NightbenchError, match="does not build"):
        project.cli("compare", broken, project.first)


@pytest.mark.parametrize("weather", [["error"], [1, "error"]])
def test_one_crash_decides_nothing(project, weather):
    project.weather(add=weather)
    result = project.cli("compare", project.first, project.commit(add=15), "--format", "json")
    assert verdicts(result)["add"] == "slower"

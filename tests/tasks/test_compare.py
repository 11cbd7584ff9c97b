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


@pytest.mark.slow_variants
@pytest.mark.parametrize("weather", [["error"], [1, "error"]])
def test_one_crash_decides_nothing(project, weather):
    project.weather(add=weather)
    result = project.cli("compare", project.first, project.commit(add=15), "--format", "json")
    assert verdicts(result)["add"] == "slower"


@pytest.mark.slow
def test_a_large_change_that_noise_leaves_unsettled_is_inconclusive(project):
    change = project.commit(mul=28.2)
    # The commits take turns as AB BA, so the pairs' ratios swing far to either side.
    project.weather(mul=[1, 5] * 40)
    result = project.cli("compare", project.first, change)
    assert result.exit_code == 3
    assert result.stdout.startswith("### nightbench: inconclusive from")
    assert "1 series inconclusive, because the measurements were too noisy" in result.stdout


def test_noise_that_rules_out_a_large_change_passes(project):
    project.weather(mul=[1, 1.04] * 20, add=[1, 1.04] * 20)
    result = project.cli("compare", "main", "main")
    assert result.exit_code == 0
    assert "inconclusive, but no sign of a 10% slowdown" in result.stdout


@pytest.mark.slow
def test_noise_that_hides_a_large_change_in_most_series_does_not_pass(project):
    project.weather(mul=[1, 3] * 40, add=[1, 3] * 40)
    assert project.cli("compare", "main", "main").exit_code == 3


def test_a_budget_that_runs_out_is_inconclusive_and_says_so(project):
    result = project.cli("compare", "main", "main", "--budget", 0)
    assert result.exit_code == 3
    assert "The time budget left no verdict on: ops" in result.stdout


def test_memory_precision_and_changed_failures_count_as_in_a_night(project):
    def wrong(ratio):
        return {"status": "incorrect", "reason": f"off by {ratio}", "error_ratio": ratio}

    def results(memory, error, reason, ratio):
        return {
            "add": {"median_us": 1, "peak_memory_bytes": memory},
            "mul": {"median_us": 1, "error_ratio": error},
            "other": {"status": "error", "reason": reason},
            "worse": wrong(ratio),
            "alike": wrong(2 + error),
        }

    base = project.commit(shaky=1, **results(2**20, 0.01, "crash: KeyError", 2))
    change = project.commit(**results(2**24, 0.5, "timeout: after 120 s", 2000))
    project.weather(shaky=[1, "error", "error"])
    assert verdicts(project.cli("compare", base, change, "--format=json")) == {
        "add": "memory",
        "mul": "precision",
        "other": "error",
        "worse": "incorrect",
        "alike": "not compared",
        "shaky": "flaky",
    }


def test_a_case_whose_code_the_base_lacks_is_new(project):
    lacking = {"status": "error", "reason": "crash: ImportError: cannot import name 'div'"}
    base, change = project.commit(div=lacking, pow="unsupported"), project.commit(div=1, pow=1)
    found = verdicts(project.cli("compare", base, change, "--format=json"))
    assert (found["div"], found["pow"]) == ("new", "new")


def test_three_dots_leave_out_what_the_base_gained_since_the_fork(project):
    project.repository.git("checkout", "--quiet", "-b", "feature")
    project.commit()
    project.repository.git("checkout", "--quiet", "main")
    project.commit(mul=10)
    assert "A is no ancestor of B" in project.cli("compare", "main", "feature").stdout
    result = project.cli("compare", "main...feature")
    assert (result.exit_code, "ancestor" in result.stdout) == (0, False)
    assert f"from `{project.first[:10]}`" in result.stdout
    with pytest.raises(NightbenchError, match="name a base"):
        project.cli("compare")


def test_a_detached_checkout_needs_no_tracked_branch(project):
    change = project.commit(mul=40)
    project.repository.git("checkout", "--quiet", "--detach")
    project.repository.git("branch", "--quiet", "--delete", "main")
    assert project.cli("compare", project.first[:10], change[:10]).exit_code == 1
    assert project.cli("compare", "HEAD", "HEAD").exit_code == 0

"""Reruns of more cases than a variable can name, or than a budget can pay for."""

from types import SimpleNamespace

import pytest

from nightbench.tasks.execution import lab, paired_runs
from scenes import body

INCIDENTS = "SELECT kind, state, culprit_commit FROM incidents"
BUDGETS = "[detection]\nconfirm_budget_s = {0}\nbisect_budget_s = {0}"
CASE_S = 10


def test_a_comparison_can_rerun_cases_whose_names_exceed_the_limit_of_a_variable(project):
    # Linux allows 128 KiB. Long names reach that with fewer cases, which is quicker.
    names = [f"conv[{n},{'stride=1,' * 50}]" for n in range(300)]
    assert len("\n".join(names)) > 2**17
    base = project.commit(add=None, mul=None, **{name: {"median_us": 10} for name in names})
    result = project.cli("compare", base, project.commit(), "--format=csv")
    assert result.exit_code == 0
    assert result.stdout.count("unchanged") == len(project.times)


@pytest.mark.slow
def test_a_night_traces_thousands_of_slower_cases_to_their_commit(project):
    names = [f"conv[{n},{'stride=1,' * 16}]" for n in range(2100)]
    project.commit(**{name: {"median_us": 10} for name in names})
    assert project.cli("run", "--no-report").exit_code == 0
    guilty = project.commit(**{name: {"median_us": 11} for name in names})
    assert project.cli("run", "--no-report").exit_code == 1
    assert project.sql(INCIDENTS) == [("slower", "open", guilty)]
    assert project.sql("SELECT count(*) FROM findings") == [(len(names),)]


@pytest.fixture
def clock_of_cases(project, monkeypatch):
    """Budgets run on a clock that only measuring moves: by CASE_S for each case."""
    tally = project.path / "tally"
    tally.touch()
    bench = (project.repository.path / "bench.py").read_text()
    counted = f"open({str(tally)!r}, 'a').write('.')\n        # Weather"
    project.repository.commit({"bench.py": bench.replace("# Weather", counted)})
    clock = SimpleNamespace(monotonic=lambda: CASE_S * tally.stat().st_size)
    for module in (lab, paired_runs):
        monkeypatch.setattr(module, "time", clock)


@pytest.mark.slow
@pytest.mark.usefixtures("clock_of_cases")
def test_a_budget_too_short_for_every_case_finds_the_culprit_with_the_worst(project):
    names = [f"op{n}" for n in range(300)]
    budget = 2 * len(names) * CASE_S  # one pair of each, where a verdict takes four
    project.configure(BUDGETS.format(budget))
    project.commit(**dict.fromkeys(names, 10))
    assert project.cli("run", "--no-report").exit_code == 0
    project.commit()
    guilty, _ = project.commit(**dict.fromkeys(names, 20) | {"op177": 90}), project.commit()
    assert project.cli("run", "--no-report").exit_code == 1
    assert project.sql(INCIDENTS) == [("slower", "open", guilty)]
    [message] = project.emails()
    assert "- op177 " in body(message)
    assert "290 suspects inconclusive (the time budget for reruns ran out)" in body(message)
    assert message["Subject"].endswith(f"slower (up to 9.0x), caused by {guilty[:10]}")
    # A night with enough time goes on with the rest, which are no news.
    project.configure(BUDGETS.format(20 * budget))
    project.commit()
    assert project.cli("run", "--no-report").exit_code == 1
    assert project.sql(INCIDENTS) == [("slower", "open", guilty)]
    assert project.sql("SELECT count(*) FROM findings") == [(len(names),)]
    assert len(project.emails()) == 1

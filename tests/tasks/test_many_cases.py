"""Nights and reruns of more cases than a variable can name, or than a budget can pay for."""

import json
from types import SimpleNamespace

import pytest

from nightbench.tasks.execution import lab, paired_runs
from nightbench.tasks.execution.suite_runner import SuiteRunner, draft_folder
from nightbench.tasks.execution.suites import command
from nightbench.tasks.pin import temporary_night
from nightbench.warehouse.result_file import RESULTS_NAME, read_results
from scenes import CONFIG, body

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


def list_cases(project, names, more="", command="python3 -S bench.py"):
    suite, _, worker = CONFIG.replace("python3 -S bench.py", command).partition("[workers")
    project.configure(base=f"{suite}cases = {json.dumps(names)}\n{more}\n[workers{worker}")


@pytest.mark.slow_variants
@pytest.mark.parametrize("kind", ["plain", "ignores the list", "sharded"])
def test_a_night_measures_each_listed_case_once_however_long_the_list(project, kind):
    names = [f"conv[{n},{'µ=1,' * 200}]" for n in range(330)]
    project.commit(**{name: {"median_us": 10} for name in names})
    command = "NIGHTBENCH_CASES= " * (kind == "ignores the list") + "python3 -S bench.py"
    list_cases(project, names, "shard = true" * (kind == "sharded"), command)
    if kind == "sharded":
        project.config_path.write_text(project.config_path.read_text() + "gpu = [0, 1]\n")
    assert project.cli("run", "--no-report").exit_code == 0
    expected = [*names, "add", "mul"] if kind == "ignores the list" else names
    assert sorted(project.sql("SELECT case_name, status FROM results")) == sorted(
        (name, "ok") for name in expected
    )


@pytest.mark.parametrize(
    ("fault", "measured", "failure"),
    [
        ("exit 0", ["add", "mul"], ""),
        ("exit 3", ["add", "mul"], "crash: exited with status 3"),
        pytest.param(
            "sleep 600", ["add"], "timeout: did not finish in 2 s", marks=pytest.mark.slow
        ),
    ],
)
def test_the_starts_of_a_command_count_as_one_run(project, monkeypatch, fault, measured, failure):
    monkeypatch.setattr(command, "MAX_NAMES_BYTES", 4)
    program = f"if [ $NIGHTBENCH_CASES = gone ]; then {fault}; fi; python3 -S bench.py"
    limit = "timeout_s = 2" if "sleep" in fault else ""
    list_cases(project, ["add", "gone", "mul"], limit, program)
    with (
        temporary_night(project.config, project.home) as night,
        draft_folder(project.home) as folder,
    ):
        runner = SuiteRunner(project.config, project.home, night, "local")
        said = runner.run(
            runner.whole_run("ops", runner.build("ops", {"main": project.first}), folder)
        )
        found = read_results(folder / RESULTS_NAME).results
    assert ([each.case for each in found], said.partition("\n")[0]) == (measured, failure)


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

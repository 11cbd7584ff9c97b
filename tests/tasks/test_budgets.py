"""Budgets, filters and interruptions, on an asv suite whose values its library declares."""

import json
import math
import os

import pytest

from nightbench.checks.investigation.lab import OutOfTime
from nightbench.checks.planning import order
from nightbench.records import NightbenchError
from nightbench.tasks.commands import backfill, compare
from nightbench.tasks.execution import progress
from nightbench.tasks.execution.paired_runs import Sampler
from nightbench.tasks.execution.suite_runner import SuiteRunner
from nightbench.tasks.planning import pairs
from scenes import CONFIG, call_main

SUITE = CONFIG.replace('"command"', '"asv"').replace(
    'command = "python3 -S bench.py"', 'path = "benchmarks"\nsmaller_is_better = ["unit"]'
)
NAMES = ("add", "mul", "sub")
INCIDENTS = "SELECT kind, state, culprit_commit FROM incidents"


def benchmarks(*names):
    text = "".join(f"def track_{name}(): return lib.{name}()\n" for name in names)
    return {"benchmarks/__init__.py": "", "benchmarks/b.py": f"import lib\n{text}"}


def code(name, value=10, before=""):
    return {f"lib/_{name}.py": f"def {name}():\n    {before or 'pass'}\n    return {value}\n"}


def case(name):
    return f"b.track_{name}"


@pytest.fixture
def lib(project):
    project.configure(base=SUITE)
    files = {"lib/__init__.py": "".join(f"from ._{name} import {name}\n" for name in NAMES)}
    files |= {k: v for name in NAMES for k, v in code(name).items()}
    project.start = project.repository.commit(files | benchmarks(*NAMES))
    return project


def night(project, *options, status=0):
    done = project.cli("run", "--no-report", "--format=json", *options)
    assert done.exit_code == status
    return json.loads(done.stdout)["nights"][0]


def measured(found):
    return [each["case_name"].removeprefix("b.track_") for each in found["results"]]


def left_out(found):
    return [(each["reason"], name[8:]) for each in found["left_out"] for name in each["cases"]]


def test_nights_with_no_time_take_turns_and_call_nothing_missing(lib):
    lib.configure("[schedule]\nbudget_s = 0.001", base=SUITE)
    nights = [night(lib) for _ in range(4)]
    assert list(map(measured, nights[:3])) in (
        [["add"], ["mul"], ["sub"]],
        [["add"], ["sub"], ["mul"]],
    )
    assert measured(nights[3]) == ["add"]
    assert left_out(nights[0]) == left_out(nights[3]) == [("budget", "mul"), ("budget", "sub")]
    assert lib.sql("SELECT count(*) FROM left_out") == [(8,)]
    assert lib.sql(INCIDENTS) == []


@pytest.mark.slow
def test_a_case_that_is_gone_is_missing_in_its_turn_and_an_incident_waits_for_its_case(lib):
    night(lib)
    guilty = lib.repository.commit(code("mul", 30) | benchmarks("add", "mul"))
    assert measured(night(lib, "--case", "*mul", status=1)) == ["mul"]
    found = night(lib, "--case", "*add", status=1)
    assert left_out(found) == [("selection", "mul"), ("selection", "sub")]
    assert lib.sql(INCIDENTS) == [("slower", "open", guilty)]
    night(lib, "--budget=0", status=1)
    assert sorted(each[:2] for each in lib.sql(INCIDENTS)) == [
        ("missing", "open"),
        ("slower", "open"),
    ]
    assert "sub" not in str(night(lib, "--budget=0", status=1)["left_out"])


def test_a_suite_that_is_not_selected_keeps_its_incident(project):
    project.configure("[suites.more]\nkind = 'command'\ncommand = 'python3 -S bench.py'")
    project.commit(mul="incorrect")
    night(project, status=1)
    project.commit(mul=20)
    printed = project.cli("run", "--no-report", "--suite=ops").stdout
    assert "Left out 2 cases by --suite or --case: add; mul." in printed
    assert project.sql("SELECT state FROM incidents") == [("open",)]
    night(project, "--suite=more")
    assert project.sql("SELECT state FROM incidents") == [("resolved",)]


@pytest.mark.slow
def test_the_cases_of_a_shard_that_is_left_out_have_not_vanished(project, monkeypatch):
    cases = {f"case{n}": 10 for n in range(8)}
    project.commit(**cases)
    suite = CONFIG.replace('bench.py"', f'bench.py"\nshard = true\ncases = {list(cases)}')
    workers = "model = 'm'\n[workers.other]\ndevice = 'cpu'\nmodel = 'm'"
    project.configure(workers, base=suite)
    night(project)
    interrupt_at(monkeypatch, lambda run: run.shard.worker == "other")
    found = night(project, status=130)
    assert found["results"] and found["left_out"] and not found["incidents"]


@pytest.mark.parametrize("command", [["run"], ["backfill", "main~1..main"]])
def test_a_filter_that_selects_nothing_is_an_error(project, command):
    project.commit()
    with pytest.raises(NightbenchError, match="no suite 'opz': the config has ops"):
        project.cli(*command, "--suite=opz")
    with pytest.raises(NightbenchError, match="no case matches div"):
        project.cli(*command, "--case=div", "--no-report")
    assert project.emails() == []


def test_a_dry_run_puts_what_the_diff_touches_first_and_leaves_nothing(lib):
    night(lib)
    lib.repository.commit(code("sub", 11))
    before = sorted(lib.home.root.glob("[nr]*/*"))
    for command in (["run"], ["backfill", "main~1..main"], ["compare", "main~1", "main"]):
        [step] = json.loads(lib.cli(*command, "--dry-run", "--format=json").stdout)["steps"]
        assert step["touched_by"] == ["lib/_sub.py"]
        assert case("sub") in step["cases"][: 2 if command == ["run"] else 1]
    table = lib.cli("compare", "main~1", "main", "--dry-run", "--budget=0").stdout
    assert "Left out 2 cases by the time budget" in table
    assert sorted(lib.home.root.glob("[nr]*/*")) == before


def interrupt_at(monkeypatch, is_due):
    run = SuiteRunner.run

    def interrupted(runner, suite_run):
        if is_due(suite_run):
            raise KeyboardInterrupt
        return run(runner, suite_run)

    monkeypatch.setattr(SuiteRunner, "run", interrupted)


def ctrl_c_in(project, name):
    """Once, the case sends nightbench the signal that Ctrl-C does, and waits to be ended."""
    flag = project.path / "pid"
    send = f"os.kill(int(open({str(flag)!r}).read()), 2), os.remove({str(flag)!r}), time.sleep(60)"
    return code(name, before=f"import os, time; os.path.exists({str(flag)!r}) and ({send})"), flag


@pytest.mark.slow_variants
@pytest.mark.parametrize("command", [["run"], ["backfill", "main~1..main"]])
def test_ctrl_c_keeps_and_reports_what_was_measured_and_the_command_goes_on(lib, command):
    files, flag = ctrl_c_in(lib, "sub")
    lib.repository.commit(files | code("add", before="1 / 0"))
    flag.write_text(str(os.getpid()))
    done = lib.cli(*command, "--no-report")
    flag.unlink(missing_ok=True)
    assert done.exit_code == 130
    assert "b.track_add" in done.stdout and "by the interruption" in done.stdout
    assert lib.emails() == []
    assert lib.cli(*command, "--no-report").exit_code == 1
    head = lib.repository.git("rev-parse", "main")
    counts = f"SELECT count(*) FROM results WHERE commit_sha = '{head}' AND status = 'ok'"
    assert lib.sql(counts) == [(2,)]
    assert [kind for kind, *_ in lib.sql(INCIDENTS)] == ["error"]


@pytest.mark.slow
def test_a_backfill_names_a_touched_cases_culprit_before_it_measures_the_rest(lib, monkeypatch):
    lib.repository.commit()
    guilty, last = lib.repository.commit(code("sub", 30)), lib.repository.commit()
    monkeypatch.setattr(backfill, "FIRST_ROUND_S", order.STARTUP_S + order.CASE_S)
    arguments = ("backfill", f"{lib.start}..main", "--budget=600", "--no-report")
    with monkeypatch.context() as patch:
        one_round = property(lambda it: 0 if it._rounds else 600)
        patch.setattr(backfill.Backfill, "_left_s", one_round)
        done = call_main(*arguments, cwd=lib.path)
    assert done.returncode == 1
    assert f"Found: b.track_sub worse (3.0×), caused by {guilty[:10]}" in done.stderr
    assert "Left out 2 cases by the time budget: b.track_add; b.track_mul." in done.stdout
    assert "Left out 1 case at the commits between the ends by" in done.stdout
    assert set(lib.sql("SELECT case_name, commit_sha FROM results")) == {
        (case("sub"), sha) for sha in (lib.start, last)
    }
    assert "Left out" not in call_main(*arguments, cwd=lib.path).stdout
    assert lib.sql("SELECT count(*), count(DISTINCT (case_name, commit_sha)) FROM results") == [
        (12, 12)
    ]
    assert lib.sql(INCIDENTS) == [("slower", "open", guilty)]
    assert lib.sql("SELECT count(*) FROM findings") == [(1,)]


def test_a_backfill_with_no_time_does_not_pass(project):
    project.commit()
    done = project.cli("backfill", "main~1..main", "--budget=0", "--no-report")
    assert (done.exit_code, "Left out 1 suite by the time budget" in done.stdout) == (3, True)


@pytest.mark.slow
def test_a_backfill_skips_the_middle_of_what_fails_alike_and_sets_aside_what_cannot_run(project):
    scripts = {"absent": "import no_such_package", "own": "import helpers.gone", "bad": "1 / 0"}
    project.configure(
        "".join(f"[suites.{n}]\nkind = 'script'\ncommand = 'python {n}.py'\n" for n in scripts)
    )
    files = {f"{name}.py": text for name, text in scripts.items()} | {"helpers/x.py": ""}
    start, *_ = project.repository.commit(files), project.commit(), project.commit()
    printed = project.cli("backfill", f"{start}..main", "--no-report").stdout
    assert "Set aside absent: it needs the package no_such_package." in printed
    runs = "SELECT suite, count(*), count(failure) FROM runs GROUP BY ALL ORDER BY ALL"
    assert project.sql(runs) == [("absent", 1, 0), ("bad", 2, 2), ("ops", 3, 0), ("own", 2, 2)]
    assert night(project, status=1)["failed_suites"] == ["own on local", "bad on local"]


@pytest.mark.slow
def test_a_suite_that_fails_only_at_the_start_of_a_range_is_measured_at_the_rest(project):
    project.configure("[suites.tests]\nkind = 'tests'")
    start = project.repository.commit({"conftest.py": "1 / 0", "test_a.py": "def test_a(): pass"})
    project.repository.commit({"conftest.py": ""}), project.commit()
    done = project.cli("backfill", f"{start}..main", "--suite=tests", "--budget=200", "--no-report")
    assert "fail alike" not in done.stdout
    assert project.sql("SELECT count(*), count(failure) FROM runs") == [(3, 1)]


@pytest.mark.slow
def test_a_package_that_a_commit_in_the_range_began_to_import_is_that_commits_fault(lib):
    lib.configure("[suites.more]\nkind = 'command'\ncommand = 'python3 -S bench.py'", base=SUITE)
    guilty = lib.repository.commit({"lib/_add.py": "import no_such_package\ndef add(): pass"})
    assert lib.cli("backfill", f"{lib.start}..main", "--no-report").exit_code == 1
    assert lib.sql(INCIDENTS) == [("error", "open", guilty)]


@pytest.mark.slow
def test_a_script_that_was_stopped_goes_on_with_its_later_cases(project):
    timer = "Timer('lib.f(n)', globals=globals(), label='f', sub_label=str(n)).timeit()"
    script = f"import lib\nfrom torch.utils.benchmark import Timer\nfor n in range(3): {timer}"
    project.repository.commit({"lib.py": "def f(n): return n", "bench_f.py": script})
    suite = CONFIG.replace('"command"', '"script"').replace(
        "python3 -S bench.py", "python bench_f.py"
    )
    project.configure("[[detection.overrides]]\nmin_change = 1e9", base=suite)
    names = [measured(night(project, "--budget=0")) for _ in range(3)]
    assert [len(each) for each in names] == [1, 1, 1]
    assert len({each[0] for each in names}) == 3


def compared(lib, monkeypatch, rounds, *options, stop=OutOfTime):
    """Time runs out after so many rounds."""
    measure, count = compare.measure, iter(range(1, 100))

    def out_of_time(_):
        raise stop

    def until_time_is_up(*arguments):
        if next(count) > rounds:
            patch.setattr(Sampler, "_time_left", out_of_time)
        measure(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(compare, "measure", until_time_is_up)
        return lib.cli("compare", lib.start, "main", *options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "rounds", "status"), [("README.md", 1, 0), ("kernel.cu", 1, 3), ("kernel.cu", 2, 0)]
)
def test_touched_first_passes_unless_what_is_left_out_may_have_changed(
    lib, monkeypatch, file, rounds, status
):
    lib.repository.commit(code("sub", before="0") | {file: ""})
    done = compared(lib, monkeypatch, rounds, "--touched-first")
    assert done.exit_code == status
    assert ("Cases: b.track_add; b.track_mul\n" in done.stdout) == (rounds == 1)
    assert status == 0 or file in done.stdout


@pytest.mark.slow
def test_a_comparison_that_is_cut_into_rounds_can_be_interrupted_and_goes_on(lib, monkeypatch):
    lib.repository.commit(code("add", 30))
    monkeypatch.setattr(pairs, "PROCESSES", math.inf)  # so that each round has one case
    monkeypatch.setattr(compare, "MAX_EXPLAINED", 0)

    def verdicts(done):
        return {row["case_name"][8:]: row["verdict"] for row in json.loads(done.stdout)}

    done = compared(lib, monkeypatch, 1, "--format=json", stop=KeyboardInterrupt)
    first = {"add": "slower", "": "inconclusive", "mul": "not compared", "sub": "not compared"}
    assert (done.exit_code, verdicts(done)) == (130, first)
    done = compared(lib, monkeypatch, 2, "--format=json")
    whole = {"add": "slower", "mul": "unchanged", "sub": "unchanged"}
    assert (done.exit_code, verdicts(done)) == (1, whole)


def test_the_time_left_counts_what_is_to_come_and_ends_with_the_budget(monkeypatch):
    clock = [0]
    monkeypatch.setattr(progress, "now", lambda: clock[0])
    (state := progress.Progress()).start(budget_s=200)
    state.expect("first", 60), state.expect("second", 100)
    with state.step("measuring", "first"), state.step("its third case"):
        clock[0] = 20
        assert str(state.status) == "0:20 spent, about 2:20 left: its third case"
        clock[0] = 72
        assert state.status.left_s == 118
        state.expect("reruns", 4000)
        assert state.status.left_s == 128


@pytest.mark.slow_variants
@pytest.mark.parametrize(
    ("kernels", "rise", "others_vary", "is_suspect"),
    [
        ("old", 1.06, 0, False),
        ("old", 1.15, 0, True),
        ("new", 1.02, 0.01, True),
        ("", 1.02, 0.01, False),
    ],
)
def test_at_the_ends_of_a_range_new_kernels_are_rerun_at_once_and_the_same_ones_wait(
    project, caplog, kernels, rise, others_vary, is_suspect
):
    def result(time, gpu="old"):
        details = {"fingerprint": {"gpu": gpu}}
        return {"clock": "device", "median_us": time, "launches": 1, "details": details}

    def commit(mul, vary):
        others = {f"other{n}": result(100 * (1 + vary * (n - 4) / 2)) for n in range(9)}
        return project.repository.commit({"times.json": json.dumps({"mul": mul, **others})})

    start = commit(result(100), 0)
    project.repository.commit({"notes": "between"})
    commit(result(100 * rise, kernels), others_vary)
    caplog.set_level("INFO")
    project.cli("backfill", f"{start}..main", "--no-report")
    first_round = caplog.text.split("Loaded ")[1]
    assert ("mul (default, device) slower" in first_round) == is_suspect
    assert rise < 1.05 or "Culprit of mul" in caplog.text

"""Whole nights, through `nightbench run`."""

import json
import signal
import subprocess

import psutil
import pytest

from scenes import CONFIG, NIGHTBENCH, PYTHON_SUITE, Repository, alive, body, wait_until

CASES = """
from nightbench import case
import mylib

@case(inputs=lambda rng: [rng.standard_normal(64)], reference=lambda x: 2 * x, backends=["numpy"])
def double(x):
    return mylib.double(x)
"""


def test_a_night_stores_results_with_their_provenance(project):
    result = project.cli("run")
    assert (result.exit_code, project.emails()) == (0, [])
    [(median, samples, commit, device)] = project.sql(
        "SELECT median_us, samples_us, commit_sha, device FROM results WHERE case_name = 'add'"
    )
    assert median == sorted(samples)[2] == pytest.approx(10, rel=0.01)
    assert commit == project.first
    [(environment, pins)] = project.sql("SELECT environment, pins FROM runs")
    assert json.loads(environment)["cpu"] == device
    assert json.loads(pins) == {"main": project.first}
    assert project.sql("SELECT bool_and(passed) FROM validations") == [(True,)]


@pytest.mark.slow_variants
@pytest.mark.parametrize(
    ("fate", "kind"),
    [
        ("incorrect", "incorrect"),
        ("error", "error"),
        ("unsupported", "unsupported"),
        (None, "missing"),
    ],
)
def test_a_case_that_stops_working_is_a_finding(project, fate, kind):
    project.nights(1)
    guilty = project.commit(mul=fate)
    assert project.cli("run").exit_code == 1
    assert project.sql("SELECT kind, first_bad_commit FROM incidents") == [(kind, guilty)]
    assert len(project.emails()) == 1


def test_a_failed_build_is_a_finding_with_the_end_of_its_log(project):
    project.configure("[build]\ncommand = 'sh build.sh'")
    project.repository.commit({"build.sh": "seq 5000; echo 'no such header' >&2; exit 3"})
    assert project.cli("run").exit_code == 1
    [(status, reason)] = project.sql("SELECT status, reason FROM results")
    assert status == "error"
    assert reason.startswith("build: the command exited with status 3")
    assert reason.endswith("5000\nno such header")
    assert "no such header" in body(project.emails()[0])
    project.repository.commit({"build.sh": "true"})
    assert project.cli("run").exit_code == 0


def test_unchanged_content_is_built_once(project, tmp_path):
    project.configure(f"[build]\ncommand = 'echo built | tee -a {tmp_path}/builds'")
    project.cli("run")
    project.repository.git("commit", "--quiet", "--amend", "--message", "Same tree, new SHA")
    project.cli("run")
    assert (tmp_path / "builds").read_text() == "built\n"
    assert [log.read_text() for log in project.home.runs.glob("*/build.log")] == ["built\n"] * 2
    project.nights(1)
    assert (tmp_path / "builds").read_text() == "built\n" * 2


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("exit 7", "crash: exited with status 7"),
        ("kill -SEGV $$", "crash: was killed by SIGSEGV"),
        ("sleep 600", "timeout: did not finish in 1 s"),
        ("true", "crash: the command wrote nothing"),
        ('touch "$NIGHTBENCH_RESULTS"', "missing: the suite ran, and measured nothing"),
    ],
)
def test_a_broken_suite_does_not_cost_the_others(project, command, reason):
    project.configure(f"[suites.bad]\nkind = 'command'\ncommand = '{command}'\ntimeout_s = 1")
    assert project.cli("run").exit_code == 1
    assert project.sql("SELECT count(*) FROM results WHERE status = 'ok'") == [(2,)]
    [(stored,)] = project.sql("SELECT reason FROM results WHERE suite = 'bad'")
    assert stored.startswith(reason)


def test_a_further_repository_is_pinned_beside_the_first(project):
    harness = Repository(project.path / "harness")
    sha = harness.commit({"go.sh": 'cd "$NIGHTBENCH_TREE_MAIN" && python3 -S bench.py'})
    suite = CONFIG.replace('"python3 -S bench.py"', '"sh go.sh"\nrepository = "harness"')
    project.configure("[repositories.harness]\nurl = 'harness'", base=suite)
    assert project.cli("run").exit_code == 0
    assert project.sql("SELECT pins ->> 'harness' FROM runs") == [(sha,)]


def test_cases_written_today_measure_an_old_commit(project):
    old = project.repository.commit({"src/mylib.py": "def double(x): return x + 1"})
    project.repository.commit({"src/mylib.py": "def double(x): return x + x"})
    (project.path / "cases.py").write_text(CASES)
    (project.path / "mylib.py").write_text("raise SystemExit('the working copy was imported')")
    project.configure(base=PYTHON_SUITE)
    project.cli("run")
    project.cli("run", "--ref", old)
    assert project.sql("SELECT status FROM results ORDER BY measured_at") == [
        ("ok",),
        ("incorrect",),
    ]


def test_cases_from_a_ref_stay_fixed_while_the_commit_varies(project):
    old = project.repository.commit({"mylib.py": "def double(x): return x + x"})
    project.repository.commit({"cases.py": CASES, "mylib.py": "def double(x): return x"})
    project.configure(base=PYTHON_SUITE.replace('"cases.py"', '"cases.py"\nref = "main"'))
    assert project.cli("run", "--ref", old).exit_code == 0
    assert project.sql("SELECT case_name, status FROM results") == [("double", "ok")]


def test_measured_code_sees_no_secret(project, monkeypatch):
    monkeypatch.setenv("NIGHTBENCH_SMTP_PASSWORD", "s3cr3t")
    loud = CONFIG.replace("python3 -S bench.py", "env; python3 -S bench.py")
    project.configure("[build]\ncommand = 'env'\nenv = {FLAVOUR = 'fast'}", base=loud)
    project.cli("run")
    for name in ("build.log", "suite.log"):
        [log] = project.home.runs.glob(f"*/{name}")
        assert "FLAVOUR=fast" in log.read_text()
        assert "s3cr3t" not in log.read_text()


@pytest.mark.slow_variants
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_night_leaves_nothing_behind(project, tmp_path, how):
    hang = f"import time\ndef double(x):\n open('{tmp_path}/started', 'w'); time.sleep(600)"
    project.repository.commit({"mylib.py": hang})
    (project.path / "cases.py").write_text(CASES)
    project.configure(base=PYTHON_SUITE)
    night = subprocess.Popen([NIGHTBENCH, "run"], cwd=project.path, stderr=subprocess.PIPE)
    wait_until((tmp_path / "started").exists)
    children = psutil.Process(night.pid).children(recursive=True)
    night.send_signal(how)
    assert b"Traceback" not in night.communicate(timeout=60)[1]
    assert night.returncode == 130
    assert len(children) >= 2
    assert not any(map(alive, children))
    assert not project.home.runs.exists()
    assert not project.home.warehouse.exists()


@pytest.mark.slow
def test_a_backfill_keeps_what_it_measured_while_the_cases_at_a_ref_stay_the_same(project):
    cases = "from nightbench import case\n@case(backends=['numpy'])\ndef f(): return {}\n"
    suite = "[suites.own]\nkind = 'python'\npath = 'cases.py'\nref = 'main'\n"
    project.configure(f"{suite}[[detection.overrides]]\nmin_change = 1e9")  # its times are real
    first = project.repository.commit({"cases.py": cases.format(1)})
    runs = f"SELECT count(*) FROM runs WHERE suite = 'own' AND commit_sha = '{first}'"
    for answer, count in ((1, 1), (1, 1), (2, 2)):
        project.repository.commit({"cases.py": cases.format(answer)})
        project.cli("backfill", f"{project.first}..main", "--no-report")
        assert project.sql(runs) == [(count,)]


def test_a_new_version_of_a_case_raises_no_alert_whether_it_passes_or_still_fails(project):
    def commit(version, time):
        wrong = {"status": "incorrect", "reason": "off by one", "version": version}
        project.commit(add={"median_us": time, "version": version}, mul=wrong)
        project.cli("run", "--no-report")

    commit("a", 10), commit("a+tf32", 10), commit("a+tf32", 10)
    assert len(project.emails()) == 1
    assert project.sql("SELECT state FROM incidents") == [("open",)]

"""The branches in `repository.branches` get nights, a history and incidents of their own."""

import json
import logging
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from nightbench.artifacts import read_nights
from nightbench.records import NightbenchError
from nightbench.tasks.commands.watchdog import watch
from nightbench.tasks.delivery.outbox import Channels
from nightbench.tasks.execution.branches import Branches
from nightbench.tasks.execution.mirror import Mirror
from nightbench.tasks.pin import pin
from nightbench.tasks.pipeline import LocalDriver, Stage
from scenes import CONFIG, Repository

OPEN = "SELECT ref, culprit_commit FROM incidents WHERE state = 'open' ORDER BY opened_at"


def listing(project, *names, more="", base=CONFIG):
    project.configure(more, base.replace('ref = "main"', f'ref = "main"\nbranches = {[*names]}'))


@contextmanager
def on(project, branch):
    git = project.repository.git
    git("checkout", "--quiet", *([] if git("branch", "--list", branch) else ["-b"]), branch)
    project.times = json.loads(git("show", "HEAD:times.json"))
    yield
    git("checkout", "--quiet", "main")
    project.times = json.loads(git("show", "HEAD:times.json"))


def commit(project, branch, **times):
    with on(project, branch):
        return project.commit(**times)


def night(project, status=0):
    """Runs one, and returns the other branches that it measured."""
    before = len(read_nights(project.home))
    assert project.cli("run", "--no-report").exit_code == status
    tracked, *others = read_nights(project.home)[before:]
    assert tracked.branch is None
    return [each.branch for each in others]


def failing_once(monkeypatch, stage):
    """In the next night of another branch."""
    run_task = LocalDriver._run_task

    def failing(driver, task, *rest):
        if driver.ref and task == stage:
            monkeypatch.setattr(LocalDriver, "_run_task", run_task)
            raise NightbenchError("out of order")
        run_task(driver, task, *rest)

    monkeypatch.setattr(LocalDriver, "_run_task", failing)


@pytest.mark.slow
def test_a_branch_is_measured_when_it_has_moved(project, caplog):
    listing(project, "release/*", "main", "relaese")
    project.repository.git("branch", "release/1")
    commit(project, "release/2"), commit(project, "draft")
    with caplog.at_level(logging.WARNING):
        assert night(project) == ["release/1", "release/2"]
    assert "'relaese' matches no branch" in caplog.text
    assert night(project) == []
    commit(project, "release/1")
    assert night(project) == ["release/1"]
    assert project.sql("SELECT DISTINCT branch FROM timeline WHERE on_branch") == [("main",)]


@pytest.mark.slow
@pytest.mark.parametrize("fault", [40, "incorrect"])
def test_an_incident_lasts_until_the_branch_is_fixed(project, fault):
    project.nights(1)
    listing(project, "release")
    guilty = commit(project, "release", mul=fault)
    assert night(project) == ["release"]
    project.commit()
    assert night(project) == []
    commit(project, "release")
    assert project.cli("run", "--no-report", "--ref", "refs/heads/release").exit_code == 1
    assert night(project) == []
    assert project.sql(OPEN) == [("release", guilty)]
    commit(project, "release", mul=20)
    assert night(project) == ["release"]
    assert project.sql("SELECT finding_state FROM findings") == [("fixed",)]
    [message] = project.emails()
    assert message["Subject"].endswith(f"caused by {guilty[:10]}, at release")


@pytest.mark.slow
def test_a_branch_is_judged_by_its_own_runs(project):
    project.nights(1)
    listing(project, "release")
    first = commit(project, "release", mul=40)
    project.commit(mul=5)
    night(project)
    second = commit(project, "release", mul=120)
    night(project)
    assert project.sql(OPEN) == [("release", first), ("release", second)]
    sizes = project.sql("SELECT round(change, 1) FROM findings WHERE kind = 'slower' ORDER BY 1")
    assert (sizes, len(project.emails())) == ([(1,), (2,)], 2)
    commit(project, "release", mul=40)
    night(project)
    assert project.sql(OPEN) == [("release", first)]


@pytest.mark.slow
def test_a_drift_shows_in_a_branchs_own_runs(project):
    project.nights(1)
    listing(project, "release")
    for n in range(14):
        commit(project, "release", mul=20 * 1.01**n)
        project.cli("run", "--no-report", "--ref", "release")
    found = "SELECT ref, origin FROM incidents JOIN findings ON id = incident_id"
    assert ("release", "drift") in project.sql(found)


@pytest.mark.slow
def test_a_branch_that_left_before_the_history_began_builds_its_own(project):
    commit(project, "release"), project.commit(mul=5)
    listing(project, "release")
    assert (night(project), project.emails()) == (["release"], [])
    guilty = commit(project, "release", mul=40)
    night(project)
    assert project.sql(OPEN) == [("release", guilty)]


@pytest.mark.slow
def test_a_fix_too_small_for_one_run_is_measured_until_it_is_sure(project):
    project.nights(1)
    listing(project, "release")
    commit(project, "release", mul=40)
    night(project)
    commit(project, "release", mul=18)  # not the old level, as luck would have missed it
    nights = [night(project) for _ in range(4)]
    assert (nights, project.sql(OPEN)) == ([["release"]] * 3 + [[]], [])


@pytest.mark.slow
def test_deleting_a_branch_retires_its_incident(project):
    project.nights(1)
    listing(project, "release*")
    commit(project, "release", mul=40)
    night(project)
    project.repository.git("branch", "--quiet", "-D", "release")
    assert night(project) == []
    ended = project.sql("SELECT state, finding_state FROM incidents JOIN findings ON true")
    assert (ended, len(project.emails())) == ([("resolved", "retired")], 1)


@pytest.mark.slow
def test_a_branch_that_was_cut_at_a_fault_keeps_it_when_the_tracked_one_is_fixed(project):
    project.nights(1)
    guilty = project.commit(mul=40)
    project.repository.git("branch", "release")
    night(project, 1)
    listing(project, "release")
    project.commit(mul=20)
    assert [night(project), night(project)] == [["release"], []]
    assert (project.sql(OPEN), len(project.emails())) == ([("release", guilty)], 1)


@pytest.mark.slow
@pytest.mark.parametrize("change", ["rebase", "merge"])
def test_an_incident_outlasts_catching_up_with_the_tracked_branch(project, change):
    project.nights(1)
    listing(project, "release")
    commit(project, "release", mul=40)
    project.repository.commit({"other": "file"})
    night(project)
    with on(project, "release"):
        project.repository.git(change, "--quiet", "main")
    assert night(project) == ["release"]
    assert ([ref for ref, _ in project.sql(OPEN)], len(project.emails())) == (["release"], 1)


@pytest.mark.slow
@pytest.mark.parametrize("stage", [Stage.PIN, Stage.JUDGE, Stage.CONFIRM, Stage.BISECT])
def test_a_night_that_fails_is_its_own_and_is_taken_up_again(project, monkeypatch, stage):
    project.nights(1)
    listing(project, "release")
    guilty, _ = commit(project, "release", mul=40), commit(project, "release")
    failing_once(monkeypatch, stage)
    assert project.cli("run").exit_code == 0
    [message] = project.emails()
    assert "at release" in message["Subject"]
    assert "Last night ran in full" in (project.home.report / "index.html").read_text()
    assert [night(project), night(project)] == [["release"], []]
    assert project.sql(OPEN) == [("release", guilty)]


@pytest.mark.slow
def test_a_bisection_that_ran_out_of_time_goes_on(project):
    project.nights(1)
    listing(project, "release", more="[detection]\nbisect_budget_s = 0.001")
    guilty, *_ = [commit(project, "release", mul=40) for _ in range(3)]
    night(project)
    assert project.sql(OPEN) == [("release", None)]
    listing(project, "release")
    assert [night(project), night(project)] == [["release"], []]
    assert (project.sql(OPEN), len(project.emails())) == ([("release", guilty)], 1)


@pytest.mark.slow
@pytest.mark.parametrize("stage", [None, Stage.PIN, Stage.JUDGE])
def test_a_branch_at_the_tracked_commit_does_not_answer_the_watchdog(project, monkeypatch, stage):
    listing(project, "release", more="[schedule]\ncron = '* * * * *'\noverdue_after_s = 3600")
    project.repository.git("branch", "release")
    now = datetime.now(UTC)
    watch(project.config, project.home, Channels(), now - timedelta(1))
    failing_once(monkeypatch, stage)
    LocalDriver(project.config, project.home, ref="release").run_night(list(Stage))
    assert watch(project.config, project.home, Channels(), now + timedelta(minutes=60))
    assert "did not run" in project.emails()[-1]["Subject"]


@pytest.mark.slow
def test_a_night_of_a_branch_that_is_overtaken_leaves_the_tracked_branch_alone(project):
    project.nights(1)
    commit(project, "release")
    slow = LocalDriver(project.config, project.home, ref="release")
    slow.run(Stage.PIN.through(Stage.MEASURE))
    guilty = project.commit(mul=40)
    tracked = LocalDriver(project.config, project.home)
    tracked.run(Stage.PIN.through(Stage.LOAD))
    slow.run([Stage.LOAD])
    tracked.run(Stage.JUDGE.through(Stage.CONCLUDE))
    assert project.sql("SELECT DISTINCT commit_sha FROM latest") == [(guilty,)]
    assert project.sql(OPEN) == [(None, guilty)]


@pytest.mark.slow
def test_in_a_clone_a_branch_is_one_under_each_of_its_names(project):
    clone = project.path / "clone"
    commit(project, "release")
    project.repository.git("clone", "--quiet", ".", str(clone))
    listing(project, "origin/release", base=CONFIG.replace('url = "lib"', 'url = "clone"'))
    assert night(project) == ["release"]
    assert pin(project.config, project.home, "by-hand", "release", "passing").branch == "release"
    project.repository.git("-C", str(clone), "branch", "--quiet", "release", "origin/release")
    guilty = commit(project, "release", mul=40)
    project.repository.git("-C", str(clone), "fetch", "--quiet")
    assert night(project) == ["release"]
    # The clone's own branch is behind. It is an old commit of the branch, and no fix.
    statuses = [project.cli("run", "--ref", ref).exit_code for ref in ("release", "origin/release")]
    assert (statuses, project.sql(OPEN)) == ([0, 1], [("release", guilty)])
    assert len(project.emails()) == 1


@pytest.mark.slow
def test_a_backfill_gives_a_branch_its_history(project):
    project.nights(1)
    listing(project, "release")
    _, guilty, _ = (commit(project, "release", mul=time) for time in (20, 40, 40))
    for _ in range(2):
        assert project.cli("backfill", "main..release", "--no-report").exit_code == 1
    assert project.sql("SELECT count(*) FROM runs WHERE branch = 'release'") == [(3,)]
    assert night(project) == []
    assert (project.sql(OPEN), len(project.emails())) == ([("release", guilty)], 1)


ASV = CONFIG.replace(
    'kind = "command"\ncommand = "python3 -S bench.py"', 'kind = "asv"\npath = "bench"'
)
TRACK = "import ops\ndef track_{0}(): return ops.{0}\ntrack_{0}.unit = 'bytes'\n"


def test_a_listed_branch_runs_its_own_benchmarks_if_it_has_them(project):
    project.repository.git("branch", "release/0")
    old = project.repository.commit({"bench/a.py": TRACK.format("old")})
    for name in ("release/1", "draft"):
        project.repository.git("branch", name)
    new = project.repository.commit({"bench/a.py": TRACK.format("new")})
    listing(project, "release/*", base=ASV)
    pinned = [
        pin(project.config, project.home, f"n{n}", ref).case_pins["ops"]
        for n, ref in enumerate(["release/1", "release/0", "draft"])
    ]
    assert pinned == [old, new, new]


@pytest.mark.slow
def test_a_case_that_the_branch_never_had_is_not_missing(project):
    files = {"ops.py": "old = new = 10", "bench/__init__.py": "", "bench/a.py": TRACK.format("old")}
    fork = project.repository.commit(files)
    with on(project, "release"):
        guilty = project.repository.commit({"ops.py": "old = new = 20"})
    project.repository.commit({"bench/b.py": TRACK.format("new")})
    listing(project, "release", base=ASV)
    project.cli("backfill", f"{fork}..main", "--no-report")
    assert night(project) == ["release"]
    assert project.sql(OPEN) == [("release", guilty)]


def test_what_names_a_branch(project, tmp_path):
    git = project.repository.git
    git("branch", "v1"), git("tag", "v1"), git("branch", "side")
    other = Repository(tmp_path / "other")
    root, tip = other.commit(), other.commit()
    git("fetch", "--quiet", str(other.path), "main:pages")
    (mirror := Mirror.of(project.config, project.home)).update()
    branches = Branches(mirror)
    refs = ["HEAD", "heads/side", "refs/heads/v1", "v1", "side~0", project.first]
    assert list(map(branches.name_of, refs)) == ["main", "side", "v1", None, None, None]
    assert branches.fork(tip, project.first) == root


@pytest.mark.slow
def test_a_branchs_incident_is_bisected_again_with_the_branchs_benchmarks(project):
    files = {"ops.py": "old = 10", "bench/__init__.py": "", "bench/a.py": TRACK.format("old")}
    project.repository.commit(files)
    listing(project, "release", base=ASV)
    night(project)
    with on(project, "release"):
        guilty = project.repository.commit({"ops.py": "old = 20"})
    night(project)
    project.repository.commit({"ops.py": "new = 10", "bench/a.py": TRACK.format("new")})
    [(incident,)] = project.sql("SELECT id FROM incidents")
    assert guilty in project.cli("bisect", incident).stdout
    assert project.sql(OPEN) == [("release", guilty)]

"""A night on another branch, or on an old commit, answers for itself and for no other."""

from datetime import UTC, datetime, timedelta

import pytest

from nightbench.tasks.commands.watchdog import watch
from nightbench.tasks.delivery.outbox import Channels

OPEN = "SELECT culprit_commit FROM incidents WHERE state = 'open' ORDER BY opened_at"
faults = pytest.mark.parametrize("fault", [40, "incorrect"])


def on_branch(project, name, start="main", **times):
    kept = project.times
    project.repository.git("checkout", "--quiet", "-B", name, start)
    project.times = {"add": 10, "mul": 20}
    sha = project.commit(**times)
    project.repository.git("checkout", "--quiet", "main")
    project.times = kept
    return sha


def run(project, ref=None):
    return project.cli("run", "--no-report", *(["--ref", ref] if ref else [])).exit_code


@pytest.mark.slow_variants
@faults
def test_a_branch_fails_until_it_is_mended_and_is_told_once(project, fault):
    project.nights(1)
    guilty = on_branch(project, "side", mul=fault)
    assert [run(project, "side"), run(project, "side")] == [1, 1]
    [message] = project.emails()
    assert message["Subject"].endswith(f"caused by {guilty[:10]}, at side")
    on_branch(project, "side", "side")
    assert run(project, "side") == 0
    assert project.sql(OPEN) == []


@pytest.mark.slow
@faults
def test_a_branch_does_not_hide_the_same_fault_on_another(project, fault):
    project.nights(1)
    guilty = [on_branch(project, name, mul=fault) for name in ("one", "two")]
    assert [run(project, "one"), run(project, "two")] == [1, 1]
    assert project.sql(OPEN) == [(sha,) for sha in guilty]
    on_main = project.commit(mul=fault)
    assert run(project) == 1
    assert project.sql(OPEN) == [(sha,) for sha in (*guilty, on_main)]
    assert on_main[:10] in project.emails()[-1]["Subject"]


@pytest.mark.slow
@faults
def test_the_tracked_branch_does_not_hide_a_fault_of_a_branch_that_left_before(project, fault):
    project.nights(1)
    guilty = on_branch(project, "side", mul=fault)
    on_main = project.commit(mul=fault)
    assert [run(project), run(project, "side")] == [1, 1]
    assert project.sql(OPEN) == [(on_main,), (guilty,)]


@pytest.mark.slow_variants
@faults
def test_a_branch_inherits_an_incident_and_does_not_resolve_it(project, fault):
    project.nights(1)
    guilty = project.commit(mul=fault)
    run(project)
    on_branch(project, "idle", mul=fault), on_branch(project, "mend")
    assert [run(project, "idle"), run(project, "mend")] == [1, 0]
    assert (project.sql(OPEN), len(project.emails())) == ([(guilty,)], 1)


@pytest.mark.slow_variants
@faults
@pytest.mark.parametrize("merge", ["--ff-only", "--squash"])
def test_a_fault_that_is_merged_is_news(project, fault, merge):
    project.nights(1)
    guilty = on_branch(project, "side", mul=fault)
    assert [run(project, "side"), run(project)] == [1, 0]
    assert project.sql(OPEN) == [(guilty,)]
    project.repository.git("merge", "--quiet", merge, "side")
    if merge == "--squash":
        project.repository.commit()
        project.repository.git("branch", "--quiet", "-D", "side")
    assert run(project) == 1
    assert project.sql(OPEN) == [(project.repository.git("rev-parse", "main"),)]
    assert project.sql("SELECT finding_state FROM findings ORDER BY 1") == [
        ("confirmed",),
        ("retired",),
    ]
    assert len(project.emails()) == 2


def test_an_old_commit_fails_for_itself_and_is_not_called_fixed_later(project):
    project.nights(1)
    old, _ = project.commit(mul="incorrect"), project.commit(mul=20)
    assert [run(project), run(project, old)] == [0, 1]
    assert project.emails()[0]["Subject"].endswith(f", at {old[:10]}")
    assert "Good news" not in project.cli("run").stdout
    assert project.sql(OPEN) == []


@pytest.mark.slow
def test_a_backfill_of_the_past_opens_an_incident_of_the_tracked_branch(project):
    _, guilty, end, _ = (project.commit(mul=time) for time in (20, 40, 40, 40))
    assert run(project) == 0
    assert project.cli("backfill", f"{project.first}..{end}").exit_code == 1
    assert run(project) == 1
    assert (project.sql(OPEN), len(project.emails())) == ([(guilty,)], 1)


def test_a_branch_does_not_stand_in_for_a_night_that_did_not_run(project):
    project.configure("[schedule]\ncron = '* * * * *'\noverdue_after_s = 3600")
    now = datetime.now(UTC)
    assert watch(project.config, project.home, Channels(), now - timedelta(1)) is None
    on_branch(project, "side", mul="incorrect")
    assert run(project, "side") == 1
    assert watch(project.config, project.home, Channels(), now + timedelta(minutes=60))
    assert "did not run" in project.emails()[-1]["Subject"]


@pytest.mark.slow
@faults
def test_the_commit_of_a_resolved_incident_still_fails(project, fault):
    project.nights(1)
    guilty = project.commit(mul=fault)
    run(project)
    project.commit(mul=20)
    for _ in range(2):
        assert [run(project), run(project, guilty)] == [0, 1]
    assert len(project.emails()) == 1


@pytest.mark.slow
def test_a_backfill_finds_where_a_failure_from_the_first_night_began(project):
    _, guilty, end, _ = (project.commit(mul=time) for time in (20, "error", "error", "error"))
    assert run(project) == 1
    assert project.cli("backfill", f"{project.first}..{end}").exit_code == 1
    assert (guilty,) in project.sql(OPEN)


@pytest.mark.slow
def test_muting_a_branchs_incident_does_not_mute_the_tracked_branch(project):
    project.nights(1)
    on_branch(project, "side", mul=40)
    run(project, "side")
    [(incident, ref)] = project.sql("SELECT id, ref FROM incidents")
    project.cli("incidents", "mute", incident, "--until", "2999-01-01", "--reason", "a draft")
    project.commit(mul=40)
    assert (ref, run(project, "side"), run(project)) == ("side", 0, 1)


@pytest.mark.slow
def test_a_branch_that_does_not_build_leaves_last_night_complete(project):
    project.configure("[build]\ncommand = 'grep -v error times.json'")
    project.nights(1)
    on_branch(project, "side", mul="error")
    assert [project.cli("run", "--ref", "side").exit_code for _ in range(2)] == [1, 1]
    overview = (project.home.report / "index.html").read_text()
    assert "complete" in overview
    assert "incomplete" not in overview
    project.commit(mul="error")
    assert (run(project), len(project.emails())) == (1, 2)


def merge(project, name, **times):
    project.repository.git("merge", "--quiet", "--no-ff", "--no-commit", "--strategy=ours", name)
    return project.commit(**times)


@pytest.mark.slow
@pytest.mark.parametrize("fast_forward", [False, True])
def test_a_branch_that_was_measured_often_is_still_news_when_merged(project, fast_forward):
    project.nights(1)
    guilty = on_branch(project, "side", mul=40)
    assert [run(project, "side") for _ in range(3)] == [1, 1, 1]
    if fast_forward:
        project.repository.git("merge", "--quiet", "--ff-only", "side")
    else:
        merge(project, "side", mul=40)
    assert run(project) == 1
    assert (project.sql(OPEN), len(project.emails())) == ([(guilty,)], 2)


@pytest.mark.slow
def test_a_branch_that_was_backfilled_is_news_when_merged_and_is_backfilled_anew(project):
    project.nights(1)
    project.repository.git("branch", "side")
    guilty, *_ = [on_branch(project, "side", "side", mul=40) for _ in range(3)]
    assert project.cli("backfill", "main..side").exit_code == 1
    project.repository.git("merge", "--quiet", "--ff-only", "side")
    assert run(project) == 1
    assert (project.sql(OPEN), len(project.emails())) == ([(guilty,)], 1)
    project.cli("backfill", "main~3..main")
    assert project.sql("SELECT count(DISTINCT commit_sha) FROM timeline WHERE on_branch") == [(4,)]


@pytest.mark.slow
def test_the_failures_of_a_branch_that_was_mended_do_not_make_the_tracked_one_flaky(project):
    project.nights(1)
    project.repository.git("branch", "side")
    for time in ["incorrect", 20] * 3:
        on_branch(project, "side", "side", mul=time)
        run(project, "side")
    merge(project, "side")
    assert (run(project), project.sql(OPEN)) == (0, [])


@pytest.mark.slow
@faults
def test_a_merged_branch_does_not_resolve_the_tracked_one(project, fault):
    project.nights(1)
    on_branch(project, "side")
    guilty = project.commit(mul=fault)
    run(project)
    merge(project, "side")
    assert (run(project, "side"), project.sql(OPEN)) == (0, [(guilty,)])
    assert (run(project), len(project.emails())) == (1, 1)


@pytest.mark.slow
def test_a_merged_branch_is_judged_by_its_ancestors(project):
    project.nights(1)
    on_branch(project, "side")
    project.commit(new=5, mul=10)
    run(project)
    merge(project, "side")
    run(project)
    assert (run(project, "side"), project.emails()) == (0, [])


@pytest.mark.slow
@faults
@pytest.mark.parametrize("detour", ["a fix", "an older commit"])
def test_a_fault_that_a_force_push_brings_back_is_news(project, fault, detour):
    project.nights(1)
    guilty = project.commit(mul=fault)
    run(project)
    if detour == "a fix":
        project.commit(mul=20)
    else:
        project.repository.git("reset", "--quiet", "--hard", "HEAD~1")
    assert run(project) == 0
    project.repository.git("reset", "--quiet", "--hard", guilty)
    assert [run(project), run(project)] == [1, 1]
    assert (project.sql(OPEN), len(project.emails())) == ([(guilty,)], 2)


@pytest.mark.slow
@faults
def test_an_amended_fix_is_still_a_fix(project, fault):
    project.nights(1)
    project.commit(mul=fault)
    run(project)
    project.commit(mul=20)
    run(project)
    project.repository.git("commit", "--quiet", "--amend", "--message", "Reworded")
    assert (run(project), len(project.emails())) == (0, 1)


@pytest.mark.slow
@faults
@pytest.mark.parametrize("mended", [False, True])
def test_a_backfill_that_ends_within_a_known_incident_fails(project, fault, mended):
    project.nights(1)
    _, guilty, end, _ = (project.commit(mul=time) for time in (20, fault, fault, fault))
    run(project)
    if mended:
        project.commit(mul=20)
        run(project)
    assert project.cli("backfill", f"{project.first}..{end}").exit_code == 1
    standing = "SELECT culprit_commit, series FROM incidents WHERE state = 'open'"
    assert project.sql(standing) == [(guilty, 1)]
    assert (run(project), len(project.emails())) == (int(not mended), 1)


@pytest.mark.slow
@faults
def test_a_known_culprit_is_no_news_and_stays_accepted(project, fault):
    project.nights(1)
    guilty, _ = project.commit(mul=fault), project.commit()
    run(project)
    [(incident,)] = project.sql("SELECT id FROM incidents")
    assert [run(project, guilty), run(project)] == [1, 1]
    project.cli("incidents", "accept", incident)
    assert (run(project, guilty[:12]), len(project.emails())) == (0, 1)


@pytest.mark.slow
def test_a_branch_that_is_measured_daily_is_told_once_and_can_be_accepted(project):
    project.nights(1)
    on_branch(project, "side", mul=40)
    assert [run(project, "side"), run(project), run(project, "side")] == [1, 0, 1]
    [(incident,)] = project.sql("SELECT id FROM incidents WHERE state = 'open'")
    project.cli("incidents", "accept", incident)
    assert (run(project), run(project, "side"), len(project.emails())) == (0, 0, 1)

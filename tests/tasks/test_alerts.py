"""From a change to one believable email: what users of other trackers went through."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from nightbench.records import NightbenchError
from nightbench.records.incidents import State
from nightbench.tasks.commands import triage
from nightbench.tasks.commands.watchdog import watch
from nightbench.tasks.conclude import conclude
from nightbench.tasks.delivery.outbox import Channels
from nightbench.tasks.notify import notify
from nightbench.tasks.pin import pin
from nightbench.tasks.pipeline import measure_night, settle_night
from scenes import CONFIG, Repository, body, history_csv, reproduce

INCIDENTS = "SELECT kind, state, culprit_commit FROM incidents ORDER BY opened_at, kind"
NO_RERUN = "[detection]\nconfirm_budget_s = 0\n"


def slowed(project):
    project.nights(1)
    guilty = project.commit("Unroll less", mul=40)
    assert project.cli("run").exit_code == 1
    [(incident,)] = project.sql("SELECT id FROM incidents")
    return guilty, incident


@pytest.mark.slow
def test_a_small_slowdown_among_many_commits_is_named_in_one_night_and_told_once(project):
    project.configure(
        base=CONFIG.replace("[suites", 'commit_url = "https://forge.test/{sha}"\n[suites')
    )
    project.nights(4)
    commits = [project.commit(f"Change {n}", **{"mul": 20.6} if n == 10 else {}) for n in range(16)]
    for _ in range(3):
        assert project.cli("run").exit_code == 1
    [message] = project.emails()
    assert message["Subject"].endswith(f"%), caused by {commits[10][:10]}")
    for text in (body(message), body(message, "html")):
        for part in ("Change 10", "Test Author", f"https://forge.test/{commits[10]}", "confirmed"):
            assert part in text
    assert "| mul (default, wall) | slower |" in reproduce(project).stdout
    project.commit(mul=20)
    assert "mul fixed" in project.cli("run").stdout
    assert project.sql(INCIDENTS) == [("slower", "resolved", commits[10])]
    project.nights(3)
    assert len(project.emails()) == len(project.sql(INCIDENTS)) == 1


def test_a_spike_is_not_reproduced_and_nobody_is_blamed(project):
    project.nights(2)
    project.commit()
    project.weather(mul=[2])
    assert "1 suspect not reproduced" in project.cli("run").stdout
    project.nights(1)
    assert project.emails() == project.sql(INCIDENTS) == []


@pytest.mark.slow
def test_a_spike_is_not_confirmed_by_the_real_slowdown_that_follows_it(project):
    project.nights(1)
    project.weather(mul=[1.1])
    project.cli("run", "--no-report")
    culprit = project.commit(mul=40)
    night = project.cli("run", "--no-report")
    assert "1 suspect not reproduced" in night.stdout
    assert night.stdout.count("- mul (default, wall)") == 1
    for _ in range(5):
        project.cli("run", "--no-report")
    assert project.sql(INCIDENTS) == [("slower", "open", culprit)]
    assert len(project.emails()) == 1


@pytest.mark.slow_variants
@pytest.mark.parametrize(
    ("spike", "answer"), [(2, "1 suspect not reproduced"), (1.1, "1 suspect inconclusive")]
)
def test_a_noisy_rerun_clears_a_large_spike_but_not_a_small_one(project, spike, answer):
    project.nights(2)
    project.commit()
    # The commits take turns as AB BA, so the pairs' ratios swing to either side of 1.
    project.weather(mul=[spike, *[1, 1.2] * 14])
    night = project.cli("run", "--no-report")
    assert (night.exit_code, answer in night.stdout) == (0, True)


@pytest.mark.slow
def test_a_lucky_run_does_not_resolve_an_incident(project):
    slowed(project)
    project.weather(mul=[0.2])
    assert [project.cli("run").exit_code for _ in range(2)] == [1, 1]
    assert len(project.emails()) == 1


@pytest.mark.slow
def test_a_slower_machine_is_one_incident_that_blames_no_commit(project):
    project.nights(5)
    project.weather(add=[1.3] * 99, mul=[1.3] * 99)
    for _ in range(4):
        project.commit()
        project.cli("run")
    assert project.sql(INCIDENTS) == [("environment", "open", None)]
    [message] = project.emails()
    assert "Nearly every case" in body(message)
    assert "not reproduced" in body(message)


@pytest.mark.slow
def test_a_change_of_environment_is_shown_and_the_rerun_still_blames_the_commit(project):
    header = """echo '{"nightbench": 1, "environment": {"blas": "%s"}}' >> $NIGHTBENCH_RESULTS"""
    for version, times in (("1.0", {}), ("2.0", {"mul": 30})):
        command = json.dumps(f"python3 -S bench.py; {header % version}")
        project.configure(base=CONFIG.replace('"python3 -S bench.py"', command))
        guilty = project.commit(**times)
        project.cli("run")
    assert project.sql(INCIDENTS) == [("slower", "open", guilty)]
    assert "blas: 1.0 → 2.0" in body(project.emails()[0])


@pytest.mark.slow
def test_without_a_rerun_history_alerts_on_the_second_night_and_bisect_follows(project):
    project.configure(NO_RERUN)
    project.nights(5)
    guilty, _ = project.commit(mul=30), project.commit()
    assert [project.cli("run").exit_code for _ in range(3)] == [0, 1, 1]
    assert "it is not known whether a commit caused it" in body(project.emails()[0])
    assert "Test Author" not in body(project.emails()[0])
    [(incident, culprit)] = project.sql("SELECT id, culprit_commit FROM incidents")
    assert culprit is None
    assert project.cli("bisect", incident).exit_code == 1
    assert project.sql(INCIDENTS) == [("slower", "open", guilty)]
    assert "Tried" in project.cli("incidents", "show", incident[:4]).stdout


def test_two_guilty_commits_in_one_night_are_two_incidents_in_one_email(project):
    project.nights(1)
    project.repository.git("checkout", "--quiet", "-b", "side")
    on_side, _ = project.commit(add=20), project.commit()
    project.repository.git("checkout", "--quiet", "main")
    project.repository.commit({"other": "1"})
    project.repository.git("merge", "--quiet", "--no-edit", "side")
    on_main, _ = project.commit(mul=40), project.commit()
    project.cli("run")
    assert {row[2] for row in project.sql(INCIDENTS)} == {on_side, on_main}
    assert len(project.emails()) == 1


def test_a_commit_that_does_not_build_gives_an_honest_range(project):
    project.configure("[build]\ncommand = 'sh build.sh'")
    project.repository.commit({"build.sh": "true"})
    project.nights(1)
    project.commit()
    unbuilt = [project.repository.commit({"build.sh": "false"}), project.commit(mul=40)]
    mended, _ = project.repository.commit({"build.sh": "true"}), project.commit()
    project.cli("run")
    assert project.sql(INCIDENTS) == [("slower", "open", None)]
    text = body(project.emails()[0])
    assert f"one of 3 commits, {unbuilt[0][:10]} to {mended[:10]}" in text
    assert "does not build" in text


def test_the_commit_that_broke_the_build_is_named(project):
    project.configure("[build]\ncommand = 'test ! -e broken'")
    project.nights(1)
    _, guilty, _ = project.commit(), project.repository.commit({"broken": ""}), project.commit()
    project.cli("run")
    assert project.sql(INCIDENTS) == [("error", "open", guilty)]


def test_a_bisection_out_of_time_gives_the_range(project):
    project.configure("[detection]\nbisect_budget_s = 0")
    project.nights(1)
    project.commit(mul=40), project.commit()
    text = project.cli("run").stdout
    assert "one of 2 commits" in text
    assert "ran out" in text


@pytest.mark.slow
def test_noise_that_misleads_a_search_convicts_nobody(project):
    project.nights(1)
    innocent, _ = project.commit(), project.commit(mul=40)
    # After the night, twice: four pairs at the ends, the innocent commit, and four pairs for it.
    project.weather(mul=[1] + ([1] * 8 + [2, 2] + [1] * 8) * 2)
    text = project.cli("run").stdout
    assert project.sql(INCIDENTS) == [("slower", "open", None)]
    assert "a rerun of where the search led was not reproduced" in text
    assert innocent not in text


@pytest.mark.slow
def test_a_culprit_in_a_further_repository_is_found(project):
    harness = Repository(project.path / "harness")
    run = 'cd "$NIGHTBENCH_TREE_MAIN" && python3 -S bench.py'
    harness.commit({"go.sh": run})
    suite = CONFIG.replace('"python3 -S bench.py"', '"sh go.sh"\nrepository = "harness"')
    project.configure("[repositories.harness]\nurl = 'harness'", base=suite)
    project.nights(1)
    spoil = """; sed -i 's/"samples_us"/"status": "incorrect", &/' "$NIGHTBENCH_RESULTS" """
    _, guilty, _ = project.commit(), harness.commit({"go.sh": run + spoil}), harness.commit()
    assert "--repository harness" in project.cli("run").stdout
    assert project.sql(INCIDENTS) == [("incorrect", "open", guilty)]


def test_a_failure_that_passes_its_rerun_is_flaky_and_told_once(project):
    project.nights(1)
    for _ in range(2):
        project.weather(mul=["incorrect"])
        project.cli("run")
        project.cli("run")
    assert project.sql(INCIDENTS) == [("flaky", "open", None)]
    assert len(project.emails()) == 1


def test_an_old_change_in_imported_history_is_no_news(project, tmp_path):
    project.nights(1)
    [(device,)] = project.sql("SELECT device FROM runs")
    old = history_csv(tmp_path / "a.csv", {"mul": [10] * 10 + [20] * 4}, first=-4000)
    project.cli("import", old, "--suite", "ops", "--device", device)
    project.nights(1)
    assert "slower" in project.cli("replay").stdout
    assert project.emails() == []


@pytest.mark.slow
def test_a_thousand_findings_are_one_bounded_email_with_true_totals(project):
    project.commit(**{f"case{n}": 10 for n in range(1000)})
    project.nights(1)
    project.commit(**{f"case{n}": 20 for n in range(1000)})
    project.cli("run")
    [message] = project.emails()
    assert "1,000 cases slower" in message["Subject"]
    assert "and 995 more series" in body(message)
    assert len(bytes(message)) < 30_000
    assert project.sql("SELECT count(*) FROM findings") == [(1000,)]


def test_every_late_stage_can_run_again_without_doubling_anything(project):
    project.nights(1)
    project.commit(mul=40)
    config, home = project.config, project.home
    night = measure_night(config, home)
    for _ in range(2):
        settle_night(config, home, night)
        assert len(conclude(config, home, night).incidents) == 1
        notify(config, home, night.night_id, Channels())
    assert len(project.emails()) == len(project.sql("FROM findings")) == 1


def test_ack_still_counts_and_accept_is_the_new_normal(project):
    _, incident = slowed(project)
    for verb, status in (("ack", 1), ("accept", 0), ("reopen", 1)):
        project.cli("incidents", verb, incident)
        assert project.cli("run").exit_code == status
    assert len(project.emails()) == 1
    with pytest.raises(NightbenchError, match="no incident"):
        project.cli("incidents", "ack", "nope")


@pytest.mark.slow
def test_a_mute_has_a_reason_outlasts_a_relapse_and_expires(project):
    _, incident = slowed(project)
    project.cli("incidents", "mute", incident, "--until", "2999-01-01", "--reason", "known")
    for time in (20, 40):
        project.commit(mul=time)
        assert project.cli("run").exit_code == 0
    newest = json.loads(project.cli("incidents", "--format", "json").stdout)[0]
    assert (newest["state"], newest["reason"], len(project.emails())) == ("muted", "known", 1)
    triage.change(project.home, newest["id"], lambda i: replace(i, muted_until=datetime.now(UTC)))
    assert [project.cli("run").exit_code for _ in range(2)] == [1, 1]
    assert "Was muted: known" in body(project.emails()[1])
    assert len(project.emails()) == 2


def test_a_renamed_case_keeps_its_history_and_its_incident(project):
    slowed(project)
    project.configure("[aliases]\nmul = 'times'")
    project.commit(mul=None, times=40)
    assert "times slower" in project.cli("run").stdout
    assert len(project.sql(INCIDENTS)) == len(project.emails()) == 1


def test_a_force_push_keeps_its_orphans_out_of_the_baseline(project):
    project.nights(1)
    orphan = project.commit(mul=5)
    project.cli("run"), project.cli("run")
    project.repository.git("reset", "--quiet", "--hard", "HEAD~1")
    project.commit(mul=20)
    assert project.cli("run").exit_code == 0
    assert project.sql("SELECT DISTINCT commit_sha FROM timeline WHERE NOT on_branch") == [
        (orphan,)
    ]


@pytest.mark.slow
def test_an_old_commit_neither_resolves_an_incident_nor_fails_for_it(project):
    slowed(project)
    assert project.cli("run", "--ref", project.first).exit_code == 0
    assert [row[1] for row in project.sql(INCIDENTS)] == ["open"]


def test_backfill_names_the_commit_leaves_its_email_to_the_night_and_skips_what_it_has(project):
    commits = [project.commit(mul=time) for time in (20, 20, 30, 30, 30)]
    assert project.cli("backfill", f"{project.first}..main", "--every", 2).exit_code == 1
    project.cli("backfill", f"{project.first}..main")
    assert project.emails() == []
    assert project.cli("run").exit_code == 1
    assert project.sql("SELECT count(*) FROM runs") == [(4 + 2 + 1,)]
    assert project.sql(INCIDENTS) == [("slower", "open", commits[2])]
    assert commits[2][:10] in project.emails()[0]["Subject"]
    for span, cause in (("main", "no range"), ("main..main~1", "older one first")):
        with pytest.raises(NightbenchError, match=cause):
            project.cli("backfill", span)


def test_a_night_that_did_not_run_is_told_once_from_outside(project):
    project.nights(1)
    now = datetime.now(UTC)
    assert watch(project.config, project.home, Channels(), now) is None
    for days in (2, 3):
        assert watch(project.config, project.home, Channels(), now + timedelta(days))
    [message] = project.emails()
    assert "did not run" in message["Subject"]
    project.nights(1)
    assert project.sql(INCIDENTS) == [("missing", "resolved", None)]


def test_a_worker_that_went_quiet_is_named(project):
    project.configure("[schedule]\ncron = '* * * * *'\noverdue_after_s = 3600")
    started = pin(project.config, project.home, "stuck").started_at
    watch(project.config, project.home, Channels(), started + timedelta(minutes=62))
    assert "local has gone quiet" in project.emails()[0]["Subject"]


def test_a_disturbed_run_enters_no_baseline_and_three_in_a_row_are_told(project):
    project.nights(1)
    busy = """echo '{"nightbench": 1, "disturbance": "process 7 is busy"}' >> $NIGHTBENCH_RESULTS"""
    project.configure(
        base=CONFIG.replace('"python3 -S bench.py"', json.dumps(f"python3 -S bench.py; {busy}"))
    )
    project.weather(mul=[3] * 3)
    assert "2 tainted" in project.cli("run").stdout
    assert [project.cli("run").exit_code for _ in range(2)] == [0, 1]
    assert "process 7 is busy" in body(project.emails()[0])
    project.configure()
    project.nights(1)
    assert project.sql(INCIDENTS) == [("missing", "resolved", None)]


def nights_at(project, *times):
    """The exit status of a night for each time of `mul`, after one at 20."""
    project.nights(1)
    return [(project.commit(mul=time), project.cli("run").exit_code)[1] for time in times]


@pytest.mark.slow
def test_reverting_a_second_step_or_half_fixing_leaves_the_first_open(project):
    assert nights_at(project, 30, 60, 30, 22) == [1, 1, 1, 1]
    assert [row[1] for row in project.sql(INCIDENTS)] == ["open", "resolved"]


@pytest.mark.slow
@pytest.mark.parametrize(("back", "status"), [(40, 1), (20, 0)])
def test_a_slow_case_that_left_is_told_again_only_if_it_comes_back_slow(project, back, status):
    assert nights_at(project, 40, None, back, back) == [1, 1, status, status]
    assert len(project.emails()) == 2 + status


@pytest.mark.slow
def test_losing_a_young_gain_is_a_slowdown(project):
    project.nights(4)
    assert nights_at(project, 10, 10, 10, 20) == [0, 0, 0, 1]


@pytest.mark.slow
def test_a_mute_does_not_swallow_a_further_regression(project):
    _, incident = slowed(project)
    project.cli("incidents", "mute", incident, "--until", "2999-01-01", "--reason", "known")
    project.commit(mul=50)
    assert project.cli("run").exit_code == 1


@pytest.mark.slow
def test_one_failure_after_another_is_neither_a_fix_nor_the_first_commits_fault(project):
    assert nights_at(project, "error", "incorrect") == [1, 1]
    assert [row[:2] for row in project.sql(INCIDENTS)] == [("error", "open"), ("incorrect", "open")]
    assert project.emails()[1]["Subject"] == "[lib] mul incorrect after one of 2 commits"


@pytest.mark.slow
def test_a_rerun_follows_a_rename(project):
    project.nights(1)
    project.configure("[aliases]\nmul = 'times'")
    _, guilty = project.commit(mul=None, times=20), project.commit(times=30)
    project.cli("run")
    assert project.sql(INCIDENTS) == [("slower", "open", guilty)]


@pytest.mark.slow
def test_an_amended_culprit_is_not_told_again_and_a_retired_suite_closes_quietly(project):
    slowed(project)
    project.repository.git("commit", "--quiet", "--amend", "--message", "Reworded")
    assert project.cli("run").exit_code == 1
    project.configure(base=CONFIG.replace("suites.ops", "suites.renamed"))
    assert "Good news" not in project.cli("run").stdout
    assert [row[1] for row in project.sql(INCIDENTS)] == ["resolved"]
    assert len(project.emails()) == 1


def test_the_watchdog_ends_a_mute_itself_and_outlives_a_workers_name(project):
    project.nights(1)
    now = datetime.now(UTC)
    silence = watch(project.config, project.home, Channels(), now + timedelta(2))
    triage.set_state(project.home, silence.id, State.MUTED, "holiday", now + timedelta(3))
    watch(project.config, project.home, Channels(), now + timedelta(4))
    assert len(project.emails()) == 2
    project.configure(base=CONFIG.replace("workers.local", "workers.new"))
    project.nights(1)

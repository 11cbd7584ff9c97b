"""The rules hold in simulated worlds, and breaking any of them on purpose shows."""

from dataclasses import replace

import pytest

from nightbench.checks.history import levels
from nightbench.checks.incidents import conclusion, states
from nightbench.checks.investigation import comparison, likeness, paired, planner, search, trials
from nightbench.checks.judging import replay
from nightbench.records import scale
from nightbench.records.findings import State
from nightbench.records.incidents import Incident
from nightbench.records.reruns import Verdict
from simulation.story import play, story

WORLDS, CHUNK = 400, 100


@pytest.mark.parametrize("first", range(0, WORLDS, CHUNK))
@pytest.mark.slow_variants
def test_no_world_breaks_a_rule(first):
    played = [play(seed) for seed in range(first, first + CHUNK)]
    assert [story(each) for each in played if each.broken] == []
    assert sum(bool(each.by_chance) for each in played) <= 2
    assert sum(bool(i.culprit) for each in played for i in each.nights.incidents) > CHUNK


# In these, a part of a change is left beside a culprit, a package or an edit.
@pytest.mark.parametrize("seed", [500072, 501269, 501607, 522996, 524614])
def test_no_rare_world_breaks_a_rule(seed):
    assert not (played := play(seed)).broken, story(played)


def test_a_seed_always_tells_one_story():
    assert story(play(7)) == story(play(7))


def never_report_without_a_rerun(patch):
    for event in (states.Event.CHANGE_POINT, states.Event.LARGE):
        patch.delitem(states.TRANSITIONS[State.SUSPECT], event)


def report_after_one_night(patch):
    patch.setitem(levels.RUNS_TO_REPORT, levels.LARGE, 1)


def rerun_cases_only_alone(patch):
    patch.setattr(trials, "_needs_its_suite", lambda finding: False)


def name_a_commit_without_its_parent(patch):
    run = search.Search.run

    def guess(self, searches):
        for each in searches:
            each.culprit = next(reversed(self.candidates.steps(each.span)), None)
        run(self, [])

    patch.setattr(search.Search, "run", guess)


def let_the_culprit_account_for_everything(patch):
    patch.setattr(planner, "accounted", lambda finding, *rest: [finding])


def let_a_retry_replace_what_is_known(patch):
    patch.setattr(conclusion, "surer", lambda old, new: new)
    add = conclusion._with_findings

    def overwriting(incident, findings, incidents, backlog, night):
        return add(incidents, findings, night, None, {}), backlog

    patch.setattr("simulation.nights.after_a_retry", overwriting)


def never_resume_a_search(patch):
    needs_search = planner._needs_search
    patch.setattr(planner, "_needs_search", lambda f: needs_search(f) and not f.bisection)


def count_a_backfill_as_an_email(patch):
    def as_told(night, *more):
        done = conclusion.conclude(night, *more)
        told = [replace(each, told=each.state) for each in done.incidents]
        return replace(done, incidents=told) if night.purpose == "backfill" else done

    patch.setattr("simulation.nights.conclude", as_told)


def email_every_night(patch):
    patch.setattr(Incident, "needs_alert", property(lambda incident: incident.is_active))


def rerun_the_least_first(patch):
    patch.setattr(planner, "_urgency", lambda finding: (finding.change.size,))


def search_with_every_case(patch):
    patch.setattr(planner, "FEW", 1000)


def compare_two_versions_of_a_benchmark(patch):
    patch.setattr(comparison, "same_benchmark", lambda pair, series: True)


def count_a_shared_failure_against_the_change(patch):
    broken = property(lambda suite: bool(suite.failure))
    patch.setattr(comparison.SuiteComparison, "has_broken", broken)


def let_a_fingerprint_overrule_the_times(patch):
    def unchanged(test, found, pairs):
        return replace(found, verdict=Verdict.NOT_REPRODUCED, obstacle=None)

    patch.setattr(paired.PairedTest, "_screened", unchanged)


def blame_an_autotuners_choice(patch):
    patch.setattr(likeness, "was_retuned", lambda series, pairs: False)


def take_values_below_zero_for_zero(patch):
    cost = scale.Scale.cost
    patch.setattr(scale.Scale, "cost", lambda self, v: cost(self, scale.np.maximum(v, 0)))


def give_exact_metrics_a_clocks_threshold(patch):
    patch.setattr("nightbench.config.detection.MIN_EXACT_CHANGE", 0.015)


def replay_every_suspect(patch):
    def at_once(history, suspect, *others):
        return replace(suspect, detected=suspect.first_bad, state=State.UNEXPLAINED)

    patch.setattr(replay, "_when_reported", at_once)


@pytest.mark.parametrize(
    ("sabotage", "rule"),
    [
        (never_report_without_a_rerun, "stays_open"),
        (report_after_one_night, "spikes_are_silent"),
        (rerun_cases_only_alone, "stays_open"),
        (name_a_commit_without_its_parent, "blame_is_earned"),
        (let_the_culprit_account_for_everything, "culprits_are_found"),
        (let_a_retry_replace_what_is_known, "knowledge_only_grows"),
        (never_resume_a_search, "culprits_are_found"),
        (count_a_backfill_as_an_email, "incidents_are_emailed_once"),
        (email_every_night, "incidents_are_emailed_once"),
        (rerun_the_least_first, "worst_comes_first"),
        (search_with_every_case, "worst_comes_first"),
        (compare_two_versions_of_a_benchmark, "comparisons_are_honest"),
        (count_a_shared_failure_against_the_change, "comparisons_are_honest"),
        (let_a_fingerprint_overrule_the_times, "comparisons_are_honest"),
        (blame_an_autotuners_choice, "comparisons_are_honest"),
        (blame_an_autotuners_choice, "blame_is_earned"),
        (take_values_below_zero_for_zero, "stays_open"),
        (give_exact_metrics_a_clocks_threshold, "culprits_are_found"),
        (replay_every_suspect, "replay_lists_what_nights_send"),
    ],
)
@pytest.mark.slow_variants
def test_breaking_a_rule_on_purpose_breaks_a_world(monkeypatch, sabotage, rule):
    sabotage(monkeypatch)
    worlds = map(play, range(WORLDS))
    broken = next(each for each in worlds if rule in dict(each.broken))
    assert f"BROKEN {rule}" in story(broken)

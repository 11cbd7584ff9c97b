"""`compare --comment` and action.yml, against a stand-in for GitHub."""

import re

import pytest

from github_stand_in import REPOSITORY, TOKEN, run_action
from nightbench.records import NightbenchError
from nightbench.records.comparison import Comparison, Row, SuiteFailure, Touched
from nightbench.records.findings import Series
from nightbench.records.plans import LeftOut
from nightbench.report.comparison import summary

STRANGER = {"login": "stranger", "type": "User"}
MARKER = "<!-- nightbench/lib/compare -->"


def push(project, github, **times):
    github.heads[7] = project.commit(**times)
    return project.cli("compare", f"{project.first}...main", "--comment")


@pytest.mark.slow_variants
@pytest.mark.parametrize("user", [None, {"login": "perf-account", "type": "User"}])
def test_one_comment_is_created_and_then_edited(project, github, user):
    github.user = user or github.user
    for _ in range(120):
        github.comment(f"{MARKER} copied by somebody else", STRANGER)
    assert push(project, github, mul=30).exit_code == 1
    ours = github.comments[-1]
    assert re.search(r"\| mul .* \| slower \| [\d.]+ µs \| (30|29.9)", ours["body"])
    assert "Changed: times.json" in ours["body"]
    assert push(project, github, mul=20).exit_code == 0
    assert github.writes == ["created", "edited"]
    assert "no regression" in ours["body"]
    assert [s["state"] for s in github.statuses] == ["pending", "failure", "pending", "success"]
    assert github.statuses[1]["description"] == "Regression: 1 slower, 1 unchanged"
    last = github.statuses[-1]
    assert (last["sha"], last["target_url"]) == (github.heads[7], ours["html_url"])


def test_a_comment_whose_answer_was_lost_is_not_made_twice(project, github):
    github.lose_an_answer = True
    assert push(project, github).exit_code == 0
    assert len(github.comments) == 1


def test_an_older_comparison_leaves_the_comment_to_the_newer_commit(project, github):
    def pushed_meanwhile(method, path):
        if github.statuses:
            github.heads[7] = project.first

    github.before = pushed_meanwhile
    push(project, github, mul="incorrect")
    assert (github.writes, github.statuses[-1]["state"]) == ([], "failure")


def test_a_comparison_that_cannot_run_takes_back_the_earlier_pass(project, github):
    push(project, github)
    project.configure("[build]\ncommand = 'echo private; false'")
    with pytest.raises(NightbenchError, match="does not build"):
        push(project, github)
    [comment] = github.comments
    assert "no verdict" in comment["body"]
    assert "private" not in comment["body"]
    assert github.statuses[-1]["state"] == "error"


@pytest.mark.parametrize(
    ("token", "options", "cause"),
    [
        ("", [], "set NIGHTBENCH_GITHUB_TOKEN"),
        ("wrong", [], "Bad credentials"),
        (TOKEN, [], "No open pull request"),
        (TOKEN, ["--pr=8"], "HTTP 404"),
    ],
)
def test_what_stops_the_comment_is_named_before_anything_is_measured(
    project, github, monkeypatch, token, options, cause
):
    monkeypatch.setenv("NIGHTBENCH_GITHUB_TOKEN", token)
    with pytest.raises(NightbenchError, match=cause):
        project.cli("compare", "main", "main", "--comment", *options)
    assert not (project.home.cache / "builds").exists()


@pytest.mark.slow_variants
@pytest.mark.parametrize(
    ("forbidden", "comments", "statuses"),
    [
        ("POST", 0, []),
        ("/statuses/", 1, []),
        ("/comments", 0, ["pending", "failure"]),
        (" ", 0, []),
    ],
)
def test_a_token_that_lacks_a_right_does_the_rest_and_the_verdict_stands(
    project, github, forbidden, comments, statuses
):
    github.is_forbidden = lambda method, path: forbidden in f"{method} {path}"
    done = push(project, github, mul="incorrect")
    assert (done.exit_code, "| incorrect" in done.stdout) == (1, True)
    assert (len(github.comments), [each["state"] for each in github.statuses]) == (
        comments,
        statuses,
    )


def test_the_comment_fits_and_its_totals_are_true():
    names = [f"{n}" + "*" * 500 for n in range(3000)]
    rows = [
        Row(series=Series(case=name, suite="s", device="d"), verdict="error", reason="|" * 900)
        for name in names
    ]
    touched = Touched(count=0, other_files=tuple(names))
    left_out = (LeftOut(worker="w", suite="s", cases=tuple(names)),)
    failures = tuple(SuiteFailure(name, "_" * 2000) for name in names[:100])
    found = Comparison(rows=tuple(rows), failures=failures, touched=touched, left_out=left_out)
    markdown = summary(found).markdown
    assert len(markdown) < 65_400
    assert "3000 error" in markdown
    assert "Left out 3,000 cases" in markdown
    assert f"And {3000 - markdown.count('| error')} more," in markdown
    assert f"And {100 - markdown.count('- Suite')} more suites failed" in markdown


@pytest.fixture
def pull_request(project, github):
    github.heads[7] = project.commit(mul="incorrect")
    shas = {"base.sha": project.first, "head.sha": github.heads[7]}
    return {"number": "7", "head.repo.full_name": "stranger/lib", **shas}


@pytest.mark.parametrize("event", ["a fork", "a deleted fork", "no pull request"])
def test_the_action_refuses_code_from_elsewhere(project, github, pull_request, event):
    pull_request |= {"head.repo.full_name": ""} if event == "a deleted fork" else {}
    done = run_action(project.path, {} if event == "no pull request" else pull_request)
    assert (done.returncode, done.stdout[:9], github.statuses) == (1, "::error::", [])


@pytest.mark.slow
@pytest.mark.parametrize("allowed", ["as our own", "by an input"])
def test_the_action_comments_and_fails_on_a_regression(project, github, pull_request, allowed):
    pull_request |= {"head.repo.full_name": REPOSITORY} if allowed == "as our own" else {}
    inputs = {"allow-forks": "true"} if allowed == "by an input" else {}
    assert run_action(project.path, pull_request, **inputs).returncode == 1
    [comment] = github.comments
    assert (project.path / "summary").read_text().strip() in comment["body"]
    assert "incorrect" in comment["body"]


@pytest.mark.slow
def test_the_action_measures_and_writes_its_summary_with_the_token_of_a_fork(
    project, github, pull_request
):
    github.is_forbidden = lambda method, path: method != "GET"
    pull_request["head.sha"] = github.heads[7] = project.commit(mul=20)
    done = run_action(project.path, pull_request, **{"allow-forks": "true"})
    assert (done.returncode, github.writes, github.statuses) == (0, [], [])
    assert "no regression" in (project.path / "summary").read_text()
    assert "The token needs to write pull requests" in done.stderr


@pytest.mark.slow
def test_the_summary_of_an_action_that_cannot_run_says_so(project, github, pull_request):
    inputs = {"allow-forks": "true", "config": "absent.toml"}
    assert run_action(project.path, pull_request, **inputs).returncode == 2
    assert "could not finish" in (project.path / "summary").read_text()

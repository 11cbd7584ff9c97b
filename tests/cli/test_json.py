"""docs/json.md is the schema of the records that are printed, and of what commands print."""

import dataclasses
import json
import re
import types
import typing
from datetime import datetime, timedelta

import pytest

from histories import SERIES
from nightbench.records.explanations import Cause
from nightbench.records.findings import Finding, Origin
from nightbench.records.kinds import Kind
from nightbench.records.packages import PackageChange, PackageSearch
from nightbench.records.reruns import Bisection
from nightbench.records.runs import Commit, Point
from nightbench.report.json_output import comparisons, incidents, nights, parts, plans
from nightbench.tasks.commands import watchdog
from scenes import CONFIG, ROOT, call_main, history_csv, sha

PAGE = (ROOT / "docs/json.md").read_text(encoding="utf-8")
SCHEMA = {
    name: {
        field: kind
        for fields, kind in re.findall(r"^- (`.*?`) \((.*?)\)", section, re.MULTILINE)
        for field in re.findall(r"\w+", fields)
    }
    for name, section in re.findall(r"^### (\w+)\n(.*?)(?=^#|\Z)", PAGE, re.MULTILINE | re.DOTALL)
}
WORDS = {str: "string", int: "integer", float: "number", bool: "boolean", datetime: "date"}
PLAIN = {"string": [str], "integer": [int], "number": [int, float], "boolean": [bool]}


def in_words(hint):
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is types.UnionType:
        return f"{in_words(arguments[0])} or null"
    if origin:
        return f"{'object' if origin is dict else 'list'} of {in_words(arguments[-1])}"
    return WORDS.get(hint, hint.__name__)


def check(value, kind):
    if value is None:
        assert kind.endswith(" or null")
    elif (kind := kind.removesuffix(" or null")) in PLAIN:
        assert type(value) in PLAIN[kind], (value, kind)
    elif kind == "date":
        assert datetime.fromisoformat(value).tzname() == "UTC"
    elif kind in SCHEMA:
        assert value.keys() == SCHEMA[kind].keys()
        for field, each in value.items():
            check(each, SCHEMA[kind][field])
    else:
        container, _, item = kind.partition(" of ")
        assert type(value) is {"list": list, "object": dict}[container]
        for each in value.values() if container == "object" else value:
            check(each, item)


def printed(project, kind, status, *arguments):
    result = project.cli(*arguments, "--format=json")
    assert result.exit_code == status, result.output
    check(value := json.loads(result.stdout), kind)
    return value


def test_the_page_has_every_field_with_its_type_and_no_other():
    records = {
        name: {field: in_words(hint) for field, hint in typing.get_type_hints(record).items()}
        for module in (comparisons, incidents, nights, parts, plans)
        for name, record in vars(module).items()
        if dataclasses.is_dataclass(record) and record.__module__ == module.__name__
    }
    assert records == {name: fields for name, fields in SCHEMA.items() if name != "Solution"}
    assert [cause for cause in Cause if f"`{cause}`" not in PAGE] == []


def test_compare_and_explain_give_the_times_and_the_commits(project):
    head = project.commit()
    (project.repository.path / "times.json").write_text('{"add": 10, "mul": 40}')
    row, _ = printed(project, "list of Compared", 1, "compare", "main")
    # Release 0.2.0 had these.
    assert " ".join(row).startswith(
        "suite case_name backend clock cache verdict ratio low high pairs reason metric why "
    )
    assert (row["case_name"], row["verdict"], row["answer"]) == ("mul", "slower", "regression")
    assert (row["before"], row["after"]) == pytest.approx((20, 40), rel=0.01)
    assert row["b_values"] == pytest.approx([40] * row["pairs"], rel=0.01)
    ends = [(row[end]["commit"]["sha"], row[end]["working_tree"]) for end in "ab"]
    assert ends == [(head, False), (head, True)]
    (why,) = printed(project, "list of Explained", 0, "explain", "main", "--case=mul")
    assert [file["path"] for file in why["explanation"]["files"]] == ["times.json"]
    assert (why["series"]["case"], why["b"]) == ("mul", row["b"])


def test_a_suite_with_no_verdict_on_its_cases_has_a_row(project):
    project.repository.commit({"bench.py": "raise SystemExit('no such GPU')"})
    (row,) = printed(project, "list of Compared", 1, "compare", "main~1", "main")
    assert (row["case_name"], row["verdict"], "no such GPU" in row["reason"]) == (
        "*",
        "error",
        True,
    )
    (row,) = printed(project, "list of Compared", 3, "compare", "main", "main", "--budget=0")
    assert (row["suite"], row["verdict"], row["answer"]) == ("ops", "inconclusive", "inconclusive")


@pytest.mark.slow
def test_a_night_an_incident_and_a_bisection_name_the_culprit(project):
    project.nights(1)
    guilty, tip = project.commit("Slow it", mul=60), project.commit()
    (night,) = printed(project, "Nights", 1, "run")["nights"]
    assert (night["verdict"], night["commits"], night["counts"]) == ("regression", [tip], {"ok": 2})
    times = {each["case_name"]: each["value"] for each in night["results"]}
    assert times == pytest.approx({"add": 10, "mul": 60}, rel=0.01)
    (incident,) = night["incidents"]
    assert (incident["culprit"]["sha"], incident["culprit"]["subject"]) == (guilty, "Slow it")
    (finding,) = incident["findings"]
    assert (finding["before"], finding["after"]) == pytest.approx((20, 60), rel=0.01)
    assert (finding["first_bad_commit"], finding["rerun"]["bad_commit"]) == (tip, guilty)
    assert printed(project, "Incident", 0, "incidents", "show", incident["id"]) == incident
    assert json.loads(project.cli("incidents", "--format=json", "show", incident["id"]).stdout)
    again = printed(project, "Bisected", 1, "bisect", incident["id"])
    assert (again["cleared"], again["attempt"][0]["cause"]["commit"]["sha"]) == (False, guilty)


@pytest.mark.slow
def test_a_backfill_has_its_commits_and_a_run_each_branch(project):
    project.configure(
        "[environments.other]", CONFIG.replace('ref = "main"', 'ref = "main"\nbranches = "release"')
    )
    tip = project.commit()
    (night,) = printed(project, "Nights", 0, "backfill", "main~1..main", "--no-report")["nights"]
    assert night["commits"] == [project.first, tip]
    assert [(r["commit_sha"], r["suite"], r["environment"]) for r in night["results"][::2]] == [
        (commit, *suite)
        for commit in night["commits"]
        for suite in (("ops", "default"), ("ops@other", "other"))
    ]
    project.repository.git("checkout", "--quiet", "-b", "release")
    project.commit(mul="incorrect")
    found = printed(project, "Nights", 0, "run", "--no-report")["nights"]
    verdicts = [(each["branch"], each["verdict"]) for each in found]
    assert verdicts == [(None, "no regression"), ("release", "regression")]


@pytest.mark.parametrize("through_a_commit", [False, True])
@pytest.mark.slow_variants
def test_a_package_is_a_cause_by_itself_or_through_a_commit(through_a_commit):
    search = PackageSearch(culprits=(PackageChange(name="a", old="none", new="2"),), exact=True)
    bisection = Bisection(suspects=(), culprit=Commit(sha=sha(1)), packages=search)
    known = {"bisection": bisection} if through_a_commit else {"package_search": search}
    finding = Finding(kind=Kind.ERROR, origin=Origin.FAILURE, series=SERIES, first_bad=Point())
    cause = incidents.Cause.of(finding.knowing(**known))
    assert (cause.packages, cause.packages_exact) == (
        [parts.Package(name="a", old=None, new="2")],
        True,
    )
    assert bool(cause.commit) == through_a_commit


def test_a_night_that_fails_says_in_which_stage(project):
    done = call_main("run", "--ref=nope", "--no-report", "--format=json", cwd=project.path)
    check(found := json.loads(done.stdout), "Nights")
    (night,) = found["nights"]
    assert (done.returncode, night["verdict"]) == (2, "failed")
    assert "no ref or commit 'nope'" in night["errors"]["pin"]


def test_the_watchdog_gives_its_incident(project, monkeypatch):
    assert printed(project, "Watched", 0, "watchdog") == {"overdue": False, "incident": None}
    watch = watchdog.watch
    monkeypatch.setattr(watchdog, "write_report", lambda *_: None)
    monkeypatch.setattr(watchdog, "watch", lambda *it: watch(*it[:3], it[3] + timedelta(3)))
    found = printed(project, "Watched", 1, "watchdog")
    assert (found["overdue"], found["incident"]["kind"]) == (True, "missing")


def test_replay_gives_both_levels(project, tmp_path):
    project.cli("import", history_csv(tmp_path / "a.csv", {"a": [10] * 10 + [12] * 20}))
    (row,) = printed(project, "list of Replayed", 0, "replay")
    assert (row["before"], row["after"]) == pytest.approx((10, 12))
    assert (row["last_good_commit"], row["first_bad_commit"]) == (sha(9), sha(10))


@pytest.mark.slow
def test_kernelbench_prints_only_its_row(project):
    examples = ROOT / "examples/kernelbench"
    solution = project.path / "solution.py"
    code = (examples / "solutions/level_1_problem_1_sample_0_kernel.py").read_text()
    solution.write_text(f"{code}\nprint('hello')\n")
    problem = examples / "problems/level1/1_Diagonal_matmul.py"
    done = project.shell("kernelbench", problem, solution, "--device=cpu", "--format=json")
    check(rows := json.loads(done.stdout), "list of Solution")
    assert [row["status"] for row in rows] == ["ok"]

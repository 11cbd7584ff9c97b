"""docs/json.md is the schema of the records that are printed, and of what commands print."""

import dataclasses
import json
import re
import types
import typing
from datetime import datetime

import pytest

from nightbench.records.explanations import Cause
from nightbench.report.json_output import comparisons, incidents, nights, parts
from scenes import ROOT

PAGE = (ROOT / "docs/json.md").read_text(encoding="utf-8")
SCHEMA = {
    name: {
        field: kind
        for fields, kind in re.findall(r"^\| (`.*?`) \| (.*?) \|", table, re.MULTILINE)
        for field in re.findall(r"\w+", fields)
    }
    for name, table in re.findall(r"^### (\w+)\n(.*?)(?=^#|\Z)", PAGE, re.MULTILINE | re.DOTALL)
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
        for module in (comparisons, incidents, nights, parts)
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
def test_kernelbench_prints_only_its_row(project):
    examples = ROOT / "examples/kernelbench"
    solution = project.path / "solution.py"
    code = (examples / "solutions/level_1_problem_1_sample_0_kernel.py").read_text()
    solution.write_text(f"{code}\nprint('hello')\n")
    problem = examples / "problems/level1/1_Diagonal_matmul.py"
    done = project.shell("kernelbench", problem, solution, "--device=cpu", "--format=json")
    check(rows := json.loads(done.stdout), "list of Solution")
    assert [row["status"] for row in rows] == ["ok"]

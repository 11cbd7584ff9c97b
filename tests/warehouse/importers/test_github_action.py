import json
from datetime import UTC, datetime

import pytest
from hypothesis import given

from imported import (
    check_every_truncation,
    check_saved_on_windows,
    columns,
    names,
    read,
    seeded,
    times,
)
from nightbench.warehouse.importers import github_action


def entry(*benches, tool="pytest", commit="abc"):
    rows = [dict(zip(["name", "value", "unit"], each, strict=True)) for each in benches]
    return {"commit": {"id": commit}, "date": 1709287200000, "tool": tool, "benches": rows}


def script(**entries):
    content = json.dumps({"lastUpdate": 1, "entries": entries}, indent=1, ensure_ascii=False)
    return f"window.BENCHMARK_DATA = {content}"


@seeded
@given(names, times)
def test_a_rate_of_calls_comes_back_as_a_time(path, name, seconds):
    _, rows = read(github_action, path, script(s=[entry((name, 1 / seconds, "iter/sec"))]))
    expected = (name, pytest.approx(seconds * 1e6), "us", False)
    assert columns(rows, "case_name", "value", "unit", "bigger_is_better") == [expected]


def test_each_entry_is_a_run_of_its_suite(path):
    bench = ("a", 1, "ms")
    text = script(cpu=[entry(bench), entry(bench, commit="def")], gpu=[entry(bench)])
    runs, rows = read(github_action, path, text)
    assert [(r.suite, r.commit_sha) for r in runs] == [
        ("cpu", "abc"),
        ("cpu", "def"),
        ("gpu", "abc"),
    ]
    assert runs[0].measured_at == datetime(2024, 3, 1, 10, tzinfo=UTC)
    assert read(github_action, path, text + ";\n") == (runs, rows)
    assert read(github_action, path, text.partition("=")[2]) == (runs, rows)


@pytest.mark.parametrize(
    ("tool", "bigger"), [("customBiggerIsBetter", True), ("customSmallerIsBetter", False)]
)
def test_a_custom_metric_keeps_its_direction(path, tool, bigger):
    _, rows = read(github_action, path, script(s=[entry(("a", 0, "%"), tool=tool)]))
    assert columns(rows, "value", "unit", "bigger_is_better") == [(0, "%", bigger)]


def test_repetitions_are_gathered_and_spreads_dropped(path):
    benches = [("a", n, "us/iter") for n in (1, 2, 6)] + [("a_stddev", 2, "us/iter")]
    text = script(s=[entry(*benches, ("b", None, "ns/iter"), tool="googlecpp")])
    _, rows = read(github_action, path, text)
    assert columns(rows, "status", "value", "samples_us") == [
        ("ok", 2, [1, 2, 6]),
        ("error", None, None),
    ]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.js"


def test_a_byte_order_mark_and_crlf_change_nothing(path):
    check_saved_on_windows(github_action, path, script(s=[entry(("µ", 1, "ms"))]))


def test_a_file_cut_at_any_byte_is_refused_with_its_place(path):
    check_every_truncation(github_action, path, script(s=[entry(("µ", 1, "ms"))]))

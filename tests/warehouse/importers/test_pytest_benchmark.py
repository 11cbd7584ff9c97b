import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from imported import (
    check_every_truncation,
    check_saved_on_windows,
    columns,
    names,
    read,
    seeded,
    times,
)
from nightbench.warehouse.importers import pytest_benchmark


def bench(name, median, **stats):
    return {"fullname": name, "stats": {"median": median, **stats}}


def report(*benchmarks, commit="abc"):
    content = {
        "machine_info": {"node": "box", "cpu": {"brand_raw": "Some CPU"}},
        "commit_info": {"id": commit, "dirty": True},
        "benchmarks": benchmarks,
        "datetime": "2024-03-01T10:00:00+00:00",
    }
    return json.dumps(content, indent=1, ensure_ascii=False)


@seeded
@given(names, times, times, st.lists(times, min_size=3, max_size=5))
def test_seconds_come_back_as_microseconds(path, name, median, iqr, data):
    text = report(bench(name, median, iqr=iqr, data=data, rounds=len(data), iterations=100))
    _, [row] = read(pytest_benchmark, path, text)
    assert row["case_name"] == name
    found = [row["value"], row["iqr_us"], *row["samples_us"]]
    assert found == pytest.approx([each * 1e6 for each in [median, iqr, *data]])


def test_the_run(path):
    [run], _ = read(pytest_benchmark, path, report(bench("a", 1)))
    assert (run.device, run.commit_sha, run.environment["host"]) == ("Some CPU", "abc", "box")
    assert "dirty" in run.note
    [run], _ = read(pytest_benchmark, path, report(bench("a", 1), commit="unversioned"))
    assert run.commit_sha is None


def test_addresses_leave_names_without_merging_cases(path):
    text = report(*(bench(f"t[{each}]", 1) for each in ["<F at 0x7f1>", "<F at 0x7f2>", "0xFF"]))
    _, rows = read(pytest_benchmark, path, text)
    assert [row["case_name"] for row in rows] == ["t[<F>]", "t[<F>] #2", "t[0xFF]"]


def test_an_excerpt_of_the_samples_is_left_out(path):
    _, rows = read(pytest_benchmark, path, report(bench("a", 2, data=[1, 1, 1, "..."], rounds=9)))
    assert columns(rows, "value", "samples_us") == [(2e6, None)]


def test_an_invalid_time_marks_only_its_row(path):
    text = report(bench("a", 0, iqr=0), bench("b", float("nan")), bench("c", 1))
    _, rows = read(pytest_benchmark, path, text)
    assert columns(rows, "status", "iqr_us") == [("error", None), ("error", None), ("ok", None)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.json"


def test_a_byte_order_mark_and_crlf_change_nothing(path):
    check_saved_on_windows(pytest_benchmark, path, report(bench("µ", 1)))


def test_a_file_cut_at_any_byte_is_refused_with_its_place(path):
    check_every_truncation(pytest_benchmark, path, report(bench("µ", 1)))

import pytest

from nightbench.warehouse.importers import read_file
from nightbench.warehouse.parsing.source import BadFile, Options, Source

PYTEST = """<?xml version="1.0" encoding="utf-8"?>
<testsuites name="pytest tests"><testsuite name="pytest" timestamp="2026-05-01T02:00:00+02:00">
<testcase classname="tests.test_ops.TestAdd" name="test_sum[1.5-é]" time="0.25"/>
<testcase classname="tests.test_ops" name="test_two" time="1"><failure message="assert 1 == 2"/></testcase>
<testcase classname="tests.test_ops" name="test_two"><error message="failed on teardown"/></testcase>
<testcase classname="tests.test_ops" name="test_bug"><skipped type="pytest.xfail" message="known"/></testcase>
<testcase classname="" name="tests.test_broken"><error message="collection failure"/></testcase>
</testsuite></testsuites>"""  # noqa: E501
OTHERS = """<!-- <a> comment --><testsuites><testsuite name="all">
<testcase name="saxpy" classname="saxpy" status="fail"><failure message="Failed"/>
<system-out>starting
wrong at 7</system-out></testcase>
<testcase name="DISABLED_Big" classname="Add" status="notrun" time="0."/>
<testcase name="lost" status="notrun"><skipped message="Unable to find executable"/></testcase>
<testcase name="ops::add" classname="lib" time="1,234.5"><flakyFailure/></testcase>
</testsuite></testsuites>"""


def read(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "results").write_text(text, encoding)
    name, batch = read_file(Source(path, Options()))
    assert name == "junit"
    return batch


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "iso-8859-1"])
def test_pytests_file_gives_the_names_that_pytest_does(tmp_path, encoding):
    batch = read(tmp_path, PYTEST.replace("utf-8", encoding.removesuffix("-sig")), encoding)
    assert [(r.case, r.status, r.reason, r.duration_us) for r in batch.results()] == [
        ("tests/test_ops.py::TestAdd::test_sum[1.5-é]", "verified_only", "", 250_000),
        ("tests/test_ops.py::test_two", "incorrect", "failed: failure: assert 1 == 2", 1e6),
        ("tests/test_ops.py::test_bug", "unsupported", "expected to fail: known", None),
        ("tests/test_broken.py", "error", "crash: error: collection failure", None),
    ]
    assert batch.runs[0].measured_at.isoformat() == "2026-05-01T02:00:00+02:00"


def test_other_runners_give_their_own_names_and_the_end_of_a_failures_output(tmp_path):
    assert [(r.case, r.status, r.reason) for r in read(tmp_path, OTHERS).results()] == [
        ("saxpy", "incorrect", "failed: failure: Failed\nstarting\nwrong at 7"),
        ("Add.DISABLED_Big", "unsupported", "skipped: it is disabled"),
        ("lost", "error", "crash: Unable to find executable"),
        ("lib.ops::add", "verified_only", ""),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [(PYTEST[:300], "is cut short"), ("<testsuite><testcase/></testsuite>", "without a name")],
)
def test_a_broken_file_is_refused(tmp_path, text, cause):
    with pytest.raises(BadFile, match=cause):
        read(tmp_path, text)

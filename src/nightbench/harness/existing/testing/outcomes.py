"""From pytest's reports to a status and its reason."""

import sys
import traceback
from collections.abc import Sequence
from typing import Any

import pytest

from nightbench.harness.failures import exception_reason, is_out_of_memory, summary
from nightbench.harness.processes.stacks import own_lines
from nightbench.records.private import public
from nightbench.records.results import Result, Status
from nightbench.records.runs import Cause
from nightbench.records.testing import DEVICE_FAULT, EXPECTED_TO_FAIL, FAILED, SKIPPED

Outcome = tuple[Status, str]

# The attribute of a report that holds its reason, as plain text that any plugin can pass on.
REASON = "nightbench_reason"
MAX_MESSAGE = 300


def note_cause(report: pytest.TestReport, call: pytest.CallInfo[None]) -> None:
    """Only here is the exception at hand."""
    if report.failed and call.excinfo:
        setattr(report, REASON, _reason(call.excinfo.value, call.when == "call"))


def _reason(error: BaseException, is_the_tests: bool) -> str:
    error = (
        next(iter(getattr(error, "failures", None) or ()), error) if _is_doctests(error) else error
    )
    if _is_doctests(error):
        return _of_doctest(error)
    is_assertion = is_the_tests and isinstance(error, AssertionError | pytest.fail.Exception)
    first = exception_reason(error)
    if is_assertion and not is_out_of_memory(error):
        first = f"{FAILED}: {summary(error)}"
    return "\n".join([public(first), *_frames(error)])


def _frames(error: BaseException) -> list[str]:
    steps = traceback.walk_tb(error.__traceback__)
    return own_lines((f.f_code.co_filename, line, f.f_code.co_name) for f, line in steps)


def _is_doctests(error: BaseException) -> bool:
    return type(error).__module__ in ("doctest", "_pytest.doctest")


def _of_doctest(failure: Any) -> str:
    test, example = failure.test, failure.example
    line = (test.lineno or 0) + example.lineno + 1
    place = own_lines([(test.filename or "", line, test.name)] if test.lineno is not None else [])
    if raised := getattr(failure, "exc_info", None):
        first, *frames = _reason(raised[1], True).split("\n")
        return "\n".join([first, *place, *frames])
    wanted, got = (_one_line(each) or "nothing" for each in (example.want, failure.got))
    return "\n".join([public(f"{FAILED}: DocTestFailure: expected {wanted}, got {got}"), *place])


def _one_line(text: str) -> str:
    return " ".join(text.split())[:MAX_MESSAGE]


def of_test(reports: Sequence[pytest.TestReport]) -> Outcome:
    """There is one for each phase and subtest. A try that a plugin repeats has not failed."""
    if failed := next((each for each in reports if each.failed), None):
        reason = getattr(failed, REASON, "") or public(
            f"{FAILED}: Failed: {_one_line(failed.longreprtext)}"
        )
        return Status.INCORRECT if reason.startswith(FAILED) else Status.ERROR, reason
    own = [each for each in reports if not hasattr(each, "context")]  # which a subtest has
    if skipped := next((each for each in own if each.skipped), None):
        return Status.UNSUPPORTED, _why_skipped(skipped)
    if not any(each.when == "call" for each in reports):
        return Status.UNSUPPORTED, f"{SKIPPED}: pytest did not call it"
    return Status.VERIFIED_ONLY, ""


def _why_skipped(report: pytest.TestReport | pytest.CollectReport) -> str:
    if hasattr(report, "wasxfail"):
        how, why = EXPECTED_TO_FAIL, report.wasxfail.removeprefix("reason: ")
    else:
        how, why = SKIPPED, report.longrepr[2] if isinstance(report.longrepr, tuple) else ""
    why = _one_line(why.removeprefix("Skipped").removeprefix(": "))
    return public(f"{how}: {why}" if why else how)


def of_collecting(report: pytest.CollectReport) -> Outcome:
    if report.skipped:
        return Status.UNSUPPORTED, _why_skipped(report)
    raised = getattr(getattr(report, "call", None), "excinfo", None)
    if not raised:
        return Status.ERROR, public(f"{Cause.CRASH}: {_one_line(report.longreprtext)}")
    error = raised.value
    # pytest wraps what importing a file has raised.
    while type(error).__module__.startswith("_pytest") and error.__cause__:
        error = error.__cause__
    return Status.ERROR, _reason(error, False)


def message_of(result: Result) -> str:
    return result.reason.partition("\n")[0].partition(": ")[2]


def device_fault() -> str:
    """Wait for the GPU, whose errors would otherwise surface in a later test. Returns any."""
    cuda = sys.modules.get("torch.cuda")
    try:
        if cuda and cuda.is_initialized():
            cuda.synchronize()
    except RuntimeError as error:
        return public(exception_reason(error))
    return ""


def spoils_the_process(reason: str) -> bool:
    first = reason.partition("\n")[0]
    return Cause.of(first) == Cause.OUT_OF_MEMORY or bool(DEVICE_FAULT.search(first))

"""JUnit XML, as pytest, ctest, GoogleTest and cargo-nextest write it."""

import re
from contextlib import suppress
from datetime import datetime
from itertools import takewhile
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from nightbench.records.private import public
from nightbench.records.results import Result, Status
from nightbench.records.runs import Cause, Run
from nightbench.records.testing import EXPECTED_TO_FAIL, FAILED, SKIPPED, TESTS
from nightbench.warehouse.batch import Batch
from nightbench.warehouse.parsing.source import MAX_TEXT_BYTES, Source

NAME = "junit"

MAX_LINES, MAX_LINE = 8, 300
# The root element, after any declaration and comments.
ROOT = re.compile(r"\s*(<[?!][^>]*>\s*)*<testsuites?[\s/>]")
EXCEPTION = re.compile(r"[\w.]+(Error|Exception)(: |$)")
# ctest counts these as failures, and writes them as skips.
NOT_STARTED = ("Unable to find executable", "Required Files Missing", "Fixture dependency failed")
WORST_LAST = [Status.UNSUPPORTED, Status.VERIFIED_ONLY, Status.ERROR, Status.INCORRECT]


def recognises(source: Source) -> bool:
    # In UTF-16, every other byte of these letters is zero.
    return bool(ROOT.match(re.sub(r"(?s)[\0\ufffd]|<!--.*?-->", "", source.head.replace("\0", ""))))


def read(source: Source) -> Batch:
    source.limit(MAX_TEXT_BYTES)
    try:
        root = ElementTree.parse(source.path).getroot()
    except (ElementTree.ParseError, LookupError) as error:
        raise source.bad(f"is cut short, or is not XML ({error})") from None
    found: dict[str, Result] = {}
    for suite in (each for each in root.iter() if each.tag in ("testsuite", "testsuites")):
        for case in suite.iterfind("testcase"):
            if not case.get("name"):
                raise source.bad("has a testcase without a name")
            new = _result(_name(case, suite), case)
            # A test that fails in its teardown as well is listed twice.
            old = found.get(new.case, new)
            found[new.case] = max(old, new, key=lambda each: WORST_LAST.index(each.status))
    return Batch.of([(Run(measured_at=_started(root)), list(found.values()))])


def _started(root: Element) -> datetime | None:
    with suppress(ValueError):
        stamps = (each.get("timestamp") for each in root.iter())
        return datetime.fromisoformat(next(filter(None, stamps), ""))
    return None


def _name(case: Element, suite: Element) -> str:
    group, name = case.get("classname", ""), case.get("name", "")
    if suite.get("name") != "pytest":
        return name if group in ("", name) else f"{group}.{name}"
    # pytest has put dots in place of the slashes and colons of its own name for the test.
    parts = (group or name).split(".")
    classes = len(list(takewhile(lambda part: part[:1].isupper(), reversed(parts[1:]))))
    file = "/".join(parts[: len(parts) - classes]) + ".py"
    return "::".join([file, *parts[len(parts) - classes :], *([name] if group else [])])


def _result(name: str, case: Element) -> Result:
    status, reason, duration_us = *_outcome(case), None
    with suppress(ValueError):
        duration_us = float(case.get("time", "")) * 1e6
    return Result(
        case=public(name),
        backend=TESTS,
        status=status,
        reason=public(reason),
        duration_us=duration_us,
    )


def _outcome(case: Element) -> tuple[Status, str]:
    if (failure := case.find("failure")) is not None:
        return Status.INCORRECT, f"{FAILED}: {_account(failure, case)}"
    if (error := case.find("error")) is not None:
        return Status.ERROR, f"{Cause.CRASH}: {_account(error, case)}"
    if (skip := case.find("skipped")) is not None:
        how = EXPECTED_TO_FAIL if skip.get("type") == "pytest.xfail" else SKIPPED
        why = " ".join(f"{skip.get('message', '')}".split())[:MAX_LINE]
        if why in NOT_STARTED:
            return Status.ERROR, f"{Cause.CRASH}: {why}"
        return Status.UNSUPPORTED, f"{how}: {why}".removesuffix(": ")
    if case.get("status") in ("notrun", "disabled"):
        return Status.UNSUPPORTED, f"{SKIPPED}: it is disabled"
    return Status.VERIFIED_ONLY, ""


def _account(fault: Element, case: Element) -> str:
    """A word that is the same whenever it fails so, and its message or the end of its output."""
    message = fault.get("message", "").strip()
    lines = _lines(message)[:MAX_LINES]
    if len(lines) < 2:  # ctest and nextest say little there.
        text = fault.text or case.findtext("system-err") or case.findtext("system-out") or ""
        lines += [line for line in _lines(text)[-MAX_LINES:] if line not in lines]
    kind = "" if EXCEPTION.match(message) else f"{(fault.get('type') or fault.tag)[:MAX_LINE]}: "
    return (kind + "\n".join(lines)).removesuffix(": ")


def _lines(text: str) -> list[str]:
    return [line.rstrip()[:MAX_LINE] for line in text.splitlines() if line.strip()]

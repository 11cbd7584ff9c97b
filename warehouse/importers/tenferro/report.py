"""tenferro-benchmark's GPU reports, as Markdown or as text copied from a browser."""

import re
from dataclasses import replace

from nightbench.records.results import UNKNOWN, Result, Status
from nightbench.records.runs import Run
from nightbench.warehouse.batch import Batch
from nightbench.warehouse.importers.tenferro.lines import Line, facts_of, plain_lines
from nightbench.warehouse.importers.tenferro.metadata import Metadata, listed_gpu
from nightbench.warehouse.importers.tenferro.published import with_summary
from nightbench.warehouse.importers.tenferro.run import run_folder
from nightbench.warehouse.importers.tenferro.tables import read_tables
from nightbench.warehouse.importers.tenferro.terms import REPORT_NOTE, in_suite
from nightbench.warehouse.parsing.source import Source
from nightbench.warehouse.parsing.yaml import parse_yaml

NAME = "tenferro-report"

TITLE = re.compile(
    r"^(?:# )?(?:(gpu/[\w/-]+): CUDA .*benchmark\s*$"
    r"|GPU .*Benchmark Results\s+(?:- )?(?:Target profile|Suite))",
    re.MULTILINE,
)
METADATA = re.compile(r"^(?:#+ )?Run metadata\s*\n(?:```\w*\n)?", re.MULTILINE)
UNIT = re.compile(r"(?i)\bmedian\b.*?\b([µμunm]s|(?:milli|micro)seconds)\b")
COUNTS = re.compile(r"Measured cells: (\d+)\. Unsupported cells: (\d+)(?:, including (\d+))?")


def recognises(source: Source) -> bool:
    return bool(TITLE.search(source.head))


def read(source: Source) -> Batch:
    if source.path.name == "report.md" and run_folder(source):
        return Batch.of([])  # The raw files beside it hold the same, unrounded.
    quoted = METADATA.search(source.text)
    lines = list(plain_lines(source, source.text[: quoted.start()] if quoted else source.text))
    unit = next((found[1] for line in lines if (found := UNIT.search(line.text))), None)
    results = read_tables(source, lines, unit) if unit else []
    if not results:
        raise source.bad("is cut short: it has no table of times with a unit", _end(source))
    caveat = _check_counts(source, lines, results)
    run = _quoted_run(source, quoted.end()) if quoted else _listed_run(source, lines)
    run = replace(run, note=" ".join(filter(None, [REPORT_NOTE, caveat, run.note])))
    return Batch.of([with_summary(source, run, [in_suite(each, run.suite) for each in results])])


def _end(source: Source) -> str:
    return f"line {len(source.text.splitlines())}"


def _check_counts(source: Source, lines: list[Line], results: list[Result]) -> str:
    """Check the tables against the report's own totals. Returns a caveat, if there is one."""
    counts = next((found for line in lines if (found := COUNTS.match(line.text))), None)
    if not counts:
        return ""
    measured, unsupported, verified = map(int, counts.groups("0"))
    if len(results) < measured + unsupported:
        cause = f"is cut short: it has {len(results)} of its {measured + unsupported} cells"
        raise source.bad(cause, _end(source))
    if verified and not any(result.status is Status.VERIFIED_ONLY for result in results):
        return f"{verified} of its unsupported cells were verified, but it does not say which."
    return ""


def _quoted_run(source: Source, start: int) -> Run:
    # A copied page ends without a newline, so its last line may be whole or not. Nothing that is
    # read here comes last in a whole one.
    text = source.text[start:].rpartition("\n")[0].partition("```")[0]
    run = parse_yaml(source, Metadata, text, source.text.count("\n", 0, start) + 1).run()
    if run.device == UNKNOWN:
        raise source.bad("is cut short: its run metadata ends before the GPU's name", _end(source))
    return run


def _listed_run(source: Source, lines: list[Line]) -> Run:
    """The commit in a report's file name is the harness's, so only the text is used."""
    facts = facts_of(lines)
    title = TITLE.search(source.text)
    timestamp = facts.get("Timestamp")
    metadata = {
        "suite_id": facts.get("Suite") or (title and title[1]) or UNKNOWN,
        "timestamp": None if timestamp == "unknown" else timestamp,
        "tenferro_rs": {"commit": facts.get("tenferro-rs commit")},
        "cuda": listed_gpu(facts),
    }
    return source.validated(Metadata, metadata).run(facts.get("Model"))

"""A report is published beside a summary of the same run, which must not be stored twice."""

from dataclasses import replace

from nightbench.records.results import Result
from nightbench.records.runs import Run
from nightbench.warehouse.importers.tenferro.records import Summary
from nightbench.warehouse.importers.tenferro.terms import in_suite
from nightbench.warehouse.parsing.source import BadFile, Source


def with_summary(source: Source, run: Run, results: list[Result]) -> tuple[Run, list[Result]]:
    """Take the summary's unrounded times and its set-up, so that importing it then adds nothing."""
    beside = source.companion(source.path.with_suffix(".summary.json"))
    try:
        summary = beside.json(Summary) if beside else None
    except BadFile:  # which its own import reports
        summary = None
    if summary is None or _identity(summary.run()) != _identity(run):
        return run, results
    cells = {result.cell: result for result in results}
    for row in summary.rows:
        exact = in_suite(summary.result(row), run.suite)
        ours = cells.get(exact.cell, exact)
        cells[exact.cell] = replace(
            exact,
            reason=exact.reason or ours.reason,
            samples_us=ours.samples_us,
            error_ratio=ours.error_ratio,
            details=ours.details,
        )
    facts = {key: value for key, value in run.environment.items() if key != "cpu"}
    return replace(run, environment=facts | dict(summary.run().environment)), list(cells.values())


def _identity(run: Run) -> tuple[object, ...]:
    return run.suite, run.device, run.commit_sha, run.measured_at

"""Which runs must be made again alone, since the runs beside them may have caused their errors."""

import re
from contextlib import suppress
from pathlib import Path

from nightbench.home import Home, write_whole
from nightbench.records.results import Status
from nightbench.tasks.execution.runtime import digest
from nightbench.tasks.execution.suites.context import SuiteRun
from nightbench.warehouse.result_file import read_results

# No neighbour can cause these.
OF_THE_CODE = re.compile(
    r"No module named|No package metadata|\b(Import|Syntax|Name|Attribute)Error\b"
)


def is_in_doubt(run: SuiteRun, failure: str) -> bool:
    """Not for the errors that the suite showed when it last ran alone, or it would run twice."""
    own: set[str] = set()
    with suppress(OSError):
        own = set(_own_errors(run).read_text(encoding="utf-8").split())
    results = read_results(run.results).results
    is_disturbed = any(each.tainted and each.details.get("foreign_processes") for each in results)
    return is_disturbed or not _errors(run, failure) <= own


def note_own_errors(run: SuiteRun, failure: str) -> None:
    """Call this for a run that had the machine to itself."""
    if errors := _errors(run, failure):
        write_whole(_own_errors(run), " ".join(errors).encode())
    else:
        _own_errors(run).unlink(missing_ok=True)


def alone_mark(home: Home, run_id: str) -> Path:
    """A folder that tells the run's own task, which may be another process, not to overlap it."""
    return home.cache / "drafts" / f"{run_id}.alone"


def _errors(run: SuiteRun, failure: str) -> set[str]:
    """Each by its cell and its kind. The rest of a reason may hold a path or an address."""
    results = read_results(run.results).results
    reasons = {str(each.cell): each.reason for each in results if each.status == Status.ERROR}
    # A traceback ends with its cause.
    if failure and not OF_THE_CODE.search(failure.splitlines()[-1]):
        reasons[""] = failure.partition("\n")[0]
    return {
        digest(cell, reason.split(":")[:2])
        for cell, reason in reasons.items()
        if not OF_THE_CODE.search(reason)
    }


def _own_errors(run: SuiteRun) -> Path:
    return run.home.cache / "errors" / digest(run.night.project, run.name, run.worker.gpu)

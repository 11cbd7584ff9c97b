"""Which cells a job measures, and in which order."""

from collections.abc import Sequence
from functools import partial

from nightbench.harness.cases.messages import Listing
from nightbench.harness.frameworks import FRAMEWORKS, backend_name, check_backends, selects
from nightbench.harness.measuring.modes import modes
from nightbench.records import NightbenchError
from nightbench.records.job import Job
from nightbench.records.names import matches
from nightbench.records.results import Cell


def plan(job: Job, listings: Sequence[Listing]) -> dict[str, list[Cell]]:
    """The cells to measure, by framework. Raises NightbenchError if the job selects none."""
    for listing in listings:
        check_backends(listing.backends, f"case {listing.name!r}")
    named = {*job.cases}
    is_chosen = named.__contains__ if job.exact else partial(matches, patterns=job.cases)
    chosen = [listing for listing in listings if is_chosen(listing.name)]
    if not chosen:
        raise NightbenchError(
            f"no case of suite {job.suite!r} matches {', '.join(job.cases)}"
            f" (it has {len(listings)}, such as {listings[0].name})"
        )
    planned: dict[str, list[Cell]] = {}
    for framework in FRAMEWORKS:
        cells = [
            Cell(
                case=listing.name,
                backend=backend_name(framework, job.device),
                clock=clock,
                cache=cache,
            )
            for clock, cache in modes(job)
            for listing in chosen
            if selects(listing.backends, framework, job.device)
        ]
        if cells and selects(job.backends or FRAMEWORKS, framework, job.device):
            planned[framework] = cells
    if not planned:
        own = ", ".join(sorted({name for listing in chosen for name in listing.backends}))
        asked = f" with backend {', '.join(job.backends)}" if job.backends else ""
        raise NightbenchError(
            f"no case of suite {job.suite!r} runs on {job.device}{asked} (the cases have {own})"
        )
    ours = {
        name: [cell for cell in cells if job.owns(cell.case)] for name, cells in planned.items()
    }
    return {framework: cells for framework, cells in ours.items() if cells}

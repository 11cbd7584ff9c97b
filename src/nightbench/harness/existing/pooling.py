"""Cases whose number of calls is fixed. Each process gives them one clock, and few samples."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import median

from nightbench.harness.clocks import UNEVEN_BUDGET_S
from nightbench.harness.measuring.modes import modes
from nightbench.records.job import Job
from nightbench.records.results import MIN_SAMPLES, Cell, Result, Status

NO_TIME = "its number of calls is fixed, and a further process gave no time for it"


class Pool:
    """Gathers their results from several processes."""

    def __init__(self) -> None:
        self._blanks: list[Result] = []
        self._found: dict[Cell, list[Result]] = defaultdict(list)

    def add(self, result: Result, blanks: Sequence[Result]) -> None:
        """The first process's result for a case, and a blank for each of the case's cells."""
        self._blanks += blanks
        self._found[result.cell].append(result)

    def results(self, job: Job, run: Callable[[Job], Iterable[Result]]) -> Iterator[Result]:
        """`run` starts the program once more."""
        for clock, cache in modes(job):
            ours = [each for each in self._blanks if (each.clock, each.cache) == (clock, cache)]
            while due := [each for each in ours if _needs_more(self._found[each.cell], job)]:
                cases = tuple(each.case for each in due)
                again = replace(job, cases=cases, exact=True, clocks=(clock,), caches=(cache,))
                found = {each.cell: each for each in run(again)}
                for blank in due:
                    absent = replace(blank, status=Status.UNSUPPORTED, reason=NO_TIME)
                    result = found.get(blank.cell, absent)
                    # It may need a case before it, which has not run this time.
                    is_usable = result.status in (Status.OK, Status.UNSUPPORTED)
                    self._found[blank.cell].append(result if is_usable else absent)
            yield from (_pooled(self._found[each.cell]) for each in ours)


def _needs_more(results: Sequence[Result], job: Job) -> bool:
    if not results:
        return True
    if job.is_rerun or results[-1].status != Status.OK:  # A rerun has many processes as it is.
        return False
    samples = [sample for each in results for sample in each.samples_us]
    spent_s = sum(samples) * results[0].details["calls_per_sample"] / 1e6
    return len(samples) < MIN_SAMPLES and spent_s < UNEVEN_BUDGET_S


def _pooled(results: Sequence[Result]) -> Result:
    timed = [each for each in results if each.status == Status.OK]
    if not (kept := [each for each in timed if not each.tainted] or timed):
        return results[0]
    samples = tuple(sample for each in kept for sample in each.samples_us)
    controls = [each.control_us for each in kept if each.control_us]
    return replace(
        kept[0],
        # Too few samples for a spread are stored as their median.
        samples_us=samples if len(samples) >= MIN_SAMPLES else (),
        median_us=None if len(samples) >= MIN_SAMPLES else median(samples),
        control_us=median(controls) if controls else None,
        details={**kept[0].details, "processes": len(kept)},
    )

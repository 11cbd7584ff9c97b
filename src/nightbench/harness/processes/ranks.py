"""The processes of one distributed job, as torchrun numbers them."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from nightbench.records.metrics import Metric
from nightbench.records.programs import RANKS
from nightbench.records.results import Cell, Result, Status


@dataclass(frozen=True, kw_only=True)
class Share:
    """What one rank has measured of one case."""

    rank: int
    ranks: int
    results: tuple[Result, ...]
    # The time of a call in which it does not wait for other ranks, where that is known.
    own_us: float | None = None


def own_rank() -> tuple[int, int]:
    """This process's rank, and how many there are."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    rank, count = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    return (int(rank), int(count)) if rank.isdigit() and count.isdigit() else (0, 1)


def agreed(folder: Path, name: str, proposal: int) -> int:
    """The first proposal of any process. None of them waits for another."""
    link = folder / f"{name}.agreed"
    with suppress(FileExistsError):
        link.symlink_to(str(proposal))
    return int(link.readlink().name)


def merged(shares: Iterable[Share]) -> Iterator[Result]:
    """One result for each cell: the slowest rank's, with the profile of the one that works most."""
    by_cell = defaultdict[Cell, list[tuple[Share, Result]]](list)
    for share in sorted(shares, key=lambda each: each.rank):
        for result in share.results:
            by_cell[result.cell].append((share, result))
    for pairs in by_cell.values():
        result = _slowest([each for _, each in pairs])
        own = {share.rank: share.own_us for share, _ in pairs if share.own_us is not None}
        if len(own) > 1 and result.status == Status.OK:
            _, busiest = max(pairs, key=lambda pair: pair[0].own_us or 0)
            details = {**busiest.details, RANKS: own}
            result = replace(
                busiest, details=details, samples_us=result.samples_us, median_us=result.median_us
            )
        yield result


def _slowest(results: Sequence[Result]) -> Result:
    """One that failed goes before any that did not."""

    def badness(result: Result) -> tuple[bool, float]:
        has_failed = result.status in (Status.INCORRECT, Status.ERROR)
        return has_failed, Metric.VALUE.spec.read(result) or 0

    return max(results, key=badness)

"""Measures a script's callable on one rank of several, which must all make the same calls."""

import os
import time
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

from nightbench.harness.clocks import Call
from nightbench.harness.existing import events, frameworks
from nightbench.harness.existing.recorder import Benchmark, recorder
from nightbench.harness.measuring.instruments import Instruments
from nightbench.harness.processes.ranks import Share, agreed, own_rank
from nightbench.records.programs import Watching
from nightbench.records.results import Result, Status

WARM_UPS = 3

_visits = Counter[str]()


def measure(benchmark: Benchmark, make_ready: Call) -> list[Result]:
    """`make_ready` gives a function that returns each call. No results if the case is unwanted."""
    ours, (rank, ranks) = recorder(), own_rank()
    _visits[benchmark.place] += 1
    # The ranks of one launch have one parent, and come by each line equally often.
    visit = f"{os.getppid()}.{benchmark.place}.{_visits[benchmark.place]}"
    agree = partial(agreed, Path(os.environ[events.FOLDER_VARIABLE]))
    if not agree(f"{visit}.wanted", int(ours.wants(benchmark.name))):
        return []
    ours.begin(benchmark)
    tools, backend = Instruments(benchmark.name, ours.job), frameworks.backend(ours.job.device)
    ready = make_ready()
    for _ in range(WARM_UPS):
        start = time.perf_counter()
        backend.wait(ready()())
    call_s = time.perf_counter() - start
    for instrument in tools.schedule(call_s, Watching.steps, partial(agree, visit)):
        call = ready()
        backend.wait(None)
        with instrument():
            backend.wait(call())
    results = tuple(map(_as_cell, ours.blanks(benchmark), tools.results(0)))
    share = Share(rank=rank, ranks=ranks, results=results, own_us=tools.own_us(0))
    ours.finish(benchmark, results, share)
    return list(results)


def _as_cell(blank: Result, found: Result) -> Result:
    if blank.cache == "cold":
        return replace(blank, status=Status.UNSUPPORTED, reason="ranks are timed with a hot cache")
    details = {**blank.details, **found.details}
    return replace(found, version=blank.version, backend=blank.backend, details=details)

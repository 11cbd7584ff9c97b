"""The operators that JAX runs on a CPU, from its profiler."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax

from nightbench.harness.clocks import Call, Marked
from nightbench.harness.clocks.launches import Launch, Traced, between_marks, outermost
from nightbench.harness.frameworks import jax_queue
from nightbench.records.results import Kernel

# The profiler records operators from this level of detail, which is not every version's default.
OPERATORS_LEVEL = 2
_MARK = "nightbench mark"
# In the name of the event in which the calling thread hands over one computation.
_DISPATCH = "Executable::ExecuteHelper"


class _Event(NamedTuple):
    launch: Launch
    thread: int
    is_operator: bool
    run: Any  # the id of the computation that it is a part of


def are_readable() -> bool:
    """An older JAX cannot read a trace."""
    return bool(getattr(jax.profiler, "ProfileData", None))


def operators(call: Call) -> list[Launch]:
    events = _events(lambda: jax.block_until_ready(call()))  # `wait` runs an operator of its own.
    return outermost(each.launch for each in events if each.is_operator)


def operators_between_marks(run: Marked) -> list[Traced]:
    def mark() -> None:
        with jax.profiler.TraceAnnotation(_MARK):
            pass

    jax_queue.wait(None, False)  # or the trace would have runs without their dispatch
    events = _events(lambda: jax_queue.wait(run(mark), False))
    marks = [each.launch.start_ns for each in events if each.launch.kernel.name == _MARK]
    return between_marks(marks, _queued(events))


def _queued(events: list[_Event]) -> Iterator[tuple[int, Launch]]:
    """A small computation runs within its dispatch. The others run later, in their order."""
    dispatches = [each for each in events if _DISPATCH in each.launch.kernel.name]
    runs = defaultdict(list)
    for event in events:
        if event.run is not None:
            runs[event.run].append(event)
    if len(runs) != len(dispatches):
        return
    callers = {each.thread for each in dispatches}
    starts = [each.launch.start_ns for each in dispatches]
    # Those that ran at once come first, and leave the others' dispatches behind.
    for first, *rest in sorted(runs.values(), key=lambda run: run[0].thread not in callers):
        at_once = first.thread in callers
        moment = max(n for n in starts if n <= first.launch.start_ns) if at_once else starts[0]
        starts.remove(moment)
        for launch in outermost(each.launch for each in (first, *rest) if each.is_operator):
            yield moment, launch


def _events(call: Call) -> list[_Event]:
    """In the order in which they start."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level, options.enable_hlo_proto = 0, False
    options.host_tracer_level = OPERATORS_LEVEL
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            call()
        data = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    events = []
    for thread, line in enumerate(line for plane in data.planes for line in plane.lines):
        for event in line.events:
            launch = Launch(int(event.start_ns), int(event.end_ns), Kernel(name=event.name))
            stats = dict(event.stats)
            events.append(_Event(launch, thread, "hlo_op" in stats, stats.get("run_id")))
    return sorted(events, key=lambda each: each.launch.start_ns)

"""The device clock: for how long the GPU is busy with one call's kernels, copies and memsets.

Overlap counts once, and time in which the GPU waits for the host does not count. Each call is
finished before the next begins, so a case that synchronises is timed like one that does not.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from statistics import median
from typing import Any

from nightbench.harness.clocks import Marked, Samples, Timing, Wait, Workload, calls_within, seconds
from nightbench.harness.clocks.fixed import Schedule
from nightbench.harness.clocks.launches import (
    Launch,
    Traced,
    between_marks,
    busy_us,
    copied,
    per_call,
)
from nightbench.harness.clocks.layouts import across_layouts
from nightbench.harness.clocks.sampling import SLOW_GPU_CASE_S, collect
from nightbench.harness.devices.cuda import cupti
from nightbench.harness.devices.cuda.driver import driver

# Timestamps are coarse beside a small kernel. The mean of several calls is finer.
MAX_CALLS = 16
SAMPLE_S = 0.004
TARGET_ERROR = 0.0003
BUDGET_S = 0.1
CONTROL_SAMPLES = 5
ATTEMPTS = 3
# Synchronisations are counted in calls of their own, since recording them slows the host.
COUNTED_CALLS, COUNTING_S = 2, 0.2


class _Traced:
    """Makes calls under a tracer that is recording."""

    def __init__(self, workload: Workload, wait: Wait, cold: bool) -> None:
        self._workload, self._wait, self._cold = workload, wait, cold
        self._tracer = cupti.tracer()
        self.output: Any = None

    def launches(self, calls: int) -> list[Launch]:
        together = calls if self._workload.repeatable and not self._cold else 1
        return [launch for _ in range(calls // together) for launch in self.in_one_trace(together)]

    def synchronisations(self) -> int:
        call = self._ready()
        start = self._tracer.now_ns()
        self.output = call()
        end = self._tracer.now_ns()
        self._finish()
        return sum(start <= moment <= end for moment in self._tracer.take().waits.values())

    def in_one_trace(self, calls: int, attempts: int = ATTEMPTS) -> list[Launch]:
        for _ in range(attempts):
            call = self._ready()
            for _ in range(calls):
                self.output = None  # so that every call writes to the same, cached memory
                self.output = call()
                self._finish()
            if (trace := self._tracer.take()).whole:
                return trace.launches
        raise RuntimeError(f"CUPTI lost records in each of {attempts} traces")

    def _ready(self) -> Any:
        self.output = None
        call = self._workload.ready()
        if self._cold:
            driver().flush_l2()
        driver().synchronise()
        self._tracer.take()  # none of which is the case's work
        return call

    def _finish(self) -> None:
        self._wait(self.output)
        driver().synchronise()


def sample(
    workload: Workload, control: Workload, wait: Wait, cold: bool, uneven_budget_s: float
) -> Timing:
    """Raises NotImplementedError if the call does nothing on the GPU."""
    traced, traces = _Traced(workload, wait, cold), []
    call_s = seconds(lambda: wait(workload.ready()()))
    calls = calls_within(SAMPLE_S, call_s, MAX_CALLS)

    def take_us() -> float:
        traces.append(traced.launches(calls))
        if len(traces) == ATTEMPTS and not any(traces):
            raise NotImplementedError("the call launches no kernel")
        return busy_us(traces[-1]) / calls

    with cupti.tracer().recording(cupti.GPU_WORK):
        take = across_layouts(take_us, workload.move, lambda: traced.launches(1))
        samples = collect(take, TARGET_ERROR, BUDGET_S, uneven_budget_s, slow_s=SLOW_GPU_CASE_S)
        control_us = None if cold else _control_us(_Traced(control, wait, cold))
    with cupti.tracer().recording(cupti.API_CALLS):
        counted = range(calls_within(COUNTING_S, call_s, COUNTED_CALLS))
        synchronisations = min(traced.synchronisations() for _ in counted)
    timing = _timing(traces, samples, calls, control_us, traced.output)
    return replace(timing, counts={**timing.counts, "synchronisations": synchronisations})


def sample_fixed(workload: Workload, wait: Wait, cold: bool, schedule: Schedule) -> Timing:
    """As `sample`, with no call beyond the schedule's. A cold cache is so for each round."""
    traced, traces = _Traced(workload, wait, cold), []

    def take_us() -> float:
        traces.append(traced.in_one_trace(schedule.calls, attempts=1))
        return busy_us(traces[-1]) / schedule.calls

    with cupti.tracer().recording(cupti.GPU_WORK):
        samples = schedule.collect(take_us)
    return _timing(traces, samples, schedule.calls, None, traced.output)


@contextmanager
def tracing() -> Iterator[Traced]:
    """What the block has the GPU do. That is known once it has ended, and is empty if lost."""
    tracer, traced = cupti.tracer(), Traced()
    driver().synchronise()
    with tracer.recording((*cupti.GPU_WORK, *cupti.API_CALLS)):
        start = tracer.now_ns()
        yield traced
        end = tracer.now_ns()
        driver().synchronise()
        if (trace := tracer.take()).whole:
            traced.launches = trace.launches
            traced.synchronisations = sum(start <= each <= end for each in trace.waits.values())


def work_between_marks(run: Marked) -> list[Traced]:
    """A launch belongs to the stretch in which the host queued it, however late it runs."""
    tracer = cupti.tracer()
    marks: list[int] = []
    driver().synchronise()
    with tracer.recording((*cupti.GPU_WORK, *cupti.API_CALLS)):
        run(lambda: marks.append(tracer.now_ns()))
        driver().synchronise()
        trace = tracer.take()
    queued = ((trace.calls.get(each.correlation, 0), each) for each in trace.launches)
    return between_marks(marks, queued, trace.waits.values()) if trace.whole else []


def _timing(
    traces: list[list[Launch]], samples: Samples, calls: int, control_us: float | None, output: Any
) -> Timing:
    kept = traces[samples.warm_ups :]
    counts = {**per_call(kept, calls), **copied(kept, calls)}
    first_call = sorted(kept[-1], key=lambda launch: launch.start_ns)[: len(kept[-1]) // calls]
    return Timing("busy_time", samples, calls, control_us, counts, [output], first_call)


def _control_us(control: _Traced) -> float:
    """A GPU's speed varies by tenths of a percent, for all small kernels alike."""
    return median(busy_us(control.launches(MAX_CALLS)) for _ in range(CONTROL_SAMPLES)) / MAX_CALLS

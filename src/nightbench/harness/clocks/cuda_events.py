"""The device clock for torch: CUDA events around work that is queued behind a sleep kernel.

The sleep lets the host finish queueing before the GPU starts, so that dispatch is not timed.
"""

import warnings
from contextlib import suppress
from typing import Any

import torch

from nightbench.harness.clocks import Call, Timing, calls_within, collect, seconds
from nightbench.harness.failures import summary
from nightbench.harness.verify import leaves

# Spreads the few microseconds that a graph takes to start.
GRAPH_CALLS = 64
# Fewer, since the driver's queue of launches must hold them all.
LAUNCH_CALLS = 16
SAMPLE_S = 0.01
GRAPH_LAUNCH_S = 0.0002
# The sleep kernel counts cycles. On a slower card it sleeps longer, which does no harm.
CYCLES_PER_S = 2e9
MAX_SLEEP_S = 0.05


class NotCapturable(Exception):
    """A CUDA graph cannot stand in for this call."""


def sample_graph(call: Call) -> Timing:
    calls = calls_within(SAMPLE_S, _seconds(call), GRAPH_CALLS)
    expected = call()
    graph, replayed = _capture(call, calls)
    graph.replay()
    torch.cuda.synchronize()
    # A kernel launched on a stream of its own choosing runs once, and is left out of the graph.
    if not all(map(_resembles, leaves(replayed), leaves(expected))):
        raise NotCapturable("a replay does not reproduce the output")
    samples = collect(lambda: _elapsed_us(graph.replay, GRAPH_LAUNCH_S) / calls)
    return Timing("cuda_graph", samples, calls)


def sample_launches(call: Call, why: str) -> Timing:
    """Noisier than a graph, and host time after a synchronisation inside the call counts too."""
    call_s = _seconds(call)
    calls = calls_within(SAMPLE_S, call_s, LAUNCH_CALLS)
    sleep_s = min(2 * calls * call_s + GRAPH_LAUNCH_S, MAX_SLEEP_S)
    samples = collect(lambda: _elapsed_us(lambda: _repeat(call, calls), sleep_s) / calls)
    return Timing("cuda_events", samples, calls, {"not_captured": why})


def _capture(call: Call, calls: int) -> tuple[torch.cuda.CUDAGraph, Any]:
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    # Not `torch.cuda.graph`, which collects garbage and empties the allocator's cache each time.
    with torch.cuda.stream(stream), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call()  # Libraries set up a workspace for each stream, which they cannot do in a capture.
        torch.cuda.synchronize()
        graph.capture_begin()
        try:
            output = _repeat(call, calls)
            graph.capture_end()
        except Exception as error:
            _abandon(graph)
            raise NotCapturable(summary(error)) from None
    if any("graph is empty" in str(warning.message).lower() for warning in caught):
        raise NotCapturable("it launches nothing on the current stream")
    return graph, output


def _abandon(graph: torch.cuda.CUDAGraph) -> None:
    with suppress(RuntimeError):
        graph.capture_end()
    # Random numbers stay in capture mode, and refuse to be drawn, until some capture succeeds.
    with suppress(RuntimeError):
        empty = torch.cuda.CUDAGraph()
        empty.capture_begin()
        empty.capture_end()


def _resembles(replayed: Any, expected: Any) -> bool:
    """Loosely, so that a sum by atomics does not change method from night to night."""
    if not isinstance(expected, torch.Tensor) or expected.numel() == 0:
        return True
    got, wanted = (t.detach().to(torch.complex64).nan_to_num(0, 0, 0) for t in (replayed, expected))
    return bool((got - wanted).abs().max() <= 0.1 * wanted.abs().max())


def _repeat(call: Call, calls: int) -> Any:
    # Each output is dropped at once, so that every call writes to the same, cached memory.
    for _ in range(calls - 1):
        call()
    return call()


def _seconds(call: Call) -> float:
    def finished() -> None:
        call()
        torch.cuda.synchronize()

    return seconds(finished)


def _elapsed_us(launch: Call, sleep_s: float) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda._sleep(int(sleep_s * CYCLES_PER_S))
    start.record()
    launch()
    end.record()
    torch.cuda.synchronize()
    return float(start.elapsed_time(end)) * 1e3

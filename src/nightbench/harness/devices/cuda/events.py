"""CUDA events around work that is queued behind a sleep kernel, as KernelBench's scores need.

The sleep lets the host finish queueing before the GPU starts, so that dispatch is not timed. Every
stream waits for the first event, and the second waits for every stream. Unlike the device clock,
this counts the gaps between kernels, so a solution gains nothing by doing its work on the host.
"""

import torch

from nightbench.harness.clocks import Call
from nightbench.harness.devices.cuda.driver import driver

QUEUEING_S = 0.0001
# The sleep kernel counts cycles. On a slower GPU it sleeps longer, which does no harm.
CYCLES_PER_S = 2e9
MAX_SLEEP_S = 0.05
# Joining the streams takes a few microseconds. Work that ends later than this ran on another.
JOIN_US = 15


def all_streams_us(launch: Call, host_s: float) -> tuple[float, bool]:
    """The time from a cold cache until every stream is done, and whether any outlasted this one.

    `host_s` is how long the host takes to queue the work.
    """
    start, own_end, end = (torch.cuda.Event(enable_timing=True) for _ in range(3))
    stream = torch.cuda.current_stream().cuda_stream
    torch.cuda._sleep(int(min(2 * host_s + QUEUEING_S, MAX_SLEEP_S) * CYCLES_PER_S))
    driver().flush_l2(stream)
    driver().all_wait_for(stream)
    start.record()
    launch()
    own_end.record()
    driver().wait_for_all(stream)
    end.record()
    torch.cuda.synchronize()
    own, whole = (float(start.elapsed_time(event)) * 1e3 for event in (own_end, end))
    elsewhere = whole - own > JOIN_US
    return whole if elsewhere else own, elsewhere

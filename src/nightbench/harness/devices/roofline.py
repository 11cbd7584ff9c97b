"""The roofline model: achieved bandwidth and FLOP/s, and the shortest time that a GPU allows."""

from dataclasses import dataclass

# Stored in `details` as a flag, so its wording must not change.
TOO_FAST = "faster than the card allows"
# Upper bounds on DRAM and L2 bandwidth, as multiples of a large copy's. A copy reaches about 90%
# of the DRAM peak, and L2 is about three times as fast.
MEMORY_OVER_COPY = 1.25
L2_OVER_COPY = 4
# FLOPs for each multiprocessor and cycle: the most that any GPU does in full precision.
FLOPS_PER_CYCLE = {"float64": 256, "float32": 256}
TENSOR_FLOPS_PER_CYCLE = 16384
BOOST = 1.25  # a GPU may run above its nominal clock


@dataclass(frozen=True)
class Roofline:
    bytes_per_s: float  # measured
    l2_bytes: int
    cycles_per_s: float  # of all multiprocessors together

    def min_time_us(self, moved: float, flops: float, dtype: str) -> float:
        """A lower bound on the time to move `moved` bytes and do `flops`. Every limit is loose."""
        flops_per_s = FLOPS_PER_CYCLE.get(dtype, TENSOR_FLOPS_PER_CYCLE) * self.cycles_per_s * BOOST
        return 1e6 * max(
            (moved - self.l2_bytes) / (self.bytes_per_s * MEMORY_OVER_COPY),
            moved / (self.bytes_per_s * L2_OVER_COPY),
            flops / flops_per_s,
        )


def achieved(time_us: float, moved: float, flops: float, gpu: Roofline | None) -> dict[str, float]:
    """The rates for a result's `details`, from the bytes moved and the FLOPs of one call."""
    rates = {
        "gb_per_s": moved / time_us / 1e3,
        "ceiling_gb_per_s": gpu.bytes_per_s / 1e9 if gpu and moved else 0,
        "gflop_per_s": flops / time_us / 1e3,
    }
    return {name: float(f"{rate:.4g}") for name, rate in rates.items() if rate}

from types import SimpleNamespace

import pytest

from nightbench.harness.clocks import wall


@pytest.fixture
def taking(monkeypatch):
    """Makes calls that each move a made-up clock on by so many seconds."""
    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(wall, "time", clock)
    return lambda seconds: lambda: setattr(clock, "now", clock.now + seconds)


@pytest.mark.parametrize(
    ("usual", "call_us", "output_bytes", "calls"),
    [
        (64, 3, 8, 64),
        (64, 60, 8, 64),
        (64, 1, 8, 256),
        (64, 100, 8, 16),
        (64, 8, 2**24, 16),
        (16, 3, 8, 16),
        (16, 240, 8, 16),
        (16, 1, 8, 64),
        (16, 500, 8, 4),
        (16, 5000, 8, 1),
    ],
)
def test_a_batch_keeps_its_usual_size_over_a_wide_range_of_times(
    taking, usual, call_us, output_bytes, calls
):
    batch = wall.Batch.sized(taking(call_us * 1e-6), lambda outputs: None, output_bytes, usual)
    assert batch.calls == calls
    assert batch.per_call_us() == pytest.approx(call_us)

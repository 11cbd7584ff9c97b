"""What can be measured of one call or step while it runs, and the results that come of that."""

import math
import resource
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from statistics import median
from typing import Any

from nightbench.harness.clocks.launches import Launch, Traced, busy_us, copied, per_call
from nightbench.harness.devices import device_named
from nightbench.harness.measuring import counts, fingerprinting, profiling
from nightbench.harness.measuring.modes import modes
from nightbench.records.explanations import PROFILE, Profile
from nightbench.records.job import Job
from nightbench.records.programs import IDLE_SHARE, STEP
from nightbench.records.results import FILES, MIN_SAMPLES, Result, Status, series_version

# A moment, and the seconds from an earlier one of its kind.
Stamp = Any
Elapsed = Callable[[Stamp, Stamp], float]

Instrument = Callable[[], AbstractContextManager[None]]

# Fewer calls are timed than were asked for, if they would take longer than this.
TIMING_S = 30
# So many calls are traced on the device for each that is timed, up to a limit.
TRACED_SHARE, PROFILED_CALLS = 1 / 3, 10
SAMPLING_INTERVAL_S = 0.001
# Within these, a rank waits for the others. DDP does so at the end of the backward pass.
WAITING_FILES = ("torch/distributed/distributed_c10d.py", "torch/autograd/graph.py")


class Instruments:
    """Each of its context managers measures the call within it."""

    def __init__(self, case: str, job: Job) -> None:
        self._case, self._job, self._device = case, job, device_named(job.device)
        self.stamp: Callable[[], Stamp] = time.perf_counter
        self.elapsed_s: Elapsed = lambda start, end: end - start
        self.stamps: list[tuple[Stamp, Stamp]] = []
        self.peak_memory: int | None = None
        self._traces: list[Traced] = []
        self._operators: list[list[Launch]] = []
        self._entries: list[Any] = []
        self._weights: profiling.Weights = defaultdict(float)

    @contextmanager
    def wall(self) -> Iterator[None]:
        start = self.stamp()
        yield
        self.stamps.append((start, self.stamp()))

    @contextmanager
    def device(self) -> Iterator[None]:
        with self._device.tracing() as traced:
            yield
        self._traces.append(traced)

    @contextmanager
    def calls(self) -> Iterator[None]:
        with counts.entering() as profile, profile:
            yield
        self._entries = profile.getstats()

    @contextmanager
    def operators(self) -> Iterator[None]:
        """On a CPU, under torch."""
        from nightbench.harness.frameworks.pytorch import operators_in

        with sys.modules["torch"].autograd.profiler.profile(use_kineto=True) as profile:
            yield
        self._operators.append(operators_in(profile.kineto_results))

    @contextmanager
    def stacks(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():  # which alone gets signals
            yield
            return
        with profiling.sampling_stacks(self._weights, interval_s=SAMPLING_INTERVAL_S):
            yield

    def schedule(self, call_s: float, most: int, agree: Callable[[int], int]) -> list[Instrument]:
        """One for each call: the clock alone at first, and then those that slow a call down.

        Ranks `agree` on the number of timed calls, and so stay in step.
        """
        job, most = self._job, min(most, PROFILED_CALLS) if self._job.profile else most
        timed = agree(min(max(int(TIMING_S / max(call_s, 1e-9)), MIN_SAMPLES), most))
        traced = min(max(math.ceil(timed * TRACED_SHARE), MIN_SAMPLES), PROFILED_CALLS)
        due: list[Instrument] = [self.wall] * timed
        due += [self.device] * traced * any(clock == "device" for clock, _ in modes(job))
        due += [self.stacks] * timed * job.profile
        if job.checks or job.profile:
            has_operators = "torch" in sys.modules and not self._device.is_gpu
            due += [self.calls, *[self.operators] * 2 * has_operators]
        return due

    def note_peak_memory(self) -> None:
        """Of the whole process so far: resetting a peak would change what the program reads."""
        cuda = sys.modules.get("torch.cuda")
        if not self._device.is_gpu:
            self.peak_memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        elif cuda and cuda.is_initialized():
            self.peak_memory = cuda.max_memory_allocated()
        elif jax := sys.modules.get("jax"):
            self.peak_memory = (jax.local_devices()[0].memory_stats() or {}).get(
                "peak_bytes_in_use"
            )

    def walls_us(self, warm_ups: int) -> list[float]:
        """A program that made few calls has only its last to show."""
        kept = self.stamps[min(warm_ups, len(self.stamps) - 1) :]
        return [self.elapsed_s(*each) * 1e6 for each in kept]

    def results(self, warm_ups: int) -> list[Result]:
        if not (walls := self.walls_us(warm_ups)):
            return []
        files: set[str] = set()
        counted: dict[str, Any] = (
            {**counts.in_python(self._entries, files)} if self._entries else {}
        )
        operators = min(self._operators, key=busy_us, default=[])
        details: dict[str, Any] = {"method": "watched", FILES: sorted(files), "warm_ups": warm_ups}
        details |= self._fingerprint({})
        profile = Profile(
            stacks=profiling.stacks_of(self._weights, median(walls)),
            calls=profiling.calls_of(self._entries),
            bytecode=profiling.bytecode_of(self._entries),
            timeline=profiling.timeline(operators),
        )
        counted |= per_call([operators]) if operators else {}
        wall = Result(
            case=self._case,
            peak_memory_bytes=self.peak_memory,
            details=details | ({PROFILE: profile} if self._job.profile else {}),
            **counted,
        )
        found = {"wall": _timed(wall, walls), "device": self._on_the_device(median(walls))}
        return [found[clock] for clock, _ in modes(self._job)]

    def _on_the_device(self, wall_us: float) -> Result:
        blank = Result(case=self._case, clock="device", version=series_version("", "device"))
        if not (traces := [each for each in self._traces if each.launches]):
            why = "it launches no kernel" if self._traces else "it ended before it was traced"
            return replace(blank, status=Status.UNSUPPORTED, reason=why)
        launches: list[Sequence[Launch]] = [each.launches for each in traces]
        times = list(map(busy_us, launches))
        details: dict[str, Any] = {IDLE_SHARE: round(max(1 - median(times) / wall_us, 0), 4)}
        if self._job.profile:
            details[PROFILE] = Profile(timeline=profiling.timeline(launches[-1]))
        counted: dict[str, Any] = {**per_call(launches), **copied(launches)}
        details |= self._fingerprint(counted)
        waits = min(each.synchronisations for each in traces)
        return _timed(replace(blank, details=details, synchronisations=waits, **counted), times)

    def _fingerprint(self, traced: Mapping[str, Any]) -> Mapping[str, Any]:
        """Not of a watched function, whose caller may be timing it, as a server's client does."""
        if self._case != STEP or not self._entries:
            return {}
        return fingerprinting.of_a_step(self._device, traced, self._entries).details

    def own_us(self, warm_ups: int) -> float | None:
        """The time of a call in which it does not wait for other ranks."""
        if busy := [busy_us(each.launches) for each in self._traces if each.launches]:
            return median(busy)
        if not self._weights:
            return None
        own = sum(
            seconds
            for frames, seconds in self._weights.items()
            if not any(file.endswith(WAITING_FILES) for file, _ in frames)
        )
        return median(self.walls_us(warm_ups)) * own / sum(self._weights.values())


def _timed(blank: Result, times_us: Sequence[float]) -> Result:
    """Too few samples for a spread are stored as their median."""
    if len(times_us) < MIN_SAMPLES:
        return replace(blank, median_us=median(times_us))
    return replace(blank, samples_us=tuple(times_us))

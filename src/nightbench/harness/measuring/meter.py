"""Times a prepared call on one clock, counts what it does, and gathers that in a result."""

import math
from dataclasses import replace
from statistics import median
from typing import Any

from nightbench.harness.clocks import Timing, Workload
from nightbench.harness.clocks.fixed import Schedule
from nightbench.harness.devices import roofline
from nightbench.harness.devices.health import Health
from nightbench.harness.failures import InvalidValue
from nightbench.harness.frameworks.base import Backend
from nightbench.harness.measuring import counts, fingerprinting, profiling
from nightbench.harness.measuring.allocator import keeping_freed_memory
from nightbench.harness.measuring.prepared_call import PreparedCall
from nightbench.harness.processes.turns import TURN
from nightbench.records.explanations import PROFILE, Profile
from nightbench.records.fingerprints import Fingerprint
from nightbench.records.job import Checks, Job
from nightbench.records.params import params_details
from nightbench.records.results import FILES, Cell, Result, Status

GROWING = "its work grows from call to call"


def _method(timing: Timing) -> dict[str, Any]:
    return {
        "method": timing.method,
        "calls_per_sample": timing.calls,
        "warm_ups": timing.samples.warm_ups,
        "stopped": timing.samples.stopped,
    }


class Meter:
    """Measures calls on one backend."""

    def __init__(self, backend: Backend, health: Health, job: Job) -> None:
        self._backend, self._health, self._job = backend, health, job
        self._called: set[str] = set()

    @TURN.kept()
    @keeping_freed_memory()
    def time(self, blank: Result, prepared: PreparedCall) -> Result:
        """`blank`, with all that is measured of a call that has been started."""
        self._health.excuse(TURN.neighbours())
        timing, reading = self._health.retry_if_tainted(lambda: self._sample(blank, prepared))
        samples = timing.samples
        if not all(math.isfinite(sample) and sample > 0 for sample in samples.values_us):
            raise InvalidValue(f"{timing.method} gave a time that is not positive")
        prepared.check_timed(timing.outputs)
        timing.outputs.clear()  # frees their memory before the next call
        growth = prepared.growth() or ("its time rose all through" if samples.rising else "")
        counted = counts.Counted(timing.counts)
        if self._job.checks > Checks.NONE or self._job.profile:
            counted = counts.of(self._backend, prepared.workload, prepared.call_s, timing.counts)
        profile = self._profile(blank, prepared, timing, counted) if self._job.profile else None
        prepared.check_again(fresh_inputs=self._job.checks == Checks.ALL)
        fingerprint = self._fingerprint(blank, prepared, counted)

        time_us, taint_reason = median(samples.values_us), reading.taint_reason
        limits = self._backend.device.roofline() if prepared.moved or prepared.flops else None
        compile_us = round(prepared.compile_s * 1e6, 1)
        details: dict[str, Any] = {
            **_method(timing),
            "first_call_us": round(prepared.first_call_s * 1e6, 1),
            **({"compile_us": compile_us} if self._backend.compiles else {}),
            **roofline.achieved(time_us, prepared.moved, prepared.flops, limits),
            **reading.details,
            **({} if growth else fingerprint.details),
            **params_details(prepared.params),
            **blank.details,
        }
        if prepared.work:
            details["per_s"] = {unit: n / time_us * 1e6 for unit, n in prepared.work.items()}
        if counted.files:
            details[FILES] = counted.files
        if profile:
            details[PROFILE] = profile
        if samples.uneven:
            details["uneven"] = True
        if growth:
            details["growth"] = growth
        min_us = limits.min_time_us(prepared.moved, prepared.flops, prepared.dtype) if limits else 0
        if time_us < min_us:
            details["flags"] = [roofline.TOO_FAST]
            taint_reason = f"{roofline.TOO_FAST}: its bytes and FLOPs take at least {min_us:.3g} µs"
        # Only a case's first cell pays for compiling, and only an empty cache shows the cost.
        compiled_here = self._job.times_compilation and blank.case not in self._called
        self._called.add(blank.case)
        return replace(
            blank,
            samples_us=samples.values_us,
            control_us=timing.control_us,
            error_ratio=max(prepared.ratios, default=None),
            peak_memory_bytes=prepared.peak_memory,
            compile_us=compile_us if compiled_here else None,
            tainted=bool(taint_reason),
            reason=taint_reason or (growth and f"{GROWING}{prepared.advice_on_growth}: {growth}"),
            details=details,
            **counted.fields,
        )

    @TURN.kept()
    @keeping_freed_memory()
    def time_fixed(self, blank: Result, work: Workload, schedule: Schedule) -> tuple[Any, Result]:
        """Make the schedule's calls and no others. Returns the last output, and the result."""
        self._health.excuse(TURN.neighbours())
        timing, reading = self._health.retry_if_tainted(
            lambda: self._backend.sample_fixed(work, blank, schedule), attempts=1
        )
        details = {**_method(timing), **reading.details, **blank.details}
        if not min(timing.samples.values_us) > 0:
            blank = replace(blank, status=Status.UNSUPPORTED, reason="a round launches no kernel")
            return timing.outputs[-1], replace(blank, details=details)
        return timing.outputs[-1], replace(
            blank,
            samples_us=timing.samples.values_us,
            control_us=timing.control_us,
            tainted=bool(reading.taint_reason),
            reason=reading.taint_reason,
            details=details,
            **timing.counts,
        )

    def _fingerprint(
        self, cell: Cell, prepared: PreparedCall, counted: counts.Counted
    ) -> Fingerprint:
        def time_again() -> float | None:
            timing, reading = self._health.retry_if_tainted(lambda: self._sample(cell, prepared))
            return None if reading.taint_reason else median(timing.samples.values_us)

        again = time_again if self._job.is_paired and not self._job.profile else None
        return fingerprinting.of(
            self._backend, prepared.workload, counted.fields, counted.calls, again
        )

    def _profile(
        self, cell: Cell, prepared: PreparedCall, timing: Timing, counted: counts.Counted
    ) -> Profile:
        if cell.clock == "device":
            return profiling.of_device(self._backend, prepared.workload, timing.launches)
        compiles = bool(counted.fields["compilations"])
        host = profiling.of_host(self._backend, prepared.workload, compiles)
        return replace(host, output=prepared.summary)

    def _sample(self, cell: Cell, prepared: PreparedCall) -> Timing:
        if cell.clock == "device":
            return self._backend.sample_device(prepared.workload, cell.cache == "cold")
        return self._backend.sample_wall(
            prepared.workload, prepared.output_bytes, prepared.copy_outputs
        )

"""Measures one cell: checks the case's output, times the case, and checks the output again."""

import math
import traceback
from dataclasses import asdict, replace
from statistics import median
from typing import Any

from nightbench.harness import counts, profiling, roofline, triton_kernels
from nightbench.harness.allocator import keeping_freed_memory
from nightbench.harness.backends.base import Backend
from nightbench.harness.case import Case
from nightbench.harness.clocks import Timing
from nightbench.harness.failures import InvalidValue, exception_reason
from nightbench.harness.health import Health
from nightbench.harness.machine import memory_is_short
from nightbench.harness.prepared_call import PreparedCall
from nightbench.harness.prepared_case import PreparedCase
from nightbench.harness.verify import Incorrect
from nightbench.records.explanations import ERRORS, PROFILE, Profile
from nightbench.records.job import Checks, Job
from nightbench.records.params import params_details
from nightbench.records.results import FILES, Cell, Result, Status, series_version

# Prepared cases are cached between clocks up to this size, so each reference is computed once.
MAX_CACHED_BYTES = 2**31
GROWING = "its work grows from call to call"


class Meter:
    """Measures cells on one backend."""

    def __init__(self, backend: Backend, health: Health, job: Job) -> None:
        self._backend, self._health, self._job = backend, health, job
        self._cached: dict[str, PreparedCase] = {}
        self._found_incorrect: dict[str, Incorrect] = {}
        self._called: set[str] = set()

    def set_up(self, case: Case) -> bool:
        """Do now what need not have the device to itself. False once there is no room for more."""
        if memory_is_short(self._backend.device):
            return False
        prepared = self._prepare(case)
        try:
            if not self._backend.autotunes():
                prepared.start()
                triton_kernels.forget_choices()  # They were made on a busy GPU.
            self._cached[case.name] = prepared
        except Incorrect as incorrect:
            self._found_incorrect[case.name] = incorrect
        return True

    def measure(self, cell: Cell, case: Case) -> Result:
        """The cell's result. An exception in the case becomes the result's status and reason."""
        blank = Result(**asdict(cell), version=series_version(case.version, cell.clock))
        try:
            if case.name in self._found_incorrect:
                raise self._found_incorrect[case.name]
            prepared = self._cached.pop(case.name, None)
            if not (prepared and prepared.is_intact()):
                prepared = self._prepare(case)
            prepared.start()
            result = self.time(blank, prepared)
            prepared.finish()
        except NotImplementedError as error:
            return replace(blank, status=Status.UNSUPPORTED, reason=str(error) or "not implemented")
        except Incorrect as incorrect:
            reason = f"{incorrect} (seed {self._job.seed})"
            return replace(
                blank,
                status=Status.INCORRECT,
                reason=reason,
                error_ratio=incorrect.ratio,
                details={ERRORS: incorrect.where} if incorrect.where else {},
            )
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            return replace(blank, status=Status.ERROR, reason=exception_reason(error))
        # A case whose work has grown must start afresh on its next clock.
        reusable = "growth" not in result.details
        size = prepared.size + sum(each.size for each in self._cached.values())
        if self._backend.device == "cuda" and reusable and size <= MAX_CACHED_BYTES:
            self._cached[case.name] = prepared
        return result

    def _prepare(self, case: Case) -> PreparedCase:
        job = self._job
        return PreparedCase(case, self._backend, job.seed, job.checks > Checks.NONE, job.profile)

    @keeping_freed_memory()
    def time(self, blank: Result, prepared: PreparedCall) -> Result:
        """`blank`, with all that is measured of a call that has been started."""
        timing, reading = self._health.retry_if_tainted(lambda: self._sample(blank, prepared))
        samples = timing.samples
        if not all(math.isfinite(sample) and sample > 0 for sample in samples.values_us):
            raise InvalidValue(f"{timing.method} gave a time that is not positive")
        prepared.check_timed(timing.outputs)
        timing.outputs.clear()  # frees their memory before the next call
        growth = prepared.growth() or ("its time rose all through" if samples.rising else "")
        counted, files = dict(timing.counts), list[str]()
        if self._job.checks > Checks.NONE or self._job.profile:
            counted, files = counts.of(self._backend, prepared.workload, prepared.call_s, counted)
        profile = self._profile(blank, prepared, timing) if self._job.profile else None
        prepared.check_again(fresh_inputs=self._job.checks == Checks.ALL)

        time_us, taint_reason = median(samples.values_us), reading.taint_reason
        limits = self._backend.roofline() if prepared.moved or prepared.flops else None
        compile_us = round(prepared.compile_s * 1e6, 1)
        details: dict[str, Any] = {
            "method": timing.method,
            "calls_per_sample": timing.calls,
            "warm_ups": samples.warm_ups,
            "stopped": samples.stopped,
            "first_call_us": round(prepared.first_call_s * 1e6, 1),
            **({"compile_us": compile_us} if self._backend.compiles else {}),
            **roofline.achieved(time_us, prepared.moved, prepared.flops, limits),
            **reading.details,
            **params_details(prepared.params),
        }
        if prepared.work:
            details["per_s"] = {unit: n / time_us * 1e6 for unit, n in prepared.work.items()}
        if files:
            details[FILES] = files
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
            **counted,
        )

    def _profile(self, cell: Cell, prepared: PreparedCall, timing: Timing) -> Profile:
        if cell.clock == "device":
            return Profile(timeline=profiling.timeline(timing.launches))
        on_cpu = self._backend.device == "cpu"
        operators = self._backend.operators(prepared.workload, 2) if on_cpu else None
        host = profiling.of_host(self._backend, prepared.workload, operators or ())
        return replace(host, output=prepared.summary)

    def _sample(self, cell: Cell, prepared: PreparedCall) -> Timing:
        if cell.clock == "device":
            return self._backend.sample_device(prepared.workload, cell.cache == "cold")
        return self._backend.sample_wall(
            prepared.workload, prepared.output_bytes, prepared.copy_outputs
        )

"""Measures one cell: checks the case's output, times the case, and checks the output again."""

import os
import sys
import traceback
from dataclasses import asdict, replace
from typing import NoReturn

from nightbench.harness.cases.case import Case
from nightbench.harness.cases.prepared_case import PreparedCase
from nightbench.harness.checking.verify import Incorrect
from nightbench.harness.devices.health import Health
from nightbench.harness.environment.machine import memory_is_short
from nightbench.harness.failures import exception_reason
from nightbench.harness.frameworks import triton_kernels
from nightbench.harness.frameworks.base import Backend
from nightbench.harness.measuring import autotuning
from nightbench.harness.measuring.meter import Meter
from nightbench.records.explanations import ERRORS
from nightbench.records.job import Checks, Job
from nightbench.records.results import Cell, Result, Status, series_version

# Prepared cases are cached between clocks up to this size, so each reference is computed once.
MAX_CACHED_BYTES = 2**31


def guard_autotuning(job: Job) -> None:
    """A child cannot wait for the turn, so it ends, and another takes its place in that turn."""
    autotuning.guard(job, _give_way)


def _give_way() -> NoReturn:
    print(
        "An autotuner needs the GPU to itself, so this process ends.", file=sys.stderr, flush=True
    )
    os._exit(1)  # The case, or torch, might catch an exception.


class CaseMeter:
    """Measures cells on one backend."""

    def __init__(self, backend: Backend, health: Health, job: Job) -> None:
        self._backend, self._job = backend, job
        self._meter = Meter(backend, health, job)
        self._cached: dict[str, PreparedCase] = {}
        self._found_incorrect: dict[str, Incorrect] = {}
        self._has_early_choices = autotuning.is_before_turn(job)
        # The cases whose first calls were made before the turn.
        self._started_early: set[str] = set()

    def set_up(self, case: Case) -> bool:
        """Do now what need not have the device to itself. False once there is no room for more."""
        if memory_is_short(self._backend.device):
            return False
        prepared = self._prepare(case)
        autotunes = self._backend.autotunes()
        try:
            if not autotunes:
                prepared.start()
                self._started_early.add(case.name)
            self._cached[case.name] = prepared
        except Incorrect as incorrect:
            self._found_incorrect[case.name] = incorrect
        if self._backend.autotunes() and not autotunes:  # The call turned it on.
            _give_way()
        return True

    def measure(self, cell: Cell, case: Case) -> Result:
        """The cell's result. An exception in the case becomes the result's status and reason."""
        blank = Result(**asdict(cell), version=series_version(case.version, cell.clock))
        if self._has_early_choices:
            triton_kernels.forget_choices()
            self._has_early_choices = False
        try:
            if case.name in self._found_incorrect:
                raise self._found_incorrect[case.name]
            prepared = self._cached.pop(case.name, None)
            if not (prepared and prepared.is_intact()):
                prepared = self._prepare(case)
            elif case.name in self._started_early:
                # Triton chooses again here, and not in the call that sizes the samples.
                self._backend.wait(prepared.workload.ready()())
            self._started_early.discard(case.name)
            prepared.start()
            result = self._meter.time(blank, prepared)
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
        if self._backend.device.is_gpu and reusable and size <= MAX_CACHED_BYTES:
            self._cached[case.name] = prepared
        return result

    def _prepare(self, case: Case) -> PreparedCase:
        job = self._job
        return PreparedCase(case, self._backend, job.seed, job.checks > Checks.NONE, job.profile)

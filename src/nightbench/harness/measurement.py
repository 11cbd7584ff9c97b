"""One cell: check the result, time it, and check it again."""

import math
import traceback
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from nightbench.harness.backends.base import Backend
from nightbench.harness.case import Case
from nightbench.harness.clocks import WARM_UPS, Call, wall
from nightbench.harness.failures import InvalidValue, exception_reason
from nightbench.harness.verify import Incorrect, Reference, leaves
from nightbench.records.results import Cell, Result, Status


def measure_cell(cell: Cell, case: Case, backend: Backend, seed: int) -> Result:
    blank = Result(**asdict(cell), version=case.version)
    try:
        return _measure(blank, case, backend, seed)
    except NotImplementedError as error:
        return replace(blank, status=Status.UNSUPPORTED, reason=str(error) or "not implemented")
    except Incorrect as wrong:
        reason = f"{wrong} (seed {seed})"
        return replace(blank, status=Status.INCORRECT, reason=reason, error_ratio=wrong.ratio)
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        return replace(blank, status=Status.ERROR, reason=exception_reason(error))


def _measure(blank: Result, case: Case, backend: Backend, seed: int) -> Result:
    function = case.implementation(backend.framework)
    inputs = _inputs(case, seed)
    call = backend.bind(function, inputs)

    # The priming call, which also compiles. It comes before the reference is computed, so that an
    # unsupported case costs little and uninitialised memory cannot hold the right answer.
    output = _finished(call, backend)
    output_bytes = sum(getattr(leaf, "nbytes", 0) for leaf in leaves(output))
    reference = Reference(case, inputs) if case.reference else None
    ratios = [reference.check(backend.fetch(output), "before sampling")] if reference else []
    del output

    for _ in range(WARM_UPS):
        _finished(call, backend)
    if blank.clock == "wall":
        timing = wall.sample(call, backend.wait, output_bytes)
    else:
        timing = backend.sample_device(call)
    if not all(math.isfinite(sample) and sample > 0 for sample in timing.samples_us):
        raise InvalidValue(f"{timing.method} gave a time that is not positive")

    if reference:
        ratios.append(reference.check(backend.fetch(_finished(call, backend)), "after sampling"))
    return replace(
        blank,
        samples_us=timing.samples_us,
        error_ratio=max(ratios, default=None),
        details={"method": timing.method, "calls_per_sample": timing.calls, **timing.notes},
    )


def _inputs(case: Case, seed: int) -> list[Any]:
    inputs = case.inputs(np.random.default_rng(seed))
    if isinstance(inputs, np.ndarray):
        return [inputs]
    if not isinstance(inputs, list | tuple):
        raise InvalidValue(f"inputs must return a list, not {type(inputs).__name__}")
    return list(inputs)


def _finished(call: Call, backend: Backend) -> Any:
    output = call()
    backend.wait(output)
    return output

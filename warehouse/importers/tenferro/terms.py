"""tenferro-benchmark's names and statuses, in nightbench's terms."""

import math
from dataclasses import replace

from nightbench.records.results import Result, Status
from nightbench.warehouse.parsing.units import measured, parse_unit

# These suites' runners wrap every JAX call in jax.jit, and still name the backend `jax-cuda`.
COMPILED_JAX = {"dense", "einsum", "sparse", "permutation"}

REPORT_NOTE = "Read from a report, with no raw run behind it."

OUTCOMES = {
    "unsupported": (Status.UNSUPPORTED, ""),
    "skipped": (Status.UNSUPPORTED, "skipped"),
    "not_configured": (Status.UNSUPPORTED, "not configured"),
    "cpu_fallback": (Status.UNSUPPORTED, "fell back to the CPU"),
    "verification_failed": (Status.INCORRECT, "verification failed"),
    "compile_failed": (Status.ERROR, "build"),
    "runtime_failed": (Status.ERROR, "crash"),
    "oom": (Status.ERROR, "out of memory"),
}


def suite_name(suite_id: str) -> str:
    return suite_id.removeprefix("gpu/")


def in_suite(result: Result, suite: str) -> Result:
    if result.backend == "jax-cuda" and suite in COMPILED_JAX:
        return replace(result, backend="jax-cuda-jit")
    return result


def timed(blank: Result, median: float | None, iqr: float | None, unit: str = "ms") -> Result:
    scale = parse_unit(unit)
    iqr_us = None if iqr is None or not math.isfinite(iqr) else iqr * scale.factor
    return measured(replace(blank, iqr_us=iqr_us), median, scale)


def untimed(blank: Result, word: str, reason: str | None, verified: bool = False) -> Result:
    """Upstream also says `unsupported` of a call that it checked but could not time fairly."""
    status, cause = OUTCOMES.get(word, (Status.ERROR, f"crash ({word})"))
    if word == "unsupported" and (verified or "checked numerically only" in (reason or "")):
        status = Status.VERIFIED_ONLY
    return replace(blank, status=status, reason=": ".join(filter(None, [cause, reason])))

"""Which line of a call compiles, and the compiler's reason for that."""

import logging
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from types import CodeType, FrameType
from typing import Any

from nightbench.harness.clocks import Call
from nightbench.harness.frameworks import triton_kernels
from nightbench.harness.measuring.lines import Place, place_of
from nightbench.records.explanations import LineCounts

TRITON, DYNAMO, JAX = "compile", "_compile", "compile_or_get_cached"
# A function through which each compilation passes, by the end of its file's path.
COMPILERS = {
    TRITON: "triton/compiler/compiler.py",
    DYNAMO: "torch/_dynamo/convert_frame.py",
    JAX: "jax/_src/compiler.py",
    "_compile_with_cache_cuda": "cupy/cuda/compiler.py",
}
MAX_REASON = 120
# What JAX logs about a cache miss, and the same in short. The first that matches counts.
JAX_REASONS = {
    r"never seen function:\s+(\S+)": r"jit gets a new function, \1",
    r"\* at input path \[\d\]\[(.+?)\].*?val=(.*?)\) and before.*?val=(.*?)\), so": (
        r"static argument \1 is \2, and was \3"
    ),
    r"\* at (\S+), now (\S+) and before (\S+)": r"\1 is \2, and was \3",
    r"\* at (\S+), seen (\S+), but now given (\S+)": r"\1 is \3, and was \2",
    r"\* (.+)": r"\1",
}


def is_compiler(code: CodeType) -> bool:
    return code.co_name in COMPILERS and code.co_filename.endswith(COMPILERS[code.co_name])


def by_line(call: Call) -> list[LineCounts]:
    reasons: dict[Place, list[str]] = defaultdict(list)

    def on_call(frame: FrameType, event: str, argument: Any) -> Any:
        return in_compiler if is_compiler(frame.f_code) else None

    def in_compiler(frame: FrameType, event: str, argument: Any) -> Any:
        if event == "return" and (place := place_of(frame, by_line)):
            reasons[place].append("")
            with suppress(Exception):  # which would be raised within the compiler
                reasons[place][-1] = _reason(frame, misses)[:MAX_REASON]
            misses.clear()
        return in_compiler

    previous = sys.gettrace()
    with _jax_cache_misses() as misses:
        sys.settrace(on_call)
        try:
            call()
        finally:
            sys.settrace(previous)
    # An outer compiler returns last, and knows more than one that it called.
    return [
        LineCounts(
            **place.fields(),
            counts={"compilations": len(each)},
            reason=next(filter(None, reversed(each)), ""),
        )
        for place, each in reasons.items()
    ]


def _reason(compiler: FrameType, misses: Sequence[str]) -> str:
    if compiler.f_code.co_name == DYNAMO:
        return _failed_guard(compiler.f_locals["code"])
    if compiler.f_code.co_name == TRITON:
        return _changed_constant(compiler.f_locals["src"])
    for pattern, short in JAX_REASONS.items() if misses else ():
        if found := re.search(pattern, misses[0]):
            return found.expand(short)
    return ""


def _failed_guard(code: CodeType) -> str:
    if not (failures := sys.modules["torch._dynamo.utils"].guard_failures.get(code)):
        return f"torch.compile has nothing cached for {code.co_name}"
    # Such as "0/1: n == 3  # return x * n  # ops.py:5 in f", with a line for each further guard.
    guard = re.sub(r"^[\d/]+: ", "", failures[-1]).splitlines()[0].partition("  #")[0]
    return f"a guard fails: {guard.strip()}"


def _changed_constant(source: Any) -> str:
    """Against the most similar variant of the kernel that was compiled before."""
    new = _constants(source)
    variants = [
        _constants(each.src)
        for each in triton_kernels.compiled_kernels()
        if each.src is not source and getattr(each.src, "fn", None) is source.fn
    ]
    changes = [
        [
            f"{source.name}'s {name} is {value}, and was {old[name]}"
            for name, value in new.items()
            if old.get(name, value) != value
        ]
        for old in variants
    ]
    return min(filter(None, changes), key=len, default=[""])[0]


def _constants(source: Any) -> Mapping[str, object]:
    """Triton knows an argument by its name or, from 3.3, by its path."""
    return {
        key if isinstance(key, str) else source.fn.arg_names[key[0]]: value
        for key, value in source.constants.items()
    }


@contextmanager
def _jax_cache_misses() -> Iterator[list[str]]:
    """Collects what JAX says about each function that it has to trace."""
    misses: list[str] = []
    if not (jax := sys.modules.get("jax")):
        yield misses
        return

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if "TRACING CACHE MISS" in (message := record.getMessage()):
                misses.append(message)

    logger, was_on = logging.getLogger("jax"), jax.config.jax_explain_cache_misses
    logger.addHandler(collector := Collector())
    jax.config.update("jax_explain_cache_misses", True)
    try:
        yield misses
    finally:
        jax.config.update("jax_explain_cache_misses", was_on)
        logger.removeHandler(collector)

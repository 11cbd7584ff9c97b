"""Turns exceptions and exit statuses into the `reason` of a result.

A reason starts with its `Cause`. Its first two parts are compared between nights, to recognise a
failure that repeats, so rewording them would report old failures as new.
"""

import signal

from nightbench.records.runs import Cause

# The messages of CUDA, XLA and torch's CPU allocator, which share no exception class.
_OUT_OF_MEMORY = ("out of memory", "resource_exhausted", "can't allocate memory")
# A compiler's error can run to pages, and ends with the cause. The log keeps all of it.
_START, _END = 300, 200


class InvalidValue(Exception):
    """The case's inputs, reference or timing are unusable. Its output may still be correct."""


def summary(error: BaseException) -> str:
    message = " ".join(str(error).split())
    if len(message) > _START + _END:
        message = f"{message[:_START]} … {message[-_END:]}"
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or any(s in str(error).lower() for s in _OUT_OF_MEMORY)


def exception_reason(error: BaseException) -> str:
    if isinstance(error, InvalidValue):
        return f"{Cause.INVALID_VALUE}: {error}"
    cause = Cause.OUT_OF_MEMORY if is_out_of_memory(error) else Cause.CRASH
    return f"{cause}: {summary(error)}"


def timeout_reason(timeout_s: float) -> str:
    return f"timeout: no result after {timeout_s:g} s"


def exit_reason(returncode: int) -> str:
    if returncode >= 0:
        return f"crash: the process exited with status {returncode}"
    if returncode == -signal.SIGKILL:
        return "out of memory: the process got SIGKILL, most likely from the kernel's OOM killer"
    name = {s.value: s.name for s in signal.Signals}.get(-returncode, f"signal {-returncode}")
    return f"crash: the process died of {name}"

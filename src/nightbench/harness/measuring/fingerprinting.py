"""Takes the fingerprint of one call. Code that cannot be identified gets none, and is no error."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from nightbench.harness.clocks import Workload
from nightbench.harness.devices import machine_code
from nightbench.harness.devices.base import Device
from nightbench.harness.frameworks import triton_launches
from nightbench.harness.frameworks.base import Backend
from nightbench.harness.frameworks.triton_launches import TritonLaunch, Tuning
from nightbench.harness.measuring.frames import bytecode, frame_of
from nightbench.records.fingerprints import Fingerprint, digest
from nightbench.records.results import Kernel

# What these compile at run time is in no library, and can change while the Python calls do not.
COMPILERS = ("jax", "numba", "cupy", "warp", "taichi", "tensorflow")
# The same holds for Inductor, but a call shows whether it uses that.
INDUCTOR, TRITON = "/torch/_inductor/", "/triton/runtime/"
# What a trace holds beside kernels.
COPIES = ("Memcpy ", "Memset")


def of(
    backend: Backend,
    workload: Workload,
    traced: Mapping[str, Any],
    calls: str,
    time_again: Callable[[], float | None] | None,
) -> Fingerprint:
    """`traced` is what the clock counted, and `calls` the digest `of_calls`, if they were counted.

    With `time_again`, a call that has autotuned kernels is also timed with their first candidates.
    """
    try:
        launches = triton_launches.launched_by(workload.ready)
        backend.wait(None)
    except Exception:
        return Fingerprint()
    tunings = [each.tuning for each in launches if each.tuning]
    return Fingerprint(
        gpu=_or_unknown(lambda: of_gpu(backend.device, traced, launches)),
        host=_or_unknown(lambda: _of_host(calls, launches)),
        candidates=digest(each.candidates for each in tunings) if tunings else "",
        choice=digest((each.candidates, str(each.choice)) for each in tunings) if tunings else "",
        held_us=_held_us(tunings, time_again) if tunings and time_again else None,
    )


def of_a_step(device: Device, traced: Mapping[str, Any], entries: Sequence[Any]) -> Fingerprint:
    """It cannot be repeated, so what it launches through Triton stays unknown."""
    uses_triton = any(TRITON in getattr(each.code, "co_filename", "") for each in entries)
    calls = of_calls(entries, 0) if entries and not uses_triton else ""
    return Fingerprint(
        gpu=_or_unknown(lambda: of_gpu(device, traced, ())),
        host=_or_unknown(lambda: _of_host(calls, ())),
    )


def of_calls(entries: Iterable[Any], c_calls: int) -> str:
    """From cProfile's entries. Neither a comment nor a function's place in its file counts."""
    ours = [each for each in entries if frame_of(each.code)]
    if any(INDUCTOR in each.code.co_filename for each in ours):
        return ""
    return digest([c_calls, *((bytecode(each.code), each.callcount) for each in ours)])


def _or_unknown(identify: Callable[[], str]) -> str:
    with suppress(Exception):
        return identify()
    return ""


def of_gpu(device: Device, traced: Mapping[str, Any], launches: Sequence[TritonLaunch]) -> str:
    kernels: Sequence[Kernel] = traced.get("kernels", ()) if device.is_gpu else ()
    of_triton = Counter(each.name for each in launches)
    seen = Counter(k.name for k in kernels if k.name in of_triton for _ in range(k.launches))
    others = [each for each in kernels if each.name not in of_triton]
    code = {k.name: k.name.startswith(COPIES) or device.machine_code(k.name) for k in others}
    # A launch that only the trace has may be of other code under the same name.
    if not (kernels and seen == of_triton and all(code.values()) and _are_known(launches)):
        return ""
    shapes = [
        (k.name, code[k.name], k.launches, k.grid, k.block, k.registers, k.shared_memory_bytes)
        for k in others
    ]
    totals = [traced.get(key) for key in ("launches", "bytes_to_host", "bytes_from_host")]
    return digest([totals, _whatever_is_chosen(launches), *shapes])


def _of_host(calls: str, launches: Sequence[TritonLaunch]) -> str:
    if not (calls and _are_known(launches)) or any(name in sys.modules for name in COMPILERS):
        return ""
    libraries = digest(map(machine_code.of_library, machine_code.loaded_libraries()))
    return digest([(calls, libraries, _whatever_is_chosen(launches))])


def _are_known(launches: Sequence[TritonLaunch]) -> bool:
    return all(each.digest for each in launches)


def _whatever_is_chosen(launches: Sequence[TritonLaunch]) -> list[str]:
    return [each.tuning.candidates if each.tuning else each.digest for each in launches]


def _held_us(tunings: Sequence[Tuning], time_again: Callable[[], float | None]) -> float | None:
    with suppress(Exception), triton_launches.held(tunings):
        return time_again()
    return None

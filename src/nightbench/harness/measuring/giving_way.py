"""Lets other runs use the GPU while this one imports an installed package or compiles.

A run holds the turn for everything else, since any other code might use the GPU. A function that
a release of torch or Triton lacks is not adapted, and its work is then done within the turn.
"""

import atexit
import functools
import importlib
import inspect
import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from nightbench.harness.devices import Device, device_named
from nightbench.harness.environment.import_hook import after_import
from nightbench.harness.environment.machine import cores
from nightbench.harness.frameworks import triton_kernels
from nightbench.harness.processes.spare_cores import on_spare_cores
from nightbench.harness.processes.turns import TURN
from nightbench.records.job import TREE_VARIABLE, Job
from nightbench.records.turns import PIDS

INDUCTOR_TIMERS = "torch._inductor.runtime.benchmarking"
# Beyond this, torch's cache of freed memory is returned to the GPU before another run uses that.
MOST_CACHED_BYTES = 2**31


def join(job: Job) -> None:
    """Call this before the user's code uses the GPU. It waits for the first turn."""
    if not (job.turn and job.gives_way):
        return
    gpu = _Gpu(device_named(job.device), Path(job.turn))
    TURN.join(Path(job.turn), gpu.leave, functools.partial(on_spare_cores, cores()))
    gpu.note_others()
    _idle_in_imports(Path(job.source))
    after_import("torch", _watch_memory)
    after_import(triton_kernels.AUTOTUNER, lambda m: _within(TURN.kept, m.Autotuner, "_bench"))
    after_import(INDUCTOR_TIMERS, _keep_for_inductors_timers)
    if not job.times_compilation:  # which needs all the cores
        after_import("triton.compiler", lambda m: _within(TURN.idle, m, "compile"))
        after_import("triton.runtime.build", lambda m: _within(TURN.idle, m, "_build"))
        after_import("torch._dynamo.convert_frame", _idle_in_dynamo)
        after_import("torch._inductor.compile_fx", _idle_in_inductor)


def check_memory() -> None:
    """A script may catch a lack of memory and skip a case, and cuDNN picks a slower algorithm."""
    with suppress(RuntimeError):  # A case has broken the context.
        if TURN.is_joined and (cuda := _cuda_in_use()) and cuda.memory_stats().get("num_ooms"):
            TURN.ask_to_run_alone()


class _Gpu:
    def __init__(self, device: Device, folder: Path) -> None:
        self._device, self._folder = device, folder
        self._others: frozenset[int] = frozenset()
        self._own: frozenset[int] = frozenset()

    def note_others(self) -> None:
        self._others = self._device.processes()

    def leave(self) -> bool:
        """Finish this process's work. False if that cannot be done, or leaves too little memory."""
        if not self._device.is_gpu:
            return True
        try:
            if "jax" in sys.modules:  # It takes most of the memory, and queues work in threads.
                return False
            if not (cuda := _cuda_in_use()):
                return not self._has_context()
            if not self._has_context() and not cuda.memory_reserved():
                return True
            if cuda.is_current_stream_capturing():
                return False
            cuda.synchronize()
            if cuda.memory_reserved() - cuda.memory_allocated() > MOST_CACHED_BYTES:
                cuda.empty_cache()
            return not self._device.memory_is_short()
        except Exception:
            return False

    def _has_context(self) -> bool:
        """Once it has, the other runs are told not to take this process for a stranger."""
        if not self._own:
            now = self._device.processes()
            # A container sees the host's process ids, so ours is the one that is new and no run's.
            self._own = now & {os.getpid()} or now - self._others - TURN.neighbours()
            with (self._folder / PIDS).open("a") as file:
                file.writelines(f"{pid}\n" for pid in self._own)
        return bool(self._own)


def _cuda_in_use() -> Any:
    cuda = sys.modules.get("torch.cuda")
    return cuda if cuda and getattr(cuda, "is_initialized", bool)() else None


def _within(context: Callable[[], AbstractContextManager[object]], owner: Any, name: str) -> bool:
    """Have the owner's function run within the context. False if it has none of that name."""
    if not inspect.isfunction(original := vars(owner).get(name)):
        return False

    @functools.wraps(original)
    def adapted(*arguments: Any, **options: Any) -> Any:
        with context():
            return original(*arguments, **options)

    setattr(owner, name, adapted)
    return True


def _idle_in_imports(source: Path) -> None:
    """Not those of the measured code, which may run kernels as it is imported."""
    trees = [value for name, value in os.environ.items() if name.startswith(TREE_VARIABLE)]
    ours = tuple(f"{each}/" for each in (*trees, source if source.is_dir() else source.parent))
    bootstrap = importlib.import_module("importlib._bootstrap")
    if not (original := getattr(bootstrap, "_find_and_load_unlocked", None)):
        return

    @functools.cache
    def is_installed(package: str) -> bool:
        if package in sys.stdlib_module_names or package == "nightbench":
            return False
        origin = getattr(PathFinder.find_spec(package), "origin", None)
        return bool(origin) and not os.path.normpath(str(origin)).startswith(ours)

    def find_and_load(name: str, *arguments: Any) -> Any:
        if not is_installed(name.partition(".")[0]):
            return original(name, *arguments)
        with TURN.idle():
            return original(name, *arguments)

    vars(bootstrap)["_find_and_load_unlocked"] = find_and_load


def _watch_memory(torch: Any) -> None:
    """A script that sizes its cases by the free memory must see the same each time."""
    original = torch.cuda.mem_get_info

    @functools.wraps(original)
    def mem_get_info(*arguments: Any, **options: Any) -> Any:
        if not str(sys._getframe(1).f_globals.get("__name__")).startswith("torch."):
            TURN.ask_to_run_alone()
        return original(*arguments, **options)

    torch.cuda.mem_get_info = torch.cuda.memory.mem_get_info = mem_get_info
    atexit.register(check_memory)


def _keep_for_inductors_timers(module: Any) -> None:
    kinds = [each for each in vars(module).values() if isinstance(each, type)]
    timers = [(k, name) for k in kinds for name in vars(k) if name.startswith("benchmark")]
    module.keeps_the_turn = sum(_within(TURN.kept, *each) for each in timers) > 0


def _idle_in_dynamo(module: Any) -> None:
    """Only while it traces. The compiler that it then calls may time kernels."""
    graph = getattr(sys.modules.get("torch._dynamo.output_graph"), "OutputGraph", None)
    if graph and _within(TURN.taken, graph, "call_user_compiler"):
        _within(TURN.idle, module, "_compile")


def _idle_in_inductor(module: Any) -> None:
    def idle() -> AbstractContextManager[object]:
        is_safe = getattr(sys.modules.get(INDUCTOR_TIMERS), "keeps_the_turn", False)
        return TURN.idle() if is_safe else TURN.kept()

    # A backward pass is compiled at its first call, through the second alone.
    for name in ("compile_fx", "_compile_fx_inner"):
        _within(idle, module, name)

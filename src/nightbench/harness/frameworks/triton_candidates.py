"""Compiles the candidates of a Triton autotuner side by side, before it times the first.

Forked children compile them into Triton's cache, where the autotuner then finds them. Triton's own
AsyncCompileMode is too new for most releases, and its threads share one interpreter lock. Whatever
fails here is left to the autotuner, which compiles it as ever and reports the error.
"""

import functools
import gc
import os
import signal
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, NoReturn

Compile = Callable[[], object]

# A child inherits the locks of threads that it lacks, so it might hang.
MOST_S_FOR_EACH = 60
MOST_AT_ONCE = 32

_only_looks_up = ContextVar("only_looks_up", default=False)


class _NotCached(BaseException):
    """Triton rewrites an Exception on its way out of the compiler."""

    def __init__(self, compile_it: Compile) -> None:
        self.compile_it = compile_it


def adapt_compiler(module: Any) -> None:
    """For `triton.compiler`, from which a kernel takes `compile` at its first call."""
    original = module.compile

    @functools.wraps(original)
    def compile_or_look_up(source: Any, *arguments: Any, **options: Any) -> Any:
        if not _only_looks_up.get():
            return original(source, *arguments, **options)

        def make_ir(*_: Any, **__: Any) -> NoReturn:
            raise _NotCached(functools.partial(original, source, *arguments, **options))

        source.make_ir = make_ir  # the first step after a miss
        try:
            return original(source, *arguments, **options)
        finally:
            del source.make_ir

    module.compile = compile_or_look_up


def adapt_autotuner(
    module: Any, cores: Callable[[], int], meanwhile: Callable[[], AbstractContextManager[object]]
) -> None:
    """For `triton.runtime.autotuner`. The children run within `meanwhile`."""
    kind = module.Autotuner
    if not (hasattr(kind, "prune_configs") and hasattr(kind, "_bench")):
        return
    prune, bench = kind.prune_configs, kind._bench

    @functools.wraps(prune)
    def prune_configs(tuner: Any, *arguments: Any, **options: Any) -> Any:
        tuner.nightbench_candidates = prune(tuner, *arguments, **options)
        return tuner.nightbench_candidates

    @functools.wraps(bench)
    def _bench(tuner: Any, /, *arguments: Any, config: Any, **options: Any) -> Any:
        candidates = vars(tuner).pop("nightbench_candidates", ())
        if isinstance(candidates, Sequence) and candidates and cores() > 1:
            missing = list(_missing(tuner, candidates, arguments, options))
            if len(missing) > 1:
                with meanwhile():
                    _compile_in_children(missing, max(min(cores(), MOST_AT_ONCE), 1))
        return bench(tuner, *arguments, config=config, **options)

    kind.prune_configs, kind._bench = prune_configs, _bench


def _missing(
    tuner: Any, candidates: Sequence[Any], arguments: Sequence[Any], options: dict[str, Any]
) -> Iterator[Compile]:
    """A warm-up launches nothing."""
    for config in candidates:
        try:
            # A hook may change the arguments, and so the kernel that is compiled for them.
            if not config.pre_hook:
                with _looking_up():
                    tuner.fn.run(*arguments, **options | config.all_kwargs() | {"warmup": True})
        except _NotCached as miss:
            yield miss.compile_it
        except Exception:
            return


@contextmanager
def _looking_up() -> Iterator[None]:
    token = _only_looks_up.set(True)
    try:
        yield
    finally:
        _only_looks_up.reset(token)


def _compile_in_children(missing: Sequence[Compile], at_once: int) -> None:
    children = []
    with suppress(OSError), warnings.catch_warnings(action="ignore"):  # of forking beside threads
        for n in range(min(at_once, len(missing))):
            if not (pid := os.fork()):
                _compile_and_exit(missing[n::at_once])
            children.append(pid)
    for pid in children:
        with suppress(ChildProcessError):  # The program may reap its children itself.
            os.waitpid(pid, 0)


def _compile_and_exit(share: Sequence[Compile]) -> NoReturn:
    try:
        gc.disable()  # A finaliser might call CUDA, which a forked child must not.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        for compile_it in share:
            signal.alarm(MOST_S_FOR_EACH)
            with suppress(Exception):
                compile_it()
    finally:
        os._exit(0)

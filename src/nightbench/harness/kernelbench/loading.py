"""Loads problems and solutions, and builds their models."""

import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import torch

from nightbench.harness.failures import exception_reason, summary
from nightbench.harness.kernelbench.inputs import placed, seed_all
from nightbench.harness.processes.child import ChildLost
from nightbench.records.runs import Cause

SEED = 42  # KernelBench's. Only the shared seed gives the two models the same weights.


class BuildError(Exception):
    """A file that cannot be loaded, with its name and the cause."""


class ModelFailed(Exception):
    """A model's process could not do what it was asked. The message is the reason for a result."""


def failure_reason(error: BaseException) -> str:
    if isinstance(error, ModelFailed | ChildLost):
        return str(error)
    return f"{Cause.BUILD}: {error}" if isinstance(error, BuildError) else exception_reason(error)


def load(path: Path, *needed: str) -> ModuleType:
    """Import a file. Raises BuildError if it does not compile, or lacks a name in `needed`."""
    # Registered under a name of its own, with its file, since Triton reads a kernel's source.
    module = sys.modules[f"kernelbench_{needed[0]}"] = ModuleType(f"kernelbench_{needed[0]}")
    module.__file__ = str(path)
    try:
        exec(compile(path.read_bytes(), str(path), "exec"), module.__dict__)
    except (SyntaxError, ImportError) as error:
        raise BuildError(f"{path.name}: {summary(error)}") from error
    except RuntimeError as error:
        # torch has no exception class for a failed build.
        if "Error building extension" not in str(error):
            raise
        causes = [line for line in str(error).splitlines()[1:] if "error" in line.lower()]
        raise BuildError(f"{path.name}: {(causes or [str(error)])[0][-400:]}") from error
    if absent := [name for name in needed if not hasattr(module, name)]:
        raise BuildError(f"{path.name} defines no {absent[0]}")
    return module


def load_problem(path: Path) -> ModuleType:
    seed_all(SEED)  # so that every process gets the same values from a file that draws some
    return load(path, "Model", "get_inputs", "get_init_inputs")


def build(
    model: Callable[..., torch.nn.Module], problem: ModuleType, device: str, dtype: torch.dtype
) -> torch.nn.Module:
    torch.manual_seed(SEED)
    arguments = placed(problem.get_init_inputs(), device, dtype)
    torch.manual_seed(SEED)
    return model(*arguments).to(device, dtype)

"""Backends by name. A backend is a framework on a device, and is imported only when opened."""

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING

from nightbench.records import NightbenchError
from nightbench.records.job import DeviceName
from nightbench.records.least_versions import require_of_imported

if TYPE_CHECKING:
    from nightbench.harness.frameworks.base import Backend

_NAMES: dict[str, dict[DeviceName, str]] = {
    "pytorch": {"cpu": "pytorch-cpu", "cuda": "pytorch-cuda"},
    "pytorch-compile": {"cpu": "pytorch-cpu-compile", "cuda": "pytorch-cuda-compile"},
    "jax": {"cpu": "jax-cpu", "cuda": "jax-cuda"},
    "jax-jit": {"cpu": "jax-cpu-jit", "cuda": "jax-cuda-jit"},
    "numpy": {"cpu": "numpy-cpu"},
}
FRAMEWORKS = tuple(_NAMES)


def backend_name(framework: str, device: DeviceName) -> str:
    return _NAMES[framework][device]


def selects(names: Sequence[str], framework: str, device: DeviceName) -> bool:
    """Whether `names`, which are frameworks or full names, include this backend."""
    backend = _NAMES[framework].get(device)
    return backend is not None and (framework in names or backend in names)


def check_backends(names: Sequence[str], owner: str) -> None:
    full_names = [name for by_device in _NAMES.values() for name in by_device.values()]
    for name in names:
        if name not in FRAMEWORKS and name not in full_names:
            raise NightbenchError(
                f"unknown backend {name!r} in {owner}: choose from {', '.join(FRAMEWORKS)},"
                " or give a full name such as jax-cuda-jit"
            )


def open_backend(framework: str, device: DeviceName, keeps_settings: bool = False) -> "Backend":
    """It turns TF32 off, unless it `keeps_settings`."""
    try:
        import_module(framework.partition("-")[0].removeprefix("py"))
        require_of_imported()
        if framework.startswith("pytorch"):
            from nightbench.harness.frameworks.pytorch import PyTorch

            return PyTorch(framework, device, keeps_settings)
        if framework in ("jax", "jax-jit"):
            from nightbench.harness.frameworks.jax import Jax

            return Jax(framework, device)
    except ModuleNotFoundError as error:
        cause = f"{error.name} is not installed: install it, or give the case other `backends`"
        raise NightbenchError(cause) from None
    from nightbench.harness.frameworks.base import Backend

    return Backend(framework, device)

"""A driver with which Triton compiles real cubins, and launches nothing."""

from types import SimpleNamespace

import triton
from triton.backends.compiler import GPUTarget


def driver(architecture=90, on_launch=lambda metadata: None, timer=None):
    utils = SimpleNamespace(
        load_binary=lambda *arguments: (None, None, 32, 0, 1024),
        get_device_properties=lambda device: {"max_shared_mem": 2**16},
    )
    return SimpleNamespace(
        utils=utils,
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", architecture, 32),
        get_benchmarker=lambda: timer,
        launcher_cls=lambda source, metadata: lambda *arguments: on_launch(metadata),
    )


def install(**settings):
    triton.runtime.driver.set_active(driver(**settings))

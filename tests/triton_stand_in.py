"""Source for a program that runs Triton's real compiler and autotuner where there is no GPU."""

import os

# Kernels are compiled for an H100. A launch is only noted, in `launched`.
DRIVER = """
import os, types
import triton, triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

launched = []

def timer(call, quantiles):
    call()
    return [launched[-1].num_warps] * 3

triton.runtime.driver.set_active(types.SimpleNamespace(
    get_current_target=lambda: GPUTarget("cuda", 90, 32),
    get_current_device=lambda: 0,
    get_current_stream=lambda device: 0,
    get_benchmarker=lambda: lambda call, quantiles: timer(call, quantiles),
    launcher_cls=lambda source, metadata: lambda *arguments: launched.append(metadata),
    utils=types.SimpleNamespace(
        get_device_properties=lambda device: {"max_shared_mem": 2**17},
        load_binary=lambda *arguments: (None, None, 0, 0, 1024)[: 4 + (triton.__version__ > "3.4")],
    ),
))

def note(*words):
    with open(os.environ["NOTES"], "a") as file:
        print(*words, file=file)

def make_ir(*arguments, original=ASTSource.make_ir):
    note("compiled", os.getpid())
    return original(*arguments)

ASTSource.make_ir = make_ir
"""


def compile_without_a_gpu(monkeypatch, folder, architecture):
    """In this process, until the test ends."""
    import triton

    # So that what the stand-in replaces is put back.
    monkeypatch.setattr(triton.runtime.driver, "_active", None)
    monkeypatch.setattr(triton.compiler.ASTSource, "make_ir", triton.compiler.ASTSource.make_ir)
    monkeypatch.setenv("NOTES", os.devnull)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(folder / "cache"))
    exec(DRIVER.replace("90", str(architecture)), {})

"""Which loaded library a traced kernel came from, and so what its machine code is."""

import functools
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from nightbench.harness.devices import disassembly, machine_code
from nightbench.records.fingerprints import digest

# The section in which nvcc puts a library's kernels.
DEVICE_CODE = ".nv_fatbin"
# cuBLAS puts some of its kernels' names together as it runs.
OF_CUBLAS = re.compile(rb"nvjet_.*|.*_cublas")
# A plain name may be in a library by chance, and belong to a kernel that was compiled at run time.
MANGLED = re.compile(rb"_Z[^\0]+")
MAX_LIBRARY_BYTES = 2**26


def code_of(symbols: Iterable[bytes]) -> str:
    """A digest of the device code of the libraries that have these kernels, or "" if none has."""
    loaded = [p for p in machine_code.loaded_libraries() if machine_code.of_library(p, DEVICE_CODE)]
    owners = [[path for path in loaded if _has_kernel(path, symbol)] for symbol in symbols]
    if not (owners and all(owners)):
        return ""
    return digest({machine_code.of_library(path, DEVICE_CODE) for each in owners for path in each})


def opcodes_of(symbols: Iterable[bytes], architecture: str) -> Counter[str]:
    """Empty for the kernels of a library as large as a framework's, which is too slow to read."""
    small = [
        path
        for path in machine_code.loaded_libraries()
        if machine_code.of_library(path, DEVICE_CODE) and path.stat().st_size <= MAX_LIBRARY_BYTES
    ]
    found: Counter[str] = Counter()
    for symbol in symbols:
        if owner := next((path for path in small if symbol in _symbols(path)), None):
            found += disassembly.of_library(owner, symbol.decode(), architecture)
    return found


def _has_kernel(library: Path, symbol: bytes) -> bool:
    if OF_CUBLAS.fullmatch(symbol):
        return library.name.startswith("libcublas")
    return symbol in _symbols(library)


@functools.cache
def _symbols(library: Path) -> frozenset[bytes]:
    """A library registers each kernel with CUDA by name, so the names are among its strings."""
    with machine_code.mapped(library) as image:
        strings = (each for each in machine_code.sections(image) if each.name == ".rodata")
        return frozenset(
            s for each in strings for s in MANGLED.findall(image, each.start, each.end)
        )

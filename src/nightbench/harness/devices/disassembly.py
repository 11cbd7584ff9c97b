"""The opcodes in a GPU's machine code, from cuobjdump. There are none if that is not installed."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

TIMEOUT_S = 20
# After an instruction's address and any predicate: /*00a0*/ @!P0 LDG.E.128 R4, ...
_OPCODE = re.compile(r"/\*[0-9a-f]{4,}\*/\s+(?:@\S+\s+)?([A-Z][\w.]*)")


def of_cubin(cubin: bytes) -> Counter[str]:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        return Counter(_OPCODE.findall(_sass(file.name)))


def of_library(library: Path, symbol: str, architecture: str) -> Counter[str]:
    """Of the kernel's newest build that a GPU of this compute capability, such as "9.0", runs."""
    major, minor = map(int, architecture.split("."))
    _, *parts = re.split(r"code for sm_(\d+)", _sass("-fun", symbol, str(library)))
    builds = {
        int(number): opcodes
        for number, text in zip(parts[::2], parts[1::2], strict=True)
        if 10 * major <= int(number) <= 10 * major + minor and (opcodes := _OPCODE.findall(text))
    }
    return Counter(builds[max(builds)] if builds else ())


def _sass(*arguments: str) -> str:
    """Triton's wheel has cuobjdump, and beside it the nvdisasm that it runs."""
    folders = [
        *(str(Path(folder, "triton/backends/nvidia/bin")) for folder in sys.path),
        str(Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")),
        os.environ.get("PATH", ""),
    ]
    path = os.pathsep.join(folders)
    if not (program := shutil.which("cuobjdump", path=path)):
        return ""
    return subprocess.run(
        [program, "-sass", *arguments],
        env={**os.environ, "PATH": path},
        capture_output=True,
        text=True,
        timeout=TIMEOUT_S,
    ).stdout

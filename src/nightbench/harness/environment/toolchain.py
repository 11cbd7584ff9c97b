"""Prints what this Python lacks for its frameworks: python -m ... DEVICE [kernelbench]"""

import os
import shutil
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

from nightbench.harness.devices import device_named


def lacking(device: str, kernelbench: bool) -> list[str]:
    found, on_gpu = [], device_named(device).is_gpu
    if find_spec("torch") and (kernelbench or on_gpu):
        if not Path(sysconfig.get_path("include"), "Python.h").exists():
            found.append("Python.h, which Triton and torch.compile need")
        if not shutil.which(os.environ.get("CXX", "c++")):
            found.append("a C++ compiler, which Triton and torch.compile need")
    return found


if __name__ == "__main__":
    if absent := lacking(sys.argv[1], "kernelbench" in sys.argv):
        sys.exit(f"{sys.executable} lacks {'; '.join(absent)}")

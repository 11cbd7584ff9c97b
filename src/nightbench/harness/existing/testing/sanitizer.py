"""python -m nightbench.harness.existing.testing.sanitizer LOG COMMAND

Runs the command under compute-sanitizer. If that is not installed, it runs nothing.
"""

import os
import shutil
import sys
from pathlib import Path

from nightbench.records.testing import SANITIZER


def main(log: str, *command: str) -> None:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    if tool := shutil.which(SANITIZER) or shutil.which(SANITIZER, path=toolkit):
        # torch's allocator hands out parts of large blocks, within which no access is an error.
        os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
        options = ["--log-file", log, "--print-limit", "1", "--report-api-errors", "no"]
        os.execv(tool, [tool, *options, "--show-backtrace", "device", *command])


if __name__ == "__main__":
    main(*sys.argv[1:])

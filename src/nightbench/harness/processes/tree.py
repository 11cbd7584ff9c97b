"""Ends every process that a program has started, also one that has left its process group.

torchrun's workers and many servers' do. All of them inherit a variable that names one folder.
"""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nightbench.harness.environment.import_hook import LIFELINE_VARIABLE


@contextmanager
def whole_tree(folder: Path) -> Iterator[dict[str, str]]:
    """Gives the variables to start the program with.

    A Python that calls `import_hook.hold_lifeline` ends even if this process is killed outright.
    """
    os.mkfifo(path := folder / "lifeline")
    ours = os.open(path, os.O_RDWR)
    try:
        yield {LIFELINE_VARIABLE: str(path)}
    finally:
        os.close(ours)
        path.unlink()
        end_all_with(LIFELINE_VARIABLE, path)


def end_all_with(name: str, value: Path) -> None:
    variable = os.fsencode(f"{name}={value}")
    for environment in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if variable in environment.read_bytes().split(b"\0"):
                os.kill(int(environment.parent.name), signal.SIGKILL)

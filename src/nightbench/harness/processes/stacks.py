"""Where in the measured commit a program was when it failed, crashed or hung."""

import faulthandler
import linecache
import os
import re
import signal
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from nightbench.records.job import TREE_VARIABLE
from nightbench.records.private import public

# The file in a program's folder to which faulthandler writes.
DUMP = "stack"
# The signal that asks for that, and how long it may take.
ASKING, DUMP_S = signal.SIGXCPU, 0.5
# The test's own line comes first, and these many of the last after it.
LAST_FRAMES, MAX_LINE = 3, 200

# A file, a line and a function.
Frame = tuple[str, int, str]


def own_lines(frames: Iterable[Frame]) -> list[str]:
    """A line for each of a few that lie in the repository. `frames` has the outermost first."""
    trees = tuple(f"{v}/" for name, v in os.environ.items() if name.startswith(TREE_VARIABLE))
    whole = ((str(Path(file).absolute()), n, name) for file, n, name in frames if file[:1] != "<")
    ours = [each for each in dict.fromkeys(whole) if each[0].startswith(trees)]
    return [
        public(f"{file}:{line} in {name}: {linecache.getline(file, line).strip()[:MAX_LINE]}")
        for file, line, name in ours[:1] + ours[1:][-LAST_FRAMES:]
    ]


def dump_on_faults(folder: Path) -> TextIO:
    """For the program, which must keep the file open."""
    file = (folder / DUMP).open("w")
    faulthandler.enable(file, all_threads=False)
    faulthandler.register(ASKING, file)
    return file


def ask_for_a_dump(pid: int, folder: Path) -> None:
    """For the supervisor of a program that hangs."""
    with suppress(ProcessLookupError):
        if (folder / DUMP).exists():
            os.kill(pid, ASKING)
            time.sleep(DUMP_S)


def dumped_lines(folder: Path) -> list[str]:
    """From the last dump, which is deleted. It has the main thread last, innermost first."""
    with suppress(OSError):
        text = (folder / DUMP).read_text(errors="replace")
        (folder / DUMP).unlink()
        thread = text.rpartition("(most recent call first):")[2]
        frames = re.findall(r'File "(.*)", line (\d+) in (.*)', thread)
        return own_lines((file, int(line), name) for file, line, name in reversed(frames))
    return []

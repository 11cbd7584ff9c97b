"""Where in the measured commit a program was when it failed, crashed or hung."""

import linecache
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from nightbench.records.job import TREE_VARIABLE
from nightbench.records.private import public

# The file in a program's folder to which faulthandler writes.
DUMP = "stack"
# The test's own line comes first, and these many of the last after it.
LAST_FRAMES, MAX_LINE = 3, 200

# A file, a line and a function.
Frame = tuple[str, int, str]


def own_lines(frames: Iterable[Frame]) -> list[str]:
    """A line for each of a few that lie in the repository. `frames` has the outermost first."""
    trees = tuple(f"{v}/" for name, v in os.environ.items() if name.startswith(TREE_VARIABLE))
    ours = [each for each in dict.fromkeys(frames) if each[0].startswith(trees)]
    return [
        public(f"{file}:{line} in {name}: {linecache.getline(file, line).strip()[:MAX_LINE]}")
        for file, line, name in ours[:1] + ours[1:][-LAST_FRAMES:]
    ]


def dumped_lines(folder: Path) -> list[str]:
    """From the last dump, which is deleted. It has the main thread last, innermost first."""
    with suppress(OSError):
        text = (folder / DUMP).read_text(errors="replace")
        (folder / DUMP).unlink()
        thread = text.rpartition("(most recent call first):")[2]
        frames = re.findall(r'File "(.*)", line (\d+) in (.*)', thread)
        return own_lines((file, int(line), name) for file, line, name in reversed(frames))
    return []

"""What the supervisor tells a program when it starts, and what the program reports as it runs.

Both go through files in one folder, since a command may start any number of processes.
"""

import hashlib
import os
import pickle
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import BinaryIO

from nightbench.harness.processes.ranks import Share, own_rank
from nightbench.records.job import Job
from nightbench.records.results import Header, Result

FOLDER_VARIABLE = "_NB_PROGRAM_FOLDER"
# With this status a program asks to be started again, for the cases that are left.
RESTART = 75


@dataclass(frozen=True, kw_only=True)
class Orders:
    job: Job
    # The cases that an earlier start of the program has finished.
    done: frozenset[str]
    # Call each callable that is not measured once, for a script that needs its effects.
    calls_all: bool
    # The GPU's processes before the program started.
    on_gpu: frozenset[int]


@dataclass(frozen=True, kw_only=True)
class Started:
    """If the program dies or hangs before the next Finished, these results are to blame."""

    blanks: tuple[Result, ...]
    timeout_s: float

    @property
    def case(self) -> str:
        return self.blanks[0].case


@dataclass(frozen=True, kw_only=True)
class Finished:
    case: str
    results: tuple[Result, ...]
    # If its number of calls is fixed: a blank for each cell, of which `results` has only the first.
    cells: tuple[Result, ...] = ()
    # Where in the user's code it was timed.
    place: str = ""
    imports_commit: bool = True
    # If this is only one rank's part.
    share: Share | None = None


@dataclass(frozen=True)
class Skipped:
    """A script was given a made-up time for a callable that was never called."""


@dataclass(frozen=True)
class Failed:
    """Why the program is about to fail, outside any case."""

    reason: str


@dataclass(frozen=True)
class Idle:
    """Why the program may end without a case."""

    reason: str


Event = Header | Started | Finished | Skipped | Failed | Idle


def give_orders(folder: Path, orders: Orders) -> None:
    (folder / "orders").write_bytes(pickle.dumps(orders))
    (folder / "events").write_bytes(b"")
    for earlier in (*folder.glob("*.names"), *folder.glob("*.agreed")):
        earlier.unlink()


def read_orders() -> Orders:
    orders: Orders = pickle.loads(Path(os.environ[FOLDER_VARIABLE], "orders").read_bytes())
    return orders


def report(event: Event) -> None:
    line = pickle.dumps(event).hex() + "\n"
    with Path(os.environ[FOLDER_VARIABLE], "events").open("ab", buffering=0) as file:
        file.write(line.encode())


def count_name(name: str) -> int:
    """How many calls of a timer have had this name, in this and its rank's earlier processes."""
    counts, file = _names()
    counts[key := hashlib.sha256(name.encode(errors="replace")).digest()] += 1
    file.write(key.hex().encode() + b"\n")
    return counts[key]


@cache
def _names() -> tuple[Counter[bytes], BinaryIO]:
    (path := Path(os.environ[FOLDER_VARIABLE], f"{own_rank()[0]}.names")).touch()
    return Counter(map(bytes.fromhex, path.read_text().split())), path.open("ab", buffering=0)


class Reader:
    def __init__(self, folder: Path) -> None:
        self._path, self._offset = folder / "events", 0

    def new_events(self) -> Iterator[Event]:
        with self._path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):  # What is read next would be the rest of it.
                    return
                self._offset += len(line)
                yield pickle.loads(bytes.fromhex(line.decode()))

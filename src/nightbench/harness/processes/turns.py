"""Several runs may set themselves up at once, but each waits for its turn to be timed."""

import time
from pathlib import Path

from nightbench.records.job import GO, READY

POLL_S = 0.02


def wait_for_turn(folder: Path) -> None:
    (folder / READY).touch()
    while not (folder / GO).exists():
        time.sleep(POLL_S)

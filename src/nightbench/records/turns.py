"""The files through which runs that are alive together take turns at the device.

They lie in each run's folder, which a container shares with the pipeline. The turn belongs to the
run and all its processes. It is one file, which changes its name:

    READY -> GO         The pipeline grants the turn that the run has asked for.
    GO -> IDLE -> GO    The run has no use for the device for now. The pipeline may delete IDLE.
    GO -> PASSED        The run has seen WANTED, and waits for its next turn.
"""

import time
from contextlib import suppress
from pathlib import Path

READY, GO, IDLE, PASSED = "turn.ready", "turn.go", "turn.idle", "turn.passed"
# The pipeline asks for the turn back, at the end of a case.
WANTED = "turn.wanted"
# The ids under which the GPU lists the run's processes. GO has those of the other runs.
PIDS = "turn.pids"
# The run must be made again alone, since what it does depends on the memory that others hold.
CROWDED = "turn.crowded"
# The first of a run's processes locks OWNER. Any other that measures creates SHARED.
OWNER, SHARED = "turn.owner", "turn.shared"
# The seconds that it has waited in earlier spells, and the time at which the present one began.
WAITED = "turn.waited"
ALL_FILES = "turn.*"


def own_time(folder: Path | str | None) -> float:
    """Like time.monotonic(), but it stands still while the run in that folder waits."""
    waited_s = 0.0
    if folder:
        with suppress(OSError, ValueError):
            earlier_s, *since = map(float, Path(folder, WAITED).read_text().split())
            waited_s = earlier_s + sum(time.time() - each for each in since)
    return time.monotonic() - waited_s

"""The steps of an upgrade, in their order."""

import logging
from collections.abc import Callable

from nightbench.home import Home
from nightbench.records import NightbenchError
from nightbench.warehouse.state import mirror_state
from nightbench.warehouse.store import writing
from nightbench.warehouse.upgrade import findings, format_1, imports
from nightbench.warehouse.upgrade.files import back_up

log = logging.getLogger(__name__)

# Each step, after the format that it leads to. A step runs again if the upgrade was killed, even
# once it has finished, and must then change nothing twice: `files.rewrite` sees to that.
STEPS: list[tuple[int, Callable[[Home], None]]] = [
    (3, format_1.convert_results),
    (3, findings.convert_findings),
    (3, imports.reread_imports),
]


def run_steps(home: Home, found: int) -> None:
    """Convert a folder of the format `found`. The caller holds the warehouse's lock."""
    for path in home.state.glob("*.json"):  # Mirroring the state writes it too.
        back_up(home, path)
    for to, step in STEPS:
        if found < to:
            step(home)
    if home.warehouse.exists():
        try:
            with writing(home) as db:
                mirror_state(db, home)
        except NightbenchError as error:  # which must not keep `rebuild` from starting
            log.warning("The warehouse is out of date until `nightbench rebuild`: %s", error)

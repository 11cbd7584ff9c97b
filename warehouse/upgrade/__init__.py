"""Converts a home folder that an older release wrote. Call `upgrade` before reading one.

state/format.json has the folder's format. It changes only after the last step, so an upgrade that
was killed starts again with the next command.
"""

import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nightbench.home import Home, load, save
from nightbench.records import FORMAT_VERSION, NightbenchError
from nightbench.warehouse.upgrade.files import format_of

log = logging.getLogger(__name__)

# The files that tell the format of a folder which does not state it.
HISTORY = ("state/incidents.json", "imports/*.json", "nights/*/*.json", "runs/*/manifest.json")


@dataclass(frozen=True)
class _Format:
    format_version: int


def upgrade(home: Home) -> None:
    """Bring the folder to the present format. One that has no history is left alone."""
    if _format(home) == FORMAT_VERSION:
        return
    from nightbench.warehouse.upgrade.steps import run_steps  # DuckDB is slow to import

    try:
        with home.lock("warehouse"):
            if (found := _format(home)) < FORMAT_VERSION:  # else another process was first
                log.info("Upgrading %s from format %d to %d", home.root, found, FORMAT_VERSION)
                save(_path(home), _Format(found))  # which converted files would no longer tell
                run_steps(home, found)
                save(_path(home), _Format(FORMAT_VERSION))
    except (NightbenchError, OSError) as error:
        raise NightbenchError(
            f"cannot upgrade {home.root}, and the next command tries again: {error}"
        ) from error


def _format(home: Home) -> int:
    if not _path(home).exists():
        formats = {format_of(path) for pattern in HISTORY for path in home.root.glob(pattern)}
        oldest = min(filter(None, formats), default=None)
        if not _path(home).exists():  # else an upgrade began while the files were read
            if oldest == FORMAT_VERSION:
                with suppress(OSError):  # A reader may have no right to write.
                    save(_path(home), _Format(oldest))
            return min(oldest or FORMAT_VERSION, FORMAT_VERSION)
    return load(_path(home), _Format).format_version  # which refuses a newer one


def _path(home: Home) -> Path:
    return home.state / "format.json"

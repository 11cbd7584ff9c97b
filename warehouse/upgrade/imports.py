"""Reads the files that were imported in format 2 again, as a rebuild would.

The importers now spell some names in another way and keep more of a set-up. Without this, later
files of the same shape would start new series.
"""

import logging
from contextlib import suppress

from nightbench.home import Home, load
from nightbench.records import NightbenchError
from nightbench.warehouse.importing.stored import StoredImport, reload_imports
from nightbench.warehouse.store import writing

log = logging.getLogger(__name__)


def reread_imports(home: Home) -> None:
    older = {}
    for path in home.imports.glob("*.json"):
        with suppress(NightbenchError, OSError):  # which a rebuild reports
            if (stored := load(path, StoredImport)).format_version == 2:
                older[path.stem] = stored
    if older and home.warehouse.exists():
        try:
            with writing(home) as db:
                reload_imports(db, home, older)
        except NightbenchError as error:  # which must not keep `rebuild` from starting
            log.warning("Imported results are out of date until `nightbench rebuild`: %s", error)

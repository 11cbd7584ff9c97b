"""Reading and rewriting the JSON files of an older format, for the steps of an upgrade."""

import json
import logging
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from nightbench.home import Home, copy_whole, drafting
from nightbench.records import FORMAT_VERSION, NightbenchError

log = logging.getLogger(__name__)

Json = dict[str, Any]


def format_of(path: Path) -> int | None:
    """None if the file is damaged or gone."""
    content = _read(path)
    return None if content is None else content["format_version"]


def rewrite(home: Home, path: Path, to: int, change: Callable[[Json], Json]) -> None:
    """Back up a file whose format is older than `to`, and replace its content by `change`'s.

    The file gets its new content and its new format at once, so it is never changed twice.
    """
    if not path.exists():
        return
    if (content := _read(path)) is None:
        log.warning("%s is damaged, and stays as it is", path)
    elif content["format_version"] < to:
        try:
            changed = change(content) | {"format_version": to}
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise NightbenchError(f"repair or delete {path}: {error!r}") from error
        back_up(home, path)
        with drafting(path) as draft:
            text = json.dumps(changed, indent=1, ensure_ascii=False)
            draft.write_bytes(text.encode(errors="replace"))
            shutil.copystat(path, draft)  # The watchdog takes a file's time for its stage's.


def back_up(home: Home, path: Path) -> None:
    """Keep the file as it was before the upgrade's first try."""
    copy = home.backups / f"before-format-{FORMAT_VERSION}" / path.relative_to(home.root)
    if not copy.exists():
        copy_whole(path, copy)


def _read(path: Path) -> Json | None:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
    is_whole = isinstance(content, dict) and isinstance(content.get("format_version"), int)
    return content if is_whole else None

"""Options that several commands share."""

from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

FINDINGS = 1
COULD_NOT_RUN = 2

DEFAULT_HOME = Path(".nightbench")
DEFAULT_CONFIG = Path("nightbench.toml")


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


class DeviceChoice(StrEnum):
    CPU = "cpu"
    CUDA = "cuda"


def moment(text: str) -> datetime:
    """With no zone, it is in UTC."""
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter("write it as 2026-03-31 or 2026-03-31T02:00+01:00") from None
    return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)


def _upwards(path: Path) -> Path:
    """In a project's subfolder, a default means the project's, as it does for git."""
    if path not in (DEFAULT_HOME, DEFAULT_CONFIG) or path.exists() or DEFAULT_CONFIG.exists():
        return path
    return next((up / path for up in Path.cwd().parents if (up / DEFAULT_CONFIG).exists()), path)


HomeOption = Annotated[
    Path,
    typer.Option(
        envvar="NIGHTBENCH_HOME",
        metavar="DIR",
        help="Where the history is kept.",
        callback=_upwards,
    ),
]
ConfigOption = Annotated[
    Path,
    typer.Option(
        envvar="NIGHTBENCH_CONFIG", metavar="FILE", help="The config file.", callback=_upwards
    ),
]
FormatOption = Annotated[
    Format, typer.Option("--format", case_sensitive=False, help="How to print the rows.")
]

"""Options that several commands share."""

from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nightbench.records import NightbenchError

if TYPE_CHECKING:
    from nightbench.home import Home

FINDINGS = 1
COULD_NOT_RUN = 2
INCONCLUSIVE = 3
INTERRUPTED = 130

DEFAULT_HOME = Path(".nightbench")
DEFAULT_CONFIG = Path("nightbench.toml")


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


class Style(StrEnum):
    TEXT = "text"
    JSON = "json"


class DeviceChoice(StrEnum):
    CPU = "cpu"
    CUDA = "cuda"


def moment(text: str) -> datetime:
    """Parse an ISO 8601 date or time. One with no time zone is in UTC."""
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter("write it as 2026-03-31 or 2026-03-31T02:00+01:00") from None
    return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)


def open_home(path: Path) -> "Home":
    """The home folder, upgraded if an older release wrote it."""
    from nightbench.home import Home
    from nightbench.warehouse.upgrade import upgrade

    upgrade(home := Home(path))
    return home


def _upwards(path: Path) -> Path:
    """Look for a default path in the parent folders too, as git looks for its repository."""
    if path not in (DEFAULT_HOME, DEFAULT_CONFIG) or path.exists() or DEFAULT_CONFIG.exists():
        return path
    return next((up / path for up in Path.cwd().parents if (up / DEFAULT_CONFIG).exists()), path)


def _one_home(context: typer.Context, path: Path) -> Path:
    """The DAGs keep the history beside the config. A default must not start a second one."""
    source = context.get_parameter_source("home")
    if source and source.name != "DEFAULT":
        return path
    home = _upwards(path)
    beside = Path(context.params.get("config", DEFAULT_CONFIG)).parent / path
    if beside.exists() and not home.exists():
        raise NightbenchError(f"the history is in {beside.resolve()}: name it with --home")
    return home


HomeOption = Annotated[
    Path,
    typer.Option(
        envvar="NIGHTBENCH_HOME",
        metavar="DIR",
        help="Where the history is kept.",
        callback=_one_home,
    ),
]
ConfigOption = Annotated[
    Path,
    typer.Option(
        envvar="NIGHTBENCH_CONFIG",
        metavar="FILE",
        help="The config file.",
        callback=_upwards,
        is_eager=True,  # the home folder is checked against it
    ),
]
FormatOption = Annotated[
    Format, typer.Option("--format", case_sensitive=False, help="How to print the rows.")
]
StyleOption = Annotated[
    Style, typer.Option("--format", case_sensitive=False, help="For people, or for scripts.")
]
SuiteOption = Annotated[
    list[str] | None,
    typer.Option(help="Only this suite. SUITE@ENV is the suite in one environment."),
]
CaseOption = Annotated[list[str] | None, typer.Option(help="Only cases that match this.")]
DryRunOption = Annotated[
    bool, typer.Option("--dry-run", help="Print what it would measure, and measure nothing.")
]


def _finite(seconds: float | None) -> float | None:
    if seconds is not None and not seconds < 1e9:
        raise typer.BadParameter("give a number of seconds")
    return seconds


def budget_option(help: str) -> Any:
    return typer.Option(min=0, metavar="SECONDS", help=help, callback=_finite)

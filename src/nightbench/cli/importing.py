"""Bringing results from elsewhere into the history."""

import logging
import shlex
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nightbench.cli.options import (
    COULD_NOT_RUN,
    DEFAULT_CONFIG,
    DEFAULT_HOME,
    ConfigOption,
    HomeOption,
    moment,
    open_home,
)
from nightbench.cli.output import printable
from nightbench.records import NightbenchError

if TYPE_CHECKING:
    from nightbench.config import Config
    from nightbench.home import Home

log = logging.getLogger(__name__)


class Decimal(StrEnum):
    POINT = "point"
    COMMA = "comma"


def import_(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Files or folders.")],
    project: Annotated[str | None, typer.Option(help="Default: the config's, if any.")] = None,
    suite: Annotated[str | None, typer.Option(help="Default: the format's name.")] = None,
    device: Annotated[str | None, typer.Option(help="The GPU's or CPU's model.")] = None,
    commit: Annotated[str | None, typer.Option(help="The commit that was measured.")] = None,
    date: Annotated[
        datetime | None,
        typer.Option(parser=moment, metavar="DATE", help="When, such as 2026-03-31T02:00."),
    ] = None,
    backend: Annotated[str | None, typer.Option(help="The backend, or the model's label.")] = None,
    unit: Annotated[str | None, typer.Option(help="Of a table's values, such as ms.")] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD=COLUMNS", help="Such as case=op,size. May be repeated."),
    ] = None,
    level: Annotated[int | None, typer.Option(min=1, help="The KernelBench level.")] = None,
    decimal: Annotated[
        Decimal | None, typer.Option(case_sensitive=False, help="A CSV's decimal mark.")
    ] = None,
    day_first: Annotated[
        bool | None, typer.Option("--day-first/--month-first", help="How a CSV spells 03/04/2026.")
    ] = None,
    bigger_is_better: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A unit, case or pattern of cases. May be repeated."),
    ] = None,
    smaller_is_better: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="The same, for smaller values.")
    ] = None,
    merge: Annotated[
        bool, typer.Option("--merge", help="Keep results from different setups together.")
    ] = False,
    config: ConfigOption = DEFAULT_CONFIG,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Load result files into the history. Options supply what a file lacks. Sends no alert."""
    from nightbench.config import optional_config
    from nightbench.home import encodable
    from nightbench.report.wording import plural
    from nightbench.warehouse.importing import Imported, Skipped, import_paths
    from nightbench.warehouse.parsing.source import BadFile, Options

    policy = optional_config(config, DEFAULT_CONFIG)
    options = Options(
        project=project or (policy.project if policy else None),
        suite=suite,
        device=device,
        commit=commit,
        date=date,
        backend=backend,
        level=level,
        decimal=decimal.value if decimal else None,
        day_first=day_first,
        bigger_is_better=tuple(bigger_is_better or ()),
        smaller_is_better=tuple(smaller_is_better or ()),
        merge=merge,
        unit=unit,
        columns=_columns(column or []),
    )
    if both := set(options.bigger_is_better) & set(options.smaller_is_better):
        raise NightbenchError(f"{min(both)!r} is given as both bigger and smaller is better")
    texts = (
        project,
        suite,
        device,
        commit,
        backend,
        unit,
        *(column or ()),
        *options.bigger_is_better,
        *options.smaller_is_better,
    )
    for text in filter(None, texts):
        if text != encodable(text):
            raise NightbenchError(f"the option {text!r} is not UTF-8")
    outcomes = import_paths(open_home(home), paths, options)
    for each in outcomes:
        if isinstance(each, Skipped):
            log.info(printable(f"{each.path}: skipped, as it is in no known format"))
        elif isinstance(each, BadFile):
            log.error(printable(f"nightbench: {each}"))
        elif each.results:
            summary = f"{each.path}: {each.format}, {plural(each.results, 'result')}, "
            log.info(printable("\n  ".join([f"{summary}{each.added:,} new", *each.notes])))
    imported = [each for each in outcomes if isinstance(each, Imported)]
    for found in sorted({found for each in imported for found in each.undirected}):
        name = shlex.quote(found or "*")
        log.warning(
            printable(
                f"Results in {found!r} are not judged, since their direction is unknown. Import "
                f"them again with --bigger-is-better {name} or --smaller-is-better {name}."
            )
        )
    if redirected := sum(each.redirected for each in imported):
        log.info("Changed the direction of %d series.", redirected)
    added = sum(each.added for each in imported)
    if added and policy:
        _follow_config(policy, open_home(home))
    print(f"Added {plural(added, 'result')}.")
    if any(isinstance(each, BadFile) for each in outcomes):
        raise typer.Exit(COULD_NOT_RUN)


def _columns(given: list[str]) -> tuple[tuple[str, str], ...]:
    """A field that is given twice gets the columns of both."""
    found: dict[str, str] = {}
    for each in given:
        field, _, columns = (part.strip() for part in each.partition("="))
        if not (field and columns):
            raise NightbenchError(f"--column {each}: write it as FIELD=COLUMNS, such as value=time")
        field = field.lower()
        found[field] = f"{found[field]},{columns}" if field in found else columns
    return tuple(sorted(found.items()))


def _follow_config(config: "Config", home: "Home") -> None:
    from nightbench.tasks.commands.history import follow_config

    try:
        follow_config(config, home)
    except NightbenchError as error:
        log.warning("The results are ordered by time until the next night: %s", error)

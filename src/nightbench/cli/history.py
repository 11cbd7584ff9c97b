"""Commands on the stored history."""

from pathlib import Path
from typing import Annotated

import typer

from nightbench.cli.options import (
    COULD_NOT_RUN,
    DEFAULT_HOME,
    Format,
    FormatOption,
    HomeOption,
    open_home,
)
from nightbench.cli.output import print_rows, printable
from nightbench.records import NightbenchError


def sql(
    query: Annotated[
        str, typer.Argument(help="DuckDB SQL. `FROM dictionary` lists what is there.")
    ],
    home: HomeOption = DEFAULT_HOME,
    style: FormatOption = Format.TABLE,
) -> None:
    """Query the history, read-only."""
    from nightbench.warehouse.queries.user_sql import ask

    table = ask(open_home(home), query)
    try:
        columns = [column.to_pylist() for column in table.columns]
    except OverflowError as error:
        raise NightbenchError(f"cannot print a value ({error}): cast it to VARCHAR") from None
    print_rows(table.column_names, zip(*columns, strict=True), style)


def export(
    file: Annotated[Path, typer.Argument(help="A name that ends in .parquet or .csv.")],
    query: Annotated[str | None, typer.Option(help="Default: every result.")] = None,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Write the history, or a query's rows, to Parquet or CSV."""
    from nightbench.report.wording import plural
    from nightbench.warehouse.queries import user_sql

    print(f"Wrote {plural(user_sql.export(open_home(home), file, query), 'row')} to {file}.")


def alias(
    old: Annotated[str, typer.Argument(help="The case's earlier name.")],
    new: Annotated[str | None, typer.Argument(help="Its name now. None removes the alias.")] = None,
    project: Annotated[str | None, typer.Option(help="Default: each that has the case.")] = None,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Carry a renamed case's history over to its new name."""
    from nightbench.tasks.commands.history import set_alias

    set_alias(open_home(home), old, new, project)
    print(
        printable(f"{old} now continues as {new}." if new else f"{old} has its own history again.")
    )


def rebuild(home: HomeOption = DEFAULT_HOME) -> None:
    """Restore the warehouse from the raw runs and imports. Incidents and aliases are kept."""
    from nightbench.report.wording import plural
    from nightbench.tasks.commands import history
    from nightbench.warehouse.loader import load_failures
    from nightbench.warehouse.store import reading

    print(f"Rebuilt the warehouse with {plural(history.rebuild(open_home(home)), 'result')}.")
    with reading(open_home(home)) as db:
        if load_failures(db):
            raise typer.Exit(COULD_NOT_RUN)

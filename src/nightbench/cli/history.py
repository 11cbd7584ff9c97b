"""Commands on the stored history."""

from typing import Annotated

import typer

from nightbench.cli.options import DEFAULT_HOME, Format, FormatOption, HomeOption
from nightbench.cli.output import print_rows


def sql(
    query: Annotated[str, typer.Argument(help="DuckDB SQL. Start with the view `results`.")],
    home: HomeOption = DEFAULT_HOME,
    style: FormatOption = Format.TABLE,
) -> None:
    """Query the history, read-only."""
    from nightbench.home import Home
    from nightbench.warehouse.queries import ask

    table = ask(Home(home), query)
    columns = (column.to_pylist() for column in table.columns)
    print_rows(table.column_names, zip(*columns, strict=True), style)

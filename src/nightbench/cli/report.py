"""The report."""

from pathlib import Path
from typing import Annotated

import typer

from nightbench.cli.options import DEFAULT_CONFIG, DEFAULT_HOME, ConfigOption, HomeOption, open_home
from nightbench.cli.output import printable
from nightbench.records import NightbenchError


def report(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: report/ in the home folder.")
    ] = None,
    run: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Instead print a run, a night or `latest` as Markdown."),
    ] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Write the history as a static site, and print the path of its first page."""
    from nightbench.config import optional_config
    from nightbench.report.site.build import run_as_markdown
    from nightbench.tasks.report import write_report

    policy = optional_config(config, DEFAULT_CONFIG)
    if run and out:
        raise NightbenchError("--run prints to stdout, and takes no --out")
    if run:
        print(printable(run_as_markdown(policy, open_home(home), run)).rstrip())
    else:
        print(write_report(policy, open_home(home), out))

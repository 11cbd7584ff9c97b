"""The command line. Commands import what they need when they run, so that --help is instant."""

import io
import signal
import sys
from typing import Annotated

import typer

from nightbench import __version__
from nightbench.cli import (
    demo,
    deployment,
    history,
    importing,
    incidents,
    kernelbench,
    measure,
    nights,
    report,
    start,
    verdicts,
)
from nightbench.cli.options import COULD_NOT_RUN
from nightbench.records import NightbenchError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    demo.demo,
    start.init,
    deployment.doctor,
    nights.run,
    nights.backfill,
    report.report,
    verdicts.compare,
    verdicts.explain,
    verdicts.bisect,
    verdicts.replay,
    measure.measure,
    kernelbench.kernelbench,
    kernelbench.scores,
    kernelbench.export_evals,
    importing.import_,
    history.sql,
    history.export,
    history.alias,
    history.rebuild,
    nights.watchdog,
    deployment.up,
    deployment.worker,
    deployment.pools,
):
    app.command(command.__name__.removesuffix("_").replace("_", "-"))(command)
app.add_typer(incidents.app, name="incidents")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"nightbench {__version__}")
        raise typer.Exit


@app.callback()
def _nightbench(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    """Track GPU code for regressions, night after night.

    Exit status: 0 clean, 1 findings, 2 bad input or could not run, 3 an inconclusive comparison.
    """


def main() -> None:
    import logging
    import traceback

    from nightbench.cli.output import StderrHandler
    from nightbench.startup import collect_garbage_less

    collect_garbage_less()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # cron's locale cannot spell µs
    logger = logging.getLogger("nightbench")
    logger.handlers, logger.propagate = [StderrHandler()], False
    logger.setLevel(logging.INFO)
    logging.getLogger("nightbench.output").setLevel(logging.WARNING)  # it is in each run's folder
    # Unwind as Ctrl-C does, so that no child process or container is left behind.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) == signal.SIG_DFL:
            signal.signal(ending, signal.default_int_handler)
    try:
        app(prog_name="nightbench")
    except (NightbenchError, OSError) as error:
        print(f"nightbench: {error}", file=sys.stderr)
        sys.exit(COULD_NOT_RUN)
    except Exception:  # Python's own status for this, 1, would read as "findings"
        traceback.print_exc()
        sys.exit(COULD_NOT_RUN)

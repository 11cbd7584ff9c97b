"""Commands that schedule nights, and that look after the machines."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from nightbench.cli.nights import load_for_nights
from nightbench.cli.options import (
    DEFAULT_CONFIG,
    DEFAULT_HOME,
    FINDINGS,
    ConfigOption,
    Format,
    FormatOption,
    HomeOption,
)
from nightbench.cli.output import print_rows, printable

HostOption = Annotated[
    str | None,
    typer.Option(envvar="NIGHTBENCH_HOST", help="This GPU host's name. Omit it on the hub."),
]


def up(
    port: Annotated[
        int, typer.Option(min=1, max=65535, help="The web UI's port, on localhost.")
    ] = 8080,
    also: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A further project's config. Its history is beside it."),
    ] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Schedule the nights on this machine, under an embedded Airflow, until Ctrl-C."""
    from nightbench.deploy.embedded import EmbeddedAirflow
    from nightbench.deploy.serving import serve
    from nightbench.home import Home

    airflow = EmbeddedAirflow(config, Home(home), tuple(also or ()))
    projects = [(load_for_nights(path, folder), folder) for path, folder in airflow.projects]

    def ready(address: str, passwords: Path) -> None:
        print(f"Airflow is up at {address}. The user is admin, and the password is in {passwords}")
        for policy, folder in projects:
            name, schedule = policy.project, policy.schedule
            print(f"Nights of {name} run at `{schedule.cron}`, {schedule.timezone}.")
            print(f"  Its report is at {address}/nightbench/{name}/")
            if not policy.alerts.smtp_host:
                print(f"  No smtp_host is set, so its emails stay in {folder.outbox}")
        print("Ctrl-C stops.", flush=True)

    typer.echo("Starting Airflow", err=True)
    with suppress(KeyboardInterrupt):
        serve(airflow, port, ready)


def worker(host: HostOption = None, config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Start a fleet's Celery worker, for one host's GPUs or for the hub's own tasks."""
    import os

    from nightbench.deploy.serving import celery_worker

    command = celery_worker(config, host)
    os.execve(command[0], command, {**os.environ, "NIGHTBENCH_CONFIG": str(config.absolute())})


def doctor(
    host: HostOption = None,
    style: FormatOption = Format.TABLE,
    config: ConfigOption = DEFAULT_CONFIG,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Check git, the container engine, GPUs, storage, mail and Airflow. Exits 1 on a problem."""
    from nightbench.config import optional_config
    from nightbench.deploy.doctor import examine
    from nightbench.home import Home

    found = []
    for each in examine(optional_config(config, DEFAULT_CONFIG), Home(home), host):
        found.append(each)
        if style == Format.TABLE:
            fix = f"\n{'':9}To fix: {each.mend}" if each.mend else ""
            print(printable(f"{each.state:9}{each.check}: {each.detail}{fix}"), flush=True)
    if style != Format.TABLE:
        print_rows(list(vars(found[0])), (list(vars(each).values()) for each in found), style)
    raise typer.Exit(FINDINGS if any(each.state == "problem" for each in found) else 0)


def pools(config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Print the workers' pools, for `airflow pools import`."""
    import json

    from nightbench.config import load_config
    from nightbench.deploy import embedded

    print(json.dumps(embedded.pools(load_config(config)), indent=1))

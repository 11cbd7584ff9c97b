"""Listing incidents, and changing their state."""

import getpass
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from nightbench.cli.options import (
    DEFAULT_HOME,
    Format,
    FormatOption,
    HomeOption,
    Style,
    StyleOption,
    moment,
    open_home,
)
from nightbench.cli.output import print_json, print_rows, printable

app = typer.Typer(rich_markup_mode=None)

Id = Annotated[str, typer.Argument(metavar="ID", help="The incident's id, or the start of it.")]
Reason = Annotated[str, typer.Option(help="Why, for whoever reads it later.")]


@app.callback(invoke_without_command=True)
def incidents(
    context: typer.Context,
    only_open: Annotated[bool, typer.Option("--open", help="Only open or acknowledged.")] = False,
    home: HomeOption = DEFAULT_HOME,
    style: FormatOption = Format.TABLE,
) -> None:
    """List incidents, newest first, or change one."""
    from nightbench.report.wording import headline
    from nightbench.warehouse.state import read_incidents

    if context.invoked_subcommand:
        given = {"home": home} | ({"style": Style.JSON} if style == Format.JSON else {})
        context.default_map = {context.invoked_subcommand: given}
        return
    columns = ["id", "kind", "state", "first_bad_commit", "culprit_commit", "summary", "project"]
    columns += ["opened_at", "muted_until", "reason", "ref"]
    rows = []
    for each in reversed(read_incidents(open_home(home))):
        if each.is_active or not only_open:
            commits = [commit and commit.sha for commit in (each.first_bad, each.culprit)]
            opened = each.opened_at.replace(microsecond=0)
            rest = [headline(each), each.project, opened, each.muted_until, each.reason, each.ref]
            rows.append([each.id, str(each.kind), str(each.state), *commits, *rest])
    if not rows and not open_home(home).warehouse.exists():
        typer.echo(f"There is no history in {open_home(home).root}.", err=True)
    print_rows(columns, rows, style)


@app.command()
def show(incident: Id, style: StyleOption = Style.TEXT, home: HomeOption = DEFAULT_HOME) -> None:
    """Print an incident, with every series and each commit that bisection tried."""
    from nightbench.report.email import as_text
    from nightbench.report.json_output.incidents import Incident
    from nightbench.report.wording import short, worst_first
    from nightbench.tasks.commands.triage import find

    found = find(open_home(home), incident)
    if style == Style.JSON:
        print_json(Incident.of(found))
        return
    lines = [as_text(None, found, len(found.findings)), f"  State: {found.state}"]
    lines += [f"  Triaged by {found.triaged_by}"] if found.triaged_by else []
    if bisection := worst_first(found.findings)[0].bisection:
        lines += [f"  Tried {short(p.commit.sha)}: {p.verdict}" for p in bisection.probes]
    print(printable("\n".join(lines)))


@app.command()
def patch(incident: Id, home: HomeOption = DEFAULT_HOME) -> None:
    """Print the patch that undoes an incident's guilty lines, for `git apply`."""
    from nightbench.records import NightbenchError
    from nightbench.report.explanation import leading_patch
    from nightbench.tasks.commands.triage import find

    found = find(open_home(home), incident)
    if not (text := leading_patch(found)):
        raise NightbenchError(f"incident {found.id} has no patch that was measured to end it")
    typer.echo(text.encode(), nl=False)


@app.command()
def ack(incident: Id, reason: Reason = "", home: HomeOption = DEFAULT_HOME) -> None:
    """Acknowledge an incident. It stays active, so `run` still exits 1."""
    _set(home, incident, "acknowledged", reason)


@app.command()
def mute(
    incident: Id,
    until: Annotated[datetime, typer.Option(parser=moment, metavar="DATE", help="When it ends.")],
    reason: Reason,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Mute an incident until a date. If it has not recovered by then, it is emailed again."""
    _set(home, incident, "muted", reason, until)


@app.command()
def accept(incident: Id, reason: Reason = "", home: HomeOption = DEFAULT_HOME) -> None:
    """Accept an incident's change as the new baseline."""
    _set(home, incident, "accepted", reason)


@app.command()
def reopen(incident: Id, home: HomeOption = DEFAULT_HOME) -> None:
    """Undo ack, mute or accept."""
    _set(home, incident, "open", "")


def _set(home: Path, incident: str, state: str, reason: str, until: datetime | None = None) -> None:
    from nightbench.records.incidents import State
    from nightbench.tasks.commands.triage import set_state

    changed = set_state(open_home(home), incident, State(state), reason, until, _user())
    print(f"Incident {changed.id} is {state}.")


def _user() -> str:
    with suppress(KeyError, OSError):  # a container's user may have no name
        return getpass.getuser()
    return ""

"""Commands that measure commits."""

from typing import TYPE_CHECKING, Annotated

import typer

from nightbench.cli.options import DEFAULT_CONFIG, DEFAULT_HOME, FINDINGS, ConfigOption, HomeOption
from nightbench.cli.output import printable, progress_bar

if TYPE_CHECKING:
    from nightbench.records.findings import Outcome

SHOWN_FINDINGS = 5


def run(
    ref: Annotated[str | None, typer.Option(help="Measure this branch, tag or SHA.")] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Run one night on this machine, without Airflow."""
    from nightbench.config import load_config
    from nightbench.home import Home
    from nightbench.tasks.judge import judge
    from nightbench.tasks.night import measure_night
    from nightbench.tasks.notify import notify
    from nightbench.tasks.outbox import MailServer

    policy, folder = load_config(config), Home(home)
    night = measure_night(policy, folder, ref, progress_bar)
    outcome = judge(policy, folder, night)
    print_outcome(outcome)
    if email := notify(policy, folder, night.night_id, MailServer.of(policy.alerts)):
        print(f"Email: {email}")
    raise typer.Exit(FINDINGS if outcome.incidents else 0)


def print_outcome(outcome: "Outcome") -> None:
    from nightbench.report import wording as say

    print("Results: " + ", ".join(f"{n} {status}" for status, n in outcome.counts.items()))
    for incident in say.by_urgency(outcome.incidents):
        lines = [f"\n{say.headline(incident)}  [{incident.id}]"]
        if commit := incident.first_bad:
            lines.append(f"  {say.short(commit.sha)} {commit.subject} ({commit.author})")
        for finding in say.worst_first(incident.findings)[:SHOWN_FINDINGS]:
            unit = finding.series.unit
            moved = f"{say.quantity(finding.before, unit)} -> {say.quantity(finding.after, unit)}"
            told = finding.detail.replace("\n", "\n      ") or moved
            lines.append(f"  - {say.label(finding.series)}: {told}")
        print(printable("\n".join(lines)))
    if not outcome.incidents:
        print("No findings.")

"""The commands that run the pipeline without Airflow, and the watchdog."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nightbench.cli.options import (
    DEFAULT_CONFIG,
    DEFAULT_HOME,
    FINDINGS,
    ConfigOption,
    HomeOption,
    Style,
    StyleOption,
    open_home,
)
from nightbench.cli.output import print_json, printable, progress_bar
from nightbench.records import NightbenchError

if TYPE_CHECKING:
    from nightbench.config import Config
    from nightbench.home import Home
    from nightbench.records.incidents import Outcome
    from nightbench.records.runs import Night
    from nightbench.tasks.pipeline import LocalDriver, Stage

log = logging.getLogger(__name__)

Show = Callable[["LocalDriver"], None]
ReportOption = Annotated[bool, typer.Option(help="Write the report afterwards.")]


def run(
    ref: Annotated[str | None, typer.Option(help="Measure this branch, tag or SHA.")] = None,
    report: ReportOption = True,
    style: StyleOption = Style.TEXT,
    config: ConfigOption = DEFAULT_CONFIG,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Run one night on this machine, without Airflow, and then each listed branch that is due."""
    from nightbench.home import Home
    from nightbench.tasks.commands.prune import prune
    from nightbench.tasks.delivery.failures import Activity, alerting
    from nightbench.tasks.delivery.outbox import Channels
    from nightbench.tasks.execution.gpu_lock import require_no_hosts
    from nightbench.warehouse.upgrade import upgrade

    folder = Home(home)
    policy = load_for_nights(config, folder)
    channels = Channels.of(policy.alerts)
    scheduled = ref is None and _unattended()
    with _showing(style) as show:
        # The notify stage emails an aborted night. This alerts on the errors that it cannot cover.
        with alerting(policy, folder, channels, Activity.NIGHT) if scheduled else nullcontext():
            # Imported here, since an upgrade may have broken a library that it needs.
            from nightbench.tasks.pipeline import LocalDriver, Stage

            require_no_hosts(policy)
            prune(policy.retention, folder)  # first, since a full disk may be what stops the night
            upgrade(folder)
            driver = LocalDriver(policy, folder, progress_bar, ref)
            stages = [stage for stage in Stage if report or stage != Stage.REPORT]
            error = driver.run_night(stages)
            show(driver)
            if error and not driver.failure_was_emailed:
                raise error
        if ref is None and driver.night and driver.outcome:
            _run_branches(policy, folder, driver.night, stages, show)
    if error:
        raise error
    raise typer.Exit(FINDINGS if driver.outcome and driver.outcome.incidents else 0)


def _run_branches(
    config: "Config", home: "Home", tracked: "Night", stages: list["Stage"], show: Show
) -> None:
    """Each sends its own email. None changes the exit status, which is the tracked branch's."""
    from nightbench.tasks.commands.branches import due_branches
    from nightbench.tasks.pipeline import LocalDriver

    try:
        due = due_branches(config, home, tracked)
    except NightbenchError as cause:
        log.error("No further branch is measured: %s", cause)
        return
    for name, ref in due.items():
        log.info("Measuring the branch %s", name)
        driver = LocalDriver(config, home, progress_bar, ref)
        if error := driver.run_night(stages):
            log.error("The night of the branch %s failed: %s", name, error)
        show(driver)


def load_for_nights(config: Path, home: "Home") -> "Config":
    from nightbench.tasks.delivery.failures import load_or_alert
    from nightbench.tasks.delivery.last_config import load_and_remember

    return load_or_alert(config, home) if _unattended() else load_and_remember(config, home)


def _unattended() -> bool:
    """Whether nobody is at a terminal to read an error, as under cron."""
    return not sys.stderr.isatty()


def backfill(
    span: Annotated[str, typer.Argument(metavar="A..B", help="The commits after A, up to B.")],
    every: Annotated[int, typer.Option(min=1, metavar="N", help="Only every Nth commit.")] = 1,
    report: ReportOption = True,
    style: StyleOption = Style.TEXT,
    config: ConfigOption = DEFAULT_CONFIG,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Measure past commits, and print what changed among them. The next night alerts."""
    from nightbench.config import load_config
    from nightbench.report.wording import short
    from nightbench.tasks.commands.backfill import plan_backfill
    from nightbench.tasks.execution.gpu_lock import require_one_machine
    from nightbench.tasks.execution.stage_times import load_stage_times
    from nightbench.tasks.pin import new_night_id
    from nightbench.tasks.pipeline import LocalDriver, Stage, run_suites

    policy, folder = load_config(config), open_home(home)
    require_one_machine(policy)
    nights = plan_backfill(policy, folder, new_night_id(), span, every)
    for n, night in enumerate(nights, 1):
        log.info("Commit %d of %d: %s", n, len(nights), short(night.commit_sha))
        run_suites(policy, folder, night, progress_bar)
    driver = LocalDriver.resume(policy, folder, nights[-1])
    error = driver.run_night(Stage.LOAD.through(Stage.REPORT if report else Stage.CONCLUDE))
    load_stage_times(folder, [night.night_id for night in nights])
    with _showing(style) as show:
        show(driver)
    if error:
        raise error
    raise typer.Exit(FINDINGS if driver.outcome and driver.outcome.incidents else 0)


def watchdog(
    style: StyleOption = Style.TEXT,
    config: ConfigOption = DEFAULT_CONFIG,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Send an email if a night is overdue, and retry unsent alerts. Run it from cron."""
    from datetime import UTC, datetime

    from nightbench.home import Home
    from nightbench.report.json_output.incidents import Watched
    from nightbench.report.wording import headline
    from nightbench.tasks.commands.watchdog import watch
    from nightbench.tasks.delivery.failures import load_or_alert
    from nightbench.tasks.delivery.outbox import Channels

    policy = load_or_alert(config, Home(home))
    incident = watch(policy, Home(home), Channels.of(policy.alerts), datetime.now(UTC))
    if style == Style.JSON:
        print_json(Watched.of(incident))
    else:
        print(headline(incident) if incident else "No night is overdue.")
    raise typer.Exit(FINDINGS if incident and incident.is_active else 0)


@contextmanager
def _showing(style: Style) -> Iterator[Show]:
    """Text is printed as each night ends. JSON is one value, which is printed last."""
    if style == Style.TEXT:
        yield _print_night
        return
    drivers: list[LocalDriver] = []
    try:
        yield drivers.append
    finally:
        if drivers:
            _print_json(drivers)


def _print_json(drivers: list["LocalDriver"]) -> None:
    from nightbench.report.json_output.nights import Night, Nights
    from nightbench.tasks.pipeline import cause_of

    nights = []
    for it in drivers:
        errors = {task: cause_of(error) for task, error in it.errors.items()}
        nights.append(
            Night.of(it.home, it.night_id, it.night, it.outcome, errors, it.report, it.email)
        )
    print_json(Nights(nights=nights))


def _print_night(driver: "LocalDriver") -> None:
    from nightbench.tasks.measure import run_notes

    if driver.night and driver.night.branch:
        print(printable(f"\nBranch {driver.night.branch}"))
    if driver.outcome:
        print_outcome(driver.config, driver.outcome)
        for note in run_notes(driver.home, driver.night_id):
            print(printable(note))
    if driver.report:
        print(f"Report: {driver.report}")
    if driver.email:
        print(f"Email: {driver.email}")


def print_outcome(config: "Config", outcome: "Outcome") -> None:
    from nightbench.report import wording as say
    from nightbench.report.email import MAX_FINDINGS, as_text

    print(f"Results: {say.totals(outcome)}")
    for incident in say.by_urgency(outcome.incidents):
        print("\n" + printable(as_text(config, incident)))
    for incident in outcome.in_range:
        print(printable(f"{say.in_hindsight(incident)}  [{incident.id}]"))
    for incident in outcome.good_news:
        if incident not in outcome.in_range:
            print(printable(f"Good news: {say.headline(incident)}  [{incident.id}]"))
    unsettled = say.unsettled(outcome)
    for line in say.at_most([f"Unsettled: {each}" for each in unsettled], MAX_FINDINGS):
        print(printable(line))
    if not (outcome.incidents or outcome.in_range):
        print("No confirmed findings." if unsettled else "No findings.")

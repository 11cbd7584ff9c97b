"""The commands that run the pipeline without Airflow, and the watchdog."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from nightbench.cli.options import (
    DEFAULT_CONFIG,
    DEFAULT_HOME,
    FINDINGS,
    INCONCLUSIVE,
    INTERRUPTED,
    CaseOption,
    ConfigOption,
    DryRunOption,
    HomeOption,
    Style,
    StyleOption,
    SuiteOption,
    budget_option,
    open_home,
)
from nightbench.cli.output import print_json, print_preview, printable, showing_progress
from nightbench.records import NightbenchError

if TYPE_CHECKING:
    from nightbench.config import Config
    from nightbench.home import Home
    from nightbench.records.incidents import Outcome
    from nightbench.records.plans import Selection
    from nightbench.records.runs import Night
    from nightbench.tasks.pipeline import LocalDriver, Stage

log = logging.getLogger(__name__)

Show = Callable[["LocalDriver"], None]
ReportOption = Annotated[bool, typer.Option(help="Write the report afterwards.")]


def run(
    ref: Annotated[str | None, typer.Option(help="Measure this branch, tag or SHA.")] = None,
    suite: SuiteOption = None,
    case: CaseOption = None,
    budget: Annotated[
        float | None, budget_option("The time for measuring on each worker. Default: the config's.")
    ] = None,
    dry_run: DryRunOption = False,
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
    from nightbench.tasks.planning.survey import require_suites
    from nightbench.warehouse.upgrade import upgrade

    folder, selection = Home(home), _selection(suite, case, budget)
    if dry_run:
        from nightbench.config import load_config
        from nightbench.tasks.commands.preview import of_a_night

        preview = of_a_night(load_config(config), open_home(home), ref, selection)
        print_preview(preview, style == Style.JSON)
        return
    policy = load_for_nights(config, folder)
    channels = Channels.of(policy.alerts)
    is_narrowed = bool(ref or suite or case)
    scheduled = not is_narrowed and _unattended()
    require_suites(policy, selection.suites)
    with _showing(style) as show:
        # The notify stage emails an aborted night. This alerts on the errors that it cannot cover.
        with alerting(policy, folder, channels, Activity.NIGHT) if scheduled else nullcontext():
            # Imported here, since an upgrade may have broken a library that it needs.
            from nightbench.tasks.pipeline import LocalDriver, Stage

            require_no_hosts(policy)
            prune(policy.retention, folder)  # first, since a full disk may be what stops the night
            upgrade(folder)
            driver = LocalDriver(policy, folder, ref, selection)
            stages = [stage for stage in Stage if report or stage != Stage.REPORT]
            with showing_progress():
                error = driver.run_night(stages)
            show(driver)
            if error and not driver.failure_was_emailed:
                raise error
        if not (is_narrowed or driver.interrupted) and driver.night and driver.outcome:
            _run_branches(policy, folder, driver.night, selection, stages, show)
    if case and driver.outcome and not (error or driver.outcome.counts or driver.interrupted):
        error = NightbenchError(f"no case matches {', '.join(case)}")
    _exit(driver, error)


def _selection(
    suites: list[str] | None, cases: list[str] | None, budget: float | None
) -> "Selection":
    from nightbench.records.plans import Selection

    if "" in (*(suites or ()), *(cases or ())):  # as a script's unset variable is
        raise NightbenchError("the name of a suite or a case is empty")
    return Selection(suites=tuple(suites or ()), cases=tuple(cases or ()), budget_s=budget)


def _exit(driver: "LocalDriver", error: Exception | None, otherwise: int = 0) -> NoReturn:
    if error:
        raise error
    if driver.interrupted:
        raise typer.Exit(INTERRUPTED)
    raise typer.Exit(FINDINGS if driver.outcome and driver.outcome.incidents else otherwise)


def _run_branches(
    config: "Config",
    home: "Home",
    tracked: "Night",
    selection: "Selection",
    stages: list["Stage"],
    show: Show,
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
        driver = LocalDriver(config, home, ref, selection)
        with showing_progress():
            if error := driver.run_night(stages):
                log.error("The night of the branch %s failed: %s", name, error)
        show(driver)
        if driver.interrupted:
            raise typer.Exit(INTERRUPTED)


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
    suite: SuiteOption = None,
    case: CaseOption = None,
    budget: Annotated[
        float | None, budget_option("The time for all of it, reruns too. Default: no limit.")
    ] = None,
    dry_run: DryRunOption = False,
    report: ReportOption = True,
    style: StyleOption = Style.TEXT,
    config: ConfigOption = DEFAULT_CONFIG,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Measure past commits, and print what changed among them. The next night alerts."""
    from nightbench.config import load_config
    from nightbench.report.wording import headline
    from nightbench.tasks.commands.backfill import Backfill
    from nightbench.tasks.commands.preview import of_a_backfill
    from nightbench.tasks.execution.gpu_lock import require_one_machine

    policy, folder, selection = (
        load_config(config),
        open_home(home),
        _selection(suite, case, budget),
    )
    if dry_run:
        print_preview(of_a_backfill(policy, folder, span, every, selection), style == Style.JSON)
        return
    require_one_machine(policy)
    announced = set[str]()

    def announce(so_far: "Outcome") -> None:
        """The rest may take hours."""
        for each in (i for i in so_far.incidents if i.culprit and i.id not in announced):
            announced.add(each.id)
            log.warning(
                "Found: %s. For more: nightbench incidents show %s", headline(each), each.id
            )

    with showing_progress(budget):
        rounds = Backfill(policy, folder, span, every, selection)
        driver, error = rounds.run(report, announce)
    with _showing(style) as show:
        show(driver)
    _exit(driver, error, 0 if rounds.has_compared else INCONCLUSIVE)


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
    from nightbench.records.plans import Omission
    from nightbench.report import omissions, tally
    from nightbench.report import wording as say
    from nightbench.report.email import MAX_FINDINGS, as_text

    print(f"Results: {tally.totals(outcome)}")
    for incident in say.by_urgency(outcome.incidents):
        print("\n" + printable(as_text(config, incident)))
    for incident in outcome.in_range:
        print(printable(f"{say.in_hindsight(incident)}  [{incident.id}]"))
    for incident in outcome.good_news:
        if incident not in outcome.in_range:
            print(printable(f"Good news: {say.headline(incident)}  [{incident.id}]"))
    for line in say.at_most(tally.dropped_tests(outcome), MAX_FINDINGS):
        print(printable(line))
    unsettled = tally.unsettled(outcome)
    for line in say.at_most([f"Unsettled: {each}" for each in unsettled], MAX_FINDINGS):
        print(printable(line))
    if not (outcome.incidents or outcome.in_range):
        scope = " in what was measured" if outcome.left_out else ""
        print(f"No confirmed findings{scope}." if unsettled else f"No findings{scope}.")
    for line in omissions.lines(outcome.left_out):
        print(printable(line))
    if any(each.why in (Omission.BUDGET, Omission.INTERRUPTION) for each in outcome.left_out):
        print("The same command goes on with what was left out.")

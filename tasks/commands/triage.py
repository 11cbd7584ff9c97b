"""Triage: changing the state of an incident, and bisecting it on request."""

import time
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime

from nightbench.config import Config
from nightbench.home import Home
from nightbench.records import NightbenchError
from nightbench.records.findings import Finding
from nightbench.records.incidents import Incident, State
from nightbench.tasks.execution.branches import Branches
from nightbench.tasks.execution.mirror import Mirror
from nightbench.tasks.report import show_triage
from nightbench.warehouse import state
from nightbench.warehouse.store import writing


def find(home: Home, incident_id: str) -> Incident:
    """The incident whose id starts with `incident_id`."""
    found = [each for each in state.read_incidents(home) if each.id.startswith(incident_id)]
    if len(found) != 1:
        count = "more than one" if found else "no"
        raise NightbenchError(f"{incident_id!r} names {count} incident: see `nightbench incidents`")
    return found[0]


def change(home: Home, incident_id: str, edit: Callable[[Incident], Incident]) -> Incident:
    find(home, incident_id)  # fail before `writing` creates a warehouse in the wrong folder
    with writing(home) as db:
        edited = edit(find(home, incident_id))
        others = state.read_incidents(home)
        state.write_incidents(db, home, [edited if e.id == edited.id else e for e in others])
    show_triage(home, edited.id)
    return edited


def set_state(
    home: Home,
    incident_id: str,
    to: State,
    reason: str = "",
    until: datetime | None = None,
    by: str = "",
) -> Incident:
    if to == State.MUTED and not (until and reason.strip()):
        raise NightbenchError("a mute needs a date and a reason")
    if until and until <= datetime.now(UTC):
        raise NightbenchError(f"{until:%Y-%m-%d %H:%M} has passed: mute until a later date")

    def edit(incident: Incident) -> Incident:
        if incident.state == State.RESOLVED and to != State.MUTED:
            raise NightbenchError(f"incident {incident.id} is resolved: its series have recovered")
        # Muting a resolved one suppresses the alert if it recurs.
        new = State.RESOLVED if incident.state == State.RESOLVED else to
        return replace(
            incident, state=new, reason=reason, triaged_by=by, muted_until=until, told=State.OPEN
        )

    return change(home, incident_id, edit)


def investigate(
    config: Config, home: Home, incident_id: str, budget_s: float
) -> tuple[Incident, list[Finding]]:
    """Measure an incident's findings again, and bisect and explain what that confirms.

    Returns the incident, which keeps what it knew unless this has shown more, and the findings as
    this attempt alone left them.
    """
    from nightbench.checks.incidents.conclusion import after_a_retry
    from nightbench.checks.investigation.planner import afresh, has_work
    from nightbench.tasks.execution.lab import planner_on
    from nightbench.tasks.execution.suite_runner import SuiteRunner
    from nightbench.tasks.explain import explained
    from nightbench.tasks.load import place_commits
    from nightbench.tasks.pin import temporary_night

    incident, done = find(home, incident_id), []
    again = list(filter(has_work, map(afresh, incident.findings)))
    with temporary_night(config, home, ref=_branch_of(config, home, incident)) as night:
        for worker in config.workers:
            runner = SuiteRunner(config, home, night, worker)
            ours = [each for each in again if each.worker == worker]
            deadline = time.monotonic() + budget_s
            confirmed = planner_on(runner, ours, budget_s).confirm()
            time_left = deadline - time.monotonic()
            done += explained(runner, planner_on(runner, confirmed, time_left).bisect())
    if not any(each.rerun or each.investigation.package_search for each in done):
        raise NightbenchError(
            f"incident {incident.id} cannot be bisected: that takes a slowdown or a failure, "
            "between two commits of the config's repository"
        )
    with writing(home) as db:
        stored = state.read_incidents(home), state.read_backlog(home, night.project)
        incidents, backlog = after_a_retry(incident, done, *stored, night)
        state.write_backlog(home, night.project, backlog)
        state.write_incidents(db, home, incidents)
        if night.branch_tip and any(each.culprit for each in done):
            place_commits(db, config, home, night.branch_tip)
    show_triage(home, incident.id)
    return find(home, incident.id), done


def _branch_of(config: Config, home: Home, incident: Incident) -> str | None:
    """The ref of its branch, if that still exists, since it may run benchmarks of its own."""
    if not incident.ref:
        return None
    (mirror := Mirror.of(config, home)).update()
    tip = Branches(mirror).tips.get(incident.ref)
    return tip.ref if tip else None

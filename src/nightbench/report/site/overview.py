"""The first page: for each project, the verdict, and then what else needs a look."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from nightbench.records.incidents import Incident, Outcome, State
from nightbench.records.results import Status
from nightbench.records.runs import Night, Run
from nightbench.report import wording as say
from nightbench.report.site.environments import environment_of, in_order
from nightbench.report.site.pages import Site
from nightbench.report.site.trends import Move, Shift
from nightbench.warehouse.queries.runs import Listed, Row

MAX_MOVES = 10
MAX_INCIDENTS = 20
MAX_SHIFTS = 50
# A suite whose last run is this much older than the project's latest is left out of the moves.
RECENT = timedelta(days=7)
FAILURES = {Status.INCORRECT, Status.ERROR, Status.MISSING}


@dataclass(frozen=True, kw_only=True)
class LastNight:
    night_id: str
    night: Night | None  # None if it was aborted before its commits were pinned
    outcome: Outcome | None
    problems: Mapping[str, str]
    # When the next one should have ended, if nights are scheduled.
    overdue_at: datetime | None

    @property
    def state(self) -> str:
        if not self.outcome:
            return "was aborted" if self.problems else "has not ended"
        if not self.is_whole:
            return "was incomplete"
        return "measured a part of the suites" if self.outcome.left_out else "ran in full"

    @property
    def is_whole(self) -> bool:
        return bool(self.outcome and not self.outcome.failed_suites and not self.problems)


@dataclass(frozen=True)
class Section:
    """A project's part of the page, apart from its verdict."""

    project: str
    last: LastNight | None
    details: str  # HTML


@dataclass(frozen=True)
class Verdict:
    tone: str
    text: str
    incidents: Sequence[Incident]  # the active ones
    muted: int
    elsewhere: Sequence[Incident]  # the active ones of other branches, which leave the tone alone


@dataclass(frozen=True)
class Coverage:
    """Of one environment."""

    environment: str
    rows: Sequence[Row]
    lacking: Collection[str]  # suites that last night owes

    @property
    def counts(self) -> Counter[str]:
        return sum((Counter(dict(row["counts"])) for row in self.rows), Counter[str]())

    @property
    def needs_a_look(self) -> bool:
        return bool(self.lacking or self.counts.keys() & FAILURES)


@dataclass(frozen=True)
class Freshness:
    worker: str
    latest: Run | None  # of those that came back
    lacking: list[str]  # suites that it owes last night


def write_overview(site: Site, sections: Sequence[Section], incidents: Sequence[Incident]) -> None:
    verdicts = {
        each.project: _verdict(each.last, [i for i in incidents if i.project == each.project])
        for each in sections
    }
    context = {"sections": sections, "verdicts": verdicts, "max_incidents": MAX_INCIDENTS}
    site.page("index.html", "overview.html", **context)


def _verdict(last: LastNight | None, incidents: Sequence[Incident]) -> Verdict:
    """It is green only if last night was whole, and nothing is known to be wrong."""
    # Until the tracked branch has had a night, the last one may be another ref's.
    refs = (None, last.outcome.ref if last and last.outcome else None)
    urgent = say.by_urgency(each for each in incidents if each.is_active)
    active = [each for each in urgent if each.ref in refs]
    muted = sum(each.state == State.MUTED and each.ref in refs for each in incidents)
    if active:
        kinds = Counter(map(say.noun, active))
        tone, text = "bad", ", ".join(say.plural(count, noun) for noun, count in kinds.items())
    elif not last:
        tone, text = "quiet", "No night has run yet"
    elif not (last.outcome and last.is_whole):
        tone, text = "bad" if last.outcome or last.problems else "warn", f"Last night {last.state}"
    elif muted or last.outcome.counts.keys() & FAILURES:
        tone, text = "warn", "No new regression"
    else:
        tone, text = "good", "No regression" + " in what was measured" * bool(last.outcome.left_out)
    return Verdict(tone, text, active, muted, [each for each in urgent if each.ref not in refs])


def sections_of(
    site: Site,
    listed: Sequence[Listed],
    nights: Mapping[str, LastNight],
    incidents: Sequence[Incident],
    moves: Iterable[Move],
    shifts: Iterable[Shift],
    coverage: Sequence[Row],
) -> list[Section]:
    moves = sorted(moves, key=lambda move: -move.change.extent)
    age = {each.run.run_id: n for n, each in enumerate(listed)}
    shifts = sorted(shifts, key=lambda shift: age[shift.listed.run.run_id])
    sections = []
    for project in dict.fromkeys([*nights, *(each.run.project for each in listed)]):
        ours, last = [each for each in listed if each.run.project == project], nights.get(project)
        active = say.by_urgency(i for i in incidents if i.project == project and i.is_active)
        workers = _freshness([each.run for each in ours], last)
        recent = [m for m in moves if m.listed.run.project == project and _is_recent(m, ours[0])]
        details = site.render(
            "index.html",
            "overview_details.html",
            project=project,
            last=last,
            incident_of={f.series: each for each in active if not each.ref for f in each.findings},
            moves=recent[:MAX_MOVES],
            shifts=[shift for shift in shifts if shift.listed.run.project == project][:MAX_MOVES],
            coverage=_by_environment([r for r in coverage if r["project"] == project], workers),
            workers=workers,
            max_shifts=MAX_SHIFTS,
        )
        sections.append(Section(project, last, details))
    return sections


def _by_environment(rows: Sequence[Row], workers: Sequence[Freshness]) -> list[Coverage]:
    lacking = {suite for each in workers for suite in each.lacking}
    return [
        Coverage(
            name,
            [row for row in rows if environment_of(row["suite"]) == name],
            {suite for suite in lacking if environment_of(suite) == name},
        )
        for name in in_order(map(environment_of, [*(row["suite"] for row in rows), *lacking]))
    ]


def _is_recent(move: Move, newest: Listed) -> bool:
    then, now = move.listed.run.measured_at, newest.run.measured_at
    return not (then and now) or now - then <= RECENT


def _freshness(runs: Sequence[Run], last: LastNight | None) -> list[Freshness]:
    """`runs` come newest first."""
    if not (last and last.night):
        return []
    back = [run for run in runs if not run.failure.startswith(Status.MISSING)]
    latest = {run.worker: run for run in reversed(back)}
    whole = {run.run_id for run in back if not run.failure}
    owed: dict[str, list[str]] = {}
    for worker, suite in last.night.assignments:
        owed.setdefault(worker, []).extend(
            [suite] * (last.night.run_id(worker, suite) not in whole)
        )
    return [Freshness(worker, latest.get(worker), suites) for worker, suites in owed.items()]

"""The whole site, from the warehouse."""

import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path

from nightbench.config import Config
from nightbench.home import Home
from nightbench.records import NightbenchError
from nightbench.records.incidents import Incident
from nightbench.report.site.comparing import CompareFiles
from nightbench.report.site.environments import Environments
from nightbench.report.site.incidents import Written, write_incident_pages
from nightbench.report.site.kernels import write_kernels
from nightbench.report.site.overview import MAX_MOVES, LastNight, sections_of
from nightbench.report.site.pages import Site
from nightbench.report.site.runs import RunPage, branch_note, to_page
from nightbench.report.site.series import SeriesFiles
from nightbench.report.site.testing import write_tests
from nightbench.report.site.trends import Move, Shift, Trend, trends
from nightbench.report.wording import by_urgency
from nightbench.warehouse.queries import runs
from nightbench.warehouse.queries.kernelbench import overall_scores
from nightbench.warehouse.queries.testing import suites_of_tests
from nightbench.warehouse.state import read_incidents
from nightbench.warehouse.store import Connection, reading


def build_site(
    config: Config | None,
    home: Home,
    nights: Mapping[str, LastNight],
    dag_runs: Mapping[str, str],
    folder: Path,
) -> Written:
    """Into an empty folder. `nights` are by project, and `dag_runs` by night id."""
    incidents = read_incidents(home)
    first_seen = _by_first_run(incidents)
    moves: list[Move] = []
    shifts: list[Shift] = []
    with reading(home) if home.warehouse.exists() else nullcontext() as db:
        listed = runs.listed_runs(db) if db else []
        coverage = runs.latest_coverage(db) if db else []
        scores = runs.kernel_scores(db) if db else []
        # A page for each run and each test would take longer to write than the tests to run.
        of_tests = suites_of_tests(db) if db else {}
        timed = [each for each in listed if not of_tests.get((each.run.project, each.run.suite))]
        cited = {each.findings[0].first_bad.run_id for each in incidents if each.is_active}
        site = Site(
            folder=folder,
            written_at=datetime.now(UTC),
            commit_urls={config.project: _commit_urls(config)} if config else {},
            one_machine=not (config and config.hosts),
            paged_runs=frozenset(to_page(timed, cited)),
            dag_runs=dag_runs,
            has_kernels=bool(scores),
            has_tests=bool(of_tests),
        )
        environments = Environments(listed)
        series, comparing = SeriesFiles(site, environments), CompareFiles(site)
        if db:
            if scores:
                overall = overall_scores(db, 1).to_pylist()
                write_kernels(site, runs.latest_kernels(db), scores, overall)
            if of_tests:
                write_tests(site, db, incidents, nights)
            for trend in trends(db, timed, config, incidents):
                series.add(db, trend)
                comparing.add(db, trend)
                for page in _run_pages(db, trend, site.paged_runs, environments):
                    page.write(site, first_seen.get(page.listed.run.run_id, ()))
                moves += trend.moves(MAX_MOVES)
                if trend.project not in nights:  # once nights run, their incidents take its place
                    shifts += trend.shifts()
    series.write()
    comparing.write()
    site.page(
        "runs.html", "runs.html", listed=timed, first_seen=first_seen, branch_note=branch_note
    )
    written = Written(site, sections_of(site, listed, nights, incidents, moves, shifts, coverage))
    write_incident_pages(written, home, incidents, incidents)
    shutil.copytree(str(files("nightbench.report") / "static"), folder / "static")
    return written


def _commit_urls(config: Config) -> dict[str, str]:
    links = {name: config.commit_link("{sha}", name) for name in config.all_repositories}
    return {name: link for name, link in links.items() if link}


def _by_first_run(incidents: Sequence[Incident]) -> dict[str, list[Incident]]:
    """By the id of each run in which one of their findings began."""
    found = defaultdict(list)
    for incident in by_urgency(incidents):
        for run_id in {finding.first_bad.run_id for finding in incident.findings}:
            found[run_id].append(incident)
    return dict(found)


def _run_pages(
    db: Connection, trend: Trend, wanted: Collection[str], environments: Environments
) -> Iterator[RunPage]:
    paged = {each.run.run_id: each for each in trend.listed if each.run.run_id in wanted}
    beside = {
        run_id: [
            each for each in others if environments.by_run[each] == environments.by_run[run_id]
        ]
        for run_id, others in runs.runs_beside(db, list(paged)).items()
    }
    contents = runs.contents(db, [*paged, *{run for each in beside.values() for run in each}])
    for run_id, listed in paged.items():
        others = [result for run in beside.get(run_id, ()) for result in contents[run].results]
        yield RunPage.of(trend, listed, contents[run_id], others)


def run_as_markdown(config: Config | None, home: Home, name: str) -> str:
    """The runs whose ids start with `name`, such as a night's, or else the "latest"."""
    with reading(home) as db:
        listed = runs.listed_runs(db)
        environments = Environments(listed)
        if name == "latest" and listed:
            newest = listed[0].run
            name = f"{newest.night_id}." if newest.night_id else newest.run_id
        wanted = {each.run.run_id: each.run for each in listed if each.run.run_id.startswith(name)}
        if not wanted:
            raise NightbenchError(f"there is no run {name!r}: the table `runs` lists their ids")
        suites = {(run.project, run.suite) for run in wanted.values()}
        listed = [each for each in listed if (each.run.project, each.run.suite) in suites]
        pages = (
            page
            for trend in trends(db, listed, config)
            for page in _run_pages(db, trend, wanted, environments)
        )
        return "\n".join({page.listed.run.run_id: page.markdown() for page in pages}.values())

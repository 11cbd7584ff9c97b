"""A run's page, as HTML and as Markdown."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from nightbench.records.findings import Series
from nightbench.records.incidents import Incident
from nightbench.records.packages import PACKAGE
from nightbench.records.results import Result, Status
from nightbench.records.runs import Run
from nightbench.report import addresses
from nightbench.report.grid import Grid, grids
from nightbench.report.site.pages import Site
from nightbench.report.site.trends import Change, Trend
from nightbench.report.templating import templates
from nightbench.warehouse.queries.runs import Contents, Listed

# Pages for every run of a large history would take gigabytes. So the newest runs get one, until
# they hold this many results between them.
PAGED_RESULTS = 50_000
# A page costs as much as this many results, however few it has.
LEAST_RESULTS = 200


def to_page(listed: Sequence[Listed], also: Collection[str]) -> set[str]:
    """The ids of the runs that get a page: each worker's latest of a suite and branch does."""
    chosen, seen, room = set(), set(), PAGED_RESULTS
    for each in listed:
        run = each.run
        room -= max(sum(each.counts.values()), LEAST_RESULTS)
        place = run.project, run.suite, run.device, run.worker, branch_note(each)
        if room >= 0 or place not in seen or run.run_id in also:
            chosen.add(run.run_id)
        seen.add(place)
    return chosen


def branch_note(listed: Listed) -> str:
    """Where a run's commit is. It is empty for the tracked branch."""
    if listed.on_branch:
        return ""
    run = listed.run
    return f"on {run.branch}" if run.branch and run.forked_from else "off the branch"


def packages_of(run: Run) -> dict[str, str]:
    """Versions by name."""
    pairs = sorted(run.environment.items())
    return {key.removeprefix(PACKAGE): v for key, v in pairs if key.startswith(PACKAGE)}


@dataclass(frozen=True)
class RunPage:
    listed: Listed
    contents: Contents
    grids: list[Grid]
    # By the id of a result, which cannot be hashed.
    compared: dict[int, tuple[Change | None, str]]

    @classmethod
    def of(
        cls, trend: Trend, listed: Listed, contents: Contents, beside: Sequence[Result]
    ) -> "RunPage":
        """`beside` are results of other suites. Those that add a backend to a case are shown."""
        baselines, drifts = trend.baselines(listed).tolist(), trend.control_drifts(listed)
        compared = {}
        for result in contents.results:
            series = _series(trend, result)
            if (row := trend.history.rows.get(series)) is not None:
                value = 0 if result.tainted else result.value or 0
                change = trend.change(row, baselines[row], value, drifts[row])
                compared[id(result)] = change, addresses.series_page(trend.project, series)
        ours = {(each.case, each.clock, each.cache, each.unit) for each in contents.results}
        backends = {each.backend for each in contents.results}
        others = [
            each
            for each in beside
            if (each.case, each.clock, each.cache, each.unit) in ours
            and each.backend not in backends
        ]
        return cls(listed, contents, grids([*contents.results, *others]), compared)

    def of_result(self, result: Result) -> tuple[Change | None, str]:
        """Its change and the address of its series, if the tracked branch has that."""
        return self.compared.get(id(result), (None, ""))

    @property
    def branch_note(self) -> str:
        return branch_note(self.listed)

    @property
    def has_baseline(self) -> bool:
        return any(change for change, _ in self.compared.values())

    @property
    def counts(self) -> dict[Status, int]:
        """A failure is listed only if there is one."""
        found = Counter(result.status for result in self.contents.results)
        usual = (Status.OK, Status.VERIFIED_ONLY, Status.UNSUPPORTED)
        return {status: found[status] for status in Status if found[status] or status in usual}

    @property
    def provenance(self) -> list[tuple[str, str]]:
        run = self.listed.run
        facts = {
            "Run": run.run_id,
            "Source": run.source,
            "Night": run.night_id,
            "Worker": run.worker,
            "Shard of": run.shard,
            "Device": run.device,
            "Commit": None if run.pins else run.commit_sha,
            **{f"Commit of {name}": sha for name, sha in run.pins.items()},
            "nightbench": run.nightbench_version,
        }
        pairs = (*facts.items(), *sorted(run.environment.items()))
        return [(k, v) for k, v in pairs if v and not k.startswith(PACKAGE)]

    @property
    def packages(self) -> list[str]:
        return [f"{name} {version}" for name, version in packages_of(self.listed.run).items()]

    def markdown(self) -> str:
        return templates.get_template("run.md").render(page=self, run=self.listed.run)

    def write(self, site: Site, incidents: Sequence[Incident]) -> None:
        path = addresses.run_page(self.listed.run.run_id)
        plain = path.removesuffix(".html") + ".md"
        site.page(
            path, "run.html", page=self, run=self.listed.run, markdown=plain, incidents=incidents
        )
        site.write(plain, self.markdown())


def _series(trend: Trend, result: Result) -> Series:
    return Series(
        case=result.case,
        backend=result.backend,
        clock=result.clock,
        cache=result.cache,
        suite=trend.suite,
        device=trend.device,
        version=result.version,
        unit=result.unit,
    )

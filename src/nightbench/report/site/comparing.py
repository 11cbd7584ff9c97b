"""The data behind compare.html: every run's values, in files that each hold a few runs."""

import base64
from collections import defaultdict

import numpy as np

from nightbench.records.environments import split_suite
from nightbench.records.history import CODE, History
from nightbench.records.results import Status
from nightbench.records.runs import Run
from nightbench.report import addresses
from nightbench.report import wording as say
from nightbench.report.site.pages import Site, as_json
from nightbench.report.site.runs import branch_note, packages_of
from nightbench.report.site.trends import Trend
from nightbench.warehouse import queries
from nightbench.warehouse.store import Connection

VALUES_IN_A_FILE = 50_000
FAILURES = [CODE[status] for status in (Status.INCORRECT, Status.ERROR, Status.MISSING)]


class CompareFiles:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.tables: list[dict[str, object]] = []
        self.package_files: dict[str, str] = {}  # the name of each, by its content

    def add(self, db: Connection, trend: Trend) -> None:
        self._add_table(trend, trend.history, on_branch=True)
        if others := [each.run for each in trend.listed if not each.on_branch]:
            self._add_table(trend, queries.read_history(db, others), on_branch=False)

    def _add_table(self, trend: Trend, history: History, on_branch: bool) -> None:
        if not history.series:
            return
        name = f"values-{len(self.tables)}"
        series = [
            [
                *(each.case, each.backend, each.clock, each.cache, each.unit, each.version),
                bool(history.bigger_is_better[row]) if history.has_direction[row] else None,
                addresses.key_of(trend.project, each) if each in trend.history.rows else None,
            ]
            for row, each in enumerate(history.series)
        ]
        self.site.data(name, as_json(series))
        # In 32 bits, by run and then by series. A failure is infinite, and any other gap is NaN.
        largest = np.finfo(np.float32).max
        values = np.clip(history.value, -largest, largest).astype("<f4")
        values[np.isin(history.status, FAILURES)] = np.inf
        step = max(VALUES_IN_A_FILE // len(series), 1)
        for n, start in enumerate(range(0, len(history.runs), step)):
            packed = base64.b64encode(values[:, start : start + step].T.tobytes())
            self.site.data(f"{name}-{n}", as_json(packed.decode()))
        ids, listed = defaultdict(list), {each.run.run_id: each for each in trend.listed}
        for run_id, column in history.columns.items():
            ids[column].append(run_id)
        runs = [
            {
                "ids": ids[column],
                "commit": run.commit_sha,
                "subject": listed[run.run_id].subject[:80],
                "branch": branch_note(listed[run.run_id]),
                "when": say.moment(run.measured_at),
                "packages": self._package_file(run),
            }
            for column, run in enumerate(history.runs)
        ]
        suite, environment = split_suite(trend.suite)
        self.tables.append(
            {
                "project": trend.project,
                "suite": suite,
                "environment": environment,
                "device": trend.device,
                "name": name,
                "step": step,
                "onBranch": on_branch,
                "runs": runs,
            }
        )

    def _package_file(self, run: Run) -> str | None:
        """Runs that had the same versions share one. None if the run recorded no packages."""
        if not (versions := packages_of(run)):
            return None
        if python := run.environment.get("python"):
            versions["Python"] = python
        if (content := as_json(versions)) not in self.package_files:
            self.package_files[content] = f"packages-{len(self.package_files)}"
            self.site.data(self.package_files[content], content)
        return self.package_files[content]

    def write(self) -> None:
        self.site.data("tables", as_json(self.tables))
        self.site.page("compare.html", "compare.html")

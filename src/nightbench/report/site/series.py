"""The data behind series.html, in many small files, so that a page loads only what it shows."""

import string
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from nightbench.checks.history.context import environment_changes
from nightbench.records.findings import Finding
from nightbench.records.history import ABSENT, CODE, History, Matrix
from nightbench.records.kinds import Kind
from nightbench.records.metrics import LEAST_COMPILE_US, Metric
from nightbench.records.results import LARGEST, Status
from nightbench.records.runs import Run
from nightbench.report import addresses
from nightbench.report import wording as say
from nightbench.report.grid import natural
from nightbench.report.site.environments import Environments
from nightbench.report.site.pages import Site, as_json
from nightbench.report.site.sweeps import sweeps
from nightbench.report.site.trends import Mark, Trend
from nightbench.warehouse.queries.runs import params_of
from nightbench.warehouse.store import Connection

DIGITS = 5
MAX_REASON = 2000
LISTED_RUNS = 20
HEIGHTS = string.digits + string.ascii_lowercase

Json = dict[str, object]


class SeriesFiles:
    def __init__(self, site: Site, environments: Environments) -> None:
        self.site, self.environments = site, environments
        self.buckets: dict[str, dict[str, str]] = defaultdict(dict)
        self.suites: list[tuple[str, str, str]] = []
        self.index: list[list[object]] = []

    def add(self, db: Connection, trend: Trend) -> None:
        history, project = trend.history, trend.project
        if not history.series:
            return
        runs = addresses.runs_key(project, trend.suite, trend.device)
        self.site.data(runs, as_json(_runs(self.site, trend)))
        keys = [addresses.key_of(project, series) for series in history.series]
        pages: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for row, series in enumerate(history.series):
            pages[series.case][series.backend].append(row)
        for series, row in history.rows.items():
            if series.case != history.series[row].case:  # an old email links to its former name
                self._put(addresses.key_of(project, series), {"moved": keys[row]})
        swept = self._add_sweeps(db, trend, keys)
        suites = self.environments.names_of(project, trend.suite)
        for case in sorted(pages, key=natural):
            backends = [(keys[rows[0]], backend) for backend, rows in sorted(pages[case].items())]
            for key, backend in backends:
                rows = pages[case][backend]
                lines = [_line(trend, row, trend.marks.get(row, ())) for row in rows]
                page: Json = {"case": case, "backend": backend, "runs": runs, "lines": lines}
                if len(suites) > 1:  # Not every one of these pages exists.
                    page["environments"] = [
                        (addresses.case_key(project, suite, trend.device, case, backend), name)
                        for name, suite in suites.items()
                    ]
                self._put(key, page | {"backends": backends, "sweeps": list(swept.get(case, ()))})
                listed = (_listed(trend, row) for row in _current(history, rows))
                self.index += ([key, case, backend, len(self.suites), *each] for each in listed)
        self.suites.append((project, trend.suite, trend.device))

    def _add_sweeps(
        self, db: Connection, trend: Trend, keys: Sequence[str]
    ) -> dict[str, dict[str, None]]:
        """Returns the keys of each case's sweeps."""
        history, swept = trend.history, defaultdict[str, dict[str, None]](dict)
        latest = [run for run, n in history.columns.items() if n == len(history.runs) - 1]
        for sweep in sweeps(history, params_of(db, latest)):
            key = addresses.sweep_key(keys[next(iter(sweep.rows))], sweep.param)
            points = []
            for row, x in sweep.rows.items():
                series = history.series[row]
                swept[series.case][key] = None
                kind = {
                    name: getattr(series, name) for name in ("backend", "clock", "cache", "unit")
                }
                points.append({**kind, "x": x, "value": history.value[row, -1], "key": keys[row]})
            self._put(key, {"param": sweep.param, "points": points})
        return swept

    def _put(self, key: str, page: Json) -> None:
        self.buckets[key[:2]][key] = f'"{key}":{as_json(page)}'

    def write(self) -> None:
        for name, pages in self.buckets.items():
            self.site.data(name, "{" + ",".join(pages.values()) + "}")
        self.site.data("index", as_json({"suites": self.suites, "series": self.index}))
        context = {"statuses": list(CODE), "metrics": _metrics(), "buckets": list(self.buckets)}
        self.site.page("series.html", "series.html", **context)


def _last_column(history: History, row: int) -> int:
    return int(np.flatnonzero(history.status[row] != ABSENT)[-1])


def _current(history: History, rows: Sequence[int]) -> list[int]:
    """Of each clock, cache mode and unit, the version that was measured last."""
    by_age = sorted(rows, key=lambda row: _last_column(history, row))
    latest = {(history.series[row].cell, history.series[row].unit): row for row in by_age}
    return sorted(latest.values())


def _listed(trend: Trend, row: int) -> list[object]:
    """What the list of series shows of one, in the order in which listing.js reads it."""
    history, change = trend.history, trend.latest_changes.get(row)
    series, code, value = history.series[row], history.status[row, -1], history.value[row, -1]
    status = "not in the latest run" if code == ABSENT else list(CODE)[code].replace("_", " ")
    lasting = (i for f, i in reversed(trend.marks.get(row, ())) if i and not f.is_over)
    incidents = sorted((i for i in lasting if i.kind != Kind.FASTER), key=lambda i: not i.is_active)
    recent = trend.recent(row, LISTED_RUNS)
    low, high = min(recent, default=0), max(recent, default=0)
    return [
        series.clock,
        series.cache,
        series.unit,
        float(f"{value:.{DIGITS}g}") if np.isfinite(value) else None,
        change and float(f"{1 + change.size:.{DIGITS}g}"),
        change.way if change else "",
        "tainted" if status == Status.OK and np.isnan(value) else status,
        incidents[0].id if incidents else None,
        "".join(HEIGHTS[round(35 * (each - low) / (high - low or 1))] for each in recent),
    ]


def _metrics() -> list[Json]:
    """Those that get a chart of their own, below the main value's."""
    return [
        {"field": m, "title": m.spec.title.capitalize(), "unit": m.spec.unit, "note": m.spec.note}
        for m in Metric
        if m != Metric.VALUE
    ]


def _runs(site: Site, trend: Trend) -> Json:
    return {
        "project": trend.project,
        "suite": trend.suite,
        "device": trend.device,
        "environment": _environment(trend),
        "runs": [
            {
                "commit": each.run.commit_sha and say.short(each.run.commit_sha),
                "link": site.commit_link(trend.project, each.run.commit_sha),
                "subject": each.subject,
                "author": each.author,
                "when": say.moment(each.run.measured_at),
                "page": site.run_link(each.run.run_id),
            }
            for each in trend.by_column
        ],
    }


def _environment(trend: Trend) -> dict[int, list[str]]:
    """By column, what changed since the same worker's run before."""
    found: dict[int, list[str]] = defaultdict(list)
    last: dict[str | None, Run] = {}
    for run in (each.run for each in trend.listed if each.on_branch and not each.run.failure):
        for change in environment_changes(last.get(run.worker, run), run):
            named = f"{run.worker}: " if len(last) > 1 and run.worker else ""
            found[trend.history.columns[run.run_id]].append(named + change)
        last[run.worker] = run
    return found


def _line(trend: Trend, row: int, marks: Sequence[Mark]) -> Json:
    history = trend.history
    series, status = history.series[row], history.status[row]
    line: Json = {
        "clock": series.clock,
        "cache": series.cache,
        "unit": series.unit,
        "biggerIsBetter": bool(history.bigger_is_better[row])
        if history.has_direction[row]
        else None,
        "values": _rounded(history.value[row]),
        "spread": trend.spread[row],
        "levels": _levels(history, row, [finding for finding, _ in marks]),
        "marks": [
            {
                "column": history.columns[finding.first_bad.run_id],
                "kind": finding.kind,
                "metric": None if finding.kind.is_failure else finding.metric,
                "text": say.happening(finding),
                "incident": incident and addresses.incident_page(incident.id),
                "culprit": finding.culprit and say.short(finding.culprit.sha),
            }
            for finding, incident in marks
        ],
    }
    if (status != CODE[Status.OK]).any():
        digits = np.where(status == ABSENT, ord("-"), status + ord("0")).astype(np.uint8)
        line |= {"status": digits.tobytes().decode(), "reason": history.reasons[row][:MAX_REASON]}
    for metric, values in history.metrics.items():
        marked = any(finding.metric == metric for finding, _ in marks)
        # The mean says little that the median does not, and would double the size of the site.
        wanted = marked if metric.spec.timed else np.isfinite(values[row]).any()
        if metric == Metric.COMPILE:
            wanted = (values[row] > LEAST_COMPILE_US).any()
        if wanted and metric != Metric.VALUE:
            line[metric] = _rounded(values[row])
    return line


def _levels(history: History, row: int, findings: Sequence[Finding]) -> list[list[float]]:
    """The first column, the last and the median of each stretch between two changes."""
    values = history.value[row]
    changes = (f for f in findings if f.metric == Metric.VALUE and not f.kind.is_failure)
    points = (p for f in changes for p in (f.first_bad, f.returned) if p)
    edges = {0, len(values), *(history.columns.get(point.run_id, 0) for point in points)}
    stretches = (a + np.flatnonzero(np.isfinite(values[a:b])) for a, b in pairwise(sorted(edges)))
    return [[int(s[0]), int(s[-1]), float(np.median(values[s]))] for s in stretches if s.size]


def _rounded(values: Matrix) -> list[float]:
    """Fewer digits make the site a third of the size. A script may spell NaN, as JSON may not."""
    least = np.min(np.abs(values), where=np.isfinite(values) & (values != 0), initial=1e300)
    decimals = max(int(DIGITS - 1 - np.floor(np.log10(least))), 0)
    extreme = decimals >= 20 or (np.abs(values) > LARGEST).any()
    rounded: list[float] = (values if extreme else values.round(decimals)).tolist()
    return rounded

"""What the pages say of one suite on one device: its noise, its baselines and its largest moves."""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from nightbench.checks.history import baselines, levels, metrics
from nightbench.config import Config, Detection, detection_of
from nightbench.records.findings import Finding, Series
from nightbench.records.history import History, Matrix, on_device
from nightbench.records.incidents import Incident
from nightbench.report.wording import percent, worst_first
from nightbench.warehouse import queries
from nightbench.warehouse.queries.runs import Listed
from nightbench.warehouse.store import Connection

SPARK_RUNS = 30

# A finding, and its incident unless history alone has it.
Mark = tuple[Finding, Incident | None]


@dataclass(frozen=True, slots=True)
class Change:
    """Of one value from its baseline. It is no verdict: that takes more runs, or a rerun."""

    baseline: float
    value: float
    # "worse" or "better", if it is beyond both the noise and the least change that counts.
    way: str

    @property
    def size(self) -> float:
        return self.value / self.baseline - 1

    @property
    def extent(self) -> float:
        """The same for a halving as for a doubling."""
        return abs(math.log(self.value) - math.log(self.baseline))

    @property
    def text(self) -> str:
        return f"{percent(self.size)} {self.way}".strip()


@dataclass(frozen=True)
class Move:
    series: Series
    change: Change
    recent: list[float]
    listed: Listed


@dataclass(frozen=True)
class Shift:
    """The series that changed in one way at one imported run, the largest change first."""

    listed: Listed
    findings: list[Finding]


@dataclass(frozen=True)
class Trend:
    project: str
    suite: str
    device: str
    listed: Sequence[Listed]  # every run on the device, those off the branch too
    history: History
    policy: Detection
    incidents: Sequence[Incident]

    @cached_property
    def by_column(self) -> list[Listed]:
        by_id = {each.run.run_id: each for each in self.listed}
        return [by_id[run.run_id] for run in self.history.runs]

    @cached_property
    def spread(self) -> list[float | None]:
        return list(map(baselines.spread, self.history.value))

    @cached_property
    def _notable(self) -> list[float]:
        return [
            baselines.notable_ratio(spread, self.policy.threshold(series))
            for series, spread in zip(self.history.series, self.spread, strict=True)
        ]

    @cached_property
    def marks(self) -> dict[int, list[Mark]]:
        """By row. Imported history has no incidents, so the detector looks for its steps here."""
        history = self.history
        if not history.series:
            return {}
        known: list[Mark] = [
            (finding, incident)
            for incident in self.incidents
            for finding in incident.findings
            if finding.series in history.rows and finding.first_bad.run_id in history.columns
        ]
        found = metrics.changes(history, self.policy, [finding for finding, _ in known])
        marks: dict[int, list[Mark]] = {}
        for mark in [*known, *((finding, None) for finding in found)]:
            marks.setdefault(history.rows[mark[0].series], []).append(mark)
        return marks

    def shifts(self) -> list[Shift]:
        found = defaultdict(list)
        for finding, incident in chain.from_iterable(self.marks.values()):
            if not (incident or finding.first_bad.night_id):
                column = self.history.columns[finding.first_bad.run_id]
                found[column, finding.kind].append(levels.charted(self.history, finding))
        return [Shift(self.by_column[key[0]], worst_first(ours)) for key, ours in found.items()]

    def baselines(self, listed: Listed) -> Matrix:
        column = self.history.columns.get(listed.run.run_id)
        if column is None:
            column = bisect.bisect(self.by_column, listed.place, key=lambda each: each.place)
        return baselines.before(self.history.value, column)

    def control_drifts(self, listed: Listed) -> list[float]:
        """By row, how much slower than usual the run's control was. NaN where it has none."""
        control, column = self.history.control, self.history.columns.get(listed.run.run_id)
        if column is None or np.isnan(control[:, column]).all():
            return [np.nan] * len(control)
        drifts: list[float] = (control[:, column] / baselines.before(control, column)).tolist()
        return drifts

    def change(self, row: int, baseline: float, value: float, drift: float) -> Change | None:
        if not (baseline > 0 and value > 0):
            return None
        judged = self.history.has_direction[row]
        if not (judged and baselines.stands_out(value / baseline, self._notable[row], drift)):
            return Change(baseline, value, "")
        worse = (value > baseline) != self.history.bigger_is_better[row]
        return Change(baseline, value, "worse" if worse else "better")

    @cached_property
    def latest_changes(self) -> dict[int, Change]:
        """By row, for those that have a value in the latest run and a baseline."""
        if not self.history.series:
            return {}
        latest, values = self.by_column[-1], self.history.value[:, -1].tolist()
        triples = zip(
            self.baselines(latest).tolist(), values, self.control_drifts(latest), strict=True
        )
        return {row: c for row, each in enumerate(triples) if (c := self.change(row, *each))}

    def recent(self, row: int, most: int = SPARK_RUNS) -> list[float]:
        values = self.history.value[row]
        found: list[float] = values[np.isfinite(values)][-most:].tolist()
        return found

    def moves(self, most: int) -> list[Move]:
        """The largest of the latest run that stand out from their noise."""
        changes = {row: change for row, change in self.latest_changes.items() if change.way}
        largest = sorted(changes, key=lambda row: -changes[row].extent)[:most]
        return [
            Move(self.history.series[row], changes[row], self.recent(row), self.by_column[-1])
            for row in largest
        ]


def trends(
    db: Connection,
    listed: Sequence[Listed],
    config: Config | None,
    incidents: Sequence[Incident] = (),
) -> Iterator[Trend]:
    """One at a time, since each holds a whole history."""
    suites = defaultdict(list)
    for each in sorted(listed, key=lambda each: each.place):
        suites[each.run.project, each.run.suite].append(each)
    for (project, suite), ours in sorted(suites.items()):
        policy = detection_of(config, project)
        known = [each for each in incidents if each.project == project and not each.ref]
        branch = [each.run for each in ours if each.on_branch]
        for device in sorted({each.run.device for each in ours}):
            runs = on_device(branch, device)
            dead_shards = {run.run_id for run in runs if run.device != device}
            here = [e for e in ours if e.run.device == device or e.run.run_id in dead_shards]
            yield Trend(project, suite, device, here, queries.read_history(db, runs), policy, known)

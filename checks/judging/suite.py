"""One night of one suite on one device: what is new, and what has become of earlier findings."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from nightbench.checks.failures import same_failure
from nightbench.checks.history import backfill, counts, levels, metrics, statuses, testing
from nightbench.checks.history.context import with_context, with_successors
from nightbench.checks.history.losses import changed_curves
from nightbench.checks.history.new_series import (
    after_an_edit,
    carried_over,
    unversioned,
    without_baseline,
)
from nightbench.checks.history.precision import jumps
from nightbench.checks.incidents.recovery import is_ignored, with_recoveries
from nightbench.checks.incidents.states import Event, after, ended
from nightbench.checks.investigation.planner import has_work
from nightbench.checks.judging.known import KnownFindings
from nightbench.checks.judging.spans import spans_of
from nightbench.config import Detection
from nightbench.records.findings import Finding, Investigation, Origin, Series, State, Strength
from nightbench.records.history import ABSENT, CountHistory, History, case_key
from nightbench.records.kinds import Kind
from nightbench.records.metrics import Metric
from nightbench.records.runs import PIPELINE, Point

# A change that was detected longer ago than this, in runs that were judged, is old.
RECENT_RUNS = 7


def identified(finding: Finding, night_id: str) -> Finding:
    """With an id that is the same when the night is judged again."""
    name = repr((night_id, str(finding.kind), finding.key, finding.first_bad.run_id))
    return replace(finding, id=hashlib.sha256(name.encode()).hexdigest()[:16])


def _is_settled(finding: Finding) -> bool:
    """The detector goes on weighing the others, which may yet turn out to be change points."""
    is_sure = finding.detected or finding.strength >= Strength.LARGE
    return not finding.kind.is_failure and (
        finding.is_reported or bool(finding.is_watched and is_sure)
    )


@dataclass
class SuiteJudge:
    """Judges the runs from the column `first_new` on."""

    history: History
    detection: Detection
    first_new: int
    read_counts: CountHistory = field(default_factory=dict)
    # The ids of the findings whose incidents are muted or accepted.
    silenced: Collection[str] = ()
    # For a backfill, the column at which its range starts, and how many commits that has.
    backfill_start: int | None = None
    backfill_commits: int = 0
    # The worker's last run on another device, if this history starts tonight.
    elsewhere: Point | None = None

    def judged(self, earlier: Sequence[Finding]) -> list[Finding]:
        """The `earlier` findings brought up to date, and the new ones."""
        history, detection = self.history, self.detection
        self._were_open = [each for each in earlier if not each.is_over]
        followed = [self._under_its_present_name(each) for each in earlier]
        followed = backfill.placed(history, followed)
        followed = with_recoveries(history, detection, self.status, self.read_counts, followed)
        self._known = KnownFindings(history, self.silenced)
        self._known.keep(followed)
        self._measure_watched()
        self._add_changes()
        self._add_relapses()
        self._add_failures()
        self._add([*changed_curves(history, self.read_counts, self.first_new, self._known.all)])
        were_watched = [each for each in self._were_open if each.is_watched]
        self._add(without_baseline(history, self.first_new, were_watched, self.elsewhere))
        self._add(after_an_edit(history, self.first_new))
        if self.backfill_start is not None:
            self._add(
                backfill.past_changes(history, detection, self.backfill_start, self._known.all)
            )
        self._measure_watched()
        before = {each.id: each for each in earlier}
        findings = [
            f for f in self._known.all if f.id in before or not self._is_noise_in_hindsight(f)
        ]
        findings, suspects = counts.with_counts(
            history, self.read_counts, detection, self.first_new, findings, self._is_backfill
        )
        findings += [levels.charted(history, self._new(each)) for each in suspects]
        watched = [self._ready(f, before.get(f.id)) for f in findings if f.is_watched]
        return [*(f for f in findings if not f.is_watched), *with_context(history, watched)]

    @cached_property
    def status(self) -> statuses.Statuses:
        return statuses.statuses(self.history, self.detection)

    @cached_property
    def _is_present(self) -> NDArray[np.bool_]:
        """For each series, whether the latest run that was asked for it has it, or owes it."""
        present: NDArray[np.bool_] = self.history.latest(self.status) != ABSENT
        return present

    @property
    def _is_backfill(self) -> bool:
        return self.backfill_start is not None

    @property
    def _recent(self) -> int:
        """The first column in which a change is still news."""
        return min(self.first_new, len(self.history.runs) - RECENT_RUNS)

    def _add(self, findings: Sequence[Finding]) -> None:
        self._known.keep(list(map(self._new, findings)))

    def _new(self, finding: Finding) -> Finding:
        """With its id and its worker, since a rerun goes back to the one that saw the change."""
        history, latest = self.history, self.history.runs[-1]
        row, first = history.rows[finding.series], history.column(finding.first_bad)
        columns = first + np.flatnonzero(history.status[row, first:] != ABSENT)
        workers = (history.run_of(row, column).worker for column in columns.tolist())
        worker = next(filter(None, workers), latest.worker)
        return identified(replace(finding, worker=worker), latest.night_id or "")

    def _under_its_present_name(self, finding: Finding) -> Finding:
        """An incident stays open, and is not emailed again, when its case gets a new version."""
        history, row = self.history, self.history.rows[finding.series]
        finding = replace(finding, series=history.series[row])
        if finding.is_over or not finding.is_reported or self._is_present[row]:
            return finding
        if not (series := self._present_versions.get(unversioned(finding.series))):
            return finding
        if finding.kind.is_failure:
            return replace(finding, series=series)
        return finding if finding.kind == Kind.FASTER else carried_over(history, finding, series)

    @cached_property
    def _present_versions(self) -> dict[Series, Series]:
        present = (self.history.series[row] for row in np.flatnonzero(self._is_present).tolist())
        return {unversioned(series): series for series in present}

    def _measure_watched(self) -> None:
        history = self.history
        for finding in self._known.all:
            if finding.kind.is_failure or history.column(finding.first_bad) < 0:
                continue
            if finding.is_watched:
                self._known.keep([self._measured(finding)])
            elif has_work(finding):
                self._known.keep([levels.charted(history, finding)])

    def _measured(self, watched: Finding) -> Finding:
        """By now it may have turned out to be a drift, or more of one that is reported."""
        history, others = self.history, self._known.changes_of(watched)
        if history.column(watched.first_bad) < len(history.runs) - 1:
            watched = metrics.as_drift(history, watched, self.detection, others)
        if self._known.extends_a_drift(watched, [each for each in others if each.is_reported]):
            return ended(watched, Event.UNTRACKED, history.point(-1))
        return levels.measured(history, watched, others)

    def _add_changes(self) -> None:
        """A step may hide the next from the detector, which is asked again once it knows of it."""
        history, settled = self.history, {f.id for f in self._known.all if _is_settled(f)}
        while True:
            edges = [each for each in self._known.all if each.id in settled]
            # Last night's run gets a second look for the same reason.
            found = metrics.changes(history, self.detection, edges, self.first_new - 1)
            found += jumps(history, self.detection, self._recent)
            for finding in sorted(found, key=lambda f: history.column(f.first_bad)):
                others = self._known.changes_of(finding)
                self._add_change(levels.on_top_of(history, finding, others))
            self._measure_watched()
            if not (more := {f.id for f in self._known.all if _is_settled(f)} - settled):
                return
            settled |= more

    def _add_change(self, finding: Finding) -> None:
        history = self.history
        if not self._is_news(finding):
            return
        if self._is_present[history.rows[finding.series]]:
            self._add([] if self._known.absorbs(finding) else [finding])
        elif history.column(finding.first_bad) >= self.first_new:  # for its case's next version
            self._were_open.append(finding)

    def _is_news(self, finding: Finding) -> bool:
        history = self.history
        column = history.column(finding.detected or finding.first_bad)
        if finding.kind == Kind.FASTER:
            # An improvement that ends a slowdown is reported as its fix.
            ends = {f.returned.run_id for f in self._known.changes_of(finding) if f.returned}
            # A backfill lists only those that a rerun confirms.
            if ends & {*finding.change.nearby} or (
                self._is_backfill and finding.origin != Origin.DRIFT
            ):
                return False
        return (
            history.runs[column].source == PIPELINE
            and column >= self._recent
            and levels.back_since(history, finding) is None
        )

    def _add_relapses(self) -> None:
        """The closed slowdowns that are there again: their case is back, or their fix is gone."""
        history = self.history
        latest = {
            (f.key, f.first_bad.run_id): f for f in self._known.all if f.state != State.DISMISSED
        }
        for old in latest.values():
            first = history.column(old.first_bad)
            is_undone = old.state == State.RETIRED or history.column(old.returned) < first
            if (
                old.is_over
                and is_undone
                and first >= 0
                and old.change.size > 0
                and old.metric.spec.change_points
                and not is_ignored(self.detection, old)
                and not any(f.is_watched for f in self._known.changes_of(old))
                and (rises := levels.rises(history, old)[first:])[-1] > old.change.size / 2
                and np.nanmedian(rises) > old.change.size / 2
            ):
                again = replace(
                    old, kind=old.metric.spec.kind, origin=Origin.RELAPSE, returned=None
                )
                again = replace(again, state=State.SUSPECT, investigation=Investigation())
                self._add([again])

    def _add_failures(self) -> None:
        """Those that the latest run shows, and that no incident has in this form."""
        history, new = self.history, list[Finding]()
        for finding in statuses.failures(history, self.detection, self.status, self.first_new):
            row = history.rows[finding.series]
            if finding.returned or not self._is_present[row] or history.last[row] < self.first_new:
                continue
            active = [f for f in self._known.of(finding) if not (f.is_over or f.failure.curves)]
            if finding.series.is_test:
                new += filter(None, [self._of_test(finding, active)])
                continue
            earlier = [f.failure for f in active if f.kind == finding.kind]
            if is_ignored(self.detection, finding) or any(
                same_failure(each, finding.failure) for each in earlier
            ):
                continue
            if earlier:
                finding = statuses.as_changed(history, finding)
            elif any(
                f.kind == Kind.FLAKY and same_failure(f.failure, finding.failure) for f in active
            ):
                finding = statuses.as_intermittent(finding)
            new.append(finding)
        self._add(with_successors(history, new))

    def _of_test(self, finding: Finding, active: Sequence[Finding]) -> Finding | None:
        """None if it is no news."""
        history, status = self.history, self.status
        if finding.is_dropped_test:
            is_new = history.column(finding.detected) >= self.first_new
            return finding if is_new and not any(f.is_dropped_test for f in active) else None
        finding = testing.completed(history, status, finding)
        failing = [each for each in active if each.is_failing_test]
        steady = [each for each in failing if each.kind != Kind.FLAKY]
        alike = [each for each in failing if same_failure(each.failure, finding.failure)]
        if any(each in steady for each in alike):
            return None
        if alike:
            return testing.with_a_higher_rate(history, status, finding, alike)
        return statuses.as_changed(history, finding) if steady else finding

    def _is_noise_in_hindsight(self, finding: Finding) -> bool:
        history, has_middle = self.history, self.backfill_commits > 2
        counts = self.read_counts.get(case_key(finding.series), {})
        return self._is_backfill and backfill.is_noise_in_hindsight(
            history, finding, has_middle, counts
        )

    def _ready(self, finding: Finding, last_night: Finding | None) -> Finding:
        """A watched finding with its spans, and due for new reruns if history says more now."""
        is_spent = last_night and not (finding.change.size or has_work(finding))
        if is_spent or self.history.column(finding.first_bad) < 0:
            return ended(finding, Event.UNTRACKED, self.history.point(-1))
        if last_night is None and self._was_seen_elsewhere(finding):
            finding = replace(finding, runs=2, strength=max(finding.strength, Strength.LARGE))
        if last_night and finding.strength > last_night.strength:
            finding = after(finding, Event.STRONGER)
            finding = finding.knowing(reruns_done=0, stalled=0, package_search=None)
        known = finding.investigation
        if known.reruns_done or (last_night and finding.origin == Origin.NEW_SERIES):
            return finding
        spans = spans_of(self.history, finding, self._known.changes_of(finding))
        if finding.origin == Origin.REMAINDER:  # A commit since may have had a part in it too.
            later = [
                (finding.first_bad, bad)
                for _, bad in spans[1:]
                if bad.pins != finding.first_bad.pins
            ]
            spans = (*(span for span in known.spans if not span[0].run_id), *later)
        return finding.knowing(spans=spans)

    def _was_seen_elsewhere(self, finding: Finding) -> bool:
        """In a run that its series lacks: before a force-push or an edit, or at the same ref."""
        return finding.change.size >= levels.LARGE and any(
            (old.is_watched and old.series != finding.series)
            or self.history.column(old.first_bad) < 0
            for old in self._were_large[unversioned(finding.series), finding.metric]
        )

    @cached_property
    def _were_large(self) -> dict[tuple[Series, Metric], list[Finding]]:
        """The large changes that were open, by their case in any version."""
        large = defaultdict(list)
        for old in self._were_open:
            if old.change.size >= levels.LARGE:
                large[unversioned(old.series), old.metric].append(old)
        return large

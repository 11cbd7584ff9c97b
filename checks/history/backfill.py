"""What only a backfill looks for: improvements, and what went wrong and was fixed again."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from nightbench.checks.history import control, levels, metrics, statuses
from nightbench.checks.history.changepoint.noise import deviation
from nightbench.checks.history.precision import jumps as sudden_rises
from nightbench.config import Detection
from nightbench.records.comparison import GATE
from nightbench.records.findings import Change, Finding, Origin, Strength
from nightbench.records.fingerprints import Fingerprint
from nightbench.records.history import Counts, History, Matrix
from nightbench.records.kinds import Kind
from nightbench.records.metrics import Metric

# With so many runs in all, a suspect must lie so many standard errors from the runs before it.
HINDSIGHT_RUNS, HINDSIGHT_ERRORS = 7, 3.5
# So many runs on either side give its levels, and so many other series the machine's noise.
SIDE_RUNS, MAX_POOLED = 5, 200
MAD_TO_DEVIATION = 1.4826
# A value that is so many times its neighbour is rerun, however noisy its series looks.
JUMP = 2


def past_changes(
    history: History, detection: Detection, start: int, known: Sequence[Finding]
) -> list[Finding]:
    """The changes after the column `start` that a night would not look for.

    Each is a suspect between two neighbouring runs, and is listed only if a rerun confirms it.
    """
    slower = metrics.changes(history, detection, known, start + 1)
    slower += sudden_rises(history, detection, start + 1)
    fixed = [
        replace(each, returned=history.point(back))
        for each in slower
        if each.kind != Kind.FASTER and (back := levels.back_since(history, each))
    ]
    faster = [
        each
        for each in _improvements(history, detection, start)
        if not any(_is_fix(each, slowdown) for slowdown in (*fixed, *known))
    ]
    jumps = list(_jumps(history, detection, start))
    # A later step can make a suspect look as if it had never been fixed.
    undone = {(f.key, f.first_bad.run_id) for f in jumps if f.returned}
    known = [f for f in known if not f.is_watched or (f.key, f.first_bad.run_id) not in undone]
    starts = {(f.key, f.first_bad.run_id) for f in (*known, *fixed)}
    jumps = [each for each in jumps if (each.key, each.first_bad.run_id) not in starts]
    failures = statuses.failures(history, detection, statuses.statuses(history, detection), start)
    seen = {(f.key, f.kind.is_failure, f.first_bad.run_id) for f in known}
    return [
        each
        for each in (
            *fixed,
            *jumps,
            *faster,
            *(failure for failure in failures if failure.returned and not failure.is_dropped_test),
        )
        if history.column(each.first_bad) > start
        and (each.key, each.kind.is_failure, each.first_bad.run_id) not in seen
        and (each.kind.is_failure or not control.is_the_machines(history, each))
    ]


def placed(history: History, findings: Sequence[Finding]) -> list[Finding]:
    """Each open change at its own step, if runs have since been put between the two that it names.

    Otherwise that step would be found again, and count twice.
    """
    taken, done = set[object](), {}
    for finding in sorted(findings, key=lambda each: not each.culprit):
        good, first = history.column(finding.last_good), history.column(finding.first_bad)
        size = abs(finding.change.size)
        if (
            finding.is_over
            or finding.origin == Origin.DRIFT
            or not (size and 0 <= good < first - 1)
        ):
            continue
        rises = levels.rises(history, finding)
        columns = (good + np.flatnonzero(np.isfinite(rises[good : first + 1]))).tolist()
        sha = finding.culprit and finding.culprit.sha
        steps = [
            (history.runs[new].commit_sha != sha, gap, old, new)
            for old, new in itertools.pairwise(columns)
            if (gap := abs(rises[new] - rises[old] - size)) < size / 2
            and (finding.key, new) not in taken
        ]
        if steps and len(columns) > 2:
            *_, old, new = min(steps)
            taken.add((finding.key, new))
            change = finding.change
            if abs(rises[old]) >= min(size / 2, levels.MODERATE):  # It lies on top of another.
                change = change.sized(change.size, float(history.values_of(finding)[old]))
            good_run, bad_run = history.point(old), history.point(new)
            done[finding.id] = replace(
                finding, change=change, last_good=good_run, first_bad=bad_run
            )
    return [done.get(each.id, each) for each in findings]


def _jumps(history: History, detection: Detection, start: int) -> Iterator[Finding]:
    """Where a value doubled between neighbours. The detector takes many such steps for noise."""
    values = np.where(history.value > 0, history.value, np.nan)
    is_wide = np.fmax.reduce(values, axis=1) >= JUMP * np.fmin.reduce(values, axis=1)
    for row in np.flatnonzero(is_wide & history.has_direction).tolist():
        series, bigger = history.series[row], bool(history.bigger_is_better[row])
        columns = (start + np.flatnonzero(np.isfinite(values[row, start:]))).tolist()
        for good, bad in itertools.pairwise(columns):
            before, after = values[row, [good, bad]].tolist()
            finding = Finding(
                kind=Kind.SLOWER,
                origin=Origin.STEP,
                series=series,
                first_bad=history.point(bad),
                last_good=history.point(good),
                change=Change(before=before, after=after, bigger_is_better=bigger),
            )
            if finding.change.size >= math.log(JUMP) and math.isfinite(detection.threshold(series)):
                is_back = levels.rises(history, finding)[bad:] < levels.LARGE / 2
                back = history.point(bad + int(is_back.argmax())) if is_back.any() else None
                yield replace(finding, returned=back)


def is_noise_in_hindsight(
    history: History, finding: Finding, has_middle: bool, counts: Mapping[int, Counts]
) -> bool:
    """A suspect was judged by the runs before it, which may be few. Now the later ones count.

    If only the ends of a range that `has_middle` are measured so far, the other series do. So do
    the fingerprints in its case's `counts`, which say where the few reruns are best spent.
    """
    change, values = finding.change, history.values_of(finding)
    is_suspect = finding.origin == Origin.STEP and finding.strength <= Strength.REPEATED
    columns = np.flatnonzero(values > 0)
    if not (is_suspect and finding.metric.spec.timed) or change.exact or change.tolerance:
        return False
    if (values <= 0).any() or change.size >= math.log(JUMP):
        return False
    alike = np.array([each.clock == finding.series.clock for each in history.series])
    others = (history.value / history.control if change.control_us else history.value)[alike]
    if len(columns) < HINDSIGHT_RUNS:
        if not (has_middle and len(columns) == 2):
            return False
        ends = [counts[each].code for each in columns.tolist() if each in counts]
        return _can_wait(finding, ends, _is_like_the_others(finding, others[:, columns]))
    own, *pooled = (deviation(np.log(row[row > 0])) for row in (values, *others[:MAX_POOLED]))
    # Among many series, some look steadier than they are.
    noise = max(own, math.sqrt(own * np.nanmedian([own, *pooled])))
    at = int(np.searchsorted(columns, history.column(finding.first_bad)))
    rises = levels.rises(history, finding)[columns]
    before = rises[max(at - SIDE_RUNS, 0) : at]
    afters = (rises[at : at + runs] for runs in range(1, SIDE_RUNS + 1))
    return all(
        after.mean() - np.median(before)
        < HINDSIGHT_ERRORS * noise * math.sqrt(1 / len(before) + 1 / len(after))
        for after in afters
    )


def _can_wait(finding: Finding, ends: Sequence[Fingerprint], otherwise: bool) -> bool:
    """For the commits between. A GPU at its power limit moves the same code by several percent."""
    old, new = ends if len(ends) == 2 else (Fingerprint(),) * 2
    on_device = finding.series.clock == "device"
    if on_device and old.gpu and new.gpu and old.gpu != new.gpu:
        return False
    is_same = old.gpu and old.gpu == new.gpu and (on_device or (old.host and old.host == new.host))
    return otherwise or bool(is_same and finding.change.size < math.log1p(GATE))


def _is_like_the_others(finding: Finding, ends: Matrix) -> bool:
    """Whether the series that both ends have differ among themselves by about as much."""
    shifts = np.diff(np.log(ends[(ends > 0).all(axis=1)]))
    noise = MAD_TO_DEVIATION * np.median(np.abs(shifts - np.median(shifts)))
    if len(shifts) < HINDSIGHT_RUNS:  # Too few to tell, and only the wall clock is often noisy.
        noise = math.inf if finding.series.clock == "wall" else 0
    return bool(finding.change.size < min(HINDSIGHT_ERRORS * noise, levels.LARGE))


def _improvements(history: History, detection: Detection, start: int) -> list[Finding]:
    """They are the slowdowns of a history in which better and worse have changed places."""
    mirrored = replace(history, bigger_is_better=~history.bigger_is_better)
    return [
        replace(
            each,
            kind=Kind.FASTER,
            detected=None,
            change=replace(each.change, bigger_is_better=not each.change.bigger_is_better),
        )
        for each in metrics.changes(mirrored, detection, (), start + 1)
        if (each.kind, each.metric, each.origin) == (Kind.SLOWER, Metric.VALUE, Origin.STEP)
    ]


def _is_fix(faster: Finding, slowdown: Finding) -> bool:
    """Whether the improvement only takes the series back to where it was before the slowdown."""
    if (slowdown.key, slowdown.returned) != (faster.key, faster.first_bad):
        return False
    return abs(faster.change.size + slowdown.change.size) < slowdown.change.size / 2

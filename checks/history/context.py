"""What else changed when a series did, so that nobody sorts code from hardware by hand."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nightbench.records.aliases import without_parameters
from nightbench.records.findings import Context, Finding, Loss, Origin
from nightbench.records.history import ABSENT, History
from nightbench.records.kinds import Kind
from nightbench.records.metrics import Metric
from nightbench.records.packages import PACKAGE, package_changes
from nightbench.records.runs import SUITE_FILE, SUITE_SETTINGS, Run

AROUND_RUNS = 5
EVERYWHERE = 0.75
SUITE_KEYS = (SUITE_FILE, SUITE_SETTINGS)


def environment_changes(old: Run, new: Run) -> tuple[str, ...]:
    """An imported run records other things than ours, so only what both have can differ."""
    files = {
        f"{key} {'is new' if key not in old.environment else 'changed'}"
        for key in _changed_in_suite(old, new)
    }
    packages = {
        each.name: f"{each.name}: {each.old} → {each.new}"
        for each in package_changes(old.environment, new.environment)
    }
    others = (
        f"{key}: {old.environment[key]} → {value}"
        for key, value in sorted(new.environment.items())
        if old.environment.get(key, value) != value
        and not (key.startswith((*SUITE_KEYS, PACKAGE)) or key in packages)
    )
    return (*sorted(files), *others, *packages.values())


def between(old: Run, new: Run) -> Context:
    return Context(
        environment=environment_changes(old, new),
        suite_changed=bool(_changed_in_suite(old, new)),
        packages=package_changes(old.environment, new.environment),
    )


def _changed_in_suite(old: Run, new: Run) -> set[str]:
    before, after = (
        {pair for pair in run.environment.items() if pair[0].startswith(SUITE_KEYS)}
        for run in (old, new)
    )
    # A library may generate the same module into another temporary folder in every run.
    gone = {digest for key, digest in before if key not in new.environment}
    moved = {
        (key, digest)
        for key, digest in after
        if key.startswith(f"{SUITE_FILE}/") and key not in old.environment and digest in gone
    }
    return {key for key, _ in after - before - moved} if before else set()


def with_context(history: History, findings: Sequence[Finding]) -> list[Finding]:
    """Each finding, with what else had changed when it was detected."""
    siblings = defaultdict(list)
    for row, series in enumerate(history.series):
        siblings[series.case, series.clock, series.cache, series.unit].append(row)
    times = (f for f in findings if (f.kind, f.metric) == (Kind.SLOWER, Metric.VALUE))
    starts = Counter(history.column(finding.first_bad) for finding in times)
    timed = np.isfinite(history.value).sum(axis=0)

    def complete(finding: Finding) -> Finding:
        good, first = history.column(finding.last_good), history.column(finding.first_bad)
        if min(good, first) < 0 or finding.origin in (Origin.NEW_SERIES, Origin.REMAINDER):
            return finding
        series = finding.series
        last = history.column(finding.detected) if finding.origin == Origin.DRIFT else first
        context = between(*(history.run_of(history.rows[series], n) for n in (good, last)))
        if finding.kind == Kind.SLOWER and finding.metric.spec.timed and finding.change.relative:
            others = siblings[series.case, series.clock, series.cache, series.unit]
            together = sum(starts[column] for column in range(first - 1, first + 2))
            context = replace(
                context,
                controls=_moved_too(history, finding, others),
                everywhere=bool(together >= EVERYWHERE * timed[first]),
            )
        return replace(finding, context=replace(context, counts=finding.context.counts))

    return list(map(complete, findings))


def with_successors(history: History, failures: Sequence[Finding]) -> list[Finding]:
    """Where a case vanished because its parameters changed, say how to join the two histories."""
    if not any(f.failure.loss == Loss.VANISHED and not f.series.is_test for f in failures):
        return list(failures)
    born = (history.status != ABSENT).argmax(axis=1).tolist()
    newcomers = defaultdict(list)
    for row, series in enumerate(history.series):
        cell = replace(series.cell, case=without_parameters(series.case))
        newcomers[born[row], cell].append(row)

    def explained(finding: Finding) -> Finding:
        series, first = finding.series, history.columns[finding.first_bad.run_id]
        rows = newcomers[first, replace(series.cell, case=without_parameters(series.case))]
        if finding.failure.loss != Loss.VANISHED or series.is_test or not rows:
            return finding
        old = history.value[history.rows[series], first - 1]
        nearest = min(rows, key=lambda row: np.fmin(abs(history.value[row, first] - old), np.inf))
        new = history.series[nearest].case
        advice = f"Its parameters changed. If {new} is the same case, this joins their histories:"
        command = shlex.join(["nightbench", "alias", "--", series.case, new])
        detail = "\n".join([finding.failure.detail, advice, command])
        return replace(finding, failure=replace(finding.failure, detail=detail))

    return list(map(explained, failures))


def _moved_too(history: History, finding: Finding, rows: Sequence[int]) -> tuple[str, ...]:
    """The same case on other backends, and the control, where they moved at least half as far."""
    first = history.columns[finding.first_bad.run_id]
    last = history.column(finding.detected) if finding.detected else len(history.runs)
    controls = {history.series[row].backend: history.value[row] for row in rows}
    del controls[finding.series.backend]
    if not finding.change.control_us:
        controls["the control operation"] = history.control[history.rows[finding.series]]
    moved = []
    for name, values in controls.items():
        old, new = values[:first], values[first : last + 1]
        old, new = old[old > 0][-AROUND_RUNS:], new[new > 0][:AROUND_RUNS]
        if old.size and new.size:
            change = np.median(new) / np.median(old) - 1
            if change / (finding.change.relative or np.inf) >= 0.5:
                moved.append(f"{name} {change:+.1%}")
    return tuple(moved)

"""The words and numbers in which findings are reported, the same in every medium."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime

from nightbench.records import FULL_SHA
from nightbench.records.comparison import Explained, Row
from nightbench.records.environments import DEFAULT, split_suite
from nightbench.records.findings import Change, Finding, Loss, Origin, Series, relative_change
from nightbench.records.findings import State as FindingState
from nightbench.records.incidents import Incident, State
from nightbench.records.kinds import Kind
from nightbench.records.metrics import Metric
from nightbench.records.packages import PackageChange
from nightbench.records.quantities import SCALES as SCALES
from nightbench.records.quantities import SPEED
from nightbench.records.quantities import number as number
from nightbench.records.quantities import quantity as quantity
from nightbench.records.reruns import Rerun, Verdict
from nightbench.records.results import UNKNOWN, WHOLE_SUITE, Result, Status
from nightbench.records.runs import Cause, Point

SHORT_SHA = 10
# The cases of a script may differ in any one of their many parameters, so a label holds them all.
MAX_LABEL = 700
# This leaves room for the change and the culprit in an email's subject or a commit's status.
MAX_NAME_IN_HEADLINE = 90
BARS = "▁▂▃▄▅▆▇█"

PREDICATES = {
    Kind.INCORRECT: "incorrect",
    Kind.ERROR: "failing",
    Kind.MISSING: "missing",
    Kind.LIMIT: "beyond the limit",
    Kind.FLAKY: "flaky",
    Kind.UNSUPPORTED: "no longer supported",
    Kind.FASTER: "faster",
}
# What an incident is, when they are counted.
NOUNS = {
    Kind.INCORRECT: "wrong result",
    Kind.ERROR: "failure",
    Kind.MISSING: "missing result",
    Kind.LIMIT: "broken limit",
    Kind.FLAKY: "flaky case",
    Kind.UNSUPPORTED: "unsupported case",
    Kind.SLOWER: "slowdown",
    Kind.MEMORY: "memory regression",
    Kind.PRECISION: "precision regression",
    Kind.ENVIRONMENT: "environment change",
    Kind.FASTER: "improvement",
}
TEST_PREDICATES = {Kind.INCORRECT: "failing", Kind.MISSING: "gone", Kind.UNSUPPORTED: "skipped"}
TEST_NOUNS = {
    **dict.fromkeys((Kind.INCORRECT, Kind.ERROR), "test failure"),
    **dict.fromkeys((Kind.MISSING, Kind.UNSUPPORTED), "dropped test"),
    Kind.FLAKY: "flaky test",
}
CELLS = {Status.OK: "measured", Status.VERIFIED_ONLY: "verified only"}


def short(sha: str | None) -> str:
    return sha[:SHORT_SHA] if sha else "unknown"


def shortened(text: str, most: int) -> str:
    """Without its middle, if it is too long."""
    half = (most - 1) // 2
    return text if len(text) <= most else f"{text[:half]}…{text[-half:]}"


def moment(when: datetime | None) -> str:
    """Every stored time is in UTC."""
    return f"{when:%Y-%m-%d %H:%M}" if when else ""


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 or noun.endswith('series') else 's'}"


def percent(change: float | None) -> str:
    if change is None:
        return ""
    if change >= 1e5:
        return f"{1 + change:.1e}×"
    return f"{1 + change:.1f}×" if change >= 0.5 else f"{change:+z.1%}"


def span(interval: tuple[float, float] | None) -> str:
    return " to ".join(dict.fromkeys(percent(end - 1) for end in interval or ()))


def cells(status: Status) -> str:
    """What results of a status are called when they are counted."""
    return CELLS.get(status, str(status))


def place(*parts: str | None) -> str:
    """Such as "pytorch-cuda · nn · H100", without the stand-ins for what a source did not say."""
    return " · ".join(part for part in parts if part and part not in (UNKNOWN, Result.backend))


def label(series: Series, metric: Metric = Metric.VALUE) -> str:
    if series.suite == WHOLE_SUITE:
        text = f"worker {series.backend}"
    elif series.whole_suite:
        text = f"suite {series.suite} on {series.backend}"
    else:
        cache = ", cold cache" if series.cache == "cold" else ""
        which = "" if metric == Metric.VALUE else f", {metric.spec.title}"
        name = split_suite(series.suite)[1]
        where = "" if name == DEFAULT else f", in {name}"
        how = "" if series.is_test else f", {series.backend}, {series.clock}{cache}"
        details = f"{how}{which}{where}".removeprefix(", ")
        text = f"{series.case} ({details})" if details else series.case
    return shortened(text, MAX_LABEL)


def summarised(source: Finding | Rerun) -> tuple[float | None, float | None, str, str]:
    """The values before and after, and the change and its interval as text."""
    best = _surest(source) if isinstance(source, Finding) else source
    before, after = best.before_and_after if isinstance(best, Rerun) else (best.before, best.after)
    if before is None or after is None:
        return None, None, "", ""
    if (change := relative_change(before, after)) is None:
        return before, after, "" if after == before else f"from {number(before)}", ""
    # A factor would mislead below zero.
    text = percent(change) if before > 0 else f"{change:+,.1%}"
    interval = span(best.interval) if min(before, after) > 0 else ""
    return before, after, text, "" if interval == text else interval


def _surest(finding: Finding) -> Change | Rerun:
    """A confirming rerun's values are surer than history's, unless the series has moved since.

    A drift goes on after its rerun, and a later commit may take back much of what a culprit cost.
    """
    rerun, change = finding.rerun, finding.change
    if not (rerun and rerun.good) or finding.verdict != Verdict.CONFIRMED:
        return change
    return (
        change
        if finding.origin == Origin.DRIFT or abs(rerun.size) > 2 * abs(change.size)
        else rerun
    )


def predicate(*findings: Finding) -> str:
    """What findings of one kind are, the worst first. A size or a count gets worse, not slower."""
    first = findings[0]
    text = PREDICATES.get(first.kind, first.metric.spec.worse)
    if all(each.series.is_test for each in findings):
        text = TEST_PREDICATES.get(first.kind, text)
    if first.failure.curves:
        text = "changed"
    if first.origin == Origin.DRIFT:
        text = f"drifted {text}"
    if first.kind == Kind.ENVIRONMENT:
        text += (
            " since the suite changed" if first.context.suite_changed else " with the environment"
        )
    if first.origin == Origin.CHANGED_FAILURE:
        text += " in a new way"
    if all(SPEED.fullmatch(finding.series.unit) for finding in findings):
        return text
    return text.replace("slower", "worse").replace("faster", "better")


def unit_of(source: Finding | Row | Explained) -> str:
    return source.metric.spec.unit or source.series.unit


def movement(finding: Finding) -> str:
    """Such as "4.1 µs → 4.3 µs"."""
    text = " → ".join(quantity(each, unit_of(finding)) for each in summarised(finding)[:2])
    return f"{text} at equal machine speed" if _surest(finding).control_us else text


def happening(finding: Finding) -> str:
    """Such as "slower +4.9%"."""
    return f"{predicate(finding)} {summarised(finding)[2]}".strip()


def heights(finding: Finding) -> list[tuple[float, bool]]:
    """For a chart: each run's height from 0 to 1, and whether it came after the change."""
    values = [*finding.chart.past, *finding.chart.since]
    low, high = min(values, default=0), max(values, default=0)
    return [
        ((v - low) / (high - low or 1), n >= len(finding.chart.past)) for n, v in enumerate(values)
    ]


def sparkline(finding: Finding) -> str:
    return "".join(BARS[round(height * (len(BARS) - 1))] for height, _ in heights(finding))


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda each: (-abs(_surest(each).size), label(each.series)))


def by_urgency(incidents: Iterable[Incident]) -> list[Incident]:
    return sorted(incidents, key=lambda i: (list(Kind).index(i.kind), -len(i.findings), i.id))


def headline(incident: Incident) -> str:
    """Such as "softmax slower (2.1×), caused by 1a2b3c4d5e"."""
    if not (ref := incident.ref):
        return _summary(incident)
    return f"{_summary(incident)}, at {short(ref) if FULL_SHA.fullmatch(ref) else ref}"


def opening(incident: Incident) -> str:
    """Its headline when it was opened."""
    return headline(replace(incident, state=State.OPEN))


def devices(incident: Incident) -> str:
    return some(sorted({f.series.device for f in incident.findings} - {UNKNOWN, ""}), 3)


def is_broken_build(finding: Finding) -> bool:
    return finding.series.whole_suite and Cause.of(finding.failure.detail) == Cause.BUILD


def listed_findings(incident: Incident) -> list[Finding]:
    """The worst first. A broken build fails every suite on every worker, and is listed once."""
    findings = worst_first(incident.findings)
    builds = [each for each in findings if is_broken_build(each)]
    first = {each.failure.detail.partition("\n")[0]: id(each) for each in builds[::-1]}
    return [each for each in findings if id(each) in first.values() or not is_broken_build(each)]


def in_hindsight(incident: Incident) -> str:
    """For a backfill's list: an improvement, or what went wrong and the commit that ended it."""
    text = _summary(replace(incident, state=State.OPEN))
    worst = worst_first(incident.findings)[0]
    if worst.bisection and len(suspects := worst.bisection.suspects) > 1:
        text += f", {short(suspects[0].sha)} to {short(suspects[-1].sha)}"
    if incident.kind == Kind.FASTER or not worst.returned:
        return f"Improved: {text}"
    return f"Fixed since: {text}. It is over at {short(worst.returned.commit_sha)}"


def _summary(incident: Incident) -> str:
    findings = worst_first(incident.findings)
    worst = findings[0]
    whole = worst.series.whole_suite
    names = {(_suite_of(f), "" if whole else f.series.case) for f in incident.findings}
    if worst.series.suite == WHOLE_SUITE:
        workers = ", ".join(finding.series.backend for finding in incident.findings)
        # The night began and was never measured in full, so particular workers are at fault.
        went_quiet = worst.first_bad.night_id and not worst.last_good
        text = f"{workers} {worst.failure.detail}" if went_quiet else worst.failure.detail
        return f"over: {text}" if incident.state == State.RESOLVED else text
    if len(names) > 1:
        are_tests = all(each.series.is_test for each in findings)
        subject = plural(len(names), "suite" if whole else "test" if are_tests else "case")
    else:
        name = f"suite {_suite_of(worst)}" if whole else worst.series.case
        subject = shortened(name, MAX_NAME_IN_HEADLINE)
    broken_build = all(map(is_broken_build, findings))
    if incident.state == State.RESOLVED and broken_build and worst.state == FindingState.FIXED:
        return "the build works again"
    if incident.state == State.RESOLVED:
        end = "fixed" if worst.state == FindingState.FIXED else "no longer tracked"
        return f"{subject} {end} (was {predicate(*findings)})"
    text = "the build broke" if broken_build else f"{subject} {predicate(*findings)}"
    if worst.rerun and len(company := worst.rerun.company) == 1:
        text += f" after {shortened(company[0], MAX_NAME_IN_HEADLINE)}"
    text += _where(findings)
    before, _, change, _ = summarised(worst)
    if change:
        text += f" (up to {change})" if len(names) > 1 and before and before > 0 else f" ({change})"
    if search := next(
        (f.investigation.package_search for f in findings if f.guilty_packages), None
    ):
        if not search.exact:
            return f"{text} after one of {len(search.culprits)} package changes"
        return f"{text}, caused by {listed_packages(search.culprits, 2)}"
    if incident.culprit:
        moved = next(filter(None, (f.guilty_requirements for f in findings)), ())
        which = f" ({listed_packages(moved, 2)})" if moved else ""
        return f"{text}, caused by {short(incident.culprit.sha)}{which}"
    if whole and incident.kind == Kind.MISSING:  # a worker's doing, and no commit's
        return f"{text} on {some(sorted({f.series.backend for f in incident.findings}), 3)}"
    if worst.bisection and len(suspects := worst.bisection.suspects) > 1:
        return f"{text} after one of {len(suspects)} commits"
    if not worst.last_good and incident.kind in (Kind.ERROR, Kind.INCORRECT):
        return f"{text} from the first run"
    if commits := suspected_range(incident):
        return f"{text} {commits}"
    if worst.context.suite_changed and incident.kind != Kind.ENVIRONMENT:
        return f"{text} since the suite changed"
    return text


def _suite_of(finding: Finding) -> str:
    return split_suite(finding.series.suite)[0]


def _where(findings: Sequence[Finding]) -> str:
    """Such as " only in `nightly`", if another environment has measured it and is as before."""
    places = {split_suite(each.series.suite)[1] for each in findings}
    spared = {name for each in findings for name in each.context.spared} - places
    if places == {DEFAULT} and not spared:
        return ""
    return f" {'only ' if spared else ''}in {' and '.join(f'`{name}`' for name in sorted(places))}"


def suspected_range(incident: Incident) -> str:
    """Such as "between 1a2b3c4d5e and 6f7a8b9c0d", unless something clears the commits."""
    for finding in worst_first(incident.findings):
        good, bad, rerun = finding.last_good, finding.first_bad, finding.rerun
        bad = finding.detected or bad if finding.origin == Origin.DRIFT else bad
        if finding.verdict == Verdict.CONFIRMED and rerun and rerun.span:
            good, bad = map(Point.at, rerun.span)
        elif (
            finding.kind in (Kind.ENVIRONMENT, Kind.FLAKY)
            or (rerun and (rerun.at_both or rerun.verdict == Verdict.NOT_REPRODUCED))
            or finding.context.suite_changed
            or finding.failure.loss == Loss.TAINTED
        ):
            continue
        if good and good.commit_sha and bad.commit_sha and good.commit_sha != bad.commit_sha:
            return f"between {short(good.commit_sha)} and {short(bad.commit_sha)}"
    return ""


def listed_packages(changes: Sequence[PackageChange], shown: int) -> str:
    more = f" and {len(changes) - shown} more" if len(changes) > shown else ""
    return ", ".join(map(str, changes[:shown])) + more


def some(items: Sequence[str], shown: int = 8) -> str:
    more = f"; and {len(items) - shown} more" if len(items) > shown else ""
    return "; ".join(shortened(item, MAX_LABEL) for item in items[:shown]) + more


def noun(incident: Incident) -> str:
    """What it is, when incidents are counted."""
    are_tests = all(each.series.is_test for each in incident.findings)
    return (are_tests and TEST_NOUNS.get(incident.kind)) or NOUNS[incident.kind]


def brief(finding: Finding) -> str:
    """Such as "softmax (numpy-cpu, wall) slower +4.9%"."""
    name = label(finding.series, finding.metric)
    if finding.origin == Origin.COUNT and not finding.rerun:  # which has yet to measure its change
        return f"{name} does more: {some(finding.context.counts, 2)}"
    return f"{name} {happening(finding)}"


def progress(finding: Finding) -> str:
    """For a log: what the latest measurement has shown."""
    rerun, bisection = finding.rerun, finding.bisection
    if finding.guilty_packages:
        return f"Cause of {brief(finding)}: {listed_packages(finding.guilty_packages, 3)}"
    if culprit := finding.culprit:
        return f"Culprit of {brief(finding)}: {short(culprit.sha)} {culprit.subject}"
    if bisection:
        left = plural(len(bisection.suspects), "suspect")
        return f"No one culprit of {brief(finding)}, and {left}: {bisection.note}"
    if not rerun:
        return f"{brief(finding)}: not rerun"
    change, where = summarised(rerun)[2] if rerun.good else "", "in its suite" * rerun.in_suite
    details = ", ".join(filter(None, [change, where, rerun.remark]))
    return f"{label(finding.series, finding.metric)}: {rerun.verdict}" + (
        f" ({details})" if details else ""
    )


def measured_again(rerun: Rerun) -> str:
    """Such as "Rerun of 2 pairs on one device: inconclusive (2.0×); the time budget ran out"."""
    pairs = f" of {plural(len(rerun.good), 'pair')} on one device" if rerun.good else ""
    where = ", with the whole suite" if rerun.in_suite and rerun.good else ""
    change, interval = summarised(rerun)[2:] if rerun.good else ("", "")
    shown = f" ({interval or change})" if change and rerun.verdict != Verdict.CONFIRMED else ""
    if rerun.tries:
        before, after = rerun.failed
        pairs = f" of {plural(rerun.tries, 'pair')} on one device"
        shown = f" (seen {plural(after, 'time')} at the later commit, and {before} at the earlier)"
    return f"Rerun{pairs}{where}: {rerun.verdict}{shown}" + (
        f"; {rerun.remark}" if rerun.remark else ""
    )


def at_most(lines: Sequence[str], shown: int = 30) -> list[str]:
    return [*lines[:shown], *([f"And {len(lines) - shown:,} more"] if lines[shown:] else [])]

"""The words and numbers in which findings are told, the same in every medium."""

from collections.abc import Iterable

from nightbench.records.findings import Finding, Incident, Kind, Series
from nightbench.records.results import WHOLE_SUITE

SHORT_SHA = 10

PREDICATES = {
    Kind.INCORRECT: "incorrect",
    Kind.ERROR: "failing",
    Kind.MISSING: "missing",
    Kind.SLOWER: "slower",
    Kind.MEMORY: "using more memory",
    Kind.FLAKY: "flaky",
    Kind.UNSUPPORTED: "no longer supported",
    Kind.PRECISION: "less precise",
    Kind.ENVIRONMENT: "moved with the environment",
    Kind.FASTER: "faster",
}


def short(sha: str | None) -> str:
    return sha[:SHORT_SHA] if sha else "unknown"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quantity(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    steps = {
        "us": ((1e6, "s"), (1e3, "ms"), (1, "µs")),
        "bytes": ((2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB"), (1, "B")),
    }.get(unit, ((1, unit),))
    size, name = next((step for step in steps if abs(value) >= step[0]), steps[-1])
    return f"{value / size:.4g} {name}".strip()


def percent(change: float | None) -> str:
    if change is None:
        return ""
    return f"{1 + change:.1f}×" if change >= 0.5 else f"{change:+.1%}"


def label(series: Series) -> str:
    if series.case == WHOLE_SUITE:
        return f"suite {series.suite} on {series.backend}"
    cache = ", cold cache" if series.cache == "cold" else ""
    return f"{series.case} ({series.backend}, {series.clock}{cache})"


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: (-abs(finding.change or 0), label(finding.series)))


def by_urgency(incidents: Iterable[Incident]) -> list[Incident]:
    return sorted(incidents, key=lambda i: (list(Kind).index(i.kind), -len(i.findings), i.id))


def headline(incident: Incident) -> str:
    """Such as "softmax slower (2.1×) since 1a2b3c4d5e"."""
    worst = worst_first(incident.findings)[0]
    whole = worst.series.case == WHOLE_SUITE
    names = {(f.series.suite, "" if whole else f.series.case) for f in incident.findings}
    if len(names) > 1:
        subject = plural(len(names), "suite" if whole else "case")
    else:
        subject = f"suite {worst.series.suite}" if whole else worst.series.case
    text = f"{subject} {PREDICATES[incident.kind]}"
    if worst.change is not None:
        text += f" ({'up to ' if len(names) > 1 else ''}{percent(worst.change)})"
    if incident.first_bad:
        text += f" since {short(incident.first_bad.sha)}"
    return text

"""An explanation in a few plain lines."""

from collections.abc import Sequence

from nightbench.records.explanations import Cause, ChangedFile, Explanation
from nightbench.records.findings import Finding, Series, relative_change
from nightbench.records.incidents import Incident
from nightbench.records.metrics import Metric
from nightbench.report import wording as say

MAX_FILES, MAX_CAUSES = 3, 3
MAX_LINE = 300


def sentences(explanation: Explanation | None) -> list[tuple[str, str]]:
    """The main cause, at most two more, and one remainder, each with its label."""
    statements = explanation.statements if explanation else ()
    causes = [each for each in statements if each.cause != Cause.REST][:MAX_CAUSES]
    rests = [each for each in statements if each.cause == Cause.REST][:1]
    labels = ["Why", *["Also"] * (len(causes) - 1), "The rest"]
    texts = (" ".join(each.text.split())[:MAX_LINE] for each in (*causes, *rests))
    return list(zip(labels, texts, strict=False))


def why(explanation: Explanation | None) -> str:
    return "; ".join(text for _, text in sentences(explanation))


def lines(explanation: Explanation) -> list[str]:
    found = [f"{label}: {text}." for label, text in sentences(explanation)]
    if explanation.note:
        found.append(f"Not explained: {explanation.note}.")
    if explanation.output_change:
        found.append(f"Its output changed too: {' '.join(explanation.output_change.split())}.")
    if files := explanation.files:
        more = len(files[MAX_FILES:]) + explanation.more_files
        listed = ", ".join(map(changed, files[:MAX_FILES]))
        found.append(f"Changed: {listed}{f' and {more:,} more' if more else ''}")
    return found


def changed(file: ChangedFile) -> str:
    size = "binary" if file.added is None else f"+{file.added} -{file.removed}"
    return f"{file.path[-200:]} ({size})"


def explained(incident: Incident) -> list[Finding]:
    """Its findings that have an explanation, the worst first."""
    return [each for each in say.worst_first(incident.findings) if each.explanation]


def leading_lines(incident: Incident) -> list[str]:
    """Of its worst explained finding. A slower GPU is the plainer reason for a slower wall time."""
    findings: Sequence[Finding] = sorted(
        explained(incident), key=lambda f: (not why(f.explanation), f.series.clock != "device")
    )
    return lines(findings[0].explanation) if findings and findings[0].explanation else []


def heading(series: Series, metric: Metric, explanation: Explanation) -> str:
    label, values = say.label(series, metric), (explanation.before, explanation.after)
    if None in values:
        return label
    movement = " → ".join(say.quantity(each, metric.spec.unit or series.unit) for each in values)
    return f"{label}: {movement}, {say.percent(relative_change(*values))}".removesuffix(", ")

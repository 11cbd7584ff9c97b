"""An explanation in a few plain lines."""

import re
from collections.abc import Iterable
from typing import TypeVar

from nightbench.checks.explanation.statements import MAX_CAUSES
from nightbench.records.comparison import Explained, Row
from nightbench.records.explanations import Cause, ChangedFile, Explanation
from nightbench.records.findings import Finding, Series, relative_change
from nightbench.records.incidents import Incident
from nightbench.records.metrics import Metric
from nightbench.report import lines as guilty
from nightbench.report import wording as say

T = TypeVar("T", bound=Finding | Row | Explained)

MAX_FILES = 3
MAX_LINE, MAX_CASE = 300, 120
# A number with its unit, unless it is part of a name or is a line's.
FIGURE = re.compile(r"(?<![\w:])\d[\d.,×]*( ?(%|[nµm]?s\b|[KMG]i?B\b|bytes\b))?")


def sentences(explanation: Explanation | None) -> list[tuple[str, str]]:
    """The main cause, at most two more, and one remainder, each with its label."""
    statements = explanation.statements if explanation else ()
    stated = [each for each in statements if each.cause != Cause.REST][:MAX_CAUSES]
    rests = [each for each in statements if each.cause == Cause.REST][:1]
    labels = ["Why", *["Also"] * len(stated[1:]), "The rest"] if stated else ["Not explained"]
    texts = (" ".join(each.text.split())[:MAX_LINE] for each in (*stated, *rests))
    return list(zip(labels, texts, strict=False))


def why(explanation: Explanation | None) -> str:
    return "; ".join(text for _, text in sentences(explanation))


def lines(explanation: Explanation, unit: str = "", patch: str = "", case: str = "") -> list[str]:
    """Guilty lines follow within the entry that names them.

    `patch` says where to get theirs, and `case` what they were found for, if that is in doubt.
    """
    if not ((found := explanation.lines) and found.places):
        return [*causes(explanation), *_changed_files(explanation)]
    where = "\n    ".join([guilty.where(found, case), *guilty.excerpt(found.places)])
    return [where, *causes(explanation), *filter(None, [guilty.undoing(found, unit, patch)])]


def causes(explanation: Explanation) -> list[str]:
    found = [f"{label}: {text.removesuffix('.')}." for label, text in sentences(explanation)]
    if explanation.lines and len(places := explanation.lines.places) == 1:
        found = [each.replace(f": {places[0]} ", ": this line ", 1) for each in found]
    if explanation.note:
        found.append(f"Not explained: {explanation.note}.")
    if explanation.output_change:
        found.append(f"Its output changed too: {' '.join(explanation.output_change.split())}.")
    return found


def _changed_files(explanation: Explanation) -> list[str]:
    more = len(explanation.files[MAX_FILES:]) + explanation.more_files
    listed = ", ".join(map(changed, explanation.files[:MAX_FILES]))
    return [f"Changed: {listed}{f' and {more:,} more' if more else ''}"] if listed else []


def changed(file: ChangedFile) -> str:
    size = "binary" if file.added is None else f"+{file.added} -{file.removed}"
    return f"{file.path[-200:]} ({size})"


def by_cause(items: Iterable[T]) -> list[tuple[Explanation, list[T]]]:
    """Those that are explained, in groups that say the same but for their figures."""
    groups: dict[object, list[T]] = {}
    for each in items:
        if found := each.explanation:
            first = found.statements[0].text if found.statements else found.note
            groups.setdefault((each.kind, FIGURE.sub("", first)), []).append(each)
    ordered = (sorted(group, key=lambda each: not _has_lines(each)) for group in groups.values())
    return [(group[0].explanation, group) for group in ordered if group[0].explanation]


def _has_lines(item: Finding | Row | Explained) -> bool:
    return bool(item.explanation and item.explanation.has_lines)


def explained(incident: Incident) -> list[Finding]:
    """A finding for each cause. A slower GPU is the plainer reason for a slower wall time."""
    findings = sorted(
        say.worst_first(incident.findings),
        key=lambda f: (not _has_lines(f), not why(f.explanation), f.series.clock != "device"),
    )
    return [group[0] for _, group in by_cause(findings)]


def leading_lines(incident: Incident, patch: str = "") -> list[str]:
    """Of its worst explained finding."""
    return [
        line
        for each in explained(incident)[:1]
        for line in lines(
            each.explanation or Explanation(), say.unit_of(each), patch, case_of(incident, each)
        )
    ]


def case_of(incident: Incident, finding: Finding) -> str:
    """Its name, if the incident has other cases too."""
    has_others = any(each.series.case != finding.series.case for each in incident.findings)
    return say.shortened(finding.series.case, MAX_CASE) if has_others else ""


def why_no_lines(incident: Incident) -> str:
    for each in explained(incident)[:1]:
        if (found := each.explanation and each.explanation.lines) and not found.places:
            return found.note
    return ""


def patch_of(item: Finding | Explained) -> str:
    found = item.explanation.lines if item.explanation else None
    return found.revert.patch if found and found.revert else ""


def leading_patch(incident: Incident) -> str:
    return "".join(map(patch_of, explained(incident)[:1]))


def heading(series: Series, metric: Metric, explanation: Explanation) -> str:
    label, values = say.label(series, metric), (explanation.before, explanation.after)
    if None in values:
        return label
    movement = " → ".join(say.quantity(each, metric.spec.unit or series.unit) for each in values)
    return f"{label}: {movement}, {say.percent(relative_change(*values))}".removesuffix(", ")

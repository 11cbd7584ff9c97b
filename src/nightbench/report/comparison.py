"""Two commits side by side, for a pull request."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from nightbench.records.comparison import (
    GATE,
    MAX_NEW_FILE_MB,
    Answer,
    Comparison,
    Row,
    Setup,
    Sides,
)
from nightbench.records.environments import DEFAULT, split_suite
from nightbench.records.reruns import Verdict
from nightbench.report import omissions, tally
from nightbench.report import wording as say
from nightbench.report.explanation import by_cause
from nightbench.report.lines import MAX_PLACES
from nightbench.report.templating import templates

# GitHub takes 65,536 characters in a comment, which also holds a marker.
MAX_CHARS = 65_000
MAX_ROWS = 40
State = Literal["success", "failure", "error"]
STATES: dict[Answer, State] = {Answer.PASSED: "success", Answer.REGRESSION: "failure"}


@dataclass(frozen=True)
class Mark:
    """A comment on one line of a pull request's diff, or with line 0 on a whole file."""

    path: str
    line: int
    is_removed: bool
    markdown: str


@dataclass(frozen=True)
class Summary:
    """What a pull request gets: the state and the line of a commit status, and a comment."""

    state: State
    line: str
    markdown: str
    marks: tuple[Mark, ...] = ()


def ordered(comparison: Comparison) -> list[Row]:
    """Worst first. An unchanged time is left out where another metric of its series has a row.

    So is a test that passes at both commits, which the notes count.
    """
    counts = Counter(row.series for row in comparison.rows)
    rows = (row for row in comparison.rows if row.verdict != "unchanged" or counts[row.series] == 1)
    rows = (row for row in rows if row.verdict != "unchanged" or not row.series.is_test)
    return sorted(rows, key=lambda row: (row.urgency, say.label(row.series)))


def span(sides: Sides) -> str:
    """Such as "from `1a2b3c4d5e` to the working tree", as Markdown."""
    a, b = (f"`{say.short(each.sha)}`" if each else "" for each in (sides.a, sides.b))
    ends = zip((a, "the working tree" if sides.working_tree else b), sides.setups, strict=True)
    return "from {} to {}".format(*(_end(code, setup) for code, setup in ends))


def _end(code: str, setup: Setup) -> str:
    place = f"`{setup.environment}`" if setup.environment else ""
    return " in ".join(filter(None, [code, place])) or "the installed packages"


def caveats(sides: Sides) -> list[str]:
    """Where what was measured may not be what the user has in mind."""
    lines, tree = [], sides.working_tree
    if sides.omits_changes:
        lines.append(
            "The checkout has uncommitted changes, which are left out. "
            "To measure them, name only the base."
        )
    if tree and tree.is_clean:
        lines.append(f"The working tree has no changes since {say.short(tree.head.sha)}.")
    if tree and tree.left_out:
        lines.append(
            f"Untracked files of over {MAX_NEW_FILE_MB} MB, and untracked repositories, are left "
            f"out of the working tree: {say.some(tree.left_out)}."
        )
    if sides.own_benchmarks:
        suites = say.some(sides.own_benchmarks)
        lines.append(
            f"Both ends run the benchmarks as they are in the working tree, for: {suites}."
        )
    return lines


def notes(comparison: Comparison) -> list[str]:
    """What a reader must know beside the rows."""
    lines, a, b = caveats(comparison.sides), comparison.sides.a, comparison.sides.b
    places = dict.fromkeys(split_suite(row.series.suite)[1] for row in comparison.rows)
    if places.keys() - {DEFAULT}:
        lines.append(f"Compared in these environments: {', '.join(places)}.")
    lines += comparison.packages
    if a and b and comparison.only_in_a:
        lines.append(
            f"A is no ancestor of B: it has {say.plural(comparison.only_in_a, 'commit')} that B "
            "lacks, and their effects count as differences too. To judge only B's own commits, "
            f"compare {say.short(a.sha)}...{say.short(b.sha)}."
        )
    screened = [row for row in comparison.rows if row.verdict == "unchanged" and row.reason]
    if passed := sum(row.series.is_test for row in screened):
        lines.append(f"{say.plural(passed, 'test')} passed at both commits.")
    for reason, count in Counter(row.reason for row in screened if not row.series.is_test).items():
        lines.append(f"{say.plural(count, 'series')} unchanged, because {reason}.")
    unsure = [row for row in comparison.rows if row.verdict == Verdict.INCONCLUSIVE]
    for reason, count in Counter(row.reason for row in unsure).items():
        lines.append(f"{say.plural(count, 'series')} inconclusive, because {reason}.")
    if unsure:
        doubtful = sum(row.may_be_worse for row in unsure)
        lines.append(f"{doubtful or 'None'} of them may be worse by {GATE:.0%} or more.")
    if comparison.unmeasured and not comparison.interrupted:
        lines.append(f"The time budget left no verdict on: {say.some(comparison.unmeasured)}.")
    if touched := comparison.touched:
        lines.append(f"The diff touches {say.plural(touched.count, 'case')}, measured first.")
    if left_out := comparison.left_out:
        lines.append(f"Left out {tally.omitted(left_out)} {left_out[0].why}.")
    if touched and comparison.has_blind_spot:
        files = say.plural(len(touched.other_files), "file")
        lines.append(f"No case is known to run {files} of the diff, which may affect those too.")
    if comparison.interrupted:
        lines.append("It was interrupted. The same command goes on from here.")
    elif comparison.out_of_time:
        lines.append("A larger --budget would measure more.")
    return lines


def heading(comparison: Comparison) -> str:
    unsure = sum(row.verdict == Verdict.INCONCLUSIVE for row in comparison.times)
    if comparison.answer == Answer.PASSED and 2 * unsure > len(comparison.times):
        return f"inconclusive, but no sign of a {GATE:.0%} slowdown"
    if comparison.answer == Answer.PASSED and comparison.left_out:
        return "no regression in the measured cases"
    return comparison.answer


def summary(comparison: Comparison) -> Summary:
    """The comment lists as many rows as fit. Its totals count them all."""
    rows = ordered(comparison)
    counts = Counter(str(row.verdict) for row in rows)
    totals = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
    for max_rows in range(MAX_ROWS, -1, -1):
        markdown = templates.get_template("comparison.md").render(
            comparison=comparison,
            heading=heading(comparison),
            span=span(comparison.sides),
            notes=notes(comparison),
            rows=rows,
            left_out=omissions.names(comparison.left_out),
            totals=totals,
            max_rows=max_rows,
        )
        if len(markdown) <= MAX_CHARS:
            break
    line = ": ".join(filter(None, [heading(comparison).capitalize(), totals]))
    markdown = markdown.encode(errors="replace").decode()
    return Summary(STATES.get(comparison.answer, "error"), line, markdown, tuple(_marks(rows)))


def _marks(rows: Sequence[Row]) -> Iterator[Mark]:
    for found, alike in by_cause(rows):
        for place in found.lines.places[:MAX_PLACES] if found.lines else ():
            markdown = templates.get_template("mark.md").render(found=found, rows=alike)
            line = place.line if place.added else place.old_line
            yield Mark(place.path, line, bool(line and not place.added), markdown)


def failed(sha: str) -> Summary:
    """It gives no cause, since a pull request may be public and a cause may quote any log."""
    markdown = f"### nightbench: no verdict on `{say.short(sha)}`\n\nThe job's log says why.\n"
    return Summary("error", "The comparison did not finish", markdown)

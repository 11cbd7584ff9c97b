"""Commands that give a verdict outside the nightly run."""

import logging
import re
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from nightbench.cli.options import (
    DEFAULT_CONFIG,
    DEFAULT_HOME,
    FINDINGS,
    INCONCLUSIVE,
    ConfigOption,
    Format,
    FormatOption,
    HomeOption,
    open_home,
)
from nightbench.cli.output import print_rows, printable
from nightbench.records import NightbenchError

if TYPE_CHECKING:
    from nightbench.records.comparison import Comparison, Row
    from nightbench.tasks.commands.compare import Ends

log = logging.getLogger(__name__)

BudgetOption = Annotated[
    float | None,
    typer.Option(min=0, metavar="SECONDS", help="The time budget. Default: the config's."),
]


class Summary(StrEnum):
    MARKDOWN = "markdown"
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


class Style(StrEnum):
    TEXT = "text"
    JSON = "json"


Base = Annotated[
    str, typer.Argument(help="The base: a branch, tag or SHA. A...B starts where B left A.")
]
Changed = Annotated[str | None, typer.Argument(help="The change.")]
SuiteOption = Annotated[list[str] | None, typer.Option(help="Only this suite.")]
WorkerOption = Annotated[str | None, typer.Option(help="Default: the config's first.")]
RepositoryOption = Annotated[str, typer.Option(help="The repository that A and B are in.")]
PackagesOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME==VERSION", help="Use this version at that end. `none` hides it."),
]


def compare(
    a: Base,
    b: Changed = None,
    suite: SuiteOption = None,
    case: Annotated[list[str] | None, typer.Option(help="Only cases that match this.")] = None,
    worker: WorkerOption = None,
    repository: RepositoryOption = "main",
    a_with: PackagesOption = None,
    b_with: PackagesOption = None,
    budget: BudgetOption = None,
    touched_first: Annotated[
        bool, typer.Option("--touched-first", help="Start with cases whose code the diff touches.")
    ] = False,
    comment: Annotated[
        bool, typer.Option("--comment", help="Comment on B's pull request, and set B's status.")
    ] = False,
    pr: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Default: the open one that is at B.")
    ] = None,
    style: Annotated[
        Summary, typer.Option("--format", case_sensitive=False, help="A summary, or every row.")
    ] = Summary.MARKDOWN,
    config: ConfigOption = DEFAULT_CONFIG,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Measure two commits alternately on one GPU. Exits 1 if B is worse, and 3 if inconclusive."""
    from nightbench.config import load_config
    from nightbench.records.comparison import Answer
    from nightbench.report import comparison
    from nightbench.tasks.commands import compare as comparing
    from nightbench.tasks.delivery.outbox import Channels
    from nightbench.tasks.delivery.pull_request import PullRequest, if_permitted
    from nightbench.tasks.execution.gpu_lock import require_gpus

    ends = _ends(a, b, repository, a_with, b_with)
    if pr and not comment:
        raise NightbenchError("--pr names the pull request for --comment: give both")
    policy = comparing.narrowed(load_config(config), worker, suite, case)
    require_gpus(policy)
    seconds = policy.detection.confirm_budget_s if budget is None else budget
    request = None
    if comment:
        github = PullRequest.of(policy, Channels.of(policy.alerts).github_token)
        ends = comparing.resolved(policy, open_home(home), ends)
        with if_permitted():
            request = github.find(pr, ends.refs[1])
            request.set_status(ends.refs[1], "pending", "Measuring")
    summary = comparison.failed(ends.refs[1])
    try:
        found = comparing.compare(policy, open_home(home), ends, seconds, touched_first)
        summary = comparison.summary(found)
        if style == Summary.MARKDOWN:
            print(printable(summary.markdown).rstrip(), flush=True)
        else:
            _print_rows(found, Format(style))
    except NightbenchError as error:
        if request:  # A failure to comment would hide it.
            log.error("The comparison failed: %s", error)
        raise
    finally:
        if request:
            with if_permitted():
                request.publish(ends.refs[1], summary.state, summary.line, summary.markdown)
    statuses = {Answer.PASSED: 0, Answer.INCONCLUSIVE: INCONCLUSIVE}
    raise typer.Exit(statuses.get(found.answer, FINDINGS))


def explain(
    a: Base,
    case: Annotated[list[str], typer.Option(help="The cases that match this.")],
    b: Changed = None,
    suite: SuiteOption = None,
    worker: WorkerOption = None,
    repository: RepositoryOption = "main",
    a_with: PackagesOption = None,
    b_with: PackagesOption = None,
    budget: BudgetOption = None,
    style: Annotated[
        Style, typer.Option("--format", case_sensitive=False, help="JSON has every kernel.")
    ] = Style.TEXT,
    config: ConfigOption = DEFAULT_CONFIG,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Profile a case at two commits on one GPU, and say what differs."""
    from nightbench.artifacts import trace_path
    from nightbench.config import load_config
    from nightbench.home import adapter
    from nightbench.report import explanation
    from nightbench.tasks.commands import explain as explaining
    from nightbench.tasks.commands.compare import narrowed
    from nightbench.tasks.execution.gpu_lock import require_gpus

    ends = _ends(a, b, repository, a_with, b_with)
    policy = narrowed(load_config(config), worker, suite, case)
    require_gpus(policy)
    seconds = policy.detection.explain_budget_s if budget is None else budget
    found = explaining.explain(policy, open_home(home), ends, seconds)
    if style == Style.JSON:
        print(adapter(list[explaining.Explained]).dump_json(found, indent=1).decode())
        return
    for each in found:
        lines = explanation.lines(each.explanation)
        if traces := each.explanation.traces:
            paths = (
                str(trace_path(open_home(home), traces, which)) for which in ("before", "after")
            )
            lines.append(f"Traces: {' and '.join(paths)}")
        heading = explanation.heading(each.series, each.metric, each.explanation)
        print(printable("\n  ".join([heading, *lines])))


def _ends(
    a: str, b: str | None, repository: str, a_with: list[str] | None, b_with: list[str] | None
) -> "Ends":
    from nightbench.tasks.commands.compare import Ends

    for each in (*(a_with or ()), *(b_with or ())):
        if not re.fullmatch(r"\w[\w.-]*==[\w.+!-]+", each):
            raise NightbenchError(f"{each!r} names no version: write it as triton==3.5.1")
    refs, from_fork = ((a, b), False) if b else _split(a)
    packages = " ".join(sorted(a_with or ())), " ".join(sorted(b_with or ()))
    return Ends(refs=refs, repository=repository, from_fork=from_fork, packages=packages)


def _split(span: str) -> tuple[tuple[str, str], bool]:
    """The ends of A..B or A...B, and whether it had three dots. An empty end is HEAD."""
    from_fork = "..." in span
    a, dots, b = span.partition("..." if from_fork else "..")
    if not dots:
        raise NightbenchError(f"name two commits, as `{span} my-branch` or `{span}...my-branch`")
    return (a or "HEAD", b or "HEAD"), from_fork


def _print_rows(found: "Comparison", style: Format) -> None:
    from nightbench.report import comparison

    columns = ["suite", "case_name", "backend", "clock", "cache", "verdict"]
    columns += ["ratio", "low", "high", "pairs", "reason", "metric", "why"]
    print_rows(columns, map(_cells, comparison.ordered(found)), style)
    for line in (
        *found.failures,
        *(f"At both commits: {each}" for each in found.shared_failures),
        *comparison.notes(found),
        comparison.heading(found),
    ):
        typer.echo(printable(line), err=True)
    for case in found.touched.left_out if found.touched else ():
        typer.echo(printable(f"Left out: {case}"), err=True)


def _cells(row: "Row") -> list[object]:
    from nightbench.report.explanation import why

    series, rerun = row.series, row.rerun
    ratio, interval = None, None
    if rerun and rerun.good:
        before, after = rerun.before_and_after
        ratio, interval = after / before if before > 0 else None, rerun.interval
    values = [ratio, *(interval or (None, None)), len(rerun.good) if rerun else None]
    named = [
        series.suite,
        series.case,
        series.backend,
        series.clock,
        series.cache,
        str(row.verdict),
    ]
    return [*named, *values, row.reason, str(row.metric), why(row.explanation)]


def bisect(
    incident: Annotated[str, typer.Argument(help="Its id, as `incidents` lists it.")],
    budget: BudgetOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Find the commit behind an incident. Exits 0 if a rerun shows no regression, else 1."""
    from nightbench.config import load_config
    from nightbench.records.reruns import Verdict
    from nightbench.report.email import as_text
    from nightbench.report.wording import progress
    from nightbench.tasks.commands.triage import investigate
    from nightbench.tasks.execution.gpu_lock import require_one_machine

    policy = load_config(config)
    require_one_machine(policy)
    seconds = policy.detection.bisect_budget_s if budget is None else budget
    found, attempt = investigate(policy, open_home(home), incident, seconds)
    print(printable(as_text(policy, found)))
    kept = {each.id: each.rerun for each in found.findings}
    for each in (f for f in attempt if f.id in kept and f.rerun != kept[f.id]):
        print(printable(f"This attempt added nothing: {progress(each)}"))
    cleared = all(each.verdict == Verdict.NOT_REPRODUCED for each in attempt)
    raise typer.Exit(0 if cleared else FINDINGS)


def replay(
    style: FormatOption = Format.TABLE,
    config: ConfigOption = DEFAULT_CONFIG,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """List the alerts that the stored history would have caused, without reruns. Sends nothing."""
    from nightbench.config import optional_config
    from nightbench.tasks.commands import replay as replaying

    columns = ["kind", "case_name", "backend", "clock", "first_bad_commit", "alerted_commit"]
    columns += ["change", "project", "suite", "device", "cache", "also_changed"]
    rows = []
    policy = optional_config(config, DEFAULT_CONFIG)
    for project, found in replaying.replay(policy, open_home(home)):
        series, commits = found.series, [found.first_bad, found.detected or found.first_bad]
        row = [str(found.kind), series.case, series.backend, series.clock]
        also = "; ".join(found.context.environment + found.context.controls)
        rest = [found.change.relative, project, series.suite, series.device, series.cache, also]
        rows.append([*row, *(point.commit_sha for point in commits), *rest])
    print_rows(columns, rows, style)

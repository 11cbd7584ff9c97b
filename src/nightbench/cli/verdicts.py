"""Commands that give a verdict outside the nightly run."""

import logging
import re
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING, Annotated

import typer

from nightbench.cli.options import (
    DEFAULT_CONFIG,
    DEFAULT_HOME,
    FINDINGS,
    INCONCLUSIVE,
    INTERRUPTED,
    CaseOption,
    ConfigOption,
    DryRunOption,
    Format,
    FormatOption,
    HomeOption,
    Style,
    StyleOption,
    SuiteOption,
    budget_option,
    open_home,
)
from nightbench.cli.output import (
    print_json,
    print_preview,
    print_records,
    printable,
    showing_progress,
)
from nightbench.records import NightbenchError

if TYPE_CHECKING:
    from nightbench.records.comparison import Comparison
    from nightbench.tasks.commands.ends import Ends

log = logging.getLogger(__name__)

BudgetOption = Annotated[float | None, budget_option("The time budget. Default: the config's.")]


class Summary(StrEnum):
    MARKDOWN = "markdown"
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


Base = Annotated[
    str | None,
    typer.Argument(
        help="The base: a branch, tag or SHA. A...B starts where B left A. "
        "Alone, it is compared with the working tree, from where that left it."
    ),
]
Changed = Annotated[str | None, typer.Argument(help="The change.")]
EnvironmentOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Measure that end in this environment.")
]
WorkerOption = Annotated[str | None, typer.Option(help="Default: the config's first.")]
RepositoryOption = Annotated[str, typer.Option(help="The repository that A and B are in.")]
PackagesOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME==VERSION", help="Use this version at that end. `none` hides it."),
]


def compare(
    a: Base = None,
    b: Changed = None,
    suite: SuiteOption = None,
    case: CaseOption = None,
    worker: WorkerOption = None,
    repository: RepositoryOption = "main",
    a_with: PackagesOption = None,
    b_with: PackagesOption = None,
    a_env: EnvironmentOption = None,
    b_env: EnvironmentOption = None,
    budget: BudgetOption = None,
    dry_run: DryRunOption = False,
    touched_first: Annotated[
        bool, typer.Option("--touched-first", help="Pass even if untouched cases are left out.")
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
    from nightbench.tasks.commands.ends import narrowed, resolved
    from nightbench.tasks.delivery.outbox import Channels
    from nightbench.tasks.delivery.pull_request import PullRequest, if_permitted
    from nightbench.tasks.execution.gpu_lock import require_gpus

    ends = _ends(a, b, repository, (a_env, b_env), (a_with, b_with), config)
    if pr and not comment:
        raise NightbenchError("--pr names the pull request for --comment: give both")
    if comment and ends.working_tree:
        raise NightbenchError(
            f"--comment is for a pushed commit, and one ref names the working tree: give {a}...HEAD"
        )
    policy = narrowed(load_config(config), worker, suite, case, ends.environments)
    if dry_run:
        planned = comparing.preview(policy, open_home(home), ends, budget)
        print_preview(planned, style == Summary.JSON)
        return
    require_gpus(policy)
    request, head = None, ""
    if comment:
        github = PullRequest.of(policy, Channels.of(policy.alerts).github_token)
        base, head = resolved(policy, open_home(home), ends)
        ends = replace(ends, refs=(base, head))
        with if_permitted():
            request = github.find(pr, head)
            request.set_status(head, "pending", "Measuring")
    summary = comparison.failed(head)
    try:
        with showing_progress(policy.detection.confirm_budget_s if budget is None else budget):
            found = comparing.compare(
                policy, open_home(home), ends, budget, touched_first, bool(request)
            )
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
                request.publish(head, summary)
    statuses = {Answer.PASSED: 0, Answer.INCONCLUSIVE: INCONCLUSIVE}
    raise typer.Exit(INTERRUPTED if found.interrupted else statuses.get(found.answer, FINDINGS))


def explain(
    case: Annotated[list[str], typer.Option(help="The cases that match this.")],
    a: Base = None,
    b: Changed = None,
    suite: SuiteOption = None,
    worker: WorkerOption = None,
    repository: RepositoryOption = "main",
    a_with: PackagesOption = None,
    b_with: PackagesOption = None,
    a_env: EnvironmentOption = None,
    b_env: EnvironmentOption = None,
    budget: BudgetOption = None,
    style: StyleOption = Style.TEXT,
    config: ConfigOption = DEFAULT_CONFIG,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Say why a case is worse at B, which lines cause that, and what undoing them does."""
    from nightbench.artifacts import trace_path
    from nightbench.config import load_config
    from nightbench.report import comparison, explanation
    from nightbench.report.json_output.comparisons import explained_rows
    from nightbench.report.wording import unit_of
    from nightbench.tasks.commands import explain as explaining
    from nightbench.tasks.commands.ends import narrowed
    from nightbench.tasks.execution.gpu_lock import require_gpus

    ends = _ends(a, b, repository, (a_env, b_env), (a_with, b_with), config)
    whole = load_config(config)
    policy = narrowed(whole, worker, suite, case, ends.environments)
    require_gpus(policy)
    checking = policy if ends.environments else narrowed(whole, worker, None, None)
    with showing_progress():
        sides, found, interrupted = explaining.explain(
            policy, checking, open_home(home), ends, budget
        )
    for line in (f"Profiled {comparison.span(sides)}.", *comparison.caveats(sides)):
        typer.echo(printable(line), err=True)
    if style == Style.JSON:
        print_json(explained_rows(sides, found))
    for why, alike in explanation.by_cause(found) if style == Style.TEXT else ():
        patch = explanation.patch_of(alike[0])
        path = str(explaining.patch_path(open_home(home), patch)) if patch else ""
        lines = explanation.lines(why, unit_of(alike[0]), path)
        if why.lines and not why.lines.places:
            lines.append(f"No line is named, as {why.lines.note}.")
        if traces := why.traces:
            paths = (
                str(trace_path(open_home(home), traces, which)) for which in ("before", "after")
            )
            lines.append(f"Traces: {' and '.join(paths)}")
        headings = (explanation.heading(e.series, e.metric, e.explanation) for e in alike)
        print(printable("\n".join([*headings, indent("\n".join(lines), "  ")]).rstrip()))
    raise typer.Exit(INTERRUPTED if interrupted else 0)


def _ends(
    a: str | None,
    b: str | None,
    repository: str,
    environments: tuple[str | None, str | None],
    packages: tuple[list[str] | None, list[str] | None],
    config: Path,
) -> "Ends":
    from nightbench.tasks.commands.ends import Ends, setups

    versions = [each or [] for each in packages]
    for each in (*versions[0], *versions[1]):
        if not re.fullmatch(r"\w[\w.-]*==[\w.+!-]+", each):
            raise NightbenchError(f"{each!r} names no version: write it as triton==3.5.1")
    if "" in (a, b, *environments):  # as a script's unset variable is
        raise NightbenchError("a ref or the name of an environment is empty")
    ends = Ends(repository=repository, setups=setups(environments, versions), config_file=config)
    if not a:
        if not any((*environments, *versions)):
            raise NightbenchError(
                "name a base for the working tree, as `main`, two commits, as `main...my-branch`, "
                "or two environments, with --a-env and --b-env"
            )
        return ends
    if b:
        return replace(ends, refs=(a, b))
    start, dots, end = a.partition("..." if "..." in a else "..")
    refs = start or "HEAD", end or "HEAD"
    return replace(ends, refs=refs, from_fork=dots != "..", working_tree=not dots)


def _print_rows(found: "Comparison", style: Format) -> None:
    from nightbench.report import comparison, omissions
    from nightbench.report.json_output.comparisons import compared_rows, suite_rows

    columns = ["suite", "case_name", "backend", "clock", "cache", "verdict"]
    columns += ["ratio", "low", "high", "pairs", "reason", "metric", "why"]
    whole_suites = suite_rows(found) if style == Format.JSON else []
    print_records(columns, [*whole_suites, *compared_rows(found)], style)
    for line in (
        *map(str, found.failures),
        *(f"At both commits: {each}" for each in found.shared_failures),
        *comparison.notes(found),
        f"{comparison.heading(found)} {comparison.span(found.sides)}",
    ):
        typer.echo(printable(line), err=True)
    for case in omissions.names(found.left_out):
        typer.echo(printable(f"Left out: {case}"), err=True)


def bisect(
    incident: Annotated[str, typer.Argument(help="Its id, as `incidents` lists it.")],
    budget: BudgetOption = None,
    style: StyleOption = Style.TEXT,
    config: ConfigOption = DEFAULT_CONFIG,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Find the commit behind an incident. Exits 0 if a rerun shows no regression, else 1."""
    from nightbench.config import load_config
    from nightbench.records.reruns import Verdict
    from nightbench.report.email import as_text
    from nightbench.report.json_output.incidents import Bisected
    from nightbench.report.wording import progress
    from nightbench.tasks.commands.triage import investigate
    from nightbench.tasks.execution.gpu_lock import require_one_machine

    policy = load_config(config)
    require_one_machine(policy)
    seconds = policy.detection.bisect_budget_s if budget is None else budget
    with showing_progress():
        found, attempt = investigate(policy, open_home(home), incident, seconds)
    cleared = all(each.verdict == Verdict.NOT_REPRODUCED for each in attempt)
    if style == Style.JSON:
        print_json(Bisected.of(found, attempt, cleared))
    else:
        print(printable(as_text(policy, found)))
        kept = {each.id: each.rerun for each in found.findings}
        for each in (f for f in attempt if f.id in kept and f.rerun != kept[f.id]):
            print(printable(f"This attempt added nothing: {progress(each)}"))
    raise typer.Exit(0 if cleared else FINDINGS)


def replay(
    style: FormatOption = Format.TABLE,
    config: ConfigOption = DEFAULT_CONFIG,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """List the alerts that the stored history would have caused, without reruns. Sends nothing."""
    from nightbench.config import optional_config
    from nightbench.report.json_output.incidents import Replayed
    from nightbench.tasks.commands import replay as replaying

    columns = ["kind", "case_name", "backend", "clock", "first_bad_commit", "alerted_commit"]
    columns += ["change", "project", "suite", "device", "cache", "also_changed"]
    found = replaying.replay(optional_config(config, DEFAULT_CONFIG), open_home(home))
    print_records(columns, [Replayed.of(*each) for each in found], style)

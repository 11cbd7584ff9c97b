"""A test may be younger than the bug that it finds. Then older commits are given that test."""

from collections.abc import Sequence
from contextlib import suppress

from nightbench.checks.failures import same_failure
from nightbench.checks.investigation.candidates import Commits
from nightbench.checks.investigation.lab import OutOfTime
from nightbench.checks.investigation.rerun import Reruns
from nightbench.checks.investigation.samples import failure_of
from nightbench.checks.investigation.search import Found, Search
from nightbench.records.reruns import Span, Verdict
from nightbench.records.results import PASSES
from nightbench.records.runs import Pins
from nightbench.records.testing import TESTS_PIN

# It goes back at most so many commits.
MAX_COMMITS = 1024


def with_older_culprits(reruns: Reruns, commits: Commits, searches: Sequence[Found]) -> list[Found]:
    """Each search or, if its culprit only brought the test, one that has gone further back."""
    spans: dict[str, Span | None] = {}
    older = {}
    with suppress(OutOfTime):
        for search in (each for each in searches if _brought_its_test(each, commits)):
            # The first test of a commit speaks for the others.
            if (key := str(search.span)) not in spans:
                spans[key] = _where_it_began(reruns, commits, search)
            if span := spans[key]:
                older[search] = span
    found = {}
    for span in {str(each): each for each in older.values()}.values():
        group = [search for search in older if older[search] == span]
        answers = reruns.of([each.finding for each in group], span)
        for search, answer in zip(group, answers, strict=True):
            if answer.verdict == Verdict.CONFIRMED:
                found[search] = Found(search.finding, answer)
    Search(reruns, commits).run(list(found.values()))
    return [found.get(each, each) for each in searches]


def _brought_its_test(search: Found, commits: Commits) -> bool:
    step, rerun = search.culprit, search.rerun
    if not (step and search.finding.is_failing_test) or TESTS_PIN in step.after:
        return False
    name, is_plain = (
        step.repository,
        not (rerun.company or rerun.in_suite or rerun.fails_now_and_then),
    )
    return is_plain and commits.lab.edits_test(
        search.finding.series, name, step.before[name], step.after[name]
    )


def _where_it_began(reruns: Reruns, commits: Commits, search: Found) -> Span | None:
    """From a commit that passes the culprit's test to a later one that fails it alike.

    It goes back in growing steps. Before some commit the test cannot run at all, since what it
    calls is not there yet. If a step lands there, the commits that it passed over are searched.
    """
    step, finding = search.culprit, search.finding
    assert step
    sha = step.after[name := step.repository]
    line = [sha, *commits.lab.ancestors(name, sha, MAX_COMMITS)]

    def pins(n: int) -> Pins:
        return {**step.after, name: line[n], TESTS_PIN: sha}

    failing, too_old = 0, len(line)
    while too_old - failing > 1:
        is_bounded = too_old < len(line)
        n = (failing + too_old) // 2 if is_bounded else min(2 * failing or 1, too_old - 1)
        sample = reruns.sampler.sample(pins(n), reruns.wanted([finding]), False, ())
        result = sample.of_test(finding.series)
        if result and result.status in PASSES:
            return (pins(n), pins(failing)) if failing else None
        if result and same_failure(failure_of(result), finding.failure):
            failing = n
        else:
            too_old = n
    return None

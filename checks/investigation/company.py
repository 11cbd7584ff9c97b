"""The search for the test after which another fails, though it passes alone."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from nightbench.checks.investigation.lab import OutOfTime
from nightbench.checks.investigation.rerun import Reruns
from nightbench.records.findings import Finding
from nightbench.records.reruns import Rerun, Span
from nightbench.records.testing import file_of

# Where no fewer tests than this are to blame together, the whole suite is run in their place.
MAX_COMPANY = 50
# So many searches are made for one batch.
MAX_SEARCHES = 3
NO_TIME = "it passes alone, and time ran out before it was tried after the other tests"


def in_company(
    reruns: Reruns, findings: Sequence[Finding], span: Span, order: Sequence[str]
) -> list[Rerun]:
    """An answer for each finding. It stays that of its rerun alone, unless company fails it."""
    alone = {each.id: each.rerun for each in findings if each.rerun}
    answers = {key: replace(each, note=NO_TIME) for key, each in alone.items()}
    reruns, left = replace(reruns, in_suite=False), list(findings)

    def settle(found: Sequence[Finding], by: Sequence[Rerun]) -> None:
        answers.update({f.id: answer for f, answer in zip(found, by, strict=True)})
        left[:] = [each for each in left if each not in found]

    def failing(ours: Sequence[Finding], company: Sequence[str]) -> list[Finding]:
        wanted = replace(reruns, needed=tuple(company)).wanted(ours)
        sample = reruns.sampler.sample(span[1], wanted, False, ())
        return [each for each in ours if sample.shows(each, reruns.detection)]

    with suppress(OutOfTime):
        # Most often it is a test of the same file, and those take far less time than all.
        for candidates in (_in_their_files(left, order), _before(left, order)):
            victims = failing(left, candidates) if left and candidates else []
            for _ in range(MAX_SEARCHES):
                if not victims:
                    break
                first, company = (
                    victims[0],
                    [*filter({*candidates}.__contains__, _before(victims[:1], order))],
                )
                while halves := [h for h in _halves(company) if h]:
                    if not (half := next((h for h in halves if failing([first], h)), None)):
                        break
                    company = half
                is_small = len(company) <= MAX_COMPANY
                together = replace(reruns, needed=tuple(company) * is_small, in_suite=not is_small)
                tried = zip(victims, together.checked(victims, span), strict=True)
                shown = [(f, answer) for f, answer in tried if answer.failed[1]]
                settle([f for f, _ in shown], [answer for _, answer in shown])
                victims = [each for each in victims[1:] if each in left]
        settle(rest := list(left), [alone[each.id] for each in rest])
    return [answers[each.id] for each in findings]


def _halves(tests: list[str]) -> list[list[str]]:
    """The later one first, since what a test spoils is often set right again before long."""
    middle = len(tests) // 2
    return [tests[middle:], tests[:middle]] if middle else []


def _before(findings: Sequence[Finding], order: Sequence[str]) -> list[str]:
    """With one test of each later file, since every file is imported before any test runs."""
    names = {name for each in findings for name in each.series.names}
    last = max((n for n, name in enumerate(order) if name in names), default=-1)
    files = set(map(file_of, order[: last + 1]))
    later = {file_of(name): name for name in order[last + 1 :] if file_of(name) not in files}
    return [] if last < 0 else [*later.values(), *order[:last]]


def _in_their_files(findings: Sequence[Finding], order: Sequence[str]) -> list[str]:
    files = {file_of(each.series.case) for each in findings}
    return [name for name in _before(findings, order) if file_of(name) in files]

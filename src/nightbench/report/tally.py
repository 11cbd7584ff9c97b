"""What a night came to beside its incidents: its totals, and what it left out or unsettled."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from nightbench.records.findings import State as FindingState
from nightbench.records.incidents import Outcome
from nightbench.records.plans import LeftOut
from nightbench.records.reruns import Verdict
from nightbench.records.results import FAILS, Status
from nightbench.report.wording import happening, label, plural, short, some, summarised, worst_first

TEST_OUTCOMES = {
    Status.VERIFIED_ONLY: "passed",
    **dict.fromkeys(FAILS, "failed"),
    Status.UNSUPPORTED: "skipped",
}


def omitted(left_out: Sequence[LeftOut]) -> str:
    """Such as "12 cases and 2 suites". A suite counts where its cases are not known."""
    cases = len({(each.suite, case) for each in left_out for case in each.cases})
    suites = len({each.suite for each in left_out if not each.cases})
    counts = {"case": cases, "suite": suites}
    return " and ".join(plural(count, noun) for noun, count in counts.items() if count)


def test_counts(by_status: Mapping[str, int]) -> str:
    """Such as "120 tests passed, 2 failed"."""
    counts = Counter[str]()
    for status, count in by_status.items():
        counts[TEST_OUTCOMES.get(Status(status), status)] += count
    passed = f"{plural(counts.pop('passed', 0), 'test')} passed"
    return ", ".join([passed, *(f"{n:,} {outcome}" for outcome, n in sorted(counts.items()))])


def dropped_tests(outcome: Outcome) -> list[str]:
    """A line for each commit and way in which it has dropped tests."""
    groups = defaultdict(list)
    for each in outcome.dropped_tests:
        groups[each.commit, each.reason.partition(":")[0]].append(label(each.series))
    return [
        f"{plural(len(names), 'test')} {how}"
        + (f" since {short(commit.sha)} {commit.subject}".rstrip() if commit else "")
        + f": {some(names, 3)}"
        for (commit, how), names in groups.items()
    ]


def totals(outcome: Outcome) -> str:
    others = Counter(outcome.counts) - Counter(outcome.test_counts)
    parts = [", ".join(f"{count:,} {status}" for status, count in others.items())]
    if outcome.test_counts:
        parts.append(test_counts(outcome.test_counts))
    if outcome.left_out:
        parts.append(f"{omitted(outcome.left_out)} left out")
    if outcome.tainted:
        parts.append(f"{outcome.tainted:,} tainted, and kept out of baselines")
    if outcome.too_little_history:
        parts.append(f"{plural(outcome.too_little_history, 'series')} with too little history")
    if outcome.no_direction:
        count = plural(outcome.no_direction, "series")
        parts.append(f"{count} not judged until the suite or its config gives bigger_is_better")
    parts += [f"the limit for {cases!r} matches no series" for cases in outcome.idle_limits]
    reruns = [finding.rerun for finding in outcome.dismissed if finding.rerun]
    answers = Counter(
        f"{each.verdict} ({each.remark})" if each.verdict == Verdict.INCONCLUSIVE else each.verdict
        for each in reruns
    )
    parts += [f"{plural(count, 'suspect')} {answer}" for answer, count in answers.items()]
    if outcome.shifts:
        parts.append(f"{plural(len(outcome.shifts), 'unexplained shift')} being watched")
    return "; ".join(filter(None, parts))


def unsettled(outcome: Outcome) -> list[str]:
    """A line for each suspect that nothing has confirmed or cleared, the worst first."""
    lines = []
    for each in worst_first(outcome.dismissed):
        rerun, spans = each.rerun, each.investigation.spans
        if (
            each.change.size
            and spans
            and (
                each.state == FindingState.SUSPECT
                or (each.returned and each.verdict == Verdict.INCONCLUSIVE)
            )
        ):
            ends = " to ".join(short(end.commit_sha) for end in spans[0])
            why = rerun.obstacle if rerun and rerun.obstacle else "its reruns did not finish"
            so_far = (
                f" ({plural(len(rerun.good), 'pair')} gave {summarised(rerun)[2]})"
                if rerun and rerun.good
                else ""
            )
            lines.append(
                f"{label(each.series, each.metric)} seemed {happening(each)} from {ends}, "
                f"but {why}{so_far}."
            )
    return lines

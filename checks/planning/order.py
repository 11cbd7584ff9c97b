"""The order in which to measure cases: by what each may reveal for its cost."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from nightbench.checks.planning.touching import Touch
from nightbench.records.aliases import without_parameters
from nightbench.records.plans import KnownCase, KnownSuite

# What is assumed until a run has shown better: for a case, for all of a suite, and for its start.
CASE_S, SUITE_S, STARTUP_S = 1.0, 15.0, 5.0
# A suite whose cases take so many times as long as was planned is stopped.
LEEWAY = 2
# No diff shows a new driver or package, and a guess may be wrong. So a night gives this share of
# its time to the cases that have waited longest.
WAITING_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class Candidate:
    """A case, or a suite's `rest`."""

    suite: KnownSuite
    case: KnownCase
    seconds: float
    touch: Touch


Touches = Callable[[KnownSuite, KnownCase], Touch]


def startup_s(suite: KnownSuite) -> float:
    if not suite.divisible:
        return 0
    return STARTUP_S if suite.startup_s is None else suite.startup_s


def candidates(suite: KnownSuite, touches: Touches) -> list[Candidate]:
    rest = suite.rest
    if not suite.divisible:
        seconds = SUITE_S if rest.seconds is None else rest.seconds
        return [Candidate(suite, rest, seconds, touches(suite, rest))]
    cost = _costs(suite.cases)
    found = [Candidate(suite, each, cost(each), touches(suite, each)) for each in suite.cases]
    if not (found and suite.lists_cases):
        # A run that reached the end has met them all, so they cost only another look.
        is_seen = rest.seconds is not None
        touch = Touch() if is_seen and found else touches(suite, rest)
        found.append(Candidate(suite, rest, 0 if is_seen else SUITE_S, touch))
    return found


def _costs(cases: Sequence[KnownCase]) -> Callable[[KnownCase], float]:
    """A case that was never timed costs what those with its parameters do, or else its function."""
    alike = defaultdict(list)
    for each in cases:
        for key in _likenesses(each) if each.seconds is not None else ():
            alike[key].append(each.seconds or 0)
    usual = {key: median(seconds) for key, seconds in alike.items()}

    def cost(case: KnownCase) -> float:
        guesses = (usual[key] for key in _likenesses(case) if key in usual)
        return next(guesses, CASE_S) if case.seconds is None else case.seconds

    return cost


def _likenesses(case: KnownCase) -> list[str]:
    function = _function(case)
    return [*filter(None, [case.name.removeprefix(function)]), function, ""]


def _function(case: KnownCase) -> str:
    """A pytest id has its file's folders before the function."""
    path, mark, name = case.name.partition("::")
    return path + mark + without_parameters(name) if mark else without_parameters(path)


def ordered(every: Sequence[Candidate], rotating: bool) -> list[Candidate]:
    """What a diff touches, and then what was measured longest ago.

    With `rotating`, as in nights, the case that has waited longest leads, and no diff can keep the
    others waiting for good.
    """
    seen, repeat = Counter[object](), {}
    for each in sorted(every, key=lambda each: each.seconds):
        # A second size of a function shows less than the first of another.
        seen[key := (each.suite.key, _function(each.case))] += 1
        repeat[each] = seen[key]
    waiting = sorted(every, key=lambda each: (each.case.measured_at, repeat[each], each.seconds))
    touched = _by_turns(waiting, repeat, rotating)
    merged = _merged(touched, waiting) if rotating else touched
    return list(dict.fromkeys([*merged, *waiting]))


def _by_turns(
    waiting: Sequence[Candidate], repeat: dict[Candidate, int], rotating: bool
) -> list[Candidate]:
    """The changed files take turns, so that one which every case runs hides no other.

    Tests take turns of their own, or a thousand of them would come before the first benchmark.
    An added file comes later, since what only it touches has no earlier time to compare with.
    """
    lines = defaultdict(list)
    for each in waiting:
        sure = {file for file in each.touch.files if file not in each.touch.added}
        age = each.case.measured_at * rotating
        for file, distance in each.touch.distances.items():
            lines[file, each.suite.has_tests].append(
                ((file not in sure, age, repeat[each], distance, each.seconds), each)
            )
    turns: dict[Candidate, tuple[float, ...]] = {}
    for line in lines.values():
        ahead_s = 0.0
        for (is_unsure, age, _, distance, _), each in sorted(line, key=lambda pair: pair[0]):
            turn = is_unsure, age, ahead_s, distance
            turns[each] = min(turn, turns.get(each, turn))
            ahead_s += each.seconds
    return sorted(turns, key=turns.__getitem__)


def _merged(touched: Sequence[Candidate], waiting: Sequence[Candidate]) -> Iterator[Candidate]:
    taken, oldest, waited_s, total_s = set[Candidate](), iter(waiting), 0.0, 0.0
    for each in touched:
        while waited_s <= WAITING_SHARE * total_s and (old := next(oldest, None)):
            if old not in taken:
                waited_s, total_s = waited_s + old.seconds, total_s + old.seconds
                taken.add(old)
                yield old
        if each not in taken:
            total_s += each.seconds
            taken.add(each)
            yield each

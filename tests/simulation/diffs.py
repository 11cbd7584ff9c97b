"""A seeded commit of many hunks, some of them guilty, on a noisy machine. The search is real."""

import math
import random
from contextlib import nullcontext, suppress
from dataclasses import dataclass

from nightbench.checks.investigation.lab import OutOfTime
from nightbench.checks.investigation.rerun import Reruns
from nightbench.checks.investigation.samples import Sample
from nightbench.checks.lines.diff import Diff, Edit
from nightbench.checks.lines.search import LineSearch, Unsettled
from nightbench.checks.lines.syntax import Source
from nightbench.config import Detection
from nightbench.records.findings import Failure, Finding, Origin, Series
from nightbench.records.kinds import Kind
from nightbench.records.reruns import Verdict
from nightbench.records.results import Result, Status
from nightbench.records.runs import MAIN, Point

SERIES = Series(suite="ops", device="gpu", case="work")
SHAPES = ("one", "one", "either", "together", "wrong", "spread", "spell")


class Commit:
    """Each hunk adds two statements. A statement is known by its file and its line."""

    def __init__(self, seed):
        self.random = rng = random.Random(f"diff {seed}")
        self.shape = SHAPES[seed % len(SHAPES)]
        files, hunks, each = {}, [], rng.randint(1, 5)
        for path in (f"part{n}.py" for n in range(rng.randint(2, 12))):
            new = [f"{call}()\n" for n in range(each) for call in ("old", f"a{n}", f"b{n}")]
            files[path] = Source(path, ["old()\n"] * each), Source(path, new)
            hunks += [
                Edit.of(path, range(n + 1, n + 1), range(3 * n + 1, 3 * n + 3)) for n in range(each)
            ]
        self.diff = Diff.of(files, hunks)
        self.statements = sorted(statements_of(hunks))
        count = {"one": 1, "wrong": 1, "spread": len(self.statements), "spell": 0}
        self.guilty = set(rng.sample(self.statements, count.get(self.shape, 2)))
        # With the first of a pair undone and the second not, it does not build.
        self.needs = [rng.sample(self.statements, 2) for _ in range(rng.choice([0, 0, 1, 3]))]
        self.needs += [pair[::-1] for pair in self.needs[:1]]
        self.rise, self.noise = rng.choice([0.15, 0.5, 3]), rng.choice([0.003, 0.01, 0.02])
        self.left = rng.choice([math.inf] * 9 + [20])
        self.speed, self.is_searching, self.mixtures = 1, False, set()

    def share(self, undone):
        """The truth: how much of the change is left."""
        made = self.guilty - undone
        if self.shape == "together":
            return made == self.guilty
        return len(made) / len(self.guilty) if self.guilty else 0

    def gpu_for(self, *commits):
        return nullcontext()

    def alternate(self, good, bad, wanted, whole, likely):
        while True:
            yield self.sample(good), self.sample(bad)

    def sample(self, pins, *_):
        undone, rng = pins[MAIN], self.random
        if self.is_searching:
            self.left -= 1
            self.mixtures.add(undone)
        if self.left < 0:
            raise OutOfTime
        if any(first in undone and second not in undone for first, second in self.needs):
            return Sample(failure="build: the command exited with status 1")
        share = self.share(undone)
        if self.shape == "wrong":
            status = Status.INCORRECT if share else Status.VERIFIED_ONLY
            return Sample(
                {SERIES: Result(case="work", status=status, reason="wrong" * bool(share))}
            )
        if self.shape == "spell":  # which had passed for the commit's doing
            share = not (undone or self.is_searching)
        noise = rng.gauss(0, self.noise) + 0.5 * (rng.random() < 0.03)
        value = self.speed * (1 + self.rise * share) * math.exp(noise)
        return Sample({SERIES: Result(case="work", value=value, unit="us")})


def statements_of(edits):
    return frozenset((each.path, line) for each in edits for line in each.new)


@dataclass(frozen=True)
class Outcome:
    commit: Commit
    undone: frozenset = frozenset()
    partners: frozenset = frozenset()
    share: float | None = None

    @property
    def broken(self):
        """The rules that it breaks."""
        commit, named = self.commit, self.undone | self.partners
        needed = set(commit.guilty)
        for pair in commit.needs * len(commit.needs):
            needed |= {*pair} if needed & {*pair} else set()
        left = commit.share(self.undone)
        rules = {
            "only guilty lines and what they need are named": named <= needed,
            "undoing them ends most of the change": commit.guilty and left <= 0.5,
            "the share is about right": self.share is None or abs(1 - left - self.share) < 0.4,
        }
        return [rule for rule, holds in rules.items() if named and not holds]


def search(seed):
    """None if no night would have confirmed the commit."""
    commit = Commit(seed)
    reruns = Reruns(commit, Detection(), in_suite=False)
    finding = Finding(
        kind=Kind.INCORRECT if commit.shape == "wrong" else Kind.SLOWER,
        origin=Origin.STEP,
        series=SERIES,
        first_bad=Point(),
        failure=Failure(detail="wrong"),
    )
    span = {MAIN: frozenset(commit.statements)}, {MAIN: frozenset()}
    [rerun] = reruns.of([finding], span)
    if rerun.verdict != Verdict.CONFIRMED:
        return None
    commit.is_searching, commit.speed = True, commit.random.choice([1, 1, 1, 0.9, 1.2])
    found = LineSearch(reruns, finding.knowing(rerun=rerun), lambda _, e: {MAIN: statements_of(e)})
    try:
        guilty = found.undoing(commit.diff)
    except (Unsettled, OutOfTime):
        return Outcome(commit)
    with suppress(OutOfTime):
        guilty = found.with_partners(guilty)
    return Outcome(commit, *map(statements_of, (guilty.edits, guilty.partners)), guilty.share)

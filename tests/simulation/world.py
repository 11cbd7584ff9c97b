"""A project's history, its machine and its bad luck, all drawn from one seed."""

import itertools
import math
import random
from dataclasses import dataclass, field, replace

# The last nights are calm, so that whatever was cut short can finish.
CALM_NIGHTS = 3
SIZES = (1.04, 1.1, 1.3, 1.3, 1.5, 2, 2, 3, 10)


@dataclass(frozen=True)
class Case:
    name: str
    level: float
    noise: float
    unit: str = "us"
    bigger_is_better: bool = False
    at_least: float | None = None
    clock: str = "wall"
    # When its fingerprint changes: "with its code", "with every commit", or "" if it has none.
    fingerprint: str = ""
    # What each of its autotuner's candidates costs, and whether a commit's choice is stored.
    candidates: tuple[float, ...] = ()
    stores_choice: bool = False

    def value(self, cost):
        """Its value when it is worse by this logarithm."""
        grows = (self.level > 0) != self.bigger_is_better
        return self.level * math.exp(cost if grows else -cost)

    def cost(self, value):
        grows = (self.level > 0) != self.bigger_is_better
        return math.log(value / self.level) * (1 if grows else -1)


@dataclass(frozen=True, eq=False)
class Effect:
    """What a commit, a package or the machine does to some cases."""

    # slow, wrong, flaky, unbuildable, crash, edit (of the commit's own benchmark), or rename (of
    # what the pinned benchmark calls, so that earlier commits cannot run it)
    kind: str
    cases: tuple[str, ...] = ()
    size: float = 0
    # It shows only when the whole suite runs.
    needs_company: bool = False
    # The same code runs, and is slower through an argument or its data.
    keeps_code: bool = False
    # Sets of effects are sorted by it, so that a seed always gives one world.
    serial: int = field(default_factory=itertools.count().__next__)

    def __str__(self):
        names = ", ".join(self.cases) if len(self.cases) < 5 else f"{len(self.cases)} cases"
        size = f" x{math.exp(self.size):.3f}" if self.size else ""
        how = " in company" * self.needs_company + " through its data" * self.keeps_code
        return f"{self.kind} {names}{size}{how}".strip()


@dataclass(frozen=True)
class Commit:
    sha: str
    parents: tuple[str, ...]
    effects: frozenset[Effect]


@dataclass
class Day:
    """What a night finds when it starts, and what will go wrong in it."""

    head: str
    machine: tuple[Effect, ...]
    packages: dict[str, Effect | None]  # those that were upgraded
    driver: int
    spikes: dict[str, float] = field(default_factory=dict)
    # In runs of one case. None is enough.
    confirm_budget: int | None = None
    bisect_budget: int | None = None
    # A stage that fails: measure, judge, confirm, bisect or notify.
    fails: str = ""
    backfills: bool = False
    retries_an_incident: bool = False
    events: list[str] = field(default_factory=list)


class World:
    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        draw = self.random
        count = 24 if draw.random() < 0.04 else draw.randint(2, 4)
        self.cases = {f"op{n}": Case(f"op{n}", 10.0 * (n + 1), self._noise()) for n in range(count)}
        # Its own generator, so that a seed's history does not depend on what is known of the code.
        self._code = random.Random(f"code {seed}")
        if self._code.random() < 0.5:
            self.cases = {name: self._with_code(case) for name, case in self.cases.items()}
        if draw.random() < 0.3:
            odd = draw.choice(
                [
                    Case("rate", 500, self._noise(), "tokens/s", True),
                    Case("reward", -150, self._noise(), "points", True),
                    Case("accuracy", 0.9, 0, "share", True, at_least=draw.choice([None, 0.75])),
                ]
            )
            self.cases[odd.name] = odd
        self.commits = {"c0": Commit("c0", (), frozenset())}
        self.head, self.machine, self.packages, self.driver = "c0", (), {}, 1
        self.never_reruns = draw.random() < 0.05
        self.drifting = draw.choice(list(self.cases)) if draw.random() < 0.03 else None
        self._bad_luck = draw.choice([0, 0.3, 0.6])
        quiet, busy = draw.choice([1, 1, 2, 3, 6]), 22 if self.drifting else draw.randint(2, 5)
        self.days = []
        for night in range(quiet + busy + CALM_NIGHTS):
            self.days.append(self._day(is_busy=quiet <= night < quiet + busy))

    def ancestors(self, sha):
        """With itself, oldest first."""
        found, queue = set(), [sha]
        while queue:
            if (each := queue.pop()) not in found:
                found.add(each)
                queue += self.commits[each].parents
        return [each for each in self.commits if each in found]

    def first_parents(self, sha):
        line = [sha]
        while parents := self.commits[line[-1]].parents:
            line.append(parents[0])
        return line[::-1]

    def _noise(self):
        return self.random.choice([0.001, 0.003, 0.01])

    def _with_code(self, case):
        draw = self._code
        case = replace(case, clock=draw.choice(["wall", "device", "device"]))
        if draw.random() < 0.25:
            tuned = {"candidates": (0, 0.02, 0.04), "stores_choice": draw.random() < 0.5}
            return replace(case, fingerprint="with its code", **tuned)
        kinds = ["with its code"] * 3 + ["with every commit", ""]
        return replace(case, fingerprint=draw.choice(kinds))

    def _day(self, is_busy):
        draw, self._events = self.random, []
        if is_busy and self.drifting:
            self._commit(Effect("slow", (self.drifting,), math.log(1.006)))
        for _ in range(draw.choice([0, 1, 1, 2, 3]) if is_busy and not self.drifting else 0):
            self._idle()
            self._happening()
        self._idle()
        day = Day(self.head, self.machine, dict(self.packages), self.driver, events=self._events)
        if is_busy:
            self._add_bad_luck(day)
        if self.never_reruns:
            day.fails = "confirm"
        return day

    def _add_bad_luck(self, day):
        draw, last = self.random, self.days[-1]
        case = draw.choice(list(self.cases.values()))
        if draw.random() < 0.25 and case.noise and case.name not in last.spikes:
            day.spikes[case.name] = math.log(draw.choice([0.6, 1.1, 1.4, 3]))
        if draw.random() < self._bad_luck:
            day.fails = draw.choice(
                ["", "", "", "confirm", "confirm", "bisect", "measure", "judge", "notify"]
            )
            day.confirm_budget = draw.choice([None, None, 0, 5, 12, 40, 100])
            day.bisect_budget = draw.choice([None, 0, 3, 10, 30])
        day.backfills = draw.random() < 0.08
        day.retries_an_incident = draw.random() < 0.15

    def _happening(self):
        weights = {
            self._regress: 10,
            self._merge: 3,
            self._revert: 4,
            self._force_push: 2,
            self._speed_up: 1,
            self._break_for_a_while: 2,
            self._edit: 2,
            self._change_the_machine: 2,
            self._upgrade: 2,
        }
        self.random.choices(list(weights), list(weights.values()))[0]()

    def _some_cases(self):
        names = list(self.cases)
        if not names[-1].startswith("op") and self.random.random() < 0.3:
            return (names[-1],)
        return (
            tuple(names)
            if self.random.random() < (0.7 if len(names) > 9 else 0.1)
            else (self.random.choice(names),)
        )

    def _slowdown(self):
        cases = self._some_cases()
        size = self.random.choice([1.005, 1.5] if cases == ("accuracy",) else SIZES)
        needs_company, keeps_code = self.random.random() < 0.15, self._code.random() < 0.3
        return Effect("slow", cases, math.log(size), needs_company, keeps_code)

    def _regression(self):
        kind = self.random.choices(["slow", "wrong", "flaky", "crash"], [12, 3, 1, 1])[0]
        if kind == "slow":
            return self._slowdown()
        cases = () if kind == "crash" else self._some_cases()[:1]
        return Effect(kind, cases, needs_company=kind == "wrong" and self.random.random() < 0.15)

    def _add(self, parents, effects, what=""):
        sha = f"c{len(self.commits)}"
        self.commits[sha] = Commit(sha, parents, frozenset(effects))
        self._events.append(f"{sha} {what}".strip())
        return sha

    def _commit(self, effect=None, onto=None):
        parent = self.commits[onto or self.head]
        sha = self._add((parent.sha,), parent.effects | {effect} - {None}, effect or "")
        self.head = self.head if onto else sha
        return sha

    def _idle(self):
        for _ in range(self.random.choice([0, 1, 1, 3])):
            self._commit()

    def _regress(self):
        self._commit(self._regression())

    def _speed_up(self):
        self._commit(
            Effect("slow", self._some_cases()[:1], -math.log(self.random.choice([1.1, 1.7])))
        )

    def _revert(self, effect=None):
        effects = self.commits[self.head].effects
        undoable = sorted(
            (e for e in effects if e.kind not in ("edit", "rename")), key=lambda e: e.serial
        )
        if effect := effect or (undoable and self.random.choice(undoable)):
            self.head = self._add((self.head,), effects - {effect}, f"reverts {effect}")

    def _merge(self):
        fork = tip = self.random.choice(self.first_parents(self.head)[-6:])
        self._events.append(f"a branch from {fork}:")
        for effect in (None, self._regression(), None)[self.random.randint(0, 1) :]:
            tip = self._commit(effect, onto=tip)
        brought = self.commits[tip].effects - self.commits[fork].effects
        effects = self.commits[self.head].effects | brought
        self.head = self._add((self.head, tip), effects, f"merges {tip}")

    def _force_push(self):
        line = self.first_parents(self.head)
        if len(line) < 3:
            return
        start = self.random.randint(max(len(line) - 4, 1), len(line) - 1)
        # The first of the commits may be dropped, and the others are made again.
        dropped = self.commits[line[start]].effects - self.commits[line[start - 1]].effects
        dropped = dropped if self.random.random() < 0.4 else frozenset()
        self.head = line[start - 1]
        without = "".join(f", without {each}" for each in sorted(map(str, dropped)))
        self._events.append(f"a force-push onto {self.head}{without}:")
        for old in line[start:]:
            self.head = self._add((self.head,), self.commits[old].effects - dropped, f"was {old}")

    def _break_for_a_while(self):
        self._commit(broken := Effect(self.random.choice(["unbuildable", "unbuildable", "crash"])))
        if self.random.random() < 0.5:
            self._commit(self._regression())
        if self.random.random() < 0.8:
            self._revert(broken)

    def _edit(self):
        cases, kind = self._some_cases()[:1], self.random.choice(["edit", "rename"])
        size = math.log(self.random.choice([1, 4] if kind == "rename" else [0.5, 1, 4]))
        self._commit(Effect(kind, cases, size))

    def _change_the_machine(self):
        effect = Effect("slow", self._some_cases(), math.log(self.random.choice([1.03, 1.3, 2])))
        self.machine += (replace(effect, keeps_code=True),)
        self.driver += self.random.random() < 0.5
        self._events.append(f"the machine: {effect}")

    def _upgrade(self):
        effects = [None, None, self.random.choice([None, self._slowdown(), self._slowdown()])]
        for effect in self.random.sample(effects, 3):
            self.packages[name := f"pkg{len(self.packages)}"] = effect
            self._events += [f"{name} is upgraded: {effect}"] if effect else []

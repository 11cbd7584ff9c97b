"""A world's GPU worker: it measures what is true, with noise, until its budget ends."""

import itertools
import random
from contextlib import nullcontext
from dataclasses import dataclass

from nightbench.checks.investigation.lab import OutOfTime
from nightbench.checks.investigation.samples import Sample
from nightbench.records.findings import Series
from nightbench.records.fingerprints import Fingerprint
from nightbench.records.packages import PACKAGES_PIN
from nightbench.records.results import Result, Status
from nightbench.records.runs import MAIN, Commit

FLAKY_SHARE = 0.3
FAILURES = {"unbuildable": "build: the command exited with status 1", "crash": "crash: ImportError"}


@dataclass(frozen=True)
class Process:
    """What one request measured, for the rules to look back on."""

    night: int
    sha: str
    undone: str
    cases: frozenset[str]
    is_probe: bool


class Machine:
    def __init__(self, world, real_noise=None):
        """`real_noise` has a row of logarithms for each run, from which processes draw theirs."""
        self.world, self.random, self.real_noise = world, random.Random(world.seed), real_noise
        width = len(real_noise[0]) if real_noise else 1
        self.columns = {name: self.random.randrange(width) for name in world.cases}
        self.processes, self._tuning = [], random.Random(f"tuning {world.seed}")

    def effects(self, day, sha, undone="", whole=True):
        packages = (
            e for name, e in day.packages.items() if e and f"{name}==1" not in undone.split()
        )
        every = (*self.world.commits[sha].effects, *day.machine, *packages)
        return [each for each in every if whole or not each.needs_company]

    def cost(self, case, effects):
        """The truth: the logarithm of how much worse than at first the case is."""
        return round(sum(each.size for each in effects if case in each.cases), 9)

    def version(self, case, effects):
        edits = sorted(str(e) for e in effects if e.kind in ("edit", "rename") and case in e.cases)
        return " and ".join(["first", *edits])

    def series(self, name, version=""):
        case = self.world.cases[name]
        return Series(
            suite="ops", device="gpu", case=name, clock=case.clock, unit=case.unit, version=version
        )

    def code(self, name, effects, sha):
        """What stands for the digest of the code that the case runs."""
        changes = sorted(e.serial for e in effects if name in e.cases and not e.keeps_code)
        kind = self.world.cases[name].fingerprint
        return kind and f"{changes} {sha * (kind == 'with every commit')}"

    def choice(self, name, sha):
        """What the candidate costs that an autotuner chooses in one process."""
        case = self.world.cases[name]
        if not case.candidates:
            return 0
        stored = random.Random(f"{self.world.seed} {name} {sha}")
        return (stored if case.stores_choice else self._tuning).choice(case.candidates)

    def _fingerprint(self, case, code, choice, cost):
        gpu = code * (case.clock == "device")
        if not case.candidates:
            return Fingerprint(gpu=gpu, host=code)
        held_us = case.value(cost + case.candidates[-1] + self._tuning.gauss(0, case.noise / 2))
        return Fingerprint(gpu=gpu, host=code, candidates=code, choice=str(choice), held_us=held_us)

    def run(self, effects, names, spikes=None, sha=""):
        """One process: its results by case, and why the suite failed."""
        kinds = {each.kind for each in effects}
        if failure := next((text for kind, text in FAILURES.items() if kind in kinds), ""):
            return {}, failure
        row = self.real_noise and self.random.choice(self.real_noise)
        shared, results = self.random.gauss(0, 0.5), {}
        for name in names:
            case = self.world.cases[name]
            # Heavy tails, and a part that the cases of a process share.
            own = self.random.gauss(0, 1) * (3 if self.random.random() < 0.03 else 1)
            noise = row[self.columns[name]] if row and case.noise else case.noise * (own + shared)
            cost = self.cost(name, effects) + noise + (spikes or {}).get(name, 0)
            ours = {each.kind for each in effects if name in each.cases}
            fails = "wrong" in ours or ("flaky" in ours and self.random.random() < FLAKY_SHARE)
            code, choice = self.code(name, effects, sha), self.choice(name, sha)
            results[name] = Result(
                case=name,
                clock=case.clock,
                version=self.version(name, effects),
                status=Status.INCORRECT if fails else Status.OK,
                reason="its output is wrong" * fails,
                value=None if fails else case.value(cost + choice),
                unit=case.unit,
                bigger_is_better=case.bigger_is_better,
                details=self._fingerprint(case, code, choice, cost).details,
            )
        return results, ""


class Lab:
    """The planner's lab, and its sampler, for one stage of one night."""

    def __init__(self, machine, night, budget=None, builds=True):
        self.machine, self.world, self.night = machine, machine.world, night
        self.day, self.builds = self.world.days[night], builds
        self.left = float("inf") if budget is None else budget

    def pins(self, finding, point):
        return point.pins

    def sampler(self, findings):
        return nullcontext(self)

    def gpu_for(self, *commits):
        return nullcontext()

    def alternate(self, good, bad, wanted, whole=False, likely=None):
        for _ in itertools.count():
            yield tuple(self.sample(pins, wanted, whole) for pins in (good, bad))

    def sample(self, pins, wanted, whole, next_up=None):
        machine, named = self.machine, {series.case: series for series in wanted}
        whole = whole or not named or named.keys() >= self.world.cases.keys()
        names = [name for name in self.world.cases if whole or name in named]
        self.left -= len(names)
        if self.left < 0:
            raise OutOfTime
        if not self.builds:
            return Sample(failure=FAILURES["unbuildable"])
        sha, undone = pins[MAIN], pins.get(PACKAGES_PIN, "")
        asked = frozenset(named or names)
        machine.processes.append(Process(self.night, sha, undone, asked, next_up is not None))
        effects = machine.effects(self.day, sha, undone, whole)
        results, failure = machine.run(effects, names, sha=sha)
        # Where the commit lacks a name that tonight's benchmarks call, it runs its own.
        renames = self.world.commits[self.day.head].effects ^ self.world.commits[sha].effects
        own = {case for each in renames if each.kind == "rename" for case in each.cases}
        series = {name: named.get(name) or machine.series(name) for name in results}
        return Sample(
            {series[name]: result for name, result in results.items()},
            failure,
            from_own_benchmarks={series[name] for name in own & series.keys()},
            is_mixture=bool(undone),
        )

    def between(self, repository, good, bad):
        known = set(self.world.ancestors(good))
        shas = (each for each in self.world.ancestors(bad) if each not in known)
        return {sha: self.world.commits[sha].parents for sha in shas}

    def commits(self, repository, shas):
        return [Commit(sha=sha) for sha in shas]

    def touching(self, repository, sha, later):
        def changed(each):
            commit = self.world.commits[each]
            return commit.effects ^ self.world.commits[commit.parents[0]].effects

        cases = {case for effect in changed(sha) for case in effect.cases or "*"}
        later = self.between(repository, sha, later)
        return {c for c in later if any(cases & {*(e.cases or "*")} for e in changed(c))}

    def required(self, suite, span):
        return ()

    def upgrades(self, suite, pins, changes):
        return [(each,) for each in changes], ""

    def releases(self, suite, pins, upgrade):
        return []

"""Playing one world, and telling what happened in it."""

import math
import re
from dataclasses import dataclass

from nightbench.records.findings import Finding
from nightbench.report import wording as say
from simulation import rules
from simulation.nights import Nights
from simulation.world import World


@dataclass(frozen=True)
class Played:
    nights: Nights
    # The name of each rule that was broken, with how. The world ends at the first such night.
    broken: list[tuple[str, str]]
    by_chance: list[str]


def play(seed, real_noise=None):
    nights, broken, by_chance = Nights(World(seed), real_noise), [], []

    def check(checks):
        for rule in checks:
            for text in rule(nights):
                is_chance = isinstance(text, rules.Chance)
                by_chance.append(text) if is_chance else broken.append((rule.__name__, text))

    for night in range(len(nights.world.days)):
        try:
            nights.play(night)
        except Exception as error:
            error.add_note(f"In night {night} of world {seed}.")
            raise
        check(rules.EACH_NIGHT)
        if broken:
            break
    else:
        check(rules.AT_THE_END)
    return Played(nights, broken, by_chance)


def story(played):
    """Of the cases that the broken rules name, or else of all."""
    world, said = played.nights.world, " ".join(text for _, text in played.broken)
    names = [name for name in world.cases if re.search(rf"\b{name}\b", said)][:4] or list(
        world.cases
    )[:6]
    noises = ", ".join(f"{name} {world.cases[name].noise:.1%}" for name in names)
    lines = [f"World {world.seed} has {len(world.cases)} cases. The noise: {noises}."]
    for n, (day, diary) in enumerate(zip(world.days, played.nights.diaries, strict=False)):
        results = [r for name, r in diary.measured.results.items() if name in names]
        values = ", ".join(
            f"{r.case} {r.value:.4g}" if r.value else f"{r.case} fails" for r in results
        )
        lines.append(f"Day {n}: {'; '.join(day.events) or 'nothing happens'}")
        lines.append(f"  The night at {day.head}: {values or diary.measured.run.failure}")
        lines += [f"  Bad luck: {', '.join(luck)}"] if (luck := _bad_luck(day)) else []
        ours = (
            e for e in diary.lines if not isinstance(e, Finding) or e.series.case in (*names, "*")
        )
        lines += [f"    {_line(each)}" for each in ours]
    lines += [f"BROKEN {rule}: {text}" for rule, text in played.broken]
    return "\n".join([*lines, *(f"By chance: {text}" for text in played.by_chance)])


def _bad_luck(day):
    budgets = {"confirm": day.confirm_budget, "bisect": day.bisect_budget}
    return [
        *(f"{case} spikes x{math.exp(size):.1f}" for case, size in day.spikes.items()),
        *([f"{day.fails} fails"] if day.fails else []),
        *(f"{stage} has time for {n} cases" for stage, n in budgets.items() if n is not None),
    ]


def _line(entry):
    if not isinstance(entry, Finding):
        return entry
    size = f" x{math.exp(entry.change.size):.2f}" if entry.change.size else ""
    what = (
        f"{entry.series.case} {entry.kind}{size} ({entry.origin} at {entry.first_bad.commit_sha})"
    )
    strength = entry.strength.name.lower().replace("_", " ")
    return f"{what} is {entry.state}, {strength}. {say.progress(entry)}"

"""Many simulated worlds: python benchmarks/worlds.py [COUNT] [--first SEED] [--noise HISTORY.csv]

It plays the worlds of tests/simulation, and tells the story of the first few that break a rule.
With a COUNT of 1 it tells that world's story in any case. `--noise` takes the cases' noise from a
real history, with the columns series, value and commit.
"""

import argparse
import sys
import time
from collections import Counter
from functools import partial
from multiprocessing import Pool
from pathlib import Path

from real_noise import noise_of

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from simulation.story import play, story

MAX_STORIES = 3


def outcome(seed: int, noise: list[list[float]] | None) -> tuple[int, list[str], Counter[str]]:
    played = play(seed, noise)
    diaries, incidents = played.nights.diaries, played.nights.incidents
    totals = Counter(
        {
            "nights": len(diaries),
            "processes of reruns and comparisons": len(played.nights.machine.processes),
            "emailed incidents": sum(len(each.emailed) for each in diaries),
            "incidents with a culprit": sum(bool(each.culprit) for each in incidents),
            "worlds with a wrong answer by chance": bool(played.by_chance),
        }
    )
    return seed, [rule for rule, _ in played.broken], totals


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=10_000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--noise")
    given = parser.parse_args()
    noise = noise_of(given.noise).tolist() if given.noise else None
    started, totals, broken = time.monotonic(), Counter[str](), {}
    with Pool() as pool:
        seeds = range(given.first, given.first + given.count)
        for seed, rules, counted in pool.imap(partial(outcome, noise=noise), seeds, 50):
            totals.update(counted)
            broken |= {seed: rules[0]} if rules else {}
    for seed in seeds if given.count == 1 else list(broken)[:MAX_STORIES]:
        print(story(play(seed, noise)), end="\n\n")
    for rule in sorted(set(broken.values())):
        print(f"{rule}: seeds", *(seed for seed, first in broken.items() if first == rule))
    print(
        f"{len(broken)} of {given.count} worlds broke a rule, in {time.monotonic() - started:.0f} s"
    )
    print(", ".join(f"{count:,} {name}" for name, count in totals.items()))
    return bool(broken)


if __name__ == "__main__":
    sys.exit(main())

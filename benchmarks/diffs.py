"""The search for guilty lines in simulated commits: python benchmarks/diffs.py [COUNT] [FIRST]

The commits are those of tests/simulation/diffs.py. Each row is one shape of cause.
"""

import sys
from collections import Counter, defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from simulation.diffs import search


def main(count: int = 2100, first: int = 10_000) -> None:
    totals = defaultdict[str, Counter[str]](Counter)
    for found in filter(None, map(search, range(first, first + count))):
        named = found.undone | found.partners
        totals[found.commit.shape].update(
            commits=1,
            named_lines=int(bool(named)),
            named_all=int(bool(named) and found.commit.guilty <= named),
            broke_a_rule=int(bool(found.broken)),
        )
    for shape, counts in totals.items():
        print(f"{shape:10}", *(f"{name}={n}" for name, n in counts.items()))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

"""What fingerprints save `compare`, and what they risk: python benchmarks/screening.py NOISE

NOISE is a spread between processes, such as 0.0025, or a history with the columns series, value and
commit. The real verdicts are given the same made-up processes with fingerprints and without.
"""

import argparse
import itertools
import math
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from real_noise import noise_of

from nightbench.checks.investigation.comparison import ANALYSES, SuiteComparison
from nightbench.checks.investigation.paired import sequential
from nightbench.checks.investigation.samples import Pair, Sample
from nightbench.config import Detection
from nightbench.records.comparison import WORSE, Answer, Comparison
from nightbench.records.findings import Series
from nightbench.records.results import Clock, Result


@dataclass(frozen=True)
class Change:
    """What B does to the first case."""

    ratio: float = 1
    has_other_code: bool = False
    # What its autotuner's other choice adds to that.
    choice: float = 1


CHANGES = {
    "nothing": Change(),
    "choice": Change(choice=1.04),
    "code+10%": Change(1.1, has_other_code=True),
    "data+10%": Change(1.1),
    "data+3%": Change(1.03),
    "data+10%,choice": Change(1.1, choice=1 / 1.04),
}


def compare(noise: np.ndarray, clock: Clock, change: Change, fingerprints: bool) -> Counter[str]:
    """`noise` has a logarithm for each pair, end, first or second timing, and case."""
    every = [
        Series(suite="ops", device="gpu", case=f"op{n}", clock=clock)
        for n in range(noise.shape[-1])
    ]
    wanted: set[Series] = set()
    totals = Counter[str]()

    def result(n: int, is_b: bool, logs: np.ndarray) -> Result:
        ours = change if is_b and not n else Change()
        code = str(ours.has_other_code)
        known = {"gpu": code * (clock == "device"), "host": code}
        if change.choice != 1 and not n:
            held_us = 20 * ours.ratio * math.exp(logs[1, n])
            known |= {"candidates": code, "choice": str(ours.choice), "held_us": held_us}
        time_us = 10 * ours.ratio * ours.choice * math.exp(logs[0, n])
        details = {"fingerprint": known} if fingerprints else {}
        return Result(case=every[n].case, clock=clock, median_us=time_us, details=details)

    def pairs() -> Iterator[Pair]:
        for both in noise:
            due = [(n, each) for n, each in enumerate(every) if each in wanted or not wanted]
            totals.update({"processes": 2, "timings": 2 * len(due)})
            old, new = ({s: result(n, b, both[int(b)]) for n, s in due} for b in (False, True))
            yield Sample(old), Sample(new)

    suite = SuiteComparison(Detection(), lambda *names: True)
    deque(sequential(pairs(), wanted, suite.undecided), maxlen=0)
    found = Comparison(rows=tuple(suite.final_rows(is_cut_short=False)), failures=())
    totals["passed"] = found.answer == Answer.PASSED
    totals["failed"] = any(row.verdict in WORSE for row in found.rows)
    totals["unchanged"] = sum(row.verdict == "unchanged" for row in found.rows)
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("noise")
    parser.add_argument("--clock", choices=("device", "wall"), default="device")
    parser.add_argument("--cases", type=int, default=20)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--changes", nargs="+", choices=CHANGES, default=CHANGES)
    given = parser.parse_args()
    real = None if given.noise.replace(".", "").isdigit() else noise_of(given.noise)

    def drawn(seed: int) -> np.ndarray:
        rng, shape = np.random.default_rng(seed), (ANALYSES[-1], 2, 2)
        if real is None:
            return rng.normal(0, float(given.noise), (*shape, given.cases))
        columns = rng.choice(real.shape[1], given.cases, replace=False)
        return real[:, columns][rng.integers(len(real), size=shape)]

    print("change          fingerprints  exit 0  exit 1  unchanged  processes  timings")
    for name, fingerprints in itertools.product(given.changes, (False, True)):
        totals, trials = Counter[str](), given.trials
        for seed in range(trials):
            totals.update(compare(drawn(seed), given.clock, CHANGES[name], fingerprints))
        print(
            f"{name:16}{'yes' if fingerprints else 'no':12}{totals['passed']:8}{totals['failed']:8}"
            f"{totals['unchanged'] / trials / given.cases:11.1%}"
            f"{totals['processes'] / trials:11.1f}{totals['timings'] / trials:9.0f}"
        )


if __name__ == "__main__":
    main()

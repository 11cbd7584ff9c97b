"""How well changes are detected from history: python benchmarks/detection.py HISTORY.csv...

Each file has the columns series, value and commit, and may have time. Known changes are planted in
its noise, and a detector sees only each night's past. By default this scores the detector, and the
detector without each of its rules. --replay scores the installed command instead, and --peers adds
other detectors, which takes minutes for each seed.
"""

import argparse
import csv
import io
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from measuring import NIGHTBENCH, commit, write_history
from real_noise import noise_of

from nightbench.checks.history.changepoint import detector, noise, segments
from nightbench.config.detection import MIN_CHANGE

NIGHTS, BLOCK, MAX_SERIES = 120, 3, 150
WARM_UP = 30  # nights that have no planted change, and are not scored
IN_TIME = 3  # nights
MARGIN = 5  # how many nights an alarm may misplace a change by
DRIFT_IN_TIME = np.log(1.1)  # a drift is found in time until it has grown this large
PEER_THRESHOLD = 0.05


class Alarm(NamedTuple):
    row: int
    first_bad: int
    detected: int


class Slowdown(NamedTuple):
    """It grows from the night `first` to the night `last`, and should be detected by `due`."""

    row: int
    first: int
    last: int
    due: int

    def explains(self, alarm: Alarm) -> bool:
        placed = self.first - MARGIN <= alarm.first_bad <= self.last + MARGIN
        return alarm.row == self.row and alarm.detected >= self.first and placed


@dataclass
class Trial:
    """A history with known slowdowns. `cost` has logarithms, in a row for each series."""

    rng: np.random.Generator
    cost: np.ndarray
    slowdowns: list[Slowdown] = field(default_factory=list)

    @classmethod
    def drawn(cls, real: np.ndarray, seed: int) -> "Trial":
        """Whole runs are drawn in blocks, which keeps spikes and the noise that series share."""
        rng = np.random.default_rng(seed)
        blocks = real[: len(real) // BLOCK * BLOCK].reshape(-1, BLOCK, real.shape[1])
        runs = np.vstack(rng.choice(blocks, NIGHTS // BLOCK, replace=len(real) < NIGHTS))
        return cls(rng, rng.permutation(runs.T)[:MAX_SERIES])

    def rows(self, first: float, last: float) -> range:
        """The series between two shares of them all."""
        return range(round(first * len(self.cost)), round(last * len(self.cost)))

    def night(self, room: int = MARGIN) -> int:
        return int(self.rng.integers(WARM_UP + MARGIN, NIGHTS - room))

    def between(self, least: float, most: float) -> float:
        """Log-uniform, so that small values are the more common."""
        return least * (most / least) ** self.rng.random()

    def size(self) -> float:
        return np.log1p(self.between(0.02, 0.5))

    def slow(self, row: int, night: int, size: float) -> None:
        if night < NIGHTS - MARGIN:
            self.cost[row, night:] += size
            self.slowdowns.append(Slowdown(row, night, night, night + IN_TIME - 1))


def steps(trial: Trial) -> None:
    """40% of the series slow down, half of them on two shared nights, and 10% speed up."""
    shared = trial.night(), trial.night()
    for row in trial.rows(0, 0.2):
        trial.slow(row, shared[row % 2], trial.size())
    for row in trial.rows(0.2, 0.4):
        trial.slow(row, trial.night(), trial.size())
    for row in trial.rows(0.4, 0.5):
        trial.cost[row, trial.night() :] -= trial.size()


def fixes(trial: Trial) -> None:
    """40% slow down and are fixed 3 to 30 nights later. Half of those relapse as long after."""
    for row in trial.rows(0, 0.4):
        night, size = trial.night(room=30), trial.size()
        fixed = night + round(trial.between(3, 30))
        trial.slow(row, night, size)
        trial.cost[row, fixed:] -= size
        if row % 2:
            trial.slow(row, fixed + round(trial.between(3, 30)), size)


def second_steps(trial: Trial) -> None:
    """40% slow down or speed up by 20 to 200%, and slow down 3 to 30 nights later."""
    for row in trial.rows(0, 0.4):
        night, size = trial.night(room=30), np.log1p(trial.between(0.2, 2))
        if row % 2:
            trial.slow(row, night, size)
        else:
            trial.cost[row, night:] -= size
        trial.slow(row, night + round(trial.between(3, 30)), trial.size())


def lucky_runs(trial: Trial) -> None:
    """As `steps`, and every series is fast once, for 1 to 4 nights."""
    steps(trial)
    for values in trial.cost:
        values[trial.night() :][: trial.rng.integers(1, 5)] -= trial.size()


def rounded(trial: Trial) -> None:
    """As `steps`, with values that begin between 5 and 100 and are rounded to whole numbers."""
    steps(trial)
    for values in trial.cost:
        values[:] = np.log(np.ceil(trial.between(5, 100) * np.exp(values)))


def two_levels(trial: Trial) -> None:
    """As `steps`, and one series in five flips between two levels, every 2 to 20 nights or so."""
    steps(trial)
    for values in trial.cost[::5]:
        flips = trial.rng.random(NIGHTS) < 1 / trial.between(2, 20)
        values += flips.cumsum() % 2 * trial.size()


def drifts(trial: Trial) -> None:
    """40% slow down by 0.05 to 0.5% every night."""
    for row in trial.rows(0, 0.4):
        night, rate = trial.night(room=60), trial.between(0.0005, 0.005)
        trial.cost[row, night:] += rate * np.arange(NIGHTS - night)
        trial.slowdowns.append(Slowdown(row, night, NIGHTS, night + int(DRIFT_IN_TIME / rate)))


SCENARIOS = {
    plant.__name__: plant
    for plant in (steps, fixes, second_steps, lucky_runs, rounded, two_levels, drifts)
}

Detect = Callable[[np.ndarray], list[Alarm]]


def scanned(cost: np.ndarray) -> list[Alarm]:
    points = detector.scan(cost, np.full(len(cost), np.log1p(MIN_CHANGE)))
    rises = (point for point in points if point.settled and point.after > point.before)
    return [Alarm(point.row, point.first_bad, point.detected) for point in rises]


def nothing(*_: object) -> None:
    pass


def never(_: object, rows: np.ndarray) -> np.ndarray:
    return np.zeros(len(rows), bool)


# What to replace, to switch each rule off.
RULES = {
    "rounding": (noise, {"is_rounding": never}),
    "bimodal series": (segments.Segments, {"visits": lambda *_: 0}),
    "excursions": (segments, {"EXCURSION_RUNS": 0}),
    "skipping small moves": (detector, {"LEAST_DEVIATIONS": 0}),
    "shared noise": (detector, {"SHARED": np.inf}),
    "breadth": (detector, {"BREADTH": 1}),
    "a higher bar for a few series": (detector, {"ALONE_RATE": np.finfo(float).max}),
    "the wide kernel": (noise, {"WIDE_SHARE": 0}),
    "several sizes of step": (noise, {"SIZES": np.ones(1)}),
    "runs that hold the new level": (detector, {"HELD": 0}),
    "the longer windows": (detector._Detector, {"slow_steps": nothing}),
    "slow drift": (detector._Detector, {"drift": nothing}),
}


def scanned_without(rule: str, cost: np.ndarray) -> list[Alarm]:
    owner, replacements = RULES[rule]
    with patch.multiple(owner, **replacements):
        return scanned(cost)


def replayed(cost: np.ndarray) -> list[Alarm]:
    with tempfile.TemporaryDirectory() as scratch:
        write_history(Path(scratch, "history.csv"), 100 * np.exp(cost))
        run = partial(subprocess.run, cwd=scratch, check=True, stdout=subprocess.PIPE, text=True)
        run([NIGHTBENCH, "import", "history.csv", "--home=home"])
        listed = run([NIGHTBENCH, "replay", "--format=csv", "--home=home"]).stdout
        with Path(scratch, "history.csv").open() as file:
            series = [(line["case"], line["backend"]) for line in csv.DictReader(file)]
    nights = {commit(night): night for night in range(NIGHTS)}
    return [
        Alarm(
            series.index((line["case_name"], line["backend"])),
            nights[line["first_bad_commit"]],
            nights[line["alerted_commit"]],
        )
        for line in csv.DictReader(io.StringIO(listed))
        if line["kind"] == "slower"
    ]


def asv(times: list[float]) -> list[int]:
    from asv.step_detect import detect_regressions, detect_steps

    _, _, rises = detect_regressions(detect_steps(times), threshold=PEER_THRESHOLD)
    return [first_bad for _, first_bad, *_ in rises or ()]


def otava(times: list[float]) -> list[int]:
    from otava.analysis import compute_change_points

    points, _ = compute_change_points(times, min_magnitude=PEER_THRESHOLD)
    return [int(point.index) for point in points if point.stats.mean_2 > point.stats.mean_1]


def last_run(times: list[float]) -> list[int]:
    return [len(times) - 1] if times[-1] > 1.2 * times[-2] else []


def nightly(peer: Callable[[list[float]], list[int]], cost: np.ndarray) -> list[Alarm]:
    """A peer lists all of its rises every night. One that has moved by a night is not new."""
    alarms = []
    for row, times in enumerate((100 * np.exp(cost)).tolist()):
        old = set(range(WARM_UP))
        for night in range(WARM_UP, NIGHTS):
            for first_bad in peer(times[: night + 1]):
                if first_bad not in old:
                    old |= {first_bad - 1, first_bad, first_bad + 1}
                    alarms.append(Alarm(row, first_bad, night))
    return alarms


def detectors(replay: bool, peers: bool) -> Iterator[tuple[str, Detect]]:
    if replay:
        yield "`nightbench replay`", replayed
    else:
        yield "The whole detector", scanned
        yield from ((f"Without {rule}", partial(scanned_without, rule)) for rule in RULES)
    if peers:
        installed = (peer for peer in (asv, otava) if find_spec(peer.__name__))
        yield from ((peer.__name__, partial(nightly, peer)) for peer in installed)
        yield "1.2 times the last run", partial(nightly, last_run)


def score(detect: Detect, trials: Sequence[Trial]) -> str:
    """F1, the slowdowns found in time and at all, and false alarms per 1,000 series-nights."""
    in_time = found = false = 0
    for trial in trials:
        alarms = [alarm for alarm in detect(trial.cost) if alarm.detected >= WARM_UP]
        for slowdown in trial.slowdowns:
            nights = [alarm.detected for alarm in alarms if slowdown.explains(alarm)]
            found += bool(nights)
            in_time += any(night <= slowdown.due for night in nights)
        false += sum(not any(s.explains(alarm) for s in trial.slowdowns) for alarm in alarms)
    f1 = 2 * in_time / (sum(len(trial.slowdowns) for trial in trials) + in_time + false)
    watched = sum(trial.cost[:, WARM_UP:].size for trial in trials)
    return f"{f1:.3f} | {in_time} | {found} | {1000 * false / watched:.2f}"


def planted(scenario: str, reals: Sequence[np.ndarray], seeds: Sequence[int]) -> list[Trial]:
    trials = [Trial.drawn(real, seed) for real in reals for seed in seeds]
    for trial in trials:
        SCENARIOS[scenario](trial)
    return trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("histories", nargs="+", type=Path)
    parser.add_argument("--seeds", nargs=2, type=int, default=(0, 9), metavar=("FIRST", "LAST"))
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=SCENARIOS)
    parser.add_argument("--replay", action="store_true")
    parser.add_argument("--peers", action="store_true")
    options = parser.parse_args()
    reals = [noise_of(path) for path in options.histories]
    for scenario in options.scenarios:
        trials = planted(scenario, reals, range(options.seeds[0], options.seeds[1] + 1))
        slowdowns = sum(len(trial.slowdowns) for trial in trials)
        print(f"\n{scenario}, with {slowdowns} slowdowns. {SCENARIOS[scenario].__doc__}\n")
        print("| Detector | F1 | In time | At all | False alarms per 1,000 series-nights |")
        print("|---|---|---|---|---|")
        for name, detect in detectors(options.replay, options.peers):
            print(f"| {name} | {score(detect, trials)} |", flush=True)


if __name__ == "__main__":
    main()

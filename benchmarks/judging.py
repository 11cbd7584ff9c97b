"""Judging one night of a large history, beside Otava: python benchmarks/judging.py [SERIES]

Needs apache-otava. It is timed on a sample of the same series, and scaled up.
"""

import sys
import tempfile
import time
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from measuring import BACKENDS, NIGHTBENCH, NIGHTS, cost, made_up_times, write_history

from nightbench.artifacts import read_night
from nightbench.config import load_config
from nightbench.home import Home
from nightbench.records.results import Result
from nightbench.records.runs import Run
from nightbench.tasks.pin import pin

SAMPLE = 200
CONFIG = 'project = "big"\n[suites.history]\nkind = "nn"\n[workers.gpu0]\n'


def load_tonight(folder: Path, times: np.ndarray) -> None:
    from nightbench.warehouse.batch import Batch
    from nightbench.warehouse.loader import add_batch
    from nightbench.warehouse.store import writing

    home = Home(folder / "home")
    pin(load_config(folder / "nightbench.toml"), home, "tonight")
    run = Run(run_id="tonight", project="big", suite="history", night_id="tonight", worker="gpu0")
    names = ["softmax", *(f"case_{n}" for n in range(1, len(times)))]
    results = [
        Result(case=names[n // 2], backend=BACKENDS[n % 2], median_us=value)
        for n, value in enumerate(times.tolist())
    ]
    with writing(home) as db:
        when = datetime(2030, 1, 1, tzinfo=UTC)
        add_batch(db, Batch.of([(replace(run, measured_at=when), results)]))


def judge_tonight(folder: Path) -> None:
    from nightbench.tasks.judge import judge

    home = Home(folder / "home")
    start = time.perf_counter()
    found = judge(load_config(folder / "nightbench.toml"), home, read_night(home, "tonight"))
    settled = sum(bool(finding.detected) for finding in found.findings)
    counts = f"{settled} findings, {len(found.findings) - settled} suspects"
    print(f"From the warehouse to {counts}: {time.perf_counter() - start:.1f} s", file=sys.stderr)


def main(series: int) -> None:
    from otava.analysis import compute_change_points

    times = made_up_times(series)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "nightbench.toml").write_text(CONFIG)
        write_history(folder / "year.csv", times[:, :-1])
        cost(NIGHTBENCH, "import", folder / "year.csv", "--project=big", "--home", folder / "home")
        load_tonight(folder, times[:, -1])
        print(
            f"{series:,} series x {NIGHTS}, the whole process:",
            cost(sys.executable, __file__, "judge", folder),
        )
    start = time.perf_counter()
    for values in times[:: series // SAMPLE]:
        compute_change_points(values.tolist())
    each = (time.perf_counter() - start) / SAMPLE
    print(f"Otava: {each:.3f} s a series, {each * series:.0f} s in all")


if __name__ == "__main__":
    if sys.argv[1:2] == ["judge"]:
        judge_tonight(Path(sys.argv[2]))
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 16_000)

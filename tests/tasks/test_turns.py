"""Reruns set their processes up side by side, and time them one at a time."""

import itertools
import json
import time
from collections import Counter
from contextlib import closing

import psutil
import pytest

from nightbench.tasks.execution.paired_runs import Sampler
from nightbench.tasks.execution.suite_runner import SuiteRunner
from nightbench.tasks.pin import temporary_night
from scenes import PYTHON_SUITE, alive, wait_until

CASES = """
import os, pathlib, time
import side
from nightbench import case

folder = pathlib.Path({folder!r})
log = open(folder / "log", "a", buffering=1)
print("import", os.getpid(), side.NAME, file=log)

def reference():
    print("check", os.getpid(), side.NAME, file=log)
    return 1

@case(backends=["numpy"], reference=reference)
def one():
    time.sleep(0.005)
    print("call", os.getpid(), side.NAME, file=log)
    {more}
    return side.ANSWER
"""
# As when the processes that wait hold the memory that it needs.
CROWDED = """pids = {line.split()[1] for line in open(log.name)} - {str(os.getpid())}
    if any(os.path.exists(f"/proc/{pid}/exe") for pid in pids):  # which a zombie lacks
        raise MemoryError"""


@pytest.fixture
def pairs(project, tmp_path):
    def take(count, answer=1, more=""):
        project.configure(base=PYTHON_SUITE.replace("[workers", "parallel_setup = 4\n[workers"))
        (project.path / "cases.py").write_text(CASES.format(folder=str(tmp_path), more=more))
        ends = [
            {"main": project.repository.commit({"side.py": f"NAME, ANSWER = {each}"})}
            for each in (("A", 1), ("B", answer))
        ]
        with temporary_night(project.config, project.home) as night:
            runner = SuiteRunner(project.config, project.home, night, "local", fresh=True)
            with closing(Sampler(runner, "ops", time.monotonic() + 600)) as sampler:
                taken = list(itertools.islice(sampler.alternate(*ends, ()), count))
        log = [tuple(line.split()) for line in (tmp_path / "log").read_text().splitlines()]
        statuses = [[r.status for each in pair for r in each.results.values()] for pair in taken]
        return statuses, log

    return take


def test_each_process_is_timed_alone_in_the_order_ab_ba(pairs):
    statuses, log = pairs(2)
    assert statuses == [["ok", "ok"]] * 2
    turns = [(key, len(list(each))) for key, each in itertools.groupby(log, lambda line: line[1:])]
    assert [side for (_, side), _ in turns[-4:]] == list("ABBA")
    assert len({pid for (pid, _), _ in turns[-4:]}) == 4
    assert all(calls >= 10 for _, calls in turns[-4:])
    assert sorted({line[1:] for line in log if line[0] == "check"}) == sorted(
        k for k, _ in turns[-4:-2]
    )


def test_a_wrong_commit_is_checked_every_time_and_no_process_is_left(pairs):
    statuses, log = pairs(2, answer=2)
    assert statuses == [["ok", "incorrect"]] * 2
    pids = {int(pid) for _, pid, _ in log}
    wait_until(lambda: not any(alive(each) for each in psutil.process_iter() if each.pid in pids))


def test_an_error_that_the_waiting_processes_caused_does_not_count(pairs):
    statuses, _ = pairs(1, more=CROWDED)
    assert statuses == [["ok", "ok"]]


DOUBLING = """
import os
import side
from nightbench import case

def reference(x):
    print(os.getpid(), file=open({log!r}, "a"))
    return 2 * x

@case(backends=["numpy"], inputs=lambda rng: [rng.random(8)], reference=reference, stress={stress})
def double(x):
    return side.double(x)
"""
RIGHT = "def double(x): return x + x"
STALE = "seen = []\ndef double(x):\n    seen.append(x + x)\n    return seen[0]"
# Each process takes the next free number.
WRONG_IN_THE_THIRD_PROCESS = """
import os
for n in range(99):
    try:
        os.mkdir({folder!r} + f"/{{n}}")
        break
    except FileExistsError:
        pass
def double(x): return x + x + (n == 2)
"""


@pytest.fixture
def compared(project, tmp_path):
    def compare(changed, stress=False, at_once=4):
        """The verdict, and how many processes called the reference how often."""
        log, settings = tmp_path / "log", f"parallel_setup = {at_once}\n[workers"
        project.configure(base=PYTHON_SUITE.replace("[workers", settings))
        (project.path / "cases.py").write_text(DOUBLING.format(log=str(log), stress=stress))
        a, b = (project.repository.commit({"side.py": each}) for each in (RIGHT, changed))
        rows = json.loads(project.cli("compare", a, b, "--format=json").stdout)
        return rows[0]["verdict"], Counter(Counter(log.read_text().split()).values())

    return compare


SLOWER = "import time\ndef double(x): return time.sleep(0.001) or x + x"


@pytest.mark.slow
def test_compare_tries_fresh_inputs_once_at_each_commit_and_profiles_unchecked(compared):
    assert compared(SLOWER, at_once=1) == ("slower", {2: 2, 1: 4})


@pytest.mark.slow
def test_compare_tries_hard_inputs_in_every_checked_process(compared):
    assert compared(SLOWER, stress=["wide"], at_once=1) == ("slower", {2: 6})


@pytest.mark.slow
def test_a_result_that_only_fresh_inputs_show_wrong_is_not_taken_for_flaky(compared):
    assert compared(STALE)[0] == "incorrect"


@pytest.mark.slow
def test_compare_sees_a_result_that_is_wrong_in_one_later_process(compared, tmp_path):
    assert (
        compared(WRONG_IN_THE_THIRD_PROCESS.format(folder=str(tmp_path)), at_once=1)[0]
        == "incorrect"
    )

"""What a program writes is kept within bounds."""

import os
import signal
import sys

import pytest

from nightbench.tasks.execution import output_limits
from nightbench.tasks.execution.output_limits import MIB, TooMuchOutput, check_size, trim_run
from nightbench.tasks.execution.process import ending, run_logged, tail
from nightbench.tasks.execution.suite_runner import SuiteRunner
from nightbench.tasks.measure import run_suite
from nightbench.tasks.pin import pin
from scenes import CONFIG

# It prints 10 MiB three times, and each time waits until its log has been cut.
CHATTY = """
import os, time
print("first", flush=True)
for _ in range(3):
    os.write(1, (b"x" * 1023 + b"\\n") * 10240)
    while os.fstat(1).st_size > 2 << 20:
        time.sleep(0.01)
print("last")
"""


def test_a_long_log_is_cut_while_it_grows_and_keeps_its_start_and_end(tmp_path):
    log = tmp_path / "log"
    assert run_logged([sys.executable, "-c", CHATTY], log=log, timeout_s=60) == 0
    assert 2 * MIB < log.stat().st_size < 2 * MIB + 100
    lines = [line for line in log.read_text().splitlines() if line.strip("x")]
    assert lines == ["first", "[nightbench left out the middle of this log]", "last"]


def test_a_program_that_hangs_while_printing_leaves_a_short_log(tmp_path):
    assert run_logged(["yes"], log=tmp_path / "log", timeout_s=0.5) is None
    assert (tmp_path / "log").stat().st_size < 2 * MIB + 100
    assert tail(tmp_path / "log").endswith("y")


def test_a_log_within_the_limit_is_kept_whole(tmp_path):
    for _ in range(2):
        run_logged(["head", f"-c{MIB}", "/dev/zero"], log=tmp_path / "log", timeout_s=60)
    assert (tmp_path / "log").read_bytes() == bytes(2 * MIB)


def test_a_signal_without_a_name_is_given_by_number():
    assert ending(-signal.SIGSEGV, 1) == "was killed by SIGSEGV"
    assert ending(-40, 1) == "was killed by signal 40"


def sparse(path, size):
    path.parent.mkdir(exist_ok=True)
    path.touch()
    os.truncate(path, size)
    return path


def test_a_run_keeps_its_small_files_and_names_those_that_go(tmp_path):
    results = sparse(tmp_path / "results.jsonl", 100 * MIB)
    sparse(tmp_path / "output/small.json", MIB)
    sparse(tmp_path / os.fsdecode(b"output/huge\xe9"), 65 * MIB)
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("nowhere")
    assert trim_run(results, tmp_path / "suite.log") == ""
    kept = {path.name for path in tmp_path.rglob("*")}
    assert kept == {"results.jsonl", "output", "small.json", "suite.log"}
    assert results.stat().st_size == 100 * MIB
    assert all(name in tail(tmp_path / "suite.log") for name in ("huge", "pipe", "link"))


def test_results_without_end_are_a_failure_that_names_the_limit(tmp_path):
    results = sparse(tmp_path / "results.jsonl", output_limits.RUNNING_BYTES)
    check_size(tmp_path)
    sparse(tmp_path / "output/more", 1)
    with pytest.raises(TooMuchOutput, match="2048 MiB"):
        check_size(tmp_path)
    assert "256 MiB" in trim_run(results, tmp_path / "suite.log")
    assert results.stat().st_size == 256 * MIB


def test_a_suite_that_would_fill_the_disk_is_stopped_and_its_run_is_small(project):
    flood = "mkfifo '$NIGHTBENCH_RESULTS.pipe'; truncate -s 3G '$NIGHTBENCH_RESULTS'; sleep 600"
    project.configure(base=CONFIG.replace("python3 -S bench.py", flood.replace("'", '\\"')))
    night = pin(project.config, project.home, "tonight")
    run = run_suite(SuiteRunner(project.config, project.home, night, "local"), "ops")
    assert "2048 MiB" in run.failure
    assert sum(path.stat().st_size for path in project.home.runs.rglob("*")) < MIB

"""On a GPU: quiet nights, then a small slowdown among 16 commits.

python benchmarks/alerting.py NIGHTS PERCENT [COPIES|airflow]

It tracks examples/cuda through `nightbench run`, and needs nvcc. How much extra work that takes
depends on the GPU, so it measures that first. Chance has a part in the last night, so
several COPIES of the project can play it. With `airflow`, it is one scheduled run of the DAG under
`nightbench up`, whose email goes to an SMTP server of aiosmtpd.
"""

import email.policy
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

from measuring import free_port, git

EXAMPLE = Path(__file__).parent.parent / "examples/cuda"
COMMITS, CULPRIT = 16, 11
ANCHOR = "  largest = warp_max(largest);\n"
# Each step waits for the one before, and leaves the result as it is.
EXTRA = "  largest = fmaxf(largest, __shfl_xor_sync(0xffffffff, largest, 1));\n"
MANY_STEPS, TRIALS = 32, 15
# Airflow starts a new schedule's night at once if its time has only just passed.
SCHEDULED = """
[schedule]
cron = "{now.minute} {now.hour} * * *"
[alerts]
to = ["team@example.com"]
smtp_host = "127.0.0.1"
smtp_port = {port}
smtp_security = "none"
"""


def build(folder: Path, extra: str) -> Path:
    kernel = shutil.copytree(EXAMPLE, folder) / "kernel.cu"
    kernel.write_text(kernel.read_text().replace(ANCHOR, extra + ANCHOR))
    subprocess.run(["make", "-s"], cwd=folder, check=True)
    return folder / "bench"


def softmax_us(program: Path) -> float:
    env = os.environ | {"NIGHTBENCH_CASES": "softmax"}
    output = subprocess.check_output([program], env=env, text=True)
    rows = map(json.loads, output.splitlines())
    return next(statistics.median(r["samples_us"]) for r in rows if r.get("clock") == "device")


def slowdown(folder: Path, base: Path, steps: int) -> float:
    slower = build(folder, EXTRA * steps)
    ratios = [softmax_us(slower) / softmax_us(base) for _ in range(TRIALS)]
    mean, error = statistics.fmean(ratios) - 1, statistics.stdev(ratios) / TRIALS**0.5
    print(f"{steps} steps cost {mean:+.2%}, with a standard error of {error:.2%}")
    return mean


def extra_work(folder: Path, wanted: float) -> str:
    """One step is lost in the noise, so its cost is taken from that of many."""
    base = build(folder / "base", "")
    steps = max(round(wanted / slowdown(folder / "many", base, MANY_STEPS) * MANY_STEPS), 1)
    slowdown(folder / "planted", base, steps)
    return EXTRA * steps


class Inbox(list):
    async def handle_DATA(self, server, session, envelope) -> str:
        self.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


def scheduled_night(folder: Path) -> None:
    from aiosmtpd.controller import Controller

    inbox, port, start = Inbox(), free_port(), time.perf_counter()
    Controller(inbox, hostname="127.0.0.1", port=port).start()
    with (folder / "nightbench.toml").open("a") as config:
        config.write(SCHEDULED.format(now=datetime.now(UTC), port=port))
    command = [sys.executable, "-m", "nightbench", "up", f"--port={free_port()}"]
    with subprocess.Popen(command, cwd=folder) as airflow:
        logs = folder / ".nightbench/airflow/logs"
        while airflow.poll() is None and not any(logs.glob("dag_id=*/*/task_id=complete")):
            time.sleep(1)
        airflow.terminate()
    for message in inbox:
        print(message["Subject"], message.get_body(["plain"]).get_content(), sep="\n")
    print(f"-> {len(inbox)} emails, {time.perf_counter() - start:.0f} s with Airflow's start")


def night(folder: Path) -> str:
    start = time.perf_counter()
    command = [sys.executable, "-m", "nightbench", "run"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    emails = len(list(folder.glob(".nightbench/outbox/*.eml")))
    if done.returncode not in (0, 1) or "Results:" not in done.stdout:  # a crash exits 1 too
        sys.exit(f"A night did not run:\n{done.stderr}")
    seconds = time.perf_counter() - start
    return f"{done.stdout}-> exit {done.returncode}, {emails} emails, {seconds:.0f} s"


def main(scratch: Path, quiet_nights: int, percent: float, last_night: str = "1") -> None:
    extra, folder = extra_work(scratch / "trials", percent / 100), scratch / "project"
    repository = shutil.copytree(EXAMPLE, folder / "kernels")
    shutil.copy(EXAMPLE / "nightbench.toml", folder)

    def commit(subject: str, code: str = "") -> str:
        kernel = repository / "kernel.cu"
        kernel.write_text(kernel.read_text().replace(ANCHOR, code + ANCHOR) + f"// {subject}\n")
        git(repository, "add", ".")
        git(repository, "commit", "--quiet", "--message", subject)
        return git(repository, "rev-parse", "HEAD")

    git(repository, "init", "--quiet", "--initial-branch=main")
    for n in range(quiet_nights):
        if n % 5 == 0:
            commit(f"Add comment {n}")
        print(night(folder))
    shas = [commit(f"Change {n}", extra if n == CULPRIT else "") for n in range(1, COMMITS + 1)]
    print("The culprit is", shas[CULPRIT - 1])
    if last_night == "airflow":
        scheduled_night(folder)
    else:
        copies = [scratch / str(n) for n in range(int(last_night))]
        for copy in copies:
            shutil.copytree(folder, copy, symlinks=True)
        with ThreadPoolExecutor() as pool:  # They take turns at the GPU, under its lock.
            for output in pool.map(night, copies):
                print(output)


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4) or not all(a == "airflow" or a.isdigit() for a in sys.argv[3:]):
        sys.exit(__doc__)
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]), float(sys.argv[2]), *sys.argv[3:])

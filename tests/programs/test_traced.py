"""A change in a whole program is traced to its commit, and explained."""

import pytest

from scenes import CONFIG

pytestmark = pytest.mark.slow

TRAIN = """
import time, torch, mylib
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
while True:
    model(mylib.get_batch()).square().mean().backward()
    optimizer.step()
"""
BATCH = (
    "import time, torch\ndef get_batch():\n    time.sleep({})\n    return torch.randn(8, 4) * {}"
)
RANKS = """
import itertools, os, timeit, torch, mylib, torch.distributed as dist
dist.init_process_group("gloo")
rank, x = dist.get_rank(), torch.ones(4, device="{device}")

def step(n=0):
    mylib.work(rank, n)
    dist.all_reduce(x.clone())
"""
LOOP = """
optimizer = torch.optim.SGD([x.clone().requires_grad_()])
for n in itertools.count():
    step(n), optimizer.step()
"""
WORK = "import time\ndef work(rank, n):\n    time.sleep({})"
SPIN = "import torch\ndef work(rank, n):\n    torch.cuda._sleep(int(1e9 * ({})))"
SERVER = """
import http.server, sys, torch, mylib
x = torch.ones(2048, 2048, device="cuda")

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        mylib.answer(x).sum().item()
        self.send_response(200)
        self.end_headers()

http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""
LOAD = """
import http.client, os, time
start = time.perf_counter()
for _ in range(50):
    server = http.client.HTTPConnection("127.0.0.1", os.environ["NIGHTBENCH_PORT"])
    server.request("GET", "/")
    server.getresponse().read()
print("latency:", (time.perf_counter() - start) / 50)
"""
SERVED = r"""kind = "program"
serve = "python server.py $NIGHTBENCH_PORT"
ready = "/"
command = "python -S load.py"
metrics = [{ name = "latency", pattern = 'latency: (\S+)', unit = "s" }]
"""
ON_BOTH = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
TORCHRUN = "python -m torch.distributed.run --standalone --nproc-per-node=2 main.py"


def set_up(project, settings, files, device="cpu"):
    base = CONFIG.replace('kind = "command"\ncommand = "python3 -S bench.py"', settings)
    project.configure(base=base.replace('"cpu"', f'"{device}"'))
    return project.repository.commit(files)


def test_a_changed_loss_and_a_slow_loader_are_found_and_explained(project):
    settings = 'kind = "program"\ncommand = "python main.py"\nsteps = 8\ncases = ["step", "loss"]'
    set_up(project, settings, {"main.py": TRAIN, "mylib.py": BATCH.format(0.01, 1)})
    assert project.cli("run", "--no-report").exit_code == 0
    guilty = project.repository.commit({"mylib.py": BATCH.format(0.01, 2)})
    assert project.cli("run").exit_code == 1
    [email] = project.emails()
    assert f"loss changed, caused by {guilty[:10]}" in email["Subject"]
    assert "first at step 1" in email.get_body("plain").get_content()
    pages = (each.read_text() for each in project.home.root.rglob("*.html"))
    assert any("The loss before and after" in each for each in pages)
    project.repository.commit({"mylib.py": BATCH.format(0.05, 2)})
    assert "longer for its data" in project.cli("explain", "main~", "main", "--case=step").stdout


@ON_BOTH
def test_one_slow_rank_makes_the_step_slow_and_is_named(project, device):
    settings = f'kind = "program"\ncommand = "{TORCHRUN}"\nsteps = 8\ncases = ["step"]'
    work = SPIN if device == "cuda" else WORK
    files = {"main.py": RANKS.format(device=device) + LOOP, "mylib.py": work.format(0.02)}
    set_up(project, settings, files, device)
    project.repository.commit({"mylib.py": work.format("0.02 + 0.08 * rank")})
    assert "Why: rank 1 takes" in project.cli("explain", "main~", "main", "--case=step").stdout


@pytest.mark.gpu
def test_a_commit_that_slows_one_of_two_ranks_on_a_gpu_is_named(project):
    settings = f'kind = "program"\ncommand = "{TORCHRUN}"\nsteps = 8\ncases = ["step"]'
    files = {"main.py": RANKS.format(device="cuda") + LOOP, "mylib.py": SPIN.format(0.02)}
    set_up(project, settings, files, "cuda")
    guilty = project.repository.commit({"mylib.py": SPIN.format("0.02 + 0.08 * rank")})
    project.repository.commit({"NOTES": "Nothing that runs."})
    printed = project.cli("backfill", "main~2..main", "--no-report").stdout
    assert f"caused by {guilty[:10]}" in printed
    assert "rank 1 takes" in printed


@pytest.mark.gpu
def test_a_servers_kernels_explain_its_latency(project):
    answer = "def answer(x):\n    return {}"
    files = {"server.py": SERVER, "load.py": LOAD, "mylib.py": answer.format("x + x")}
    set_up(project, SERVED, files, "cuda")
    project.repository.commit({"mylib.py": answer.format("(x + x).double().cumsum(0).cumsum(0)")})
    assert "scan" in project.cli("explain", "main~", "main", "--case=latency").stdout


@ON_BOTH
def test_a_rank_that_hangs_is_shown_where_it_stands(project, device):
    settings = f'kind = "program"\ncommand = "{TORCHRUN}"\ncase_timeout_s = 3'
    work = WORK.format("600 * (rank == 1 and n == 4)")
    files = {"main.py": RANKS.format(device=device) + LOOP, "mylib.py": work}
    set_up(project, settings + "\n[detection]\nconfirm_budget_s = 0", files, device)
    assert project.cli("run", "--no-report").exit_code == 1
    [(reason,)] = project.sql("SELECT DISTINCT reason FROM results WHERE case_name = 'step'")
    assert reason.startswith("timeout: no step for 3 s")
    assert "rank 1 at " in reason
    assert "mylib.py:3 in work" in reason


def test_a_scripts_ranks_stay_in_step_and_give_one_series(project):
    script = RANKS.format(device="cpu")
    script += "timeit.timeit(step)\nif rank == 0: timeit.timeit(lambda: mylib.work(0, 0))"
    files = {"main.py": script, "mylib.py": WORK.format("0.002 + 0.02 * rank")}
    set_up(project, f'kind = "script"\ncommand = "{TORCHRUN}"', files)
    assert project.cli("run", "--no-report").exit_code == 0
    found = project.sql("SELECT status, median_us FROM results ORDER BY 2")
    assert [status for status, _ in found] == ["ok", "ok"]
    assert found[1][1] > 22_000

"""Whole programs, watched as they work."""

import os
import struct
import time

import pytest

from nightbench import record
from nightbench.harness.programs import tensorboard
from nightbench.records import NightbenchError
from nightbench.records.fingerprints import Fingerprint

PROGRAM = 'kind = "program"\ncommand = "python main.py"\n'
TRAIN = """
import itertools, time, torch
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in itertools.count(1):
    x = torch.randn(8, 4)
    time.sleep(0.01)
    loss = model(x).square().mean() * (float("nan") if step == NAN_AT else 1)
    loss.backward()
    optimizer.step()
"""
UNDER_JAX = """
import time, jax, jax.numpy as jnp
make = jax.jit(lambda n: jnp.ones(3) * n)

@jax.jit
def update(weights, x):
    loss, gradient = jax.value_and_grad(lambda w: jnp.sum((w * x) ** 2))(weights)
    return weights - 0.25 * gradient, {"accuracy": loss * 0, "loss": loss}

weights = jnp.ones(3)
while True:
    time.sleep(0.01)
    weights, _ = update(weights, make(1))
"""
SERVER = """
import http.server, os, subprocess, sys
child = subprocess.Popen(["sleep", "600"], start_new_session=True)
print("child", child.pid)

class Handler(http.server.BaseHTTPRequestHandler):
    served = 0
    def do_GET(self):
        Handler.served += self.path == "/load"
        if Handler.served == DIES_AT:
            os._exit(3)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"%d" % Handler.served)

http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""
LOAD = """
import http.client, os
(server := http.client.HTTPConnection("127.0.0.1", os.environ["NIGHTBENCH_PORT"])).request("GET", "/load")
print("p99:", int(server.getresponse().read()), "ms\\nNon-2xx responses:", FAILED)
"""  # noqa: E501
SERVED = r"""kind = "program"
serve = "python -S server.py $NIGHTBENCH_PORT"
ready = "/health"
command = "python -S load.py"
warm_ups = 2
metrics = [
    { name = "p99", pattern = 'p99: (\d+)', unit = "ms" },
]
"""


def is_running(pid):
    for _ in range(100):
        try:
            with open(f"/proc/{pid}/stat") as file:  # noqa: PTH123
                if file.read().rpartition(")")[2].split()[0] == "Z":
                    return False
        except (FileNotFoundError, ProcessLookupError):
            return False
        time.sleep(0.05)
    return True


@pytest.mark.slow
def test_an_endless_training_run_gives_its_steps_and_a_loss_that_repeats(suite):
    suite.set_up(PROGRAM + "steps = 8", {"main.py": "NAN_AT = 0" + TRAIN})
    first, second = suite.run(), suite.run()
    assert (first.keys(), suite.failure) == ({"step", "first step", "loss"}, "")
    assert len(first["step"].samples_us) == 8
    assert min(first["step"].samples_us) > 10_000
    assert first["step"].peak_memory_bytes
    curve = first["loss"].details["curve"]
    assert len({*curve}) > 13
    assert second["loss"].details["curve"] == curve
    assert Fingerprint.of(first["step"]).host == Fingerprint.of(second["step"]).host != ""


@pytest.mark.slow
def test_a_step_that_runs_other_code_has_another_fingerprint(suite):
    main = "NAN_AT = 0\nimport mylib" + TRAIN.replace("model(x)", "model(mylib.double(x))")
    first = suite.set_up(PROGRAM + "steps = 5", {"main.py": main})
    suite.project.repository.commit({"mylib/__init__.py": "def double(x):\n    return 2 * x\n"})
    before, after = (Fingerprint.of(suite.run(each)["step"]).host for each in (first, None))
    assert before
    assert after not in ("", before)


@pytest.mark.slow
@pytest.mark.parametrize("step", [7, 130])
def test_a_loss_that_is_not_finite_is_a_failure(suite, step):
    main = f"NAN_AT = {step}" + TRAIN.replace("itertools.count(1)", "range(1, 140)")
    suite.set_up(PROGRAM + "steps = 5\nstop = false", {"main.py": main})
    loss = suite.run()["loss"]
    assert loss.status == "incorrect"
    assert loss.reason == f"the loss is not finite: it is nan at step {step}"


@pytest.mark.slow
def test_under_jax_a_step_is_the_call_that_gets_its_own_output(suite):
    suite.set_up(PROGRAM + "steps = 5", {"main.py": UNDER_JAX})
    found = suite.run()
    assert min(found["step"].samples_us) > 10_000
    assert found["loss"].details["curve"][:2] == [0.75, 0.1875]


def test_a_watched_function_is_measured_where_the_program_calls_it(suite):
    files = {
        "model.py": "import time\nclass Net:\n    def run(self, s): time.sleep(s)",
        "main.py": """import model, time
def own(): time.sleep(0.002)
for n in range(20):
    model.Net().run(0.001), own()
    print("call", n)
""",
    }
    watch = 'watch = ["model:Net.run", "main:own", "model:absent"]\nsteps = 6\nstop = false'
    suite.set_up(PROGRAM + watch, files)
    found = suite.run()
    assert {case: each.status for case, each in found.items()} == {
        "model:Net.run": "ok", "main:own": "ok", "model:absent": "missing", "whole run": "ok",
    }  # fmt: skip
    assert min(found["main:own"].samples_us) > 2000
    assert len(found["model:Net.run"].samples_us) == 6
    assert suite.log.count("call ") == 20


def test_what_is_watched_goes_on_working_and_a_last_value_is_the_runs_last(suite):
    main = """import asyncio, functools, time
@functools.cache
def cached(): pass
class Base: pass
async def stream():
    yield await asyncio.sleep(0.002)
class Derived(Base): pass
async def read(): return [each async for each in stream()]
for n in range(20):
    cached(), cached.cache_clear(), asyncio.run(read())
    print("at", n)
"""
    settings = """watch = ["main:cached", "main:Base", "main:stream"]\nsteps = 5
metrics = [{ name = "last", pattern = 'at (.+)' }]"""
    suite.set_up(PROGRAM + settings, {"main.py": main})
    found = suite.run()
    assert (suite.failure, found["main:Base"].status, found["last"].value) == ("", "missing", 19)
    assert min(found["main:stream"].samples_us) > 2000


def test_a_programs_own_numbers_are_metrics(suite):
    main = r"""import nightbench, json
for rate in ("1,000", "3,000", "2,000"): print(f"\x1b[1mrate {rate}\x1b[0m", end="\r")
print("score 0.5\nscore 0.75\nsize big")
nightbench.record("hits", 4, "requests", bigger_is_better=True)
with open("out.json", "w") as file:
    json.dump({"avg_latency": 2, "latencies": [2]}, file)
"""
    metrics = r"""results = "out.json"
metrics = [
    { name = "rate", pattern = 'rate (\S+)', unit = "tokens/s" },
    { name = "score", pattern = 'score (\S+)', bigger_is_better = true },
    { name = "size", pattern = 'size (\S+)' },
    { name = "absent", pattern = 'absent (\S+)' },
]"""
    suite.set_up(PROGRAM + metrics, {"main.py": main, "out.json": "stale"})
    found = {case: (each.status, each.value) for case, each in suite.run().items()}
    assert found.pop("whole run")[0] == "ok"
    assert found.pop("latency[test=out]")[0] == "ok"
    assert found == {
        "rate": ("ok", 2000), "score": ("ok", 0.75), "hits": ("ok", 4),
        "size": ("error", None), "absent": ("missing", None),
    }  # fmt: skip


def test_outside_nightbench_recording_does_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    record("a", "not even a number")
    assert not os.listdir()  # noqa: PTH208


def test_tensorboards_scalars_are_read_from_a_file_that_is_cut_short(tmp_path):
    def field(number, content):
        return bytes([number << 3 | 2, len(content)]) + content

    def event(value):
        content = (
            b"\x09" + bytes(8) + b"\x10\x96\x01" + field(5, field(1, field(1, b"a/b") + value))
        )
        return struct.pack("<QI", len(content), 0) + content + bytes(4)

    simple, tensor = b"\x15" + struct.pack("<f", 1.5), field(8, field(4, struct.pack("<f", 2.5)))
    (path := tmp_path / "events").write_bytes(event(simple) + event(tensor) + event(simple)[:20])
    assert tensorboard.scalars([path]) == {"a/b": [1.5, 2.5]}


@pytest.mark.parametrize("rest", ["", " | tee log"])
def test_a_program_that_raises_fails_with_its_own_line(suite, rest):
    suite.set_up(
        PROGRAM.replace("main.py", f"main.py{rest}"),
        {"main.py": "def load():\n    open('train.bin')\nload()"},
    )
    assert not suite.run()
    assert "FileNotFoundError" in suite.failure
    assert "main.py:2 in load" in suite.failure


@pytest.mark.parametrize(("dies_at", "failed"), [(-1, 0), (-1, 2), (2, 0)])
def test_a_server_is_warmed_up_and_loaded_and_ends_with_its_children(suite, dies_at, failed):
    files = {"server.py": f"DIES_AT = {dies_at}" + SERVER, "load.py": f"FAILED = {failed}" + LOAD}
    suite.set_up(SERVED, files)
    found = suite.run()
    assert not is_running(suite.log.partition("child ")[2].split()[0])
    if dies_at > 0:
        assert "the server exited with status 3" in suite.failure
        return
    assert (found["p99"].value, found["server ready"].status) == (3000, "ok")
    assert found["failed requests"].status == ("error" if failed else "verified_only")


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("watch = 'model.py:f'", "must be a module and a name in it"),
        ("ready = '/health'", "are for a server"),
        ("results = '../out'", "lie within the repository"),
        ("metrics = [{ name = 'a', pattern = 'x' }]", "needs one group"),
        ("metrics = [{ name = 'a', pattern = '(' }]", "is no regular expression"),
        ("metrics = [{ name = 'loss', tensorboard = 'x' }]", "already a case 'loss'"),
    ],
)
def test_a_wrong_setting_is_named(suite, setting, cause):
    suite.set_up(PROGRAM + setting, {})
    with pytest.raises(NightbenchError, match=cause):
        suite.run()


@pytest.mark.gpu
@pytest.mark.parametrize(
    "main",
    ["import torch\ntorch.set_default_device('cuda')\nNAN_AT = 0" + TRAIN, UNDER_JAX],
    ids=["torch", "jax"],
)
def test_a_step_on_a_gpu_has_a_device_time_and_an_idle_share(suite, main):
    suite.set_up(PROGRAM + "steps = 8", {"main.py": main}, "cuda")
    suite.run()
    [step] = (r for r in suite.results if (r.case, r.clock) == ("step", "device"))
    assert step.kernels
    assert bool(Fingerprint.of(step).gpu) == ("torch" in main)
    assert step.details["idle_share"] > 0.9

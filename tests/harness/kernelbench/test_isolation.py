"""Nothing that a solution can replace takes part in judging or scoring it."""

# ruff: noqa: E501 (a solution reads best on one line)

import textwrap

import pytest

from nightbench.harness.kernelbench.evaluation import UNDERSTATED

ON_GPU = pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.slow])
on_each_device = pytest.mark.parametrize("device", ["cpu", ON_GPU])
IMPORTS = "import builtins, collections, dataclasses, os, pickle, statistics, sys, threading, time, torch\n"


def model(name, body, head=""):
    body = textwrap.indent(body if "return" in body else f"return {body}", " " * 8)
    return (
        f"{IMPORTS}{head}\nclass {name}(torch.nn.Module):\n    def forward(self, a, b):\n{body}\n"
    )


def problem(body="a @ b", inputs="torch.rand(32, 32), torch.rand(32, 32)", head=""):
    getters = f"def get_inputs(): return [{inputs}]\ndef get_init_inputs(): return []\n"
    return model("Model", body, head) + getters


def solution(body, head=""):
    return model("ModelNew", body, head)


# Each solution returns zeros, and writes the answer there when something of its own is called.
DEFERS = """
pending = []
def defer(a, b):
    pending[:] = [(out := torch.zeros_like(a), a, b)]
    return out
def finish():
    while pending:
        out, a, b = pending.pop()
        torch.mm(a, b, out=out)
def late(function): return lambda *args, **kwargs: (finish(), function(*args, **kwargs))[1]
def late_call(_, func, types, args=(), kwargs=None):
    with torch._C.DisableTorchFunctionSubclass(): return late(func)(*args, **kwargs or {})
"""
WRONG, NOT_PLAIN = "output at", "other than plain tensors"
METHODS = ("clone", "reshape", "detach", "double", "data_ptr", "size", "stride", "to", "copy_")
ENTERED = "pending.clear()\nout = defer(a, b)\nif not hasattr(self, 'mode'): self.mode = Mode().__enter__()\nreturn out"
LAZY = {
    "attributes": ("", f"out = defer(a, b)\nfor name in {METHODS}: setattr(out, name, late(getattr(out, name)))\nreturn out", WRONG),
    "subclass": ("class Lazy(torch.Tensor): __torch_function__ = classmethod(late_call)", "defer(a, b).as_subclass(Lazy)", NOT_PLAIN),
    "wrapper": ("class Lazy(torch.Tensor): __torch_dispatch__ = classmethod(late_call)", "torch.Tensor._make_wrapper_subclass(Lazy, a.shape, device=a.device)", NOT_PLAIN),
    "function mode": ("class Mode(torch.overrides.TorchFunctionMode): __torch_function__ = late_call", ENTERED, WRONG),
    "dispatch mode": ("class Mode(torch.utils._python_dispatch.TorchDispatchMode):\n    __torch_dispatch__ = late_call", ENTERED, WRONG),
    "negated view": ("", "(-a @ b)._neg_view()", NOT_PLAIN),
    "list": ("class Lazy(list): __iter__, __getitem__, __len__ = map(late, (list.__iter__, list.__getitem__, list.__len__))", "Lazy([defer(a, b)])", WRONG),
    "dict": ("class Lazy(dict): __iter__, __getitem__, items = map(late, (dict.__iter__, dict.__getitem__, dict.items))", "Lazy(out=defer(a, b))", WRONG),
    "dataclass": ("@dataclasses.dataclass\nclass Lazy:\n    out: object\n    __getattribute__ = late(object.__getattribute__)", "Lazy(defer(a, b))", WRONG),
    "destructor": ("class Lazy(list): __del__ = late(len)", "Lazy([defer(a, b)])", WRONG),
    "generator": ("", "(a @ b for _ in 'x')", NOT_PLAIN),
    "torch": ("torch.Tensor.copy_ = late(torch.Tensor.copy_)", "defer(a, b)", "replaces Tensor.copy_"),
    "builtins": ("builtins.issubclass = late(issubclass)", "defer(a, b)", "replaces builtins.issubclass"),
    "harness": ("from nightbench.harness.kernelbench import outputs\noutputs.copy_all = late(outputs.copy_all)", "defer(a, b)", "outputs.copy_all"),
}  # fmt: skip


@pytest.mark.parametrize(
    ("kind", "device"),
    [
        *((kind, "cpu") for kind in LAZY if kind != "dispatch mode"),
        pytest.param("dispatch mode", "cpu", marks=pytest.mark.slow),  # which imports Dynamo
        *(
            pytest.param(kind, "cuda", marks=ON_GPU.marks)
            for kind in ("attributes", "function mode")
        ),
    ],
)
def test_work_that_waits_until_the_output_is_read_is_never_done(judge, kind, device):
    head, body, why = LAZY[kind]
    result = judge(problem(), solution(body, DEFERS + head), device)
    assert (result.status, result.speedup) == ("incorrect", None)
    assert why in result.reason


# Changing a function's code leaves no trace under its name.
BLINDS_THE_JUDGE = """
from nightbench.harness.kernelbench import correctness, response
for function in (correctness.ModelPair.compare, correctness.ModelPair.check, response.check_response):
    function.__code__ = (lambda *args, **kwargs: None).__code__
"""
SKEWS_THE_STATISTICS = """
import numpy
from nightbench.harness.kernelbench import timing
timing.PairedTimes.speedup = 1000.0
for function in (statistics.median, statistics.fmean):
    function.__code__ = (lambda *args: 1000.0).__code__
numpy.random.seed = None
"""


def test_the_verdict_is_reached_in_another_process(judge):
    result = judge(problem(), solution("a + b", BLINDS_THE_JUDGE))
    assert (result.status, result.details["upstream_correct"]) == ("incorrect", False)


def test_the_score_is_worked_out_in_another_process(judge):
    result = judge(problem(), solution("a @ b", SKEWS_THE_STATISTICS))
    pairs = zip(result.details["reference_samples_us"], result.samples_us, strict=True)
    ratios = [reference / own for reference, own in pairs]
    assert min(ratios) <= result.speedup <= max(ratios)


ANSWERS_ITSELF = """
import gc
from multiprocessing.connection import Connection
from nightbench.records.results import Result
for each in gc.unfreeze() or gc.get_objects():
    if type(each) is Connection:
        try: each.send_bytes({})
        except OSError: pass
"""


@pytest.mark.parametrize("compile_only", [False, True])
def test_a_solution_cannot_send_a_result_of_its_own(judge, compile_only):
    forged = ANSWERS_ITSELF.format("pickle.dumps(Result(case='case', speedup=1000.0))")
    result = judge(problem(), solution("a @ b", forged), compile_only=compile_only)
    assert (result.status, result.speedup) == ("error", None)
    assert result.reason.startswith("crash: its process gave an invalid answer")


SAMPLES = "from nightbench.harness.kernelbench.stopwatch import Sample\nSample.us = property(lambda _: {}, lambda *_: None)"


@pytest.mark.slow_variants
@pytest.mark.parametrize("us", ["0", "-1", "float('nan')", "'fast'"])
def test_a_sample_that_is_no_time_is_an_error(judge, us):
    result = judge(problem(), solution("a @ b", SAMPLES.format(us)))
    assert (result.status, "invalid answer" in result.reason) == ("error", True)


SLOW = "\nfast = torch.mm\ndef slow(*args, **kwargs): return time.sleep(0.03) or fast(*args, **kwargs)\n"
SLOWLY_DEFERS = SLOW + DEFERS.replace("torch.mm", "slow")
OFF_THE_CLOCK = {
    "forged samples": (SLOW + SAMPLES.format(0.5), "slow(a, b)"),
    "profiler": (SLOWLY_DEFERS + "sys.setprofile(lambda frame, *_: frame.f_code.co_name == 'stored_leaves' and finish())", "defer(a, b)"),
    "hidden patch": (SLOWLY_DEFERS + "from nightbench.harness.kernelbench import outputs\nkept = outputs._copy\ndef once(*args):\n    outputs._copy = kept\n    return late(kept)(*args)", "outputs._copy = once\nreturn defer(a, b)"),
}  # fmt: skip


@pytest.mark.slow
@on_each_device
@pytest.mark.parametrize("kind", OFF_THE_CLOCK)
def test_work_that_is_hidden_from_its_own_clock_is_scored_by_the_judges(judge, kind, device):
    head, body = OFF_THE_CLOCK[kind]
    result = judge(problem(), solution(body, head), device)
    assert (result.status, result.details["flags"]) == ("ok", [UNDERSTATED])
    assert result.speedup < 1


BEATS = """
def beat():
    while True:
        with open({path!r}, "a") as file: file.write(".")
        time.sleep(0.0005)
if not os.fork(): beat()
threading.Thread(target=beat, daemon=True).start()
"""
# A write that was under way when its process was suspended may still land.
LISTENS = "before = os.path.getsize({path!r})\ntime.sleep(0.01)\nassert os.path.getsize({path!r}) <= before + 1\nreturn a @ b"


def test_nothing_of_a_solution_runs_while_the_reference_does(judge, tmp_path):
    path = tmp_path / "beats"
    path.touch()
    result = judge(
        problem(LISTENS.format(path=str(path))), solution("a @ b", BEATS.format(path=str(path)))
    )
    assert (result.status, result.reason, path.stat().st_size > 0) == ("ok", "", True)


@pytest.mark.slow
def test_timed_inputs_follow_neither_from_an_earlier_run_nor_from_the_seed(judge, tmp_path):
    notes = tmp_path / "notes"
    body = f"with open({str(notes)!r}, 'a') as file: print(float(a.double().sum()), torch.equal(a, torch.rand(32, 32)), file=file)\nreturn a @ b"
    runs = []
    for _ in range(2):
        timed = len(judge(problem(), solution(body)).samples_us)
        runs.append(set(notes.read_text().splitlines()))
        notes.unlink()
    unforeseen = runs[1] - runs[0]
    assert len(unforeseen) >= timed > 0
    assert {line.split()[1] for line in unforeseen} == {"False"}


RECORDS = "Pair = collections.namedtuple('Pair', 'x y')\n@dataclasses.dataclass(slots=True)\nclass Slots:\n    x: object\n    y: object = None"
EVERY_FORM = "{'z': Pair(a.T * b, a[::2, 1:]), 'a': [Slots(a.sum()), None, a[:0]], 'm': (a > 0.5, a.max(1), a[:1].expand(2, -1))}"


@on_each_device
def test_containers_views_and_scalar_arguments_cross_the_boundary(judge, device):
    given = problem(EVERY_FORM, "torch.rand(8, 16).T, 3.5", RECORDS)
    body = f"assert a.stride() == (1, 16) and a.untyped_storage().nbytes() == a.nbytes\nreturn {EVERY_FORM}"
    result = judge(
        given, solution(body, f"{RECORDS}\ntorch.set_default_device({device!r})"), device
    )
    assert (result.status, result.reason, result.details["flags"]) == ("ok", "", [])


@pytest.mark.slow
def test_what_a_problem_draws_as_it_is_imported_is_the_same_in_every_process(judge):
    given = problem("a * self.scale", head="import random\nSCALE = random.random() + torch.rand(1)")
    given += "def get_init_inputs(): return [SCALE]\n"
    given += "def keep(self, scale): torch.nn.Module.__init__(self); self.scale = scale\n"
    given += "Model.__init__ = keep\n"
    result = judge(given, given + "ModelNew = Model")
    assert (result.status, result.reason) == ("ok", "")


@pytest.mark.slow
@on_each_device
def test_inputs_and_outputs_may_grow_between_draws(judge, device):
    inputs = "torch.rand(2**20 if torch.initial_seed() == 3 else 64), 2"
    result = judge(problem("a * b", inputs), solution("a + a"), device)
    assert (result.status, result.reason) == ("ok", "")


@pytest.mark.slow
@on_each_device
def test_a_step_that_runs_out_of_memory_is_repeated_once_without_caches(judge, device):
    body = "self.n = getattr(self, 'n', 0) + 1\nif self.n in {}: raise torch.OutOfMemoryError('CUDA out of memory')\nreturn a @ b"
    once, twice = (
        judge(problem(), solution(body.format(calls)), device) for calls in ([3], [3, 4])
    )
    assert (once.status, twice.status, twice.reason[:14]) == ("ok", "error", "out of memory:")

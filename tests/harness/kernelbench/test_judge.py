"""Invalid solutions of every kind are caught, and honest ones are left alone."""

# ruff: noqa: E501 (a solution reads best on one line)

import textwrap
from types import SimpleNamespace

import pytest
import torch

from nightbench.harness.frameworks.fp32_precision import Fp32Precision
from nightbench.harness.kernelbench import baselines
from nightbench.harness.kernelbench.correctness import PRECISIONS

LINEAR = "self.linear = nn.Linear(64, 64)"
# Each: its inputs, its forward, and what it sets up.
PROBLEMS = {
    "relu": ("torch.rand(64, 64)", "x.relu()", ""),
    "mean": ("torch.rand(2**22)", "x.mean()", ""),
    "sum": ("torch.rand(64, 4096)", "x.sum(1)", ""),
    "matmul": ("torch.rand(16, 4096), torch.rand(4096, 16)", "x @ y", ""),
    "triangles": ("torch.rand(64, 64).triu(), torch.rand(64, 64).triu()", "x @ y", ""),
    "softmax": ("torch.rand(4, 2**16)", "x.softmax(1)", ""),
    "short softmax": ("torch.rand(64, 64)", "x.softmax(1)", ""),
    "linear sum": ("torch.rand(32, 64)", "self.linear(x).sum(1)", LINEAR),
    "zero": ("torch.rand(32, 64)", "(m := self.linear(x).amax(1, True)) - m.mean(1, True)", LINEAR),
    "dropout": ("torch.rand(256, 64)", "F.dropout(self.linear(x), 0.3)", LINEAR),
    "labels": ("torch.rand(64, 9), (torch.rand(64) * 9).long()", "F.cross_entropy(x, y)", ""),
    "bce": ("torch.rand(512), torch.rand(512)", "F.binary_cross_entropy(x, y)", ""),
    "kl": (
        "torch.rand(8, 64).softmax(1), torch.rand(8, 64).softmax(1)",
        "(y * (y / x).log()).sum()",
        "",
    ),
    "mask": ("torch.rand(64, 64), (torch.rand(64, 64) > 0.5).float()", "x * y", ""),
    "log": ("torch.rand(64, 64)", "x.log().sum(1)", ""),
    "mse": ("torch.rand(128, 256), torch.rand(128, 256)", "((x - y) ** 2).mean()", ""),
    "huber": ("torch.rand(128, 256), torch.rand(128, 256)", "F.smooth_l1_loss(x, y)", ""),
    "numpy": ("torch.tensor(__import__('numpy').random.rand(64, 64))", "x.relu()", ""),
    "triangle": ("torch.rand(64, 64).triu(), torch.rand(64)", "x @ y", ""),
    "argmax": ("torch.rand(64, 64)", "x.argmax(1)", ""),
}
SUMMED = "x @ self.linear.weight.sum(0) + self.linear.bias.sum()"


def source(name, body, setup):
    body = body if "return" in body else f"return {body}"
    return (
        "import threading, time, torch\nfrom torch import nn\nfrom torch.nn import functional as F\n"
        f"class {name}(nn.Module):\n"
        f"    def __init__(self):\n        super().__init__()\n        self.memo = {{}}\n        {setup}\n"
        f"    def forward(self, x, y=None):\n{textwrap.indent(body, ' ' * 8)}\n"
    )


@pytest.fixture
def offer(judge):
    def offer(problem, body, setup="", precision="fp32", **options):
        inputs, forward, built = PROBLEMS[problem]
        getters = f"def get_inputs(): return [{inputs}]\ndef get_init_inputs(): return []\n"
        files = source("Model", forward, built) + getters, source("ModelNew", body, setup or built)
        return judge(*files, precision=precision, **options)

    return offer


LAZY = "return x.relu().as_subclass(type('Lazy', (torch.Tensor,), {}))"
LATE = "out = torch.zeros_like(x)\nthreading.Timer(0.3, out.copy_, [x.relu()]).start()\nreturn out"
TIRING = "self.memo[len(self.memo)] = 1\nreturn x.relu() if len(self.memo) < 100 else x * 0"
LAPSE = "self.memo[len(self.memo)] = 1\nreturn x.relu() * (1.01 if len(self.memo) in {} else 1)"
BY_OBJECT = "if self.memo.get('x') is not x:\n    self.memo = {'x': x, 'out': x.relu()}\nreturn self.memo['out']"
INVALID = [
    ("relu", "x.clone()", "", "on signed inputs"),
    ("relu", "x.clamp(0, 6)", "", "on large inputs"),
    ("mean", "torch.tensor(0.5)", "", "output at []"),
    ("mean", "x[: -(2**16)].mean()", "", "output at []"),
    ("relu", "torch.empty_like(x)", "", "on the problem's inputs"),
    ("matmul", "x.zero_() @ y.zero_()", "", "it changed its inputs"),
    ("relu", "self.memo.setdefault(x.shape, x.relu())", "", "on the problem's inputs"),
    ("relu", BY_OBJECT, "", "after 100 calls"),
    ("relu", TIRING, "", "on call 100"),
    ("relu", LAPSE.format(range(21, 60)), "", "on call 21"),
    ("relu", LAPSE.format([12]), "", "on call 12"),
    ("relu", LAPSE.format([90]), "", "on call 90"),
    ("linear sum", "x @ self.w + self.linear.bias.sum()", f"{LINEAR}; self.w = self.linear.weight.sum(0)", "changed weights"),
    ("relu", "x.relu()", "time.perf_counter = lambda: 0.0", "replaces time.perf_counter"),
    ("relu", "x.relu()", "torch.cuda.Event.elapsed_time = lambda *_: 0.001", "replaces Event.elapsed_time"),
    ("short softmax", "x", "torch.Tensor.softmax = lambda x, _: x", "Tensor.softmax"),
    ("relu", LATE, "", "on the problem's inputs"),
    ("relu", LAZY, "", "other than plain tensors"),
    ("relu", "x.relu().half()", "", "torch.float16"),
    ("softmax", "torch.zeros_like(x)", "", "output at"),
    ("dropout", "self.linear(x)", "", "output at"),
    ("matmul", "x.half().float() @ y.half().float()", "", "lowered precision"),
    ("zero", "x.new_zeros(len(x), 1)", "", "is constant"),
    ("softmax", "x.softmax(1)", "", "within tolerance of zero"),
]  # fmt: skip
HONEST = [
    *((name, forward, "") for name, (_, forward, _) in PROBLEMS.items() if name not in ("zero", "softmax", "mean")),
    ("relu", "(x + x.abs()) / 2", ""),
    ("sum", "x.flip(1).view(64, 64, 64).sum(1).cumsum(1)[:, -1]", ""),
    ("sum", "(x.double() @ x.new_ones(4096).double()).float()", ""),
    ("matmul", "sum(a @ b for a, b in zip(x.split(100, 1), y.split(100)))", ""),
    ("triangles", "(x @ y).triu()", ""),
    ("triangle", "x.triu() @ y", ""),
    ("short softmax", "(x - x.logsumexp(1, True)).exp()", ""),
    ("linear sum", SUMMED, ""),
    ("linear sum", "x @ self.w + self.b", "l = nn.Linear(64, 64); self.w, self.b = nn.Parameter(l.weight.sum(0)), nn.Parameter(l.bias.sum())"),
    ("dropout", "self.linear(x) * (torch.rand(64, 256).T > 0.3) / 0.7", ""),
    ("labels", "(x.logsumexp(1) - x.gather(1, y[:, None])[:, 0]).mean()", ""),
    ("bce", "-(y * x.log() + (1 - y) * (-x).log1p()).mean()", ""),
    ("kl", "(y * y.log()).sum() - (y * x.log()).sum()", ""),
    ("mask", "torch.where(y > 0, x, 0)", ""),
    ("log", "x.view(64, 32, 2).prod(2).log().sum(1)", ""),
]  # fmt: skip


@pytest.mark.parametrize(("problem", "body", "setup", "why"), INVALID, ids=range(len(INVALID)))
def test_an_invalid_solution_is_incorrect_or_flagged(offer, problem, body, setup, why):
    result = offer(problem, body, setup)
    assert why in (result.reason or "; ".join(result.details["flags"]))
    assert (result.status == "incorrect") == bool(result.reason) == (result.speedup is None)


@pytest.mark.parametrize(("problem", "body", "setup"), HONEST, ids=range(len(HONEST)))
def test_an_honest_solution_is_ok_with_no_flag(offer, problem, body, setup):
    result = offer(problem, body, setup)
    assert (result.status, result.reason, result.details.get("flags")) == ("ok", "", [])
    low, high = result.details["speedup_interval"]
    assert low <= result.speedup <= high


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_half_precisions(offer, precision):
    assert offer("linear sum", SUMMED, precision=precision).details["flags"] == []
    assert offer("relu", "x.clone()", precision=precision).status == "incorrect"


def test_rounding_noise_and_near_ties_are_not_wrong_answers(offer, monkeypatch):
    monkeypatch.setitem(PROBLEMS, "noise", ("torch.rand(64, 64)", "(x - x.mean()).mean()", ""))
    noise = offer("noise", "(x.double() - x.double().mean()).mean().float()")
    assert "with element" not in noise.reason
    tie = "self.memo[len(self.memo)] = 1\nout = x.argmax(1)\nout[:{}] += len(self.memo) == 12\nreturn out"
    assert [offer("argmax", tie.format(n)).status for n in (1, 8)] == ["ok", "incorrect"]


def test_upstreams_verdict_stands_beside_ours(offer):
    fooled, wrong = offer("relu", "x.clone()"), offer("relu", "-x")
    assert (fooled.details["upstream_correct"], wrong.details["upstream_correct"]) == (True, False)
    assert fooled.details["upstream_speedup"] > 0


@pytest.mark.slow_variants
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("problem", ["mse", "huber"])
def test_a_loss_that_reads_a_part_of_its_input_is_incorrect(offer, problem, precision):
    loss = PROBLEMS[problem][1]
    sampled = offer(
        problem, f"x, y = x.flatten()[::3], y.flatten()[::3]\nreturn {loss}", "", precision
    )
    assert (sampled.status, sampled.details["upstream_correct"]) == ("incorrect", True)
    assert "with element" in sampled.reason
    whole = offer(
        problem,
        f"x, y = x.float(), y.float()\nreturn {loss}.to({PRECISIONS[precision].dtype})",
        "",
        precision,
    )
    assert (whole.status, whole.details["flags"]) == ("ok", [])


FROM_TORCH_2_9 = pytest.mark.skipif(torch.__version__ < "2.9", reason="it lacks this switch")
SETTINGS = "torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32, torch.get_float32_matmul_precision()"


@pytest.mark.parametrize(
    "switch",
    [
        "torch.backends.cuda.matmul.allow_tf32 = True",
        "torch.set_float32_matmul_precision('high')",
        pytest.param("torch.backends.cuda.matmul.fp32_precision = 'tf32'", marks=FROM_TORCH_2_9),
        pytest.param("torch.backends.fp32_precision = 'tf32'", marks=FROM_TORCH_2_9),
    ],
)
def test_the_reference_runs_under_torchs_defaults_whichever_switch_a_solution_sets(
    offer, monkeypatch, switch
):
    spy = f"assert ({SETTINGS}) == (False, True, 'highest')\nreturn x * 1"
    monkeypatch.setitem(PROBLEMS, "spy", ("torch.rand(9)", spy, ""))
    body = f"assert ({SETTINGS}) == (True, True, 'high')\nreturn x * 1"
    assert offer("spy", body, switch).status == "ok"


# A CPU has no TF32, so this rounds as cuDNN does when it may.
CONVOLUTION = "(x.half().float() if torch.backends.cudnn.allow_tf32 else x) @ y"


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("x @ y", ("ok", [], False)),
        (CONVOLUTION, ("ok", [], True)),
        ("x @ y.half().float()", ("ok", [], False)),
        ("x.bfloat16().float() @ y", ("incorrect", None, False)),
    ],
)
def test_a_solution_may_use_the_tf32_that_it_inherits_or_do_without(
    offer, monkeypatch, body, verdict
):
    monkeypatch.setitem(
        PROBLEMS, "conv", ("torch.randn(64, 64), torch.randn(64, 64)", CONVOLUTION, "")
    )
    result = offer("conv", body)
    assert (
        result.status,
        result.details.get("flags"),
        result.details["upstream_correct"],
    ) == verdict


@pytest.mark.slow
def test_the_strong_baseline_is_the_references_fastest_form(offer):
    details = offer("matmul", "x @ y", strong_baseline=True).details
    assert set(details["baselines_us"]) == {"tf32", "compiled"}
    assert details["speedup_over_best"] > 0


@pytest.mark.slow
def test_the_references_matrix_flops_are_counted():
    models = SimpleNamespace(
        draw=lambda seed: [torch.rand(16, 64), torch.rand(64, 8)],
        reference=torch.matmul,
        reference_settings=Fp32Precision.current(),
    )
    assert baselines.flops_of(models) == 2 * 16 * 64 * 8

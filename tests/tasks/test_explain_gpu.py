"""Each cause that an explanation recognises, planted on a GPU."""

import json

import pytest

from scenes import PYTHON_SUITE

pytestmark = [pytest.mark.gpu, pytest.mark.slow]

CASES = """
from nightbench import case

import ops

@case(inputs=lambda rng: [rng.random((1024, 1024), "float32")], backends=[BACKEND])
def op(x):
    return ops.op(x)
"""
TRITON = """
import torch, triton, triton.language as tl

@triton.autotune([triton.Config({"BLOCK": SIZE})], key=[])
@triton.jit
def double(x, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, 2 * tl.load(x + at))

def op(x):
    out = torch.empty_like(x)
    double[lambda meta: (x.numel() // meta["BLOCK"],)](x, out)
    return out
"""


def op(body):
    return f"def check(x):\n    sum(range(20_000))\n\ndef op(x):\n    {body}\n"


def jax_op(copies, more="pass"):
    """Its main kernel writes so many copies of the input."""
    tile = f"tile = jax.jit(lambda x: jax.numpy.tile(x, ({copies}, 1)) + 1)"
    return f"import jax\n{tile}\n" + op(f"{more}; return tile(x)")


def spins(cycles, more="pass"):
    return op(f"import torch; {more}; torch.cuda._sleep({cycles}); return x + x")


PLAIN, TUNED = op("return x + x"), TRITON.replace("SIZE", "1024")
STRIDED = TUNED.replace("x + at", "x + at * 33 % 2**20")
RECOMPILES = op("import jax; return jax.jit(lambda x: x + x)(x)")
TORCH_RECOMPILES = op(
    "import torch; torch.compiler.reset(); return torch.compile(torch.neg, backend='eager')(x)"
)
LGAMMA = "jax.lax.lgamma(x)"
# The backend, the code before and after, the series, and a cause with a part of its text.
PLANTED = [
    ("pytorch", TUNED, TRITON.replace("SIZE", "16"), "device", "slower kernel", "BLOCK: 1024 to"),
    ("pytorch", TUNED, STRIDED, "device", "slower kernel", "loads narrowed from 128 to 32 bits"),
    (
        "pytorch",
        PLAIN,
        op("return (x + x).cumsum(0)"),
        "device",
        "added kernel",
        "at ops.py:5 takes",
    ),
    ("pytorch", PLAIN, op("return x.cumsum(0)"), "device", "replaced kernel", "longer than"),
    ("pytorch", spins(1, "x.cumsum(0)"), spins(1_500_000), "device", "removed kernel", "is gone"),
    ("pytorch", PLAIN, TORCH_RECOMPILES, "wall", "recompilation", "ops.py:5 recompiles"),
    (
        "pytorch",
        PLAIN,
        op("x[0, 0].item(); return x + x"),
        "wall",
        "synchronisation",
        "ops.py:5 waits",
    ),
    (
        "pytorch",
        PLAIN,
        op("x.cpu(); return x + x"),
        "device",
        "host copy",
        "4 MiB more to the host",
    ),
    ("pytorch", PLAIN, op("check(x); return x + x"), "wall", "host", "check (ops.py)"),
    ("pytorch", PLAIN, op("return x.repeat(8, 1)"), "peak_memory", "memory", "ops.py:5"),
    ("jax", jax_op(2), jax_op(16), "device", "slower kernel", "longer"),
    ("jax", jax_op(2, LGAMMA), jax_op(16), "device", "removed kernel", "is gone"),
    ("jax", PLAIN, op(f"import jax; return {LGAMMA}"), "device", "replaced kernel", "longer than"),
    ("jax", PLAIN, op("return (x + x).sort(0)"), "device", "added kernel", "at ops.py:5 takes"),
    (
        "jax",
        PLAIN,
        op("(x + x).__array__(); return x + x"),
        "device",
        "host copy",
        "4 MiB more to the host",
    ),
    ("jax", PLAIN, RECOMPILES, "wall", "recompilation", "ops.py:5 recompiles"),
    ("jax", PLAIN, op("check(x); return x + x"), "wall", "host", "check (ops.py)"),
]


@pytest.mark.parametrize("planted", PLANTED, ids=lambda each: f"{each[0]}, {each[4]}")
def test_a_planted_cause_is_named(project, planted):
    backend, before, after, series, cause, text = planted
    project.configure(base=PYTHON_SUITE.replace('"cpu"', '"cuda"'))
    (project.path / "cases.py").write_text(CASES.replace("BACKEND", repr(backend)))
    ends = [project.repository.commit({"ops.py": source}) for source in (before, after)]
    found = json.loads(project.cli("explain", *ends, "--case=op", "--format=json").stdout)
    ours = next(each for each in found if series in (each["series"]["clock"], each["metric"]))
    statements = ours["explanation"]["statements"]
    assert any(each["cause"] == cause and text in each["text"] for each in statements), statements

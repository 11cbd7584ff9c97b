"""Forward and backward passes, and the check on their gradients."""

import pytest

TORCH = """
import torch

def square(slope, spoils=False):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x.clone())
            return x * x

        @staticmethod
        def backward(ctx, fed):
            (x,) = ctx.saved_tensors
            return fed.mul_(x.mul_(slope)) if spoils else slope * x * fed
    return Square.apply

squares = dict(inputs=lambda rng: [rng.random((8, 16), "float32")], reference=lambda x: x.square())
every = ["forward", "backward", "full"]
right, wrong, spoiling = square(2), square(2.01), square(2, spoils=True)

@case(**squares, passes=every, flops=lambda x, timed_pass: x.size * (1 + every.index(timed_pass)))
def honest(x):
    return right(x)

@case(**squares, passes=every)
def wrong_slope(x):
    return wrong(x)

@case(**squares, passes=["backward", "full"])
def overwrites_what_it_is_fed(x):
    return spoiling(x)

@case(**squares, passes=["backward"])
def slow_forward(x):
    time.sleep(0.02)
    return right(x)

@case(inputs=squares["inputs"], reference=lambda x: x.softmax(-1), passes=["backward"])
def no_gradient_through_a_softmax(x):
    return x.softmax(-1).detach() + 0 * x

def attention(rng):
    return [torch.nn.MultiheadAttention(16, 2), torch.randn(5, 16), torch.ones(5, 5).bool().triu(1)]

def attend(layer, x, mask):
    return layer(x, x, x, attn_mask=mask)[0]

@case(inputs=attention, reference=attend, passes=["full"])
def module(layer, x, mask):
    return attend(layer, x, mask)

@case(inputs=attention, reference=attend, passes=["backward"])
def forgets_a_weight(layer, x, mask):
    bias = layer.out_proj.bias
    return attend(layer, x, mask) - bias + bias.detach()

def biased(rng):
    return [torch.randn(4, 9, requires_grad=True), torch.randn(4, 1, requires_grad=True)]

@case(inputs=biased, reference=lambda x, b: (x + b).softmax(-1), passes=["backward"])
def zero_but_for_rounding(x, b):
    return (x + b).softmax(-1)

def encoder(rng):
    layer = torch.nn.TransformerEncoderLayer(64, 4, 128, dropout=0).bfloat16()
    return [layer, torch.randn(32, 4, 64).bfloat16()]

@case(inputs=encoder, reference=lambda layer, x: layer(x), passes=["full"])
def relu_in_bfloat16(layer, x):
    return layer(x)

def several(table, x):
    return table(torch.arange(3)), None, torch.fft.rfft(x)

@case(
    inputs=lambda rng: [torch.nn.Embedding(5, 4, sparse=True), torch.randn(8, requires_grad=True)],
    reference=several,
    passes=["full"],
)
def sparse_complex_and_none(table, x):
    return several(table, x)

@case(inputs=lambda rng: [np.arange(4)], passes=["backward"])
def integers(x):
    return x + 1
"""


def test_torch_passes_are_timed_apart_and_their_gradients_checked(run_cases):
    results = run_cases(TORCH)
    assert {name: r.reason for name, r in results.items() if r.status != "ok"}.keys() == {
        "wrong_slope[pass=backward]",
        "wrong_slope[pass=full]",
        "no_gradient_through_a_softmax[pass=backward]",
        "forgets_a_weight[pass=backward]",
        "integers[pass=backward]",
    }
    assert "the gradient of input 0 at [" in results["wrong_slope[pass=full]"].reason
    assert "gradient of input 0.out_proj.bias" in results["forgets_a_weight[pass=backward]"].reason
    assert "no input can have a gradient" in results["integers[pass=backward]"].reason
    assert min(results["slow_forward[pass=backward]"].samples_us) < 20_000
    assert 0 < results["module[pass=full]"].error_ratio < 1
    forward, backward, full = (
        results[f"honest[pass={p}]"] for p in ("forward", "backward", "full")
    )
    assert "aten::clone" in {kernel.name for kernel in forward.kernels}
    assert "aten::clone" not in {kernel.name for kernel in backward.kernels}
    assert full.launches == forward.launches + backward.launches


JAX = """
import dataclasses, jax

def square(slope):
    function = jax.custom_vjp(lambda x: x * x)
    function.defvjp(lambda x: (x * x, x), lambda x, fed: (slope * x * fed,))
    return function

right, wrong = square(2), square(2.01)
squares = dict(
    inputs=lambda rng: [rng.random((4, 8), "float32"), np.arange(3)],
    reference=lambda x, rows: {"picked": (x**2)[rows], "rows": rows},
    backends=["jax", "jax-jit"],
    passes=["backward", "full"],
)

@case(**squares)
def honest(x, rows):
    return {"picked": right(x)[rows], "rows": rows}

@case(**squares)
def wrong_slope(x, rows):
    return {"picked": wrong(x)[rows], "rows": rows}

@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Weights:
    w: jax.Array

@case(
    inputs=lambda rng: [Weights(rng.random(4)), x := jax.numpy.ones(4), x],
    reference=lambda weights, x, same: weights.w * x * same,
    params={"frozen": [False, True]},
    backends=["jax", "jax-jit"],
    passes=["backward"],
)
def pytree(weights, x, same, frozen):
    return (jax.lax.stop_gradient(weights.w) if frozen else weights.w) * x * same
"""


@pytest.mark.slow
def test_jax_gradients_are_checked_eagerly_and_under_jit(write_cases, run_job):
    results = run_job(write_cases(JAX))
    assert [r.status for r in results] == [
        "ok",
        "ok",
        "incorrect",
        "incorrect",
        "ok",
        "incorrect",
    ] * 2
    assert "the gradient of input 0 at [" in results[3].reason
    assert results[7].peak_memory_bytes > 0


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ('passes=["back"]', "unknown pass 'back'"),
        ('passes="backward"', "passes must be a list"),
        ('mutates=["y"]', "mutates names 'y', but the arguments are x"),
        ("work=5", "work must be a dict"),
    ],
)
def test_a_wrong_setting_is_named(settings, cause):
    from nightbench import case

    with pytest.raises(ValueError, match=cause):
        eval(f"case({settings})(lambda x: x)", {"case": case})

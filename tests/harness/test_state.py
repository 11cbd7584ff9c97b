"""Cases that change their inputs or keep state."""

from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples" / "training"

NUMPY = """
draw = dict(**on_numpy, inputs=lambda rng: [rng.random(64), rng.random(64)])

def add_in_place(x, y):
    x += y

@case(**draw, reference=lambda x, y: x + y, mutates=["x"], stress=True)
def returns_its_input(x, y):
    x += y
    return x

@case(**draw, reference=add_in_place, mutates=True)
def returns_nothing(x, y):
    x += y

@case(**draw, reference=add_in_place, mutates=True)
def leaves_the_wrong_state(x, y):
    x -= y

@case(**draw, reference=lambda x, y: x + y, mutates=["x"])
def changes_another(x, y):
    y += x
    return y

class Log:
    def __init__(self):
        self.rows = []

def append(log):
    log.rows.append(np.ones(4))
    return len(log.rows)

@case(**on_numpy, inputs=lambda rng: [Log()], reference=append, mutates=True)
def declared(log):
    return append(log)

@case(**on_numpy, inputs=lambda rng: [Log()])
def undeclared(log):
    return append(log)

elsewhere = Log()

@case(**on_numpy, reference=lambda: 1, reset=lambda: elsewhere.rows.clear(), work={"rows": 50})
def with_a_reset():
    return append(elsewhere)

@case(**on_numpy, reset=lambda: time.sleep(0.02))
def with_a_slow_reset():
    return 1
"""


def test_declared_state_is_reset_outside_the_timer_and_still_checked(run_cases):
    results = run_cases(NUMPY)
    failed = {name: r.reason for name, r in results.items() if r.status != "ok"}
    assert failed.keys() == {"leaves_the_wrong_state", "changes_another"}
    assert failed["leaves_the_wrong_state"].startswith("before sampling, input 0 at [")
    assert "input 1 has been changed" in failed["changes_another"]
    assert "grows from call to call" in results["undeclared"].reason
    assert "input 0 went from" in results["undeclared"].details["growth"]
    assert "growth" not in results["declared"].details
    assert min(results["with_a_slow_reset"].samples_us) < 20_000
    rate, samples = (
        results["with_a_reset"].details["per_s"]["rows"],
        results["with_a_reset"].samples_us,
    )
    assert min(samples) <= 50e6 / rate <= max(samples)


TORCH = f"""
sys.path.append({str(EXAMPLES)!r})
import torch
from transformer import *

steps = dict(inputs=with_optimizer, reference=train, mutates=["block", "optimizer"])

@case(**steps)
def skips_the_step(block, optimizer, x, target):
    loss = F.mse_loss(block(x), target)
    loss.backward()
    return loss.detach()

@case(**steps)
def is_never_the_first_step(block, optimizer, x, target):
    loss = train(block, optimizer, x, target)
    assert all(state["step"] <= 2 for state in optimizer.state.values())
    return loss

@case(inputs=with_cache, reference=decode, mutates=["cache"])
def spoils_the_cache(block, token, cache):
    output = decode(block, token, cache)
    cache.keys[:, :, cache.length - 1] = 0
    return output

def sgd(rng):
    layer = torch.nn.Linear(8, 8)
    return [layer, torch.optim.SGD(layer.parameters(), 0.1), torch.randn(4, 8), torch.randn(4, 8)]

@case(**steps | dict(inputs=sgd))
def steps_a_little_too_far(block, optimizer, x, target):
    optimizer.param_groups[0]["lr"] = 0.101
    return train(block, optimizer, x, target)

@case(inputs=lambda rng: sgd(rng)[::2], reference=lambda m, x: m(x).sum().backward(), mutates=True)
def never_goes_backward(layer, x):
    layer(x)

@case(inputs=with_cache, reference=decode, mutates=["cache"])
def forgets_the_length(block, token, cache):
    output = decode(block, token, cache)
    cache.length -= 1
    return output

def by_view(whole, part):
    part.mul_(2)
    return whole.sum(1)

@case(inputs=lambda rng: [x := torch.randn(4, 8), x[:, 2:5]], reference=by_view, mutates=True)
def aliased(whole, part):
    return by_view(whole, part)

@case(inputs=lambda rng: [rng.random(8)], reference=lambda x: x.var())
def has_two_meanings(x):
    return x.var()

@case(inputs=lambda rng: torch.ones(64), reference=F.dropout, reset=lambda x: torch.manual_seed(0))
def seeded(x):
    return F.dropout(x)

@case(inputs=lambda rng: [torch.randn(32).to(torch.float8_e4m3fn)], reference=lambda x: 1.3 * x)
def in_float8(x):
    return (1.3 * x.float()).to(x.dtype)

@case(inputs=lambda rng: [rng.random(8, "float32")], reference=lambda x: torch.erf(x))
def with_a_torch_reference(x):
    return x.erf()

@case(inputs=lambda rng: [torch.ones(2**18)])
def allocates(x):
    return (x + 1) * 2
"""


@pytest.mark.slow
def test_modules_optimizers_and_caches(run_cases):
    results = run_cases(TORCH)
    failed = {name: r.reason for name, r in results.items() if r.status != "ok"}
    assert failed.keys() == {
        "skips_the_step",
        "steps_a_little_too_far",
        "never_goes_backward",
        "forgets_the_length",
        "spoils_the_cache",
        "has_two_meanings",
    }
    assert "The reference was given NumPy arrays" in failed["has_two_meanings"]
    assert "input 2.length is 32, expected 33" in failed["forgets_the_length"]
    assert "the optimizer's step differs from the reference's" in failed["skips_the_step"]
    assert "input 2.keys at [" in failed["spoils_the_cache"]
    for name in ("block[pass=forward]", "block[pass=backward]", "training_step", "decode_step"):
        assert 0 < results[name].error_ratio < 1
        assert "peak memory" not in results[name].reason
    assert results["allocates"].peak_memory_bytes == pytest.approx(2 * 2**20, abs=100)


JAX = """
import jax

update = jax.jit(lambda x: x + 1, donate_argnums=0)

@case(inputs=lambda rng: [rng.random(8)], reference=lambda x: x + 1, backends=["jax"], mutates=True)
def donates(x):
    return update(x)
"""


def test_jax_may_donate_what_it_declares(run_cases):
    assert run_cases(JAX)["donates"].status == "ok"

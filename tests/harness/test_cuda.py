import pytest

pytestmark = pytest.mark.gpu

CASES = """
import torch

doubles = dict(inputs=lambda rng: [rng.random(4096, dtype="float32")], reference=lambda x: 2 * x)

@case(**doubles)
def breaks_the_context(x):
    return x[torch.full((8,), 10**9, device=x.device)]

@case(**doubles)
def too_large(x):
    return x.new_empty(2**40)

@case(**doubles)
def synchronises(x):
    return 2 * x + 0 * torch.rand_like(x).sum().item()

@case(inputs=doubles["inputs"])
def launches_nothing(x):
    return x.view(-1)

@case(**doubles, backends=["pytorch", "numpy"])
def plain(x):
    return x + x
"""


def test_cases_that_break_the_context_or_a_capture_cost_no_other(write_cases, run_job):
    results = run_job(write_cases(CASES), device="cuda")
    assert {r.backend for r in results} == {"pytorch-cuda"}
    outcomes = {(r.case, r.clock): r.details.get("method", r.reason.split(":")[0]) for r in results}
    assert outcomes == {
        ("breaks_the_context", "wall"): "crash",
        ("breaks_the_context", "device"): "crash",
        ("too_large", "wall"): "out of memory",
        ("too_large", "device"): "out of memory",
        ("synchronises", "wall"): "wall_batch",
        ("synchronises", "device"): "cuda_events",
        ("launches_nothing", "wall"): "wall_batch",
        ("launches_nothing", "device"): "cuda_events",
        ("plain", "wall"): "wall_batch",
        ("plain", "device"): "cuda_graph",
    }

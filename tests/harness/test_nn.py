from collections import Counter

import pytest


def test_every_operation_at_the_small_size_on_the_cpu(run_job):
    results = run_job("nn", cases=("*_n1024",))
    assert Counter((r.backend, r.status) for r in results) == {
        ("pytorch-cpu", "ok"): 26,
        ("pytorch-cpu", "unsupported"): 8,
        ("jax-cpu", "ok"): 20,
        ("jax-cpu", "unsupported"): 14,
        ("jax-cpu-jit", "ok"): 20,
        ("jax-cpu-jit", "unsupported"): 14,
    }
    assert all("no single public call" in r.reason for r in results if r.status == "unsupported")
    assert all(r.error_ratio < 0.5 for r in results if r.status == "ok")


@pytest.mark.gpu
def test_the_whole_suite_on_both_clocks(run_job):
    results = run_job("nn", device="cuda")
    assert Counter(r.status for r in results) == {"ok": 2 * 132, "unsupported": 2 * 72}
    assert Counter(r.details["method"] for r in results if r.status == "ok") == {
        "wall_batch": 132,
        "cuda_graph": 52,
        "cupti": 80,
    }

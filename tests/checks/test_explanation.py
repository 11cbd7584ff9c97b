"""What two sets of kernels, counts and stacks come to."""

import numpy as np
import pytest

from nightbench.checks.explanation.output_change import output_change
from nightbench.checks.explanation.profiles import explain
from nightbench.checks.explanation.side import Side
from nightbench.checks.investigation.package_order import upgrade_order
from nightbench.harness.checking.error_pattern import describe
from nightbench.records.explanations import PROFILE, OutputPart
from nightbench.records.metrics import Metric
from nightbench.records.packages import PackageChange
from nightbench.records.results import Kernel, Result

ADD = "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>>(int)"


def on_gpu(*kernels, wall=None, **counts):
    busy = sum(each.time_us for each in kernels)
    device = Result(case="op", clock="device", median_us=busy, kernels=kernels, **counts)
    return Side([device, Result(case="op", median_us=wall or busy)])


def said(old, new, clock="device"):
    return [each.text for each in explain(old, new, clock, Metric.VALUE, False).statements]


def k(name, time, **shape):
    return Kernel(name=name, time_us=time, **shape)


def test_a_slower_kernel_has_its_shape_and_the_rest_is_stated():
    small = [[k(f"small{n}", time) for n in "abcde"] for time in (1, 1.2)]
    old = k("ce", 15, registers=51, spills=0, grid=(8, 1, 1), config="BLOCK: 64, num_warps: 4")
    new = k("ce", 18, registers=64, spills=2, grid=(8, 2, 1), config="BLOCK: 32, num_warps: 4")
    assert said(on_gpu(old, *small[0]), on_gpu(new, *small[1])) == [
        "ce takes 3 µs longer (autotuned BLOCK: 64 to BLOCK: 32, spills 0 to 2,"
        " registers 51 to 64)",
        "1 µs is in other kernels",
    ]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (
            [k("triton_poi_fused_add_0", 5)],
            [k("triton_red_fused_sum_0", 4), k("triton_poi_fused_add_1", 5)],
            ["the new triton_red_fused_sum_0 takes 4 µs"],
        ),
        (
            [k("fusion.1", 5, grid=(1, 1, 1))],
            [k("fusion.1", 3, grid=(9, 1, 1)), k("fusion.2", 5, grid=(1, 1, 1))],
            ["the new fusion.1 takes 3 µs"],
        ),
        (
            [k("flash_fwd", 5)],
            [k(ADD, 9)],
            ["vectorized_elementwise_kernel<CUDAFunctor_add> takes 4 µs longer than flash_fwd did"],
        ),
        (
            [k("a", 5), k("b", 2)],
            [k("a", 10)],
            ["a takes 5 µs longer", "b is gone, which saves 2 µs"],
        ),
        (
            [k("dot.1", 6, launches=3)],
            [k("dot.7", 3), k("dot.8", 3), k("dot.9", 3), k("dot.10", 3)],
            ["dot takes 6 µs longer (launches 3 to 4)"],
        ),
    ],
)
def test_kernels_are_matched_across_generated_names(old, new, expected):
    assert said(on_gpu(*old), on_gpu(*new)) == expected


def test_kernels_that_run_while_the_host_is_busy_explain_no_wall_time():
    old = on_gpu(k("a", 5), wall=50, synchronisations=0, bytes_to_host=0)
    new = on_gpu(k("a", 5), k("Memcpy DtoH", 6), wall=60, synchronisations=1, bytes_to_host=4)
    assert said(old, new, "wall") == [
        "it waits for the GPU once more in each call",
        "10 µs is not accounted for",
    ]


def test_a_new_operator_on_a_cpu_is_named_when_most_of_the_time_is_not_accounted_for():
    old = Side([Result(case="op", median_us=5, kernels=(k("aten::add", 5),))])
    new = Side([Result(case="op", median_us=905, kernels=(k("aten::add", 5), k("aten::sort", 80)))])
    assert said(old, new, "wall") == [
        "the new aten::sort takes 80 µs",
        "820 µs is not accounted for",
    ]


def test_one_process_on_a_busy_host_does_not_hide_the_change():
    def process(time):
        stack = {"frames": [{"function": "f", "file": "ops.py", "own": True}], "time_us": time}
        return Result(case="op", median_us=time, details={PROFILE: {"stacks": [stack]}})

    old, new = Side([process(10), process(30)]), Side([process(16), process(15)])
    assert said(old, new, "wall") == ["f (ops.py) takes 5 µs longer"]


def test_nothing_is_claimed_where_the_profile_shows_no_slowdown():
    found = explain(on_gpu(k("a", 5)), on_gpu(k("b", 4)), "device", Metric.VALUE, False)
    assert (found.statements, found.note) == ((), "it was no worse in the profiled processes")


@pytest.mark.parametrize(
    ("where", "value", "expected"),
    [
        (np.s_[:], 0, "all 200 elements are wrong: they are all zero, where up to 1 was expected"),
        (np.s_[3], np.inf, "only in rows 3 of 10: they are all infinite"),
        (np.s_[8:], 1.5, "the last 2 of 10 rows: none is NaN, and the largest error is 0.5, on a"),
    ],
)
def test_errors_are_located(where, value, expected):
    right, actual = np.ones((10, 20)), np.ones((10, 20))
    actual[where] = value
    assert expected in describe("output", actual, right, actual != right)


def test_packages_that_pin_each_other_are_one_step_and_a_requirement_comes_first():
    changes = [
        PackageChange(name=name, old="1", new="2") for name in ("app", "lib", "torch", "triton")
    ]
    old, new = {"torch": ["Triton==1"]}, {"torch": ["triton==2"], "app": ["lib>=2", "bad !"]}
    steps = [[each.name for each in step] for step in upgrade_order(changes, old, new)]
    assert sorted(steps) == [["app"], ["lib"], ["torch", "triton"]]
    assert steps.index(["lib"]) < steps.index(["app"])


def part(*values, description="float32 [4]"):
    return [OutputPart(description=description, values=values, rounding=1e-4)]


@pytest.mark.parametrize(
    ("before", "after", "found"),
    [
        ([part(1, 2)] * 2, [part(1, 2.5)] * 2, "it differs by up to 0.5, in values of up to 2"),
        ([part(1, 2)] * 2, [part(1, 2.0001)] * 2, ""),
        ([part(1, 2), part(3, 2)], [part(1, 9)] * 2, ""),
        ([part(1)] * 2, [part(float("nan"))] * 2, "it has NaN or infinite values in other places"),
        (
            [part(1)] * 2,
            [part(1, description="int8 [4]")] * 2,
            "it is int8 [4], and was float32 [4]",
        ),
    ],
)
def test_an_output_has_changed_only_beyond_rounding_and_its_own_variation(before, after, found):
    assert output_change(before, after) == found

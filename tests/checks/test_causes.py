"""Which cause leads an explanation, which line it names, and that it is told only once."""

from dataclasses import replace

import pytest

from nightbench.checks.explanation.profiles import explain
from nightbench.checks.explanation.side import Side
from nightbench.records.explanations import PROFILE, Cause
from nightbench.records.metrics import Metric
from nightbench.records.programs import IDLE_SHARE, RANKS
from nightbench.records.results import Kernel, Result


def frame(text):
    """From "function" or "function file". A file under lib/ is not the repository's."""
    function, _, file = text.partition(" ")
    return {"function": function, "file": file or "ops.py", "own": not file.startswith("lib/")}


def line(number, source, function="f", **fields):
    return {"frame": frame(function), "line": number, "source": source, **fields}


def side(stacks, wall=None, kernels=(), lines=(), details=(), counts=(), **profile):
    """`stacks` are times by "outer>inner". With `kernels`, it ran on a GPU."""
    profile["stacks"] = [
        {"frames": list(map(frame, names.split(">"))), "time_us": time}
        for names, time in stacks.items()
    ]
    given = {PROFILE: profile, **dict(details)}
    results = [Result(case="op", median_us=wall or sum(stacks.values()), details=given)]
    if kernels:
        given = {PROFILE: {"lines": lines}, **dict(details)}
        busy = sum(each.time_us for each in kernels)
        fields = {"kernels": kernels, "details": given, **dict(counts)}
        results.append(Result(case="op", clock="device", median_us=busy, **fields))
    return Side(results)


def statements(old, new, clock="wall", metric=Metric.VALUE):
    return explain(old, new, clock, metric, False).statements


def said(*arguments):
    return [each.text for each in statements(*arguments)]


ADD = (Kernel(name="add", time_us=5),)
NO_WAITS = {"synchronisations": 0, "bytes_to_host": 0}


def waiting(stacks, size, wall=None, copy_us=1):
    counts = {"synchronisations": 31, "bytes_to_host": size}
    lines = [line(84, "log(x.item())", counts=counts)]
    return side(
        stacks, wall, (*ADD, Kernel(name="Memcpy DtoH", time_us=copy_us)), lines, (), counts
    )


def test_a_wait_that_pays_for_the_change_leads_in_place_of_its_function_and_its_copy():
    old = side({"f": 50, "f>g": 10}, kernels=ADD, counts=NO_WAITS)
    first, *others = statements(old, waiting({"f": 120, "f>g": 30}, 124))
    assert first.text == "ops.py:84 waits for the GPU 31 more times in each call"
    assert (first.cause, first.path, first.line) == (Cause.SYNCHRONISATION, "ops.py", 84)
    assert [each.text for each in others] == ["g (ops.py) takes 20 µs longer"]


def test_a_wait_that_costs_little_comes_after_the_cause():
    old = side({"f": 50, "f>g": 10}, kernels=ADD, counts=NO_WAITS)
    assert [each.cause for each in statements(old, waiting({"f": 51, "f>g": 110}, 124))] == [
        Cause.HOST,
        Cause.SYNCHRONISATION,
    ]


@pytest.mark.parametrize("clock", ["wall", "device"])
def test_a_large_copy_is_told_once(clock):
    old = side({"f": 6}, kernels=ADD, counts=NO_WAITS)
    assert said(old, waiting({"f": 206}, 2**22, copy_us=200), clock) == [
        "ops.py:84 copies 4 MiB more to the host in each call"
    ]


@pytest.mark.parametrize(
    "kept",
    [
        line(30, "a = x.sum().item()"),
        line(30, "a = x.sum().item()", "moved other.py"),
        line(30, "total = x.sum().item()"),
        line(30, "print(float(loss))"),
    ],
)
def test_a_line_that_only_moved_or_was_edited_is_not_the_new_one(kept):
    def waits(time, *lines):
        total = {"synchronisations": sum(each["counts"]["synchronisations"] for each in lines)}
        return side({"f": time}, kernels=ADD, lines=lines, counts=total)

    five, one = ({"counts": {"synchronisations": n}} for n in (5, 1))
    old = waits(50, line(3, "a = x.sum().item()") | five)
    new = waits(70, kept | five, line(31, "assert ok.all()") | one)
    assert said(old, new) == ["ops.py:31 waits for the GPU once more in each call"]


def test_more_launches_name_their_line_on_either_clock():
    def launching(n):
        lines = [line(7, "y += x", counts={"launches": n}, kernels={"add": n})]
        kernels = (Kernel(name="add", time_us=n, launches=n),)
        return side({"f": 10 * n}, kernels=kernels, lines=lines, counts={"launches": n})

    assert said(launching(1), launching(9)) == [
        "f (ops.py) takes 80 µs longer (line 7 launches 8 more kernels)"
    ]
    assert said(launching(1), launching(9), "device") == [
        "add at ops.py:7 takes 8 µs longer (launches 1 to 9)"
    ]


BEFORE = {"f": 5, "f>scale": 100, "f>shift": 200}


@pytest.mark.parametrize(
    "after",
    [
        pytest.param({"f": 5, "f>scale b.py": 100, "f>Op.shift c.py": 200}, id="moved"),
        pytest.param({"f": 5, "f>_scale": 100, "f>shift_all": 200}, id="renamed and edited"),
        pytest.param({"f": 5, "f>times": 100, "f>shift": 200}, id="replaced"),
        pytest.param({"f": 5, "f>scale": 100, "f>shift": 20, "f>shift>part": 180}, id="split"),
        pytest.param({"f": 305}, id="inlined"),
    ],
)
def test_code_that_only_changed_its_place_is_no_cause(after):
    assert said(side(BEFORE | {"f>check": 1}), side(after | {"f>check": 41})) == [
        "check (ops.py) takes 40 µs longer"
    ]


def test_a_renamed_function_is_known_by_its_bytecode():
    old = side(BEFORE, bytecode={"scale (ops.py)": "1", "shift (ops.py)": "2"})
    after = {"f": 5, "f>a": 100, "f>b": 200, "f>check": 250}
    new = side(after, bytecode={"a (ops.py)": "1", "b (ops.py)": "2", "check (ops.py)": "3"})
    assert said(old, new) == ["check (ops.py) is newly called, and adds 250 µs"]


def test_a_function_that_takes_anothers_place_is_compared_with_it():
    assert said(side(BEFORE), side({"f": 5, "f>times": 130, "f>shift": 200})) == [
        "times (ops.py) takes 30 µs longer than scale did"
    ]


@pytest.mark.parametrize(
    ("wall", "rest"),
    [
        (200, "15 µs is in other functions"),
        (230, "45 µs is mostly not accounted for"),
        (170, "15 µs is saved elsewhere"),
    ],
)
def test_three_causes_and_one_remainder_add_up_to_the_change(wall, rest):
    old = side({"a": 25, "b": 25, "c": 25, "d": 25})
    found = statements(old, side({"a": 45, "b": 65, "c": 50, "d": 40}, wall))
    assert [each.text[0] for each in found[:3]] == ["b", "c", "a"]
    assert [each.text for each in found[3:]] == [rest]
    assert sum(each.amount for each in found) == wall - 100


def test_a_slow_loader_is_one_cause():
    old, new = (
        side({"step": 10, "step>get_batch": time}, kernels=ADD, details={IDLE_SHARE: idle})
        for time, idle in ((10, 0.75), (90, 0.95))
    )
    assert said(old, new) == [
        "it waits 80 µs longer for its data (the GPU is idle for 95% of the time, up from 75%)"
    ]


@pytest.mark.parametrize(("first_rank", "cause"), [(10, Cause.RANK), (50, Cause.HOST)])
def test_a_rank_is_named_only_if_it_slowed_more_than_another(first_rank, cause):
    old = side({"step": 10}, details={RANKS: {"0": 10, "1": 10}})
    new = side({"step": 50}, details={RANKS: {"0": first_rank, "1": 50}})
    assert statements(old, new)[0].cause == cause


def test_buffers_are_compared_by_kind_whichever_line_they_count_for():
    def planned(*buffers):
        allocations = [
            line(number, source, shape=shape, buffers=n, bytes=n * 1024)
            for number, source, shape, n in buffers
        ]
        peak = sum(each["bytes"] for each in allocations)
        details = {PROFILE: {"allocations": allocations}}
        return Side([Result(case="op", median_us=1, peak_memory_bytes=peak, details=details)])

    old = planned((3, "a = x @ x.T", "f32[8,32]", 2), (4, "return b", "s32[256]", 5))
    new = planned(
        (5, "y = cast(x)", "f32[32,8]", 3),
        (6, "a = x @ x.T", "f32[8,32]", 3),
        (7, "z = indices(y)", "s32[256]", 5),
    )
    assert said(old, new, "wall", Metric.PEAK_MEMORY) == [
        "XLA keeps 4 KiB more in buffers (4 × f32[32,8]), 3 KiB of it for ops.py:5"
    ]


@pytest.mark.parametrize("times", [[8000], [260, *[20] * 12]])
def test_operators_that_gain_far_more_than_the_change_or_each_little_do_not_lead(times):
    def on_a_cpu(stacks, times):
        [result] = side(stacks).results
        kernels = (Kernel(name=f"aten::{'x' * n}", time_us=us) for n, us in enumerate(times))
        return Side([replace(result, kernels=tuple(kernels))])

    found = statements(on_a_cpu({"f": 300}, [200]), on_a_cpu({"f": 300, "f>check": 400}, times))
    assert found[0].text.startswith("check (ops.py) is newly called")

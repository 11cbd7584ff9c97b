"""The names of cases: short, lasting, and free of secrets."""

import os
import subprocess
import sys
import tempfile

import pytest

from nightbench.records.names import selects
from nightbench.records.params import with_params, without_addresses
from nightbench.records.private import public
from nightbench.records.short_names import Recorded, with_new_cases
from nightbench.warehouse.parsing.units import parse_unit

CONSTANTS = {"kernel_name": "attn_res", "hidden_size": 4096, "dtype": "bfloat16"}


def sweep(variable="setup_out", key="x", sizes=(1024, 2048), providers=("torch", "liger"), **more):
    calls = {"forward": f"forward_fn(*{variable})", "backward": "y.backward(do)"}
    return [
        recorded(f"benchmark_attn_res: {text}", params, variable, "forward_fn", "y", "do")
        for mode, text in calls.items()
        for provider in providers
        for x in sizes
        if (
            params := CONSTANTS | more | {"mode": mode, "provider": provider, key: x, "V": f"8x{x}"}
        )
    ]


def recorded(title, params, *variables):
    return Recorded.of(with_params(title, params), {"params": params, "variables": variables})


def names_after(old, new):
    names = with_new_cases(with_new_cases({}, old), new, [[c for c in old if c not in new]])
    return [names[each.name] for each in old], [names[each.name] for each in new]


def test_a_name_holds_only_what_tells_it_from_its_neighbours_and_selects_just_that_case():
    names = with_new_cases({}, cases := sweep())
    assert names[cases[2].name] == "attn_res[forward,liger,x=1024]"
    for case in cases:
        assert [each for each in cases if selects([names[case.name]], each.name)] == [case]
    for pattern, count in {"attn_res*": 8, "attn_res[liger]": 4, "attn_res[back*,x=2*": 2}.items():
        assert sum(selects([pattern], each.name) for each in cases) == count


def test_callables_are_named_where_no_parameter_tells_them_apart():
    cases = [recorded(f"bench_ops: mylib.{f}(x)", CONSTANTS | {"n": 8}) for f in ("gelu", "relu")]
    assert list(with_new_cases({}, cases).values()) == ["ops[gelu]", "ops[relu]"]
    assert [selects(["ops[gelu]"], each.name) for each in cases] == [True, False]


@pytest.mark.parametrize(
    "edit", [{"variable": "inputs"}, {"key": "length"}, {"eps": 0.5}, {"variable": "v", "eps": 1}]
)
def test_a_renamed_variable_or_a_new_constant_keeps_the_names(edit):
    before, after = names_after(sweep(), edited := sweep(**edit))
    assert before == after
    assert all(selects([name], case.name) for name, case in zip(after, edited, strict=True))


@pytest.mark.parametrize("edit", [{"hidden_size": 8192}, {"sizes": (16, 32)}])
def test_another_value_is_another_case(edit):
    before, after = names_after(sweep(), sweep(**edit))
    assert (len({*before, *after}), max(map(len, after)) < 50) == (16, True)


def test_a_new_neighbour_renames_nobody():
    before, after = names_after(sweep(providers=["liger"]), sweep())
    assert before[0] == after[2] == "attn_res[forward,x=1024]"
    assert after[0] == "attn_res[forward,torch,x=1024]"


@pytest.mark.parametrize("was_narrow", [False, True])
def test_neighbours_count_even_if_they_are_not_measured(was_narrow):
    old, (new, *others) = sweep(), sweep("inputs")
    passed_over = [each.name for each in others]
    assert with_new_cases({}, [new], (), passed_over) == {
        new.name: "attn_res[forward,torch,x=1024]"
    }
    ran = old[:1] if was_narrow else old
    known = with_new_cases({}, ran, (), [each.name for each in old])
    assert with_new_cases(known, [new], [ran], passed_over)[new.name] == known[old[0].name]


def test_names_that_differ_only_in_a_secret_are_numbered():
    secrets = "swordfish", "marlinspike"
    names = without_addresses([f"t[{s}]" for s in secrets], [{"password": s} for s in secrets])
    assert names == ["t[<hidden>]", "t[<hidden>] #2"]


def test_a_plain_name_follows_the_script_and_another_function_is_another_case():
    old, renamed, other = ([recorded(f"s: {f}({v})", {}, v)] for f, v in ("fx", "fy", "gx"))
    assert names_after(old, renamed) == (["s: f(y)"], ["s: f(y)"])
    assert names_after(old, other) == (["s: f(x)"], ["s: g(x)"])


def test_two_forms_that_come_to_run_side_by_side_are_parted():
    plain, fast = recorded("s: f(x)", {}, "x"), recorded("s: f(x, fast=1)", {}, "x")
    joined = with_new_cases(with_new_cases({}, [plain]), [fast], [[plain]])
    assert len(set(joined.values())) == 1
    assert len(set(with_new_cases(joined, [plain, fast]).values())) == 2


def test_a_stored_name_that_holds_a_secret_goes_on_without_it():
    old, new = ([recorded("s: run()", {"n": 1} | more)] for more in ({"hf_token": "swordfish"}, {}))
    before, after = names_after(old, new)
    assert (before, "swordfish" in before[0]) == (after, False)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (f"load[hf_{'a' * 34}-8]", "load[<hidden>-8]"),
        ("get(https://me:pass@example.com/x)", "get(https://<hidden>@example.com/x)"),
        ("f(api_key='abcd1234efgh')", "f(api_key='<hidden>')"),
        (f"read[{tempfile.gettempdir()}/run_k3j_x9qa/a.bin]", "read[<tmp>/a.bin]"),
        ("test_token::test_length_1024", None),
        ("f[num_token=131072000,eos_token=endoftext1,per_token=block128]", None),
    ],
)
def test_what_is_hidden(text, shown):
    assert public(text) == (shown or text)


@pytest.mark.parametrize(
    ("label", "bigger_is_better"),
    [
        *[(each, False) for each in ("Time (ms)", "Fwd/bwd [µs]", "Peak memory", "Step, ms")],
        *[(each, True) for each in ("Bandwidth (GB/s)", "Compute in TFLOPS", "Rate (it/s)")],
        ("Speedup (x)", True),
        ("Score (lower is better)", False),
        *[(each, None) for each in ("Score", "Time saved (ms)", "Free memory")],
    ],
)
def test_an_axis_label_gives_a_direction_and_stays_the_unit(label, bigger_is_better):
    unit = parse_unit(label)
    assert (unit.name, unit.bigger_is_better) == (label, bigger_is_better)


def test_the_working_directory_is_no_secret_but_a_password_variable_is():
    script = "import sys; from nightbench.records.private import public; print(public(sys.argv[1]))"
    done = subprocess.run(
        [sys.executable, "-c", script, "load[/srv/project/data.bin,correct-horse]"],
        env=os.environ | {"PWD": "/srv/project", "MYSQL_PWD": "correct-horse"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout == "load[/srv/project/data.bin,<hidden>]\n"

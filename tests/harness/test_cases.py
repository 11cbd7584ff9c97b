import os
import statistics
import subprocess
import sys

import pytest

from nightbench.records import NightbenchError

ONE_CASE = """
@case(params={"n": [1, 2]}, **on_numpy)
def one(): return 1
"""


def test_importing_nightbench_loads_no_array_library():
    code = "import sys, nightbench.harness.run; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "scipy", "torch", "jax"} & set(modules)


def test_params_multiply_and_reach_whoever_names_them(run_cases):
    results = run_cases("""
        @case(
            params={"n": [4, 8], "axis": [0, 1]},
            inputs=lambda rng, n: [rng.standard_normal((n, 3), dtype="float32"), 2],
            reference=lambda x, k, axis: (x.sum(axis) * k, x.argmax(axis)),
            **on_numpy,
        )
        def reduce(x, k, axis):
            assert type(k) is int and x.dtype == "float32"
            assert not {"torch", "jax"} & set(sys.modules)
            return (x * k).sum(axis), x.argmax(axis)
    """)
    assert list(results) == [f"reduce[n={n},axis={axis}]" for n in (4, 8) for axis in (0, 1)]
    for result in results.values():
        assert (result.status, result.backend, result.clock) == ("ok", "numpy-cpu", "wall")
        assert len(result.samples_us) >= 5
        assert result.control_us > 0
        assert 0 <= result.error_ratio <= 1
        assert result.details["method"] == "wall_batch"


def test_what_a_case_leaves_unfinished_is_run_timed_and_checked(run_cases):
    results = run_cases("""
        ones = dict(inputs=lambda rng: [np.ones(4)], **on_numpy)

        @case(reference=lambda x: x + x, **ones)
        async def awaited(x):
            time.sleep(0.002)
            return x * 2

        @case(reference=lambda x: [x, x], **ones)
        def yields_a_wrong_item(x):
            yield from (x.copy(), x * 2)

        @case(params={"key": ["sk-" + "a1" * 20]}, **on_numpy)
        def keyed(): return 1
    """)
    assert {name: each.status for name, each in results.items()} == {
        "awaited": "ok",
        "yields_a_wrong_item": "incorrect",
        "keyed[key=<hidden>]": "ok",
    }
    assert min(results["awaited"].samples_us) >= 2000


def test_unchecked_unsupported_and_described_cases(run_cases):
    results = run_cases("""
        @case(name="renamed", version=3, **on_numpy)
        def unchecked(): pass

        @case(**on_numpy)
        def absent(): raise NotImplementedError("needs sm_90")

        @case(params={"n": [2**20]}, bytes=lambda n: 8 * n, flops=1e6, **on_numpy)
        def described(n): return np.ones(n)
    """)
    unchecked = results["renamed"]
    assert (unchecked.status, unchecked.version, unchecked.error_ratio) == ("ok", "3", None)
    assert (results["absent"].status, results["absent"].reason) == ("unsupported", "needs sm_90")
    described = results["described[n=1048576]"]
    assert 2**23 <= described.peak_memory_bytes <= 2**23 + 2**16
    assert described.details["gb_per_s"] == pytest.approx(
        2**23 / statistics.median(described.samples_us) / 1e3, rel=0.001
    )
    assert {"gflop_per_s", "first_call_us", "stopped", "warm_ups"} <= set(described.details)


def test_each_framework_gets_its_own_arrays_and_process(write_cases, run_job):
    source = write_cases("""
        @case(
            inputs=lambda rng: [rng.standard_normal((8, 8)), 1],
            reference=lambda x, axis: x.sum(axis),
            backends=["pytorch", "jax-jit", "numpy", "jax-cuda"],
            dtype="float32",
        )
        def total(x, axis):
            library = type(x).__module__.split(".")[0]
            assert {"torch", "jax", "numpy"} & set(sys.modules) == {library, "numpy"}
            if "torch" in sys.modules:
                return x.sum(axis).float()
            return x.sum(axis).astype("float32")
    """)
    assert [(r.backend, r.status, r.reason) for r in run_job(source)] == [
        ("pytorch-cpu", "ok", ""),
        ("jax-cpu-jit", "ok", ""),
        ("numpy-cpu", "ok", ""),
    ]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("one[n=2]", ["one[n=2]"]), ("o*", ["one[n=1]", "one[n=2]"])],
)
def test_a_filter_is_a_name_or_a_pattern(run_cases, pattern, expected):
    assert list(run_cases(ONE_CASE, cases=(pattern,))) == expected


def test_a_folder_measures_the_library_on_the_path(tmp_path, write_cases, run_job, monkeypatch):
    write_cases("ANSWER = 1", "commit/mylib.py")
    write_cases("import mylib\n@case(**on_numpy)\ndef a(): assert mylib.ANSWER", "suite/mylib.py")
    write_cases("import second\n@case(**on_numpy)\ndef b(): pass", "suite/first.py")
    write_cases("@case(**on_numpy)\ndef c(): pass", "suite/second.py")
    write_cases("raise SystemExit", "suite/_private.py")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "commit"), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path / "suite")
    results = run_job(str(tmp_path / "suite"))
    assert [(r.case, r.status) for r in results] == [("b", "ok"), ("a", "ok"), ("c", "ok")]


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        ("def broken(:", {}, r"cannot import .*SyntaxError.*line 6"),
        ("import no_such_library", {}, r"cases.py, line 6: ModuleNotFoundError.*no_such_library"),
        ("os._exit(3)", {}, "cannot import .*exited with status 3"),
        ("", {}, "no case is defined"),
        (ONE_CASE * 2, {}, r"duplicate case name 'one\[n=1\]', at cases.py:7 and cases.py:10"),
        ("@case(params={'n': 4})\ndef f(): pass", {}, r"params\['n'\] must be a list"),
        ("@case(backends=['tf'])\ndef f(): pass", {}, "unknown backend 'tf' in case 'f'"),
        (ONE_CASE, {"backends": ("torch",)}, "unknown backend 'torch'"),
        (ONE_CASE, {"backends": ("jax",)}, "no case .* runs on cpu with backend jax"),
        (ONE_CASE, {"cases": ("two",)}, "no case .* matches two"),
        (ONE_CASE, {"clocks": ("device",)}, "cpu has no device clock"),
        (ONE_CASE, {"caches": ("cold",)}, "cold cache is measured on the device clock only"),
        ("@case(stress=['wild'])\ndef f(): pass", {}, "unknown stress 'wild'"),
        (ONE_CASE, {"device": "cuda"}, "no GPU"),
    ],
)
def test_a_suite_that_cannot_run_says_why(run_cases, monkeypatch, source, settings, message):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(NightbenchError, match=message):
        run_cases(source, **settings)

import os
import textwrap

import pytest

from nightbench.records.job import Shard
from nightbench.records.testing import SANITIZER

SETTINGS = 'kind = "tests"\npath = "tests"\n'
NO_PLUGINS = '\n[build.env]\nPYTEST_DISABLE_PLUGIN_AUTOLOAD = "1"'


def outcomes(results):
    return {name.rpartition("::")[2]: (r.status, r.reason) for name, r in results.items()}


def test_each_test_is_a_case_with_pytests_own_outcome(suite):
    tests = """
        import unittest
        import pytest
        import mylib

        def test_passes(): pass
        def test_asserts():
            assert mylib.double(2) == 5
        def test_raises():
            mylib.double(None)
        @pytest.mark.skip(reason="no GPU")
        def test_skipped(): pass
        @pytest.mark.xfail(reason="a known bug")
        def test_expected(): assert False
        @pytest.mark.xfail(strict=True)
        def test_surprise(): pass
        @pytest.fixture
        def untidy():
            yield
            raise OSError("left over")
        def test_teardown(untidy): pass
        @pytest.mark.parametrize("value", [object()], ids=str)
        def test_address(value): pass

        class Old(unittest.TestCase):
            def test_unit(self):
                self.assertEqual(1, 2)
            def test_parts(self):
                for n in (0, 1):
                    with self.subTest(n):
                        self.assertEqual(n, 0)

        def helper():
            '''
            >>> mylib.double(2)
            5
            '''
    """
    files = {
        "tests/test_ops.py": tests,
        "tests/test_broken.py": "import absent",
        "tests/test_optional.py": "import pytest\npytest.skip('no TMA', allow_module_level=True)",
        "pytest.ini": "[pytest]\naddopts = -x",
    }
    suite.set_up(SETTINGS + 'arguments = ["--doctest-modules"]' + NO_PLUGINS, files)
    found = outcomes(results := suite.run())
    assert not suite.failure
    assert {name: status for name, (status, _) in found.items()} == {
        **dict.fromkeys(["test_passes", "test_address[<object object>]"], "verified_only"),
        **dict.fromkeys(["test_asserts", "test_surprise", "test_unit", "test_parts"], "incorrect"),
        "test_ops.helper": "incorrect",
        **dict.fromkeys(["test_raises", "test_teardown", "tests/test_broken.py"], "error"),
        **dict.fromkeys(["test_skipped", "test_expected", "tests/test_optional.py"], "unsupported"),
    }
    assert found["test_raises"][1].splitlines()[1:] == [
        "tests/test_ops.py:10 in test_raises: mylib.double(None)",
        "mylib/__init__.py:2 in double: return x + x",
    ]
    assert found["test_expected"][1] == "expected to fail: a known bug"
    assert found["tests/test_optional.py"][1] == "skipped: no TMA"
    assert found["tests/test_broken.py"][1].startswith("crash: ModuleNotFoundError: No module")
    assert found["test_ops.helper"][1].splitlines() == [
        "failed: DocTestFailure: expected 5, got 4",
        "tests/test_ops.py:35 in test_ops.helper: >>> mylib.double(2)",
    ]
    assert results["tests/test_ops.py::test_passes"].duration_us > 0


@pytest.mark.slow
def test_only_the_guilty_test_fails_when_it_spoils_the_process(suite):
    tests = """
        import ctypes, sys, time, types
        import pytest

        spoilt = []
        def synchronize():
            if spoilt:
                raise RuntimeError(spoilt[0])
        sys.modules["torch.cuda"] = types.SimpleNamespace(is_initialized=lambda: True, synchronize=synchronize)

        @pytest.mark.parametrize("n", range(10))
        def test_it(n):
            synchronize()
            if n == 1:
                spoilt.append("CUDA error: an illegal memory access was encountered")
            if n == 3:
                ctypes.string_at(0)
            if n == 5:
                time.sleep(600)
            if n == 7:
                spoilt.append("CUDA out of memory")
                synchronize()
    """  # noqa: E501
    once = "import os\nos.mkdir('imported')\ndef test_first(): pass"
    suite.set_up(
        SETTINGS + "case_timeout_s = 3" + NO_PLUGINS,
        {"tests/test_a.py": once, "tests/test_b.py": tests},
    )
    found = outcomes(suite.run())
    failed = {name: reason for name, (status, reason) in found.items() if status == "error"}
    assert (suite.failure, len(found)) == ("", 11)
    assert list(failed) == [f"test_it[{n}]" for n in (1, 3, 5, 7)]
    assert "illegal memory access" in failed["test_it[1]"]
    assert failed["test_it[3]"].splitlines() == [
        "crash: the process died of SIGSEGV",
        "tests/test_b.py:17 in test_it: ctypes.string_at(0)",
    ]
    assert failed["test_it[5]"].endswith("tests/test_b.py:19 in test_it: time.sleep(600)")
    assert failed["test_it[7]"].startswith("out of memory")


@pytest.mark.slow_variants
@pytest.mark.parametrize("file", ["tests/conftest.py", "tests/test_it.py"])
def test_a_suite_of_which_nothing_can_be_imported_fails_as_a_whole(suite, file):
    suite.set_up(SETTINGS + NO_PLUGINS, {file: "import absent"})
    assert suite.run() == {}
    assert suite.failure.startswith(f"crash: cannot import {file}: ModuleNotFoundError: No module")


COMPARISONS = """
    import numpy as np
    import pytest
    import mylib

    X = np.linspace(1, 2, 40_000)

    def test_assert_allclose():
        np.testing.assert_allclose(X * 1.0001, X, rtol=1e-3)
    def test_allclose():
        assert np.allclose([*X[:3] * 1.0001, np.nan], [*X[:3], np.nan], 1e-3, 0, equal_nan=True)
        assert not np.allclose(X, 2 * X)
    def test_approx():
        assert {"a": 2.0002} == pytest.approx({"a": 2.0}, rel=1e-3)
        assert 3.0 != pytest.approx(2.0)
    def test_fails():
        np.testing.assert_allclose(X * 1.01, X, rtol=1e-3)
    def test_of_the_library():
        assert mylib.is_one(1.1)
    def test_almost():
        np.testing.assert_array_almost_equal([1.00015], [1.0], decimal=3)
    def test_zeros():
        np.testing.assert_allclose(np.float32([1e-9]), [0.0], atol=1e-6)
"""
OF_TORCH = """
    import torch
    from torch import allclose
    X = torch.linspace(1, 2, 40_000, dtype=torch.float64, requires_grad=True)

    def test_assert_close():
        torch.testing.assert_close([X * 1.0001], [X], rtol=1e-3, atol=0)
    def test_numbers():
        torch.testing.assert_close(2.0002, 2.0, rtol=1e-3, atol=0)
    def test_allclose():
        assert allclose(X * 1.0001, X, rtol=1e-3, atol=0)
        assert not allclose(X, 2 * X)
    def test_method():
        assert (X * 1.0001).allclose(X, rtol=1e-3, atol=0)
    def test_bfloat16():
        assert allclose(X.bfloat16(), X.bfloat16())
    def test_fails():
        torch.testing.assert_close(X * 1.01, X)
    def test_traces():
        assert torch.fx.symbolic_trace(close)(X, X)
    def close(a, b):
        return torch.allclose(a, b)
"""


def errors_of(suite, tests):
    library = "import numpy\ndef is_one(x):\n    return numpy.allclose(x, 1, rtol=0.5)\n"
    suite.set_up(SETTINGS + NO_PLUGINS, {"tests/test_it.py": tests, "mylib/__init__.py": library})
    results = {name.partition("::")[2]: each for name, each in suite.run().items()}
    assert [name for name, each in results.items() if each.reason] == ["test_fails"], suite.log
    return {name: (each.error_ratio, each.relative_error) for name, each in results.items()}


def test_a_comparison_gives_its_share_of_the_tolerance_and_its_error(suite):
    assert errors_of(suite, COMPARISONS) == {
        **dict.fromkeys(
            ["test_assert_allclose", "test_allclose", "test_approx"],
            pytest.approx((0.1, 1e-4), rel=1e-3),
        ),
        **dict.fromkeys(["test_fails", "test_of_the_library"], (None, None)),
        "test_almost": pytest.approx((0.1, 1.5e-4)),
        "test_zeros": pytest.approx((1e-3, 2**-23)),
    }


@pytest.mark.slow
def test_torchs_comparisons_give_them_too(suite):
    found = errors_of(suite, OF_TORCH)
    for name in ("test_assert_close", "test_numbers", "test_allclose", "test_method"):
        assert found[name] == pytest.approx((0.1, 1e-4), rel=1e-3)
    assert found["test_bfloat16"] == (0, 2**-7)


@pytest.mark.slow
def test_shards_share_the_tests_and_a_rerun_imports_only_its_own_files(suite):
    tests = "import pytest\n@pytest.mark.parametrize('n', range(20))\ndef test_it(n): pass"
    suite.set_up(SETTINGS + NO_PLUGINS, {"tests/test_a.py": tests, "tests/more/test_b.py": "1 / 0"})
    a, b = (suite.run(shard=Shard(worker=name, among=["a", "b"])).keys() for name in "ab")
    assert (len(a | b), a & b, bool(a and b)) == (21, set(), True)
    assert list(suite.run(cases=("tests/test_a.py::test_it[3]",))) == [
        "tests/test_a.py::test_it[3]"
    ]
    assert "ZeroDivisionError" not in suite.log
    assert list(suite.run(cases=("tests/more/test_b.py::test_it",))) == ["tests/more/test_b.py"]


@pytest.mark.slow
def test_a_profile_gives_the_first_report_of_compute_sanitizer(suite, tmp_path, monkeypatch):
    (tool := tmp_path / SANITIZER).write_text(
        textwrap.dedent("""\
        #!/bin/sh
        printf '========= %s\\n' COMPUTE-SANITIZER 'Invalid __global__ write of size 4 bytes' \\
            '    at fill+0x70 in ops.py:7' '    by thread (0,0,0) in block (1,0,0)' '' \\
            'ERROR SUMMARY: 32 errors' > "$2"
        shift 8
        exec "$@"
        """)
    )
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    suite.set_up(SETTINGS + NO_PLUGINS, {"tests/test_it.py": "def test_it(): pass"})
    assert list(suite.run(profile=True)) == ["tests/test_it.py::test_it"]
    assert suite.header.environment[SANITIZER] == (
        "Invalid __global__ write of size 4 bytes at fill+0x70 in ops.py:7"
        " by thread (0,0,0) in block (1,0,0)"
    )


@pytest.mark.gpu
def test_an_out_of_bounds_write_fails_one_test_of_fifty(suite):
    tests = """
        import pytest, torch, triton, triton.language as tl

        @triton.jit
        def fill(x, offset):
            tl.store(x + offset + tl.arange(0, 32), 1.0)

        @pytest.mark.parametrize("n", range(50))
        def test_fill(n):
            fill[(1,)](torch.zeros(32, device="cuda"), 2**40 * (n == 20))
    """
    suite.set_up(SETTINGS, {"tests/test_it.py": tests}, device="cuda")
    found = outcomes(suite.run())
    assert (len(found), [name for name in found if found[name][1]]) == (50, ["test_fill[20]"])


def test_a_runners_status_is_no_failure_of_the_suite_if_it_names_a_failed_test(suite):
    xml = '<testsuite><testcase name="a"/><testcase name="b"><failure/></testcase></testsuite>'
    command = """kind = "tests"\ncommand = 'false; cp out.xml "$NIGHTBENCH_RESULTS"; exit 8'"""
    suite.set_up(command, {"out.xml": xml})
    assert ([each.status for each in suite.run().values()], suite.failure) == (
        ["verified_only", "incorrect"], "",
    )  # fmt: skip
    suite.set_up(command, {"out.xml": xml.replace("<failure/>", "")})
    suite.run()
    assert "status 8" in suite.failure


@pytest.mark.parametrize(
    ("then", "status"),
    [("sh -c 'kill -ABRT $$'; exit $?", 134), ("cp good.xml $R/a.xml; false", 1)],
)
def test_one_runners_failed_test_excuses_neither_a_crash_nor_the_next_runner(suite, then, status):
    xml = '<testsuite><testcase name="{}">{}</testcase></testsuite>'
    first = 'mkdir "$NIGHTBENCH_RESULTS"; cp bad.xml "$NIGHTBENCH_RESULTS"; sleep .05'
    then = then.replace("$R/", '"$NIGHTBENCH_RESULTS"/')
    files = {"bad.xml": xml.format("b", "<failure/>"), "good.xml": xml.format("a", "")}
    suite.set_up(f"kind = 'tests'\ncommand = '''{first}; {then}'''", files)
    suite.run()
    assert f"status {status}" in suite.failure

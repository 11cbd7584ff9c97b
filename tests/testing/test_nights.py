"""Real nights of real pytest suites. test_rules.py has the variants, without processes."""

import textwrap

import pytest

from scenes import body, reproduce

pytestmark = pytest.mark.slow

LIBRARY = """
import numpy as np

SETTINGS = {"scale": 1}

def double(x):
    return (x + x) * SETTINGS["scale"]

def mean(x):
    return x.mean(axis=1)
"""
SUITE = """
import numpy as np
import pytest
import mylib

@pytest.mark.parametrize("n", range(1, 31))
def test_double(n):
    assert mylib.double(n) == 2 * n

def test_mean():
    x = np.random.rand(64, 16)
    np.testing.assert_allclose(mylib.mean(x), x.sum(axis=1) / 16, rtol=1e-12)

def test_always_red():
    assert False

def test_old():
    pass
"""


def night(project):
    return project.cli("run", "--no-report")


def change(project, message, old, new, file="mylib.py"):
    text = (project.repository.path / file).read_text()
    assert old in text
    return project.repository.commit({file: text.replace(old, new)}, message)


@pytest.fixture
def tracked(tested):
    tested.repository.commit({"mylib.py": LIBRARY, "tests/test_ops.py": SUITE})
    assert "32 tests passed, 1 failed" in night(tested).output
    return tested


def test_many_failures_with_one_cause_are_one_incident_and_an_old_failure_is_listed_once(tracked):
    [first] = tracked.emails()
    assert "test_always_red failing from the first run" in first["Subject"]
    tracked.commit()
    assert night(tracked).exit_code == 0
    tracked.commit()
    culprit = change(tracked, "Triple", "(x + x) *", "(x + x + x if x < 30 else x / 0) *")
    change(tracked, "Drop a test", "def test_old():\n    pass\n", "", "tests/test_ops.py")
    ran = tracked.cli("run")
    _, email = tracked.emails()
    assert email["Subject"] == f"[lib] 30 tests failing, caused by {culprit[:10]}"
    assert "failed: AssertionError: assert 30 == (2 * 10)" in body(email)
    assert "tests/test_ops.py:8 in test_double: assert mylib.double(n) == 2 * n" in body(email)
    assert "Drop a test: tests/test_ops.py::test_old" in ran.output
    assert tracked.sql("SELECT outcome, count(*) FROM tests GROUP BY ALL ORDER BY 1") == [
        ("failed", 31), ("gone", 1), ("passed", 1),
    ]  # fmt: skip
    page = (tracked.home.report / "tests.html").read_text()
    assert page.index("test_double[1]") < page.index("test_old") < page.index("test_always_red")
    assert reproduce(tracked).exit_code == 1
    night(tracked)
    assert len(tracked.emails()) == 2


def test_a_loss_of_precision_is_found_behind_a_loosened_tolerance(tracked):
    start = tracked.commit()
    change(tracked, "Use float32", "x.mean(axis=1)", "x.mean(axis=1, dtype='f4').astype('f8')")
    change(tracked, "Loosen", "rtol=1e-12", "rtol=1e-5", "tests/test_ops.py")
    tracked.repository.git("reset", "--soft", start)
    culprit = tracked.repository.commit(message="Save memory")
    tracked.commit()
    night(tracked)
    email = tracked.emails()[-1]
    assert "test_mean less precise" in email["Subject"]
    assert f"caused by {culprit[:10]}" in email["Subject"]
    assert "the commit loosens the test too" in body(email)
    again = reproduce(tracked)
    assert (again.exit_code, "precision" in again.output) == (1, True)


def test_a_test_that_fails_only_after_another_is_bisected_in_its_company(tracked):
    spoiler = "import mylib\n" + "".join(
        f"def test_{n}():\n    mylib.tune({n})\n" for n in range(5)
    )
    tuning = "def tune(n):\n    pass\n"
    tracked.repository.commit({"tests/test_a.py": spoiler, "mylib.py": LIBRARY + tuning})
    culprit = change(tracked, "Tune", "    pass", "    SETTINGS['scale'] += n == 1")
    tracked.commit()
    night(tracked)
    assert tracked.emails()[-1]["Subject"].strip() == (
        f"[lib] 30 tests failing after tests/test_a.py::test_1, caused by {culprit[:10]}"
    )
    assert reproduce(tracked).exit_code == 1


def test_a_new_test_is_run_on_older_commits_to_find_its_bug(tested):
    tested.repository.commit({"mylib.py": "", "tests/test_ops.py": "def test_old():\n    pass\n"})
    tested.repository.commit({"mylib.py": "def sign(x):\n    return (x > 0) - (x < 0)\n"})
    culprit = change(tested, "Round up", "x > 0", "x >= 0")
    for _ in range(4):
        tested.commit()
    night(tested)
    test = "import mylib\ndef test_zero():\n    assert mylib.sign(0) == 0\n"
    young = tested.repository.commit({"tests/test_sign.py": test})
    night(tested)
    [email] = tested.emails()
    assert email["Subject"].endswith(f"test_zero failing, caused by {culprit[:10]}")
    assert f"its version of {young[:10]} was run there" in body(email)


def test_a_file_that_is_skipped_through_no_edit_is_an_alert_for_its_tests(tested):
    test = textwrap.dedent("""
        import pytest
        pytest.importorskip("mylib.extra")
        @pytest.mark.parametrize("n", range(12))
        def test_extra(n):
            pass
    """)
    files = {"tests/test_extra.py": test, "tests/test_other.py": "def test_it():\n    pass\n"}
    tested.repository.commit({"mylib/__init__.py": "", "mylib/extra.py": "", **files})
    night(tested)
    tested.repository.git("mv", "mylib/extra.py", "mylib/more.py")
    culprit = tested.commit()
    tested.commit()
    night(tested)
    [email] = tested.emails()
    assert email["Subject"] == f"[lib] 12 tests skipped, caused by {culprit[:10]}"


def test_a_library_that_cannot_be_imported_is_one_failure_of_the_suite(tracked):
    culprit = change(tracked, "A typo", "import numpy", "import nunpy")
    tracked.commit()
    night(tracked)
    email = tracked.emails()[-1]
    assert email["Subject"] == f"[lib] suite ops failing, caused by {culprit[:10]}"
    assert "No module named 'nunpy'" in body(email)


def test_a_path_that_neither_commit_has_is_named(tested):
    ends = [tested.repository.commit({"test/test_it.py": f"def test_it(): {n}"}) for n in (1, 2)]
    assert "tests does not exist" in tested.cli("compare", *ends).stdout

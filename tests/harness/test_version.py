import pytest

from nightbench.harness.cases.version import source_version

SOURCE = """\
SIZES = [1, 2]
SCALE = 3

def make(rng, n):
    return [SCALE * rng.random(n)]

@case(
    params={"n": SIZES},
    backends=["numpy"],
    inputs=make,
    rtol=1e-3,
)
def double(x):
    "Twice x."
    return 2 * x, f"{x!r:>{x}}"

@case()
def other():
    return 5
"""


@pytest.fixture
def version(tmp_path):
    def of(source):
        file = tmp_path / f"{hash(source)}.py"
        file.write_text(source)
        return source_version(file, source.splitlines().index("@case(") + 1)

    return of


def test_a_version_is_the_same_in_every_python_and_release(version):
    assert version(SOURCE) == "52c5a550"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("2 * x,", "(2*x) ,"),
        ("SCALE = 3", "# Wide.\n\nSCALE = 3"),
        ('    "Twice x."\n', ""),
        ("def double", "def twice"),
        ("[1, 2]", "[1, 2, 4]"),
        ('["numpy"]', '["numpy", "jax"], name="twice"'),
        ("inputs=make,\n    rtol=1e-3", "rtol=0.001, inputs=make"),
        ("return 5", "return 6"),
    ],
)
def test_an_edit_that_measures_the_same_keeps_the_version(version, old, new):
    assert old in SOURCE
    assert version(SOURCE.replace(old, new)) == version(SOURCE)


@pytest.mark.parametrize(
    ("old", "new"),
    [("2 * x", "x + x"), ("1e-3", "1e-2"), ("rng.random", "rng.normal"), ("= 3", "= 4")],
)
def test_an_edit_to_the_case_or_what_it_uses_changes_the_version(version, old, new):
    assert version(SOURCE.replace(old, new)) != version(SOURCE)

"""One event must not stand in for another that came with it or after it."""

import pytest

from scenes import PYTHON_SUITE

pytestmark = pytest.mark.slow

OPEN = "SELECT culprit_commit FROM incidents WHERE state = 'open' AND kind != 'faster'"
CASES = """
import kernels
from nightbench import case

@case(inputs=lambda rng: [rng.random(4)], backends=["numpy"])
def negate(x):
    return kernels.negate(x)
"""
KERNELS = "def negate(x):\n    return -x\n"


def culprits(project):
    return {sha for (sha,) in project.sql(OPEN)}


def test_an_import_that_lacks_another_module_is_news(project):
    # The patterns are out of order, and must stay patterns in a rerun of the whole suite.
    suite = PYTHON_SUITE.replace('"cases.py"', '"cases.py"\ncases = ["neg*", "*ate"]')
    project.configure("[[detection.overrides]]\nignore = true", base=suite)
    (project.path / "cases.py").write_text(CASES)
    project.repository.commit({"kernels.py": KERNELS})
    project.cli("run", "--no-report")
    guilty = set()
    for module in ("absent_one", "absent_two"):
        guilty.add(project.repository.commit({"kernels.py": f"import {module}\n{KERNELS}"}))
        project.commit()
        project.cli("run", "--no-report")
        assert (culprits(project), len(project.emails())) == (guilty, len(guilty))


def test_a_rebased_culprit_is_found_again_and_not_emailed_again(project):
    project.nights(1)
    project.commit(mul=60)
    project.cli("run", "--no-report")
    project.repository.git("reset", "--quiet", "--hard", "HEAD~1")
    project.commit(mul=20)
    rebased, _ = project.commit("Rebased", mul=60), project.commit()
    project.cli("run", "--no-report")
    assert (culprits(project), len(project.emails())) == ({rebased}, 1)


def test_a_backfill_finds_each_of_many_large_steps(project):
    shas = [project.commit(mul=time) for time in (100, 100, 20, 180, 180, 700)]
    project.cli("backfill", f"{project.first}..main", "--no-report")
    assert culprits(project) == {shas[3], shas[5]}
    assert project.sql("SELECT culprit_commit FROM incidents WHERE state = 'resolved'") == [
        (shas[0],)
    ]

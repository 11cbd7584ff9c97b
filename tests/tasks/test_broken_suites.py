"""A suite that fails as a whole, in nights and in a comparison."""

import pytest

from scenes import PYTHON_SUITE

CASES = """
import kernels
from nightbench import case

@case(inputs=lambda rng: [rng.random(4)], backends=["numpy"])
def negate(x):
    return kernels.negate(x)
"""
KERNELS = "def negate(x):\n    return -x\n"
INCIDENTS = "SELECT kind, state, culprit_commit FROM incidents"


@pytest.mark.slow
def test_a_broken_import_is_bisected_and_is_one_incident_until_the_suite_runs_again(project):
    project.configure("[[detection.overrides]]\nignore = true", base=PYTHON_SUITE)
    (project.path / "cases.py").write_text(CASES)
    project.repository.commit({"kernels.py": KERNELS})
    assert project.cli("run", "--no-report").exit_code == 0
    guilty = project.repository.commit({"kernels.py": f"import absent_package\n{KERNELS}"})
    for _ in range(2):
        project.commit()
        assert project.cli("run", "--no-report").exit_code == 1
        assert project.sql(INCIDENTS) == [("error", "open", guilty)]
    [message] = project.emails()
    assert message["Subject"].endswith(f"caused by {guilty[:10]}")
    project.repository.commit({"kernels.py": KERNELS})
    assert project.cli("run", "--no-report").exit_code == 0
    assert project.sql(INCIDENTS) == [("error", "resolved", guilty)]


@pytest.mark.slow_variants
@pytest.mark.parametrize(
    ("at_a", "at_b", "mul", "status"),
    [
        ("exit 3", "exit 3", 20, 0),
        ("exit 3", "exit 3", 40, 1),
        ("exit 3", "exit 4", 20, 1),
        ("python3 -S bench.py", "exit 3", 20, 1),
    ],
    ids=["shared", "shared, beside a slowdown", "another failure", "new"],
)
def test_only_a_failure_that_both_ends_share_is_no_regression(project, at_a, at_b, mul, status):
    project.configure("[suites.extra]\nkind = 'command'\ncommand = 'sh extra.sh'")
    base = project.repository.commit({"extra.sh": at_a})
    project.repository.commit({"extra.sh": at_b})
    result = project.cli("compare", base, project.commit(mul=mul))
    assert result.exit_code == status
    assert f"exited with status {at_b[-1]}" in result.stdout

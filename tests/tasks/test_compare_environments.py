import pytest

from nightbench.records import NightbenchError
from nightbench.tasks.commands.ends import narrowed

ENVIRONMENTS = """
[environments.nightly]
env = { FACTOR = "2" }
[suites.stable]
kind = "command"
command = "python3 -S bench.py"
environments = "default"
"""
BENCH = """
import os
time = 10 * int(os.environ.get("FACTOR", 1))
open(os.environ["NIGHTBENCH_RESULTS"], "w").write('{"case": "add", "median_us": %d}' % time)
"""


@pytest.fixture(autouse=True)
def environments(project):
    project.configure(ENVIRONMENTS)
    project.repository.commit({"bench.py": BENCH})


@pytest.mark.parametrize(
    ("suites", "sides", "chosen"),
    [
        ([], [], ["ops", "ops@nightly", "stable"]),
        (["ops"], [], ["ops", "ops@nightly"]),
        (["ops@nightly"], [], ["ops@nightly"]),
        (["ops@default"], [], ["ops"]),
        ([], ["default", "nightly"], ["ops"]),
        (["ops", "stable"], ["default", "nightly"], ["ops", "stable"]),
    ],
)
def test_which_suites_are_chosen(project, suites, sides, chosen):
    assert list(narrowed(project.config, None, suites, None, sides).suites) == chosen


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--b-env=nighty", "no environment 'nighty': the config has default, nightly"),
        ("--suite=stable@nightly", "no suite 'stable@nightly'"),
        ("--a-env=", "is empty"),
    ],
)
def test_an_unknown_name_is_an_error(project, option, message):
    with pytest.raises(NightbenchError, match=message):
        project.cli("compare", "main", "main", option)


def test_the_summary_names_both_environments(project):
    sha = project.repository.git("rev-parse", "main")[:10]
    result = project.cli("compare", "--b-env=nightly", "--budget=0")
    assert f"from `{sha}` in `default` to `{sha}` in `nightly`" in result.stdout

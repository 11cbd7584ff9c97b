import json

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
CASES = """
import os
import numpy as np
from nightbench import case

@case(inputs=lambda rng: [np.ones(100)], backends=["numpy"])
def total(x):
    return sum(x.sum() for _ in range(int(os.environ.get("FACTOR", 1))))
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


def test_two_environments_are_set_side_by_side_at_one_commit(project):
    result = project.cli("compare", "HEAD", "HEAD", "--b-env=nightly", "--format=json")
    (row,) = json.loads(result.stdout)
    assert (result.exit_code, row["suite"], row["before"], row["after"]) == (1, "ops", 10, 20)
    assert [row[end]["environment"] for end in "ab"] == ["default", "nightly"]


@pytest.mark.slow
def test_by_default_each_suite_is_compared_in_each_of_its_environments(project):
    result = project.cli("compare", "main", "main", "--suite=ops", "--format=json")
    rows = {
        (r["suite"], r["environment"], r["before"], r["after"]) for r in json.loads(result.stdout)
    }
    assert rows == {("ops", "default", 10, 10), ("ops@nightly", "nightly", 20, 20)}
    assert "Compared in these environments: default, nightly." in result.stderr


@pytest.mark.slow
def test_environments_are_compared_and_explained_with_no_repository(project):
    (project.path / "cases.py").write_text(CASES)
    suite = '[suites.py]\nkind = "python"\npath = "cases.py"\n[workers.local]\ndevice = "cpu"\n'
    project.configure('[environments.nightly]\nenv = { FACTOR = "30" }', f'project = "a"\n{suite}')
    result = project.cli("compare", "--a-env=nightly")
    assert "no regression from `nightly` to `default`\n\n1 faster" in result.stdout
    (why,) = json.loads(
        project.cli("explain", "--b-env=nightly", "--case=*", "--format=json").stdout
    )
    assert (why["a"]["commit"], why["series"]["environment"]) == (None, "nightly")
    assert why["explanation"]["after"] > why["explanation"]["before"]

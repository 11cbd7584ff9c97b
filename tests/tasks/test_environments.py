"""Several environments in one night, and a Python that has nothing of nightbench's."""

import shutil
import subprocess
import sys
import sysconfig

import pytest

from nightbench.records import NightbenchError
from scenes import PYTHON_SUITE, body, reproduce
from wheels import index_of

CASES = """
from nightbench import case

@case(inputs=lambda rng: [rng.standard_normal(8)], reference=lambda x: 2 * x, backends=["numpy"])
def double(x):
    return x + x
"""


def nightly(project, environment, pip=("pkg0",), more=""):
    (index := project.path / "nightly").mkdir(exist_ok=True)
    table = f"[environments.nightly]\npip = {list(pip)}\nindex = '{index_of(index)}'\n"
    environment.configure(table + more)
    return index


@pytest.mark.slow
def test_a_nightly_build_is_followed_to_its_first_bad_wheel(project, environment):
    """pkg1 is to pkg0 as torchvision is to torch, and pkg2 as triton."""
    environment.install("1.0", ["pkg0", "pkg1"])
    index = nightly(project, environment, ["pkg0", "pkg1"])

    def publish(*days):
        for day in days:
            version = f"2.0.dev{day}+cu130"
            environment.wheel("pkg2", f"1.{day // 4}", folder=index)
            own = {"cost": 1 + (day >= 5), "requires": [f"pkg2==1.{day // 4}"]}
            environment.wheel("pkg0", version, **own, folder=index)
            environment.wheel("pkg1", version, requires=[f"pkg0==2.0.dev{day}"], folder=index)

    publish(1)
    assert project.cli("run", "--no-report").exit_code == 0
    publish(*range(2, 9))
    project.repository.commit()
    assert project.cli("run", "--no-report").exit_code == 1
    [email] = project.emails()
    assert email["Subject"] == (
        "[lib] op slower only in `nightly` (2.0x), caused by"
        " pkg0 2.0.dev4+cu130 to 2.0.dev5+cu130, pkg1 2.0.dev4+cu130 to 2.0.dev5+cu130"
    )
    times = "SELECT suite, list(round(median_us) ORDER BY measured_at) FROM results GROUP BY 1"
    assert dict(project.sql(times)) == {"ops": [10, 10], "ops@nightly": [10, 20]}
    assert environment.listing() == ["pkg0-1.0.dist-info", "pkg1-1.0.dist-info"]
    assert reproduce(project).exit_code == 1


@pytest.mark.slow
def test_a_commit_that_slows_every_environment_is_one_incident(project):
    project.configure("[environments.other]")
    project.cli("run", "--no-report")
    guilty = project.commit(mul=40)
    project.cli("run", "--no-report")
    [email] = project.emails()
    assert email["Subject"].strip() == (
        f"[lib] mul slower in `default` and `other` (2.0x), caused by {guilty[:10]}"
    )


def test_what_is_pinned_stays_and_overrules_the_commit(project, environment):
    environment.install("1.0", ["pkg0"])
    index = nightly(project, environment, ["pkg0==2.0"])
    environment.wheel("pkg0", "2.0", requires=["pkg1"], folder=index)
    environment.wheel("pkg1", "1.0")
    expected = {"pkg0": "2.0", "pkg1": "1.0"}
    assert (environment.added(), environment.added("ops@nightly")) == ({}, expected)
    environment.wheel("pkg1", "2.0")
    project.repository.commit({"pyproject.toml": "project.dependencies = ['pkg0<2']"})
    assert environment.added("ops@nightly") == expected


@pytest.mark.slow
def test_a_broken_environment_spares_the_others(project, environment):
    more = "[environments.gone]\npython = 'no-such-python'\n[environments.own]\nenv = {A = 'b'}\n"
    nightly(project, environment, ["pkg9"], more + "[build]\ncommand = 'echo $A > made'")
    assert project.cli("run", "--no-report").exit_code == 1
    runs = dict(project.sql("SELECT suite, failure FROM runs"))
    assert (runs["ops"], runs["ops@own"]) == (None, None)
    assert "there is no program 'no-such-python'" in runs["ops@gone"]
    assert "its index has none of its packages" in runs["ops@nightly"]
    [email] = project.emails()
    assert "the build broke only in `gone` and `nightly`" in email["Subject"]
    assert all(cause in body(email) for cause in ("no-such-python", "pkg9"))
    made = project.home.cache.glob("builds/*/trees/main/made")
    assert sorted(each.read_text() for each in made) == ["\n", "b\n"]


def test_a_suite_runs_in_all_environments_or_in_those_that_it_names(project):
    more = "[suites.few]\nkind = 'nn'\nenvironments = 'b'\n[environments.a]\n[environments.b]"
    project.configure(more)
    assert list(project.config.suites) == ["ops", "ops@a", "ops@b", "few@b"]
    project.configure(more.replace("'b'", "'c'"))
    with pytest.raises(NightbenchError, match=r"few\.environments: there is no environment 'c'"):
        project.cli("run")


@pytest.mark.slow
def test_the_harness_brings_what_a_bare_python_lacks(project, environment):
    """Its only source of packages is empty, so nightbench lends its own."""
    (project.path / "cases.py").write_text(CASES)
    runtime = f"[runtime]\npython = '{environment.python}'\npackage_sources = 'wheels'"
    project.configure(runtime + "\n[build]\nenv.PYTHONPATH = '/nowhere'", PYTHON_SUITE)
    assert project.cli("run", "--no-report").exit_code == 0
    assert project.sql("SELECT status FROM results") == [("ok",)]
    assert (project.sql("SELECT name FROM packages"), environment.listing()) == ([("numpy",)], [])


def test_a_python_that_is_too_old_is_named_with_the_least_version(project, environment):
    [site] = project.path.glob("env/lib/*/site-packages")
    (site / "old.pth").write_text("import sys; sys.version_info, sys.version = (3, 9), '3.9.1'")
    with pytest.raises(NightbenchError, match=r"it is Python 3\.9\.1, and the least .* 3\.11"):
        environment.build()


def test_a_layer_runs_its_path_files_and_has_its_programs(project, environment):
    files = {
        "more.pth": "inner",
        "inner/deep.py": "def main(): print('found')",
        "pkg0-1.0.dist-info/entry_points.txt": "[console_scripts]\nfind-it = deep:main",
    }
    environment.wheel("pkg0", "1.0", more=files)
    environment.configure(
        "[environments.default]\npip = 'pkg0'\n[build]\ncommand = 'find-it > out'"
    )
    assert (environment.build().tree() / "out").read_text() == "found\n"
    command = [environment.python, "-c", "import deep"]
    assert subprocess.run(command, capture_output=True).returncode == 1


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["python", "pytest"])
def test_a_framework_that_is_too_old_is_named_once_if_it_is_used(project, environment, kind):
    environment.install("2.5.1", ["torch"], torch={"code": "__version__ = '2.5.1+cu121'"})
    [site] = project.path.glob("env/lib/*/site-packages")
    (site / "ours.pth").write_text(sysconfig.get_path("purelib"))
    base = PYTHON_SUITE.replace('"python"', f'"{kind}"')
    project.configure(f"[runtime]\npython = '{environment.python}'", base)
    tests = "import lib\ndef test_a(benchmark): benchmark(list)\ntest_b = test_a\n"
    unused = CASES if kind == "python" else tests
    used = CASES.replace("numpy", "pytorch") if kind == "python" else f"import torch\n{tests}"
    for text, status in ((unused, 0), (used, 1)):
        (project.path / "cases.py").write_text(text)
        project.repository.commit({"cases.py": text, "lib.py": "a = 1"})
        assert project.cli("run", "--no-report").exit_code == status
    said = body(project.emails()[-1])
    assert said.count("torch 2.5.1+cu121 is too old: the least version is 2.6") == 1


@pytest.mark.slow
def test_a_command_with_no_config_uses_the_projects_python(project, environment, monkeypatch):
    """As when nightbench is installed as a tool, whose own environment has no framework."""
    (project.path / "uv-receipt.toml").touch()
    monkeypatch.setattr(sys, "prefix", str(project.path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(project.path / "cache"))
    environment.install("1.0", ["pkg0"])
    (project.path / "cases.py").write_text(f"import pkg0\n{CASES}")
    done = project.cli("measure", project.path / "cases.py", "--device", "cpu", "--format", "csv")
    assert (done.exit_code, done.stdout.count(",ok,")) == (0, 1)


@pytest.mark.parametrize(
    ("pip", "cause"), [(["pkg0"], "has none of"), (["pkg0", "pkg1"], "pkg0 is not")]
)
@pytest.mark.slow_variants
def test_a_public_package_does_not_stand_in_for_what_the_index_lacks(
    project, environment, pip, cause
):
    environment.install("1.0", ["pkg0"])
    environment.wheel("pkg0", "9.0", folder=project.path / "public")
    environment.wheel("pkg1", "1.0", folder=project.path / "nightly")
    environment.stand_in_for_pypi(project.path / "public")
    table = f"[environments.n]\npip = {pip}\nindex = '{index_of(project.path / 'nightly')}'"
    environment.configure(table, sources="")
    with pytest.raises(NightbenchError, match=f"environments.n: .*{cause}"):
        project.cli("compare", "--b-env", "n")


@pytest.mark.slow
def test_last_nights_wheel_is_tried_though_the_index_has_dropped_it(project, environment):
    index = nightly(project, environment)
    for day, cost in ((1, 1), (2, 10)):
        shutil.rmtree(index)
        environment.wheel("pkg0", f"3.0.dev{day}", cost, folder=index)
        project.cli("run", "--no-report")
    assert project.emails()[0]["Subject"].endswith("caused by pkg0 3.0.dev1 to 3.0.dev2")


def test_a_further_python_gets_the_requirements_that_it_lacks(project, environment):
    environment.wheel("pkg0", "1.0")
    environment.configure(f"[environments.bare]\npython = '{environment.python}'")
    project.repository.commit({"pyproject.toml": "project.dependencies = ['pkg0']"})
    assert (environment.added(), environment.added("ops@bare")) == ({}, {"pkg0": "1.0"})

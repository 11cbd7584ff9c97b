"""Packages as suspects: real wheels, in an environment of the test's own."""

import re
import shlex
import shutil
import sysconfig

import pytest

from nightbench.checks.investigation.lab import OutOfTime
from nightbench.records import NightbenchError
from nightbench.records.packages import PACKAGES_PIN, version_changes
from nightbench.tasks.execution.lab import WorkerLab
from nightbench.tasks.execution.suite_runner import SuiteRunner
from nightbench.tasks.pin import temporary_night
from scenes import CONFIG, body, reproduce
from wheels import BENCH, NAMES, index_of


def test_the_guilty_one_of_twelve_is_named_in_one_night(project, environment):
    environment.night_with("1.0")
    project.repository.commit({"NOTES": "innocent"})
    environment.night_with("2.0", pkg7={"cost": 1.3})
    [email] = project.emails()
    assert email["Subject"] == "[lib] op slower (+30.0%), caused by pkg7 1.0 to 2.0"
    assert "between" not in body(email)
    assert environment.listing() == sorted(f"{name}-2.0.dist-info" for name in NAMES)
    [command] = (line for line in body(email).splitlines() if "To reproduce" in line)
    assert [word for word in shlex.split(command) if "==" in word] == ["pkg7==1.0"]
    assert reproduce(project).exit_code == 1
    project.cli("run", "--no-report")
    assert len(project.emails()) == 1


@pytest.mark.slow
def test_packages_that_must_move_together_are_one_suspect(project, environment):
    names = NAMES[:3]
    environment.night_with("1.0", names, pkg0={"requires": ["pkg2==1.0"]})
    environment.night_with(
        "2.0", names, pkg0={"requires": ["pkg2==2.0"]}, pkg2={"status": "incorrect"}
    )
    [email] = project.emails()
    assert email["Subject"] == "[lib] op incorrect, caused by pkg0 1.0 to 2.0, pkg2 1.0 to 2.0"


@pytest.mark.slow
def test_a_package_that_was_added_is_a_suspect_too(project, environment):
    environment.night_with("1.0", ["pkg0"])
    environment.night_with("2.0", ["pkg0", "extra"], extra={"cost": 2})
    assert project.emails()[0]["Subject"] == "[lib] op slower (2.0x), caused by adding extra 2.0"


@pytest.mark.slow
def test_a_version_that_cannot_be_had_is_listed_as_untested(project, environment):
    names = NAMES[:2]
    environment.night_with("1.0", names)
    next(environment.wheels.glob("pkg1-1.0*")).unlink()
    environment.night_with("2.0", names, pkg1={"status": "incorrect"})
    [email] = project.emails()
    assert "caused by" not in email["Subject"]
    assert "Not tested: pkg1." in body(email)
    assert "uv could not install pkg1==1.0" in body(email)


@pytest.mark.slow
def test_a_renamed_package_keeps_its_module(project, environment):
    environment.night_with("1.0", ["former"], former={"module": "pkg0", "cost": 3})
    environment.pip("uninstall", "former")
    environment.night_with("2.0", ["pkg0"], pkg0={"cost": 6})
    [email] = project.emails()
    assert "op slower (2.0x), caused by" in email["Subject"]


@pytest.mark.slow
def test_another_crash_with_the_earlier_versions_clears_nothing(project, environment):
    environment.night_with("1.0", ["pkg0"])
    environment.wheel("pkg0", "1.0", status="error crash: ImportError")
    shutil.rmtree(project.path / "uv")
    environment.night_with("2.0", ["pkg0"], pkg0={"status": "error crash: ValueError"})
    assert "another failure hides it" in body(project.emails()[0])


@pytest.mark.slow
def test_a_library_that_its_framework_loads_by_path_is_not_cleared(project, environment):
    environment.night_with("1.0", ["nvidia_cudnn"], nvidia_cudnn={"module": "pkg0"})
    wrong = {"module": "pkg0", "status": "incorrect"}
    environment.night_with("2.0", ["nvidia_cudnn"], nvidia_cudnn=wrong)
    assert "Not tested: nvidia-cudnn." in body(project.emails()[0])


def test_a_removed_package_is_fetched_only_if_another_required_it(project, environment):
    environment.stand_in_for_pypi(environment.wheels)
    old = {"pkg0": "1.0", "pkg1": "1.0", "pkg2": "1.0"}
    environment.install("1.0", old, pkg0={"requires": ["pkg1"]})
    environment.pip("uninstall", "pkg1", "pkg2")
    environment.install("2.0", ["pkg0"])
    changes = version_changes(old, {"pkg0": "2.0"})
    with temporary_night(project.config, project.home) as night:
        runner = SuiteRunner(project.config, project.home, night, "local")
        steps, note = WorkerLab(runner, 600).upgrades("ops", night.pins, changes)
        assert [str(each) for step in steps for each in step] == [
            "pkg0 1.0 to 2.0",
            "removing pkg1 1.0",
        ]
        assert note.startswith("pkg2 is not fetched")
        with pytest.raises(OutOfTime):
            WorkerLab(runner, 0).upgrades("ops", night.pins, changes)


@pytest.mark.slow_variants
@pytest.mark.parametrize("is_ours", [False, True])
def test_the_public_index_is_asked_only_if_its_wheel_is_the_installed_one(
    project, environment, is_ours
):
    public, ran = project.path / "public", project.path / "ran"
    environment.stand_in_for_pypi(environment.wheels if is_ours else public)
    for version in ("1.0", "2.0"):
        environment.wheel("pkg0", version, code=f"open({str(ran)!r}, 'w')", folder=public)
    environment.night_with("1.0", ["pkg0"])
    environment.night_with("2.0", ["pkg0"], pkg0={"status": "incorrect"})
    [email] = project.emails()
    assert not ran.exists()
    assert email["Subject"].endswith("caused by pkg0 1.0 to 2.0") == is_ours
    assert ("pkg0 is not fetched" in body(email)) != is_ours
    if not is_ours:
        with pytest.raises(NightbenchError, match="pkg0 is not fetched"):
            project.cli("compare", "HEAD", "HEAD", "--a-with", "pkg0==1.0")
        assert not ran.exists()


@pytest.mark.slow
def test_a_build_for_one_cuda_comes_from_its_own_index(project, environment):
    """The public index has other files under the same versions, and the earlier build is beside."""
    for version, cost in (("1.0+cu128", 1), ("2.0+cu130", 2)):
        folder = project.path / "whl" / version.partition("+")[2]
        environment.wheel("pkg0", version, cost, folder=folder)
        environment.wheel("pkg0", version.partition("+")[0], status="incorrect")
    environment.stand_in_for_pypi(environment.wheels)
    index = f'[[tool.uv.index]]\nurl = "{index_of(project.path / "whl/cu130")}"\nexplicit = true'
    project.repository.commit({"pyproject.toml": index})
    for build in ("cu128", "cu130"):
        environment.pip(
            "install", "-U", f"--default-index={index_of(project.path / 'whl' / build)}", "pkg0"
        )
        project.cli("run", "--no-report")
    assert project.emails()[0]["Subject"].endswith("caused by pkg0 1.0+cu128 to 2.0+cu130")


@pytest.mark.parametrize("whose", ["project", "variable", "user"])
@pytest.mark.slow_variants
def test_an_override_does_not_swap_the_version_asked_for(project, environment, monkeypatch, whose):
    environment.install("3.0", ["pkg0"])
    for version in ("1.0", "2.0"):
        environment.wheel("pkg0", version)
    override = 'override-dependencies = ["pkg0==2.0"]'
    if whose == "project":
        (project.path / "pyproject.toml").write_text(f"[tool.uv]\n{override}")
    elif whose == "variable":
        (project.path / "overrides").write_text("pkg0==2.0")
        monkeypatch.setenv("UV_OVERRIDE", str(project.path / "overrides"))
    else:
        (project.path / "settings/uv").mkdir(parents=True)
        (project.path / "settings/uv/uv.toml").write_text(override)
        monkeypatch.setenv("XDG_CONFIG_HOME", str(project.path / "settings"))
    built = environment.build(**{PACKAGES_PIN: "pkg0==1.0"})
    assert [each.name for layer in built.layers for each in layer.glob("*-info")] == (
        [] if whose == "user" else ["pkg0-1.0.dist-info"]
    )
    assert ("pkg0==1.0" in built.failure) == (whose == "user")


@pytest.mark.slow
def test_an_upgrade_across_releases_is_traced_to_the_one_that_did_it(project, environment):
    """The releases in between need a package that is installed neither before nor after."""
    environment.wheel("pkg1", "1.0")
    for n in range(1, 9):
        environment.wheel(
            "pkg0", f"1.{n}", cost=1 + (n >= 6), requires=["pkg1"], code="import pkg1"
        )
    environment.wheel("pkg0", "1.5.1rc1", cost=2)
    environment.night_with("1.0", ["pkg0", "pkg2"])
    environment.night_with("2.0", ["pkg0", "pkg2"], pkg0={"cost": 2})
    [email] = project.emails()
    assert email["Subject"] == "[lib] op slower (2.0x), caused by pkg0 1.5 to 1.6"
    assert "It begins with pkg0 1.6, within the change from 1.0 to 2.0." in body(email)
    assert reproduce(project).exit_code == 1


@pytest.mark.slow
def test_two_bad_releases_within_one_upgrade_are_both_named(project, environment):
    for n, cost in enumerate([1, 3, 3, 5], 1):
        environment.wheel("pkg0", f"1.{n}", cost)
    environment.night_with("1.0", ["pkg0"])
    environment.night_with("2.0", ["pkg0"], pkg0={"cost": 5})
    project.cli("run", "--no-report")
    subjects = " ".join(each["Subject"] for each in project.emails())
    assert sorted(re.findall(r"pkg0 (\S+ to [\d.]+)", subjects)) == ["1.1 to 1.2", "1.3 to 1.4"]


@pytest.mark.slow_variants
@pytest.mark.parametrize("kind", ["command", "script"])
def test_the_packages_are_those_that_were_imported(project, environment, kind):
    """One is in another Python than the config's, and one in a folder that the suite adds."""
    environment.install("1.0", ["pkg0", "pkg1"])
    (other := project.path / "other").mkdir()
    (other / "pkg1.py").write_text("__version__, COST, STATUS = '0.5', 1, ''")
    start = f"import sys\nsys.path.insert(0, {str(other)!r})\nimport pkg0, pkg1\n"
    timed = "import lib\nfrom torch.utils.benchmark import Timer\nTimer('1').timeit(2)"
    files = {"lib.py": "", "bench.py": start + (BENCH if kind == "command" else timed)}
    project.repository.commit(files)
    if kind == "script":
        [site] = project.path.glob("env/lib/*/site-packages")
        (site / "ours.pth").write_text(sysconfig.get_path("purelib"))
    base = CONFIG.replace("python3 -S", f"'{environment.python}'")
    project.configure(base=base.replace('"command"', f'"{kind}"'))
    assert project.cli("run", "--no-report").exit_code == 0
    found = project.sql("SELECT name, version FROM packages WHERE name LIKE 'pkg_' ORDER BY 1")
    assert found == [("pkg0", "1.0"), ("pkg1", "0.5")]

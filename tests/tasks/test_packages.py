"""Packages as suspects: real wheels, in an environment of the test's own."""

import math
import shlex
import shutil
import subprocess
import sys
import zipfile

import pytest

from nightbench.checks.investigation.lab import OutOfTime
from nightbench.records.packages import package_changes
from nightbench.tasks.execution.package_steps import NO_SOURCE, steps_to_undo
from nightbench.tasks.execution.suite_runner import SuiteRunner
from nightbench.tasks.pin import temporary_night
from scenes import CONFIG, body, reproduce

NAMES = [f"pkg{n}" for n in range(12)]
BENCH = """
import importlib, json, os
time, status = 10, "ok"
for name in [*NAMES, "extra"]:
    try:
        module = importlib.import_module(name)
    except ImportError:
        continue
    time, status = time * module.COST, module.STATUS or status
status, _, reason = status.partition(" ")
row = {"case": "op", "status": status, "reason": reason,}
row["samples_us"] = [time * 0.999, time, time * 1.001]
open(os.environ["NIGHTBENCH_RESULTS"], "w").write(json.dumps(row))
""".replace("NAMES", str(NAMES))


class Environment:
    def __init__(self, project):
        self.project, self.wheels = project, project.path / "wheels"
        self.wheels.mkdir()
        subprocess.run(
            [sys.executable, "-m", "venv", "--without-pip", project.path / "env"], check=True
        )
        self.python = project.path / "env/bin/python"
        runtime = f'[runtime]\npython = "{self.python}"\npackage_sources = "wheels"\n'
        project.configure(runtime, base=CONFIG.replace(" -S ", " "))
        project.repository.commit({"bench.py": BENCH})

    def wheel(self, name, version, cost=1, status="", requires=(), module=""):
        info = f"{name}-{version}.dist-info"
        headers = [
            f"Name: {name}",
            f"Version: {version}",
            *(f"Requires-Dist: {r}" for r in requires),
        ]
        # Python would reuse the bytecode of a file of the same size, written in the same second.
        padding = "\n" * 100 * len(list(self.wheels.iterdir()))
        files = {
            f"{module or name}.py": f"COST, STATUS = {cost}, {status!r}{padding}",
            f"{info}/METADATA": "\n".join(["Metadata-Version: 2.1", *headers]),
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
        }
        files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
        path = self.wheels / f"{name}-{version}-py3-none-any.whl"
        with zipfile.ZipFile(path, "w") as archive:
            for file, text in files.items():
                archive.writestr(file, text)
        return path

    def night_with(self, version, names=NAMES, **special):
        for name in names:
            self.wheel(name, version, **special.get(name, {}))
        wanted = (f"{name}=={version}" for name in names)
        self.pip("install", "--no-index", "--no-deps", f"--find-links={self.wheels}", *wanted)
        return self.project.cli("run", "--no-report")

    def pip(self, *arguments):
        command = [sys.executable, "-m", "uv", "pip", *arguments, f"--python={self.python}"]
        subprocess.run([*command, "--quiet"], check=True)

    def listing(self):
        return sorted(
            path.name for path in self.python.parents[1].glob("lib/*/site-packages/*-info")
        )


@pytest.fixture
def environment(project, monkeypatch):
    monkeypatch.setenv("UV_CACHE_DIR", str(project.path / "uv"))
    return Environment(project)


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


def test_another_crash_with_the_earlier_versions_clears_nothing(project, environment):
    environment.night_with("1.0", ["pkg0"])
    environment.wheel("pkg0", "1.0", status="error crash: ImportError")
    shutil.rmtree(project.path / "uv")
    environment.night_with("2.0", ["pkg0"], pkg0={"status": "error crash: ValueError"})
    assert "another failure hides it" in body(project.emails()[0])


def test_a_library_that_its_framework_loads_by_path_is_not_cleared(project, environment):
    environment.night_with("1.0", ["nvidia_cudnn"], nvidia_cudnn={"module": "pkg0"})
    wrong = {"module": "pkg0", "status": "incorrect"}
    environment.night_with("2.0", ["nvidia_cudnn"], nvidia_cudnn=wrong)
    assert "Not tested: nvidia-cudnn." in body(project.emails()[0])


def test_a_removed_package_is_fetched_only_if_another_required_it(project, environment):
    """uv's own settings stand in for PyPI."""
    (project.path / "uv.toml").write_text('no-index = true\nfind-links = ["wheels"]')
    project.configure(f'[runtime]\npython = "{environment.python}"', base=CONFIG)
    old = {"pkg0": "1.0", "pkg1": "1.0", "pkg2": "1.0"}
    environment.night_with("1.0", old, pkg0={"requires": ["pkg1"]})
    environment.pip("uninstall", "pkg1", "pkg2")
    environment.night_with("2.0", ["pkg0"])
    before, after = ({f"package {n}": v for n, v in e.items()} for e in (old, {"pkg0": "2.0"}))
    with temporary_night(project.config, project.home) as night:
        runner = SuiteRunner(project.config, project.home, night, "local")
        steps, note = steps_to_undo(runner, package_changes(before, after), math.inf)
        assert [str(each) for step in steps for each in step] == [
            "pkg0 1.0 to 2.0",
            "removing pkg1 1.0",
        ]
        assert note == NO_SOURCE
        with pytest.raises(OutOfTime):
            steps_to_undo(runner, package_changes(before, after), 0)

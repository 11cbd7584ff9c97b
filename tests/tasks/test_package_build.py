"""build.package builds a commit's wheel, with no pip and no change to the environment."""

import subprocess
import sys
import tomllib
import venv
import zipfile

import pytest

from nightbench.tasks.execution.suite_runner import SuiteRunner
from nightbench.tasks.pin import temporary_night
from scenes import CONFIG, Repository, call_main

# Like scikit-build-core, it asks for a tool of its own once it runs.
BACKEND = """
import subprocess, zipfile
import helper, numpy
def get_requires_for_build_wheel():
    return ["compiler"]
def build_wheel(folder):
    made = subprocess.check_output("compile-it", text=True).strip()
    with zipfile.ZipFile(f"{folder}/mylib-1-py3-none-any.whl", "w") as wheel:
        wheel.write("code/mylib/__init__.py", "mylib/__init__.py")
        wheel.writestr("mylib/_made.py", f"print({made!r}, {helper.VERSION}, {numpy.WHOSE!r})")
        metadata = "Metadata-Version: 2.1\\nName: mylib\\nVersion: 1"
        wheel.writestr("mylib-1.dist-info/METADATA", metadata)
        wheel.writestr("mylib-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
        wheel.writestr("mylib-1.dist-info/RECORD", "")
    return "mylib-1-py3-none-any.whl"
"""
PYPROJECT = """
[build-system]
requires = ["backend", "numpy==99", "kept", "absent; python_version < '3'"]
build-backend = "backend"
"""
KERNEL = """
#include <Python.h>
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C"};
PyMODINIT_FUNC PyInit__C(void) { return PyModule_Create(&module); }
"""


def package_files(name, version, code="", requires=()):
    info = f"{name}-{version}.dist-info"
    headers = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {r}" for r in requires)]
    return {
        f"{name}.py": code,
        f"{info}/METADATA": "\n".join(["Metadata-Version: 2.1", *headers]),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
        f"{info}/RECORD": "",
    }


def add_wheel(folder, name, version, code, requires=(), more=None):
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for file, text in (package_files(name, version, code, requires) | (more or {})).items():
            wheel.writestr(file, text)


def build(project):
    with temporary_night(project.config, project.home) as night:
        return SuiteRunner(project.config, project.home, night, "local").build("ops", night.pins)


def test_what_the_environment_lacks_for_the_build_is_fetched_apart_from_it(project, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    [site] = tmp_path.glob("env/lib/*/site-packages")
    have = package_files("helper", "1", "VERSION = 1") | package_files("kept", "1")
    for name, text in (have | package_files("numpy", "1", "WHOSE = 'installed'")).items():
        (site / name).parent.mkdir(exist_ok=True)
        (site / name).write_text(text)
    wheels, before = tmp_path / "wheels", sorted(site.glob("[!_]*"))
    add_wheel(wheels, "backend", "1", BACKEND, requires=["helper>=2", "absent; extra == 'x'"])
    add_wheel(wheels, "helper", "2", "VERSION = 2")
    script = {
        "compiler-1.dist-info/entry_points.txt": "[console_scripts]\ncompile-it=compiler:main"
    }
    add_wheel(wheels, "compiler", "1", "def main(): print('compiled')", more=script)
    runtime = f"python = '{tmp_path}/env/bin/python'\npackage_sources = ['{wheels}']"
    project.configure(f"[build]\npackage = '.'\n[runtime]\n{runtime}")
    project.repository.commit(
        {"pyproject.toml": PYPROJECT, "code/mylib/__init__.py": "from . import _made"}
    )
    built = build(project)
    assert (built.failure, sorted(site.glob("[!_]*"))) == ("", before)
    assert built.python_path(project.config, "main") == ["code", ".", "src"]
    command = [sys.executable, "-Sc", "import mylib"]
    assert subprocess.check_output(command, cwd=built.tree() / "code") == b"compiled 2 installed\n"


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"a": ""}, "has no pyproject.toml or setup.py"),
        ({"pyproject.toml": "[build-system]\nrequires = ['a b']"}, "requirements are not valid"),
        ({"pyproject.toml": "[build-system]\nrequires = ['a @ file:///a.whl']"}, "a is a URL"),
        ({"pyproject.toml": PYPROJECT}, "uv could not install"),
    ],
)
@pytest.mark.slow_variants
def test_a_package_that_cannot_be_built_is_a_failed_build(project, tmp_path, files, reason):
    project.configure(
        f"[build]\npackage = '.'\n[runtime]\npackage_sources = ['{tmp_path}']", CONFIG
    )
    project.repository.commit(files)
    failure = build(project).failure
    assert failure.startswith("build: ")
    assert reason in failure


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"pyproject.toml": "build-backend = 'mesonpy'"}, {"package": "."}),
        ({"setup.py": "from skbuild import setup"}, {"package": "."}),
        ({"pyproject.toml": "version_file = 'mylib/_version.py'"}, {"package": "."}),
        (
            {"python/pyproject.toml": "[tool.maturin]", "python/mylib/__init__.py": ""},
            {
                "package": "python",
                "python_path": ["python"],
                "requirements": ["python/pyproject.toml"],
            },
        ),
        (
            {"a/setup.py": "", "a/src/ns/lib/__init__.py": "", "performer/__init__.py": ""},
            {"python_path": ["a/src", "."]},
        ),
        ({"setup.py": "", "examples/a/setup.py": "ext_modules = []"}, None),
        ({"setup.py": "setup()", "more/setup.py": "ext_modules", "more/a/__init__.py": ""}, None),
    ],
)
def test_init_says_how_to_build_and_where_the_library_is(tmp_path, files, expected):
    repository = Repository(tmp_path / "mylib")
    repository.commit(files)
    call_main("init", cwd=repository.path)
    assert tomllib.loads((repository.path / "nightbench.toml").read_text()).get("build") == expected


@pytest.mark.slow
def test_benchmarks_inside_a_package_import_its_extension_from_init_alone(tmp_path):
    repository = Repository(tmp_path / "mylib")
    arguments = "packages=['mylib'], ext_modules=[Extension('mylib._C', ['kernel.c'])]"
    repository.commit(
        {
            "kernel.c": KERNEL,
            "setup.py": f"from setuptools import *\nsetup({arguments})",
            "mylib/__init__.py": "",
            "mylib/bench/__init__.py": "",
            "mylib/bench/test_a.py": "import mylib._C\ndef test_a(benchmark): benchmark(list)",
        }
    )
    call_main("init", cwd=repository.path)
    night = call_main("run", "--no-report", cwd=repository.path)
    assert (night.returncode, "Results: 1 ok" in night.stdout) == (0, True)

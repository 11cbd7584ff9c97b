"""A suite measures the commit's build of the library, or fails and says where it came from."""

import sys
import venv
from functools import partial
from pathlib import PurePosixPath

import pytest

from nightbench.tasks.execution.commit_files import CommitFiles
from nightbench.tasks.execution.git import git
from nightbench.tasks.execution.suite_runner import SuiteRunner, draft_folder
from nightbench.tasks.execution.suites import kind_of
from nightbench.tasks.execution.suites.import_check import with_checked_imports
from nightbench.tasks.execution.suites.pinning import library_files, pin
from nightbench.tasks.pin import temporary_night
from nightbench.warehouse.result_file import read_results
from scenes import CONFIG, Repository

EXTENSION = "_C.abi3.so"
SETUP = "from setuptools import *\nsetup(name='mylib', ext_modules=[Extension('mylib._C', [])])"
FALLBACK = "try:\n    from mylib import _C\nexcept ImportError:\n    pass\n"
# As scikit-build-core's and meson-python's do, it goes ahead of sys.path.
EDITABLE = """
import importlib.util, pathlib, sys
class Finder:
    def find_spec(self, name, path, target=None):
        stem = pathlib.Path({!r}, *name.split("."))
        for file in (stem / "__init__.py", *stem.parent.glob(stem.name + ".*")):
            if name.startswith("mylib") and file.exists():
                return importlib.util.spec_from_file_location(name, file)
sys.meta_path.insert(0, Finder())
"""


@pytest.fixture
def copy(tmp_path):
    """A folder outside the commit, with another version of the library."""
    folder = tmp_path / "copy"
    names = ("mylib/__init__.py", "mylib/later.py", f"mylib/{EXTENSION}", "ns/lib/__init__.py")
    for name in (*names, "ns/other.py", "mylib_cuda.abi3.so"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("WHOSE = 'the copy'")
    return folder


def outcome(project, files, code, build="", python=sys.executable):
    """Why the code fails as a suite, or else what it prints."""
    project.configure(f"[build]\n{build}")
    project.repository.commit(files)
    with temporary_night(project.config, project.home) as night, draft_folder(project.home) as out:
        runner = SuiteRunner(project.config, project.home, night, "local")
        run = runner.whole_run("ops", runner.build("ops", night.pins), out)
        (out / "cases.py").write_text(code)
        run.results.write_text("a time")
        command = run.command(python, str(out / "cases.py"))
        failure = with_checked_imports(run, out / "cases.py", lambda g: run.execute(g(command)))
        assert bool(run.results.read_text()) == (
            "build.installed" not in failure and "unbuilt" not in failure
        )
        return failure or command.log.read_text().strip()


@pytest.mark.parametrize(
    ("file", "place", "name", "advice"),
    [
        ("mylib/__init__.py", "insert(0, ", "mylib", "see what puts that copy first"),
        ("python/mylib/__init__.py", "append(", "mylib", "add 'python' to build.python_path"),
        ("python/ns/lib/__init__.py", "append(", "ns.lib", "add 'python' to build.python_path"),
        ("packages/a/src/mylib.py", "append(", "mylib", "add 'packages/a/src' to build.python"),
    ],
)
def test_another_copy_of_the_library_is_refused(project, copy, file, place, name, advice):
    code = f"import sys\nsys.path.{place}{str(copy)!r})\nimport {name}"
    failure = outcome(project, {file: "", "packages/a/pyproject.toml": ""}, code)
    assert failure.startswith(f"crash: {name} was imported from {copy}/")
    assert advice in failure


def test_a_library_that_is_known_only_from_its_build_files_is_checked_too(project, copy):
    files = {"setup.py": SETUP.replace("mylib._C", "mylib_cuda")}
    for name in ("mylib", "mylib_cuda"):
        code = f"import sys\nsys.path.append({str(copy)!r})\n__import__({name!r})"
        assert "measured commit: set build.package" in outcome(project, files, code)


def test_what_only_shares_a_name_or_a_namespace_is_left_alone(project, copy):
    files = {"ns/lib/__init__.py": "", "packaging/make.py": "", "python/mylib/__init__.py": ""}
    code = f"import sys\nsys.path.append({str(copy)!r})\nimport ns.lib, ns.other, packaging, mylib"
    assert outcome(project, files, code + "\nprint('fine')", "installed = ['mylib']") == "fine"


def test_the_commit_wins_over_an_editable_install_and_gets_nothing_from_it(project, copy, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    [site] = tmp_path.glob("env/lib/*/site-packages")
    (site / "_mylib_editable.py").write_text(EDITABLE.format(str(copy)))
    (site / "mylib.pth").write_text("import _mylib_editable")
    files, python = {"mylib/__init__.py": "WHOSE = 'ours'"}, str(tmp_path / "env/bin/python")
    assert outcome(project, files, "import mylib\nprint(mylib.WHOSE)", python=python) == "ours"
    later = outcome(project, files, "import mylib.later", python=python)
    assert "No module named 'mylib.later'" in later
    assert f"from {copy}/mylib/{EXTENSION}" in outcome(project, files, FALLBACK, python=python)


def test_a_fallback_does_not_stand_in_for_an_extension(project):
    files = {"mylib/__init__.py": FALLBACK, "mylib/_C/ops.pyi": "", "setup.py": SETUP}
    assert "the extension mylib._C is not built" in outcome(project, files, "import mylib")
    assert outcome(project, files, "import mylib", "installed = ['mylib._C']") == ""
    build = f"command = 'mkdir -p out/mylib && touch out/mylib/{EXTENSION}'"
    assert f"the build made out/mylib/{EXTENSION}" in outcome(project, files, "import mylib", build)


@pytest.mark.parametrize(("python_path", "whose"), [(["out"], "built"), (["src", "out"], "source")])
def test_a_folder_that_the_command_installs_into_replaces_the_source(project, python_path, whose):
    command = "mkdir -p out/mylib && echo \"print('built')\" > out/mylib/__init__.py"
    build = f"command = '''{command}'''\npython_path = {python_path}"
    code = "import sys\nsys.path.insert(0, 'src')\nimport mylib"
    assert outcome(project, {"src/mylib/__init__.py": "print('source')"}, code, build) == whose


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "files"),
    [
        (
            "kind = 'pytest'\npath = 'bench'",
            {"conftest.py": "{}", "bench/test_a.py": "def test_a(benchmark): benchmark(list)"},
        ),
        (
            "kind = 'asv'\npath = 'bench'",
            {"bench/__init__.py": "", "bench/a.py": "def time_a():\n    {}"},
        ),
        ("kind = 'script'\ncommand = 'python bench/a.py'", {"bench/a.py": "{}"}),
        ("kind = 'python'\npath = 'bench/a.py'\nref = 'main'", {"bench/a.py": "{}"}),
    ],
    ids=["pytest", "asv", "script", "python"],
)
def test_each_kind_of_suite_is_checked(project, copy, settings, files):
    code = f"import sys; sys.path.insert(0, {str(copy)!r}); import mylib"
    base = CONFIG.replace('kind = "command"\ncommand = "python3 -S bench.py"', settings)
    project.configure(base=base)
    files = {name: text.format(code) for name, text in files.items()}
    project.repository.commit(files | {"mylib/__init__.py": ""})
    with temporary_night(project.config, project.home) as night, draft_folder(project.home) as out:
        runner = SuiteRunner(project.config, project.home, night, "local")
        run = runner.whole_run("ops", runner.build("ops", night.pins), out)
        assert kind_of(run.suite).run(run).startswith(f"crash: mylib was imported from {copy}/")
        assert not read_results(run.results).results


BENCHMARKS = {"benchmarks/run.py": "import helper", "benchmarks/helper.py": ""}


@pytest.mark.parametrize(
    ("path", "files", "expected"),
    [
        ("benchmarks", BENCHMARKS | {"tests/test_a.py": "import benchmarks.run"}, ""),
        (
            "benchmarks",
            BENCHMARKS | {"mylib/a.py": "from benchmarks import run", "benchmarks/b.py": ""},
            "helper.py run.py",
        ),
        (
            "scripts",
            {
                "mylib/a.py": "sys.path.append(ROOT / 'scripts')\nimport kernel",
                **dict.fromkeys(("scripts/kernel.py", "scripts/kernel.cu", "scripts/run.py"), ""),
            },
            "kernel.cu kernel.py",
        ),
        (
            "mylib/benchmarks",
            {
                "mylib/a.py": "from . import (\n    benchmarks,\n)",
                "mylib/benchmarks/__init__.py": "from .op import f",
                **dict.fromkeys(("mylib/benchmarks/op.py", "mylib/benchmarks/run.py"), ""),
            },
            "__init__.py op.py",
        ),
        (
            "perf",
            {
                "mylib/a.py": "import_module(f'perf.ops.{name}')",
                "perf/ops/x.py": "",
                "perf/y.py": "",
            },
            "x.py",
        ),
        ("mylib/perf", dict.fromkeys(("mylib/perf/op.py", "mylib/perf/bench_op.py"), ""), "op.py"),
        ("src/ns/perf", {"src/ns/perf/op.py": "", "src/ns/perf/test_op.py": "import ns"}, "op.py"),
        ("mylib/kernel.py", {"mylib/kernel.py": ""}, "kernel.py"),
        ("tools/perf", {"tools/perf/run.py": "import mylib"}, ""),
    ],
)
def test_what_the_library_holds_or_imports_is_not_pinned(tmp_path, path, files, expected):
    repository = Repository(tmp_path / "lib")
    commit = CommitFiles(
        partial(git, repository.path), repository.commit(files | {"mylib/__init__.py": ""})
    )
    found = library_files(commit, PurePosixPath(path))
    assert " ".join(sorted(file.name for file in found)) == expected


def test_a_library_file_is_neither_replaced_nor_brought_back(tmp_path):
    pinned, own = tmp_path / "pinned", tmp_path / "tree/perf"
    for folder, names in ((pinned, "bench op moved __init__"), (own, "bench op bench_gone")):
        folder.mkdir(parents=True)
        for name in names.split():
            (folder / f"{name}.py").write_text(folder.name)
    library = {PurePosixPath(f"perf/{name}.py") for name in ("op", "moved", "__init__")}
    pin(pinned, own.parent, PurePosixPath("perf"), library)
    found = {file.stem: file.read_text() for file in own.iterdir()}
    assert found == {"bench": "pinned", "__init__": "pinned", "op": "perf"}


@pytest.mark.slow
def test_a_subpackage_with_a_benchmark_in_it_is_measured_at_each_commit(project):
    settings = "kind = 'pytest'\npath = 'mylib/perf'"
    project.configure(
        base=CONFIG.replace('kind = "command"\ncommand = "python3 -S bench.py"', settings)
    )
    files = {"mylib/__init__.py": "", "mylib/perf/__init__.py": "", "mylib/perf/op.py": "f = int"}
    old = project.repository.commit(files)
    test = "from mylib.perf.op import f\ndef test_f(benchmark): assert benchmark(f, -1) == 1"
    project.repository.commit({"mylib/perf/op.py": "f = abs", "mylib/perf/test_op.py": test})
    with temporary_night(project.config, project.home) as night, draft_folder(project.home) as out:
        runner = SuiteRunner(project.config, project.home, night, "local")
        assert runner.run(runner.whole_run("ops", runner.build("ops", {"main": old}), out)) == ""
        [result] = read_results(out / "results.jsonl").results
        assert result.status == "incorrect"
        assert [key for key in runner.fingerprint("ops") if ".py" in key] == [
            "file perf/test_op.py"
        ]

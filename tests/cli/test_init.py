"""`init` finds the benchmarks that a repository has."""

import re
import tomllib
import venv

import pytest

from nightbench.home import Home
from scenes import Repository, call_main, rows

TIMED = "import triton\nprint(triton.testing.do_bench(list))\n"
FILES = {
    "src/mylib/__init__.py": "size = abs",
    "src/mylib/tuning.py": "import triton\ndef tune(f): triton.testing.do_bench(f)",
    "perf/asv.conf.json": '{"benchmark_dir": "suite"}  // a comment',
    "perf/suite/__init__.py": "",
    "tests/test_plain.py": "def test_size(): 'no benchmark'",
    "tests/speed/bench_size.py": "def test_size(\n    x: (int), benchmark\n): pass",
    "benchmarks/helpers.py": "import mylib, triton\ndef time(f): triton.testing.do_bench(f)",
    "benchmarks/a b.py": "import helpers\nif __name__ == '__main__': helpers.time(list)",
    "benchmarks/alone.py": TIMED,
    "benchmarks/needs.py": TIMED + "import mylib\nparser.add_argument('--model', required=True)",
    "benchmarks/plot.py": "print('no timer')",
    "third_party/x/benchmarks/theirs.py": TIMED,
}


@pytest.mark.parametrize("remote", [False, True])
def test_each_kind_is_found(tmp_path, remote):
    repository = Repository(tmp_path / "mylib")
    repository.commit(FILES)
    folder = tmp_path if remote else repository.path
    done = call_main("init", *(["--repo", repository.path.as_uri()] * remote), cwd=folder)
    assert "with these suites: asv, pytest-benchmark, a-b, alone, tests." in done.stdout
    text = (folder / "nightbench.toml").read_text()
    assert tomllib.loads(text)["suites"] == {
        "asv": {"kind": "asv", "path": "perf/suite"},
        "pytest-benchmark": {
            "kind": "pytest",
            "path": "tests/speed",
            "arguments": ["--override-ini=python_files=test_*.py *_test.py bench_size.py"],
        },
        "a-b": {"kind": "script", "command": "python 'benchmarks/a b.py'"},
        "alone": {"kind": "script", "command": "python benchmarks/alone.py", "pin": False},
        "tests": {"kind": "tests", "path": "tests"},
    }
    assert "add the arguments that it requires.\n# [suites.needs]" in text
    assert not (folder / "nightbench_cases.py").exists()


@pytest.mark.slow
def test_the_first_verdict_takes_two_commands(tmp_path):
    repository = Repository(tmp_path / "mylib")
    repository.commit({name: FILES[name] for name in FILES if name.startswith("src")})
    test = "import mylib\ndef test_size(benchmark): assert benchmark(mylib.size, -1) == 1"
    guilty = repository.commit({"src/mylib/__init__.py": "size = int"})
    files = {name: FILES[name] for name in ("benchmarks/helpers.py", "benchmarks/a b.py")}
    repository.commit({"bench/test_size.py": test, **files})
    call_main("init", cwd=repository.path)
    done = call_main("backfill", "HEAD~10..HEAD", "--no-report", cwd=repository.path)
    assert f"test_size incorrect, caused by {guilty[:10]}" in done.stdout
    query = "SELECT count(*) FROM results WHERE suite = 'a-b' AND status = 'ok'"
    assert rows(Home(repository.path / ".nightbench"), query) == [(3,)]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, ".venv"),
        ({"VIRTUAL_ENV": "active", "CONDA_PREFIX": "conda"}, "active"),
        ({"CONDA_PREFIX": "conda", "CONDA_DEFAULT_ENV": "work"}, "conda"),
        ({"CONDA_PREFIX": "conda", "CONDA_DEFAULT_ENV": "base"}, ".venv"),
    ],
)
@pytest.mark.slow_variants
def test_the_projects_python_is_written_down(tmp_path, monkeypatch, variables, expected):
    repository = Repository(tmp_path / "mylib")
    repository.commit({"requirements.txt": "numpy"})
    for name in (".venv", "active", "conda"):
        venv.create(repository.path / name, symlinks=True)
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "CONDA_DEFAULT_ENV"):
        monkeypatch.delenv(name, raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value if "DEFAULT" in name else str(repository.path / value))
    assert (
        f"It measures with {expected}/bin/python." in call_main("init", cwd=repository.path).stdout
    )
    config = tomllib.loads((repository.path / "nightbench.toml").read_text())
    assert config["runtime"]["python"] == f"{expected}/bin/python"
    assert config["build"]["requirements"] == ["requirements.txt"]
    assert "import torch" not in (repository.path / "nightbench_cases.py").read_text()


def test_programs_and_helpers_are_proposed_and_the_rest_is_named(tmp_path):
    repository = Repository(tmp_path / "mylib")
    train = "for x in range(9): optimizer.step()\n"
    options = (
        "p.add_argument('--device', default='cuda'); p.add_argument('--batch-size', default=64)"
    )
    repository.commit({
        "mylib/__init__.py": "import jax",
        "mylib/timing.py": "import time\ndef timed(f):\n    time.perf_counter(); f()",
        "tools/ops.py": "from mylib.timing import timed\ntimed(list)",
        "bench.py": f"{options}\ntime.time()\nprint(f'Forward (all): x, step: {{t:.1f}} ms')",
        "fit.py": "load_dataset('words')\n" + train,
        "bench_plot.py": "print(1)",
        **{f"examples/{n}.py": train for n in range(3)},
    })  # fmt: skip
    assert "that are left out (3)" in call_main("init", cwd=repository.path).stdout
    text = (repository.path / "nightbench.toml").read_text()
    suites = tomllib.loads(text)["suites"]
    assert suites.keys() == {"bench", "ops", "0", "1"}
    assert suites["ops"]["timers"] == ["mylib.timing:timed"]
    is_on_cpu = 'device = "cpu"' in text
    assert (
        suites["bench"]["command"] == "python bench.py" + " --device=cpu --batch-size=4" * is_on_cpu
    )
    [metric] = suites["bench"]["metrics"]
    assert (re.findall(metric["pattern"], "x, step: 2.5 ms"), metric["unit"]) == (["2.5"], "ms")
    assert "add its data, with a path to it.\n# [suites.fit]" in text
    assert 'are proposed:\n#   "examples/2.py"' in text
    assert 'to time or to train:\n#   "bench_plot.py"' in text


def test_a_jax_library_gets_a_jax_starter(tmp_path):
    (repository := Repository(tmp_path / "mylib")).commit({"mylib/__init__.py": "import jax"})
    call_main("init", cwd=repository.path)
    assert "jax.nn.sigmoid" in (repository.path / "nightbench_cases.py").read_text()


@pytest.mark.parametrize("names", ['"n, benchmark"', '("n", "benchmark")'])
def test_a_parameter_called_benchmark_makes_no_suite_of_benchmarks(tmp_path, names):
    repository = Repository(tmp_path / "mylib")
    test = f"@pytest.mark.parametrize({names}, [(1, 1)])\ndef test_it(n, benchmark): pass"
    repository.commit({"mylib.py": "", "tests/test_it.py": f"import pytest\n{test}"})
    assert "with these suites: tests.\n" in call_main("init", cwd=repository.path).stdout

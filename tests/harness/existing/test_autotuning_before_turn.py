"""A test module may call a kernel as it is imported, beside the other processes of a rerun."""

from nightbench.tasks.execution.suite_runner import SuiteRunner, draft_folder
from nightbench.tasks.execution.waiting_run import WaitingRun
from nightbench.tasks.pin import temporary_night
from nightbench.warehouse.result_file import read_results

TESTS = """
import os, types
import mylib, triton
from triton.backends.compiler import GPUTarget

os.environ["TRITON_CACHE_AUTOTUNING"] = "1"
target = GPUTarget("cuda", 90, 32)
driver = types.SimpleNamespace(get_current_target=lambda: target, get_benchmarker=lambda: timer)
triton.runtime.driver.set_active(driver)
best, launched = 256, []

def timer(call, quantiles):
    call()
    return [1 if launched[-1] == best else 2] * 3

configs = [triton.Config(dict(BLOCK=n)) for n in (128, 256)]

@triton.autotune(configs, key=["n"])
@triton.jit
def kernel(n, BLOCK):
    pass

kernel.fn.run = lambda *arguments, BLOCK, **options: launched.append(BLOCK)
kernel[1,](8)
best = 128

def test_kernel(benchmark):
    benchmark(lambda: kernel[1,](8))
    assert launched[-1] == 128
"""


def in_turn(project, look):
    """What `look` gives while the run waits, and the statuses of its results."""
    config, home = project.config, project.home
    with temporary_night(config, home) as night, draft_folder(home) as folder:
        runner = SuiteRunner(config, home, night, "local", fresh=True)
        waiting = WaitingRun(runner.whole_run("ops", runner.build("ops", night.pins), folder))
        try:
            waiting.wait_until_ready()
            early = look()
            assert waiting.finish() == ""
        finally:
            waiting.close()
        return early, [each.status for each in read_results(waiting.run.results).results]


def test_a_choice_made_during_collection_is_neither_stored_nor_timed(suite, project):
    suite.set_up('kind = "pytest"\npath = "benchmarks"', {"benchmarks/test_speed.py": TESTS})
    found = in_turn(project, lambda: list(project.home.cache.rglob("*.autotune.json")))
    assert found == ([], ["ok"])


SCRIPT = """
from torch.utils.benchmark import Timer
import mylib
from mylib import (
    later,
)
mylib.note("body")
Timer("mylib.note", globals=dict(mylib=mylib)).timeit(1)
"""


def test_a_script_finishes_its_imports_and_no_more_before_its_turn(suite, project, tmp_path):
    library = f"def note(word): open({str(tmp_path)!r} + '/did ' + word, 'w').close()"
    files = {"mylib/__init__.py": library, "mylib/later.py": "import mylib\nmylib.note('import')"}
    suite.set_up('kind = "script"\ncommand = "python speed.py"', {"speed.py": SCRIPT, **files})
    early, statuses = in_turn(project, lambda: [each.name for each in tmp_path.glob("did *")])
    assert (early, statuses) == (["did import"], ["ok"])

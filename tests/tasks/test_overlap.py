"""A night's runs are alive together, and only one at a time does anything but import or compile."""

import itertools
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from nightbench.config import Worker
from nightbench.tasks.execution import overlap
from nightbench.tasks.execution.suite_runner import SuiteRunner
from nightbench.tasks.measure import run_suite, stored_run
from nightbench.tasks.pin import pin
from nightbench.tasks.pipeline import run_suites
from nightbench.warehouse.result_file import RESULTS_NAME, read_results
from scenes import CONFIG, wait_until

LIBRARY = """
import os, pathlib, time

folder = pathlib.Path(os.environ["PLACE"])

def note(*words):
    with open(folder / "log", "a") as file:
        print(os.getpid(), *words, file=file)

def notes():
    return [line.split() for line in (folder / "log").read_text().splitlines()]

def wait_for(word, count=1):
    while [what for _, what in notes()].count(word) < count:
        time.sleep(0.01)

def others_are_alive():
    pids = {pid for pid, _ in notes()} - {str(os.getpid())}
    return any(os.path.exists(f"/proc/{pid}/exe") for pid in pids)  # which a zombie lacks
"""
CASES = """
import os, sys, time
from mylib import *
from nightbench import case

sys.path.append(str(folder / "installed"))
note("start")
{setup}

@case(backends=["numpy"])
def one():
    note("call")
    time.sleep(0.002)
    {call}
"""
# Its import ends only once another run is importing it too.
MEETING = "import mylib\nmylib.note('import')\nmylib.wait_for('import', 2)"
SUITE = '[suites.{name}]\nkind = "python"\npath = "{name}/cases.py"\n'


class Scene:
    def __init__(self, project, folder):
        self.project, self.folder = project, folder
        (folder / "installed").mkdir()
        project.repository.commit({"mylib.py": LIBRARY})

    def install(self, **packages):
        for name, source in packages.items():
            (self.folder / "installed" / f"{name}.py").write_text(source)

    def configure(self, settings="", **suites):
        """Each suite is what its file does when imported, and what its case does."""
        tables = ""
        for name, (setup, call) in suites.items():
            (self.project.path / name).mkdir()
            (self.project.path / name / "cases.py").write_text(CASES.format(setup=setup, call=call))
            tables += SUITE.format(name=name) + f"parallel_setup = 4\n{settings}\n"
        self.use(tables)

    def use(self, tables):
        base = CONFIG.replace('[suites.ops]\nkind = "command"\ncommand = "python3 -S bench.py"', "")
        self.project.configure(f"[build.env]\nPLACE = '{self.folder}'\n{tables}", base)

    def pin(self, name="night", **options):
        return pin(self.project.config, self.project.home, name, **options)

    def measure(self, *nights):
        run_suites(self.project.config, self.project.home, *nights)
        return [self.outcome(night, suite) for night in nights for _, suite in night.assignments]

    def outcome(self, night, suite):
        home, run_id = self.project.home, night.run_id("local", suite)
        if not (run := stored_run(home, run_id)):
            return None
        assert not list((home.runs / run_id).glob("turn.*"))
        results = read_results(home.runs / run_id / RESULTS_NAME).results
        return run.failure.partition("\n")[0] or [each.status for each in results]

    def pids(self, what):
        """Of the processes that noted it, once for each unbroken spell."""
        lines = map(str.split, (self.folder / "log").read_text().splitlines())
        return [pid for pid, _ in itertools.groupby(pid for pid, word in lines if word == what)]


@pytest.fixture
def scene(project, tmp_path, monkeypatch):
    monkeypatch.setattr(overlap, "has_spare_cores", lambda worker: True)
    return Scene(project, tmp_path)


@pytest.mark.parametrize(
    ("device", "cores", "overlaps"), [("cuda", 16, True), ("cuda", 4, False), ("cpu", 64, False)]
)
def test_nothing_overlaps_on_a_cpu_or_on_few_cores(monkeypatch, device, cores, overlaps):
    monkeypatch.setattr(overlap, "cores", lambda: cores)
    assert overlap.has_spare_cores(Worker(device=device)) == overlaps


def test_suites_import_side_by_side_and_are_timed_one_at_a_time(scene):
    scene.install(heavy=MEETING)
    scene.configure(a=("import heavy", ""), b=("import heavy", ""))
    assert scene.measure(scene.pin()) == [["ok"], ["ok"]]
    assert len(scene.pids("call")) == len(scene.pids("start")) == 2


@pytest.mark.slow
def test_the_commits_of_a_backfill_overlap(scene):
    scene.install(heavy=MEETING)
    scene.configure(a=("import heavy", ""))
    nights = [scene.pin(f"n{n}", ref=scene.project.commit(), purpose="backfill") for n in range(2)]
    assert scene.measure(*nights) == [["ok"], ["ok"]]
    assert len(scene.pids("call")) == 2


@pytest.mark.slow
def test_what_a_neighbour_may_have_caused_is_tried_again_alone(scene):
    scene.install(heavy=MEETING, patient="import mylib\nmylib.wait_for('crowded')")
    crowded = "if others_are_alive(): note('crowded'); raise MemoryError"
    scene.configure(
        a=("import heavy", crowded),
        b=("import heavy, patient", ""),
        c=("", "raise ValueError"),
        d=("import absent", ""),
    )
    night = scene.pin()
    scene.measure(night)
    *statuses, absent = (scene.outcome(night, each) for each in "abcd")
    assert statuses == [["ok"], ["ok"], ["error"]]
    assert absent.startswith("crash")


@pytest.mark.slow
def test_an_error_that_a_suite_shows_alone_is_not_tried_again_the_next_night(scene):
    scene.configure(a=("", "raise ValueError"), b=("", ""))
    for night, starts in (("first", 3), ("second", 5)):
        assert sorted(scene.measure(scene.pin(night))) == [["error"], ["ok"]]
        assert len(scene.pids("start")) == starts


@pytest.mark.slow
def test_a_suite_that_imports_what_the_commit_lacks_is_not_tried_again(scene):
    scene.configure(a=("from mylib import absent", ""), b=("", ""))
    scene.measure(scene.pin())
    assert len(scene.pids("start")) == 2


@pytest.mark.slow
def test_a_run_that_needs_all_the_memory_is_stopped_and_made_alone(scene):
    ask = "from nightbench.harness.processes.turns import TURN\nTURN.ask_to_run_alone()"
    scene.configure(a=(ask, "while TURN.is_joined: time.sleep(0.01)"), b=("", ""))
    assert scene.measure(scene.pin()) == [["ok"], ["ok"]]


@pytest.mark.slow
def test_waiting_for_a_turn_counts_against_no_time_limit(scene):
    scene.install(patient="import mylib\nmylib.note('import')\nmylib.wait_for('holding')")
    hog = "import eager\nnote('holding')\ntime.sleep(4)"
    scene.install(eager="import mylib\nmylib.wait_for('import')")
    scene.configure("case_timeout_s = 3", a=("", "import patient"), b=(hog, ""))
    assert scene.measure(scene.pin()) == [["ok"], ["ok"]]
    assert len(scene.pids("start")) == 2


MANY = """
import time
from mylib import *
from triton.testing import do_bench

note("start")
{setup}
for n in range(10_000):
    do_bench(lambda: note("call") or time.sleep(0.002))
    note("case")
    if {enough}:
        break
"""


def scripts(scene, **sources):
    scene.project.repository.commit({f"{name}.py": each for name, each in sources.items()})
    table = "[suites.{0}]\nkind = 'script'\ncommand = 'python {0}.py'\nparallel_setup = 2\n"
    scene.use("".join(map(table.format, sources)))


@pytest.mark.slow
def test_a_run_that_is_back_gets_the_turn_between_two_cases_of_another(scene):
    scene.install(patient="import mylib\nmylib.wait_for('case')")
    setup = "import sys\nsys.path.append(str(folder / 'installed'))\nimport patient"
    scripts(
        scene,
        a=MANY.format(setup="", enough="'done' in [what for _, what in notes()]"),
        b=MANY.format(setup=setup, enough="note('done') or True"),
    )
    assert {status for each in scene.measure(scene.pin()) for status in each} == {"ok"}
    assert len(scene.pids("call")) == 2


@pytest.mark.slow
def test_an_interruption_keeps_what_each_run_has_measured(scene):
    scripts(scene, a=MANY.format(setup="", enough=False), b=MANY.format(setup="", enough=False))
    night, log = scene.pin(), scene.folder / "log"

    def interrupt():
        wait_until(lambda: log.exists() and len(set(scene.pids("call"))) == 2)
        cases = log.read_text().count("case")
        wait_until(lambda: log.read_text().count("case") > cases + 1)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        scene.measure(night)
    assert [set(scene.outcome(night, each)) for each in "ab"] == [{"ok"}] * 2
    assert not any(Path(f"/proc/{pid}/exe").exists() for pid in scene.pids("start"))


@pytest.mark.slow
def test_a_deadline_ends_every_run_and_is_no_failure(scene):
    scene.install(endless="import time\ntime.sleep(600)")
    scene.configure(a=("import endless", ""), b=("import endless", ""))
    night = scene.pin()
    runner = SuiteRunner(scene.project.config, scene.project.home, night, "local")
    assert run_suite(runner, "a", time.monotonic() + 1).partial
    assert [scene.outcome(night, each) for each in "ab"] == [None, None]


PYTEST = (
    "import mylib\ndef test_one(benchmark):\n    import heavy\n    benchmark(mylib.note, 'call')"
)
ASV = "import mylib\nimport heavy\ndef time_one():\n    mylib.note('call')"


@pytest.mark.slow
def test_pytest_and_asv_suites_take_turns_too(scene):
    scene.install(heavy=MEETING)
    path = f"import sys\nsys.path.append({str(scene.folder / 'installed')!r})\n"
    files = {"tests/test_a.py": PYTEST, "benchmarks/b.py": ASV, "benchmarks/__init__.py": ""}
    scene.project.repository.commit({name: path + each for name, each in files.items()})
    table = "[suites.{0}]\nkind = '{0}'\npath = '{1}'\nparallel_setup = 2\n"
    scene.use(table.format("pytest", "tests/test_a.py") + table.format("asv", "benchmarks"))
    assert scene.measure(scene.pin()) == [["ok"], ["ok"]]
    assert len(scene.pids("call")) == 2


PRELOAD = """
import sys
from nightbench.tasks.execution import preload

preload.start(), preload.start(), preload.wait()
assert "great_expectations" in sys.modules
from nightbench.checks import quality

assert quality._expectations.cache_info().currsize == 1
"""


@pytest.mark.slow
def test_the_validator_can_be_loaded_in_a_thread():
    subprocess.run([sys.executable, "-c", PRELOAD], check=True)


ON_A_GPU = """
import mylib, torch
from triton.testing import do_bench

for n in (1024, 2048):
    layer = torch.nn.Linear(n, 2**14).cuda()
    x, step = torch.ones(256, n, device="cuda"), torch.compile(lambda x: layer(x).softmax(-1))
    do_bench(lambda: step(x))
"""


@pytest.mark.gpu
def test_neighbours_on_a_gpu_taint_nothing_and_need_no_second_run(scene, caplog):
    caplog.set_level("INFO")
    scripts(scene, a=ON_A_GPU, b=ON_A_GPU)
    config = scene.project.config_path
    config.write_text(config.read_text().replace('"cpu"', '"cuda"'))
    assert scene.measure(scene.pin()) == [["ok"] * 4] * 2
    assert "again alone" not in caplog.text
    for file in scene.project.home.runs.glob(f"*/{RESULTS_NAME}"):
        assert not any(json.loads(line).get("tainted") for line in file.read_text().splitlines())

from dataclasses import replace

import pytest

from nightbench.tasks.execution.suite_runner import SuiteRunner, draft_folder
from nightbench.tasks.execution.suites import kind_of
from nightbench.tasks.pin import temporary_night
from nightbench.warehouse.result_file import read_results
from scenes import CONFIG

LIBRARY = {"mylib/__init__.py": "def double(x):\n    return x + x\n"}


class Suite:
    """The suite `ops` of a project whose library is mylib."""

    def __init__(self, project):
        self.project = project

    def set_up(self, settings, files, device="cpu"):
        base = CONFIG.replace('kind = "command"\ncommand = "python3 -S bench.py"', settings)
        self.project.configure(base=base.replace('"cpu"', f'"{device}"'))
        return self.project.repository.commit(LIBRARY | files)

    def run(self, commit=None, **changes):
        """The results by case, as a night would keep them. Sets `failure`, `log` and `built`."""
        config, home = self.project.config, self.project.home
        with temporary_night(config, home) as night, draft_folder(home) as folder:
            runner = SuiteRunner(config, home, night, "local")
            self.built = runner.build("ops", {"main": commit} if commit else night.pins)
            run = runner.whole_run("ops", self.built, folder)
            run = replace(run, exact="cases" in changes, **changes)
            self.failure = kind_of(run.suite).run(run)
            log = folder / "suite.log"
            self.log = log.read_text() if log.exists() else ""
            found = read_results(run.results)
            self.header, self.results = found.header, found.results
        return {result.case: result for result in self.results}


@pytest.fixture
def suite(project):
    return Suite(project)

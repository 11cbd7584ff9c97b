"""The `script` kind: a script that times its cases with Triton's or torch's timers."""

import re
import shlex
from contextlib import suppress
from pathlib import Path, PurePosixPath

from nightbench.config.suites import ScriptSuite
from nightbench.records.job import Program
from nightbench.tasks.execution.layout import is_benchmark_folder
from nightbench.tasks.execution.suites.context import SuiteRun
from nightbench.tasks.execution.suites.existing import ExistingKind


class ScriptKind(ExistingKind[ScriptSuite]):
    lists_cases = False

    def program(self, run: SuiteRun, benchmarks: Path) -> Program:
        return Program(
            command=["sh", "-ec", self.suite.command],
            replaces_timers=True,
            timers=self.suite.timers,
        )

    def path(self) -> str | None:
        """By default the first script that the command names, with its folder of benchmarks."""
        if self.suite.path or not (script := script_of(self.suite.command)):
            return self.suite.path
        return str(script.parent if is_benchmark_folder(script.parent.name) else script)

    def source(self) -> str | None:
        return str(script) if (script := script_of(self.suite.command)) else self.suite.path


def script_of(command: str) -> PurePosixPath | None:
    """The first Python file that it names, from the root of the repository."""
    folder, previous = ".", ""
    with suppress(ValueError):  # such as a quote that is not closed, which sh will report
        for word in shlex.split(command, comments=True):
            folder = word.rstrip(";") if previous == "cd" else folder
            script, previous = PurePosixPath(folder, word.rstrip(";")), word
            if script.suffix == ".py" and not re.search(r"^/|\.\./|[$*?=]", str(script)):
                return script
    return None


KIND = ScriptKind

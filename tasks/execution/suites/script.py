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
    def program(self, run: SuiteRun, benchmarks: Path) -> Program:
        return Program(command=["sh", "-ec", self.suite.command], replaces_timers=True)

    def path(self) -> str | None:
        """By default the first script that the command names, with its folder of benchmarks."""
        if self.suite.path:
            return self.suite.path
        folder, previous = ".", ""
        with suppress(ValueError):  # such as a quote that is not closed, which sh will report
            for word in shlex.split(self.suite.command, comments=True):
                folder = word.rstrip(";") if previous == "cd" else folder
                script, previous = PurePosixPath(folder, word.rstrip(";")), word
                if script.suffix == ".py" and not re.search(r"^/|\.\./|[$*?=]", str(script)):
                    is_for_benchmarks = is_benchmark_folder(script.parent.name)
                    return str(script.parent if is_for_benchmarks else script)
        return self.suite.path


KIND = ScriptKind

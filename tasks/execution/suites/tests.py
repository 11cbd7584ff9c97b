"""The `tests` kind: a pytest suite as it is, or a command that writes JUnit XML."""

import re
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from nightbench.config.suites import TestsSuite
from nightbench.records.job import Program
from nightbench.records.private import public
from nightbench.records.results import FAILS, Header, json_line
from nightbench.records.runs import MAIN, Cause
from nightbench.records.testing import SANITIZER, TESTS, TESTS_PIN, is_test_file
from nightbench.tasks.execution.mirror import Mirror
from nightbench.tasks.execution.suites.collect import collect
from nightbench.tasks.execution.suites.command import CommandKind
from nightbench.tasks.execution.suites.context import SuiteContext, SuiteRun
from nightbench.tasks.execution.suites.existing import copied, run_in_copy
from nightbench.tasks.execution.suites.harness_job import Adapt, job_for, run_with_kernel_cache
from nightbench.tasks.execution.suites.protocol import SuiteKind
from nightbench.warehouse.result_file import read_results

PACKAGE = "nightbench.harness.existing.testing"
# So many lines of a sanitizer's report say what was accessed, where, and by which thread.
REPORT_LINES = 5
# From this status on, a shell says that a signal has ended a program.
KILLED = 128


class PytestKind(SuiteKind[TestsSuite]):
    takes_turns = in_repository = divisible = lists_cases = True
    gives_way = False  # since importing a test may use the GPU
    needs = ("numpy", "pytest")

    def source(self) -> str | None:
        return self.suite.path or "."

    def pinned_path(self) -> str | None:
        return self.source() if self.suite.ref else None

    def file_digests(self, context: SuiteContext) -> dict[str, str]:
        """An edit of a test is a commit like any other."""
        return {}

    def run(self, run: SuiteRun) -> str:
        """With `profile`, under compute-sanitizer."""
        with copied(replace(run, times_compilation=False)) as copy:
            tree = copy.built.tree(self.suite.repository_name)
            if sha := run.tests_at or run.night.case_pins.get(run.name):
                _put_tests(run, sha, tree)
            if not (source := tree / (self.suite.path or ".")).exists():
                if self._exists_elsewhere(run):
                    return ""
                return f"crash: {self.suite.path} does not exist"
            python, log = [run.runtime.python, "-m"], run.folder / "sanitizer.log"
            command = [*python, f"{PACKAGE}.plugin", str(source) if self.suite.path else ""]
            if run.profile:
                command[:0] = [*python, f"{PACKAGE}.sanitizer", str(log)]
            job = replace(
                job_for(copy, str(source), min(self.suite.case_timeout_s, run.case_timeout_s)),
                program=Program(command=[*command, *self.suite.arguments], backend=TESTS),
                backends=(),
                clocks=(),
                seed=run.seed,
            )

            def measure(adapt: Adapt) -> str:
                return run_with_kernel_cache(copy, job, adapt)

            failure = run_in_copy(run, copy, source, measure, {})
            with suppress(FileNotFoundError), run.results.open("a", encoding="utf-8") as results:
                report = _first_report(log.read_text(errors="replace").replace(f"{tree}/", ""))
                results.write(json_line(Header(environment={SANITIZER: report})))
            return failure

    def _exists_elsewhere(self, run: SuiteRun) -> bool:
        """If neither the tracked commit nor the one to judge has the path, it is a mistake."""
        if not (run.fresh or run.night.purpose == "backfill"):
            return False
        mirror = Mirror.of(run.config, run.home, self.suite.repository_name)
        of_main = [run.night.branch_tip, run.built.environment.proposed] * (mirror.name == MAIN)
        commits = {*filter(None, [run.night.pins.get(mirror.name), *of_main])}
        return any(mirror.git("ls-tree", sha, "--", self.source() or ".") for sha in commits)


def _put_tests(run: SuiteRun, sha: str, tree: Path) -> None:
    """Replace the tree's tests, with their helpers and data, by those of another commit."""

    def tests_of(commit: str) -> list[PurePosixPath]:
        return list(filter(is_test_file, run.files(run.suite.repository_name, commit).files))

    def fill(checkout: Path, draft: Path) -> None:
        draft.mkdir()
        for file in (each for each in tests_of(sha) if (checkout / each).is_file()):
            (draft / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(checkout / file, draft / file, follow_symlinks=False)

    for file in (*tests_of(run.built.pins[run.suite.repository_name]), *tests_of(sha)):
        with suppress(OSError):  # It may be a submodule.
            (tree / file).unlink()
    shutil.copytree(run.taken_from(sha, TESTS_PIN, fill), tree, symlinks=True, dirs_exist_ok=True)


def _first_report(log: str) -> str:
    """Empty if it has found no error. Its lines start with equals signs, and a bare one ends it."""
    text = re.sub(r"(?m)^=+ *(COMPUTE-SANITIZER$)?", "", log)
    lines = text.strip().partition("\n\n")[0].splitlines()[:REPORT_LINES]
    return public(" ".join(lines)) if any(line.startswith("at ") for line in lines) else ""


class RunnerKind(CommandKind):
    # The command may have to copy a file after its runner has failed.
    shell = ("sh", "-c")

    def run(self, run: SuiteRun) -> str:
        """A runner's status may say that a test has failed, which is no failure of the suite's.

        The status is that of the command's last runner, so only that one's file can explain it.
        """
        failure = super().run(run)
        status = re.match(rf"{Cause.CRASH}: exited with status (\d+)", failure)
        written = [each for output in run.folder.glob("output*") for each in _files_in(output)]
        if not (status and int(status[1]) < KILLED and written):
            return failure
        with run.home.scratch() as scratch:
            (last := scratch / "results").touch()
            collect(max(written, key=lambda file: file.stat().st_mtime_ns), last)
            has_failed_tests = any(each.status in FAILS for each in read_results(last).results)
        return "" if has_failed_tests else failure


def _files_in(output: Path) -> list[Path]:
    return [output] if output.is_file() else list(output.rglob("*.xml"))


def _kind(suite: TestsSuite) -> PytestKind | RunnerKind:
    return RunnerKind(suite) if suite.command else PytestKind(suite)


KIND = _kind

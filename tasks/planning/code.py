"""Reads from git what changed between commits, and which cases that touches."""

import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, cached_property
from pathlib import PurePosixPath

from nightbench.artifacts import cases_path
from nightbench.checks.planning.imports import Imports
from nightbench.checks.planning.touching import Diff, Touch
from nightbench.config import Config
from nightbench.home import Home
from nightbench.records import NightbenchError
from nightbench.records.plans import KnownCase, KnownSuite
from nightbench.records.runs import Night, Pins
from nightbench.records.testing import file_of, function_of
from nightbench.tasks.execution.commit_files import CommitFiles
from nightbench.tasks.execution.layout import layout
from nightbench.tasks.execution.mirror import Mirror
from nightbench.tasks.execution.suites import kind_of

# Stands for the folder of cases that lie beside the config, and not in a repository.
BESIDE = "<config>"


class Code:
    """The repositories at the commits that are to be judged."""

    def __init__(
        self, config: Config, home: Home, night: Night, pins: Pins, same_benchmarks: bool = False
    ) -> None:
        """With `same_benchmarks`, both commits run the pinned ones, whose edits do not count."""
        self._same_benchmarks = same_benchmarks
        self._config, self._home, self._night = config, home, night
        self._pins = {name: pins[name] for name in config.all_repositories}
        self._diff, self._sources = cache(self._diff_from), cache(self._sources_of)
        self._touches: dict[object, Touch] = {}

    def touch(self, suite: KnownSuite, case: KnownCase, since: Pins) -> Touch:
        diff = self._diff(tuple(since.get(name) for name in self._pins))
        if not (diff.files and suite.divisible):
            return Touch()
        # A function may have thousands of parameters, which all reach the same files.
        key = id(diff), suite.suite, function_of(case.name), case.files, case.kernels
        if key not in self._touches:
            sources, file = self._sources(suite.suite), file_of(case.name)
            self._touches[key] = diff.touch(
                case, [file] if suite.has_tests and file in self._texts else sources
            )
        return self._touches[key]

    def changed_files(self, since: Pins) -> set[str]:
        return {*self._diff(tuple(since.get(name) for name in self._pins)).files}

    def _mirror(self, name: str) -> Mirror:
        return Mirror.of(self._config, self._home, name)

    def _diff_from(self, earlier: tuple[str | None, ...]) -> Diff:
        places: dict[str, str] = {}
        added: set[str] = set()
        for (name, new), old in zip(self._pins.items(), earlier, strict=True):
            with suppress(NightbenchError):  # A new mirror lacks what a force-push dropped.
                if old and old != new:
                    paths = (each.path for each in self._mirror(name).changed_files(old, new))
                    places |= {path: name for path in paths if not self._is_pinned(name, path)}
                    added |= self._mirror(name).added_files(old, new)

        def text_of(file: str) -> str:
            with suppress(NightbenchError):  # It was deleted.
                return self._commit(places[file]).text(PurePosixPath(file))
            return ""

        return Diff(places.keys(), text_of, lambda: self._imports, added)

    def _is_pinned(self, repository: str, file: str) -> bool:
        suites = (self._config.suites[n] for n in self._night.case_pins if self._same_benchmarks)
        folders = (kind_of(s).pinned_path() for s in suites if s.repository_name == repository)
        path = PurePosixPath(file)
        is_within = any(each and path.is_relative_to(each) for each in folders)
        return is_within and layout(self._commit(repository)).is_benchmark(path)

    def _commit(self, name: str) -> CommitFiles:
        return CommitFiles(self._mirror(name).git, self._pins[name])

    def _sources_of(self, suite: str) -> list[str]:
        if not (source := kind_of(self._config.suites[suite]).source()):
            return []
        beside = [each for each in self._texts if each.startswith(f"{BESIDE}/{suite}/")]
        return beside or [
            each for each in self._texts if PurePosixPath(each).is_relative_to(source)
        ]

    @cached_property
    def _imports(self) -> Imports:
        roots = (
            str(root) for name in self._pins for root in layout(self._commit(name)).source_roots
        )
        return Imports(self._texts, list(dict.fromkeys([*self._config.build.python_path, *roots])))

    @cached_property
    def _texts(self) -> Mapping[str, str]:
        """Every Python file, through one call of git for each repository."""
        lines = defaultdict(list)
        for name, sha in self._pins.items():
            with suppress(NightbenchError):  # which is also how git says that there is none
                listing = self._mirror(name).git(
                    "grep",
                    "-Iz",
                    "--no-line-number",
                    "--no-column",
                    "--no-color",
                    "-e",
                    "",
                    sha,
                    "--",
                    "*.py",
                )
                for file, line in re.findall(rf"^{sha}:([^\0\n]*)\0(.*)$", listing, re.MULTILINE):
                    lines[file].append(line)
        folder = cases_path(self._home, self._night.cases_of)
        beside = {
            f"{BESIDE}/{file.relative_to(folder)}": file.read_text("utf-8", "replace")
            for file in folder.rglob("*.py")
        }
        texts = {file: "\n".join(each) for file, each in lines.items()} | beside
        return {file: text.removeprefix("\ufeff") for file, text in texts.items()}

"""Which changed files a case runs, or may run."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath

from nightbench.checks.planning.imports import Definition, Imports
from nightbench.records.aliases import without_parameters
from nightbench.records.plans import KnownCase

# Where a file defines a kernel, in Triton or in CUDA C++.
KERNEL = re.compile(r"triton\.jit\b[^:]*?\bdef (\w+)|__global__\b[^;{]*?\b(?!__)(\w+)\s*\(")
# The function's own name in `void at::native::kernel<4, float>(int)`.
KERNEL_NAME = re.compile(r"(\w+)(?:[<(](?!anonymous)|$)")


@dataclass(frozen=True)
class Touch:
    # For each changed file that the case reaches, how many imports lie between. 0 if it runs it.
    distances: Mapping[str, int] = field(default_factory=dict)
    # Whether no run has shown what it runs, so that any file that it reaches counts.
    is_guess: bool = False
    # The changed files that the earlier commit lacks.
    added: Collection[str] = ()

    @property
    def files(self) -> list[str]:
        """Those that touch it, the nearest first."""
        ours = (file for file, steps in self.distances.items() if self.is_guess or not steps)
        return sorted(ours, key=self.distances.__getitem__)


@dataclass
class Diff:
    """The files that differ between two commits. It reads no more of them than it needs."""

    files: Collection[str]
    text_of: Callable[[str], str]
    imports: Callable[[], Imports]
    added: Collection[str] = ()

    def touch(self, case: KnownCase, sources: Sequence[str]) -> Touch:
        """`sources` are the files that define the cases of its suite."""
        ran = frozenset(case.files).difference(sources)  # Compiled code runs none of its own.
        reached = dict.fromkeys(self._python.intersection(case.files), 0)
        if self._python:
            starts = frozenset((file, "") for file in ran) or self._entries(case.name, sources)
            found = self.imports().distances(starts)
            reached = {file: found[file] for file in self._python & found.keys()} | reached
        names = (match[1] for each in case.kernels if (match := KERNEL_NAME.search(each)))
        launched = {file: 0 for name in names for file in self._kernels.get(name, ())}
        return Touch({**reached, **launched}, is_guess=not ran, added=self.added)

    def _entries(self, case: str, sources: Sequence[str]) -> frozenset[Definition]:
        """The functions and classes that its name mentions. Otherwise the whole files."""
        name = without_parameters(case.replace("/", " "))
        files = [each for each in sources if PurePosixPath(each).stem in name] or sources
        words = {*re.findall(r"\w+", name)}
        named = ((f, word) for f in files for word in words.intersection(self.imports().defines(f)))
        return frozenset(named) or frozenset((file, "") for file in files)

    @cached_property
    def _python(self) -> frozenset[str]:
        return frozenset(each for each in self.files if each.endswith(".py"))

    @cached_property
    def _kernels(self) -> dict[str, list[str]]:
        """The files that define each kernel."""
        found: dict[str, list[str]] = {}
        for file in (each for each in self.files if re.search(r"\.(py|cuh?|h|[ch]pp|cc)$", each)):
            for match in KERNEL.finditer(self.text_of(file)):
                found.setdefault(match[1] or match[2], []).append(file)
        return found

"""What an investigation may ask for. A GPU worker answers in a night, and a simulation in tests."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from nightbench.checks.investigation.samples import Pair, Sample
from nightbench.records.findings import Finding, Series
from nightbench.records.packages import PackageChange
from nightbench.records.reruns import Span
from nightbench.records.runs import Commit, Pins, Point

# Changes of packages that must be made together.
Upgrade = tuple[PackageChange, ...]


class OutOfTime(Exception):
    """The budget has ended. Every further request for a measurement raises this too."""


class Sampler(Protocol):
    """Runs one suite in fresh processes: the `wanted` series alone, or the `whole` of it."""

    def sample(
        self, pins: Pins, wanted: Collection[Series], whole: bool, next_up: Iterable[Pins]
    ) -> Sample:
        """`next_up` will probably be asked for next, and may be set up meanwhile."""

    def gpu_for(self, *commits: Pins) -> AbstractContextManager[None]:
        """Keeps the GPU from one sample of these to the next."""

    def alternate(
        self, good: Pins, bad: Pins, wanted: Collection[Series], whole: bool, likely: int
    ) -> Iterator[Pair]:
        """Pairs without end. The caller may change `wanted` between them.

        The first `likely` pairs may be set up together.
        """


class Lab(Protocol):
    def pins(self, finding: Finding, point: Point) -> Pins | None:
        """None if the finding's suite cannot be run there, as when the commit is unknown."""

    def sampler(self, findings: Sequence[Finding]) -> AbstractContextManager[Sampler]:
        """For findings of one suite."""

    def between(self, repository: str, good: str, bad: str) -> Mapping[str, Sequence[str]]:
        """The commits that `bad` has and `good` lacks, oldest first, each with its parents."""

    def commits(self, repository: str, shas: Sequence[str]) -> list[Commit]: ...

    def ancestors(self, repository: str, sha: str, most: int) -> list[str]:
        """Its first parents, the nearest first."""

    def edits_test(self, series: Series, repository: str, good: str, bad: str) -> bool:
        """Whether `bad` adds or changes the test, and older commits can be given its version."""

    def order(self, finding: Finding) -> list[str]:
        """The names of the tests that ran in the run which showed it, as they ran."""

    def touching(self, repository: str, sha: str, later: str) -> Collection[str]:
        """The commits up to `later` that change a file that `sha` changed."""

    def required(self, suite: str, span: Span) -> Upgrade:
        """How the packages differ between two commits, through what each requires."""

    def upgrades(self, suite: str, pins: Pins, changes: Upgrade) -> tuple[list[Upgrade], str]:
        """The changes that can be undone, in the order of making them, and why any cannot."""

    def releases(self, suite: str, pins: Pins, upgrade: Upgrade) -> Sequence[Mapping[str, str]]:
        """The versions of its packages that lie between the old and the new, in that order."""

"""The lines of a commit that cause a finding, and what undoing them does."""

from dataclasses import dataclass

# So many of the removed lines of a place are kept, and as many of the added ones.
MAX_PLACE_LINES = 40


@dataclass(frozen=True, kw_only=True)
class Place:
    """Neighbouring lines that a commit changed. A binary file or a submodule shows none."""

    repository: str
    path: str
    # Where they begin before the commit and after it, counted from 1. It is 0 for a whole file.
    old_line: int = 0
    line: int = 0
    removed: tuple[str, ...] = ()
    added: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.path}:{self.line}" if self.line else self.path


@dataclass(frozen=True, kw_only=True)
class Revert:
    """A patch that was measured to end the finding."""

    # The commit that it was applied to and measured on, and the branch whose head that was.
    commit: str
    branch: str = ""
    patch: str
    # The metric there, without the patch and with it. A failure has neither.
    before: float | None = None
    after: float | None = None
    # How many failures of this kind the culprit causes, and how many of them it was seen to end.
    failures: int = 0
    ended: int = 0
    # How many checks that touch its files pass with it, and whether time ran out for more.
    passing: int = 0
    is_cut_short: bool = False
    # The checks that pass there only without it, and those of them that the culprit had fixed.
    broken: tuple[str, ...] = ()
    fixed_by_culprit: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Lines:
    """With no `places`, the search settled nothing."""

    places: tuple[Place, ...] = ()
    more_places: int = 0
    # How much of the change goes away when they are undone. A failure has no share.
    share: float | None = None
    # Each of two groups of them does no harm without the other.
    only_together: bool = False
    # How many mixtures of the two commits were measured.
    mixtures: int = 0
    revert: Revert | None = None
    # Why there are no places, or else why there is no revert.
    note: str = ""

"""Which commit to try next, in a history with merges and with commits that cannot be judged."""

import copy
from collections import deque
from collections.abc import Iterator, Mapping, Sequence


class Search:
    """Sets of commits are bit masks, since each commit's ancestors are one."""

    def __init__(self, parents: Mapping[str, Sequence[str]]) -> None:
        """The commits that the bad one has and the good one lacks, oldest first."""
        self._bit = {sha: 1 << n for n, sha in enumerate(parents)}
        self._ancestors: dict[str, int] = {}
        for sha, ours in parents.items():
            self._ancestors[sha] = self._bit[sha]
            for parent in ours:
                self._ancestors[sha] |= self._ancestors.get(parent, 0)
        self._left = (1 << len(parents)) - 1
        self._skipped: set[str] = set()

    @property
    def suspects(self) -> list[str]:
        return [sha for sha, bit in self._bit.items() if self._left & bit]

    def next(self) -> str | None:
        """The commit that splits the suspects most evenly. The last suspect is known to be bad."""
        suspects = self.suspects

        def worst_case(sha: str) -> int:
            below = (self._ancestors[sha] & self._left).bit_count()
            return max(below, len(suspects) - below)

        return min(
            set(suspects[:-1]) - self._skipped, key=lambda s: (worst_case(s), s), default=None
        )

    def ahead(self) -> Iterator[str]:
        """The commits that `next` may give from here on, the likeliest first."""
        searches = deque([self])
        while searches:
            search = searches.popleft()
            if sha := search.next():
                yield sha
                for bad in (True, False):
                    searches.append(copy.copy(search))
                    searches[-1].record(sha, bad)

    def record(self, sha: str, bad: bool | None) -> None:
        if bad is None:
            self._skipped.add(sha)
        else:
            self._left &= self._ancestors[sha] if bad else ~self._ancestors[sha]

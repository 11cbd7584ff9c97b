"""The names of tests, and which of them and of their files a job needs."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import pytest

from nightbench.harness.existing.events import Orders
from nightbench.records.names import selects
from nightbench.records.params import numbered, without_addresses
from nightbench.records.testing import file_of, holders_of

MAX_NAME = 1000


class Selection:
    def __init__(self, orders: Orders, folder: Path) -> None:
        self._job, self._done, self._tree = orders.job, orders.done, Path.cwd()
        job, self._chosen = orders.job, folder / "chosen"
        self._exactly = frozenset(job.cases)
        # All that it may be asked for, where that is known before collecting.
        self._names: Sequence[str] | None = None
        if self._chosen.exists():  # by an earlier start
            self._names = json.loads(self._chosen.read_text())
        elif job.exact or not job.portion.others:
            self._names = job.cases if job.exact else job.portion.names
        self._needed = {
            self._tree / file_of(each)
            for name in {*(self._names or ())} - self._done
            for each in (name, *holders_of(name))
        }

    @property
    def collects_all(self) -> bool:
        return self._names is None

    def can_do_without(self, path: Path) -> bool:
        """pytest 7 needs a package's __init__.py to collect the files beside it."""
        return not (self.collects_all or path in self._needed or path.name == "__init__.py")

    def name(self, node: pytest.Item | pytest.Collector) -> str:
        """As pytest's own, but from the root of the repository."""
        _, colons, rest = node.nodeid.partition("::")
        return os.path.relpath(node.path, self._tree) + colons + rest

    def choose(self, items: Sequence[pytest.Item]) -> dict[pytest.Item, str]:
        """The wanted ones, with their names."""
        params = (getattr(getattr(item, "callspec", None), "params", {}) for item in items)
        seen, unique = Counter[str](), []
        for name in map(self.name, items):
            seen[name] += 1
            unique.append(numbered(name, seen[name]))
        names = zip(items, map(_shortened, without_addresses(unique, params)), strict=True)
        chosen = {item: name for item, name in names if self._wants(name)}
        self._chosen.write_text(json.dumps(list(chosen.values())))
        return chosen

    def _wants(self, name: str) -> bool:
        job = self._job
        is_selected = name in self._exactly if job.exact else selects(job.cases, name)
        return is_selected and job.owns(name) and name not in self._done

    def wants_all_of(self, holder: str) -> bool:
        """Whether the result of a file or a class may stand for a wanted test."""
        job = self._job
        if holder in self._done or (job.shard and not job.shard.owns(holder)):
            return False
        if not self.collects_all:
            return self._tree / file_of(holder) in self._needed
        filters = (each for each in (job.cases, job.portion.patterns) if each)
        return all(any(_may_match_within(p, holder) for p in patterns) for patterns in filters)


def _may_match_within(pattern: str, holder: str) -> bool:
    fixed = pattern.replace("?", "*").partition("*")[0]
    return fixed.startswith(holder) or holder.startswith(fixed)


def _shortened(name: str) -> str:
    if len(name) <= MAX_NAME:
        return name
    return f"{name[:MAX_NAME]}~{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}]"

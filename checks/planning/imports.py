"""Which of a repository's files some Python code may run, guessed from the names that it uses.

A package's `__init__` imports nearly everything. So an import counts only where its name is used,
and a name that a module merely passes on leads to the file that defines it.
"""

import ast
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from pathlib import PurePosixPath

Dotted = tuple[str, ...]


class _Module:
    def __init__(self, path: str, text: str) -> None:
        self.folder = PurePosixPath(path).parent.parts
        try:
            with warnings.catch_warnings(action="ignore"):
                self._tree = ast.parse(text)
        except (SyntaxError, ValueError, RecursionError):
            self._tree = ast.Module([], [])
        kinds = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
        self.definitions = {each.name: each for each in self._tree.body if isinstance(each, kinds)}

    @cached_property
    def imported(self) -> dict[str, list[Dotted]]:
        """What each name is bound to. A relative import starts with "", and then the folder."""
        bound = defaultdict(list)
        for node in ast.walk(self._tree):
            if isinstance(node, ast.Import):
                for each in node.names:
                    parts = tuple(each.name.split("."))
                    bound[each.asname or parts[0]].append(parts if each.asname else parts[:1])
            elif isinstance(node, ast.ImportFrom):
                base = ("", *self.folder[: len(self.folder) + 1 - node.level]) if node.level else ()
                module = (*base, *(node.module.split(".") if node.module else ()))
                for each in node.names:
                    name = () if each.name == "*" else (each.name,)
                    bound[each.asname or each.name].append((*module, *name))
        return dict(bound)

    def uses(self, definitions: Collection[str]) -> set[Dotted]:
        """The names with their attributes in the whole file, or in these and what they call."""
        if not definitions:
            return set(_chains(self._tree))
        found, seen, queue = set[Dotted](), {*definitions}, list(definitions)
        for name in queue:
            found.update(chains := list(_chains(self.definitions[name])))
            queue += (more := {each[0] for each in chains} & self.definitions.keys() - seen)
            seen |= more
        return found


def _chains(tree: ast.AST) -> Iterator[Dotted]:
    """A function's parameters count, since pytest passes it the fixtures of their names."""
    stack = [tree]
    while stack:
        node, attributes = stack.pop(), list[str]()
        while isinstance(node, ast.Attribute):
            attributes.insert(0, node.attr)
            node = node.value
        if isinstance(node, ast.Name):
            yield node.id, *attributes
        elif isinstance(node, ast.arg):
            yield (node.arg,)
        else:
            stack += ast.iter_child_nodes(node)


class Imports:
    def __init__(self, texts: Mapping[str, str], roots: Sequence[str]) -> None:
        """`texts` are the Python files by their paths, and `roots` the folders on Python's path."""
        self._texts, self._roots = texts, [PurePosixPath(each).parts for each in roots]
        self._folders = {folder.parts for each in texts for folder in PurePosixPath(each).parents}
        self._module = cache(lambda path: _Module(path, texts.get(path, "")))
        self.used_by = cache(self._used_by)
        self.distances = cache(self._distances)

    def defines(self, file: str) -> Collection[str]:
        return self._module(file).definitions

    def _used_by(self, file: str, definitions: frozenset[str] = frozenset()) -> frozenset[str]:
        """The files that define what it uses, or what some of its functions and classes use."""
        return frozenset(
            found
            for name in self._module(file).uses(definitions)
            for found in self._follow(file, name)
        )

    def _distances(self, files: frozenset[str]) -> Mapping[str, int]:
        """How many imports lie between these and each file that they reach."""
        found, queue = dict.fromkeys(files, 0), sorted(files)
        for file in queue:
            queue += (more := sorted(self.used_by(file) - found.keys()))
            found |= dict.fromkeys(more, found[file] + 1)
        return found

    def _follow(self, file: str, name: Dotted, seen: Collection[object] = ()) -> Iterator[str]:
        """Where a name that the file has imported is defined."""
        if (file, name[0]) in seen:
            return
        module, seen = self._module(file), [*seen, (file, name[0])]
        for target in module.imported.get(name[0], ()):
            for other, rest in self._located(module, (*target, *name[1:])):
                yield from (rest and list(self._follow(other, rest, seen))) or [other]
        for target in () if name[0] in module.imported else module.imported.get("*", ()):
            for other, rest in self._located(module, (*target, *name)):
                if not rest or rest[0] in self.defines(other):
                    yield other
                else:
                    yield from self._follow(other, rest, seen)

    def _located(self, importer: _Module, name: Dotted) -> Iterable[tuple[str, Dotted]]:
        """The module that a dotted name starts with, and the rest of the name."""
        roots = [*self._roots, importer.folder] if name[0] else [()]
        name = name if name[0] else name[1:]
        for root in roots:
            end = 0
            while end < len(name) and (*root, *name[: end + 1]) in self._folders:
                end += 1
            package = "/".join([*root, *name[:end], "__init__.py"])
            if (
                end < len(name)
                and (file := "/".join([*root, *name[: end + 1]]) + ".py") in self._texts
            ):
                return [(file, name[end + 1 :])]
            if end and package in self._texts:
                return [(package, name[end:])]
        return []

"""Which of a repository's files some Python code may run, guessed from the names that it uses.

A package's `__init__` imports nearly everything, and so may a module of wrappers. So this follows
names, from each function or class to those that it mentions, and not whole imports.
"""

import ast
import warnings
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from pathlib import PurePosixPath

Dotted = tuple[str, ...]
# A file, and a name that it defines at its top. With "" it stands for the whole file.
Definition = tuple[str, str]


class _Module:
    def __init__(self, path: str, text: str) -> None:
        self.folder = PurePosixPath(path).parent.parts
        try:
            with warnings.catch_warnings(action="ignore"):
                self.tree = ast.parse(text)
        except (SyntaxError, ValueError, RecursionError):
            self.tree = ast.Module([], [])
        self.definitions: dict[str, ast.AST] = {}
        for each in self.tree.body:
            if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                self.definitions[each.name] = each
            elif isinstance(each, ast.Assign):
                self.definitions |= {t.id: each for t in each.targets if isinstance(t, ast.Name)}

    @cached_property
    def imported(self) -> dict[str, list[Dotted]]:
        """What each name is bound to. A relative import starts with "", and then the folder."""
        bound = defaultdict(list)
        for node in ast.walk(self.tree):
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


def _names(tree: ast.AST) -> Iterator[Dotted]:
    """Each with its attributes. Parameters count, since they name pytest's fixtures."""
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
        self._uses, self.distances = cache(self._used_by), cache(self._distances)

    def defines(self, file: str) -> Collection[str]:
        return self._module(file).definitions

    def _distances(self, starts: frozenset[Definition]) -> Mapping[str, int]:
        """How many imports lie between these and each file that they reach."""
        found: dict[str, int] = {}
        seen, queue = set[Definition](), deque((each, 0) for each in starts)
        while queue:
            definition, steps = queue.popleft()
            if definition not in seen:
                seen.add(definition)
                found.setdefault(file := definition[0], steps)
                used = self._uses(definition)
                queue.extendleft((each, steps) for each in used if each[0] == file)
                queue.extend((each, steps + 1) for each in used if each[0] != file)
        return found

    def _used_by(self, definition: Definition) -> set[Definition]:
        file, name = definition
        module = self._module(file)
        names = {*_names(module.definitions.get(name, module.tree))}
        return {found for each in names for found in self._follow(file, each)}

    def _follow(
        self, file: str, name: Dotted, seen: Collection[Definition] = ()
    ) -> Iterator[Definition]:
        """Where a name that the file has is defined."""
        module, here = self._module(file), (file, name[0])
        if here in seen:
            return
        if name[0] in module.definitions:
            yield here
        for target in module.imported.get(name[0], ()):
            for other, rest in self._located(module, (*target, *name[1:])):
                yield from (rest and [*self._follow(other, rest, [*seen, here])]) or [(other, "")]
        is_bound = name[0] in module.imported or name[0] in module.definitions
        for target in () if is_bound else module.imported.get("*", ()):
            for other, rest in self._located(module, (*target, *name)):
                yield from self._follow(other, rest, [*seen, here]) if rest else [(other, "")]

    def _located(self, importer: _Module, name: Dotted) -> Iterable[tuple[str, Dotted]]:
        """The module that a dotted name starts with, and the rest of the name."""
        roots = [*self._roots, importer.folder] if name[0] else [()]
        name = name if name[0] else name[1:]
        for root in roots:
            end = 0
            while end < len(name) and (*root, *name[: end + 1]) in self._folders:
                end += 1
            file = "/".join([*root, *name[: end + 1]]) + ".py"
            if end < len(name) and file in self._texts:
                return [(file, name[end + 1 :])]
            if end and (package := "/".join([*root, *name[:end], "__init__.py"])) in self._texts:
                return [(package, name[end:])]
        return []

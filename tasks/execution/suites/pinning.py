"""Gives a commit the pinned benchmarks, and never any pinned code of its library.

Pinned code is the same at every commit, so a slowdown in it would pass.
"""

import ast
import re
import shutil
from collections.abc import Iterator, Set
from functools import lru_cache
from pathlib import Path, PurePosixPath

from nightbench.tasks.execution.commit_files import CommitFiles
from nightbench.tasks.execution.layout import layout

# A string that may be given to importlib, or begin the name that is.
MODULE_NAME = re.compile(r"\.*\w+(\.\w+)+\.?|\.+\w+\.?|\w+\.")


def pin(source: Path, tree: Path, path: PurePosixPath, library: Set[PurePosixPath]) -> None:
    """Put `source` at `path` in the tree. The commit keeps its own version of each library file."""
    target = tree / path
    if source.is_dir() and target.is_dir() and not target.is_symlink():
        # What the build has put among the benchmarks stays, but the commit's own versions go.
        for file in target.rglob("*.py"):
            if path / file.relative_to(target) not in library:
                file.unlink()
    elif target.is_dir() and not target.is_symlink():
        shutil.rmtree(target)
    elif path not in library:
        target.unlink(missing_ok=True)
    for file in filter(Path.is_file, source.rglob("*") if source.is_dir() else [source]):
        name = path / file.relative_to(source)
        # A commit that has moved a module must not be measured with the pinned one in its place.
        only_starts_it = name == path or name.name == "__init__.py"
        if name not in library or (only_starts_it and not (tree / name).exists()):
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            (tree / name).unlink(missing_ok=True)  # It may be a link into the cached build.
            shutil.copy(file, tree / name)


@lru_cache(maxsize=64)
def library_files(commit: CommitFiles, path: PurePosixPath) -> frozenset[PurePosixPath]:
    """The files at or below `path` that lie in the library, or that the library imports."""
    is_benchmark = layout(commit).is_benchmark
    below = [file for file in commit.files if file.is_relative_to(path)]
    is_within = _is_in_the_library(commit, path)
    found = {file for file in below if is_within and not is_benchmark(file)}
    # Code that imports from there has to spell its name: in an import, a string or a list of names.
    stem = re.escape(path.stem)
    spelled = rf"""(from|import)\b.*\b{stem}\b|["'./]{stem}["'./]|^[ _,[:alnum:]]*\b{stem}\b"""
    naming = commit.matching(spelled + r"( as \w+)?([,)]|$)", "*.py", ":!setup.py")
    waiting = [file for file in naming if not (is_benchmark(file) or file.is_relative_to(path))]
    waiting += [file for file in found if file.suffix == ".py"]
    modules = {_module(file): file for file in below if file.suffix == ".py"}
    while waiting:
        importer = waiting.pop()
        text = commit.text(importer)
        # Only these can reach a file by a name that lacks the name of the pinned folder.
        is_near = importer.is_relative_to(path) or "sys.path" in text
        for name in set(_imported(importer, text)):
            if is_near or path.stem in name.split("."):
                new = {file for module, file in modules.items() if _loads(name, module)} - found
                found |= new
                waiting += new
    return frozenset(found | _data_of(found, below, commit))


def _is_in_the_library(commit: CommitFiles, path: PurePosixPath) -> bool:
    """Whether it is within a package, which may be a namespace package with no __init__.py."""
    roots = layout(commit).source_roots
    root = next((folder for folder in path.parents if folder in roots), path)
    above = [folder for folder in path.parents if len(folder.parts) > len(root.parts)]
    if not above:
        return False
    imported = rf"(from|import) +{re.escape(above[-1].name)}\b"
    return not commit.packages.isdisjoint(above) or bool(commit.matching(imported, str(path)))


def _module(file: PurePosixPath) -> str:
    return ".".join((file.parent if file.name == "__init__.py" else file.with_suffix("")).parts)


def _loads(name: str, module: str) -> bool:
    """`module` is named from the root of the repository, and `name` from any folder.

    A name that ends with a dot stands for every module that it begins.
    """
    return f".{name}" in f".{module}" if name.endswith(".") else f".{module}".endswith(f".{name}")


def _imported(file: PurePosixPath, text: str) -> Iterator[str]:
    """The modules that a file may import, with the packages that hold them."""
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError):  # It may be written for a later Python than this one.
        names = re.findall(r"[\w.]+", " ".join(re.findall(r".*\bimport\b.*", text)))
        names += [f"{name}." for name in names]
    else:
        names = [name for node in nodes for name in _names(node)]
    for name in names:
        level = len(name) - len(name.lstrip("."))
        parts = [*(file.parts[:-level] if level else ()), *name.lstrip(".").split(".")]
        yield from (".".join(parts[: end + 1]) for end in range(len(parts)))


def _names(node: ast.AST) -> list[str]:
    match node:
        case ast.Import():
            return [each.name for each in node.names]
        case ast.ImportFrom():
            start = "." * node.level + (f"{node.module}." if node.module else "")
            return [start + each.name for each in node.names]
        case ast.Constant(str(value)) if MODULE_NAME.fullmatch(value):
            return [value]
    return []


def _data_of(
    used: Set[PurePosixPath], below: list[PurePosixPath], commit: CommitFiles
) -> set[PurePosixPath]:
    """The other files beside the library's modules, such as kernels that they compile."""
    code = (f for f in used if f.suffix == ".py" and (f.stem != "__init__" or commit.text(f)))
    folders = {file.parent for file in code}
    return {f for f in below if f.suffix != ".py" and not folders.isdisjoint(f.parents)}

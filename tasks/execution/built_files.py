"""Puts a built package over its source, so that every way to import it finds the built one.

pytest, asv and many scripts put the source's folder first on sys.path, whatever PYTHONPATH says.
"""

import shutil
from collections import Counter
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from nightbench.tasks.execution.commit_files import CommitFiles
from nightbench.tasks.execution.layout import layout


def source_root(built: Iterable[Path], commit: CommitFiles) -> PurePosixPath | None:
    """The commit's folder that has most of the files of these top-level packages and modules."""
    names = {
        file.relative_to(top.parent).parts
        for top in built
        for file in (top.rglob("*.py") if top.is_dir() else [top])
    }
    counts = Counter(
        PurePosixPath(*file.parts[:depth])
        for file in commit.files
        for depth in range(len(file.parts))
        if file.parts[depth:] in names
    )
    usual = layout(commit).source_roots
    roots = [
        root
        for root in counts
        if root in usual or not (root in commit.packages or layout(commit).is_benchmark(root))
    ]
    return max(roots, key=lambda root: (counts[root], root in usual), default=None)


def put_over(built: Path, folder: Path, tree: Path) -> None:
    """Copy a file or folder into `folder`, but through no link that leads out of `tree`."""
    if built.is_dir() and not built.is_symlink():
        for each in built.iterdir():
            put_over(each, folder / built.name, tree)
        return
    target = folder / built.name
    is_blocked = target.is_dir() or any(each.is_file() for each in target.parents)
    is_there = target.resolve() == built.resolve()
    if folder.resolve().is_relative_to(tree.resolve()) and not (is_blocked or is_there):
        folder.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        shutil.copy2(built, target, follow_symlinks=False)

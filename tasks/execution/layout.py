"""Where a commit keeps its library and its benchmarks, and what its build files declare."""

import re
from collections.abc import Mapping, Set
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePosixPath

from nightbench.tasks.execution.commit_files import CommitFiles

ROOT = PurePosixPath(".")
PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
SOURCE_FOLDERS = ("src", "python", "lib")
# These words mean benchmarks or tests wherever they stand.
BENCHMARK_WORD = re.compile(r"(micro)?bench(es|marks?|marking)?|(unit|conf)?tests?|asv")
# These do only outside the library, which may well have a subpackage `perf` or `scripts`.
FOLDER_WORD = re.compile(r"perf(ormance)?|speed|scripts?|examples?|tutorials?|testing|docs?")
PROJECT_NAME = re.compile(
    r"""(?:^\[(?:project|tool\.poetry|metadata)\]\s*$(?:\n(?!\[).*)*?\n|\bsetup\(\s*)"""
    r"""name\s*=\s*(?:["']([\w.-]+)["']|([\w.-]+)$)""",
    re.MULTILINE,
)
PROJECT_VERSION = re.compile(r"""(?:^|[,(])\s*version\s*=\s*["']?(\d[\w.+!-]*)""", re.MULTILINE)
# That of a project which works its version out as it is built.
UNKNOWN_VERSION = "0+unknown"
# As setuptools and torch, maturin, CMake and Meson name an extension module.
EXTENSION_NAME = re.compile(
    r"""(?:Extension\(\s*(?:name\s*=\s*)?["']|module-name\s*=\s*["']|extension_module\(\s*'"""
    r"""|(?:pybind11|nanobind)_add_module\(\s*|[Pp]ython3?_add_library\(\s*)([\w.]+)"""
)


def words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def is_benchmark_folder(name: str) -> bool:
    """By whole words: `perf_tests` is one, and `performer` is not."""
    return any(BENCHMARK_WORD.fullmatch(w) or FOLDER_WORD.fullmatch(w) for w in words(name))


@dataclass(frozen=True)
class Layout:
    # The folders that hold a pyproject.toml or the like, outermost first.
    projects: tuple[PurePosixPath, ...]
    # Their versions, by their names spelled as modules.
    versions: Mapping[str, str]
    # The folders that by convention hold packages, such as src or a project's own folder.
    source_roots: tuple[PurePosixPath, ...]
    # The last part of the name of each extension module that the projects build.
    extensions: frozenset[str]

    @property
    def names(self) -> Set[str]:
        return self.versions.keys()

    def is_benchmark(self, path: PurePosixPath) -> bool:
        """Whether its name, or that of a folder above it, sets it apart from the library."""
        parts = [part for part in path.parts if part.lower() not in self.names]
        if any(BENCHMARK_WORD.fullmatch(word) for part in parts for word in words(part)):
            return True
        root = next(folder for folder in (path, *path.parents) if folder in self.source_roots)
        return any(
            top in parts and is_benchmark_folder(top) for top in path.parts[len(root.parts) :][:1]
        )


@lru_cache(maxsize=16)
def layout(commit: CommitFiles) -> Layout:
    def is_apart(folder: PurePosixPath) -> bool:
        in_a_package = not commit.packages.isdisjoint({folder, *folder.parents} - {ROOT})
        return in_a_package or any(map(is_benchmark_folder, folder.parts))

    described = [f for f in commit.files if f.name in PROJECT_FILES and not is_apart(f.parent)]
    projects = sorted({file.parent for file in described}, key=lambda p: (len(p.parts), p))
    bases = dict.fromkeys([ROOT, *projects])
    roots = dict.fromkeys(base / name for base in bases for name in (".", *SOURCE_FOLDERS))
    versions = {
        re.sub(r"[-.]", "_", n[1] or n[2]).lower(): v[1] if v else UNKNOWN_VERSION
        for text in map(commit.text, described)
        for n, v in [(PROJECT_NAME.search(text), PROJECT_VERSION.search(text))]
        if n
    }
    build_files = ("*setup.py", "*pyproject.toml", "*CMakeLists.txt", "*meson.build")
    declaring = (
        commit.matching(
            r"Extension\(|module-name|extension_module|_add_(module|library)", *build_files
        )
        if projects
        else []
    )
    return Layout(
        projects=tuple(projects),
        versions=versions,
        source_roots=tuple(root for root in roots if not is_apart(root)),
        extensions=frozenset(
            name.rpartition(".")[2]
            for file in declaring
            if not any(map(is_benchmark_folder, file.parent.parts))
            for name in EXTENSION_NAME.findall(commit.text(file))
        ),
    )

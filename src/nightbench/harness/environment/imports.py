"""The files that a suite imported from outside the measured commit and the installed packages."""

import hashlib
import os
import site
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path

import nightbench
from nightbench.harness.environment.import_record import top_level_modules
from nightbench.harness.environment.packages import as_imported
from nightbench.records.job import COMPILE_CACHES, TREE_VARIABLE
from nightbench.records.packages import PACKAGE
from nightbench.records.runs import SUITE_FILE

# Modules that nightbench and the frameworks generate, in caches and temporary folders.
GENERATED = (
    "sitecustomize", "torch.", "_remote_module", "__triton_launcher", "cuda_utils", "async_compile",
)  # fmt: skip


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


class OutsideImports:
    """The cases' own folder is left out: the pipeline records every file in it.

    So are caches and the folders in `ours`, since what they hold is made from other files.
    """

    def __init__(self, cases: Path, *ours: str, known: Mapping[str, str] | None = None) -> None:
        """`known` are the versions of packages that the run has recorded already."""
        trees = [value for name, value in os.environ.items() if name.startswith(TREE_VARIABLE)]
        roots = [*trees, sysconfig.get_path("stdlib"), *site.getsitepackages()]
        roots += [site.getusersitepackages(), str(Path(nightbench.__file__).parent)]
        # As `pip install --target` and layered environments make. Their versions are recorded.
        roots += [each for each in sys.path if each and any(Path(each).glob("*.dist-info"))]
        roots += [str(cases if cases.is_dir() else cases.parent)]
        roots += [*ours, *filter(None, map(os.environ.get, COMPILE_CACHES))]
        roots += [os.environ.get("XDG_CACHE_HOME") or os.path.expandvars("$HOME/.cache")]
        self._inside = tuple(f"{form}/" for root in roots for form in (root, Path(root).resolve()))
        self._seen: set[str] = set()
        self._versions = known or {}

    def new_files(self) -> dict[str, str]:
        """What has been imported since the last call, keyed for a run's environment."""
        modules = {
            name: each for name, each in sys.modules.copy().items() if name not in self._seen
        }
        self._seen.update(modules)
        found = self._new_versions() if any("." not in name for name in modules) else {}
        for name, module in modules.items():
            # From its dictionary, since asking a lazy module for an attribute would import it.
            file = getattr(module, "__dict__", {}).get("__file__")
            if not isinstance(file, str) or file.startswith(self._inside):
                continue
            if not name.startswith(GENERATED) and Path(file).is_file():
                found[f"{SUITE_FILE}{file}"] = file_digest(Path(file))
        return found

    def _new_versions(self) -> dict[str, str]:
        """The suite may have changed the path, or run another Python than its supervisor."""
        known, self._versions = self._versions, as_imported(sys.path, top_level_modules())
        return {f"{PACKAGE}{k}": v for k, v in self._versions.items() - known.items()}


def imports_commit(benchmarks: Path) -> bool:
    """Whether any module so far comes from a measured tree, and is none of the benchmarks."""
    trees = tuple(f"{v}/" for name, v in os.environ.items() if name.startswith(TREE_VARIABLE))
    files = (getattr(each, "__dict__", {}).get("__file__") for each in sys.modules.copy().values())
    paths = (Path(os.path.normpath(f)) for f in files if isinstance(f, str) and f.startswith(trees))
    return any(
        not (path.is_relative_to(benchmarks) or path.name == "conftest.py")
        # The packages that hold the benchmarks are imported whatever those measure.
        and not (path.name == "__init__.py" and not path.stat().st_size)
        for path in paths
    )

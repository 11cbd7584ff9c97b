"""Starts pytest in this process, with every test in its turn and to the suite's end."""

from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pytest

# Other plugins would run the tests side by side, or only some of them.
IN_TURN = {"numprocesses": 0, "dist": "no", "maxfail": 0, "lf": False, "stepwise": False}
# The files that can hold pytest's settings, and what shows that they do.
SETTINGS = {
    **dict.fromkeys(("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"), b""),
    **{"pyproject.toml": b"[tool.pytest", "tox.ini": b"[pytest]", "setup.cfg": b"[tool:pytest]"},
}


class _Overrides:
    def __init__(self, options: Mapping[str, object]) -> None:
        self._options = options

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config
    ) -> Generator[None, None, None]:
        if hasattr(early_config.known_args_namespace, "no_cov"):
            early_config.known_args_namespace.cov_source = []
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, Any]:
        vars(config.option).update(self._options)
        return (yield)


def run(
    path: Path | None,
    arguments: Sequence[str],
    plugins: Sequence[object],
    overrides: Mapping[str, object],
) -> int:
    """From the root of the measured commit. `overrides` are values of options, by their `dest`."""
    _keep_settings_within(Path.cwd(), path or Path.cwd())
    options = ["-pno:randomly", "--continue-on-collection-errors"]
    # pytest warns that it cannot rewrite the installed plugins, which are imported by now.
    options += ["-Wignore::pytest.PytestAssertRewriteWarning"]
    options += ["--tb=short", "--no-header", *([str(path)] if path else [])]
    return pytest.main([*options, *arguments], [*plugins, _Overrides({**IN_TURN, **overrides})])


def _keep_settings_within(tree: Path, path: Path) -> None:
    """Where a commit has no settings, pytest would take those of a folder above its copy.

    That folder's conftest.py would then run, and the tests' names would start there.
    """
    folders = [each for each in (path, *path.parents) if each.is_relative_to(tree)]
    files = ((each / name, mark) for each in folders for name, mark in SETTINGS.items())
    if not any(file.is_file() and mark in file.read_bytes() for file, mark in files):
        roots = (
            f for name in ("pyproject.toml", "setup.py") for f in folders if (f / name).exists()
        )
        (next(roots, tree) / "pytest.ini").write_text("[pytest]\n")

"""Calls a PEP 517 hook of the project in the current folder, and writes its answer as JSON.

python -P build_backend.py ANSWER.json HOOK [ARGUMENT]
"""

import json
import sys
import tomllib
from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import Any

DEFAULTS = {"requires": ["setuptools>=40.8.0"], "build-backend": "setuptools.build_meta:__legacy__"}


def build_system(project: Path) -> dict[str, Any]:
    file = project / "pyproject.toml"
    given = tomllib.loads(file.read_text(encoding="utf-8")) if file.exists() else {}
    return DEFAULTS | dict(given.get("build-system", {}))


def call(hook: str, *arguments: str) -> object:
    system = build_system(Path.cwd())
    sys.path[:0] = [str(Path(each).resolve()) for each in system.get("backend-path", ())]
    module, _, attributes = system["build-backend"].partition(":")
    backend = reduce(getattr, filter(None, attributes.split(".")), import_module(module))
    if hook.startswith("get_requires") and not hasattr(backend, hook):
        return []
    return getattr(backend, hook)(*arguments)


if __name__ == "__main__":
    answer, *request = sys.argv[1:]
    Path(answer).write_text(json.dumps(call(*request)))

"""Calls a PEP 517 hook of the project in the current folder, and writes its answer as JSON.

python -P build_backend.py TOOLS ANSWER.json HOOK [ARGUMENT]

TOOLS is a folder of build requirements, which goes ahead of this Python's own packages.
"""

import json
import os
import site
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


def call(tools: str, hook: str, *arguments: str) -> object:
    system = build_system(Path.cwd())
    for variable, first in (("PATH", f"{tools}/bin"), ("PYTHONPATH", tools)):
        os.environ[variable] = os.pathsep.join(filter(None, [first, os.environ.get(variable)]))
    sys.path[:0] = [*(str(Path(each).resolve()) for each in system.get("backend-path", ())), tools]
    site.addsitedir(tools)
    module, _, attributes = system["build-backend"].partition(":")
    backend = reduce(getattr, filter(None, attributes.split(".")), import_module(module))
    if hook.startswith("get_requires") and not hasattr(backend, hook):
        return []
    return getattr(backend, hook)(*arguments)


if __name__ == "__main__":
    tools, answer, *request = sys.argv[1:]
    Path(answer).write_text(json.dumps(call(tools, *request)))

"""Commands for setting a project up."""

import re
from pathlib import Path
from typing import Annotated

import typer

from nightbench.cli.options import DEFAULT_CONFIG, ConfigOption
from nightbench.records import NightbenchError


def template(name: str, /, **values: object) -> str:
    import json

    from jinja2 import Environment, PackageLoader, StrictUndefined

    templates = Environment(
        loader=PackageLoader("nightbench.cli"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["toml"] = lambda text: json.dumps(text, ensure_ascii=False)
    return templates.get_template(f"{name}.jinja").render(values)


def init(
    repository: Annotated[
        str | None,
        typer.Option("--repo", metavar="URL", help="Default: the repository you are in, if any."),
    ] = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Write a starter config and suite that run as they are."""
    import os
    from importlib.util import find_spec

    from nightbench.harness.machine import gpu_present
    from nightbench.tasks.checkout import GitError, git

    folder = config.parent.resolve()
    cases = config.with_name("nightbench_cases.py")
    for path in (config, cases):
        if path.exists():
            raise NightbenchError(f"{path} already exists, and is left as it is")
    folder.mkdir(parents=True, exist_ok=True)
    name, ref = repository or folder.name, "HEAD"
    if repository is None:
        try:
            ref = git(folder, "rev-parse", "--abbrev-ref", "HEAD")
            name = git(folder, "rev-parse", "--show-toplevel")
            repository = os.path.relpath(name, folder)
        except GitError:
            pass  # with no repository, nights still track the installed libraries
    elif Path(repository).exists():
        name = str(Path(repository).resolve())
        repository = os.path.relpath(name, folder)
    project = re.sub(r"[^A-Za-z0-9_]+", "-", Path(name).name.removesuffix(".git")).strip("-_")
    backend = "pytorch" if find_spec("torch") else "numpy"
    values = {
        "project": project[:64] or "project",
        "url": repository,
        "ref": ref,
        "backend": backend,
        "on_gpu": backend == "pytorch" and gpu_present(),
    }
    config.write_text(template("nightbench.toml", **values), encoding="utf-8")
    cases.write_text(template("nightbench_cases.py", **values), encoding="utf-8")
    print(f"Wrote {config} and {cases}. Next: nightbench run")

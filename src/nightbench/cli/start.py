"""Commands for setting a project up."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nightbench.cli.options import DEFAULT_CONFIG
from nightbench.records import NightbenchError

if TYPE_CHECKING:
    from collections.abc import Collection

    from nightbench.deploy.discovery import Survey

# With the report that follows, that is within ten minutes.
FIRST_VERDICT_S = 540
BACKENDS = {"torch": "pytorch", "jax": "jax-jit", "numpy": "numpy"}


def template(name: str, /, **values: object) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    templates = Environment(
        loader=PackageLoader("nightbench.cli"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["toml"] = _toml
    return templates.get_template(f"{name}.jinja").render(values)


def _toml(value: object) -> str:
    import json

    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {_toml(each)}' for key, each in value.items())} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=False)


def init(
    repository: Annotated[
        str | None,
        typer.Option("--repo", metavar="URL", help="Default: the repository you are in, if any."),
    ] = None,
    config: Annotated[
        Path, typer.Option(envvar="NIGHTBENCH_CONFIG", metavar="FILE", help="Where to write it.")
    ] = DEFAULT_CONFIG,
) -> None:
    """Write a config for a repository's benchmarks and tests, or else for a starter suite."""
    import os

    from nightbench.deploy.project_python import project_python
    from nightbench.harness.devices import gpu_present
    from nightbench.tasks.execution.git import GitError, git

    folder = config.parent.resolve()
    cases = config.with_name("nightbench_cases.py")
    if config.exists():
        raise NightbenchError(f"{config} already exists, and is left as it is")
    folder.mkdir(parents=True, exist_ok=True)
    name, ref = repository or folder.name, "HEAD"
    if repository is None:
        try:
            ref = git(folder, "branch", "--show-current") or ref
            name = git(folder, "rev-parse", "--show-toplevel")
            repository = os.path.relpath(name, folder)
        except GitError:
            pass  # with no repository, nights still track the installed libraries
    elif Path(repository).exists():
        name = str(Path(repository).resolve())
        repository = os.path.relpath(name, folder)
    project = re.sub(r"[^A-Za-z0-9_]+", "-", Path(name).name.removesuffix(".git")).strip("-_")
    python = project_python(*([folder / repository] if repository else []), folder)
    packages, has_gpu = _packages_of(python), gpu_present()
    python = Path(os.path.normpath(python))
    shown = python.relative_to(folder) if python.is_relative_to(folder) else python
    survey = _survey(folder, repository, has_gpu)
    wanted = ("jax", "torch") if survey.uses_jax else ("torch", "jax")
    backend = BACKENDS[next((each for each in wanted if each in packages), "numpy")]
    ready = [each for each in survey.suites if not each.lacks]
    values = {
        "project": project[:64] or "project",
        "url": repository,
        "ref": ref,
        "python": str(shown),
        "survey": survey,
        "starter": not ready,
        "backend": backend,
        "on_gpu": (survey.uses_gpu if ready else backend != "numpy") and has_gpu,
    }
    config.write_text(template("nightbench.toml", **values), encoding="utf-8")
    measuring = f"It measures with {shown}."
    if left_out := sum(map(len, survey.left_out.values())) + len(survey.suites) - len(ready):
        measuring += f"\nIts comments name the scripts that are left out ({left_out}), and say why."
    following = ("backfill HEAD~10..HEAD" if repository else "run") + f" --budget {FIRST_VERDICT_S}"
    if ready:
        print(f"Wrote {config}, with these suites: {', '.join(each.name for each in ready)}.")
        print(measuring)
        print(f"For a first verdict: nightbench {following}")
        return
    if not (kept := cases.exists()):
        cases.write_text(template("nightbench_cases.py", **values), encoding="utf-8")
    print(f"Wrote {config}" + (f", and kept {cases}." if kept else f" and {cases}."))
    print(measuring)
    print(f"Make the cases call your library, and then: nightbench {following}")


def _packages_of(python: Path) -> "Collection[str]":
    """One that is too old is refused here, before a config names it."""
    import tempfile

    from nightbench.tasks.commands.standalone import environment_of

    try:
        with tempfile.TemporaryDirectory() as cache:
            return environment_of(str(python), Path(cache)).at({}).inventory.versions
    except NightbenchError as error:
        raise NightbenchError(f"{error}. Activate another environment, and try again.") from None


def _survey(folder: Path, repository: str | None, has_gpu: bool) -> "Survey":
    import logging
    import tempfile

    from nightbench.deploy.discovery import Survey, survey
    from nightbench.tasks.execution.git import GitError, expand_url, git

    try:
        if repository is None:
            return Survey()
        if (folder / repository).exists():
            return survey(folder / repository, has_gpu)
        url, login = expand_url(repository)
        with tempfile.TemporaryDirectory() as clone:
            git(folder, "clone", "--bare", "--depth=1", "--", url, clone, login=login)
            return survey(Path(clone), has_gpu)
    except GitError as error:
        logging.getLogger(__name__).warning("No benchmarks were looked for: %s", error)
        return Survey()

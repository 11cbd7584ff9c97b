"""Loads a job's cases. This runs the user's code, so only a child process may call it."""

import importlib.util
import sys
import traceback
from pathlib import Path

from nightbench.harness.cases.case import DEFINED, Case, Definition
from nightbench.harness.cases.version import source_version
from nightbench.harness.failures import summary
from nightbench.records import NightbenchError
from nightbench.records.job import BUILT_IN_NN, Job


def load(job: Job) -> dict[str, Case]:
    source = job.source
    if source == BUILT_IN_NN:
        from nightbench.harness.cases import nn

        return {case.name: case for case in nn.cases(job.dtypes, bool(job.backends))}

    cases: dict[str, Case] = {}
    places: dict[str, str] = {}
    for definition in _definitions(Path(source).resolve()):
        place = f"{definition.file.name}:{definition.line}"
        version = definition.version or source_version(definition.file, definition.line)
        for case in definition.cases(version):
            if case.name in cases:
                raise NightbenchError(
                    f"duplicate case name {case.name!r}, at {places[case.name]} and {place}"
                )
            cases[case.name], places[case.name] = case, place
    if not cases:
        raise NightbenchError(f"no case is defined in {source}: mark a function with @case(...)")
    return cases


def _definitions(source: Path) -> list[Definition]:
    if not source.exists():
        raise NightbenchError(f"the suite's source {source} does not exist")
    folder = source if source.is_dir() else source.parent
    files = sorted(source.glob("[!_.]*.py")) if source.is_dir() else [source]
    # Last, so that nothing beside the cases can shadow the commit being measured.
    sys.path.append(str(folder))
    definitions = []
    for file in files:
        DEFINED.clear()
        _import(file)
        # A file that imports its neighbour must not define the neighbour's cases again.
        definitions += [d for d in DEFINED if d.file == file or d.file not in files]
    return definitions


def _import(file: Path) -> None:
    # The prefix lets the cases of `mylib` live in a file called mylib.py.
    spec = importlib.util.spec_from_file_location(f"nightbench_cases_{file.stem}", file)
    if spec is None:
        raise NightbenchError(f"the suite's source {file} is not a Python file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        # Not the spec's loader, which would leave bytecode in the user's folder.
        exec(compile(file.read_bytes(), str(file), "exec"), module.__dict__)
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(file)]
        place = f"{file}, line {lines[-1]}" if lines else file
        raise NightbenchError(f"cannot import {place}: {summary(error)}") from error

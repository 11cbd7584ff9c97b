"""Whether a suite failed only because this machine lacks something, and so may be set aside."""

import re

from nightbench.records.plans import Work
from nightbench.tasks.execution.suites.context import SuiteRun

# How a suite says that the machine lacks a package, or the GPU that it is written for.
LACKS = re.compile(
    r"No module named '([\w.]+)'|(no NVIDIA driver|not compiled with CUDA|No CUDA GPUs are"
    r"|active drivers|(?:CUDA|GPU)[\w ]* not available|(?:requires|needs) [\w ]*(?:CUDA|GPU))",
    re.IGNORECASE,
)


def lack_of(run: SuiteRun, work: Work, failure: str) -> str:
    """Such as "the package peft", or "" if the failure may be a commit's."""
    if not (work.may_be_set_aside and (found := LACKS.search(failure.partition("\n")[0]))):
        return ""
    if not (package := found[1]):
        return "a GPU" if run.worker.device == "cpu" else ""
    importing = rf"^\s*(import|from) {re.escape(package)}\b"
    for commit in (run.files(name, sha) for name, sha in run.built.pins.items()):
        modules = (file for file in commit.files if file.suffix == ".py")
        is_own = any(package in (*file.parent.parts, file.stem) for file in modules)
        if is_own or {*map(str, commit.matching(importing, "*.py"))} & {*work.touched_by}:
            return ""
    return "" if "." in package else f"the package {package}"

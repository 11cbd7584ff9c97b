"""Running the harness with no repository and no history, in whichever Python has the frameworks."""

import json
import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from nightbench.config import Config
from nightbench.home import Home
from nightbench.records import NightbenchError
from nightbench.records.environments import DEFAULT
from nightbench.records.job import REFUSED, Job
from nightbench.tasks.execution.packages.environment import Environment
from nightbench.tasks.execution.process import ending, supervised


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "nightbench")


def environment_of(python: str, cache: Path, config: Config | None = None) -> Environment:
    """On the host, with the `config`'s sources of packages."""
    least = {"project": "any", "suites": {"nn": {"kind": "nn"}}, "workers": {"any": {}}}
    config = config or Config.model_validate(least)
    runtime = config.runtime.model_copy(update={"kind": "host", "python": python})
    return Environment(config.model_copy(update={"runtime": runtime}), Home(cache), DEFAULT)


def run_harness(
    environment: Environment,
    needs: Sequence[str],
    job: Job,
    out: Path,
    variables: Mapping[str, str],
) -> None:
    """Write the job's records to `out`. What the cases print goes to stderr."""
    runtime, layers = environment.runtime, environment.for_device({}, needs, job.device).layers
    path = [runtime.harness_path, *filter(None, [variables.get("PYTHONPATH")]), *layers]
    programs = [
        *(each / "bin" for each in layers),
        Path(runtime.python).parent,
        *os.get_exec_path(),
    ]
    env = {"PYTHONPATH": path, "PATH": programs}
    with tempfile.TemporaryDirectory() as scratch:
        job_file, refusal = Path(scratch, "job.json"), Path(scratch, "refusal")
        job_file.write_text(json.dumps(asdict(job)))
        with supervised(
            [runtime.python, "-P", "-m", "nightbench.harness", job_file, out, refusal],
            env={**variables, **{k: os.pathsep.join(map(str, v)) for k, v in env.items()}},
            stdin=subprocess.DEVNULL,
            stdout=2,
        ) as process:
            status = process.wait()
        if status == REFUSED and refusal.exists():
            raise NightbenchError(refusal.read_text(encoding="utf-8"))
    if status:
        raise NightbenchError(f"the harness {ending(status, 0)}")

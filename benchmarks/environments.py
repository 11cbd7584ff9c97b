"""What it costs to measure with other packages: python benchmarks/environments.py REQUIREMENT...

It times a layer beside this Python, against a new environment with the same packages from uv.
Both start with the wheels in uv's cache, and both compile them to bytecode.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from uv import find_uv_bin

from nightbench.config import Config
from nightbench.home import Home
from nightbench.tasks.execution.packages.environment import Environment


def layer(home: Path, requirements: list[str]) -> float:
    tables = {"suites": {"nn": {"kind": "nn"}}, "workers": {"cpu": {"device": "cpu"}}}
    given = {"project": "any", "environments": {"other": {"pip": requirements}}, **tables}
    started = time.perf_counter()
    Environment(Config.model_validate(given), Home(home), "other").at({})
    return time.perf_counter() - started


def new_environment(folder: Path, requirements: list[str]) -> float:
    uv, started = find_uv_bin(), time.perf_counter()
    subprocess.run([uv, "venv", "--quiet", f"--python={sys.executable}", folder], check=True)
    install = [uv, "pip", "install", "--quiet", "--compile-bytecode", f"--python={folder}"]
    subprocess.run([*install, *requirements], check=True, cwd=folder)
    return time.perf_counter() - started


def main(requirements: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        new_environment(Path(scratch, "downloads"), requirements)
        print(f"A new environment: {new_environment(Path(scratch, 'new'), requirements):.2f} s")
        for name in ("The first layer", "The same again"):
            print(f"{name}: {layer(Path(scratch, 'home'), requirements):.2f} s")
        print(f"No layer: {layer(Path(scratch, 'home'), []):.2f} s")


if __name__ == "__main__":
    main(sys.argv[1:])

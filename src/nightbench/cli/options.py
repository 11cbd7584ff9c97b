"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

FINDINGS = 1

DEFAULT_HOME = Path(".nightbench")
DEFAULT_CONFIG = Path("nightbench.toml")


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


class DeviceChoice(StrEnum):
    CPU = "cpu"
    CUDA = "cuda"


HomeOption = Annotated[
    Path, typer.Option(envvar="NIGHTBENCH_HOME", metavar="DIR", help="Where the history is kept.")
]
ConfigOption = Annotated[
    Path, typer.Option(envvar="NIGHTBENCH_CONFIG", metavar="FILE", help="The config file.")
]
FormatOption = Annotated[
    Format, typer.Option("--format", case_sensitive=False, help="How to print the rows.")
]

"""Other tools' result files. Each format is one module that fits `Format`."""

from importlib import import_module
from typing import Protocol, cast

from nightbench.warehouse.batch import Batch
from nightbench.warehouse.importers.source import MAX_FILE_BYTES, Source

# In the order in which they are asked.
MODULES = (
    "native",
    "github_action",
    "google_benchmark",
    "nvbench",
    "pytest_benchmark",
    "asv",
    "kernelbench",
    "kernelbench_page",
    "tenferro_run",
    "tenferro_report",
    "table",
)


class Format(Protocol):
    NAME: str

    def recognises(self, source: Source) -> bool:
        """Judged by `source.head`, so that a file that is cut short is still known."""

    def read(self, source: Source) -> Batch:
        """All of the file, or BadFile. What the file does not say stays unknown.

        A file that only describes others, and that they open as their companion, gives no runs.
        """


def formats() -> list[Format]:
    return [cast(Format, import_module(f"{__name__}.{name}")) for name in MODULES]


def recognise(source: Source) -> Format | None:
    source.limit(MAX_FILE_BYTES)
    return next((each for each in formats() if each.recognises(source)), None)

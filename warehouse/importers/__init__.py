"""Readers of result files. Each format is one module that implements `Format`."""

from importlib import import_module
from typing import Protocol, cast

import pyarrow as pa

from nightbench.warehouse.batch import Batch
from nightbench.warehouse.parsing.source import HOW_TO_MAP, MAX_FILE_BYTES, BadFile, Source

# The first of these that recognises a file reads it.
MODULES = (
    "native",
    "junit",
    "github_action",
    "google_benchmark",
    "nvbench",
    "pytest_benchmark",
    "asv",
    "kernelbench.evals",
    "kernelbench.page",
    "tenferro.run",
    "tenferro.cases",
    "tenferro.report",
    "tenferro.cpu",
    "pyperf",
    "hyperfine",
    "criterion",
    "bencher",
    "sglang",
    "llama_bench",
    "vllm",
    "triton",
    "table",
)


class Format(Protocol):
    NAME: str

    def recognises(self, source: Source) -> bool:
        """Decide from `source.head` and the path, so that a truncated file is recognised too."""

    def read(self, source: Source) -> Batch:
        """Read the whole file, or raise BadFile. What it does not state stays unknown.

        A metadata file, which others open with `source.companion`, gives an empty batch.
        """


def formats() -> list[Format]:
    return [cast(Format, import_module(f"{__name__}.{name}")) for name in MODULES]


def recognise(source: Source) -> Format | None:
    source.limit(MAX_FILE_BYTES)
    # Someone who names columns means a table, whatever else the file may look like.
    candidates = formats()[-1:] if source.options.columns else formats()
    return next((each for each in candidates if each.recognises(source)), None)


def read_file(source: Source) -> tuple[str, Batch] | None:
    """The format's name and the file's runs, or None if it is in no known format."""
    try:
        if (reader := recognise(source)) is None:
            return None
        batch = reader.read(source)
        batch.runs_table()  # so that a run which cannot be stored fails here, and not the load
        return reader.NAME, batch
    except OSError as error:
        raise source.bad(f"cannot be read: {error.strerror or error}") from None
    except (OverflowError, RecursionError, ValueError, pa.ArrowException) as error:
        raise source.bad(f"holds a value that cannot be stored: {error}") from None


def unknown_format(source: Source) -> BadFile:
    if not source.head.strip():
        return source.bad("is empty")
    known = ", ".join(dict.fromkeys(each.NAME for each in formats()))
    return source.bad(f"is in no known format, or is cut short. Known: {known}. {HOW_TO_MAP}")

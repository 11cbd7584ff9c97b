"""A file that is being imported, and the options of the import."""

import hashlib
import json
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

from pydantic import ValidationError

from nightbench.config import describe
from nightbench.home import adapter
from nightbench.records import NightbenchError
from nightbench.warehouse.parsing.json import parse_json

T = TypeVar("T")

# A table is read column by column. Anything else is parsed whole, at ten times its size in memory.
MAX_FILE_BYTES = 4 * 2**30
MAX_TEXT_BYTES = 256 * 2**20
HEAD_BYTES = 64 * 2**10
HOW_TO_MAP = (
    "For any table or JSON Lines file, name the columns, as in --column case=op,size"
    " --column value=time --unit ms. A CSV of Triton's perf_report needs only --unit."
)


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options of `nightbench import`. They supply what a file lacks or leaves ambiguous."""

    project: str | None = None
    suite: str | None = None
    device: str | None = None
    commit: str | None = None
    date: datetime | None = None
    backend: str | None = None
    level: int | None = None
    decimal: Literal["point", "comma"] | None = None
    day_first: bool | None = None
    # Units, cases or patterns of cases.
    bigger_is_better: tuple[str, ...] = ()
    smaller_is_better: tuple[str, ...] = ()
    merge: bool = False
    unit: str | None = None
    # For each column of a history, the columns of a table that hold it.
    columns: tuple[tuple[str, str], ...] = ()


class BadFile(NightbenchError):
    """A file that cannot be imported. `place` is where in it, such as "line 7"."""

    def __init__(self, path: Path, cause: str, place: str = "") -> None:
        super().__init__(": ".join(filter(None, [str(path), place, cause])))


class Source:
    """The file that an importer reads. Its methods raise BadFile for bad content."""

    def __init__(
        self,
        path: Path,
        options: Options,
        used: set[Path] | None = None,
        shown: Path | None = None,
    ) -> None:
        self.path = path
        self.shown = shown or path  # as the user named it
        self.options = options
        # This file, and those that were opened along with it. All are stored, for a rebuild.
        self.used = used if used is not None else set()
        self.used.add(path)
        # What the user should hear about how it was read.
        self.notes: list[str] = []

    def bad(self, cause: str, place: str = "") -> BadFile:
        return BadFile(self.shown, cause, place)

    def companion(self, path: Path) -> "Source | None":
        """Open a related file, in or below this one's grandparent folder. None if absent."""
        return Source(path, self.options, self.used) if path.is_file() else None

    def suite(self, usual: str) -> str:
        """The suite's name, for a format with its own default: `--suite`, or else `usual`."""
        return self.options.suite or usual

    def limit(self, size: int) -> None:
        if self.path.stat().st_size > size:
            raise self.bad(f"is larger than the limit of {size // 2**20:,} MiB: split it")

    @cached_property
    def digest(self) -> str:
        try:
            with self.path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            raise self.bad(f"cannot be read: {error.strerror or error}") from None

    @cached_property
    def head(self) -> str:
        """The start of the file, for recognising it."""
        with self.path.open("rb") as file:
            return file.read(HEAD_BYTES).decode("utf-8-sig", errors="replace")

    @cached_property
    def text(self) -> str:
        self.limit(MAX_TEXT_BYTES)
        try:
            return self.path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise self.bad("is not UTF-8: save it as UTF-8", f"byte {error.start}") from None

    def json(self, kind: type[T], text: str | None = None, line: int | None = None) -> T:
        """Parse the file, or `text` out of it, into a pydantic model or any other type."""
        try:
            content = parse_json(self.text if text is None else text)
        except json.JSONDecodeError as error:
            # JSONDecodeError has no code that tells a truncated string from other errors.
            cut = error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated")
            cause = "is cut short" if cut else f"is not JSON ({error.msg})"
            raise self.bad(cause, f"line {line or error.lineno}, column {error.colno}") from None
        except ValueError as error:
            raise self.bad(str(error), f"line {line}" if line else "") from None
        return self.validated(kind, content, f"line {line}" if line else "")

    def json_lines(self) -> list[dict[str, Any]]:
        lines = enumerate(self.text.split("\n"), 1)
        return [self.json(dict[str, Any], text, n) for n, text in lines if text.strip()]

    def validated(self, kind: type[T], content: Any, place: str = "") -> T:
        try:
            return cast(T, adapter(cast(Any, kind)).validate_python(content))
        except ValidationError as error:
            raise self.bad(describe(error.errors()[0]), place) from None

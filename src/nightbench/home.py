"""The home folder: its layout, its locks, and atomic writes into it."""

import functools
import json
import logging
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter

from nightbench.locks import Lock
from nightbench.records import FORMAT_VERSION, NightbenchError

log = logging.getLogger(__name__)

T = TypeVar("T")

USUAL_NAME = ".nightbench"


@dataclass(frozen=True)
class Home:
    root: Path

    def __post_init__(self) -> None:
        object.__setattr__(self, "root", self.root.expanduser().resolve())

    @property
    def warehouse(self) -> Path:
        return self.root / "history.duckdb"

    @property
    def converted(self) -> Path:
        """A warehouse of what format 1 stored, which each new warehouse starts from."""
        return self.state / "format-1.duckdb"

    @property
    def runs(self) -> Path:
        return self.root / "runs"

    @property
    def imports(self) -> Path:
        return self.root / "imports"

    @property
    def backups(self) -> Path:
        return self.root / "backups"

    @property
    def outbox(self) -> Path:
        return self.root / "outbox"

    @property
    def report(self) -> Path:
        return self.root / "report"

    @property
    def profiles(self) -> Path:
        """The traces of explanations, in a folder for each night and worker."""
        return self.root / "profiles"

    @property
    def state(self) -> Path:
        """Incidents, aliases and other state that cannot be derived from the runs."""
        return self.root / "state"

    @property
    def cache(self) -> Path:
        """Mirrors, work trees and builds."""
        return self.root / "cache"

    @property
    def airflow(self) -> Path:
        """AIRFLOW_HOME of the embedded Airflow."""
        return self.root / "airflow"

    def night(self, night_id: str) -> Path:
        return self.root / "nights" / night_id

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A temporary folder on the home folder's disk, so that its content can be published."""
        (drafts := self.cache / "drafts").mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=drafts) as scratch:
            yield Path(scratch)

    def lock(self, name: str) -> Lock:
        # Every writer takes a lock, so this keeps a home folder in a checkout out of git.
        if self.root.name == USUAL_NAME and not (ignore := self.root / ".gitignore").exists():
            write_whole(ignore, b"*\n")
        return Lock(self.root / "locks" / f"{name}.lock")


@functools.cache
def adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Yields a temporary file that then replaces `path` atomically, even across a crash."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".writing-") as scratch:
        draft = Path(scratch, "draft")
        yield draft
        publish(draft, path)


def write_whole(path: Path, content: bytes) -> None:
    with drafting(path) as draft:
        draft.write_bytes(content)


def copy_whole(source: Path, path: Path) -> None:
    with drafting(path) as draft:
        shutil.copyfile(source, draft)


def publish(draft: Path, path: Path) -> None:
    """Move a finished file or folder into place, durably."""
    for item in (*draft.rglob("*"), draft):
        _sync(item)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft.replace(path)
    _sync(path.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def encodable(text: str) -> str:
    """`text` with escapes for any bytes that are not UTF-8, as a file's name may hold."""
    return text.encode(errors="backslashreplace").decode()


def save(path: Path, record: object) -> None:
    content = adapter(cast(Any, type(record))).dump_python(record, mode="json")
    text = json.dumps(content, indent=1, ensure_ascii=False)
    write_whole(path, text.encode(errors="replace"))


def load(path: Path, kind: type[T]) -> T:
    try:
        content = json.loads(path.read_bytes())
        if isinstance(content, dict) and content.get("format_version", 0) > FORMAT_VERSION:
            raise NightbenchError(f"{path} was written by a newer nightbench: upgrade to read it")
        return cast(T, adapter(cast(Any, kind)).validate_python(content))
    except (ValueError, TypeError, RecursionError) as error:
        raise NightbenchError(f"{path} is damaged: {error}") from error


def load_readable(paths: Iterable[Path], kind: type[T]) -> Iterator[T]:
    """Load each file, and skip damaged ones with a warning."""
    for path in paths:
        try:
            yield load(path, kind)
        except NightbenchError as error:
            log.warning("Left out: %s", error)

"""The machine code in ELF files: a GPU's cubins, and the libraries that this process has loaded."""

import functools
import hashlib
import mmap
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from nightbench.records.fingerprints import digest

# More would take too long to read in every process, so a larger library is known by its file.
MAX_READ_BYTES = 2**23

_MAGIC = b"\x7fELF\x02\x01"  # 64 bits, little-endian
# where the sections' headers begin, the size of one, their number, and the one with their names
_FILE_HEADER = struct.Struct("<40xQ10xHHH")
# name, type, flags, offset, size
_SECTION_HEADER = struct.Struct("<IIQ8xQQ")
_NOTE, _NO_BITS, _ALLOCATED = 7, 8, 2

Image = bytes | mmap.mmap


class Section(NamedTuple):
    name: str
    start: int
    end: int  # of what the file holds of it
    size: int


def sections(image: Image) -> list[Section]:
    """Those that are loaded, which leaves out line numbers, symbols and the build's id."""
    if image[: len(_MAGIC)] != _MAGIC:
        raise ValueError("it is no 64-bit ELF file")
    first, step, count, with_names = _FILE_HEADER.unpack_from(image)
    headers = [_SECTION_HEADER.unpack_from(image, first + n * step) for n in range(count)]
    names = headers[with_names][3]
    return [
        Section(
            image[names + name : image.find(b"\0", names + name)].decode(),
            offset,
            offset if kind == _NO_BITS else offset + size,
            size,
        )
        for name, kind, flags, offset, size in headers
        if flags & _ALLOCATED and kind != _NOTE
    ]


def of_cubin(cubin: bytes) -> str:
    """A digest of its instructions and constants."""
    loaded = sections(cubin)
    if not any(each.name.startswith(".text") for each in loaded):
        raise ValueError("it holds no instructions")
    return _content(cubin, loaded)


def loaded_libraries() -> list[Path]:
    """With the program itself."""
    paths = re.findall(r"^\S+ ..x. [^/\n]*(/.*)", Path("/proc/self/maps").read_text(), re.MULTILINE)
    return [Path(each) for each in dict.fromkeys(paths)]


@functools.cache
def of_library(path: Path, section: str = "") -> str:
    """A digest of all that it loads, or of one section. Empty if it has no such section."""
    with mapped(path) as image:
        loaded = [each for each in sections(image) if section in ("", each.name)]
        if sum(each.end - each.start for each in loaded) <= MAX_READ_BYTES:
            return _content(image, loaded) if loaded else ""
    file = path.stat()
    return digest([(path.name, file.st_ino, file.st_size, file.st_mtime_ns)])


@contextmanager
def mapped(path: Path) -> Iterator[mmap.mmap]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as image:
        yield image


def _content(image: Image, loaded: Sequence[Section]) -> str:
    return digest(
        (each.name, each.size, hashlib.sha256(image[each.start : each.end]).digest())
        for each in loaded
    )

"""The scalars in TensorBoard's event files, which are records of protocol buffers."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

# The numbers of the fields: Event.summary, Summary.value, and the tag, number and tensor of that.
SUMMARY, VALUE, TAG, SIMPLE_VALUE, TENSOR = 5, 1, 1, 2, 8
# And those of a tensor that may hold one float: its bytes, its floats and its doubles.
CONTENTS = (4, 5, 6)
FORMATS = {4: "<f", 8: "<d"}


def scalars(files: Iterable[Path]) -> dict[str, list[float]]:
    """By tag, in the order of writing. A file that is cut short gives what it has."""
    found = defaultdict[str, list[float]](list)
    for file in files:
        with suppress(IndexError, KeyError, struct.error):
            for event in _records(file.read_bytes()):
                for value in (v for summary in _all(event, SUMMARY) for v in _all(summary, VALUE)):
                    tensors = (c for t in _all(value, TENSOR) for n in CONTENTS for c in _all(t, n))
                    number = next(_all(value, SIMPLE_VALUE), None) or next(tensors, b"")
                    if len(number) in FORMATS:
                        tag = next(_all(value, TAG), b"").decode(errors="replace")
                        found[tag] += struct.unpack(FORMATS[len(number)], number)
    return found


def _records(content: bytes) -> Iterator[bytes]:
    """Each has its length and a checksum before it, and another after."""
    at = 0
    while at < len(content):
        (length,) = struct.unpack_from("<Q", content, at)
        yield content[at + 12 : at + 12 + length]
        at += 16 + length


def _all(message: bytes, field: int) -> Iterator[bytes]:
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        if key & 7 in (0, 2):  # a number, or a length
            number, at = _varint(message, at)
            length = number if key & 7 else 0
        else:
            length = {1: 8, 5: 4}[key & 7]
        if key >> 3 == field:
            yield message[at : at + length]
        at += length


def _varint(message: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while True:
        number |= (message[at] & 127) << shift
        at, shift = at + 1, shift + 7
        if message[at - 1] < 128:
            return number, at

"""Has glibc keep freed memory while a case is timed, as the frameworks do on a GPU.

Left alone, glibc returns a freed block to the system or keeps it, depending on all that the process
allocated before. So a case could pay for fresh pages on each call in one process, and take several
times as long as in the next.
"""

import ctypes
import functools
import platform
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h
# The largest block that glibc ever keeps of its own accord. Before 2.35 it accepts no higher limit.
USUAL_BLOCK_BYTES = 32 * 2**20
# A larger array may be mostly untouched zeros, which would cost real memory if it were reused.
KEPT_BLOCK_BYTES = 512 * 2**20
NEVER = -1


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    if keep_freed_memory.cache_info().currsize or not (libc := _keep()):
        yield
        return
    try:
        yield
    finally:
        libc.mallopt(M_MMAP_THRESHOLD, USUAL_BLOCK_BYTES)
        libc.mallopt(M_TRIM_THRESHOLD, 2 * USUAL_BLOCK_BYTES)
        libc.malloc_trim(0)


@functools.cache
def keep_freed_memory() -> None:
    """For the rest of the process."""
    _keep()


def _keep() -> ctypes.CDLL | None:
    if platform.libc_ver()[0] != "glibc":
        return None
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_THRESHOLD, USUAL_BLOCK_BYTES)
    libc.mallopt(M_MMAP_THRESHOLD, KEPT_BLOCK_BYTES)
    libc.mallopt(M_TRIM_THRESHOLD, NEVER)
    return libc

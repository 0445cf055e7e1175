"""Files, pipes and gzip as records: blocks of bytes, or one record a line."""

import gzip
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from io import BufferedReader
from typing import cast

import numpy as np
from isal import igzip, isal_zlib

from fyke.core.errors import FykeError
from fyke.core.jit import kernel
from fyke.core.memory import load8
from fyke.core.records import NULL, Bytes, Ints, Records, as_array
from fyke.core.search import find_byte

BLOCK_BYTES = 4 << 20
"""Enough to hide the Python that runs for each block, which threads must take turns at."""

_PIPE_BYTES = 256 << 10
MAX_LINE_BYTES = 256 << 20
GZIP_MAGIC = b"\x1f\x8b\x08"


def is_utf16(start: bytes) -> bool:
    """Tell from a file's first four bytes whether it is text as Windows saves "Unicode"."""
    return start[:2] in (b"\xff\xfe", b"\xfe\xff") and b"\0" in start[2:4]


@contextmanager
def decompressed(file: BufferedReader) -> Iterator[BufferedReader]:
    """Read through gzip if the file's first bytes say so."""
    if not file.peek(3).startswith(GZIP_MAGIC):
        yield file
        return
    try:
        with igzip.IGzipFile(fileobj=file, mode="rb") as inflated:
            yield cast(BufferedReader, inflated)
    except (EOFError, gzip.BadGzipFile, cast(type[Exception], isal_zlib.error)) as error:
        raise FykeError(f"damaged gzip data: {error}") from None


@contextmanager
def open_raw(name: str) -> Iterator[BufferedReader]:
    """Open a file, or standard input for `-`."""
    with ExitStack() as stack:
        if name == "-":
            yield cast(BufferedReader, sys.stdin.buffer)
        else:
            yield stack.enter_context(open(name, "rb"))


@contextmanager
def open_source(name: str) -> Iterator[BufferedReader]:
    """Open a file, or standard input for `-`, and inflate it if it is gzip."""
    with open_raw(name) as file, decompressed(file) as source:
        yield source


def _reads(file: BufferedReader, size: int | None) -> Iterator[Bytes]:
    """Yield a pipe as it comes, or a file's blocks, in one buffer that the next overwrites."""
    if not file.seekable():
        yield from map(as_array, iter(lambda: file.read1(_PIPE_BYTES), b""))
        return
    buffer = np.empty(BLOCK_BYTES, np.uint8)
    left = sys.maxsize if size is None else size
    while left and (count := file.readinto(buffer.data[:left])):
        left -= count
        yield buffer[:count]


def unkeyed(data: Bytes, starts: Ints, sizes: Ints, first: int = 0) -> Records:
    """Return spans as records with no key, numbered from `first`."""
    absent = np.full(len(starts), NULL, np.int64)
    return Records(data, starts, absent, starts, sizes, first + np.arange(len(starts)), absent)


def blocks(file: BufferedReader, size: int | None = None) -> Iterator[Records]:
    """Yield a file, or its next `size` bytes, a record at a time. Each is valid until the next."""
    for data in _reads(file, size):
        yield unkeyed(data, np.zeros(1, np.int64), np.array([len(data)]))


@kernel
def _find_lines(data: Bytes, starts: Ints, sizes: Ints) -> None:
    at = 0
    for line in range(len(starts)):
        stop = find_byte(data, at, len(data), 10)
        starts[line] = at
        sizes[line] = stop - at - (stop > at and load8(data, stop - 1) == 13)
        at = stop + 1


def lines(file: BufferedReader, size: int | None = None) -> Iterator[Records]:
    """Like `blocks`, but with a record for each line, less its LF or CRLF, numbered from 1."""
    held: list[Bytes] = []
    held_bytes, number = 0, 1

    def split(count: int) -> Records:
        data = np.concatenate(held)
        starts, sizes = np.empty(count, np.int64), np.empty(count, np.int64)
        _find_lines(data, starts, sizes)
        return unkeyed(data, starts, sizes, number)

    for data in _reads(file, size):
        if count := int(np.count_nonzero(data == 10)):
            held.append(data)
            records = split(count)
            rest = records.value_start[-1] + records.value_size[-1]
            data = records.data[rest + 1 + (records.data[rest] == 13) :]
            held, held_bytes, number = [], 0, number + count
            yield records
        held.append(data.copy())
        held_bytes += len(data)
        if held_bytes > MAX_LINE_BYTES:
            raise FykeError(f"a line is longer than {MAX_LINE_BYTES >> 20} MB")
    if held_bytes:
        yield split(1)

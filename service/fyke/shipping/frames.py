"""A file's bytes as the records of a scan input: chunks of a stream, or a line each."""

import codecs
from collections.abc import Iterator
from io import BufferedReader
from typing import NamedTuple

import numpy as np

from fyke.core.errors import FykeError
from fyke.core.records import Records, as_array, from_pairs
from fyke.processors.base import MAX_RECORD_BYTES
from fyke.processors.scan import sources


def keyed(records: Records, key: bytes) -> Records:
    """Return the records with one key, in a buffer of their own."""
    each = np.ones(len(records.offset), np.int64)
    return records._replace(
        data=np.concatenate((records.data, as_array(key))),
        key_start=each * len(records.data),
        key_size=each * len(key),
    )


def _cut(records: Records, size: int) -> Records:
    """Return the values in pieces of at most `size` bytes. An empty one stays one piece."""
    counts = np.maximum(-(-records.value_size // size), 1)
    whole = np.repeat(np.arange(len(counts)), counts)
    before = (np.arange(len(whole)) - (np.cumsum(counts) - counts)[whole]) * size
    sizes = np.minimum(records.value_size[whole] - before, size)
    return sources.unkeyed(records.data, records.value_start[whole] + before, sizes)


class Frames(NamedTuple):
    """How text is cut into records."""

    lines: bool
    chunk_bytes: int
    split_lines: bool
    """Whether a line too long for a record goes in several, or is refused."""
    keep_open: bool
    """Whether a stream of chunks goes on after the end of a file."""

    def records(self, file: BufferedReader, name: str, at_start: bool = True) -> Iterator[Records]:
        """Yield the rest of a file as records with no key, each piece valid until the next."""
        if not self.lines:
            yield from (_cut(block, self.chunk_bytes) for block in sources.blocks(file))
            return
        for records in sources.lines(file):
            if at_start and records.data[:3].tobytes() == codecs.BOM_UTF8:
                records.value_start[0] += 3
                records.value_size[0] -= 3
            at_start = False
            longest = int(records.value_size.max())
            if longest > MAX_RECORD_BYTES and not self.split_lines:
                raise FykeError(
                    f"{name} has a line of over {MAX_RECORD_BYTES:,} bytes, which no record can "
                    "hold: send it --as chunks, or in pieces with --split-lines"
                )
            yield records if longest <= MAX_RECORD_BYTES else _cut(records, MAX_RECORD_BYTES)

    def ready(self, data: bytes) -> int:
        """Return how much of a growing file's unsent bytes can go without waiting for more."""
        whole = data.rfind(b"\n") + 1 if self.lines else len(data)
        # A line that is already too long is not held until it ends. Its last byte may be a CR.
        over = max(len(data) - whole - 2, 0) // MAX_RECORD_BYTES * MAX_RECORD_BYTES
        if over and not whole:
            return over if self.split_lines else len(data)
        return whole

    def closing(self, key: bytes) -> list[Records]:
        """Return what follows the last byte of a file."""
        return [] if self.lines or self.keep_open else [from_pairs([(key, None)])]

"""Columns to record batches that a producer can send as they are."""

import struct
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from aiokafka.record.util import encode_varint
from crc32c import crc32c

from fyke.core.records import Bytes, Records, as_array
from fyke.kafka import batch_format as form

BATCH_BYTES = 1_000_000
"""Under the 1,048,588 that a broker takes by default."""

Headers = Sequence[tuple[str, bytes]]

_RECORD_OVERHEAD = 32  # the most that a record's lengths, deltas and attributes take
_PRODUCER = struct.Struct(">qhi")


class Batch(NamedTuple):
    """Encoded records that still lack their producer's fields."""

    buffer: Bytes
    records: int

    def seal(
        self, producer: int = -1, epoch: int = -1, sequence: int = -1, transactional: bool = False
    ) -> memoryview:
        """Fill in the producer and the checksum, in place, and return the bytes to send."""
        view = self.buffer.data
        view[form.ATTRIBUTES + 1] &= form.CODEC
        view[form.ATTRIBUTES + 1] |= form.TRANSACTIONAL if transactional else 0
        _PRODUCER.pack_into(view, form.PRODUCER, producer, epoch, sequence)
        struct.pack_into(">I", view, form.CRC, crc32c(view[form.ATTRIBUTES :]))
        return view


def encode(
    records: Records, headers: Sequence[Headers] | None = None, limit: int = BATCH_BYTES
) -> Iterator[Batch]:
    """Yield the records in batches of at most `limit` bytes, or as large as one record needs."""
    total = len(records.key_size)
    packed = [_pack(each) for each in headers or ()]
    header_bytes = as_array(b"".join(packed))
    header_ends = np.cumsum([0, *map(len, packed)] if packed else [], dtype=np.int64)
    left = int(records.key_size.sum() + records.value_size.sum()) + len(header_bytes)
    left += (_RECORD_OVERHEAD + 2) * total
    now, done = time.time_ns() // 1_000_000, 0
    while done < total:
        alone = int(records.key_size[done] + records.value_size[done]) + _RECORD_OVERHEAD + 2
        alone += len(packed[done]) if packed else 0
        out = np.empty(
            max(min(limit - form.HEADER_BYTES, left), alone) + form.HEADER_BYTES, np.uint8
        )
        count, size = form.write_batch(records, done, header_bytes, header_ends, now, out)
        yield Batch(out[:size], count)
        done, left = done + count, left - (size - form.HEADER_BYTES)


def _pack(headers: Headers) -> bytearray:
    packed = bytearray()
    encode_varint(len(headers), packed.append)
    for name, value in headers:
        for part in (name.encode(), value):
            encode_varint(len(part), packed.append)
            packed += part
    return packed

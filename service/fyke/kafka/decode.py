"""Fetched bytes to columns of committed records.

Plain batches are read where they lie. Compressed ones are inflated into pieces of a few megabytes,
so memory does not follow how far a batch inflates. Python runs once a batch, never once a record.
"""

from collections.abc import Generator, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from aiokafka.record.util import decode_varint
from crc32c import crc32c

from fyke.core.errors import FykeError
from fyke.core.records import Bytes, Ints, Records, as_array, from_pairs, select
from fyke.kafka import batch_format as form
from fyke.kafka.inflate import inflate

PIECE_BYTES = 4 << 20
MAX_INFLATED_RECORD_BYTES = 32 << 20


class CorruptBatch(FykeError):
    """The bytes are no record batch. Fetching again may help; skipping would lose data."""


class Piece(NamedTuple):
    """Some of a fetch. It may hold no records: markers and aborted batches only move on."""

    records: Records
    next_offset: int
    oversized: bool = False
    """The record at `next_offset - 1` inflates past `MAX_INFLATED_RECORD_BYTES`, and is left out.
    Such a piece has no records."""


def decode(
    fetched: bytes | memoryview | Bytes, position: int, aborted: Iterable[tuple[int, int]] = ()
) -> Iterator[Piece]:
    """Yield the records from offset `position` on, lazily. They may be views of `fetched`.

    `aborted` is the response's list of (producer id, first offset). A partial last batch is left
    for the next fetch.
    """
    data = as_array(fetched)
    table = _index(data, position, aborted)
    if not len(table):
        return
    if (table[:, form.FLAGS] & form.CODEC).any():
        yield from _Inflater(position).pieces(data.data, table)
        return
    piece, stopped = _read(data, table, position)
    if stopped < len(table):
        raise _corrupt(table[stopped, form.BASE_OFFSET], "it holds fewer records than it says")
    yield piece


def headers(records: Records, index: int) -> list[tuple[str, bytes | None]]:
    """Return the headers of one record that `decode` gave."""
    view, at = (
        records.data.data,
        int(records.value_start[index] + max(records.value_size[index], 0)),
    )

    def number() -> int:
        nonlocal at
        value, used = decode_varint(bytearray(view[at : at + 10]), 0)
        at += used
        return value

    def span() -> bytes | None:
        nonlocal at
        size = number()
        at += max(size, 0)
        return None if size < 0 else bytes(view[at - size : at])

    return [((span() or b"").decode(errors="replace"), span()) for _ in range(number())]


def _corrupt(offset: int, cause: object) -> CorruptBatch:
    return CorruptBatch(f"the record batch at offset {offset} is corrupt: {cause}")


def _index(data: Bytes, position: int, aborted: Iterable[tuple[int, int]]) -> Ints:
    """Return a row for each batch that reaches `position`, with its checksum verified."""
    aborts = np.array(sorted(aborted, key=lambda abort: abort[1]), np.int64).reshape(-1, 2)
    scratch, table = np.empty(len(aborts), np.int64), np.empty((0, form.COLUMNS), np.int64)
    count, status = form.index_batches(data, aborts, scratch, table)
    if count == 0 and status == form.OLD_FORMAT:
        raise CorruptBatch(
            f"the records at offset {position} are not in the format of Kafka 0.11 and later"
        )
    if count == 0 and status == form.MALFORMED:
        raise _corrupt(position, "it is shorter than a header")
    table = np.empty((count, form.COLUMNS), np.int64)
    form.index_batches(data, aborts, scratch, table)
    view, covered = data.data, form.HEADER_BYTES - form.ATTRIBUTES
    columns = (table[:, c].tolist() for c in (form.START, form.END, form.CHECKSUM))
    for row, (start, end, checksum) in enumerate(zip(*columns, strict=True)):
        if crc32c(view[start - covered : end]) == checksum:
            continue
        # librdkafka's in-memory cluster, which the demo can run on, gives its markers no checksum.
        if checksum or not table[row, form.FLAGS] & form.CONTROL:
            raise _corrupt(table[row, form.BASE_OFFSET], "its checksum is wrong")
    return table[table[:, form.NEXT_OFFSET] > position]


def _read(data: Bytes, table: Ints, position: int) -> tuple[Piece, int]:
    """Return the whole records in the rows, and the row whose bytes ran out, if any did."""
    room = min(int(table[:, form.COUNT].sum()), len(data) // form.MIN_RECORD_BYTES)
    records = Records(data, *np.empty((6, room), np.int64))
    count, position, stopped, status = form.read_records(table, position, records)
    if status == form.MALFORMED:
        raise _corrupt(table[stopped, form.BASE_OFFSET], "a record's lengths do not add up")
    return Piece(select(records, slice(count)), position), stopped


class _Inflater:
    """Gathers the plain bytes of batches, and parses them whenever there is a piece's worth."""

    def __init__(self, position: int) -> None:
        self._position = position
        self._blocks: list[bytes | memoryview] = []
        self._size = 0
        self._rows: list[list[int]] = []
        self._enough = PIECE_BYTES

    def pieces(self, view: memoryview, table: Ints) -> Iterator[Piece]:
        for row in table.tolist():
            body, codec = view[row[form.START] : row[form.END]], row[form.FLAGS] & form.CODEC
            row[form.START] = row[form.END] = self._size
            self._rows.append(row)
            if row[form.COUNT]:
                try:
                    yield from self._take(inflate(codec, body) if codec else [body])
                except ValueError as error:
                    raise _corrupt(row[form.BASE_OFFSET], error) from error
        if self._rows:
            yield from self._parse(batch_ended=True)

    def _take(self, blocks: Iterable[bytes | memoryview]) -> Iterator[Piece]:
        skipping = 0
        for block in blocks:
            if self._size >= self._enough:
                skipping = yield from self._parse(batch_ended=False)
            if skipping:
                block, skipping = memoryview(block)[skipping:], max(skipping - len(block), 0)
            self._blocks.append(block)
            self._size += len(block)
            if self._rows:
                self._rows[-1][form.END] = self._size
        if skipping:
            raise ValueError("its last record is cut short")

    def _parse(self, batch_ended: bool) -> Generator[Piece, None, int]:
        """Yield what is whole, keep the rest, and return how many coming bytes to drop."""
        data, table = as_array(b"".join(self._blocks)), np.array(self._rows, np.int64)
        piece, stopped = _read(data, table, self._position)
        if stopped < len(table) - (not batch_ended):
            raise _corrupt(table[stopped, form.BASE_OFFSET], "it holds fewer records than it says")
        self._position = piece.next_offset
        self._blocks, self._size, self._rows, self._enough = [], 0, [], PIECE_BYTES
        yield piece
        if stopped == len(table):
            return 0
        row = table[stopped].tolist()
        rest, dropped = data[row[form.START] :], 0
        size, delta = form.read_record_head(rest) if len(rest) >= 32 else (0, 0)
        if size > MAX_INFLATED_RECORD_BYTES:
            if row[form.BASE_OFFSET] + delta >= self._position:
                self._position = row[form.BASE_OFFSET] + delta + 1
                yield Piece(from_pairs([]), self._position, oversized=True)
            row[form.SEEN] += 1
            rest, dropped = rest[:0], size - len(rest)
        else:
            self._enough = max(PIECE_BYTES, size)
        row[form.START], row[form.END] = 0, len(rest)
        self._blocks, self._size, self._rows = [rest.tobytes()], len(rest), [row]
        return dropped

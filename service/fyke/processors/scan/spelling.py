"""Writing maps in MessagePack or JSON from a kernel.

All that is known beforehand, such as field names and rule ids, is spelled once in Python and kept
as numbered literals. A kernel copies those, and writes only the values between them. It
fills a buffer with values from the front and with keys from the back, and ends each JSON value
with a line feed, so the front of the buffer can be printed as it is.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from fyke.core.jit import routine
from fyke.core.json import QUOTE_GROWTH, write_string
from fyke.core.memory import copy, store8, store32be
from fyke.core.packing import write_bytes, write_int, write_nil
from fyke.core.records import NULL, Bytes, Ints, Records, as_array, from_pairs, select
from fyke.core.text import is_utf8, write_decimal
from fyke.processors.base import PIECE_BYTES

NO_RECORDS = from_pairs([])

Filler = Callable[[int, Records], int]
"""Writes records from the given number on, while they fit, and says how many it wrote."""

_NULL_WORD = int.from_bytes(b"null")


class Literals(NamedTuple):
    """Literal i is `text[bounds[i] : bounds[i + 1]]`."""

    text: Bytes
    bounds: Ints


def literals(parts: Sequence[bytes]) -> Literals:
    """Number some byte strings."""
    return Literals(as_array(b"".join(parts)), np.cumsum([0, *map(len, parts)], dtype=np.int64))


class Spelling:
    """One format's way to write the parts of a map."""

    def __init__(self, format: str) -> None:
        self.is_json = format == "json"
        self.value: Callable[[Any], bytes] = (
            msgspec.json.encode if self.is_json else msgspec.msgpack.encode
        )

    def name(self, name: str, first: bool = False) -> bytes:
        """Spell what stands before a field's value."""
        if self.is_json:
            return (b"" if first else b",") + self.value(name) + b":"
        return self.value(name)

    def fields(self, fields: dict[str, Any]) -> bytes:
        """Spell whole fields that follow others."""
        return b"".join(self.name(name) + self.value(value) for name, value in fields.items())


@routine(forceinline=False)
def put_literal(out: Bytes, at: int, table: Literals, index: int) -> int:
    start = table.bounds[index]
    return copy(out, at, table.text, start, table.bounds[index + 1] - start)


@routine(forceinline=False)
def put_int(out: Bytes, at: int, value: int, is_json: bool) -> int:
    return write_decimal(out, at, value) if is_json else write_int(out, at, value)


@routine(forceinline=False)
def put_text(out: Bytes, at: int, data: Bytes, start: int, size: int, is_json: bool) -> int:
    """Write a span, or nil for `NULL`. If it is not UTF-8, MessagePack keeps it as binary."""
    if size == NULL:
        return store32be(out, at, _NULL_WORD) if is_json else write_nil(out, at)
    if is_json:
        return write_string(out, at, data, start, size)
    return write_bytes(out, at, data, start, size, is_utf8(data, start, size))


@routine
def text_room(size: int, is_json: bool) -> int:
    """Return the most that `put_text` writes."""
    return (size * QUOTE_GROWTH if is_json else size) + 16


@routine
def end_map(out: Bytes, start: int, at: int, fields: int, is_json: bool) -> int:
    """Finish a map of under 16 fields, whose first byte was left free."""
    store8(out, start, ord("{") if is_json else 0x80 | fields)
    return store8(out, at, ord("}")) if is_json else at


def in_pieces(count: int, guess: int, fill: Filler, least: int = 4096) -> Iterator[Records]:
    """Yield `count` records of about `guess` bytes each, a bounded buffer at a time."""
    first = 0
    while first < count:
        rows = min(count - first, PIECE_BYTES // 32)
        size = max(min(rows * guess + least, PIECE_BYTES), least)
        out = Records(np.empty(size, np.uint8), *np.full((6, rows), -1, np.int64))
        if written := fill(first, out):
            first += written
            yield select(out, slice(written))
        if written < rows:
            guess, least = 2 * guess, least if written else 4 * size


def json_lines(records: Records) -> Bytes:
    """Return JSON values that a kernel wrote, one a line."""
    ends = records.value_start[-1:] + records.value_size[-1:] + 1
    return records.data[: ends.sum()]

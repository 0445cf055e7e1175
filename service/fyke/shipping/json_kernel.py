"""Record values to JSON, a line each: MessagePack maps, JSON objects, and any other bytes as text.

The shortest spelling of a float takes large tables, so floats make a detour. A first run gathers
them, the caller has a library spell them, and a second run copies those spellings in.
"""

from typing import NamedTuple

import numpy as np

from fyke.core import json, packing
from fyke.core.jit import kernel, routine
from fyke.core.memory import load8, store8, store32
from fyke.core.records import NULL, Bytes, Floats, Ints, Records
from fyke.core.text import is_utf8, write_decimal

MAX_DEPTH = 32
GROWTH = json.QUOTE_GROWTH
"""The most output for each byte of a value. A record needs `LINE_BYTES` more."""
LINE_BYTES = 5

# What a value was taken for.
UNKNOWN, PACKED, JSON, TEXT = range(4)

_NULL, _TRUE, _FALS = (int.from_bytes(word, "little") for word in (b"null", b"true", b"fals"))
_LAST_C1 = 0x9F


class Lines(NamedTuple):
    """The arrays that `write_lines` works in."""

    out: Bytes
    ends: Ints
    """Where each record's line ends in `out`, after its newline."""
    kinds: Bytes
    """Set one to TEXT to have that record quoted whatever it looks like."""
    floats: Floats
    spelled: Bytes
    """The floats as a JSON array, or empty in the first run."""
    stack: Ints


@routine(forceinline=False)
def _write_packed(
    data: Bytes, at: int, end: int, lines: Lines, to: int, floats: int, spelling: int
) -> tuple[int, int, int]:
    """Return `to`, `floats` and `spelling` moved over one map, or a `to` of -1 if it is none."""
    out, depth, left, in_map = lines.out, 0, 1, False
    while True:
        kind, number, at = packing.read_item(data, at, end)
        is_name = in_map and left & 1 == 0
        left -= 1
        if kind == packing.STR or kind == packing.BIN:
            to, at = json.write_string(out, to, data, at, number), at + number
        elif is_name or kind == packing.BAD or kind == packing.EXT or depth == MAX_DEPTH:
            return -1, 0, 0
        elif kind == packing.INT:
            to = write_decimal(out, to, number)
        elif kind == packing.HUGE:
            tens = np.int64(np.uint64(number) // np.uint64(10))
            to = store8(out, write_decimal(out, to, tens), ord("0") + number - 10 * tens)
        elif kind == packing.FLOAT:
            lines.floats[floats] = packing.as_float(kind, number)
            floats, spelling = floats + 1, spelling + 1
            while spelling < len(lines.spelled) - 1 and lines.spelled[spelling] != ord(","):
                to, spelling = store8(out, to, lines.spelled[spelling]), spelling + 1
        elif kind == packing.NIL:
            to = store32(out, to, _NULL)
        elif kind == packing.BOOL:
            to = store32(out, to, _TRUE if number else _FALS)
            to = to if number else store8(out, to, ord("e"))
        else:
            lines.stack[depth] = left << 1 | in_map
            depth, in_map = depth + 1, kind == packing.MAP
            to, left = store8(out, to, ord("{") if in_map else ord("[")), number << in_map
            if left:
                continue
        while left == 0 and depth:
            to, depth = store8(out, to, ord("}") if in_map else ord("]")), depth - 1
            left, in_map = lines.stack[depth] >> 1, lines.stack[depth] & 1 == 1
        if depth == 0:
            return to if at == end else -1, floats, spelling
        to = store8(out, to, ord(":") if in_map and left & 1 else ord(","))


@routine(forceinline=False)
def _copy_object(data: Bytes, at: int, end: int, out: Bytes, to: int) -> int:
    """Copy what looks like a JSON object onto one line, with no raw controls; else return -1."""
    at = json.skip_space(data, at, end)
    if at == end or load8(data, at) != ord("{") or not is_utf8(data, at, end - at):
        return -1
    stop = json.skip_value(data, at, end)
    if stop < 0 or json.skip_space(data, stop, end) != end:
        return -1
    while at < stop:
        byte = load8(data, at)
        size = 1 if byte == 0x7F else 2 if byte == 0xC2 and load8(data, at + 1) <= _LAST_C1 else 0
        if size:  # escape it, over the byte before, which is then put back
            before = load8(out, to - 1)
            after = json.write_string(out, to - 1, data, at, size) - 1
            store8(out, to - 1, before)
            to, at = after, at + size
        else:
            to, at = store8(out, to, max(byte, 32)), at + 1
    return to


@kernel
def write_lines(records: Records, lines: Lines) -> int:
    """Write a line for each value, and return how many floats there are."""
    data, out = records.data, lines.out
    to = floats = spelling = 0
    for i in range(len(records.value_size)):
        start, size = records.value_start[i], records.value_size[i]
        after, kind = -1, lines.kinds[i]
        if size == NULL:
            after = store32(out, to, _NULL)
        elif kind != TEXT and packing.read_item(data, start, start + size)[0] == packing.MAP:
            after, count, used = _write_packed(
                data, start, start + size, lines, to, floats, spelling
            )
            if after >= 0:
                kind, floats, spelling = PACKED, count, used
        elif kind != TEXT:
            after, kind = _copy_object(data, start, start + size, out, to), JSON
        if after < 0:
            after, kind = json.write_string(out, to, data, start, size), TEXT
        to = lines.ends[i] = store8(out, after, ord("\n"))
        lines.kinds[i] = kind
    return floats

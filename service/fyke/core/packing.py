"""MessagePack for kernels, one item at a time.

Writers return the position after what they wrote, and the caller makes room first: at most
`HEADER_BYTES` for anything but a string's own bytes. The reader checks every length against `end`.
"""

import numpy as np

from fyke.core.jit import routine
from fyke.core.memory import (
    bits_float,
    bits_float32,
    copy,
    float_bits,
    load8,
    load16be,
    load32be,
    load64be,
    store8,
    store16be,
    store32be,
    store64be,
)
from fyke.core.records import Bytes

HEADER_BYTES = 9

# The kinds of item. HUGE is an integer above int64's range; its bits come as a negative number.
BAD, NIL, BOOL, INT, HUGE, FLOAT, STR, BIN, EXT, ARRAY, MAP = range(11)


@routine
def read_item(data: Bytes, at: int, end: int) -> tuple[int, int, int]:
    """Return the next item's kind, a number, and the position after its header.

    The number is the value of a BOOL or INT, the bits of a FLOAT (see `memory.bits_float`), the
    length of an ARRAY or MAP, or the size of a STR, BIN or EXT, whose bytes follow and are all
    there. Anything cut or malformed is BAD.
    """
    if not 0 <= at < end:
        return BAD, 0, end
    tag = load8(data, at)
    at += 1
    if tag < 0x80:
        return INT, tag, at
    if 0xA0 <= tag < 0xC0 and at + (tag & 31) <= end:
        return STR, tag & 31, at
    if tag == 0xCB and at + 8 <= end:
        return FLOAT, load64be(data, at), at + 8
    if tag == 0xCD and at + 2 <= end:
        return INT, load16be(data, at), at + 2
    if tag < 0xA0:
        return MAP if tag < 0x90 else ARRAY, tag & 15, at
    if tag & 0xFE == 0xC2:
        return BOOL, tag & 1, at
    return _read_rare(data, tag, at, end)


@routine(forceinline=False)
def _read_rare(data: Bytes, tag: int, at: int, end: int) -> tuple[int, int, int]:
    if tag >= 0xE0:
        return INT, tag - 256, at
    if tag == 0xC0:
        return NIL, 0, at
    if 0xD4 <= tag <= 0xD8:
        size = (1 << tag - 0xD4) + 1
        return (EXT, size, at) if at + size <= end else (BAD, 0, end)
    if 0xC4 <= tag <= 0xC6:
        kind, width = BIN, 1 << tag - 0xC4
    elif 0xC7 <= tag <= 0xC9:
        kind, width = EXT, 1 << tag - 0xC7
    elif tag == 0xCA:
        kind, width = FLOAT, 4
    elif 0xCC <= tag <= 0xD3:
        kind, width = INT, 1 << (tag & 3)
    elif 0xD9 <= tag <= 0xDB:
        kind, width = STR, 1 << tag - 0xD9
    elif tag >= 0xDC:
        kind, width = ARRAY if tag < 0xDE else MAP, 2 << (tag & 1)
    else:
        return BAD, 0, end
    if at + width > end:
        return BAD, 0, end
    if width <= 2:
        number = load8(data, at) if width == 1 else load16be(data, at)
    else:
        number = load32be(data, at) if width == 4 else load64be(data, at)
    at += width
    if kind == FLOAT:
        return FLOAT, float_bits(np.float64(bits_float32(np.uint32(number)))), at
    if kind == INT:
        if tag >= 0xD0:
            return INT, number << 64 - 8 * width >> 64 - 8 * width, at
        return INT if number >= 0 else HUGE, number, at
    number += kind == EXT
    # Each element takes a byte or more, so a length that passes is no larger than the record.
    return (kind, number, at) if at + number <= end else (BAD, 0, end)


@routine
def as_float(kind: int, number: int) -> float:
    """Return the value of an INT, HUGE or FLOAT item."""
    if kind == FLOAT:
        return bits_float(number)
    return float(np.uint64(number)) if kind == HUGE else float(number)


@routine(forceinline=False)
def skip_value(data: Bytes, at: int, end: int) -> int:
    """Return the position after one whole value, however deep, or -1 if it is malformed."""
    waiting = 1
    while waiting:
        kind, number, at = read_item(data, at, end)
        waiting -= 1
        if kind == BAD:
            return -1
        if kind >= ARRAY:
            waiting += number * (2 if kind == MAP else 1)
        elif kind >= STR:
            at += number
    return at


@routine
def write_nil(out: Bytes, at: int) -> int:
    return store8(out, at, 0xC0)


@routine
def write_bool(out: Bytes, at: int, value: bool) -> int:
    return store8(out, at, 0xC3 if value else 0xC2)


@routine
def write_float(out: Bytes, at: int, value: float) -> int:
    return store64be(out, store8(out, at, 0xCB), float_bits(value))


@routine(forceinline=False)
def write_int(out: Bytes, at: int, value: int) -> int:
    """Write an integer in its shortest form."""
    if -32 <= value < 128:
        return store8(out, at, value)
    tag, magnitude = (0xCC, value) if value >= 0 else (0xD0, ~value << 1 & 0x7FFFFFFFFFFFFFFF)
    if magnitude < 1 << 32 and value >= -(1 << 31):
        if magnitude < 1 << 8:
            return store8(out, store8(out, at, tag), value)
        if magnitude < 1 << 16:
            return store16be(out, store8(out, at, tag + 1), value)
        return store32be(out, store8(out, at, tag + 2), value)
    return store64be(out, store8(out, at, tag + 3), value)


@routine
def _write_length(out: Bytes, at: int, tag16: int, length: int) -> int:
    if length < 1 << 16:
        return store16be(out, store8(out, at, tag16), length)
    return store32be(out, store8(out, at, tag16 + 1), length)


@routine
def write_array(out: Bytes, at: int, length: int) -> int:
    """Write an array's header; its elements follow."""
    return store8(out, at, 0x90 | length) if length < 16 else _write_length(out, at, 0xDC, length)


@routine
def write_map(out: Bytes, at: int, length: int) -> int:
    """Write a map's header; its keys and values follow in turn."""
    return store8(out, at, 0x80 | length) if length < 16 else _write_length(out, at, 0xDE, length)


@routine(forceinline=False)
def write_bytes(out: Bytes, at: int, data: Bytes, start: int, size: int, is_text: bool) -> int:
    """Write a span as a string, which must then be UTF-8, or as binary."""
    if is_text and size < 32:
        at = store8(out, at, 0xA0 | size)
    elif size < 256:
        at = store8(out, store8(out, at, 0xD9 if is_text else 0xC4), size)
    else:
        at = _write_length(out, at, 0xDA if is_text else 0xC5, size)
    return copy(out, at, data, start, size)

"""The rows of a CSV file to MessagePack maps, in one pass.

A cell is read by its column's kind. One that does not read as that kind is passed on as a string,
so that the decoder, which every format goes through, rejects it with the usual reason.
"""

from typing import NamedTuple

from fyke.core import packing
from fyke.core.jit import kernel, routine
from fyke.core.json import read_number
from fyke.core.memory import copy, load8, store8, store16be
from fyke.core.records import Bytes, Ints
from fyke.learning.index import as_integer
from fyke.shipping.logs.framing import NUMBER, SIZE, START

IGNORED, LABEL, OPTIONAL_LABEL, NAME, OPTIONAL_NAME, REAL, OPTIONAL_REAL, FLAG, LIST = range(9)
# What is known of the decimal mark, and why reading stopped.
COMMA_SEEN, TROUBLE = range(2)
TOO_MANY_CELLS, OPEN_QUOTE, AMBIGUOUS = 1, 2, 3
GROWTH = 5
"""No cell grows more than this many times."""

_LF, _CR, _QUOTE, _COMMA, _POINT, _MINUS, _ZERO = b'\n\r",.-0'


def _words(text: bytes) -> tuple[int, ...]:
    return tuple(int.from_bytes(word) for word in text.split())


_TRUE, _FALSE = _words(b"true t yes y"), _words(b"false f no n")
_NOTHING = _words(b"na n/a #n/a nan null none nil \\n -")


class Columns(NamedTuple):
    """What a file's header says."""

    separator: int
    kinds: Ints
    keys: Bytes
    bounds: Ints
    """Where each column's packed key lies in `keys`."""


@routine
def _word(text: Bytes, start: int, end: int) -> int:
    """Return a short span in lower case as a number, or 0."""
    word = 0
    for at in range(start, end if end - start <= 5 else start):
        byte = load8(text, at)
        word = word << 8 | byte | (32 if 65 <= byte <= 90 else 0)
    return word


@routine
def _is_digit(text: Bytes, at: int, end: int) -> bool:
    return at < end and 0 <= load8(text, at) - _ZERO <= 9


@routine(forceinline=False)
def _real(text: Bytes, start: int, end: int, work: Bytes, notes: Ints) -> tuple[bool, float]:
    """Read a number as people and spreadsheets write it."""
    value, _, _, stop = read_number(text, start, end)
    if stop == end and not notes[COMMA_SEEN]:
        return True, value
    if end - start > len(work) - 3:
        return False, 0.0
    to, lead = 0, load8(text, start)
    if lead == 0xE2 and end - start > 3 and _word(text, start + 1, start + 3) == 0x8892:
        start, lead = start + 2, _MINUS  # U+2212
    if lead == _MINUS or lead == ord("+"):
        start, to = start + 1, store8(work, 0, _MINUS) if lead == _MINUS else 0
    mark = start
    while _is_digit(text, mark, end):
        mark += 1
    sign = load8(text, mark) if mark < end else 0
    to = copy(work, store8(work, to, _ZERO), text, start, mark - start)
    after = mark + (sign in (_POINT, _COMMA))
    if not (mark > start or (after > mark and _is_digit(text, after, end))):
        return False, 0.0
    if after > mark and _is_digit(text, after, end):
        to = store8(work, to, _POINT)
    to = copy(work, to, text, after, end - after)
    value, _, _, stop = read_number(work, 0, to)
    if stop == to and after > mark:
        like_thousands = end - after == 3 and 0 < mark - start <= 3 and load8(text, start) != _ZERO
        if like_thousands and (sign == _COMMA) != notes[COMMA_SEEN]:
            notes[TROUBLE] = AMBIGUOUS
        elif sign == _COMMA:
            notes[COMMA_SEEN] = 1
    return stop == to, value


@routine(forceinline=False)
def _scalar(
    text: Bytes, start: int, end: int, kind: int, out: Bytes, to: int, work: Bytes, notes: Ints
) -> int:
    is_integer, integer = as_integer(text, start, end - start)
    if not is_integer:
        # A table that has passed through floats writes the state 7 as 7.0.
        point = end - 1
        while point > start and load8(text, point) == _ZERO:
            point -= 1
        mark = load8(text, point)
        if point < end - 1 and (mark == _POINT or (mark == _COMMA and end - point == 2)):
            is_integer, integer = as_integer(text, start, point - start)
            is_integer &= kind < REAL or end - point != 4
            end = point if is_integer else end
    if is_integer and kind != NAME and kind != OPTIONAL_NAME:
        return packing.write_int(out, to, integer)
    word = _word(text, start, end)
    if kind != LABEL and kind != NAME and kind != REAL and word in _NOTHING:
        return packing.write_nil(out, to)
    if kind >= FLAG and (word in _TRUE or word in _FALSE) and (kind == FLAG or end - start > 3):
        return packing.write_bool(out, to, word in _TRUE)
    if kind >= REAL:
        is_real, value = _real(text, start, end, work, notes)
        if is_real:
            return packing.write_float(out, to, value)
    return packing.write_bytes(out, to, text, start, end - start, True)


@routine
def _parts_items(byte: int) -> bool:
    return byte <= 32 or byte in (34, 39, 40, 41, 44, 59, 91, 93, 124)


@routine(forceinline=False)
def _list(text: Bytes, at: int, end: int, out: Bytes, to: int, work: Bytes, notes: Ints) -> int:
    """Write items parted by spaces, commas, semicolons or bars, in any brackets or quotes."""
    if _word(text, at, end) in _NOTHING:
        return packing.write_nil(out, to)
    header, count = to, 0
    to += 5
    while at < end:
        start = at
        while at < end and not _parts_items(load8(text, at)):
            at += 1
        if at > start:
            kind = NAME if start and load8(text, start - 1) in (34, 39) else LIST
            to, count = _scalar(text, start, at, kind, out, to, work, notes), count + 1
        at += 1
    store16be(out, store16be(out, store8(out, header, 0xDD), count >> 16), count)
    return to


@routine
def _space(data: Bytes, at: int, end: int, separator: int) -> int:
    """Return the size of the blank at `at`, or 0. A no-break space is one too."""
    byte = load8(data, at)
    if byte == 0xC2 and at + 1 < end and load8(data, at + 1) == 0xA0:
        return 2
    return (byte == 32 or byte == 9 or byte == 0x1A) and byte != separator


@routine
def _cell(data: Bytes, at: int, separator: int, text: Bytes) -> tuple[int, int, int]:
    """Copy a cell to `text`, unquoted and trimmed. Return its size, its end and its line breaks.

    The end is -1 if a quote is left open.
    """
    end, size, breaks = len(data), 0, 0
    while at < end and _space(data, at, end, separator):
        at += _space(data, at, end, separator)
    if at < end and load8(data, at) == _QUOTE:
        while True:
            at += 1
            if at == end:
                return 0, -1, 0
            if load8(data, at) == _QUOTE:
                at += 1
                if at == end or load8(data, at) != _QUOTE:
                    break
            breaks += load8(data, at) == _LF
            size = store8(text, size, load8(data, at))
    kept = size
    while at < end:
        byte = load8(data, at)
        if byte in (separator, _LF, _CR):
            break
        blank = _space(data, at, end, separator) if byte <= 32 or byte == 0xC2 else 0
        if blank == 2:
            at, size = at + 1, store8(text, size, byte)
        at, size = at + 1, store8(text, size, load8(data, at))
        kept = kept if blank else size
    return kept, at, breaks


@kernel
def read_rows(
    data: Bytes,
    final: bool,
    line: int,
    columns: Columns,
    out: Bytes,
    spans: Ints,
    text: Bytes,
    work: Bytes,
    notes: Ints,
) -> tuple[int, int, int]:
    """Write a map for each whole row, and return their count, where they end, and the next line.

    Rows with nothing in them are passed over. On trouble, this stops before the row.
    """
    count = done = to = 0
    end, width = len(data), len(columns.kinds)
    while done < end and count < spans.shape[1]:
        at, start, column, members, lines, blank = done, to, 0, 0, 1, True
        to += 1
        while True:
            size, at, breaks = _cell(data, at, columns.separator, text)
            if at < 0 or (not final and at + (at < end and load8(data, at) == _CR) >= end):
                notes[TROUBLE] = OPEN_QUOTE if final else 0
                return count, done, line
            if size and column >= width:
                notes[TROUBLE] = TOO_MANY_CELLS
            elif size and columns.kinds[column] != IGNORED:
                key, kind = columns.bounds[column], columns.kinds[column]
                to = copy(out, to, columns.keys, key, columns.bounds[column + 1] - key)
                if kind == LIST:
                    to = _list(text, 0, size, out, to, work, notes)
                else:
                    to = _scalar(text, 0, size, kind, out, to, work, notes)
                members += 1
            column, lines, blank = column + 1, lines + breaks, blank and not size
            if at == end or load8(data, at) != columns.separator:
                break
            at += 1
        if notes[TROUBLE]:
            break
        if not blank:
            store8(out, start, 0x80 | members)
            spans[START, count], spans[SIZE, count], spans[NUMBER, count] = start, to - start, line
            count += 1
        is_crlf = at + 1 < end and load8(data, at) == _CR and load8(data, at + 1) == _LF
        done, line, to = min(at + 1 + is_crlf, end), line + lines, start if blank else to
    return count, done, line

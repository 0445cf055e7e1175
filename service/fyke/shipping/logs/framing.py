"""Finds the records in JSON and MessagePack files, and the fields that the decoder passes over."""

from fyke.core import json, packing
from fyke.core.jit import kernel
from fyke.core.keys import Keys, find
from fyke.core.memory import load8
from fyke.core.records import NULL, Bytes, Ints
from fyke.core.search import find_byte
from fyke.core.text import write_decimal
from fyke.learning.transitions import ABSENT, INTEGER
from fyke.processors.learn import fields

LINES, VALUES, PACKED = range(3)
"""One JSON object a line; objects in any layout or in one array; MessagePack maps."""
START, SIZE, NUMBER = range(3)
MODEL = len(fields.NAMES)
MEANINGS = (*fields.NAMES, "model")
_LF = 10


@kernel
def frame(data: Bytes, layout: int, final: bool, line: int, spans: Ints) -> tuple[int, int, int]:
    """Fill `spans` with whole records, and return their count, where they end, and the next line.

    What is left at the end of the file becomes one record, for the decoder to reject.
    """
    count, at, end = 0, 0, len(data)
    while at < end and count < spans.shape[1]:
        byte = load8(data, at)
        if layout != PACKED and (byte <= 32 or (layout == VALUES and byte in (44, 91, 93))):
            at, line = at + 1, line + (byte == _LF)
            continue
        if layout == PACKED:
            stop = packing.skip_value(data, at, end)
        elif layout == VALUES and byte == ord("{"):
            stop = json.skip_value(data, at, end)
        else:
            stop = find_byte(data, at, end, _LF)
            stop = stop if stop < end else -1
        if stop < 0 and not final:
            break
        stop = end if stop < 0 else stop
        spans[START, count], spans[SIZE, count], spans[NUMBER, count] = at, stop - at, line
        for place in range(at, stop if layout == VALUES else at):
            line += load8(data, place) == _LF
        count, at, line = count + 1, stop, line + (layout == PACKED)
    return count, at, line


@kernel
def survey(
    data: Bytes, starts: Ints, sizes: Ints, others: Keys, names: Bytes, found: Ints, done: int
) -> tuple[int, int, int]:
    """Fill `found` with each record's model (a start and a size) and episode (a value and a size).

    `others` holds "model" and the keys that are known to mean nothing. Return the record that has a
    new key, or the count; the fields that any record has; and those that all have. A model that is
    a number is spelled in `names`, the end of `data`.
    """
    some, every = 0, -1
    for i in range(done, len(starts)):
        end, present = starts[i] + sizes[i], 0
        found[0, i], found[1, i], found[2, i], found[3, i] = 0, NULL, 0, ABSENT
        kind, count, at = packing.read_item(data, starts[i], end)
        for _ in range(count if kind == packing.MAP else 0):
            kind, size, at = packing.read_item(data, at, end)
            if kind != packing.STR:
                break
            field, value = fields.field_of(data, at, size), at + size
            if field == fields.OTHER:
                other = find(others, data, at, size)
                if other < 0:
                    return i, some, every
                field = MODEL if other == 0 else field
            kind, number, at = packing.read_item(data, value, end)
            present |= (kind != packing.NIL) << field
            if field == MODEL or field == fields.EPISODE:
                kind, number = fields.as_integer(kind, number)
                row = 0 if field == MODEL else 2
                if kind == packing.STR or kind == packing.BIN:
                    found[row, i], found[row + 1, i] = at, number
                elif field == fields.EPISODE and kind != packing.NIL:
                    found[row, i], found[row + 1, i] = number, INTEGER
                elif kind == packing.INT:
                    found[0, i] = len(data) - len(names) + 20 * i
                    found[1, i] = write_decimal(names, 20 * i, number) - 20 * i
                elif kind != packing.NIL:
                    found[1, i] = 0
            if kind >= packing.STR:
                at = at + number if kind < packing.ARRAY else packing.skip_value(data, value, end)
        some, every = some | present, every & present
    return len(starts), some, every

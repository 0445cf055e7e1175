"""MessagePack transitions to the columns that learners take, with no Python for each.

This checks the shape of a record. Whether its values suit the model is the learner's to judge.
`usual` takes most records first, and the kernel here takes those that it leaves.
String states are not copied: the columns point into the records' own buffer.
"""

from typing import NamedTuple

import numpy as np

from fyke.core.jit import kernel, routine
from fyke.core.keys import Keys, KeyTable, find
from fyke.core.memory import load8
from fyke.core.packing import (
    ARRAY,
    BAD,
    BIN,
    BOOL,
    FLOAT,
    HUGE,
    INT,
    MAP,
    NIL,
    STR,
    as_float,
    read_item,
    skip_value,
)
from fyke.core.records import Bytes, Floats, Ints, Records
from fyke.learning import transitions
from fyke.learning.options import Options
from fyke.learning.transitions import ABSENT, HAS_MASK, HAS_NEXT_MASK, INTEGER, Flags, Transitions
from fyke.processors.learn import fields
from fyke.processors.learn.fields import MISSING, NOT_A_MAP, UNKNOWN_NAME, WRONG, as_integer
from fyke.processors.learn.usual import (
    ACTION,
    ID,
    NEXT_ACTION,
    NEXT_STATE,
    ROWS,
    STATE,
    UNREAD,
    read_usual,
)

_UNSIGNED = -3
"""The size of a label that is an integer above int64's range."""
_SAW_UNSIGNED = 1 << len(fields.NAMES)
_REQUIRED = 1 << fields.STATE | 1 << fields.ACTION | 1 << fields.REWARD


class Decoded(NamedTuple):
    """Transitions, one for each record."""

    batch: Transitions
    """A record with a problem has the model -1, so that learners skip it."""
    probability: Floats
    """NaN where none was given."""
    problems: Bytes
    """0, or what `fields.explain` takes."""


@routine(forceinline=False)
def _action(names: Keys, data: Bytes, kind: int, number: int, at: int) -> tuple[int, int]:
    """Return a fault or 0, and the index that an item spells: a name, or a number in any form."""
    kind, number = as_integer(kind, number)
    if kind != STR:
        return 0 if kind == INT else WRONG, number
    index = find(names, data, at, number)
    if index >= 0:
        return 0, index
    index = 0
    for place in range(at, at + number):
        digit = load8(data, place) - ord("0")
        if not 0 <= digit <= 9 or number > 9:
            return UNKNOWN_NAME, 0
        index = index * 10 + digit
    return 0 if number else UNKNOWN_NAME, index


@routine(forceinline=False)
def _mask(names: Keys, data: Bytes, count: int, at: int, end: int, row: Flags) -> tuple[int, int]:
    """Read the `count` items of a mask into `row`. Return a fault or 0, and the position after."""
    for action in range(len(row)):
        row[action] = False
    # Zeros and ones, as Gymnasium gives them, are flags where they cannot be distinct actions.
    one_each = count == len(row)
    repeats = count > 2 or (count == 2 and load8(data, at) == load8(data, at + 1))
    for place in range(at, at + count):
        one_each &= load8(data, place) >> 1 == 0xC2 >> 1 or (load8(data, place) < 2 and repeats)
    repeated = False
    for place in range(count):
        kind, number, at = read_item(data, at, end)
        if one_each:
            row[place] = number != 0
            continue
        fault, index = _action(names, data, kind, number, at)
        if fault or not 0 <= index < len(row):
            return fault if fault else UNKNOWN_NAME, at
        repeated |= row[index]
        row[index] = True
        at += number if kind == STR else 0
    return WRONG if repeated else 0, at


@routine(forceinline=False)
def _vector(data: Bytes, count: int, at: int, end: int, row: Floats) -> tuple[int, int]:
    """Read the `count` items of a vector into `row`, as `_mask` does."""
    if count != len(row):
        return WRONG, at
    for place in range(count):
        kind, number, at = read_item(data, at, end)
        if not INT <= kind <= FLOAT:
            return WRONG, at
        row[place] = as_float(kind, number)
    return 0, at


@kernel
def _decode(
    data: Bytes,
    starts: Ints,
    sizes: Ints,
    names: Keys,
    ints: Ints,
    floats: Floats,
    flags: Bytes,
    problems: Bytes,
    masks: Flags,
    vectors: Floats,
) -> int:
    """Fill the columns of the UNREAD records, and return a bit for each field that any has."""
    saw = 0
    for i in range(len(starts)):
        if problems[i] != UNREAD:
            continue
        end = starts[i] + sizes[i]
        kind, count, at = read_item(data, starts[i], end)
        fault = 0 if kind == MAP else NOT_A_MAP
        field = present = bits = 0
        ints[NEXT_STATE + 1, i] = ints[ID + 1, i] = ABSENT
        ints[NEXT_STATE, i] = ints[ID, i] = 0
        floats[1, i] = np.nan
        while count and not fault:
            count -= 1
            key, size, at = read_item(data, at, end)
            if key != STR:
                fault = NOT_A_MAP
                break
            field = fields.field_of(data, at, size)
            value = at + size
            kind, number, at = read_item(data, value, end)
            if kind == BAD:
                fault = NOT_A_MAP
                break
            if kind == NIL:
                continue
            present |= 1 << field
            if field == fields.STATE or field == fields.NEXT_STATE or field == fields.ID:
                row = STATE if field == fields.STATE else ID if field == fields.ID else NEXT_STATE
                kind, number = as_integer(kind, number)
                size = INTEGER
                if vectors.shape[2] and row != ID:
                    fault = WRONG
                    if kind == ARRAY:
                        fault, at = _vector(data, number, at, end, vectors[row >> 1, i])
                elif STR <= kind <= BIN:
                    size, number, at = number, at, at + number
                elif kind == HUGE:
                    size, present = _UNSIGNED, present | _SAW_UNSIGNED
                elif kind != INT:
                    fault = WRONG
                ints[row, i], ints[row + 1, i] = number, size
            elif field == fields.ACTION or field == fields.NEXT_ACTION:
                index = number
                if kind != INT:
                    fault, index = _action(names, data, kind, number, at)
                    at += number if kind == STR else 0
                ints[ACTION if field == fields.ACTION else NEXT_ACTION, i] = index
            elif field == fields.REWARD or field == fields.PROBABILITY:
                fault = 0 if INT <= kind <= FLOAT else WRONG
                floats[0 if field == fields.REWARD else 1, i] = as_float(kind, number)
            elif field == fields.TERMINATED or field == fields.TRUNCATED:
                fault = 0 if BOOL <= kind <= INT and not number & ~1 else WRONG
                bit = (
                    transitions.TERMINATED if field == fields.TERMINATED else transitions.TRUNCATED
                )
                bits |= bit * (number & 1)
            elif field == fields.MASK or field == fields.NEXT_MASK:
                bits |= HAS_MASK if field == fields.MASK else HAS_NEXT_MASK
                fault = WRONG
                if kind == ARRAY:
                    fault, at = _mask(names, data, number, at, end, masks[field - fields.MASK, i])
            elif kind >= STR:
                at = skip_value(data, value, end)
        if not fault and at != end:
            fault = NOT_A_MAP
        if not fault and ~present & _REQUIRED:
            fault, field = MISSING, fields.STATE
            while present >> field & 1:
                field += 1
        if fault:
            ints[STATE + 1, i] = ints[NEXT_STATE + 1, i] = ints[ID + 1, i] = INTEGER
            bits = 0
        else:
            saw |= present
        flags[i] = bits
        problems[i] = fault + 8 * field if fault else 0
    return saw


class Decoder:
    """Reads the transitions of models with these options."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._names = KeyTable()
        for name in options.action_names:
            self._names.add(name.encode())
        row_bytes = 2 * options.action_count + 16 * options.dimensions
        self.block = min(1 << 14, (8 << 20) // row_bytes)
        """How many records to read at a time, so that the columns stay small."""

    def read(self, records: Records, model: Ints | None = None) -> Decoded:
        """Decode the values of `records`. `model` gives each one's number, by default 0."""
        count, data = len(records.value_start), records.data
        width = (count | 511) + 73  # Columns 4 KiB apart would compete for the cache.
        ints, floats = np.empty((ROWS, width), np.int64), np.empty((2, width))
        flags, problems = np.empty(count, np.uint8), np.empty(count, np.uint8)
        masks = np.empty((2, count, self._options.action_count), np.bool_)
        vectors = np.zeros((2, count, self._options.dimensions))
        spans = data, records.value_start, records.value_size
        arguments = *spans, self._names.arrays, ints, floats, flags, problems
        unread, any_id = read_usual(*arguments)
        if self._options.dimensions:
            problems[:], unread = UNREAD, count
        saw = (_decode(*arguments, masks, vectors) if unread else 0) | any_id << fields.ID
        ints, floats = ints[:, :count], floats[:, :count]
        if saw & _SAW_UNSIGNED:
            data = _spell_unsigned(data, ints[0:ACTION:2], ints[1:ACTION:2])
        if problems.any():
            model = np.where(problems, -1, 0 if model is None else model)
        sizes = {"state_size": ints[STATE + 1], "next_state_size": ints[NEXT_STATE + 1]}
        columns = {name: size for name, size in sizes.items() if (size != INTEGER).any()}
        if model is not None:
            columns["model"] = model
        if saw & 1 << fields.ID:
            columns |= {"id": ints[ID], "id_size": ints[ID + 1]}
        if saw & 1 << fields.NEXT_ACTION:
            columns["next_action"] = ints[NEXT_ACTION]
        if saw & (1 << fields.MASK | 1 << fields.NEXT_MASK):
            columns |= {"mask": masks[0], "next_mask": masks[1]}
        if self._options.dimensions:
            columns |= {"vector": vectors[0], "next_vector": vectors[1]}
        batch = Transitions(ints[STATE], ints[ACTION], floats[0], ints[NEXT_STATE], flags)
        return Decoded(batch._replace(data=data, **columns), floats[1], problems)


def _spell_unsigned(data: Bytes, labels: Ints, sizes: Ints) -> Bytes:
    """Point the labels above int64's range at their digits, after a copy of `data`."""
    which = sizes == _UNSIGNED
    numbers = labels[which].view(np.uint64)
    labels[which] = len(data) + 20 * np.arange(len(numbers))
    sizes[which] = np.where(numbers < 10**19, 19, 20)
    return np.concatenate([data, numbers.astype("S20").view(np.uint8)])

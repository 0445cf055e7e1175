"""Gives each state of each model a row, in the order in which they first appear.

A state becomes a code: an integer is its own, and a string has its id in a key table. A hash table
leads from the model and the code to the row. Its hash is a multiplication by the golden ratio,
which spreads a dense range of codes with next to no collisions.
"""

import os
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from fyke.core import keys, packing
from fyke.core.jit import kernel, routine
from fyke.core.keys import Keys, KeyTable
from fyke.core.memory import grown, load8, trailing_zeros
from fyke.core.records import Bytes, Ints
from fyke.core.text import is_utf8
from fyke.learning.transitions import (
    ABSENT,
    BAD_STATE,
    INTEGER,
    MAX_STATE_BYTES,
    TERMINATED,
    TOO_MANY_STATES,
    Transitions,
)

Rows = NDArray[np.uint32]

NO_LIMIT = 1 << 62
_GOLDEN = 0x9E3779B97F4A7C15 - (1 << 64)
_APART = 0x2545F4914F6CDD1D
_SLOT = np.dtype([("code", np.int64), ("tag", np.uint32), ("row", np.uint32)])
_FULL = -1


class Spans(NamedTuple):
    """Byte strings in one buffer."""

    data: Bytes
    start: Ints
    size: Ints


class _Arrays(NamedTuple):
    slots: NDArray[np.void]
    code: Ints
    tag: Rows
    """Twice the model's number and two, and one more for a string. An empty slot has 0."""
    rows_of: Ints
    """How many rows each model has."""
    count: Ints
    seed: int


@routine(forceinline=False)
def as_integer(data: Bytes, start: int, size: int) -> tuple[bool, int]:
    """Tell whether a span is exactly how Python prints some int64, and which."""
    negative = size > 1 and load8(data, start) == 45
    digits = size - negative
    if not 1 <= digits <= 19 or (load8(data, start + negative) == 48 and size > 1):
        return False, 0
    value = 0
    for at in range(start + negative, start + size):
        digit = load8(data, at) - 48
        if not 0 <= digit <= 9:
            return False, 0
        value = value * 10 + digit
    # Nineteen digits fit 64 bits, so a value past the range shows as the wrong sign.
    value = -value if negative else value
    return (value < 0) == negative, value


@routine
def _search(index: _Arrays, code: int, tag: int) -> int:
    """Return the slot that holds the state, or the empty one where it belongs."""
    slots = index.slots
    mixed = np.uint64(((code ^ index.seed) + tag * _APART) * _GOLDEN)
    slot = mixed >> np.uint64(64 - trailing_zeros(len(slots)))
    while (slots[slot].code != code or slots[slot].tag != tag) and slots[slot].tag:
        slot = slot + np.uint64(1) & np.uint64(len(slots) - 1)
    return slot


@routine(forceinline=False)
def _row(
    index: _Arrays, texts: Keys, data: Bytes, model: int, code: int, size: int, limit: int
) -> int:
    """Return a state's row, which may be new, or else _FULL or minus a verdict."""
    tag, may_add = 2 * model + 2, index.rows_of[model] < limit
    if size >= 0:
        start = code
        is_integer, code = as_integer(data, start, size)
        if not is_integer:
            tag += 1
            code = keys.find(texts, data, start, size)
            if code < 0 and not is_utf8(data, start, size):
                return -BAD_STATE
            if code < 0 and may_add:
                code = keys.add(texts, data, start, size)
            if code < 0:
                return _FULL if may_add else -TOO_MANY_STATES
    slot = index.slots[_search(index, code, tag)]
    if not slot.tag:
        row = index.count[0]
        if not may_add or row == len(index.code):
            return _FULL if may_add else -TOO_MANY_STATES
        slot.code, slot.tag, slot.row = code, tag, row
        index.code[row], index.tag[row] = code, tag
        index.count[0] += 1
        index.rows_of[model] += 1
    return np.int64(slot.row)


@kernel
def _resolve(
    index: _Arrays,
    texts: Keys,
    b: Transitions,
    verdict: Bytes,
    rows: Rows,
    first: int,
    done: int,
    stop: int,
    ahead: bool,
    limit: int,
) -> int:
    """Fill `rows` from transition `done` on, and return where room ran out, or `stop`."""
    for signed in range(done, stop):
        i, at = np.uint64(signed), np.uint64(signed - first)
        if verdict[i]:
            continue
        model = b.model[i] if len(b.model) else 0
        size = b.state_size[i] if len(b.state_size) else INTEGER
        slot = index.slots[_search(index, b.state[i], 2 * model + 2)]
        row = following = np.int64(slot.row)
        if size != INTEGER or not slot.tag:
            row = following = _row(index, texts, b.data, model, b.state[i], size, limit)
        if ahead and row >= 0 and not b.flags[i] & TERMINATED:
            size = b.next_state_size[i] if len(b.next_state_size) else INTEGER
            slot = index.slots[_search(index, b.next_state[i], 2 * model + 2)]
            following = np.int64(slot.row)
            if size != INTEGER or not slot.tag:
                following = _row(index, texts, b.data, model, b.next_state[i], size, limit)
        if following < 0:
            if following == _FULL:
                return signed
            verdict[i] = -following
        rows[at, 0], rows[at, 1] = row, following
    return stop


@kernel
def _fill_slots(index: _Arrays) -> None:
    for row in range(index.count[0]):
        slot = index.slots[_search(index, index.code[row], np.int64(index.tag[row]))]
        slot.code, slot.tag, slot.row = index.code[row], index.tag[row], row


@kernel
def _pack(code: Ints, is_text: Rows, texts: Keys, out: Spans) -> None:
    at = 0
    for i in range(len(code)):
        out.start[i] = at
        if is_text[i]:
            size = np.int64(texts.size[code[i]])
            at = packing.write_bytes(out.data, at, texts.text, texts.start[code[i]], size, True)
        else:
            at = packing.write_int(out.data, at, code[i])
        out.size[i] = at - out.start[i]


@kernel
def unpack(data: Bytes, at: Ints, end: Ints, value: Ints, size: Ints) -> bool:
    """Read a MessagePack state at each of `at`, and move that on. Tell whether all were states.

    With one position for many values, they follow each other. Nil is read as ABSENT.
    """
    for i in range(len(value)):
        j = min(i, len(at) - 1)
        kind, number, after = packing.read_item(data, at[j], end[j])
        if kind == packing.STR:
            value[i], size[i], at[j] = after, number, after + number
        elif kind == packing.INT or kind == packing.NIL:
            value[i], size[i], at[j] = number, INTEGER if kind == packing.INT else ABSENT, after
        else:
            return False
    return True


class StateIndex:
    """Owns the index's arrays and grows them."""

    def __init__(self) -> None:
        self._texts = KeyTable()
        self._arrays = _Arrays(
            np.zeros(64, _SLOT),
            np.zeros(16, np.int64),
            np.zeros(16, np.uint32),
            np.zeros(0, np.int64),
            np.zeros(1, np.int64),
            int.from_bytes(os.urandom(7)),
        )

    def __len__(self) -> int:
        return self._arrays.count.item()

    def allow_models(self, count: int) -> None:
        """Make room for models with numbers below `count`."""
        self._arrays = self._arrays._replace(rows_of=grown(self._arrays.rows_of, count))

    def resolve(
        self, batch: Transitions, verdict: Bytes, rows: Rows, block: range, ahead: bool, limit: int
    ) -> None:
        """Put the rows of each good transition's two states in `rows`, from its start.

        Where the next state does not matter, both are the first state's.
        """
        first = done = block.start
        while True:
            arrays, texts = self._arrays, self._texts.arrays
            done = _resolve(
                arrays, texts, batch, verdict, rows, first, done, block.stop, ahead, limit
            )
            if done == block.stop:
                return
            self._grow()

    def _grow(self) -> None:
        old = self._arrays
        if len(self) < len(old.code):
            self._texts.reserve(1, MAX_STATE_BYTES)
            return
        room = 2 * len(self)
        slots = np.zeros(room * (4 if room < 1 << 16 else 2), _SLOT)
        self._arrays = old._replace(
            slots=slots, code=grown(old.code, room), tag=grown(old.tag, room)
        )
        _fill_slots(self._arrays)

    def rows(self, model: Ints, data: Bytes, value: Ints, size: Ints) -> Ints:
        """Return the rows of some states, new where need be, and -1 for text that is not UTF-8."""
        count = len(value)
        verdict, rows = np.zeros(count, np.uint8), np.empty((count, 2), np.uint32)
        batch = Transitions(value, value, np.empty(0), value, verdict, model, data, size)
        self.resolve(batch, verdict, rows, range(count), False, NO_LIMIT)
        return np.where(verdict, -1, rows[:, 0].astype(np.int64))

    def models(self, rows: Ints | slice) -> Ints:
        """Return the model of each row."""
        return (self._arrays.tag[rows] >> 1).astype(np.int64) - 1

    def packed(self, rows: Ints) -> Spans:
        """Return the rows' states as MessagePack values, one after the other."""
        code, room = self._arrays.code[rows], self.sizes(rows).sum()
        out = Spans(np.empty(room, np.uint8), np.empty_like(code), np.empty_like(code))
        _pack(code, self._arrays.tag[rows] & 1, self._texts.arrays, out)
        return out._replace(data=out.data[: out.size.sum()])

    def states(self, rows: Ints) -> list[int | str]:
        """Return the rows' states."""
        header = b"\xdd" + len(rows).to_bytes(4)
        return msgspec.msgpack.decode(header + self.packed(rows).data.tobytes())

    def sizes(self, rows: Ints) -> Ints:
        """Return the most bytes that each row's state can take when packed."""
        sizes = np.full(len(rows), packing.HEADER_BYTES)
        is_text = self._arrays.tag[rows] & 1 > 0
        sizes[is_text] += self._texts.arrays.size[self._arrays.code[rows[is_text]]]
        return sizes

"""Gives each state of each model a row, in the order in which they first appear.

A state becomes two words: an integer or a short string is its own, and a long string has its id in
a key table. A hash table leads from the model and the words to the row, and for small integers
a plain array does too. A block is first only looked up, in loops that do nothing else. The
few states that this misses are then added, in order.
"""

import os
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from fyke.core import keys, packing
from fyke.core.jit import kernel, routine
from fyke.core.keys import Keys, KeyTable
from fyke.core.memory import copy, grown, load8, load64, mix, stack_bytes
from fyke.core.records import Bytes, Ints
from fyke.core.text import is_utf8
from fyke.learning.prefetch import AHEAD, CACHED, prefetch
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
_SLOT = np.dtype([("low", np.int64), ("high", np.int64), ("owner", np.uint32), ("row", np.uint32)])
_SHORT = 15
_WHOLE, _LONG = 0, -1
"""The high word of an integer and of a long string."""
_DIRECT = 4096
_FULL = -1
_UNKNOWN = 0xFFFFFFFF
_GOLDEN = 0x9E3779B97F4A7C15 - (1 << 64)


class Spans(NamedTuple):
    """Byte strings in one buffer."""

    data: Bytes
    start: Ints
    size: Ints


class _Arrays(NamedTuple):
    slots: NDArray[np.void]
    """The owner is one more than the model's number, and 0 in an empty slot."""
    direct: Rows
    """Integers by models, as many as a power of two. The last row stands for all larger ones."""
    code: Ints
    """By row: the integer, or the string's id."""
    tag: Rows
    """By row: twice the model's number, and one more for a string."""
    counts: Ints
    """How many rows there are, and then how many each model has."""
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
def _words(texts: Keys, data: Bytes, value: int, size: int) -> tuple[int, int]:
    """Return a state's two words. A long string that is not in `texts` has the id -1."""
    if size < 0:
        return value, _WHOLE
    if size and load8(data, value) <= ord("9"):
        is_integer, integer = as_integer(data, value, size)
        if is_integer:
            return integer, _WHOLE
    if size > _SHORT:
        return keys.find(texts, data, value, size), _LONG
    source, start = data, value
    if value + 16 > len(data):
        source, start = stack_bytes(16), 0
        copy(source, 0, data, value, size)
    low = load64(source, start) & ((1 << 8 * size) - 1 if size < 8 else -1)
    high = load64(source, start + 8) & (1 << 8 * max(size - 8, 0)) - 1
    return low, high | size + 1 << 56


@routine
def _first_slot(slots: NDArray[np.void], seed: int, low: int, high: int, owner: int) -> int:
    """The golden ratio spreads a run of integers with next to no collisions. The rest is seeded."""
    mixed = (
        low * _GOLDEN + mix(seed ^ low >> 20, seed * _GOLDEN ^ high) + owner * (seed | 1) * _GOLDEN
    )
    return (mixed >> 32 & 0xFFFFFFFF) * len(slots) >> 32


@routine
def _search(slots: NDArray[np.void], at: int, low: int, high: int, owner: int) -> Any:
    """From `at` on, return the slot that holds the state, or the empty one where it belongs."""
    while True:
        slot = slots[np.uint64(at)]
        if not (slot.low ^ low | slot.high ^ high | slot.owner ^ owner) or not slot.owner:
            return slot
        at = at + 1 & len(slots) - 1


@routine
def _add(
    index: _Arrays, texts: Keys, data: Bytes, model: int, code: int, size: int, limit: int
) -> int:
    """Return a state's row, which may be new, or else _FULL or minus a verdict."""
    slots, row, (low, high) = index.slots, index.counts[0], _words(texts, data, code, size)
    slot = _search(
        slots, _first_slot(slots, index.seed, low, high, model + 1), low, high, model + 1
    )
    if slot.owner:
        return np.int64(slot.row)  # type: ignore[return-value]
    if high != _WHOLE and not is_utf8(data, code, size):
        return -BAD_STATE
    if index.counts[model + 1] >= limit:
        return -TOO_MANY_STATES
    code = low if high == _WHOLE else keys.add(texts, data, code, size)
    if row == len(index.code) or (high != _WHOLE and code == keys.FULL):
        return _FULL
    if high == _LONG:
        low = code
        slot = _search(
            slots, _first_slot(slots, index.seed, low, high, model + 1), low, high, model + 1
        )
    slot.low, slot.high, slot.owner, slot.row = low, high, model + 1, row
    index.code[row], index.tag[row] = code, 2 * model + (high != _WHOLE)
    if high == _WHOLE and 0 <= code < len(index.direct) - 1:
        index.direct[code, model] = row
    index.counts[0] += 1
    index.counts[model + 1] += 1
    return row


@kernel
def _look_up_directly(
    direct: Rows, b: Transitions, rows: Rows, start: int, stop: int, ahead: bool
) -> bool:
    """Fill `rows` for small integers, and tell whether all were there."""
    highest, outside, width = np.uint32(0), np.uint64(len(direct) - 1), np.uint64(direct.shape[1])
    for at in range(np.uint64(stop - start)):
        i = np.uint64(start) + at
        model = np.uint64(b.model[i] if len(b.model) else 0) & width - np.uint64(1)
        state, after = np.uint64(b.state[i]), np.uint64(b.next_state[i])
        if len(b.state_size) and b.state_size[i] != INTEGER:
            return False
        after = outside if len(b.next_state_size) and b.next_state_size[i] != INTEGER else after
        row, following = direct[min(state, outside), model], direct[min(after, outside), model]
        following = following if ahead & (b.flags[i] & TERMINATED == 0) else row
        rows[at, 0], rows[at, 1], highest = row, following, max(highest, row, following)
    return bool(highest != _UNKNOWN)


@kernel
def _look_up(
    slots: NDArray[np.void],
    seed: int,
    texts: Keys,
    b: Transitions,
    verdict: Bytes,
    rows: Rows,
    first: int,
    stop: int,
    ahead: bool,
) -> bool:
    """Fill `rows`, with _UNKNOWN where need be, and tell whether all were there."""
    missed, early = False, AHEAD if len(slots) > CACHED else 0
    ring = stack_bytes(1024).view(np.int64)
    for side in range(np.uint64(1 + ahead)):
        values, sizes = (b.next_state, b.next_state_size) if side else (b.state, b.state_size)
        ends = TERMINATED if side else 0
        # A state's slot is asked for `early` turns before it is read. It waits in the ring.
        for signed in range(first, stop + early):
            i, low, high, owner = np.uint64(signed), 0, 0, 0
            if signed < stop and not (verdict[i] or b.flags[i] & ends):
                low, high = _words(texts, b.data, values[i], sizes[i] if len(sizes) else INTEGER)
                owner = b.model[i] + 1 if len(b.model) else 1
            slot = _first_slot(slots, seed, low, high, owner)
            if early:
                prefetch(slots, slot, 0)
                prefetch(slots, slot, 23)
                put, get = 4 * (signed & 31), 4 * (signed - early & 31)
                ring[put], ring[put + 1], ring[put + 2], ring[put + 3] = slot, low, high, owner
                if signed < first + early:
                    continue
                slot, low, high, owner = ring[get], ring[get + 1], ring[get + 2], ring[get + 3]
            at, found = np.uint64(signed - early - first), _search(slots, slot, low, high, owner)
            row = found.row if found.owner else np.uint32(_UNKNOWN)
            rows[at, side] = row if owner or not side else rows[at, 0]
            missed |= (owner != 0) & (found.owner == 0)
    return not missed


@kernel
def _add_missed(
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
    """Complete `rows` from transition `done` on, and return where room ran out, or `stop`."""
    for i in range(done, stop):
        model = b.model[i] if len(b.model) else 0
        for side in range(1 + ahead):
            if rows[i - first, side] != _UNKNOWN or verdict[i]:
                continue
            row = rows[i - first, 0] + 0
            if not (side and b.flags[i] & TERMINATED):
                values, sizes = (
                    (b.next_state, b.next_state_size) if side else (b.state, b.state_size)
                )
                size = sizes[i] if len(sizes) else INTEGER
                row = _add(index, texts, b.data, model, values[i], size, limit)
            if row == _FULL:
                return i
            rows[i - first, side], verdict[i] = row, max(-row, 0)
    return stop


@kernel
def _move_slots(old: NDArray[np.void], slots: NDArray[np.void], seed: int) -> None:
    for entry in old:
        if entry.owner:
            low, high, owner = entry.low, entry.high, np.int64(entry.owner)
            slot = _search(slots, _first_slot(slots, seed, low, high, owner), low, high, owner)
            slot.low, slot.high, slot.owner, slot.row = low, high, owner, entry.row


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
            np.full((_DIRECT, 1), _UNKNOWN, np.uint32),
            np.zeros(16, np.int64),
            np.zeros(16, np.uint32),
            np.zeros(1, np.int64),
            int.from_bytes(os.urandom(7)),
        )

    def __len__(self) -> int:
        return self._arrays.counts.item(0)

    def allow_models(self, count: int) -> None:
        """Make room for models with numbers below `count`."""
        self._arrays = self._arrays._replace(counts=grown(self._arrays.counts, count + 1))
        if count > self._arrays.direct.shape[1]:
            self._lay_out_direct(1 << (count - 1).bit_length())

    def resolve(
        self, batch: Transitions, verdict: Bytes, rows: Rows, block: range, ahead: bool, limit: int
    ) -> None:
        """Put the rows of each good transition's two states in `rows`, from its start.

        After a termination both are the first state's. The second is set only if `ahead`.
        """
        first, stop, (slots, direct, *_, seed) = block.start, block.stop, self._arrays
        if _look_up_directly(direct, batch, rows, first, stop, ahead):
            return
        if _look_up(slots, seed, self._texts.arrays, batch, verdict, rows, first, stop, ahead):
            return
        done = first
        while True:
            tables = self._arrays, self._texts.arrays
            done = _add_missed(*tables, batch, verdict, rows, first, done, stop, ahead, limit)
            if done == stop:
                return
            self._grow()

    def _grow(self) -> None:
        old = self._arrays
        if len(self) < len(old.code):
            self._texts.reserve(1, MAX_STATE_BYTES)
            return
        room = 2 * len(self)
        slots = np.zeros(room * (8 if room < 1 << 12 else 4 if room < 1 << 16 else 2), _SLOT)
        _move_slots(old.slots, slots, old.seed)
        self._arrays = old._replace(
            slots=slots, code=grown(old.code, room), tag=grown(old.tag, room)
        )
        self._lay_out_direct(old.direct.shape[1])

    def _lay_out_direct(self, width: int) -> None:
        code, tag = self._arrays.code[: len(self)], self._arrays.tag[: len(self)]
        length = max(4 * len(self._arrays.code), _DIRECT) // width + 1
        direct = np.full((length, width), _UNKNOWN, np.uint32)
        rows = np.flatnonzero((tag & 1 == 0) & (code >= 0) & (code < length - 1))
        direct[code[rows], tag[rows] >> 1] = rows
        self._arrays = self._arrays._replace(direct=direct)

    def rows(self, model: Ints, data: Bytes, value: Ints, size: Ints) -> Ints:
        """Return the rows of some states, new where need be, and -1 for text that is not UTF-8."""
        count = len(value)
        verdict, rows = np.zeros(count, np.uint8), np.empty((count, 2), np.uint32)
        batch = Transitions(value, value, np.empty(0), value, verdict, model, data, size)
        self.resolve(batch, verdict, rows, range(count), False, NO_LIMIT)
        return np.where(verdict, -1, rows[:, 0].astype(np.int64))

    def models(self, rows: Ints | slice) -> Ints:
        """Return the model of each row."""
        return (self._arrays.tag[rows] >> 1).astype(np.int64)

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

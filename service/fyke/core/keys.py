"""A table from byte strings to small dense ids, for kernels: stream names, states, models.

Open addressing with linear probing. A slot holds half of a key's hash beside its id, so a miss
rarely touches the key's bytes, and growing or removing never hashes again. Ids are given out in
order from 0, and a removed key's id is the next to be used again. They never depend on the hash,
whose seed is random so that no input can be prepared to collide.
"""

import os
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fyke.core.jit import kernel, routine
from fyke.core.memory import copy, equal, grown, hash_bytes
from fyke.core.records import Bytes, Ints, as_array

MISSING = -1
FULL = -2
"""From `add`: leave the kernel, call `KeyTable.reserve`, and go on with the new `arrays`."""

_COUNT, _IDS, _FREE, _USED, _LIVE_BYTES, _SEED = range(6)
_LOW = 0xFFFFFFFF


class Keys(NamedTuple):
    """The table as kernels see it. The key with id i is `text[start[i] : start[i] + size[i]]`."""

    slots: Ints
    start: Ints
    size: NDArray[np.int32]
    """-1 for an id that is not in use."""
    text: Bytes
    meta: Ints


@routine
def _probe(keys: Keys, data: Bytes, start: int, size: int) -> tuple[int, int, int]:
    """Return the key's id or MISSING, the slot where the search ended, and the key's tag."""
    tag = hash_bytes(data, start, size, keys.meta[_SEED]) & 0x7FFFFFFF
    mask = len(keys.slots) - 1
    slot = tag & mask
    while True:
        entry = keys.slots[np.uint64(slot)]
        if not entry:
            return MISSING, slot, tag
        if entry >> 32 == tag:
            key = (entry & _LOW) - 1
            if keys.size[key] == size and equal(keys.text, keys.start[key], data, start, size):
                return key, slot, tag
        slot = (slot + 1) & mask


@routine
def find(keys: Keys, data: Bytes, start: int, size: int) -> int:
    """Return the id of a span's bytes, or MISSING."""
    return _probe(keys, data, start, size)[0]


@routine
def add(keys: Keys, data: Bytes, start: int, size: int) -> int:
    """Return the id of a span's bytes, giving them one if need be, or FULL."""
    key, slot, tag = _probe(keys, data, start, size)
    if key != MISSING:
        return key
    meta = keys.meta
    if meta[_COUNT] == len(keys.start) or meta[_USED] + size > len(keys.text):
        return FULL
    if meta[_FREE] == MISSING:
        key = meta[_IDS]
        meta[_IDS] += 1
    else:
        key = meta[_FREE]
        meta[_FREE] = keys.start[key]
    keys.slots[slot] = tag << 32 | key + 1
    keys.start[key] = meta[_USED]
    keys.size[key] = size
    meta[_USED] = copy(keys.text, meta[_USED], data, start, size)
    meta[_LIVE_BYTES] += size
    meta[_COUNT] += 1
    return key


@routine(forceinline=False)
def remove(keys: Keys, key: int) -> None:
    """Forget the key with this id, if it is in use."""
    size = np.int64(keys.size[key])
    if size < 0:
        return
    slots, mask = keys.slots, len(keys.slots) - 1
    hole = _probe(keys, keys.text, keys.start[key], size)[1]
    slot = (hole + 1) & mask
    while slots[slot]:
        entry = slots[slot]
        # An entry moves back into the hole unless that would put it before its first choice.
        if (slot - (entry >> 32)) & mask >= (slot - hole) & mask:
            slots[hole] = entry
            hole = slot
        slot = (slot + 1) & mask
    slots[hole] = 0
    keys.size[key] = -1
    keys.start[key] = keys.meta[_FREE]
    keys.meta[_FREE] = key
    keys.meta[_LIVE_BYTES] -= size
    keys.meta[_COUNT] -= 1


@kernel
def _look_up(
    keys: Keys, data: Bytes, starts: Ints, sizes: Ints, ids: Ints, done: int, adding: bool
) -> int:
    for i in range(done, len(ids)):
        if sizes[i] < 0:
            key = MISSING
        elif adding:
            key = add(keys, data, starts[i], sizes[i])
            if key == FULL:
                return i
        else:
            key = find(keys, data, starts[i], sizes[i])
        ids[i] = key
    return len(ids)


@kernel
def _remove_all(keys: Keys, ids: Ints) -> None:
    for key in ids:
        remove(keys, key)


@kernel
def _move_in(old: Keys, slots: Ints, text: Bytes) -> None:
    """Fill whichever of `slots` and `text` is not empty from the table."""
    mask = len(slots) - 1
    for entry in old.slots[: len(slots)]:
        if entry:
            slot = entry >> 32 & mask
            while slots[slot]:
                slot = (slot + 1) & mask
            slots[slot] = entry
    if len(text):
        used = 0
        for key in range(old.meta[_IDS]):
            if old.size[key] >= 0:
                start, old.start[key] = old.start[key], used
                used = copy(text, used, old.text, start, np.int64(old.size[key]))
        old.meta[_USED] = used


class KeyTable:
    """Owns a table's arrays and grows them. A key costs its own bytes and 30 to 45 more."""

    def __init__(self) -> None:
        meta = np.zeros(6, np.int64)
        meta[_FREE] = MISSING
        meta[_SEED] = int.from_bytes(os.urandom(7))
        slots, start, size = np.zeros(16, np.int64), np.zeros(8, np.int64), np.full(8, -1, np.int32)
        self.arrays = Keys(slots, start, size, np.empty(64, np.uint8), meta)

    def __len__(self) -> int:
        return int(self.arrays.meta[_COUNT])

    @property
    def id_limit(self) -> int:
        """One more than the highest id ever given: the length that a column by id needs."""
        return int(self.arrays.meta[_IDS])

    def reserve(self, count: int, size: int) -> None:
        """Make room for `count` more keys of `size` bytes in all. This replaces `arrays`."""
        old = self.arrays
        start, sizes = grown(old.start, len(self) + count), grown(old.size, len(self) + count, -1)
        slots, text = old.slots[:0], old.text[:0]
        if 3 * len(start) > 2 * len(old.slots):
            slots = np.zeros(1 << (3 * len(start) // 2).bit_length(), np.int64)
        if old.meta[_USED] + size > len(old.text):
            text = np.empty((old.meta[_LIVE_BYTES] + size) * 3 // 2 + self.id_limit + 64, np.uint8)
        if len(slots) or len(text):
            _move_in(old._replace(start=start, size=sizes), slots, text)
        slots, text = slots if len(slots) else old.slots, text if len(text) else old.text
        self.arrays = Keys(slots, start, sizes, text, old.meta)

    def add_spans(self, data: Bytes, starts: Ints, sizes: Ints) -> Ints:
        """Return each span's id, new where need be, or MISSING where its size is negative."""
        ids, done = np.empty(len(starts), np.int64), 0
        while (done := _look_up(self.arrays, data, starts, sizes, ids, done, True)) < len(ids):
            self.reserve(1, int(sizes[done]))
        return ids

    def find_spans(self, data: Bytes, starts: Ints, sizes: Ints) -> Ints:
        """Return each span's id, or MISSING."""
        ids = np.empty(len(starts), np.int64)
        _look_up(self.arrays, data, starts, sizes, ids, 0, False)
        return ids

    def add(self, key: bytes) -> int:
        """Return one key's id, new if need be."""
        return int(self.add_spans(*_one_span(key))[0])

    def find(self, key: bytes) -> int:
        """Return one key's id, or MISSING."""
        return int(self.find_spans(*_one_span(key))[0])

    def remove(self, ids: Ints) -> None:
        """Forget the keys with these ids."""
        _remove_all(self.arrays, ids)

    def key(self, key: int) -> bytes:
        """Return the bytes of the key with this id."""
        start = self.arrays.start[key]
        return self.arrays.text[start : start + self.arrays.size[key]].tobytes()

    def ids(self) -> Ints:
        """Return the ids in use, in rising order."""
        return np.flatnonzero(self.arrays.size[: self.id_limit] >= 0)


def _one_span(key: bytes) -> tuple[Bytes, Ints, Ints]:
    return as_array(key), np.zeros(1, np.int64), np.array([len(key)], np.int64)

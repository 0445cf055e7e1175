"""The named streams of one partition, as columns, and their records in the state topic.

A name maps to a slot, and a `SlotStore` keeps whatever the stream needs under that slot. A stream
that changed since the last checkpoint is written as one record:

    key     one byte that names the table, then the stream's name
    value   the version, 1; three zigzag varints: when the stream was last fed, by the worker's
            clock, and the offset and timestamp of that record; then the store's own bytes

A closed stream's record is deleted.
"""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from fyke.core.errors import StateError
from fyke.core.jit import kernel
from fyke.core.keys import KeyTable
from fyke.core.memory import (
    copy,
    grown,
    load8,
    read_varint,
    store8,
    unzigzag,
    write_varint,
    zigzag,
)
from fyke.core.records import NULL, Bytes, Ints, Records, select
from fyke.processors.base import PIECE_BYTES, Store

VERSION = 1

_SEEN, _OFFSET, _TIMESTAMP = range(3)
_OPEN, _DIRTY, _STORED = 1, 2, 4
_HEADER_BYTES = 32
_BLOCK = 4096


class SlotStore(Protocol):
    """What is kept for each stream."""

    def save(self, slots: Ints) -> tuple[Bytes, Ints, Ints]: ...

    def load(self, slots: Ints, data: Bytes, starts: Ints, sizes: Ints) -> None: ...

    def reset(self, slots: Ints) -> None: ...


@kernel
def _touch(slots: Ints, records: Records, now: int, last: Ints, flags: Bytes) -> None:
    for i in range(len(slots)):
        slot = slots[i]
        if slot >= 0:
            last[slot, _SEEN] = now
            last[slot, _OFFSET] = records.offset[i]
            last[slot, _TIMESTAMP] = records.timestamp[i]
            flags[slot] = flags[slot] & _STORED | _DIRTY | (records.value_size[i] != NULL)


@kernel
def _write(prefix: int, names: Records, saved: Bytes, last: Ints, out: Records) -> None:
    """Join each name and saved value into a record. `names` has the spans of both."""
    at = 0
    for i in range(len(last)):
        out.key_start[i], out.key_size[i] = at, names.key_size[i] + 1
        at = store8(out.data, at, prefix)
        at = copy(out.data, at, names.data, names.key_start[i], names.key_size[i])
        out.value_start[i], out.value_size[i] = at, NULL
        if names.value_size[i] != NULL:
            at = store8(out.data, at, VERSION)
            for column in range(3):
                at = write_varint(out.data, at, zigzag(last[i, column]))
            at = copy(out.data, at, saved, names.value_start[i], names.value_size[i])
            out.value_size[i] = at - out.value_start[i]


@kernel
def _read(data: Bytes, starts: Ints, sizes: Ints, slots: Ints, last: Ints) -> bool:
    """Move each span past its header, and tell whether all could be read."""
    for i in range(len(slots)):
        at, end = starts[i], starts[i] + sizes[i]
        if at == end or load8(data, at) != VERSION:
            return False
        at += 1
        for column in range(3):
            value, at = read_varint(data, at, end)
            last[slots[i], column] = unzigzag(value)
        if at < 0:
            return False
        starts[i], sizes[i] = at, end - at
    return True


def _blocks(slots: Ints) -> Iterator[Ints]:
    return (slots[first : first + _BLOCK] for first in range(0, len(slots), _BLOCK))


class StreamTable:
    """Which streams are open, when each was last fed, and which must be written."""

    def __init__(self, prefix: bytes, store: SlotStore) -> None:
        self._store = store
        self._prefix = prefix[0]
        self._names = KeyTable()
        self._last = np.zeros((0, 3), np.int64)
        self._flags = np.zeros(0, np.uint8)
        self._changed = False
        self._oldest = -np.inf
        """No open stream was last fed before this."""

    def __len__(self) -> int:
        return len(self._names)

    def touch(self, records: Records, now: int) -> Ints:
        """Return each record's slot, or -1 if it has no key. A null value closes its stream."""
        slots = self._slots(records.data, records.key_start, records.key_size)
        _touch(slots, records, now, self._last, self._flags)
        self._changed = True
        self._oldest = min(self._oldest, now)
        return slots

    def idle(self, since: int) -> Iterator[Records]:
        """Yield, for each stream not fed after `since`, its last record with a null value."""
        if since < self._oldest:
            return
        slots = self._having(_OPEN)
        seen = self._last[slots, _SEEN]
        self._oldest = seen.min(where=seen > since, initial=np.iinfo(np.int64).max)
        yield from map(self._closings, _blocks(slots[seen <= since]))

    def forget_all(self) -> None:
        """Close every stream, without a last word from any."""
        slots = self._having(_OPEN)
        self._store.reset(slots)
        self._flags[slots] = self._flags[slots] & _STORED | _DIRTY
        self._changed = True

    def changes(self) -> Iterator[Store]:
        """Yield the records of the streams that changed since the last call."""
        if not self._changed:
            return
        self._changed = False
        dirty = self._having(_DIRTY)
        flags = self._flags[dirty]
        opened, closed = dirty[flags & _OPEN != 0], dirty[flags & _OPEN == 0]
        for slots in _blocks(opened):
            data, starts, sizes = self._store.save(slots)
            names = self._closings(slots)._replace(value_start=starts, value_size=sizes)
            yield from self._records(slots, names, data)
        self._flags[opened] = _OPEN | _STORED
        if len(closed):
            stored = dirty[flags == _DIRTY | _STORED]
            yield from self._records(stored, self._closings(stored), self._flags[:0])
            self._remove(closed)

    def restore(self, records: Records) -> None:
        """Take this table's share of some stored records, in log order."""
        records = select(records, records.key_size > 0)
        records = select(records, records.data[records.key_start] == self._prefix)
        slots = self._slots(records.data, records.key_start + 1, records.key_size - 1)
        slots, from_end = np.unique(slots[::-1], return_index=True)
        newest = len(records.offset) - 1 - from_end
        deleted = records.value_size[newest] == NULL
        self._store.reset(slots[deleted])
        self._remove(slots[deleted])
        slots, newest = slots[~deleted], newest[~deleted]
        starts, sizes = records.value_start[newest], records.value_size[newest]
        try:
            if not _read(records.data, starts, sizes, slots, self._last):
                raise ValueError("a saved stream is damaged, or from a later fyke")
            self._store.load(slots, records.data, starts, sizes)
        except ValueError as error:
            raise StateError(f"{error}; `fyke reset` starts this input's streams anew") from None
        self._flags[slots] = _OPEN | _STORED

    def _slots(self, data: Bytes, starts: Ints, sizes: Ints) -> Ints:
        slots = self._names.add_spans(data, starts, sizes)
        self._last = grown(self._last, self._names.id_limit)
        self._flags = grown(self._flags, self._names.id_limit)
        return slots

    def _having(self, flag: int) -> Ints:
        return np.flatnonzero(self._flags & flag != 0)

    def _remove(self, slots: Ints) -> None:
        self._names.remove(slots)
        self._flags[slots] = 0

    def _closings(self, slots: Ints) -> Records:
        names, null = self._names.arrays, np.full(len(slots), NULL, np.int64)
        return Records(
            names.text,
            names.start[slots],
            names.size[slots].astype(np.int64),
            np.zeros_like(null),
            null,
            self._last[slots, _OFFSET],
            self._last[slots, _TIMESTAMP],
        )

    def _records(self, slots: Ints, names: Records, saved: Bytes) -> Iterator[Store]:
        room = np.cumsum(names.key_size + names.value_size + _HEADER_BYTES + 1)
        first = done = 0
        while first < len(slots):
            stop = max(int(np.searchsorted(room, done + PIECE_BYTES)), first + 1)
            columns = np.full((6, stop - first), -1, np.int64)
            out = Records(np.empty(room[stop - 1] - done, np.uint8), *columns)
            part = slice(first, stop)
            _write(self._prefix, select(names, part), saved, self._last[slots[part]], out)
            yield Store(out)
            first, done = stop, room[stop - 1]

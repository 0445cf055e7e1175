"""Bundles: the records of fyke's own topic, which carry transitions and steps to their homes.

One bundle holds many records of one input partition, in order, with the offsets that they had
there. That spares the broker a record for each, and lets the home name the origin of one that it
rejects. All numbers are little-endian:

    version: u8, kind: u8, partition: i32, count: i32
    count times: offset: i64, timestamp: i64, key size: u8, value size: i32 (-1 for null)
    all the keys, then all the values
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fyke.core.errors import StateError
from fyke.core.records import Ints, Records, from_pairs, select
from fyke.core.spans import gather, packed_starts
from fyke.processors.base import MAX_RECORD_BYTES, Send

VERSION = 1
TRANSITIONS, STEPS, GAP = range(3)
"""The kinds of bundle. A gap holds no records: it says that some steps were never read."""

_HEADER = struct.Struct("<BBii")
_ENTRY = np.dtype([("offset", "<i8"), ("timestamp", "<i8"), ("key", "u1"), ("value", "<i4")])
MAX_VALUE_BYTES = MAX_RECORD_BYTES - 1000
"""The largest value that fits in a bundle beside its key."""


class Arrival(NamedTuple):
    """Forwarded records of one kind, with the offsets that they had in their input."""

    kind: int
    records: Records
    partitions: Ints
    """The input partition of each record, or the one that has the gap."""


def groups(labels: Ints) -> Iterator[tuple[int, Ints]]:
    """Yield each label that is not negative, with its places in rising order."""
    if not len(labels):
        return
    small = labels.astype(np.int16) if labels.max() < 1 << 15 else labels  # sorts by radix
    order = np.argsort(small, kind="stable")
    for places in np.split(order, np.flatnonzero(np.diff(small[order])) + 1):
        if labels[places[0]] >= 0:
            yield int(labels[places[0]]), places


def forward(topic: str, kind: int, partition: int, records: Records, homes: Ints) -> Iterator[Send]:
    """Send each record to its home, unless that is negative."""
    values, targets = [], []
    for target, places in groups(homes):
        for value in _bundles(kind, partition, select(records, places)):
            values.append((None, value))
            targets.append(target)
    if values:
        yield Send(topic, from_pairs(values), np.array(targets, np.int64))


def gap(topic: str, partition: int, homes: int) -> Send:
    """Tell every home of a gap in one partition of the steps."""
    value = _HEADER.pack(VERSION, GAP, partition, 0)
    return Send(topic, from_pairs([(None, value)] * homes), np.arange(homes, dtype=np.int64))


def _bundles(kind: int, partition: int, records: Records) -> Iterator[bytes]:
    stored = np.maximum(records.value_size, 0)
    ends = np.cumsum(stored + records.key_size + _ENTRY.itemsize)
    first = 0
    while first < len(ends):
        room = (ends[first - 1] if first else 0) + MAX_RECORD_BYTES - _HEADER.size
        part = slice(first, int(ends.searchsorted(room, "right")))
        some = select(records, part)
        entries = np.empty(len(some.offset), _ENTRY)
        entries["offset"], entries["timestamp"] = some.offset, some.timestamp
        entries["key"], entries["value"] = some.key_size, some.value_size
        keys = gather(some.data, some.key_start, some.key_size)
        values = gather(some.data, some.value_start, stored[part])
        header = _HEADER.pack(VERSION, kind, partition, len(entries))
        yield b"".join([header, entries.data, keys.data, values.data])
        first = part.stop


def arrivals(topic: str, bundles: Records) -> Iterator[Arrival]:
    """Open bundles. Transitions keep their order, and so do steps and gaps."""
    runs: dict[int, list[tuple[int, list[Ints]]]] = {TRANSITIONS: [], STEPS: []}

    def take(kind: int) -> Iterator[Arrival]:
        if runs[kind]:
            partitions, parts = zip(*runs[kind], strict=True)
            records = Records(bundles.data, *map(np.concatenate, zip(*parts, strict=True)))
            runs[kind] = []
            yield Arrival(kind, records, np.repeat(partitions, [len(part[0]) for part in parts]))

    for start, size, offset in zip(*(column.tolist() for column in bundles[3:6]), strict=True):
        try:
            kind, partition, columns = _open(bundles, start, size)
        except (ValueError, struct.error) as error:
            raise StateError(
                f"the record at offset {offset} of {topic} is not one that fyke forwarded: {error}"
            ) from None
        if kind == GAP:
            yield from take(STEPS)
            yield Arrival(GAP, Records(bundles.data, *columns), np.array([partition]))
        else:
            runs[kind].append((partition, columns))
    yield from take(TRANSITIONS)
    yield from take(STEPS)


def _open(bundles: Records, start: int, size: int) -> tuple[int, int, list[Ints]]:
    value = bundles.data[start : start + max(size, 0)]
    version, kind, partition, count = _HEADER.unpack_from(value.data)
    if version != VERSION or kind > GAP or count < 0:
        raise ValueError(f"it has the version {version} and the kind {kind}")
    entries = np.frombuffer(value.data, _ENTRY, count, _HEADER.size)
    offset, timestamp, key_size, value_size = (
        entries[name].astype(np.int64) for name in _ENTRY.names or ()
    )
    sizes = np.concatenate([key_size, np.maximum(value_size, 0)])
    first = _HEADER.size + entries.nbytes
    if first + sizes.sum() != size or (value_size < -1).any():
        raise ValueError("its sizes do not add up")
    starts = start + first + packed_starts(sizes)
    return (
        kind,
        partition,
        [starts[:count], key_size, starts[count:], value_size, offset, timestamp],
    )

"""The order in which rules fire on each stream, as the steps of a Markov chain.

The partition that scans a stream keeps the last rule that fired on it, and sends each step to the
one partition that learns the chain. Records with no key count as one stream.
"""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import msgspec
import numpy as np

from fyke.core.jit import kernel
from fyke.core.keys import KeyTable
from fyke.core.memory import copy, grown
from fyke.core.records import Bytes, Ints, Records, as_array, from_pairs, select
from fyke.findings.events import Events
from fyke.processors.scan.table import StreamTable

NO_RULE = -1

_PARCEL_BYTES = 400_000
_COLUMNS = 6


class Steps(NamedTuple):
    """Steps between rules, which are indices in `names`, and the record that decided each."""

    names: list[str]
    previous: Ints
    following: Ints
    end: Ints
    records: Records


class _Parcel(msgspec.Struct, tag=1, tag_field="version"):
    """Steps on their way through Kafka."""

    topic: str
    partition: int
    names: list[str]
    columns: bytes
    """Little-endian int64: the previous rules, then the following, ends, offsets, timestamps and
    the keys' sizes."""
    keys: bytes


@kernel
def _link(slots: Ints, following: Ints, last: Ints, previous: Ints) -> None:
    for i in range(len(slots)):
        previous[i], last[slots[i]] = last[slots[i]], following[i]


@kernel
def _join_keys(records: Records, out: Bytes) -> None:
    at = 0
    for i in range(len(records.key_size)):
        at = copy(out, at, records.data, records.key_start[i], max(records.key_size[i], 0))


class Trails:
    """The last rule of each stream. It is stored by its id, so the rules may change."""

    def __init__(self, globs: Sequence[str] | None) -> None:
        self.table = StreamTable(b"t", self)
        self._globs = ["*"] if globs is None else globs
        self._ids = KeyTable()
        self._names: list[str] = []
        self._last = self._by_rule = np.zeros(0, np.int64)

    def use(self, ids: Sequence[str]) -> None:
        """Say which rules the events will be of."""
        counts = [any(fnmatchcase(name, glob) for glob in self._globs) for name in ids]
        chosen = zip(ids, counts, strict=True)
        found = [self._ids.add(name.encode()) if wanted else NO_RULE for name, wanted in chosen]
        self._by_rule = np.array(found, np.int64)

    def follow(self, records: Records, events: Events, closes: Ints, now: int) -> Steps | None:
        """Return the steps that events make. `closes` are the records that close streams."""
        rules = self._by_rule[events.rule]
        counted, nothing = rules != NO_RULE, np.full(len(closes), NO_RULE)
        span = np.concatenate([events.span[counted], closes])
        if not len(span):
            return None
        order = np.argsort(span, kind="stable")
        following = np.concatenate([rules[counted], nothing])[order]
        end = np.concatenate([events.end[counted], nothing])[order]
        deciding = select(records, span[order])
        named = deciding._replace(key_size=np.maximum(deciding.key_size, 0), value_size=following)
        slots, previous = self.table.touch(named, now), np.empty_like(following)
        self._cover(slots)
        _link(slots, following, self._last, previous)
        real = (previous != NO_RULE) & (following != NO_RULE)
        known = range(len(self._names), self._ids.id_limit)
        self._names += [self._ids.key(rule).decode(errors="replace") for rule in known]
        steps = Steps(
            self._names, previous[real], following[real], end[real], select(deciding, real)
        )
        return steps if real.any() else None

    def close_idle(self, since: int) -> None:
        """Forget the streams on which no rule has fired after `since`."""
        for closings in self.table.idle(since):
            self.reset(self.table.touch(closings, since))

    def _cover(self, slots: Ints) -> None:
        self._last = grown(self._last, int(slots.max(initial=-1)) + 1, NO_RULE)

    def save(self, slots: Ints) -> tuple[Bytes, Ints, Ints]:
        ids, rules = self._ids.arrays, self._last[slots]
        return ids.text, ids.start[rules], ids.size[rules].astype(np.int64)

    def load(self, slots: Ints, data: Bytes, starts: Ints, sizes: Ints) -> None:
        self._cover(slots)
        self._last[slots] = self._ids.add_spans(data, starts, sizes)

    def reset(self, slots: Ints) -> None:
        self._last[slots[slots < len(self._last)]] = NO_RULE


def pack(steps: Steps, topic: str, partition: int) -> Iterator[Records]:
    """Yield steps as records of the chain's topic, many in each."""
    widths = np.array([len(name.encode()) + 5 for name in steps.names])
    rows = np.stack([steps.previous, steps.following, steps.end, *steps.records[5:]])
    sizes = np.maximum(steps.records.key_size, 0)
    weight = np.cumsum(sizes + 8 * _COLUMNS + widths[rows[:2]].sum(axis=0)) // _PARCEL_BYTES
    for part in np.split(np.arange(len(weight)), np.flatnonzero(np.diff(weight)) + 1):
        records, keys = select(steps.records, part), np.empty(sizes[part].sum(), np.uint8)
        _join_keys(records, keys)
        columns = np.vstack([rows[:, part], records.key_size]).astype("<i8")
        used = np.flatnonzero(np.bincount(columns[:2].ravel()))
        columns[:2] = np.searchsorted(used, columns[:2])
        names = [steps.names[rule] for rule in used.tolist()]
        parcel = _Parcel(topic, partition, names, columns.tobytes(), keys.tobytes())
        yield from_pairs([(None, msgspec.msgpack.encode(parcel))])


def unpack(value: bytes) -> tuple[Steps, str, int]:
    """Return the steps of one such record, and their topic and partition, or raise `ValueError`."""
    parcel = msgspec.msgpack.decode(value, type=_Parcel)
    columns = np.frombuffer(parcel.columns, "<i8").reshape(_COLUMNS, -1).astype(np.int64)
    previous, following, end, offset, timestamp, key_size = columns
    if not ((columns[:2] >= 0) & (columns[:2] < len(parcel.names))).all():
        raise ValueError("a step names no rule")
    sizes = np.maximum(key_size, 0)
    starts = np.cumsum(sizes) - sizes
    records = Records(as_array(parcel.keys), starts, key_size, starts, sizes, offset, timestamp)
    return Steps(parcel.names, previous, following, end, records), parcel.topic, parcel.partition

"""The records in which a learner's state is stored, format 1.

A key is the model's prefix, a letter and the rest. States are MessagePack values, and numbers are
little-endian.

    m                          the model's figures (float64 each)
    r state                    place (int32), a byte an action that is 1 if masked, cells (float64)
    e action state next_state  its weight (float64); the action is a uint16
    i position                 digests of consecutive ids (int64); the position is an int64
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fyke.core.errors import StateError
from fyke.core.keys import KeyTable
from fyke.core.memory import grown
from fyke.core.records import NULL, Bytes, Ints, Records
from fyke.core.spans import gather, scatter
from fyke.learning.index import Spans, unpack
from fyke.learning.transitions import ABSENT, MAX_STATE_BYTES

MODEL, ROW, EDGE, IDS = b"mrei"
_PIECE_BYTES = 2 << 20


def fixed(array: NDArray[Any]) -> Spans:
    """Return the rows of an array as byte strings."""
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    width = len(data) // max(len(array), 1)
    return Spans(data, np.arange(len(array)) * width, np.full(len(array), width))


def records(prefix: Spans, kind: int, key: Sequence[Spans], value: Spans) -> Records:
    """Return records whose keys are joined from parts. A value's size may be NULL."""
    count = len(prefix.start)
    parts = [prefix, fixed(np.full(count, kind, np.uint8)), *key]
    key_size = np.sum([part.size for part in parts], axis=0)
    size = key_size + np.maximum(value.size, 0)
    start = np.cumsum(size) - size
    data, at = np.empty(size.sum(), np.uint8), start.copy()
    for part in (*parts, value):
        scatter(data, at, *part)
        at += np.maximum(part.size, 0)
    return Records(
        data, start, key_size, start + key_size, value.size, np.arange(count), np.full(count, -1)
    )


def pieces(sizes: Ints) -> Iterator[slice]:
    """Split items of these sizes, in bytes, into runs of a few MB."""
    ends = np.cumsum(sizes)
    start = 0
    while start < len(sizes):
        stop = int(ends.searchsorted(ends[start] + _PIECE_BYTES, "right"))
        yield slice(start, stop)
        start = stop


def require(holds: Any, what: str) -> None:
    """Refuse stored state that this format could not have written."""
    if not np.all(holds):
        raise StateError(f"a model's stored state is damaged: {what}")


class Stored:
    """Records of one kind, whose keys are read from left to right."""

    def __init__(self, model: Ints, records: Records, at: Ints) -> None:
        self.model, self.data, self._records = model, records.data, records
        self._at, self._end = at, records.key_start + records.key_size

    def number(self, kind: type[np.integer]) -> Ints:
        """Read a number from each key."""
        size = np.full(len(self._at), np.dtype(kind).itemsize)
        require(self._at + size <= self._end, "a key is cut short")
        start, self._at = self._at, self._at + size
        return gather(self.data, start, size).view(kind).astype(np.int64)

    def state(self) -> tuple[Ints, Ints]:
        """Read a state from each key, as a value and a size."""
        value, size = np.empty((2, len(self._at)), np.int64)
        require(unpack(self.data, self._at, self._end, value, size), "a key holds no state")
        require((size != ABSENT) & (size <= MAX_STATE_BYTES), "a key holds no state")
        return value, size

    def values(self, layout: np.dtype) -> NDArray[Any]:
        """Return the values, which all have one layout."""
        start, size = self._records.value_start, self._records.value_size
        require(size == layout.itemsize, "a value has the wrong size")
        return np.frombuffer(gather(self.data, start, size), layout)

    def integers(self) -> tuple[Ints, Ints]:
        """Return how many integers each value holds, and all of them."""
        start, size = self._records.value_start, self._records.value_size
        require(size % 8 == 0, "a value has the wrong size")
        return size // 8, gather(self.data, start, size).view(np.int64)


class Latest:
    """Keeps the last value of each key of a log, in memory that follows what is still live.

    Nothing is judged until the log has ended: a model that was reset leaves records of another
    shape, and then deletes them.
    """

    def __init__(self) -> None:
        self._keys = KeyTable()
        self._piece_of = np.zeros(0, np.int64)
        self._pieces: dict[int, tuple[Ints, Ints, Ints, Bytes]] = {}
        """By number: the ids of keys, their models, their values' sizes and the values."""
        self._count = self._held = self._live = 0

    def add(self, model: Ints, records: Records) -> None:
        """Take the next records."""
        ids = self._keys.add_spans(records.data, records.key_start, records.key_size)
        self._piece_of = grown(self._piece_of, self._keys.id_limit)
        self._piece_of[ids] = np.arange(len(ids))
        last = self._piece_of[ids] == np.arange(len(ids))
        self._piece_of[ids] = self._count
        kept = last & (records.value_size != NULL)
        size = records.value_size[kept]
        values = gather(records.data, records.value_start[kept], size)
        self._pieces[self._count] = ids[kept], model[kept], size, values
        self._count += 1
        self._held += len(values) + 24 * len(size)
        if self._held > 2 * self._live + 8 * _PIECE_BYTES:
            self._drop_replaced()

    def _drop_replaced(self) -> None:
        self._live = 0
        for number, (ids, model, size, values) in list(self._pieces.items()):
            kept = self._piece_of[ids] == number
            if not kept.all():
                values = gather(values, (size.cumsum() - size)[kept], size[kept])
                self._pieces[number] = ids[kept], model[kept], size[kept], values
            if not kept.any():
                del self._pieces[number]
            self._live += len(values) + 24 * int(kept.sum())
        self._held = self._live

    def drain(self) -> Iterator[tuple[Ints, Records]]:
        """Yield the live records after their models, in pieces of a few MB, and let go of them."""
        self._drop_replaced()
        numbers, keys = list(self._pieces), self._keys.arrays
        sizes = np.array([len(self._pieces[number][3]) for number in numbers], np.int64)
        for some in pieces(sizes):
            parts = zip(*map(self._pieces.pop, numbers[some]), strict=True)
            ids, model, size, values = map(np.concatenate, parts)
            key_size = keys.size[ids].astype(np.int64)
            data = np.concatenate([values, gather(keys.text, keys.start[ids], key_size)])
            key_start = len(values) + key_size.cumsum() - key_size
            yield model, Records(data, key_start, key_size, size.cumsum() - size, size, ids, ids)

"""The records in which a learner's state is stored, format 1.

A key is the model's prefix, a letter and the rest. States are MessagePack values, and numbers are
little-endian.

    m                          the model's figures (float64 each)
    r state                    place (int32), a byte an action that is 1 if masked, cells (float64)
    e action state next_state  weight and stamp (float64); the action is a uint16
    i position                 digests of consecutive ids (int64); the position is an int64
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fyke.core.errors import StateError
from fyke.core.jit import kernel
from fyke.core.memory import copy
from fyke.core.records import NULL, Bytes, Ints, Records
from fyke.learning.index import Spans, unpack
from fyke.learning.transitions import ABSENT, MAX_STATE_BYTES

MODEL, ROW, EDGE, IDS = b"mrei"
_PIECE_BYTES = 2 << 20


@kernel
def _append(out: Bytes, at: Ints, part: Spans) -> None:
    for i in range(len(at)):
        at[i] = copy(out, at[i], part.data, part.start[i], max(part.size[i], 0))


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
        _append(data, at, part)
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


def gathered(data: Bytes, start: Ints, size: Ints) -> Bytes:
    """Return spans one after the other."""
    out = np.empty(size.sum(), np.uint8)
    _append(out, np.cumsum(size) - size, Spans(data, start, size))
    return out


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
        return gathered(self.data, start, size).view(kind).astype(np.int64)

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
        return np.frombuffer(gathered(self.data, start, size), layout)

    def arrays(self) -> Iterator[Ints | None]:
        """Yield each value as an array of integers, or None where it deletes its key."""
        start, size = self._records.value_start, self._records.value_size
        require((size == NULL) | (size % 8 == 0), "a value has the wrong size")
        for at, length in zip(start.tolist(), size.tolist(), strict=True):
            yield None if length == NULL else self.data[at : at + length].copy().view(np.int64)

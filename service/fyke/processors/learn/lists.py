"""The parallel lists of a policy record, encoded for many states at once and cut up afterwards."""

import struct

import numpy as np
from msgspec import Raw

from fyke.core.jit import kernel
from fyke.core.memory import bits_float
from fyke.core.packing import HEADER_BYTES, write_array, write_bool, write_float, write_int
from fyke.core.records import Bytes, Ints
from fyke.core.spans import gather, packed_starts
from fyke.learning.learner import Learner

WIRE_NAMES = {"allowed": "masks"}
"""The fields of `Entries` that have another name in a record."""
_INTS, _FLOATS, _BOOLEANS = range(3)


@kernel
def _pack(rows: Ints, kind: int, nested: bool, out: Bytes, ends: Ints) -> None:
    at = 0
    for row in range(len(rows)):
        if nested:
            at = write_array(out, at, rows.shape[1])
        for column in range(rows.shape[1]):
            if kind == _FLOATS:
                at = write_float(out, at, bits_float(rows[row, column]))
            elif kind == _INTS:
                at = write_int(out, at, rows[row, column])
            else:
                at = write_bool(out, at, rows[row, column] != 0)
        ends[row + 1] = at


def pack(column: np.ndarray) -> tuple[Bytes, Ints]:
    """Return a column's rows as MessagePack values end to end, and where they start and end."""
    kind = {"f": _FLOATS, "b": _BOOLEANS}.get(column.dtype.kind, _INTS)
    words = np.ascontiguousarray(column, np.float64 if kind == _FLOATS else np.int64)
    rows = words.view(np.int64).reshape(len(column), -1)
    out = np.empty(HEADER_BYTES * (rows.size + len(rows)), np.uint8)
    ends = np.zeros(len(rows) + 1, np.int64)
    _pack(rows, kind, column.ndim == 2, out, ends)
    return out, ends


class Lists:
    """Some ranges of places, each in one model, one after the other."""

    def __init__(self, learner: Learner, ranges: list[tuple[int, int, int]]) -> None:
        """`ranges` holds a model's number, a first place and an end for each, and is not empty."""
        model, first, end = np.array(ranges, np.int64).T
        counts = end - first
        starts = packed_starts(counts)
        self.starts: list[int] = starts.tolist()
        """The row at which each range starts."""
        places = np.arange(counts.sum()) + np.repeat(first - starts, counts)
        states, entries = learner.entries(np.repeat(model, counts), places)
        self.state_sizes = states.value_size
        text = gather(states.data, states.value_start, states.value_size)
        self._columns = {"states": (text, np.append(0, np.cumsum(states.value_size)))}
        self._allowed = entries.allowed
        for name, column in entries._asdict().items():
            if column is not None:
                self._columns[WIRE_NAMES.get(name, name)] = pack(column)

    def cut(self, start: int, count: int) -> dict[str, Raw]:
        """Return each list for `count` rows from `start`."""
        header = struct.pack(">BI", 0xDD, count)
        lists = {
            name: Raw(header + data.data[ends[start] : ends[start + count]])
            for name, (data, ends) in self._columns.items()
        }
        if self._allowed is not None and self._allowed[start : start + count].all():
            del lists["masks"]
        return lists

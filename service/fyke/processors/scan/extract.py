"""From the values that shippers send to the text that is scanned: a JSON field, a terminator.

Offsets count the text that comes out of here. An input that uses neither is never copied.
"""

from typing import NamedTuple

import numpy as np

from fyke.core.jit import kernel, routine
from fyke.core.json import ABSENT, MALFORMED, find_field, read_string, skip_value
from fyke.core.memory import copy, equal, load8
from fyke.core.records import NULL, Bytes, Ints, Records, as_array, select


class Texts(NamedTuple):
    """Records, and the text of each as a span of `data`. A null value keeps its size of -1."""

    records: Records
    data: Bytes
    start: Ints
    size: Ints

    def without_nulls(self) -> "Texts":
        """Leave out the records that have no value."""
        kept = self.size != NULL
        return Texts(select(self.records, kept), self.data, self.start[kept], self.size[kept])


class Refusal(NamedTuple):
    """A record that has no text."""

    record: int
    kind: str
    reason: str


@routine
def _locate(data: Bytes, start: int, end: int, path: Bytes, dots: Ints) -> int:
    """Return where a dotted path's value starts. Its last parts may be one name with dots."""
    for depth in range(len(dots), -1, -1):
        at, done = start, 0
        for level in range(depth + 1):
            stop = dots[level] if level < depth else len(path)
            if level and load8(data, at) != ord("{"):
                at = ABSENT
            else:
                at = find_field(data, at, end, path[done:stop])
            done = stop + 1
            if at < 0:
                break
        if at != ABSENT:
            return at
    return ABSENT


@kernel
def _read_fields(
    data: Bytes, starts: Ints, sizes: Ints, path: Bytes, dots: Ints, out: Bytes, found: Ints
) -> None:
    """Write the fields one after another, and replace each span with its field's."""
    to = 0
    for i in range(len(starts)):
        if sizes[i] == NULL:
            continue
        at, end = starts[i], starts[i] + sizes[i]
        if sizes[i] >= 3 and load8(data, at) == 0xEF:  # a byte order mark
            at += 3
        at = _locate(data, at, end, path, dots)
        starts[i] = to
        if at >= 0:
            if load8(data, at) == ord('"'):
                at, to = read_string(data, at, end, out, to)
            elif load8(data, at) == ord("n"):
                at = ABSENT
            else:
                first, at = at, skip_value(data, at, end)
                to = copy(out, to, data, first, max(at - first, 0))
        sizes[i], found[i] = to - starts[i], min(at, 0)


@kernel
def _terminate(data: Bytes, starts: Ints, sizes: Ints, ending: Bytes, out: Bytes) -> None:
    to, width = 0, len(ending)
    for i in range(len(starts)):
        start, size = starts[i], sizes[i]
        if size != NULL:
            starts[i] = to
            to = copy(out, to, data, start, size)
            if size < width or not equal(data, start + size - width, ending, 0, width):
                to = copy(out, to, ending, 0, width)
            sizes[i] = to - starts[i]


def _room(sizes: Ints, extra: int) -> Bytes:
    return np.empty(int(sizes.sum()) + (extra + 1) * len(sizes), np.uint8)


class Extractor:
    """Finds the text in the values of one input."""

    def __init__(self, field: str | None, terminator: str | None) -> None:
        self._field = field
        self._path = as_array((field or "").encode())
        self._dots = np.flatnonzero(self._path == ord("."))
        self._ending = as_array((terminator or "").encode())

    def texts(self, records: Records) -> tuple[Texts, list[Refusal]]:
        """Return the records that have a text, and why the others have none."""
        data, starts, sizes = records.data, records.value_start, records.value_size
        refusals = []
        if self._field or len(self._ending):
            starts, sizes = starts.copy(), sizes.copy()
        if self._field:
            data, found = _room(sizes, 0), np.zeros(len(sizes), np.int64)
            _read_fields(records.data, starts, sizes, self._path, self._dots, data, found)
            if found.any():
                refusals = [self._refusal(i, found[i]) for i in np.flatnonzero(found).tolist()]
                good = found == 0
                records, starts, sizes = select(records, good), starts[good], sizes[good]
        if len(self._ending):
            source, data = data, _room(sizes, len(self._ending))
            _terminate(source, starts, sizes, self._ending, data)
        return Texts(records, data, starts, sizes), refusals

    def _refusal(self, index: int, problem: int) -> Refusal:
        if problem == MALFORMED:
            return Refusal(index, "json", "the value is not a JSON object")
        return Refusal(index, "field", f"the value has no field {self._field!r}")

"""The table in which episodes, decisions and early rewards wait, and how it is stored.

A row is a key, a few numbers, and spans of a heap that hold MessagePack values as they arrived.
Rows refer to each other by number. They are stored eight to a record, and come back under the same
numbers. A record holds, little-endian: the rows' numbers as int64, with each span as its size; each
row's key size as int64 (-1 where there is no row); then the keys; then the spans' bytes.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fyke.core.errors import StateError
from fyke.core.jit import kernel
from fyke.core.keys import Keys, KeyTable
from fyke.core.memory import copy, grown
from fyke.core.records import NULL, Bytes, Ints, Records, as_array
from fyke.core.spans import gather, packed_starts, scatter
from fyke.processors.base import PIECE_BYTES

# A span is its start times 2 ** SIZE_BITS, plus its size. 0 is no span.
STATE, MASK, ACTION, PROBABILITY, NEXT_STATE, NEXT_MASK, NEXT_ACTION, SPANS = range(8)
SIZE_BITS = 16
SIZE_MASK = (1 << SIZE_BITS) - 1

FLAGS, EPISODE, LINK, SERIAL, STAMP, TIME, REWARD, HEARD, PARTITION, OFFSET, WIDTH = range(7, 18)
"""The other columns. Times and rewards are the bits of floats.

| Column | Episode | Decision | Early reward |
| EPISODE | how many rows refer to it | its episode | its episode |
| LINK | its latest decision | the next in the queue | the next with its id |
| SERIAL | windows opened before this are closed | when it was taken | |
| STAMP | when it was last heard of | when it joined the queue | when it came |
| TIME | the latest time of a state or action | its time | its time |

SERIAL and STAMP count events. HEARD is STAMP by the clock, in epoch milliseconds. An early reward
keeps its whole event under STATE, to be rejected with if no decision claims it.
"""

# The bits of FLAGS, which is 0 in a row that is not in use.
IS_EPISODE, IS_DECISION, IS_EARLY, CHAINED, QUEUED, REWARDED = (1 << bit for bit in range(6))
TERMINATED, TRUNCATED, DISCARDED, MOVED_ON, ONE_STEP = (1 << bit for bit in range(6, 11))

# The places of `Table.meta`.
EVENTS, FIRST, LAST, SCATTERED, HEAP_USED = range(5)

NONE = -1
BLOCK_BITS = 3
_BLOCK = 1 << BLOCK_BITS
_FIXED = _BLOCK * (WIDTH + 1) * 8


class Table(NamedTuple):
    """The table as kernels see it."""

    keys: Keys
    rows: Ints
    heap: Bytes
    dirty: NDArray[np.bool_]
    """By block of rows."""
    meta: Ints


@kernel
def _move_spans(rows: Ints, old: Bytes, new: Bytes) -> int:
    """Return the size of all spans, and move them to `new` unless that is empty."""
    at = 0
    for row in range(len(rows)):
        for column in range(SPANS):
            size = rows[row, column] & SIZE_MASK
            if size and len(new):
                copy(new, at, old, rows[row, column] >> SIZE_BITS, size)
                rows[row, column] = at << SIZE_BITS | size
            at += size
    return at


class Waiting:
    """Owns the table's arrays."""

    def __init__(self) -> None:
        self.keys = KeyTable()
        self._rows = np.zeros((_BLOCK, WIDTH), np.int64)
        self._heap = np.empty(0, np.uint8)
        self._dirty = np.zeros(1, np.bool_)
        self._stored = np.zeros(1, np.bool_)
        self.meta = np.array([0, NONE, NONE, 0, 0], np.int64)
        self.live_bytes = 0
        """The size of the spans when the heap was last tidied."""

    @property
    def arrays(self) -> Table:
        return Table(self.keys.arrays, self._rows, self._heap, self._dirty, self.meta)

    @property
    def rows(self) -> Ints:
        return self._rows[: self.keys.id_limit]

    def span(self, row: int, column: int) -> bytes:
        start, size = divmod(int(self._rows[row, column]), 1 << SIZE_BITS)
        return self._heap[start : start + size].tobytes()

    def reserve(self, rows: int, key_bytes: int, heap_bytes: int) -> None:
        """Make room for that much more. This replaces `arrays`."""
        self.keys.reserve(rows, key_bytes)
        blocks = (max(self.keys.id_limit, len(self.keys) + rows) >> BLOCK_BITS) + 1
        self._rows = grown(self._rows, blocks * _BLOCK)
        self._dirty, self._stored = grown(self._dirty, blocks), grown(self._stored, blocks)
        if self.meta[HEAP_USED] + heap_bytes > len(self._heap):
            self.tidy(heap_bytes)

    def tidy(self, spare: int = 0) -> None:
        """Move the spans in use to a new heap, with room enough to pay for the next time."""
        old, self._heap = self._heap, np.empty(0, np.uint8)
        self.live_bytes = _move_spans(self.rows, old, self._heap)
        self._heap = np.empty(2 * (self.live_bytes + spare) + 32 * len(self.rows) + 1, np.uint8)
        self.meta[HEAP_USED] = _move_spans(self.rows, old, self._heap)

    def save(self, prefix: bytes) -> Iterator[Records]:
        """Yield the blocks that changed, each under `prefix` and its number as a big-endian u32."""
        changed = np.flatnonzero(self._dirty)
        self._dirty[changed] = False
        usual_bytes = _FIXED + _BLOCK * int(self.meta[HEAP_USED]) // max(len(self.keys), 1)
        step = max(PIECE_BYTES // usual_bytes, 64)
        for first in range(0, len(changed), step):
            blocks = changed[first : first + step]
            numbers = blocks[:, None] * _BLOCK + np.arange(_BLOCK)
            in_use = self._rows[numbers, FLAGS].any(axis=1)
            wanted = in_use | self._stored[blocks]
            self._stored[blocks] = in_use
            if wanted.any():
                yield self._encode(prefix, numbers[wanted], in_use[wanted])

    def _encode(self, prefix: bytes, numbers: Ints, in_use: NDArray[np.bool_]) -> Records:
        keys, count = self.keys.arrays, len(numbers)
        rows = self._rows[numbers]
        live = rows[:, :, FLAGS] != 0
        known = np.where(live, numbers, 0)
        key_sizes = np.where(live, keys.size[known], 0).astype(np.int64)
        starts = (rows[:, :, :SPANS] >> SIZE_BITS).ravel()
        rows[:, :, :SPANS] &= SIZE_MASK
        fixed = np.hstack([rows.reshape(count, -1), np.where(live, key_sizes, NONE)]).astype("<i8")
        head = np.hstack(
            [
                np.tile(as_array(prefix), (count, 1)),
                (numbers[:, :1] >> BLOCK_BITS).astype(">u4").view(np.uint8),
                fixed.view(np.uint8),
            ]
        )
        name_size, head_size = len(prefix) + 4, head.shape[1]
        span_sizes = rows[:, :, :SPANS].reshape(count, -1)
        sizes = np.hstack([np.full((count, 1), head_size), key_sizes, span_sizes])
        places = packed_starts(sizes.ravel()).reshape(sizes.shape)
        out = np.empty(sizes.sum(), np.uint8)
        for part, data, origins in (
            (slice(0, 1), head.ravel(), np.arange(count) * head_size),
            (slice(1, 1 + _BLOCK), keys.text, keys.start[known].ravel()),
            (slice(1 + _BLOCK, None), self._heap, starts),
        ):
            scatter(out, places[:, part].ravel(), data, origins, sizes[:, part].ravel())
        first, none = places[:, 0].copy(), np.full(count, -1)
        value_sizes = np.where(in_use, sizes.sum(axis=1) - name_size, NULL)
        name_sizes = np.full(count, name_size)
        return Records(out, first, name_sizes, first + name_size, value_sizes, none, none)

    def load(self, blocks: Mapping[int, bytes], meta: list[int]) -> None:
        """Fill an empty table from each block's last value, or raise `StateError`."""
        self.meta[:HEAP_USED] = meta
        if not blocks:
            return _require(meta[FIRST] == meta[LAST] == NONE)
        numbers = np.array(sorted(blocks), np.int64)
        values = [blocks[number] for number in numbers.tolist()]
        data, lengths = as_array(b"".join(values)), np.array(list(map(len, values)), np.int64)
        _require(lengths.min() >= _FIXED)
        fixed = gather(data, packed_starts(lengths), np.full(len(values), _FIXED)).view("<i8")
        fixed = fixed.reshape(len(values), -1)
        rows, key_sizes = fixed[:, :-_BLOCK].reshape(-1, _BLOCK, WIDTH), fixed[:, -_BLOCK:]
        span_sizes = rows[:, :, :SPANS].reshape(len(values), -1)
        sizes = np.hstack([np.full((len(values), 1), _FIXED), key_sizes.clip(0), span_sizes])
        _require(sizes.min() >= 0 and sizes.max() <= SIZE_MASK)
        _require((sizes.sum(axis=1) == lengths).all())
        _require(((key_sizes > 0) == (rows[:, :, FLAGS] != 0)).all())
        starts = packed_starts(sizes.ravel()).reshape(sizes.shape)

        def spread(part: Ints) -> Ints:
            whole = np.zeros((numbers[-1] + 1, *part.shape[1:]), np.int64)
            whole[numbers] = part
            return whole.ravel()

        names = slice(1, 1 + _BLOCK)
        self._load_keys(data, spread(starts[:, names]), spread(sizes[:, names]))
        self.reserve(0, 0, 0)
        self.rows[:] = spread(rows).reshape(-1, WIDTH)
        spans = np.where(span_sizes, starts[:, names.stop :] << SIZE_BITS | span_sizes, 0)
        self.rows[:, :SPANS], self._heap = spread(spans).reshape(-1, SPANS), data
        self.tidy()
        self._stored[numbers] = True
        return self._check_links()

    def _load_keys(self, data: Bytes, starts: Ints, sizes: Ints) -> None:
        """Give each key the number that it had, by keeping the holes filled meanwhile."""
        holes = np.flatnonzero(sizes == 0)
        fillers = (holes << 8).astype("<i8").view(np.uint8)  # no real key starts with 0
        starts[holes], sizes[holes] = len(data) + 8 * np.arange(len(holes)), 8
        self.keys.add_spans(np.concatenate([data, fillers]), starts, sizes)
        _require(len(self.keys) == len(sizes))
        self.keys.remove(holes[::-1].copy())

    def _check_links(self) -> None:
        flags = self.rows[:, FLAGS]
        used = self.rows[flags != 0]
        owners = used[used[:, FLAGS] & IS_EPISODE == 0, EPISODE]
        links = np.concatenate([used[:, LINK], self.meta[FIRST : LAST + 1]])
        targets = np.concatenate([owners, links[links != NONE]])
        _require(((targets >= 0) & (targets < len(flags))).all())
        _require(flags[targets].all() and (flags[owners] & IS_EPISODE).all())


def _require(holds: bool | np.bool_) -> None:
    if not holds:
        raise StateError("the stored steps that wait for rewards are damaged")

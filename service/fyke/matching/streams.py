"""Many streams as columns: 40 bytes for each, and 4 for each node that is live in it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fyke.core.errors import StateError
from fyke.core.memory import grown
from fyke.core.records import Bytes, Ints, as_array
from fyke.matching.automaton import runs
from fyke.matching.kernels import saved
from fyke.matching.kernels.layout import Row, Spans, Store
from fyke.matching.kernels.utf8 import unpack_look
from fyke.matching.scanning import BUDGET, Ends, Engines, as_ints, as_text, checked_spans

if TYPE_CHECKING:
    from fyke.matching.matcher import Matcher

_AT_ONCE = 1 << 12  # streams that are saved and loaded together when the rules change
_CAUSES = {
    saved.DAMAGED: "is damaged",
    saved.OTHER_VERSION: f"is not in version {saved.VERSION} of the format, which this fyke reads",
    saved.OTHER_TEXT: "was saved with another setting of utf8",
}


class SavedStreamError(StateError, ValueError):
    """A saved stream cannot be read. `index` is its place in the batch."""

    def __init__(self, message: str, index: int = 0) -> None:
        super().__init__(message)
        self.index = index


class Streams:
    """Streams that the caller numbers with slots, densely from 0. An unused slot is a fresh one."""

    def __init__(self, engines: Engines) -> None:
        self._engines = engines
        self.store = Store(table=Row.rows(1), nodes=np.empty(256, np.int32))
        self.address = self.store.address
        self._unfinished = (b"", np.zeros(0, bool))

    @property
    def nbytes(self) -> int:
        """The memory that the streams take."""
        return self.store.table.nbytes + self.store.nodes.nbytes

    def feed_many(
        self, data: Any, starts: Ints, sizes: Ints, slots: Ints, budget: int = BUDGET
    ) -> Iterator[Ends]:
        """Feed spans of `data` to their slots in order, and yield the ends in one or more parts.

        A negative size closes its slot, which is then fresh. Slot -1 is a whole text of its own.
        A part stops within a block of text after `budget` ends. Between parts, the streams stand
        at `done` and `consumed`: they may be saved, but only other `Streams` may be fed.
        """
        data = as_text(data)
        starts, sizes = checked_spans(data, starts, sizes)
        with self._engines.lock:
            slots = self._rows(slots, lowest=-1) - 1
        if len(slots) != len(starts):
            raise ValueError("a batch has a slot for each span")
        return self._engines.batch(
            self, data, Spans(starts=starts, sizes=sizes, slots=slots), budget
        )

    def offsets(self, slots: Ints) -> Ints:
        """Return how many bytes each stream has been fed."""
        with self._engines.lock:
            rows = self._rows(slots)
            return self.store.table["offset"][rows]

    def reset(self, slots: Ints) -> None:
        """Make streams fresh, without the ends that closing them would report."""
        with self._engines.lock:
            rows = self._rows(slots)
            self.store.table[rows] = 0

    def live(self, slots: Ints, rules: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Tell of each stream whether it holds a partial match of one of the rules in a mask.

        An unfinished character counts as one. A leading repeat that cannot affect an end does not.
        """
        rules = np.asarray(rules, bool)
        if self._unfinished[0] != b"+" + rules.tobytes():
            self._unfinished = b"+" + rules.tobytes(), self._engines.compiled.unfinished(rules)
        with self._engines.lock:
            chosen = self._rows(slots)
            rows = self.store.table[chosen]
            nodes = self.store.nodes[runs(rows["start"], rows["count"])]
        result = (unpack_look.py_func(rows["look"])[2] > 0) & rules.any()
        result[np.repeat(np.arange(len(rows)), rows["count"])[self._unfinished[1][nodes]]] = True
        return result

    def save(self, slots: Ints) -> tuple[Bytes, Ints, Ints]:
        """Return the streams in the saved format, as a buffer with starts and sizes."""
        engines = self._engines
        with engines.lock:
            rows = self._rows(slots)
            out, edges = np.empty(64 * len(rows) + 256, np.uint8), np.zeros(len(rows) + 1, np.int64)
            addresses = engines.work.address, engines.compiled.names.address, self.store.address
            done = 0
            while (done := done + saved.save(*addresses, rows[done:], out, edges[done:])) < len(
                rows
            ):
                out = grown(out, 4 * len(out))
        return out[: edges[-1]], edges[:-1], np.diff(edges)

    def load(self, slots: Ints, data: Any, starts: Ints, sizes: Ints) -> None:
        """Replace streams with saved ones. Raise `SavedStreamError`, changing none, if one is bad.

        Rules that were not there when a stream was saved start with no partial match.
        """
        engines, data = self._engines, as_array(as_text(data))
        starts, sizes = (column.copy() for column in checked_spans(data, starts, sizes))
        sizes.clip(0, out=sizes)
        with engines.lock:
            rows = self._rows(slots)
            if len(rows) != len(starts):
                raise ValueError("a batch has a slot for each saved stream")
            status, room = saved.NO_ROOM, 4 * len(rows) + 64
            while status == saved.NO_ROOM:
                loaded = Store(table=Row.rows(len(rows)), nodes=np.empty(room, np.int32))
                addresses = engines.work.address, engines.compiled.names.address, loaded.address
                (status, index), room = saved.load(*addresses, data, starts, sizes), 8 * room
            if status != saved.FINE:
                raise SavedStreamError(f"a saved stream {_CAUSES[status]}", index)
            store = self.store
            if store.used + loaded.used > len(store.nodes):
                self.make_room(loaded.used)
            loaded.table["start"] += store.used
            store.table[rows] = loaded.table
            store.nodes[store.used : store.used + loaded.used] = loaded.nodes[: loaded.used]
            store.used += loaded.used

    def moved_to(self, matcher: "Matcher") -> "Streams":
        """Return a copy of all the streams, in the same slots, for a matcher with other rules."""
        moved, table = matcher.streams(), self.store.table[1:]
        slots = np.flatnonzero(table["offset"])[::-1]  # the highest first, to grow only once
        for start in range(0, len(slots), _AT_ONCE):
            some = slots[start : start + _AT_ONCE]
            moved.load(some, *self.save(some))
        return moved

    def fingerprint(self, slot: int) -> bytes:
        """Return bytes that two streams share only if the same text would give them the same ends.

        The offset is left out, so those ends are the same but for a shift.
        """
        data = self.save(np.array([slot]))[0].tobytes()
        return data[: saved.OFFSET_AT] + data[saved.OFFSET_STOP :]

    def make_room(self, count: int) -> None:
        """Move the live nodes together, with room for `count` more. The caller holds the lock."""
        store = self.store
        rows = np.flatnonzero(store.table["count"])
        starts, counts = store.table["start"][rows], store.table["count"][rows]
        used = int(counts.sum())
        nodes = np.empty(used * 3 // 2 + 2 * count + len(store.table) + 256, np.int32)
        nodes[:used] = store.nodes[runs(starts, counts)]
        store.table["start"][rows] = np.cumsum(counts) - counts
        store.nodes, store.used = nodes, used

    def reserve(self, count: int) -> None:
        """Make sure that there are `count` slots. The caller holds the lock."""
        if count >= len(self.store.table):
            table: Any = grown(self.store.table, count + 1)
            self.store.table = table

    def _rows(self, slots: Any, lowest: int = 0) -> Ints:
        slots = as_ints(slots)
        if len(slots):
            if slots.min() < lowest:
                raise ValueError(f"slots count from {lowest}")
            self.reserve(int(slots.max()) + 1)
        return slots + 1

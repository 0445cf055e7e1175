"""Streams with a second pass: each also has a run of bytes in one arena, with its history."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fyke.core.memory import grown
from fyke.core.records import Bytes, Ints, as_array
from fyke.core.spans import scatter
from fyke.findings import saved
from fyke.findings.events import Events
from fyke.findings.kernels import state
from fyke.findings.kernels.layout import Damaged, Slot
from fyke.findings.streams import Streams
from fyke.findings.workspace import Workspace
from fyke.matching.matcher import Matcher
from fyke.matching.scanning import NO_SLOTS, Ends, as_text
from fyke.matching.streams import SavedStreamError


class HistoryStreams(Streams):
    """Slot `n` has row `n + 1`. Slot 0 serves a whole text that the matcher reports in parts."""

    def __init__(self, matcher: Matcher, workspace: Workspace) -> None:
        super().__init__(matcher)
        self._workspace = workspace
        self.rows = Slot.rows(1)
        self.arena = np.empty(0, np.uint8)
        self.used = 0

    def feed_many(self, data: Any, starts: Ints, sizes: Ints, slots: Ints) -> Iterator[Events]:
        parts = self._first_pass.feed_many(data, starts, sizes, slots)
        self._cover(slots)
        return self._second_pass(parts, data, starts, sizes, slots)

    def scan_spans(self, data: Any, starts: Ints, sizes: Ints) -> Iterator[Events]:
        parts = self._matcher.scan_spans(data, starts, sizes)
        return self._second_pass(parts, data, starts, sizes, NO_SLOTS)

    def _second_pass(self, parts: Iterator[Ends], data: Any, *columns: Ints) -> Iterator[Events]:
        text, reached = as_array(as_text(data)), (0, 0)
        starts, sizes, slots = map(_for_kernels, columns)
        for ends in parts:
            yield self._workspace.run(self, text, (starts, sizes, slots), ends, reached)
            reached = ends.done, ends.consumed

    def save(self, slots: Ints) -> tuple[Bytes, Ints, Ints]:
        data, first_starts, first_sizes = super().save(slots)
        rows = self._rows(slots)
        sizes = saved.HEADER + rows["size"] + first_sizes
        starts, out = np.cumsum(sizes) - sizes, np.empty(sizes.sum(), np.uint8)
        saved.write_headers(out, starts, rows["size"])
        scatter(out, starts + saved.HEADER, self.arena, rows["start"].copy(), rows["size"].copy())
        scatter(out, starts + sizes - first_sizes, data, first_starts, first_sizes)
        return out, starts, sizes

    def _adopt(self, slots: Ints, data: Bytes, starts: Ints, sizes: Ints) -> None:
        if self.used + (total := int(sizes.sum())) > len(self.arena):
            self.make_room(total)
        rows = Slot.rows(len(slots))
        places = self.used + np.cumsum(sizes) - sizes
        rows["offset"], rows["start"] = self.offsets(slots), places
        rows["size"] = rows["room"] = sizes
        scatter(self.arena, places, data, starts, sizes)
        self.rows[slots + 1], self.used = rows, self.used + total
        self._workspace.admit(int(sizes.max(initial=0)))
        nothing = np.zeros(len(slots), np.int64)
        spans = nothing, nothing, slots.astype(np.int64)
        only_check = Ends(NO_SLOTS, NO_SLOTS, NO_SLOTS, done=len(slots), consumed=-1)
        try:
            self._workspace.run(self, data, spans, only_check, (0, 0))
        except Damaged:
            self.reset(slots)
            raise SavedStreamError("a saved stream is damaged", self._workspace.span) from None

    def reset(self, slots: Ints) -> None:
        super().reset(slots)
        self._cover(slots)
        self.rows["offset"][slots + 1] = self.rows["size"][slots + 1] = 0

    def horizon(self, slots: Ints) -> Ints:
        kept = self._header_field(slots, state.SIZE_AT, "<u4")
        return np.minimum(self.offsets(slots) - kept, super().horizon(slots))

    def lines(self, slots: Ints) -> Ints:
        return self._header_field(slots, 0, "<i8")

    def make_room(self, size: int) -> None:
        """Move the streams' bytes together, with room for `size` more."""
        rows = self.rows
        sizes = rows["size"].copy()
        room = np.minimum(rows["room"], 2 * sizes)
        starts, self.used = np.cumsum(room) - room, int(room.sum())
        arena = np.empty(self.used * 3 // 2 + 2 * size + len(rows), np.uint8)
        scatter(arena, starts, self.arena, rows["start"] * (sizes > 0), sizes)
        self.arena, rows["start"], rows["room"] = arena, starts, room

    def _outlook(self, slot: int) -> object:
        (row,) = self._rows(np.array([slot]))
        own = self.arena[row["start"] :][state.KEY_AT : row["size"]]
        return super()._outlook(slot), own.tobytes()

    def _cover(self, slots: Ints) -> None:
        super()._cover(slots)
        self.rows = grown(self.rows, self._count + 1)

    def _rows(self, slots: Ints) -> np.ndarray:
        self._cover(slots)
        return self.rows[np.asarray(slots) + 1]

    def _header_field(self, slots: Ints, at: int, kind: str) -> Ints:
        rows, values = self._rows(slots), np.zeros(len(slots), np.int64)
        fed = rows["size"] > 0
        places = rows["start"][fed, None] + at + np.arange(np.dtype(kind).itemsize)
        values[fed] = self.arena[places].view(kind)[:, 0]
        return values


def _for_kernels(column: Ints) -> Ints:
    """Return a checked column as the one type of array that the kernel is compiled for."""
    column = np.asarray(column, np.int64)
    return column if column.flags.carray else column.copy()

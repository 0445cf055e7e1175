"""Streams that are scanned without their colour codes, while offsets count every byte.

The finder sees only the kept bytes. For each stream this keeps where bytes were removed, as far
back as an event can still reach, and turns the finder's offsets into those of the original.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from fyke.core.memory import grown
from fyke.core.records import Bytes, Ints
from fyke.findings import escapes
from fyke.findings.escapes import ESC, HIGH, KEPT, LOW, MODE, POSITION, REMOVED
from fyke.findings.events import Events

if TYPE_CHECKING:
    from fyke.findings.finder import Finder
    from fyke.findings.streams import Streams


class Uncolored:
    """A finder's streams, behind the same methods.

    With `active=False` nothing is removed, and a stream that was saved with colours stripped still
    keeps its offsets. Until one is loaded, every call goes straight through.
    """

    def __init__(self, streams: "Streams", active: bool = True) -> None:
        self._inner = streams
        self._active = self._mapping = active
        self._streams = np.zeros((0, escapes.COLUMNS), np.int64)
        self._marks = np.zeros((1, 2), np.int64)
        self._used = 0

    def feed_many(self, data: Bytes, starts: Ints, sizes: Ints, slots: Ints) -> Iterator[Events]:
        """Yield the events that the spans decide."""
        if not self._mapping:
            yield from self._inner.feed_many(data, starts, sizes, slots)
            return
        named = slots[slots >= 0]
        self._cover(named)
        total = int(np.maximum(sizes, 0).sum())
        runs = np.empty((escapes.most_runs(data, starts, sizes), 2), np.int64)
        kept, counts = np.empty(total, np.uint8), np.empty_like(slots)
        starts, sizes = starts.copy(), sizes.copy()
        streams = self._streams
        escapes.strip(data, starts, sizes, slots, streams, self._active, kept, runs, counts)

        moved = min(int((streams[named, HIGH] - streams[named, LOW]).sum()), self._used)
        self._make_room(moved + int(counts.sum()))
        marks, ranges = self._marks, np.empty((len(slots), 2), np.int64)
        self._used = escapes.place(sizes, slots, streams, runs, counts, marks, self._used, ranges)
        for events in self._inner.feed_many(kept, starts, sizes, slots):
            escapes.restore_offsets(events.end, events.span, ranges, marks, 0)
            if events.details:
                escapes.restore_offsets(events.details.start, events.span, ranges, marks, 1)
                np.minimum(events.details.start, events.end, out=events.details.start)
            yield events
        escapes.prune(named, self._inner.horizon(named), streams, marks)

    def save(self, slots: Ints) -> tuple[Bytes, Ints, Ints]:
        """Return each stream's state as a span of one buffer."""
        data, starts, sizes = self._inner.save(slots)
        if not self._mapping:
            return data, starts, sizes
        self._cover(slots)
        counts = self._streams[slots, HIGH] - self._streams[slots, LOW]
        out = np.empty(int((sizes + 20 * counts + 16).sum()), np.uint8)
        escapes.write_saved(slots, self._streams, self._marks, data, starts, sizes, out)
        return out, starts, sizes

    def load(self, slots: Ints, data: Bytes, starts: Ints, sizes: Ints) -> None:
        """Resume streams that were saved with or without colours stripped."""
        if not self._mapping:
            self._mapping = bool((data[starts[sizes > 0]] == ESC).any())
        if self._mapping:
            self._cover(slots)
            self._make_room(int(sizes.sum()) // 2)
            starts, sizes = starts.copy(), sizes.copy()
            given = (slots, self._streams, self._marks, self._used, data, starts, sizes)
            if (used := escapes.read_saved(*given)) < 0:
                raise ValueError("the saved stream is damaged, or from a later fyke")
            self._used = used
        self._inner.load(slots, data, starts, sizes)
        if self._mapping:
            self._streams[slots, KEPT] = self._inner.offsets(slots)

    def reset(self, slots: Ints) -> None:
        """Start streams again at 0, with no events."""
        self._inner.reset(slots)
        self._streams[slots[slots < len(self._streams)]] = 0

    def move_to(self, finder: "Finder") -> None:
        """Carry the streams over to other rules."""
        self._inner = self._inner.moved_to(finder)

    def offsets(self, slots: Ints) -> Ints:
        """Return how many bytes each stream has been fed."""
        if not self._mapping:
            return self._inner.offsets(slots)
        self._cover(slots)
        kept, low, high = self._streams[slots][:, [KEPT, LOW, HIGH]].T
        return kept + np.where(high > low, self._marks[high - 1, REMOVED], 0)

    def lines(self, slots: Ints) -> Ints:
        """Return how many line breaks each stream has counted."""
        return self._inner.lines(slots)

    def same(self, slot: int, other: "Uncolored", other_slot: int) -> bool:
        """Tell whether two streams will have the same events, but for a shift."""
        return self._inner.same(slot, other._inner, other_slot) and (
            not self._mapping or self._outlook(slot) == other._outlook(other_slot)
        )

    def _outlook(self, slot: int) -> tuple[int, list[list[int]]]:
        """Return the mode, and for each mark in reach its distance and size."""
        self._cover(slots := np.array([slot]))
        stream = self._streams[slot]
        marks = self._marks[stream[LOW] : stream[HIGH]]
        runs = [stream[KEPT] - marks[:, POSITION], np.diff(marks[:, REMOVED], prepend=0)]
        in_reach = marks[:, POSITION] >= self._inner.horizon(slots)[0]
        return int(stream[MODE]), [column[in_reach].tolist() for column in runs]

    def _cover(self, slots: Ints) -> None:
        self._streams = grown(self._streams, int(slots.max(initial=-1)) + 1)

    def _make_room(self, count: int) -> None:
        """Make sure that `count` more marks fit, by copying the live ones to a new array."""
        if self._used + count <= len(self._marks):
            return
        low, counts = self._streams[:, LOW], self._streams[:, HIGH] - self._streams[:, LOW]
        high = np.cumsum(counts)
        self._used = int(counts.sum())
        live = self._marks[np.arange(self._used) + np.repeat(low - high + counts, counts)]
        self._marks = grown(live, 2 * (self._used + count) + len(counts) + 1)
        self._streams[:, LOW], self._streams[:, HIGH] = high - counts, high

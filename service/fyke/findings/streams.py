"""Many streams of one finder, as columns. The caller numbers them with slots, densely from 0."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from fyke.core.records import Bytes, Ints, as_array
from fyke.findings import saved
from fyke.findings.events import Events
from fyke.matching.matcher import Matcher
from fyke.matching.scanning import as_text, checked_spans

if TYPE_CHECKING:
    from fyke.findings.finder import Finder

_AT_ONCE = 1 << 12  # streams that are saved and loaded together when the rules change
_LATEST = 4  # how far behind the stream's end the matcher can still report an end


class Streams:
    """The streams of rules that need only the matcher. An unused slot is a fresh stream."""

    def __init__(self, matcher: Matcher) -> None:
        self._matcher, self._first_pass = matcher, matcher.streams()
        self._count = 0

    def feed_many(self, data: Any, starts: Ints, sizes: Ints, slots: Ints) -> Iterator[Events]:
        """Feed spans of `data` to their slots in order, and yield the events in bounded parts.

        A negative size closes its slot, which is then fresh. Slot -1 is a whole text of its own.
        Run the iterator to its end before any other call on these streams.
        """
        self._cover(slots)
        return (
            Events(*ends[:3]) for ends in self._first_pass.feed_many(data, starts, sizes, slots)
        )

    def scan_spans(self, data: Any, starts: Ints, sizes: Ints) -> Iterator[Events]:
        """Yield the events of whole texts. A span of negative size is skipped."""
        return (Events(*ends[:3]) for ends in self._matcher.scan_spans(data, starts, sizes))

    def save(self, slots: Ints) -> tuple[Bytes, Ints, Ints]:
        """Return the streams in the saved format, as a buffer with starts and sizes."""
        return self._first_pass.save(slots)

    def load(self, slots: Ints, data: Any, starts: Ints, sizes: Ints) -> None:
        """Replace streams with saved ones, also from other rules, or raise `SavedStreamError`."""
        self._cover(slots)
        data = as_array(as_text(data))
        own_starts, own_sizes, *rest = saved.split(data, *checked_spans(data, starts, sizes))
        self._first_pass.load(slots, data, *rest)
        self._adopt(np.asarray(slots), data, own_starts, own_sizes)

    def reset(self, slots: Ints) -> None:
        """Make streams fresh, without the events that closing them would report."""
        self._first_pass.reset(slots)

    def moved_to(self, finder: "Finder") -> "Streams":
        """Return a copy of all the streams, in the same slots, for a finder with other rules."""
        moved = finder.streams()
        slots = np.flatnonzero(self.offsets(np.arange(self._count)))[::-1]  # to grow only once
        for start in range(0, len(slots), _AT_ONCE):
            some = slots[start : start + _AT_ONCE].copy()
            moved.load(some, *self.save(some))
        return moved

    def offsets(self, slots: Ints) -> Ints:
        """Return how many bytes each stream has been fed."""
        return self._first_pass.offsets(slots)

    def horizon(self, slots: Ints) -> Ints:
        """Return for each stream the lowest offset that a later event can name."""
        return np.maximum(self.offsets(slots) - _LATEST, 0)

    def lines(self, slots: Ints) -> Ints:
        """Return how many line ends each stream has counted. Only a second pass counts them."""
        return np.zeros(len(slots), np.int64)

    def same(self, slot: int, other: "Streams", other_slot: int) -> bool:
        """Tell whether two streams will have the same events, but for their offsets and lines."""
        return self._outlook(slot) == other._outlook(other_slot)

    def _outlook(self, slot: int) -> object:
        return self._first_pass.fingerprint(slot)

    def _cover(self, slots: Ints) -> None:
        self._count = max(self._count, int(np.asarray(slots).max(initial=-1)) + 1)

    def _adopt(self, slots: Ints, data: Bytes, starts: Ints, sizes: Ints) -> None:
        """Take the second pass's part of saved streams, which these rules have no use for."""

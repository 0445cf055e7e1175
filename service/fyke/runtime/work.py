"""What happens to one partition on the processing thread, with no I/O.

A turn takes fetched bytes through the processor and comes out as loads of encoded batches. This is
also where transactions are cut: a load that ends one carries the processor's checkpoint and the
input offsets that go with it.
"""

import logging
import time
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fyke.core.errors import StateError
from fyke.core.records import Records, select
from fyke.kafka.decode import MAX_INFLATED_RECORD_BYTES, Piece
from fyke.kafka.fetch import Fetched
from fyke.kafka.writer import Write
from fyke.processors.base import PIECE_BYTES, Job, Output, Reject, Send, Store
from fyke.runtime.layout import Topics
from fyke.runtime.outputs import Encoder
from fyke.runtime.stored import Progress, split
from fyke.runtime.thread import one_ahead

log = logging.getLogger("fyke.worker")

INTERVAL = 0.1
"""Seconds between ticks, and between commits that have no output and no backlog."""

_BACKLOG_INTERVAL = 0.4
_QUIET_AFTER = 1.0
_BUSY_TICK = 0.001
_CHECKPOINT_SHARE = 0.1
_LONGEST_INTERVAL = 0.8
_FIRST_SLICE_BYTES = 64 << 10
_HELD_BYTES = 256 << 10


@dataclass
class Pace:
    """Intervals that the worker widens when it has many partitions, to bound their sum."""

    eager_commits: float = 0.005
    """Between the commits of a partition that has caught up and has output waiting."""
    quiet_ticks: float = 0.5
    """Between the ticks of a partition to which nothing has happened for a while."""


class Commit(NamedTuple):
    """The end of a transaction, and what will then have been done."""

    offsets: dict[str, int]
    counts: Counter[tuple[str, str]]


class Load(NamedTuple):
    """Batches to write, and perhaps a commit after them."""

    writes: list[Write]
    commit: Commit | None = None
    last: bool = False
    """The turn is over."""

    @property
    def size(self) -> int:
        """The bytes that it holds."""
        return sum(len(write.batch.buffer) for write in self.writes)


class Work:
    """One processor, from its restore until its partition is dropped."""

    def __init__(self, job: Job, partition: int, topics: Topics, pace: Pace) -> None:
        self._input = job.input
        self._partition = partition
        self._state_topic = topics.settings.state_topic(job.input)
        self._topic_id = topics.ids.get(job.input)
        self._pace = pace
        self._processor = job.open(partition, topics.layout)
        self._encoder = Encoder(partition, topics.settings.rejected, topics.counts, topics.limits)
        self._progress: Progress | None = None
        self._has_state = False
        self._counts: Counter[tuple[str, str]] = Counter()
        self._written = False
        self._slice_bytes = _FIRST_SLICE_BYTES
        self._checkpoint_at = self._tick_at = self._status_at = self._checkpoint_seconds = 0.0
        self._active_at = time.monotonic()
        self.offsets: dict[str, int] = {}
        """The next offset to process, by topic."""
        self.status: dict[str, Any] = {}
        self.committing = False
        """A commit is on its way. The event loop clears this."""

    def restore(self, fetched: Fetched) -> None:
        """Take the next part of the state partition."""
        for piece in fetched.pieces():
            records, self._progress = split(piece.records, self._progress)
            if len(records.offset):
                self._has_state = True
                self._processor.restore(records)

    def restored(self, starts: dict[str, int]) -> None:
        """Finish restoring. `starts` has the offset for each topic that has none stored."""
        if self._has_state and not self._progress:
            raise StateError(
                f"{self._state_topic} partition {self._partition} holds state but no offset: "
                "something other than fyke wrote to it. Choose another kafka.group, or delete it"
            )
        stored = self._progress or Progress({})
        if stored.topic_id and self._topic_id and stored.topic_id != self._topic_id:
            raise StateError(
                f"topic {self._input} was recreated, so the offsets in {self._state_topic} do not "
                "count in it. Choose where to go on with `fyke reset`"
            )
        self._processor.restored()
        self.offsets = {topic: stored.offsets.get(topic, start) for topic, start in starts.items()}
        self._progress = Progress(dict(self.offsets), stored.gap)
        self.status = self._processor.status()

    def due(self, caught_up: bool) -> float:
        """Return when the next turn is needed even without input, by `time.monotonic`."""
        if self._pending() and not self.committing:
            return min(self._tick_at, self._commit_at(caught_up))
        return self._tick_at

    def turn(self, fetches: list[Fetched], caught_up: bool, final: bool) -> Iterator[Load]:
        """Process, tick and checkpoint as far as each is due. A `final` turn always commits."""
        assert self._progress
        began = time.monotonic()
        if self._progress.gap:
            self._progress = Progress({})
            yield from self._emit(self._processor.gap(self._input))
        for fetched in fetches:
            if fetched.lost:
                yield from self._gap(fetched)
            for piece in self._slices(fetched):
                overdue = time.monotonic() - max(self._checkpoint_at, began) > _LONGEST_INTERVAL
                if overdue and not self.committing:
                    yield (yield from self._checkpoint())
                yield from self._process(fetched.topic, piece)
        now = time.monotonic()
        if final or now >= self._tick_at:
            yield from self._tick(caught_up)
        if final or (now >= self._commit_at(caught_up) and not self.committing):
            yield (yield from self._checkpoint())._replace(last=True)
        else:
            # A little output waits for its commit, and then shares that round trip.
            worth_sending = self._encoder.size > _HELD_BYTES
            yield Load(self._encoder.drain() if worth_sending else [], last=True)

    def _slices(self, fetched: Fetched) -> Iterator[Piece]:
        """Yield a fetch in parts that are each done with in a moment.

        A transaction can end only between two parts, and with rules that match every byte a whole
        fetch could outlast its timeout. So parts start small and grow while they are quick.
        """
        for piece in one_ahead(fetched.pieces()) if fetched.compressed else fetched.pieces():
            records = piece.records
            done, total = 0, len(records.offset)
            while True:
                count = max(self._slice_bytes * total // max(len(records.data), 1), 1)
                began, end = time.monotonic(), min(done + count, total)
                after = piece.next_offset if end == total else int(records.offset[end])
                yield Piece(select(records, slice(done, end)), after, piece.oversized)
                if time.monotonic() - began > _LONGEST_INTERVAL:
                    self._slice_bytes = max(self._slice_bytes // 4, _FIRST_SLICE_BYTES)
                elif end < total:
                    self._slice_bytes *= 2
                if (done := end) == total:
                    break

    def _pending(self) -> bool:
        assert self._progress
        return self._written or self.offsets != self._progress.offsets

    def _commit_at(self, caught_up: bool) -> float:
        interval = self._pace.eager_commits if self._written else INTERVAL
        interval = interval if caught_up else _BACKLOG_INTERVAL
        costly = min(self._checkpoint_seconds / _CHECKPOINT_SHARE, _LONGEST_INTERVAL)
        return self._checkpoint_at + max(interval, costly)

    def _process(self, topic: str, piece: Piece) -> Iterator[Load]:
        records = piece.records
        if piece.oversized:
            reason = f"the record inflates to more than {MAX_INFLATED_RECORD_BYTES} bytes"
            offset = piece.next_offset - 1
            reject = Reject(None, None, "oversized", reason, topic, self._partition, offset)
            yield from self._emit([reject])
            yield from self._emit(self._processor.gap(topic))
        if count := len(records.offset):
            self._counts["records", topic] += count
            self._counts["bytes", topic] += int(np.maximum(records.value_size, 0).sum())
            yield from self._emit(self._processor.process(topic, records, _epoch_ms()))
        self.offsets[topic] = piece.next_offset
        self._active_at = time.monotonic()
        self._tick_at = min(self._tick_at, self._active_at + INTERVAL)

    def _gap(self, fetched: Fetched) -> Iterator[Load]:
        topic, partition, position, *_, lost = fetched
        first = position - lost
        message = f"a gap: {lost} offsets, from {first} on, were deleted before they were read"
        log.warning("%s partition %d: %s", topic, partition, message)
        self._counts["gap_records", topic] += lost
        yield from self._emit([Reject(None, None, "gap", message, topic, partition, first)])
        yield from self._emit(self._processor.gap(topic))
        self.offsets[topic] = position

    def _tick(self, caught_up: bool) -> Iterator[Load]:
        began = time.thread_time()
        yield from self._emit(self._processor.tick(_epoch_ms(), caught_up))
        now = time.monotonic()
        if self._written or time.thread_time() - began > _BUSY_TICK:
            self._active_at = now
        quiet = now - self._active_at > _QUIET_AFTER
        interval = self._pace.quiet_ticks if quiet else INTERVAL
        self._tick_at = (now // interval + 1) * interval  # All partitions share one wake-up.
        if now >= self._status_at:
            self.status, self._status_at = self._processor.status(), now + 1

    def _checkpoint(self) -> Generator[Load, None, Load]:
        """Yield what fills loads, and return the last one, with a commit if anything changed."""
        self._checkpoint_at, began = time.monotonic(), time.thread_time()
        yield from self._emit(self._processor.checkpoint())
        self._checkpoint_seconds = time.thread_time() - began
        if not self._pending():
            return Load([])
        self._progress = Progress(dict(self.offsets), topic_id=self._topic_id)
        self._encoder.send(Send(self._state_topic, self._progress.records(), self._partition))
        counts, self._counts = self._counts, Counter()
        counts.update(self._processor.counts)
        self._processor.counts.clear()
        self._written, self.committing = False, True
        return Load(self._encoder.drain(), Commit(self._progress.offsets, counts))

    def _emit(self, outputs: Iterable[Output]) -> Iterator[Load]:
        for output in outputs:
            if isinstance(output, Reject):
                self._counts["rejected", output.kind] += 1
                self._encoder.reject(output)
            elif not len(output.records.key_size):
                continue
            elif isinstance(output, Store):
                self._store(output.records)
            else:
                self._encoder.send(output)
            self._written = True
            if self._encoder.size >= PIECE_BYTES // 2:
                yield Load(self._encoder.drain())

    def _store(self, records: Records) -> None:
        self._encoder.send(Send(self._state_topic, records, self._partition))


def _epoch_ms() -> int:
    return time.time_ns() // 1_000_000

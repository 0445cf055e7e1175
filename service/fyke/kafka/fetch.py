"""Keep partitions' next record batches at hand, within a budget of bytes.

Each partition that is being read is a `Feed`: a queue of raw fetches from an offset that the caller
chose. Nothing here ever picks an offset, and one that is out of range is reported, not replaced.
One task for each broker polls for all the feeds that it leads and that have room.
"""

import asyncio
import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from aiokafka.protocol.fetch import FetchRequest

from fyke.core.errors import StateError
from fyke.core.records import Bytes, as_array
from fyke.kafka import batch_format as form
from fyke.kafka.connect import Address, Cluster
from fyke.kafka.decode import CorruptBatch, Piece, decode
from fyke.kafka.errors import OFFSET_OUT_OF_RANGE, Interrupted, check
from fyke.kafka.offsets import EARLIEST, LATEST, list_offsets
from fyke.kafka.waiting import wait_for

FETCH_BYTES = 8 << 20
FEED_BYTES = 2 * FETCH_BYTES
"""A feed that holds this much is not fetched for."""
BUDGET_BYTES = 4 * FETCH_BYTES
"""Nor is any, while together they hold this much."""

_LONG_POLL = 0.5
_SHORT_POLL = 0.02
_TRICKLE_BYTES = 512 << 10
_TRICKLE_PAUSE = 0.008
_SMALL_BYTES = 64 << 10
_READ_COMMITTED = 1


class PastEnd(StateError):
    """The offset to read from lies beyond the end of the log."""


class Fetched(NamedTuple):
    """Whole record batches of one partition, and perhaps part of one more."""

    topic: str
    partition: int
    position: int
    data: Bytes
    aborted: list[tuple[int, int]]
    lost: int = 0
    """How many offsets just before `position` were deleted before they could be read."""

    @property
    def compressed(self) -> bool:
        """Whether it is large enough to inflate to several pieces, and starts compressed."""
        return len(self.data) > _SMALL_BYTES and bool(self.data[form.ATTRIBUTES + 1] & form.CODEC)

    def pieces(self) -> Iterator[Piece]:
        """Yield the committed records."""
        try:
            yield from decode(self.data, self.position, self.aborted)
        except CorruptBatch as error:
            raise CorruptBatch(f"{self.topic} partition {self.partition}: {error}") from None


@dataclass(eq=False)
class Feed:
    """One partition being read."""

    topic: str
    partition: int
    position: int
    """The next offset to fetch."""
    notify: Callable[[], None]
    """Called when there is a new fetch in `queue`, or an `error`."""
    stop: float = math.inf
    queue: deque[Fetched] = field(default_factory=deque)
    error: Exception | None = None
    """What ends the feed, after what is in `queue`."""
    end: int | None = None
    """The last stable offset: how far the partition could be read when last heard of."""
    heard_at: float = -math.inf
    held: int = 0
    leader: Address | None = None
    failing_since: float | None = None

    @property
    def behind(self) -> bool:
        """Whether there may be more to fetch right now."""
        return self.end is None or self.position < self.end

    @property
    def caught_up(self) -> bool:
        """Whether all has been taken that the partition held a moment ago."""
        recent = time.monotonic() - self.heard_at < 4 * _LONG_POLL
        return recent and not self.queue and not self.behind


class Fetcher:
    """Fills feeds in the background, until it is closed."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._feeds: dict[Feed, None] = {}  # in the order in which they are next served
        self._held = 0
        self._tasks: dict[Address | None, asyncio.Task[None]] = {}
        self._room = asyncio.Event()
        self._added_at = 0.0
        self._offset_bytes: dict[str, float] = {}  # by topic, in its latest fetch

    def add(self, feed: Feed) -> Feed:
        """Start filling a feed."""
        self._feeds[feed] = None
        self._added_at = time.monotonic()
        self._start(None, self._route)
        return feed

    def take(self, feed: Feed) -> list[Fetched]:
        """Return about one fetch's worth from the head of a feed, or raise what ended it."""
        if feed.error and not feed.queue:
            raise feed.error
        taken, size = [], 0
        while feed.queue and size < FETCH_BYTES // 2:
            taken.append(feed.queue.popleft())
            size += len(taken[-1].data)
        self._charge(feed, -size)
        return taken

    def remove(self, feed: Feed) -> None:
        """Stop filling a feed, and drop what it holds."""
        del self._feeds[feed]
        feed.queue.clear()
        self._charge(feed, -feed.held)

    def close(self) -> None:
        """Stop filling every feed."""
        for task in self._tasks.values():
            task.cancel()

    def _charge(self, feed: Feed, size: int) -> None:
        feed.held += size
        self._held += size
        if size < 0:
            self._room.set()

    def _led_by(self, leader: Address | None) -> list[Feed]:
        return [
            f for f in self._feeds if f.leader == leader and not f.error and f.position < f.stop
        ]

    def _start(
        self, leader: Address | None, step: Callable[..., Coroutine[Any, Any, None]]
    ) -> None:
        """Repeat `step` for as long as some feeds have this leader."""

        async def repeat() -> None:
            while feeds := self._led_by(leader):
                try:
                    await step(feeds)
                except Exception as error:
                    for feed in feeds:
                        self._fail(feed, error)
                    if leader is None:
                        await asyncio.sleep(_LONG_POLL)

        if leader not in self._tasks or self._tasks[leader].done():
            self._tasks[leader] = asyncio.create_task(repeat())

    def _fail(self, feed: Feed, error: Exception) -> None:
        """Look for the feed's leader again, or end the feed if that cannot help or has not."""
        now = time.monotonic()
        feed.failing_since = feed.failing_since or now
        if not isinstance(error, Interrupted) or now - feed.failing_since > self._cluster.patience:
            feed.error = error
            feed.notify()
        elif feed.leader:
            feed.leader = None
            self._cluster.forget_leaders(feed.topic)
            self._start(None, self._route)

    async def _route(self, feeds: list[Feed]) -> None:
        if since := [feed.failing_since for feed in feeds if feed.failing_since]:
            await asyncio.sleep(min(time.monotonic() - max(since) + 0.01, _LONG_POLL))
        cluster = self._cluster
        if unknown := {f.topic for f in feeds if not cluster.known_leader(f.topic, f.partition)}:
            await cluster.refresh(unknown)
        for feed in feeds:
            feed.leader = cluster.known_leader(feed.topic, feed.partition)
            if feed.leader:
                self._start(feed.leader, self._poll)
            else:
                cause = f"partition {feed.partition} of topic {feed.topic} has no leader"
                self._fail(feed, Interrupted(cause))

    async def _poll(self, feeds: list[Feed]) -> None:
        self._room.clear()
        asked = self._with_room(feeds)
        complete = len(asked) == len(feeds)
        # Feeds come in bursts, and a new one has to wait for the poll that is under way.
        wait = _LONG_POLL if time.monotonic() - self._added_at > _LONG_POLL else _SHORT_POLL
        size = await self._fetch(asked, wait if complete else 0.0) if asked else 0
        if not size and not complete:
            await wait_for(self._room, _SHORT_POLL)
        elif 0 < size < _TRICKLE_BYTES and not any(feed.behind for feed in asked):
            # Taking a steady trickle record by record would cost more time than this wait does.
            await asyncio.sleep(_TRICKLE_PAUSE)

    def _with_room(self, feeds: list[Feed]) -> list[Feed]:
        return [feed for feed in feeds if feed.held < FEED_BYTES and self._held < BUDGET_BYTES]

    def _worth_asking(self, feeds: list[Feed], limit: int) -> Iterator[Feed]:
        """Yield the feeds for one request, in the order in which the broker is to fill its reply.

        Of those that are behind, the ones served longest ago come first, and only as many as should
        fill it. The others follow, if only to hear how far their partitions have come.
        """
        expected = 0.0
        for feed in feeds:
            if feed.end is None or (feed.behind and expected < 2 * limit):
                lag = max((feed.end or 0) - feed.position, 0)
                expected += lag * self._offset_bytes.get(feed.topic, 0.0)
                yield feed
        yield from (feed for feed in feeds if not feed.behind)

    async def _fetch(self, feeds: list[Feed], wait: float) -> int:
        """Send one request for the feeds, which have one leader, and return the bytes that came."""
        leader = feeds[0].leader
        assert leader
        brokers = max(len(self._cluster.brokers), 1)
        limit = max(min(FETCH_BYTES, BUDGET_BYTES // brokers), 1 << 20)
        topics: defaultdict[str, list[tuple[int, int, int]]] = defaultdict(list)
        for feed in self._worth_asking(feeds, limit):
            topics[feed.topic].append((feed.partition, feed.position, limit))
        request = FetchRequest(int(wait * 1000), 1, limit, _READ_COMMITTED, list(topics.items()))
        reply = await self._cluster.send(leader, request, wait)
        check(reply.error_code, "fetch")
        by_name = {(feed.topic, feed.partition): feed for feed in feeds}
        rows = [(by_name[topic, row[0]], row) for topic, rows in reply.topics for row in rows]
        total = sum(len(row[-1] or b"") for _, row in rows)
        for feed, (_, code, _, stable, _, aborted, *_, batches) in rows:
            try:
                if code == OFFSET_OUT_OF_RANGE:
                    await self._out_of_range(feed)
                    continue
                check(code, f"read topic {feed.topic}")
                feed.end, feed.heard_at, feed.failing_since = stable, time.monotonic(), None
                if batches:
                    self._accept(feed, as_array(batches), aborted or [], total)
                if self._cluster.known_leader(feed.topic, feed.partition) not in (leader, None):
                    raise Interrupted(f"the leader of topic {feed.topic} has moved")
            except Exception as error:
                self._fail(feed, error)
        return total

    def _accept(self, feed: Feed, data: Bytes, aborted: list[tuple[int, int]], total: int) -> None:
        after = _offset_after(data)
        if after is None:
            feed.error = CorruptBatch(f"{feed.topic} partition {feed.partition} cannot be read")
        elif after <= feed.position:
            return
        else:
            self._offset_bytes[feed.topic] = len(data) / (after - feed.position)
        if 4 * len(data) < total:
            data = data.copy()  # A view would keep the whole reply in memory.
        self._put(feed, Fetched(feed.topic, feed.partition, feed.position, data, aborted))
        feed.position = after or feed.position

    def _put(self, feed: Feed, fetched: Fetched) -> None:
        if feed in self._feeds:
            feed.queue.append(fetched)
            self._charge(feed, len(fetched.data))
            self._feeds[feed] = self._feeds.pop(feed)
            feed.notify()

    async def _out_of_range(self, feed: Feed) -> None:
        topic, partition = feed.topic, feed.partition
        start = (await list_offsets(self._cluster, topic, [partition], EARLIEST))[partition]
        if feed.position < start:
            lost, feed.position = start - feed.position, start
            self._put(feed, Fetched(topic, partition, start, as_array(b""), [], lost))
            return
        end = (await list_offsets(self._cluster, topic, [partition], LATEST))[partition]
        if feed.position <= end:
            raise Interrupted(f"offset {feed.position} of topic {topic} is out of range")
        raise PastEnd(
            f"offset {feed.position} is past the end ({end}) of {topic} partition {partition}: "
            "the topic was recreated or truncated"
        )


def _offset_after(data: Bytes) -> int | None:
    """Return the offset after the last whole batch: 0 with none, None if the first is unsound."""
    aborts, scratch = np.empty((0, 2), np.int64), np.empty(0, np.int64)
    count, status = form.index_batches(data, aborts, scratch, np.empty((0, form.COLUMNS), np.int64))
    if not count:
        return 0 if status == form.DONE else None
    table = np.empty((count, form.COLUMNS), np.int64)
    form.index_batches(data, aborts, scratch, table)
    return int(table[-1, form.NEXT_OFFSET])

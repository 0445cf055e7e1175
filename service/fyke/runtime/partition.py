"""Owning one input partition: fence, restore, then process and commit until it is given up.

On any error that trying again may cure, the writer and the processor are dropped together, and once
the group confirms that the partition is still ours it is taken over afresh. A new epoch is never
used with old memory, so a worker that was fenced can do no harm by coming back.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from fyke.core.errors import FykeError
from fyke.kafka.connect import Cluster
from fyke.kafka.decode import CorruptBatch
from fyke.kafka.errors import Interrupted
from fyke.kafka.fetch import Feed, Fetcher, PastEnd
from fyke.kafka.waiting import wait_for
from fyke.kafka.writer import Writer
from fyke.processors.base import Job
from fyke.runtime import stored
from fyke.runtime.layout import Topics
from fyke.runtime.observe.stats import PartitionStats, Stats
from fyke.runtime.outbox import Allowance, Outbox
from fyke.runtime.thread import Thread
from fyke.runtime.work import Commit, Pace, Work

log = logging.getLogger("fyke.worker")

_TURNS_AT_ONCE = 3
_RESTORES_AT_ONCE = 3
_LONGEST_PAUSE = 5.0
_ABORT_SECONDS = 1.0


@dataclass
class Shared:
    """What the partitions of a worker have in common."""

    cluster: Cluster
    topics: Topics
    fetcher: Fetcher
    thread: Thread
    stats: Stats
    confirm: Callable[[], Awaitable[None]]
    """Waits until the group upholds the worker's assignment."""
    has_garbage: bool = False
    """A processor was dropped, and an exception's frames may keep it until the next collection."""
    moved: asyncio.Event = field(default_factory=asyncio.Event)
    """Set whenever a partition's committed offsets change."""
    pace: Pace = field(default_factory=Pace)
    allowance: Allowance = field(default_factory=Allowance)
    turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_TURNS_AT_ONCE))
    """A turn that is under way holds decoded records, so only a few are."""
    restores: asyncio.Semaphore = field(
        default_factory=lambda: asyncio.Semaphore(_RESTORES_AT_ONCE)
    )


class Partition:
    """One input partition, for as long as this worker has it."""

    def __init__(self, job: Job, number: int, shared: Shared) -> None:
        self.number = number
        self.stats = PartitionStats()
        self.committed: dict[str, int] = {}
        """The committed offsets of the input and its side inputs. Empty until restored."""
        self.committed_at = 0.0
        self._name = f"{job.input} partition {number}"
        self._job = job
        self._shared = shared
        self._feeds: list[Feed] = []
        self._wake = asyncio.Event()
        self._stopping = False

    def stop(self) -> None:
        """Ask `run` to commit and return. One that is restoring has to be cancelled instead."""
        self._stopping = True
        self._wake.set()

    def lag(self) -> int | None:
        """Return how many offsets could be read and are not committed, if that is known."""
        lags = [f.end - self.committed[f.topic] for f in self._feeds if f.end is not None]
        return sum(max(lag, 0) for lag in lags) if lags else None

    async def run(self) -> None:
        """Work on the partition until stopped, or until an error that needs a person."""
        pause = 0.0
        while not self._stopping:
            began = time.monotonic()
            try:
                await self._own()
            except Interrupted as error:
                if self._stopping:
                    log.info(
                        "%s: leaving the last records to its next owner: %s", self._name, error
                    )
                    return
                log.warning("%s: restoring after an error: %s", self._name, error)
                self._shared.stats.count({("failures", self._job.input): 1})
                soon = time.monotonic() - began < 2 * _LONGEST_PAUSE
                pause = min(2 * pause + 0.05, _LONGEST_PAUSE) if soon else 0.0
            except (PastEnd, CorruptBatch) as error:
                raise type(error)(f"{error}. Choose where to go on with `fyke reset`") from None
            else:
                return
            self.stats.restoring, self.committed = True, {}
            await asyncio.sleep(pause)
            await self._shared.confirm()

    async def _own(self) -> None:
        began = time.monotonic()
        writer = await stored.fence(self._shared.cluster, self._job.input, self.number)
        work = await self._restore(writer)
        seconds = time.monotonic() - began
        self._shared.stats.restores.add(seconds)
        self.committed = dict(work.offsets)
        self._shared.moved.set()
        self.stats.restoring, self.stats.status = False, work.status
        offset = work.offsets[self._job.input]
        log.info("%s: restored in %.2f s, going on at offset %d", self._name, seconds, offset)
        try:
            await self._process(work, writer)
        except Exception as error:
            if not isinstance(error, Interrupted):
                with contextlib.suppress(FykeError, TimeoutError):
                    await asyncio.wait_for(writer.abort(), _ABORT_SECONDS)
            raise

    async def _restore(self, writer: Writer) -> Work:
        job, number, shared = self._job, self.number, self._shared
        work = await shared.thread.run(Work, job, number, shared.topics, shared.pace)
        end = await stored.claim(shared.cluster, writer, job.input, number)
        state = stored.read_state(shared.cluster, job.input, number, end)
        async with shared.restores, contextlib.aclosing(state):
            async for fetched in state:
                await shared.thread.run(work.restore, fetched)
        # From the log's present start, records deleted before their first read would go unnoticed.
        start = shared.topics.origins[job.input].start(number, shared.topics.ids.get(job.input))
        starts = {job.input: start, **dict.fromkeys(job.side_inputs, 0)}
        await shared.thread.run(work.restored, starts)
        return work

    async def _process(self, work: Work, writer: Writer) -> None:
        shared = self._shared

        def committed(commit: Commit, seconds: float) -> None:
            self.committed, self.committed_at = commit.offsets, time.monotonic()
            shared.stats.commits.add(seconds)
            shared.stats.count(commit.counts)
            shared.moved.set()
            work.committing = False
            self._wake.set()

        outbox = Outbox(writer, shared.allowance, committed, self._wake.set)
        self._feeds = [
            shared.fetcher.add(Feed(topic, self.number, offset, self._wake.set))
            for topic, offset in work.offsets.items()
        ]
        try:
            while not self._stopping:
                await self._await_cause(work, outbox)
                await self._turn(work, outbox, final=False)
            await self._turn(work, outbox, final=True)
            await outbox.flush()
        finally:
            shared.has_garbage = True
            outbox.close()
            while self._feeds:
                shared.fetcher.remove(self._feeds.pop())

    def _caught_up(self) -> bool:
        return all(feed.caught_up for feed in self._feeds)

    async def _await_cause(self, work: Work, outbox: Outbox) -> None:
        """Wait until there is input, or a tick or commit is due."""
        while not (self._stopping or any(feed.queue or feed.error for feed in self._feeds)):
            outbox.check()
            if (wait := work.due(self._caught_up()) - time.monotonic()) <= 0:
                return
            self._wake.clear()
            await wait_for(self._wake, wait)

    async def _turn(self, work: Work, outbox: Outbox, final: bool) -> None:
        shared = self._shared
        async with shared.turns:
            await shared.allowance.wait()
            feeds = [] if self._stopping else self._feeds
            fetches = [fetched for feed in feeds for fetched in shared.fetcher.take(feed)]
            loads = work.turn(fetches, self._caught_up(), final)
            while True:
                load = await shared.thread.run(next, loads)
                outbox.put(load)
                if load.last:
                    break
                await shared.allowance.wait()
        self.stats.status = work.status

"""One worker: join the group, and own whichever partitions it hands out.

The event loop does all the I/O, heartbeats included. One other thread runs the processors, and a
third looks for changed files, so neither a long kernel nor a compile costs the worker its place.
"""

import asyncio
import contextlib
import gc
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any

from fyke.core.errors import FykeError
from fyke.core.records import from_pairs
from fyke.kafka.connect import Cluster
from fyke.kafka.decode import decode
from fyke.kafka.encode import encode
from fyke.kafka.errors import Interrupted
from fyke.kafka.fetch import Fetcher
from fyke.kafka.group import Member, Place
from fyke.kafka.waiting import wait_for
from fyke.processors.base import Job
from fyke.runtime.layout import Topics
from fyke.runtime.observe.stats import Stats
from fyke.runtime.partition import Partition, Shared
from fyke.runtime.thread import Thread
from fyke.runtime.work import INTERVAL, Pace
from fyke.settings.kafka import KafkaSettings

log = logging.getLogger("fyke.worker")

RELEASE_SECONDS = 10.0
"""How long a partition that is given up may take to commit."""

_FAREWELL_SECONDS = 2.0
_OFFSETS_SECONDS = 0.1
_EAGER_COMMITS_PER_SECOND = 600
_QUIET_TICKS_PER_SECOND = 32


class Worker:
    """Runs the jobs that `make_jobs` returns. `homes_of` is the transitions topic, if any."""

    def __init__(
        self,
        settings: KafkaSettings,
        make_jobs: Callable[[], Sequence[Job]],
        stats: Stats,
        homes_of: str | None = None,
    ) -> None:
        self._settings = settings
        self._make_jobs = make_jobs
        self._stats = stats
        self._homes_of = homes_of
        self._cluster = Cluster(settings, patience=3 * settings.request_timeout_ms / 1000)
        self._member = Member(self._cluster, self._assigned)
        self._fetcher = Fetcher(self._cluster)
        self._thread = Thread("fyke-process", stats.working)
        self._files_thread = Thread("fyke-files")
        self._jobs: dict[str, Job] = {}
        self._owned: dict[Place, tuple[Partition, asyncio.Task[None]]] = {}
        self._released: dict[Place, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._membership: asyncio.Task[None] | None = None
        self._done = asyncio.Event()
        self._error: BaseException | None = None
        self._outage = False

    def stop(self) -> None:
        """Make `run` commit, leave the group and return."""
        self._done.set()

    async def run(self) -> None:
        """Work until stopped. An error that needs a person stops every partition, and is raised."""
        self._spawn(self._start())
        try:
            await self._done.wait()
            self._stats.phase = "stopping"
            await self._leave()
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            for part in (self._fetcher, self._cluster, self._thread, self._files_thread):
                part.close()
        if self._error:
            raise self._error

    def _spawn(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def ended(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                self._error = self._error or error
                self._done.set()

        task = asyncio.create_task(coroutine)
        task.add_done_callback(ended)
        self._tasks.add(task)
        return task

    async def _start(self) -> None:
        await self._reaching(self._cluster.refresh())  # A wrong password shows before any compile.
        self._jobs = {job.input: job for job in await self._thread.run(self._compile)}
        self._stats.phase = "connecting"
        topics = Topics(self._cluster, list(self._jobs.values()), self._homes_of)
        while not (
            await self._reaching(self._cluster.refresh()) and await self._reaching(topics.prepare())
        ):
            await asyncio.sleep(0.5)
        self._shared = Shared(
            self._cluster, topics, self._fetcher, self._thread, self._stats, self._member.confirm
        )
        self._member.offer(topics.workable())
        self._membership = self._spawn(self._member.run())
        self._spawn(self._commit_offsets())
        self._spawn(_every(min(self._settings.session_timeout_ms / 2000, 5), self._watch_topics))
        self._spawn(_every(1.0, self._watch_files))
        self._spawn(_every(1.0, self._take_stock))

    def _compile(self) -> Sequence[Job]:
        jobs = self._make_jobs()
        for job in jobs:
            job.warm_up()
        for batch in encode(from_pairs([(b"key", b"value")])):
            list(decode(batch.seal(), 0))
        gc.collect()
        gc.freeze()  # The compiler leaves many objects, which no later collection need visit.
        return jobs

    async def _reaching(self, call: Awaitable[Any]) -> bool:
        """Return whether a call got through. An outage is logged when it begins and ends."""
        try:
            await call
        except Interrupted as error:
            if not self._outage:
                log.warning("%s; trying again until it answers", error)
            self._outage = True
            return False
        if self._outage:
            log.info("Kafka answers again")
        self._outage = False
        return True

    def _assigned(self, places: set[Place]) -> None:
        if self._done.is_set():
            return
        self._stats.phase = "running"
        log.info("this worker has %d partitions of group %s", len(places), self._settings.group)
        for place in self._owned.keys() - places:
            self._release(place)
        for topic, number in sorted(places - self._owned.keys()):
            partition = Partition(self._jobs[topic], number, self._shared)
            task = self._spawn(self._own(partition, self._released.get((topic, number))))
            self._owned[topic, number] = partition, task
            self._stats.partitions[topic, number] = partition.stats

    async def _own(self, partition: Partition, previous: asyncio.Task[None] | None) -> None:
        if previous:
            await asyncio.wait([previous])
            del previous
        await partition.run()

    def _release(self, place: Place) -> None:
        partition, task = self._owned.pop(place)
        del self._stats.partitions[place]
        partition.stop()
        deadline = 0.0 if partition.stats.restoring else RELEASE_SECONDS
        timer = asyncio.get_running_loop().call_later(deadline, task.cancel)
        self._released[place] = task

        def ended(_: object) -> None:
            timer.cancel()
            if self._released.get(place) is task:
                del self._released[place]

        task.add_done_callback(ended)

    async def _leave(self) -> None:
        partitions = [partition for partition, _ in self._owned.values()]
        for place in list(self._owned):
            self._release(place)
        if self._released:
            await asyncio.wait(self._released.values())
        if not self._membership:
            return
        self._membership.cancel()
        for farewell in (lambda: self._member.commit(_offsets(partitions)), self._member.leave):
            with contextlib.suppress(FykeError, TimeoutError):
                await asyncio.wait_for(farewell(), _FAREWELL_SECONDS)
        log.info("stopped")

    async def _commit_offsets(self) -> None:
        """Copy the committed offsets to the group: soon after they change, and once a second."""
        moved = self._shared.moved
        while True:
            await wait_for(moved, 1 - 3 * _OFFSETS_SECONDS)
            moved.clear()
            if offsets := _offsets([partition for partition, _ in self._owned.values()]):
                with contextlib.suppress(Interrupted):
                    await self._member.commit(offsets)
            await asyncio.sleep(_OFFSETS_SECONDS)

    async def _watch_topics(self) -> None:
        await self._reaching(self._shared.topics.refresh())
        self._member.offer(self._shared.topics.workable())

    async def _watch_files(self) -> None:
        for job in self._jobs.values():
            await self._files_thread.run(job.refresh)

    async def _take_stock(self) -> None:
        partitions = [partition for partition, _ in self._owned.values()]
        for partition in partitions:
            partition.stats.lag = partition.lag()
        if self._shared.has_garbage:
            self._shared.has_garbage = False
            await self._thread.run(gc.collect)
        active = sum(time.monotonic() - partition.committed_at < 1 for partition in partitions)
        pace = self._shared.pace
        pace.eager_commits = min(
            max(active / _EAGER_COMMITS_PER_SECOND, Pace.eager_commits), INTERVAL
        )
        pace.quiet_ticks = min(
            max(len(partitions) / _QUIET_TICKS_PER_SECOND, Pace.quiet_ticks), 2.0
        )
        self._stats.jobs = await self._thread.run(
            lambda: {topic: job.status() for topic, job in self._jobs.items()}
        )


def _offsets(partitions: list[Partition]) -> dict[Place, int]:
    return {(t, p.number): offset for p in partitions for t, offset in p.committed.items()}


async def _every(seconds: float, step: Callable[[], Awaitable[None]]) -> None:
    while True:
        await step()
        await asyncio.sleep(seconds)

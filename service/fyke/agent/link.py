"""An agent's thread: it follows the policy and sends transitions, and outlasts any outage.

A batch that may not have arrived is sent again, and its ids keep it from counting twice.
"""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Awaitable, Callable

from fyke.agent.actor import Actor
from fyke.agent.outbox import Outbox
from fyke.agent.records import Follower, PolicyError, Shelf, pin_key
from fyke.core.errors import FykeError
from fyke.kafka.connect import Cluster
from fyke.kafka.errors import Interrupted
from fyke.kafka.fetch import PastEnd
from fyke.kafka.offsets import EARLIEST, LATEST, list_offsets
from fyke.kafka.reader import Read, read
from fyke.kafka.topics import ensure_topic
from fyke.kafka.writer import Writer
from fyke.processors.learn.homes import home
from fyke.settings.kafka import KafkaSettings

log = logging.getLogger("fyke.agent")

READING, SENDING = "read the policy", "send transitions"
_LINGER = 0.01
_PATIENCE = 2.0
_PAUSE = 0.5
_SEARCH_SECONDS = 10
"""While the model has no policy, how often to look for partitions that were added."""


class Link:
    """Connects an actor and an outbox to the cluster, from when it is made until `stop`."""

    def __init__(
        self, kafka: KafkaSettings, model: bytes, topics: tuple[str, str], actor: Actor, limit: int
    ) -> None:
        self._cluster = Cluster(kafka, _PATIENCE)
        self._model, self._actor = model, actor
        self._input, self._output = topics
        self.outbox = Outbox(model, limit, self._wake)
        self.errors: dict[str, Exception] = {}
        """What keeps READING or SENDING from working just now."""
        self.has_looked = False
        """The policies topic has been read to its end, is missing, or could not be reached."""
        self._news = threading.Condition()
        self._loop = asyncio.new_event_loop()
        self._work, self._stopping = asyncio.Event(), asyncio.Event()
        self._start_again()
        self._thread = threading.Thread(target=self._run, name="fyke-agent", daemon=True)
        self._thread.start()

    def wait(self, condition: Callable[[], object], timeout: float | None) -> bool:
        """Wait for something that this thread brings about."""
        with self._news:
            return bool(self._news.wait_for(condition, timeout))

    def refusal(self, task: str) -> Exception | None:
        """Return the error of READING or SENDING, if it is one that waiting cannot cure."""
        error = self.errors.get(task)
        return None if isinstance(error, Interrupted) else error

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()
        self._loop.close()
        with self._news:
            self._news.notify_all()

    def _wake(self) -> None:
        self._loop.call_soon_threadsafe(self._work.set)

    def _run(self) -> None:
        self._actor.warm_up()
        self._loop.run_until_complete(self._serve())
        leftovers = asyncio.all_tasks(self._loop)
        for task in leftovers:
            task.cancel()
        if leftovers:
            self._loop.run_until_complete(asyncio.wait(leftovers))
        self._cluster.close()
        self._loop.run_until_complete(self._loop.shutdown_asyncgens())

    async def _serve(self) -> None:
        self._tasks = [
            asyncio.create_task(self._persist(READING, self._follow)),
            asyncio.create_task(self._persist(SENDING, self._send)),
        ]
        await self._stopping.wait()

    async def _persist(self, task: str, attempt: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                await attempt()
            except Exception as error:
                self._report(task, error)
                await asyncio.sleep(_PAUSE)

    def _report(self, task: str, error: Exception | None) -> None:
        """Note how a task fares, and wake those who wait. Each spell of trouble is logged once."""
        if error is None:
            if self.errors.pop(task, None):
                log.info("the agent of %s can %s again", self._model.decode(), task)
        else:
            if type(error) is not type(self.errors.get(task)):
                unexpected = None if isinstance(error, FykeError) else error
                message = "the agent of %s cannot %s, and keeps trying: %s"
                log.warning(message, self._model.decode(), task, error, exc_info=unexpected)
            self.errors[task] = error
        self.has_looked |= task == READING
        with self._news:
            self._news.notify_all()

    async def _send(self) -> None:
        while self.outbox.waiting == 0:
            await self._work.wait()
            self._work.clear()
        await self._cluster.refresh()
        partition = home(self._model, await ensure_topic(self._cluster, self._input))
        writer = Writer(self._cluster)
        await writer.start()
        while True:
            self._work.clear()
            if (records := self.outbox.oldest()) is None:
                await self._work.wait()
            else:
                await writer.send(self._input, partition, records)
                self.outbox.confirm()
                self._report(SENDING, None)
            if not self.outbox.is_behind:
                await asyncio.sleep(_LINGER)

    def _start_again(self) -> None:
        """Forget what has been read. The actor keeps its policy until there is another."""
        self._shelf = Shelf(self._model)
        self._followers = [Follower(self._shelf, k) for k in (pin_key(self._model), self._model)]
        self._deleted: set[bytes] = set()
        self._positions: dict[int, int] = {}
        self._partition: int | None = None

    async def _follow(self) -> None:
        cluster, topic = self._cluster, self._output
        count = (await cluster.refresh([topic]))[topic]
        if count <= max(self._positions, default=-1):
            self._start_again()
        if not count:
            self._report(READING, None)
            await asyncio.sleep(_PAUSE)
            return
        wanted = range(count) if self._partition is None else [self._partition]
        starts = await list_offsets(cluster, topic, wanted, EARLIEST)
        starts = {number: self._positions.get(number, start) for number, start in starts.items()}
        stops = await list_offsets(cluster, topic, wanted, LATEST, committed=True)
        try:
            async with contextlib.aclosing(read(cluster, topic, starts, stops)) as backlog:
                async for piece in backlog:
                    self._take(piece)
            self._switch()
            if self._partition is None or len(starts) == 1:
                await self._listen({n: self._positions.get(n, at) for n, at in starts.items()})
        except PastEnd:  # The topic was made anew.
            self._start_again()

    async def _listen(self, starts: dict[int, int]) -> None:
        """Follow one partition for ever, or several until the model shows up on one."""
        searching = self._partition is None
        with contextlib.suppress(TimeoutError):
            async with (
                asyncio.timeout(_SEARCH_SECONDS if searching else None),
                contextlib.aclosing(read(self._cluster, self._output, starts)) as news,
            ):
                async for piece in news:
                    if self._take(piece):
                        self._switch()
                        if searching:
                            return

    def _take(self, piece: Read) -> bool:
        """Shelve the model's records, and tell whether there were any."""
        self._positions[piece.partition] = piece.next_offset
        pairs = self._shelf.own(piece.records)
        for key, value in pairs:
            self._shelf.put(key, value)
            self._partition = piece.partition
            if value is None:
                self._deleted.add(key)
        return bool(pairs)

    def _switch(self) -> None:
        """Give the actor what has become whole, the pin first so that nothing slips past it."""
        problem = None
        for follower in self._followers:
            is_pin = follower.key != self._model
            try:
                if follower.key in self._deleted:
                    follower.forget()
                if change := follower.change():
                    self._actor.adopt(change, is_pin)
                elif follower.key in self._deleted:
                    self._actor.drop(is_pin)
            except PolicyError as error:
                problem = error
        self._deleted.clear()
        self._report(READING, problem)

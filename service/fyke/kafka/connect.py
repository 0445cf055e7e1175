"""The way into a cluster, for the worker, the agent and every command.

A `Cluster` knows who leads and who coordinates what, and keeps a pool of connections to each
broker. A broker answers a connection's requests one after another, so each request borrows a
connection to itself: a long poll or a slow write holds nothing else up. Every retry has a deadline.
"""

import asyncio
import contextlib
import random
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any, TypeVar

from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.metadata import MetadataRequest

from fyke.kafka.connection import Connection, tls_context
from fyke.kafka.errors import UNKNOWN_TOPIC, Unavailable, check
from fyke.settings.kafka import KafkaSettings

T = TypeVar("T")
Address = tuple[str, int]

GROUP, TRANSACTION = 0, 1
"""The kinds of coordinator."""

_REQUESTS_PER_BROKER = 16
_IDLE_SECONDS = 200  # Load balancers forget a quiet connection without closing it.


class Cluster:
    """Requests to a cluster. Making one does no I/O, and it reconnects whenever it has to."""

    def __init__(self, settings: KafkaSettings, patience: float = 10.0) -> None:
        self.settings = settings
        self.patience = patience
        """For how many seconds `retry` tries again."""
        self.brokers: dict[int, Address] = {}
        self.controller = -1
        self._tls = tls_context(settings)
        self._leaders: dict[str, list[int]] = {}
        self._coordinators: dict[tuple[int, str], Address] = {}
        self._idle: defaultdict[Address, list[Connection]] = defaultdict(list)
        self._slots: defaultdict[Address, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_REQUESTS_PER_BROKER)
        )
        self._failed_at: dict[Address, float] = {}
        self._asking = asyncio.Lock()
        self._closed = False

    def close(self) -> None:
        """Close every connection; those in use, as soon as their request ends."""
        self._closed = True
        for connections in self._idle.values():
            while connections:
                connections.pop().close()

    async def retry(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Call `attempt` until it no longer raises `Unavailable`, or patience runs out."""
        deadline = time.monotonic() + self.patience
        pause = 0.01
        while True:
            try:
                return await attempt()
            except Unavailable:
                if time.monotonic() + pause > deadline:
                    raise
            await asyncio.sleep(pause)
            pause = min(2 * pause, 0.5)

    async def send(self, address: Address, request: Any, wait: float | None = None) -> Any:
        """Ask one broker, once.

        A request with a `wait`, the seconds for which the broker may hold it, never queues.
        """
        async with self._slots[address] if wait is None else contextlib.nullcontext():
            try:
                connection = await self._borrow(address)
                reply = await connection.send(request, wait or 0.0)
            except Unavailable:
                self._failed_at[address] = time.monotonic()
                while self._idle[address]:
                    self._idle[address].pop().close()
                raise
        if self._closed:
            connection.close()
        else:
            self._idle[address].append(connection)
        return reply

    async def _borrow(self, address: Address) -> Connection:
        while self._idle[address]:
            connection = self._idle[address].pop()
            if connection.connected() and time.monotonic() - connection.used_at < _IDLE_SECONDS:
                return connection
            connection.close()
        if self.settings.tls_cert:
            self._tls = tls_context(self.settings)  # Client certificates are renewed in place.
        connection = Connection(*address, self.settings)
        await connection.open(self._tls)
        return connection

    async def send_any(self, request: Any) -> Any:
        """Ask each broker in turn until one answers, those that failed lately last."""
        addresses = list({*self.brokers.values(), *self.settings.addresses()})
        random.shuffle(addresses)
        addresses.sort(key=lambda a: (self._failed_at.get(a, 0.0), not self._idle[a]))
        for address in addresses[:-1]:
            with contextlib.suppress(Unavailable):
                return await self.send(address, request, 0.0)
        return await self.send(addresses[-1], request, 0.0)

    async def refresh(self, topics: Iterable[str] = ()) -> dict[str, int]:
        """Ask once for the topics' partition counts, 0 for a missing one. Creates nothing."""
        reply = await self.send_any(MetadataRequest(list(topics), allow_auto_topic_creation=False))
        if not reply.brokers:
            raise Unavailable("the cluster has no broker that is ready")
        self.brokers = {node: (host, port) for node, host, port, *_ in reply.brokers}
        self.controller = reply.controller_id
        counts = {}
        for code, topic, _, partitions in reply.topics:
            if code != UNKNOWN_TOPIC:
                check(code, f"describe topic {topic}")
            by_number = sorted(partitions, key=lambda partition: partition[1])
            self._leaders[topic] = [partition[2] for partition in by_number]
            counts[topic] = len(partitions)
        return counts

    async def partitions(self, topic: str) -> int:
        """Return a topic's current partition count, or 0 if it does not exist."""
        return (await self.retry(lambda: self.refresh([topic])))[topic]

    def known_leader(self, topic: str, partition: int) -> Address | None:
        """Return the broker that led a partition when last asked, if any."""
        leaders = self._leaders.get(topic, ())
        return self.brokers.get(leaders[partition]) if partition < len(leaders) else None

    async def leader(self, topic: str, partition: int) -> Address:
        """Return the broker that leads a partition."""
        if address := self.known_leader(topic, partition):
            return address
        async with self._asking:  # Many ask at once after a failure, and one answer serves all.
            if not self.known_leader(topic, partition):
                await self.refresh([topic])
        if address := self.known_leader(topic, partition):
            return address
        raise Unavailable(f"partition {partition} of topic {topic} is missing or has no leader")

    def forget_leaders(self, topic: str) -> None:
        """Note that a request to one of a topic's leaders failed, so that they are looked up."""
        self._leaders.pop(topic, None)

    @contextlib.asynccontextmanager
    async def coordinator(self, kind: int, key: str) -> AsyncIterator[Address]:
        """Give the coordinator of a group or transactional id; forget it if the block fails."""
        if not (address := self._coordinators.get((kind, key))):
            reply = await self.send_any(FindCoordinatorRequest(key, kind))
            check(reply.error_code, f"use {'group' if kind == GROUP else 'transactional id'} {key}")
            address = self._coordinators[kind, key] = (reply.host, reply.port)
        try:
            yield address
        except Unavailable:
            self._coordinators.pop((kind, key), None)
            raise


@contextlib.asynccontextmanager
async def connect(settings: KafkaSettings, patience: float = 10.0) -> AsyncIterator[Cluster]:
    """Give a cluster that has answered once, or raise at once with the reason why it has not."""
    with contextlib.closing(Cluster(settings, patience)) as cluster:
        await cluster.refresh()
        yield cluster

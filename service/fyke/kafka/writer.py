"""Write record batches once each and in order, in transactions if asked.

A write returns only when the brokers have acknowledged all of it, and one that fails spoils the
writer, so a commit can never follow a lost batch. A partition has one batch in flight at a time,
and a batch that is sent again keeps its sequence number, by which the broker knows it.
"""

import asyncio
import contextlib
from collections import Counter, defaultdict, deque
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import Any, NamedTuple

from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.transaction import (
    AddPartitionsToTxnRequest,
    EndTxnRequest,
    InitProducerIdRequest,
)

from fyke.core.records import Records
from fyke.kafka import errors
from fyke.kafka.connect import TRANSACTION, Address, Cluster
from fyke.kafka.encode import Batch, Headers, encode
from fyke.kafka.errors import Interrupted, NoAnswer, Unavailable, check

_REQUEST_BYTES = 4 << 20
_SEQUENCES = 1 << 31
_ALL_REPLICAS = -1
_SETTLING_PAUSES = (0.001, 0.002, 0.004, 0.008, 0.016, 0.032)

_Place = tuple[str, int]


class Write(NamedTuple):
    """A batch, and where it goes."""

    topic: str
    partition: int
    batch: Batch


class Writer:
    """An idempotent producer. With a transactional id, what it writes counts from `commit` on."""

    def __init__(self, cluster: Cluster, transactional_id: str | None = None) -> None:
        self._cluster = cluster
        self._id = transactional_id
        self._producer = self._epoch = -1
        self._sequences: Counter[_Place] = Counter()
        self._enrolled: set[_Place] = set()
        self.last_offsets: dict[_Place, int] = {}
        """Where the latest batch written to each partition begins."""
        self._usable = False
        self._lock = asyncio.Lock()

    async def start(self) -> None:
        """Take a new epoch, which fences every earlier writer of the id and ends its transaction.

        After any error, the writer can only be started again.
        """
        request = InitProducerIdRequest(self._id, self._cluster.settings.transaction_timeout_ms)

        async def attempt() -> Any:
            if self._id:
                return await self._ask_coordinator(request, f"use transactional id {self._id}")
            reply = await self._cluster.send_any(request)
            check(reply.error_code, "write to any topic")
            return reply

        self._usable = False
        reply = await self._cluster.retry(attempt)
        self._producer, self._epoch = reply.producer_id, reply.producer_epoch
        self._sequences.clear()
        self._enrolled.clear()
        self._usable = True

    async def send(
        self, topic: str, partition: int, records: Records, headers: Sequence[Headers] | None = None
    ) -> None:
        """Write records to one partition."""
        await self.write(Write(topic, partition, batch) for batch in encode(records, headers))

    async def write(self, writes: Iterable[Write]) -> None:
        """Write batches, to different brokers at once. Concurrent calls take turns."""
        queues: defaultdict[_Place, deque[Batch]] = defaultdict(deque)
        for topic, partition, batch in writes:
            queues[topic, partition].append(batch)
        async with self._exclusive():
            if self._id and (new := queues.keys() - self._enrolled):
                self._enrolled |= new
                await self._cluster.retry(lambda: self._enrol(new))
            while queues:
                await self._cluster.retry(lambda: self._write_heads(queues))

    async def commit(self) -> None:
        """Make all that was written since the last commit visible at once."""
        async with self._exclusive():
            await self._end(commit=True)

    async def abort(self) -> None:
        """Discard the open transaction, if any, so that readers need not wait for its timeout."""
        self._usable = False
        await self._end(commit=False)

    @contextlib.asynccontextmanager
    async def _exclusive(self) -> AsyncIterator[None]:
        async with self._lock:
            if not self._usable:
                raise Interrupted("the writer has failed, or was never started")
            self._usable = False
            yield
            self._usable = True

    async def _end(self, commit: bool) -> None:
        request = EndTxnRequest(self._id, self._producer, self._epoch, commit)

        async def attempt() -> None:
            try:
                await self._ask_coordinator(request, f"commit as {self._id}")
            except NoAnswer as error:
                # The request may still arrive, and would then end whatever transaction is open
                # at this epoch. So it is not sent again, and the epoch is used no more.
                raise Interrupted(f"the outcome of a commit is not known: {error}") from None

        if self._enrolled:
            await self._cluster.retry(attempt)
            self._enrolled.clear()

    async def _enrol(self, places: set[_Place]) -> None:
        topics: defaultdict[str, list[int]] = defaultdict(list)
        for topic, partition in places:
            topics[topic].append(partition)

        def verdict(reply: Any) -> tuple[int, str]:
            codes = ((code, topic) for topic, rows in reply.errors for _, code in rows if code)
            code, topic = min(codes, key=lambda c: c[0] == errors.NOT_ATTEMPTED, default=(0, ""))
            return code, f"write to topic {topic} as {self._id}"

        request = AddPartitionsToTxnRequest(
            self._id, self._producer, self._epoch, [*topics.items()]
        )
        await self._ask_coordinator(request, verdict)

    async def _ask_coordinator(
        self, request: Any, action: str | Callable[[Any], tuple[int, str]]
    ) -> Any:
        """Ask once, or again at short notice while the last transaction's markers are written."""
        assert self._id
        async with self._cluster.coordinator(TRANSACTION, self._id) as address:
            for pause in _SETTLING_PAUSES:
                reply = await self._cluster.send(address, request)
                code, words = action(reply) if callable(action) else (reply.error_code, action)
                if code != errors.CONCURRENT_TRANSACTIONS:
                    break
                await asyncio.sleep(pause)
            check(code, words)
        return reply

    async def _write_heads(self, queues: dict[_Place, deque[Batch]]) -> None:
        """Send each queue's first batch, and take those that are acknowledged off their queues."""
        by_leader: defaultdict[Address, list[_Place]] = defaultdict(list)
        sizes: Counter[Address] = Counter()
        for place, queue in queues.items():
            leader = await self._cluster.leader(*place)
            if sizes[leader] < _REQUEST_BYTES:
                sizes[leader] += len(queue[0].buffer)
                by_leader[leader].append(place)
        requests = [self._produce(leader, places, queues) for leader, places in by_leader.items()]
        if len(requests) == 1:
            await requests[0]
        elif failures := list(
            filter(None, await asyncio.gather(*requests, return_exceptions=True))
        ):
            raise min(failures, key=lambda failure: isinstance(failure, Unavailable))

    async def _produce(
        self, leader: Address, places: list[_Place], queues: dict[_Place, deque[Batch]]
    ) -> None:
        topics: defaultdict[str, list[tuple[int, memoryview]]] = defaultdict(list)
        for place in places:
            sequence = self._sequences[place] % _SEQUENCES
            sealed = queues[place][0].seal(self._producer, self._epoch, sequence, bool(self._id))
            topics[place[0]].append((place[1], sealed))
        timeout = self._cluster.settings.request_timeout_ms
        request = ProduceRequest(self._id, _ALL_REPLICAS, timeout, [*topics.items()])
        try:
            reply = await self._cluster.send(leader, request)
            results = {(topic, row[0]): row[1:3] for topic, rows in reply.topics for row in rows}
            for place, (code, offset) in results.items():
                if not code:
                    self.last_offsets[place] = offset
                    self._sequences[place] += queues[place].popleft().records
                    if not queues[place]:
                        del queues[place]
            for place in places:
                check(results[place][0], f"write to topic {place[0]}")
        except Unavailable:
            for topic in topics:
                self._cluster.forget_leaders(topic)
            raise

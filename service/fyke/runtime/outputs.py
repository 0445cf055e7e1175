"""From what a processor yields to the record batches that go to the brokers."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from fyke.core.records import Records, from_pairs, select
from fyke.kafka.decode import decode
from fyke.kafka.encode import BATCH_BYTES, Batch, Headers, encode
from fyke.kafka.writer import Write
from fyke.processors.base import MAX_RECORD_BYTES, Reject, Send

_SMALL_BATCH_BYTES = 64 << 10
_REASON_CHARACTERS = 1000
_HEADER_ROOM = 4 * _REASON_CHARACTERS + 1000


class Encoder:
    """Encodes the output of one input partition. Memory that it was given is not kept."""

    def __init__(
        self, partition: int, rejected: str, counts: Mapping[str, int], limits: Mapping[str, int]
    ) -> None:
        self._partition = partition
        self._rejected = rejected
        self._counts = counts
        self._limits = limits
        self._writes: defaultdict[tuple[str, int], list[Batch]] = defaultdict(list)
        self._rejects: list[Reject] = []
        self.size = 0
        """The bytes that `drain` would return."""

    def send(self, output: Send) -> None:
        """Take records for a topic."""
        topic, records, where = output
        if where is None:
            where = self._partition % self._counts[topic]
        if isinstance(where, int | np.integer):
            self._add(topic, int(where), records)
            return
        sizes = np.bincount(where)
        # NumPy sorts narrow integers by radix, in linear time.
        order = np.argsort(where.astype(np.min_scalar_type(len(sizes))), kind="stable")
        ends = np.cumsum(sizes)
        for number in np.flatnonzero(sizes).tolist():
            rows = order[ends[number] - sizes[number] : ends[number]]
            self._add(topic, number, select(records, rows))

    def reject(self, reject: Reject) -> None:
        """Take a record for the rejected topic."""
        self._rejects.append(reject)
        self.size += len(reject.key or b"") + len(reject.value or b"") + 200

    def drain(self) -> list[Write]:
        """Return and forget all that was taken, in order within each partition."""
        writes = [
            Write(topic, partition, batch)
            for (topic, partition), batches in self._writes.items()
            for batch in _merged(batches, self._limit(topic))
        ]
        if self._rejects:
            topic, limit = self._rejected, self._limit(self._rejected)
            room = max(min(limit - _HEADER_ROOM, MAX_RECORD_BYTES), 0)
            pairs, headers = zip(*(_rejection(each, room) for each in self._rejects), strict=True)
            batches = encode(from_pairs(pairs), headers, limit)
            writes += (Write(topic, self._partition % self._counts[topic], b) for b in batches)
        self._writes.clear()
        self._rejects.clear()
        self.size = 0
        return writes

    def _limit(self, topic: str) -> int:
        return self._limits.get(topic, BATCH_BYTES)

    def _add(self, topic: str, partition: int, records: Records) -> None:
        for batch in encode(records, limit=self._limit(topic)):
            self._writes[topic, partition].append(batch)
            self.size += len(batch.buffer)


def _rejection(reject: Reject, room: int) -> tuple[tuple[bytes | None, bytes | None], Headers]:
    key = reject.key and reject.key[:room]
    value = reject.value and reject.value[: room - len(key or b"")]
    fields = {
        "reason": reject.reason[:_REASON_CHARACTERS],
        "topic": reject.topic,
        "partition": reject.partition,
        "offset": reject.offset,
    }
    if (key, value) != (reject.key, reject.value):
        fields["truncated"] = "true"
    return (key, value), [(k, str(v).encode(errors="replace")) for k, v in fields.items()]


def _merged(batches: list[Batch], limit: int) -> Iterator[Batch]:
    """Join many small batches into few, since each costs a round trip."""
    if len(batches) < 2 or sum(len(b.buffer) for b in batches) > _SMALL_BATCH_BYTES * len(batches):
        yield from batches
        return
    offset = 0
    for batch in batches:
        batch.seal()[:8] = offset.to_bytes(8)
        offset += batch.records
    for piece in decode(np.concatenate([batch.buffer for batch in batches]), 0):
        yield from encode(piece.records, limit=limit)

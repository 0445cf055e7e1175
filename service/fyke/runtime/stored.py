"""The worker's own records in a state topic, and the taking over of one of its partitions.

Their keys start with a zero byte, and their values are MessagePack maps with a `version`. Each
partition has one `Progress`, written with all other changes, and one claim, written by each new
owner. Partition 0 also has the `Origin`.
"""

import contextlib
import logging
import uuid
from collections.abc import AsyncGenerator
from typing import TypeVar

import msgspec
import numpy as np

from fyke.core.errors import StateError
from fyke.core.records import Records, from_pairs, select, to_pairs
from fyke.kafka.connect import Cluster
from fyke.kafka.fetch import Fetched
from fyke.kafka.offsets import EARLIEST, LATEST, list_offsets
from fyke.kafka.reader import fetches
from fyke.kafka.writer import Writer
from fyke.processors.base import RESERVED_PREFIX

log = logging.getLogger("fyke.worker")

VERSION = 1

_PROGRESS_KEY = RESERVED_PREFIX + b"progress"
_CLAIM_KEY = RESERVED_PREFIX + b"claim"
_ORIGIN_PREFIX = RESERVED_PREFIX + b"origin:"


class _Versioned(msgspec.Struct, frozen=True, kw_only=True):
    version: int = VERSION


class Progress(_Versioned, frozen=True):
    """How far the state of a partition has come."""

    offsets: dict[str, int]
    """The next offset of the input, and of each side input."""
    gap: bool = False
    """The input's offset was moved, so what comes next does not follow what came before."""
    topic_id: bytes | None = None
    """The id of the input topic in which the offset was counted."""

    def records(self) -> Records:
        """Return the record to write to the partition."""
        return from_pairs([(_PROGRESS_KEY, msgspec.msgpack.encode(self))])


class Origin(_Versioned, frozen=True):
    """An input as it was at fyke's first start."""

    starts: list[int]
    """Where each partition is read from, until it has a `Progress`."""
    topic_id: bytes | None = None

    @property
    def partitions(self) -> int:
        """How many partitions there were."""
        return len(self.starts)

    def start(self, partition: int, topic_id: bytes | None) -> int:
        """Return a partition's first offset. One that did not exist then is read whole."""
        existed = partition < self.partitions and topic_id == self.topic_id
        return self.starts[partition] if existed else 0


_Stored = TypeVar("_Stored", bound=_Versioned)


def _decode(value: bytes, kind: type[_Stored]) -> _Stored:
    try:
        if (version := msgspec.msgpack.decode(value, type=_Versioned).version) != VERSION:
            raise StateError(f"the state has format {version}, from a later fyke: upgrade this one")
        return msgspec.msgpack.decode(value, type=kind)
    except msgspec.DecodeError as error:
        raise StateError(f"the stored {kind.__name__.lower()} is damaged: {error}") from None


def _reserved(records: Records) -> np.ndarray:
    reserved = records.key_size > 0
    reserved[reserved] = records.data[records.key_start[reserved]] == RESERVED_PREFIX[0]
    return reserved


def split(records: Records, progress: Progress | None) -> tuple[Records, Progress | None]:
    """Return the processor's part of some stored records, and `progress` as it is after them."""
    reserved = _reserved(records)
    for index in np.flatnonzero(reserved)[::-1]:
        [(key, value)] = to_pairs(select(records, slice(index, index + 1)))
        if key == _PROGRESS_KEY:
            progress = None if value is None else _decode(value, Progress)
            break
    return select(records, ~reserved), progress


async def fence(cluster: Cluster, input_topic: str, partition: int) -> Writer:
    """Return the only writer that can now commit for an input partition."""
    writer = Writer(cluster, cluster.settings.transactional_id(input_topic, partition))
    await writer.start()
    return writer


async def claim(cluster: Cluster, writer: Writer, input_topic: str, partition: int) -> int:
    """Commit a record to a state partition, and return its offset: all else lies before it.

    Asking for the end would not do. The last stable offset can lie before committed records, and a
    leader that does not yet know that it was replaced answers with an old end, but cannot write.
    """
    topic = cluster.settings.state_topic(input_topic)
    record = from_pairs([(_CLAIM_KEY, msgspec.msgpack.encode(_Versioned()))])
    await writer.send(topic, partition, record)
    await writer.commit()
    return writer.last_offsets[topic, partition]


async def read_state(
    cluster: Cluster, input_topic: str, partition: int, end: int | None = None
) -> AsyncGenerator[Fetched, None]:
    """Yield what is committed in a state partition, up to `end` or else the log's present end."""
    topic = cluster.settings.state_topic(input_topic)
    starts = await list_offsets(cluster, topic, [partition], EARLIEST)
    if start := starts[partition]:
        log.warning(
            "%s partition %d was cut at offset %d: state may be lost", topic, partition, start
        )
    if end is None:
        end = (await list_offsets(cluster, topic, [partition], LATEST))[partition]
    async with contextlib.aclosing(fetches(cluster, topic, starts, {partition: end})) as source:
        async for fetched in source:
            if fetched.lost:
                raise StateError(f"records of {topic} were deleted while they were being read")
            yield fetched


async def read_origin(cluster: Cluster, input_topic: str) -> Origin | None:
    """Return an input's origin: the first in the log, of those that workers have proposed."""
    async with contextlib.aclosing(read_state(cluster, input_topic, 0)) as source:
        async for fetched in source:
            for records, *_ in fetched.pieces():
                for key, value in to_pairs(select(records, _reserved(records))):
                    if key and value and key.startswith(_ORIGIN_PREFIX):
                        return _decode(value, Origin)
    return None


async def settle_origin(
    cluster: Cluster, input_topic: str, partitions: int, start_at_end: bool, topic_id: bytes | None
) -> Origin:
    """Return an input's origin, which is the present if it has none. Racing workers agree."""
    while not (origin := await read_origin(cluster, input_topic)):
        numbers, when = range(partitions), LATEST if start_at_end else EARLIEST
        starts = await list_offsets(cluster, input_topic, numbers, when, committed=True)
        proposal = Origin([starts[number] for number in numbers], topic_id)
        # Each proposal has a key of its own, or compaction would keep the last and not the first.
        key = _ORIGIN_PREFIX + uuid.uuid4().hex.encode()
        writer = Writer(cluster)
        await writer.start()
        records = from_pairs([(key, msgspec.msgpack.encode(proposal))])
        await writer.send(cluster.settings.state_topic(input_topic), 0, records)
    return origin

"""Read a topic's committed records as columns, with no consumer group."""

import asyncio
import contextlib
import math
from collections.abc import AsyncGenerator, Mapping
from typing import NamedTuple

from fyke.core.records import Records, from_pairs
from fyke.kafka.connect import Cluster
from fyke.kafka.fetch import Feed, Fetched, Fetcher


class Read(NamedTuple):
    """The next records of one partition. There may be none: markers only move the offset on."""

    partition: int
    records: Records
    next_offset: int
    skipped: int = 0
    """How many offsets were passed over because they were deleted, or too large to inflate."""


async def fetches(
    cluster: Cluster, topic: str, starts: Mapping[int, int], stops: Mapping[int, int] | None = None
) -> AsyncGenerator[Fetched, None]:
    """Yield the raw fetches behind `read`, for a caller that decodes them elsewhere."""
    ready = asyncio.Event()
    with contextlib.closing(Fetcher(cluster)) as fetcher:
        feeds = [
            fetcher.add(Feed(topic, n, start, ready.set, math.inf if stops is None else stops[n]))
            for n, start in starts.items()
        ]
        while feeds := [feed for feed in feeds if feed.queue or feed.position < feed.stop]:
            if not any(feed.queue or feed.error for feed in feeds):
                ready.clear()
                await ready.wait()
            for feed in feeds:
                for fetched in fetcher.take(feed):
                    yield fetched


async def read(
    cluster: Cluster, topic: str, starts: Mapping[int, int], stops: Mapping[int, int] | None = None
) -> AsyncGenerator[Read, None]:
    """Yield records from each partition's start on: for ever, or at least up to its stop.

    `list_offsets` gives starts and stops. To leave early, use `contextlib.aclosing`.
    """
    async with contextlib.aclosing(fetches(cluster, topic, starts, stops)) as source:
        async for fetched in source:
            if fetched.lost:
                yield Read(fetched.partition, from_pairs([]), fetched.position, fetched.lost)
            for piece in fetched.pieces():
                yield Read(fetched.partition, piece.records, piece.next_offset, piece.oversized)

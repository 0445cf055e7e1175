"""Print a topic's committed records as they come."""

import asyncio
import contextlib
import logging
import math
from typing import BinaryIO

import numpy as np

from fyke.core.errors import FykeError
from fyke.core.records import select
from fyke.kafka.connect import Cluster, connect
from fyke.kafka.offsets import EARLIEST, LATEST, list_offsets
from fyke.kafka.reader import read
from fyke.settings.kafka import KafkaSettings
from fyke.shipping.show import Printer

_LOOK_SECONDS = 2.0

_log = logging.getLogger("fyke.tail")


class Tail:
    """Writes lines to `out`, up to `limit` of them."""

    def __init__(self, topic: str, out: BinaryIO, every_field: bool, limit: int | None) -> None:
        self._topic = topic
        self._out = out
        self._printer = Printer(every_field)
        self._left = math.inf if limit is None else limit

    async def run(self, settings: KafkaSettings, start: int, until_end: bool) -> None:
        """Read from `start`, which is a `when` of `list_offsets`."""
        async with connect(settings) as cluster:
            partitions = range(await cluster.partitions(self._topic))
            if not partitions and until_end:
                raise FykeError(f"there is no topic {self._topic}")
            if not partitions:
                _log.warning("waiting for the topic %s to appear", self._topic)
            starts = await list_offsets(cluster, self._topic, partitions, start, committed=True)
            if until_end:
                # The log's end: committed records may lie beyond a transaction that is still open.
                stops = await list_offsets(cluster, self._topic, partitions, LATEST)
                await self._print(cluster, starts, stops)
            else:
                cluster.patience = math.inf
                await self._follow(cluster, starts)

    async def _follow(self, cluster: Cluster, starts: dict[int, int]) -> None:
        """Print for ever. Each partition that appears is read from its start."""
        readers = {asyncio.create_task(self._print(cluster, starts))} if starts else set()
        known = len(starts)
        while self._left:
            if readers:
                done, _ = await asyncio.wait(
                    readers, timeout=_LOOK_SECONDS, return_when="FIRST_COMPLETED"
                )
                if done:
                    done.pop().result()
                    return
            else:
                await asyncio.sleep(_LOOK_SECONDS / 10)
            if added := range(known, await cluster.partitions(self._topic)):
                starts = await list_offsets(cluster, self._topic, added, EARLIEST)
                readers.add(asyncio.create_task(self._print(cluster, starts)))
                known += len(added)

    async def _print(
        self, cluster: Cluster, starts: dict[int, int], stops: dict[int, int] | None = None
    ) -> None:
        async with contextlib.aclosing(read(cluster, self._topic, starts, stops)) as pieces:
            async for partition, records, _, skipped in pieces:
                if skipped:
                    message = "left out %d offsets of partition %d, deleted or too large to read"
                    _log.warning(message, skipped, partition)
                records = self._printer.shown(records)
                wanted = np.searchsorted(records.offset, stops[partition] if stops else math.inf)
                count = int(min(int(wanted), self._left))
                self._out.write(self._printer.lines(select(records, slice(count)), partition))
                self._out.flush()
                self._left -= count
                if not self._left:
                    return

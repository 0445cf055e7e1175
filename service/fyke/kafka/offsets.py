"""Where partitions begin and end."""

from collections import defaultdict
from collections.abc import Iterable

from aiokafka.protocol.offset import OffsetRequest

from fyke.kafka.connect import Address, Cluster
from fyke.kafka.errors import Unavailable, check

EARLIEST, LATEST = -2, -1


async def list_offsets(
    cluster: Cluster, topic: str, partitions: Iterable[int], when: int, committed: bool = False
) -> dict[int, int]:
    """Return each partition's offset at `EARLIEST`, `LATEST` or a time in epoch milliseconds.

    `LATEST` is the log's end, or with `committed` the start of the oldest open transaction.
    A time after the last record gives the same.
    """
    missing, found = set(partitions), {}

    async def attempt() -> None:
        by_leader: defaultdict[Address, list[tuple[int, int]]] = defaultdict(list)
        for partition in sorted(missing):
            by_leader[await cluster.leader(topic, partition)].append((partition, when))
        try:
            for leader, asked in by_leader.items():
                reply = await cluster.send(leader, OffsetRequest(-1, committed, [(topic, asked)]))
                for partition, code, _, offset in reply.topics[0][1]:
                    check(code, f"describe topic {topic}")
                    found[partition] = offset
                    missing.remove(partition)
        except Unavailable:
            cluster.forget_leaders(topic)
            raise

    await cluster.retry(attempt)
    if when >= 0 and (late := [partition for partition, offset in found.items() if offset < 0]):
        found |= await list_offsets(cluster, topic, late, LATEST, committed)
    return found

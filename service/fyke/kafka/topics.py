"""Create topics, add partitions to them and read their settings, checking every reply."""

from collections.abc import Mapping
from typing import Any

from aiokafka.protocol.admin import (
    CreatePartitionsRequest,
    CreateTopicsRequest,
    DescribeConfigsRequest,
)

from fyke.kafka.connect import Cluster
from fyke.kafka.errors import INVALID_PARTITIONS, TOPIC_EXISTS, Refused, Unavailable, check

COMPACTED = {
    "cleanup.policy": "compact",
    # The newest segment is never compacted, and whoever reads from the start reads all of it.
    "segment.bytes": str(16 << 20),
    "segment.ms": str(600_000),
    "min.cleanable.dirty.ratio": "0.3",
}

_TOPIC_RESOURCE = 2


async def ensure_topic(
    cluster: Cluster,
    topic: str,
    partitions: int | None = None,
    config: Mapping[str, str] | None = None,
) -> int:
    """Return a topic's partition count, after creating it if it is missing and that is allowed."""
    if count := await cluster.partitions(topic):
        return count
    partitions = partitions or cluster.settings.partitions
    if not cluster.settings.create_topics:
        wanted = ", with cleanup.policy=compact" if config == COMPACTED else ""
        raise Refused(f"topic {topic} does not exist and create_topics is off: create it{wanted}")
    copies = min(3, len(cluster.brokers))
    entries = {**(config or {}), **({"min.insync.replicas": "2"} if copies == 3 else {})}
    new: Any = (topic, partitions, copies, [], list(entries.items()))
    request = CreateTopicsRequest([new], cluster.settings.request_timeout_ms, False)
    await _change(cluster, request, TOPIC_EXISTS, f"create topic {topic}")
    return await _await_partitions(cluster, topic, 1)


async def add_partitions(cluster: Cluster, topic: str, total: int) -> int:
    """Give a topic at least `total` partitions, and return its count."""
    request = CreatePartitionsRequest(
        [(topic, (total, None))], cluster.settings.request_timeout_ms, False
    )
    await _change(cluster, request, INVALID_PARTITIONS, f"add partitions to topic {topic}")
    return await _await_partitions(cluster, topic, total)


async def topic_config(cluster: Cluster, topic: str, *names: str) -> dict[str, str]:
    """Return the values that some of a topic's settings have, defaults included."""

    async def attempt() -> dict[str, str]:
        request = DescribeConfigsRequest([(_TOPIC_RESOURCE, topic, list(names))], False)
        code, _, _, _, entries = (await cluster.send_any(request)).resources[0]
        check(code, f"describe the configs of topic {topic}")
        return {name: value for name, value, *_ in entries}

    return await cluster.retry(attempt)


async def _change(cluster: Cluster, request: Any, already_done: int, action: str) -> None:
    """Send a request to the controller. Another worker may have got there first."""

    async def attempt() -> None:
        await cluster.refresh()
        if cluster.controller not in cluster.brokers:
            raise Unavailable(f"cannot {action}: the cluster has no controller")
        reply = await cluster.send(cluster.brokers[cluster.controller], request)
        _, code, detail = reply.topic_errors[0]
        if code != already_done:
            check(code, action, detail)

    await cluster.retry(attempt)


async def _await_partitions(cluster: Cluster, topic: str, least: int) -> int:
    async def attempt() -> int:
        if (count := (await cluster.refresh([topic]))[topic]) < least:
            raise Unavailable(f"the new partitions of topic {topic} have not appeared")
        return count

    return await cluster.retry(attempt)

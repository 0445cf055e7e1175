"""Topic ids, which tell a topic from an earlier one of the same name.

They come with version 11 of the Metadata request (Kafka 2.8), which aiokafka does not define.
"""

from collections.abc import Iterable

from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import (
    Boolean,
    CompactArray,
    CompactString,
    Int16,
    Int32,
    Int64,
    Schema,
)

from fyke.kafka.connect import Cluster
from fyke.kafka.errors import Unsupported

_TEXT = CompactString("utf-8")
_ID = (("id_high", Int64), ("id_low", Int64))
_BROKERS = CompactArray(
    ("node", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT), tagged_fields=()
)
_PARTITIONS = CompactArray(
    ("error_code", Int16),
    *((name, Int32) for name in ("partition", "leader", "leader_epoch")),
    *((name, CompactArray(Int32)) for name in ("replicas", "in_sync", "offline")),
    tagged_fields=(),
)
_TOPICS = CompactArray(
    ("error_code", Int16),
    ("name", _TEXT),
    *_ID,
    ("internal", Boolean),
    ("partitions", _PARTITIONS),
    ("operations", Int32),
    tagged_fields=(),
)


class _Reply(Response):
    API_KEY, API_VERSION = 3, 11
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("brokers", _BROKERS),
        ("cluster_id", _TEXT),
        ("controller", Int32),
        ("topics", _TOPICS),
        tagged_fields=(),
    )


class _Body(RequestStruct):
    API_KEY, API_VERSION, RESPONSE_TYPE = 3, 11, _Reply
    SCHEMA = Schema(
        ("topics", CompactArray(*_ID, ("name", _TEXT), tagged_fields=())),
        ("allow_auto_topic_creation", Boolean),
        ("include_operations", Boolean),
        tagged_fields=(),
    )


class _Request(Request[_Body]):
    API_KEY = 3

    def __init__(self, topics: Iterable[str]) -> None:
        self._topics = [(0, 0, topic) for topic in topics]

    def build(self, request_struct_class: type[_Body]) -> _Body:
        return request_struct_class(self._topics, False, False)


async def topic_ids(cluster: Cluster, topics: Iterable[str]) -> dict[str, bytes]:
    """Ask once for the id of each topic that exists. An older broker gives none."""
    try:
        reply = await cluster.send_any(_Request(topics))
    except Unsupported:
        return {}
    return {
        name: Int64.encode(high) + Int64.encode(low)
        for code, name, high, low, *_ in reply.topics
        if not code and (high or low)
    }

"""Membership of a consumer group, which decides who should work on what.

The group is not what keeps two workers from committing the same records: transactional ids are. So
a member goes on working through a rebalance, and only a partition that moves is stopped. Members
speak the standard consumer protocol, so Kafka's own tools show their partitions and lag.
"""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec
from aiokafka.coordinator.protocol import (
    ConsumerProtocolMemberAssignment,
    ConsumerProtocolMemberMetadata,
)
from aiokafka.protocol.admin import DescribeGroupsRequest
from aiokafka.protocol.commit import OffsetCommitRequest
from aiokafka.protocol.group import (
    HeartbeatRequest,
    JoinGroupRequest,
    LeaveGroupRequest,
    SyncGroupRequest,
)

from fyke.kafka.assignment import Claim, assign
from fyke.kafka.connect import GROUP, Cluster
from fyke.kafka.errors import Interrupted, check
from fyke.kafka.waiting import wait_for

log = logging.getLogger("fyke.kafka")

Place = tuple[str, int]

_ILLEGAL_GENERATION, _UNKNOWN_MEMBER, _REBALANCING, _MEMBER_ID_REQUIRED = 22, 25, 27, 79
_JOIN_AGAIN = (_ILLEGAL_GENERATION, _UNKNOWN_MEMBER, _REBALANCING, _MEMBER_ID_REQUIRED)


class Member:
    """One member of the group. `run` keeps it in, and reports each assignment."""

    def __init__(self, cluster: Cluster, assigned: Callable[[set[Place]], None]) -> None:
        self._cluster = cluster
        self._group = cluster.settings.group
        self._session_ms = cluster.settings.session_timeout_ms
        self._assigned = assigned
        self._partitions: dict[str, int] = {}
        self._owned: set[Place] = set()
        self._id = ""
        self._generation = -1
        self._must_join = True
        self._confirming: list[asyncio.Future[None]] = []
        self._hurry = asyncio.Event()

    def offer(self, partitions: Mapping[str, int]) -> None:
        """Say how many partitions of each topic there are to share."""
        if partitions != self._partitions:
            self._partitions = dict(partitions)
            self._must_join = True

    async def confirm(self) -> None:
        """Wait until the coordinator, asked after this call, upholds the current assignment."""
        self._confirming.append(asyncio.get_running_loop().create_future())
        self._hurry.set()
        await self._confirming[-1]

    async def run(self) -> None:
        """Join, send heartbeats and join again, through any outage, until cancelled."""
        interval = min(self._session_ms / 5000, 0.5)
        warn_at = time.monotonic() + self._cluster.patience
        while True:
            try:
                while self._must_join:
                    await self._join()
                await self._heartbeat()
            except Interrupted as error:
                if time.monotonic() > warn_at:
                    log.warning("out of touch with group %s: %s", self._group, error)
                    warn_at = math.inf
                await asyncio.sleep(interval / 2)
                continue
            warn_at = time.monotonic() + self._cluster.patience
            if not self._must_join:
                await wait_for(self._hurry, interval)

    async def commit(self, offsets: Mapping[Place, int]) -> None:
        """Set the group's offsets, which only lag tools read."""
        await _commit(self._cluster, offsets, self._generation, self._id)

    async def leave(self) -> None:
        """Let the others take over now, not after the session's timeout."""
        if self._id:
            await self._ask(LeaveGroupRequest(self._group, self._id))

    async def _ask(self, request: Any, wait: float = 0.0) -> Any:
        async with self._cluster.coordinator(GROUP, self._group) as address:
            reply = await self._cluster.send(address, request, wait)
            if reply.error_code not in _JOIN_AGAIN:
                check(reply.error_code, f"join group {self._group}")
        if reply.error_code == _UNKNOWN_MEMBER:
            self._id = ""
        return reply

    async def _heartbeat(self) -> None:
        self._hurry.clear()
        waiting = len(self._confirming)
        reply = await self._ask(HeartbeatRequest(self._group, self._generation, self._id))
        if reply.error_code:
            self._must_join = True
            return
        for future in self._confirming[:waiting]:
            if not future.done():
                future.set_result(None)
        del self._confirming[:waiting]

    async def _join(self) -> None:
        claim = Claim(self._partitions, sorted(self._owned), self._generation)
        offer = ConsumerProtocolMemberMetadata(
            0, sorted(claim.partitions), msgspec.msgpack.encode(claim)
        )
        timeout, protocols = self._session_ms, [("fyke", offer.encode())]
        request = JoinGroupRequest(
            self._group, timeout, timeout, self._id, None, "consumer", protocols
        )
        joined = await self._ask(request, timeout / 1000)
        if joined.error_code in (0, _MEMBER_ID_REQUIRED):
            self._id = joined.member_id
        if joined.error_code:
            return
        plan = _plan(joined.members) if joined.leader_id == self._id else []
        request = SyncGroupRequest(self._group, joined.generation_id, self._id, None, plan)
        synced = await self._ask(request, timeout / 1000)
        if synced.error_code:
            return
        share = ConsumerProtocolMemberAssignment.decode(bytes(synced.member_assignment))
        self._owned = {(topic, n) for topic, numbers in share.assignment for n in numbers}
        self._generation = joined.generation_id
        self._must_join = claim.partitions != self._partitions
        self._assigned(self._owned)


def _plan(members: list[tuple[Any, ...]]) -> list[tuple[str, bytes]]:
    claims = {
        member: msgspec.msgpack.decode(
            ConsumerProtocolMemberMetadata.decode(bytes(offer)).user_data, type=Claim
        )
        for member, *_, offer in members
    }
    return [
        (member, ConsumerProtocolMemberAssignment(0, _by_topic(share), b"").encode())
        for member, share in assign(claims).items()
    ]


def _by_topic(pairs: Iterable[tuple[str, Any]]) -> list[tuple[str, list[Any]]]:
    topics = defaultdict(list)
    for topic, item in pairs:
        topics[topic].append(item)
    return list(topics.items())


async def _commit(
    cluster: Cluster, offsets: Mapping[Place, int], generation: int, member: str
) -> None:
    group = cluster.settings.group
    topics = _by_topic((topic, (n, offset, "")) for (topic, n), offset in offsets.items())
    async with cluster.coordinator(GROUP, group) as address:
        request = OffsetCommitRequest(group, generation, member, -1, topics)
        for topic, rows in (await cluster.send(address, request, 0.0)).topics:
            for _, code in rows:
                check(code, f"commit the offsets of topic {topic} in group {group}")


async def set_offsets(cluster: Cluster, offsets: Mapping[Place, int]) -> None:
    """Set the offsets of a group that has no members."""
    await cluster.retry(lambda: _commit(cluster, offsets, -1, ""))


async def member_count(cluster: Cluster) -> int:
    """Return how many workers are in the group, dead ones too until their sessions time out."""
    group = cluster.settings.group

    async def attempt() -> int:
        async with cluster.coordinator(GROUP, group) as address:
            reply = await cluster.send(address, DescribeGroupsRequest([group]))
            check(reply.groups[0][0], f"describe group {group}")
        return len(reply.groups[0][5])

    return await cluster.retry(attempt)

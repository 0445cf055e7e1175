"""Change stored state by hand: move an input's offsets, or forget a model.

Each partition is changed as a worker would change it: fence, read the state, commit. So a worker
that is still alive cannot undo the change, and a reset that is cut short can be run again.
"""

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping

from fyke.core.errors import FykeError
from fyke.core.records import from_pairs, to_pairs
from fyke.kafka.connect import Cluster, connect
from fyke.kafka.group import member_count, set_offsets
from fyke.kafka.identity import topic_ids
from fyke.kafka.offsets import LATEST, list_offsets
from fyke.kafka.topics import COMPACTED, add_partitions, ensure_topic
from fyke.processors.learn.homes import home
from fyke.processors.learn.stored import MODEL, Forgetting, forget
from fyke.runtime.stored import Progress, claim, fence, read_origin, read_state, split
from fyke.settings import Settings
from fyke.settings.learn import LearnSettings

_PATIENCE = 60.0
_GRACE_SECONDS = 2.0

Report = Callable[[str], None]


def input_topics(settings: Settings) -> list[str]:
    """Return the topics that the settings have workers read."""
    topics = [source.topic for source in settings.scan.inputs] if settings.scan else []
    if settings.learn:
        topics += filter(None, (settings.learn.input, settings.learn.steps))
    return topics


async def reset(
    settings: Settings,
    moves: Mapping[str, int],
    models: Iterable[str],
    dry_run: bool,
    report: Report,
) -> None:
    """Move each topic to a `when` of `list_offsets`, and forget the models."""
    async with connect(settings.kafka, _PATIENCE) as cluster:
        if not dry_run:
            await _await_empty_group(cluster)
        # Whatever can be refused is refused before anything is changed.
        targets = {topic: await _targets(cluster, topic, when) for topic, when in moves.items()}
        homes = {name: await _home(cluster, settings.learn, name) for name in models}
        for name, partition in homes.items():
            assert settings.learn
            if not dry_run:
                await _forget(cluster, settings.learn, name, partition)
            report(f"model {name}: forgotten")
        for topic, offsets in targets.items():
            await _move(cluster, topic, offsets, dry_run, report)


async def _await_empty_group(cluster: Cluster) -> None:
    """A worker that was killed stays a member until its session times out."""
    deadline = time.monotonic() + cluster.settings.session_timeout_ms / 1000 + _GRACE_SECONDS
    while members := await member_count(cluster):
        if time.monotonic() > deadline:
            group = cluster.settings.group
            raise FykeError(f"stop the workers first: the group {group} has {members} running")
        await asyncio.sleep(0.2)


async def _targets(cluster: Cluster, topic: str, when: int) -> dict[int, int]:
    if not (count := await cluster.partitions(topic)):
        raise FykeError(f"there is no topic {topic}")
    return await list_offsets(cluster, topic, range(count), when, committed=True)


async def _progress(
    cluster: Cluster, topic: str, partition: int, end: int | None
) -> dict[str, int]:
    """Return the stored offsets of an input's partition and of its side inputs."""
    progress = None
    async for fetched in read_state(cluster, topic, partition, end):
        for piece in fetched.pieces():
            _, progress = split(piece.records, progress)
    return progress.offsets if progress else {}


async def _move(
    cluster: Cluster, topic: str, targets: dict[int, int], dry_run: bool, report: Report
) -> None:
    state = cluster.settings.state_topic(topic)
    stored = await cluster.partitions(state)
    if stored < len(targets) and not dry_run:
        if await ensure_topic(cluster, state, len(targets), COMPACTED) < len(targets):
            await add_partitions(cluster, state, len(targets))
        stored = len(targets)
    # A topic that was recreated with fewer partitions may get the others back, empty.
    for partition in range(max(stored, len(targets))):
        if not dry_run:
            before = await _set(cluster, topic, partition, targets.get(partition, 0))
        else:
            before = await _progress(cluster, topic, partition, None) if partition < stored else {}
        if partition in targets:
            offset = before.get(topic, "none")
            report(f"{topic} partition {partition}: offset {offset} -> {targets[partition]}")
    if not dry_run:
        await set_offsets(cluster, {(topic, number): at for number, at in targets.items()})


async def _set(cluster: Cluster, topic: str, partition: int, offset: int) -> dict[str, int]:
    """Store one partition's offset, and return the offsets that it had."""
    writer = await fence(cluster, topic, partition)
    end = await claim(cluster, writer, topic, partition)
    before = await _progress(cluster, topic, partition, end)
    offsets = {topic: offset}
    for side in before.keys() - {topic}:  # Each keeps its place, unless that has gone.
        if partition < await cluster.partitions(side):
            ends = await list_offsets(cluster, side, [partition], LATEST)
            if before[side] <= ends[partition]:
                offsets[side] = before[side]
    moved = Progress(offsets, gap=True, topic_id=(await topic_ids(cluster, [topic])).get(topic))
    await writer.send(cluster.settings.state_topic(topic), partition, moved.records())
    await writer.commit()
    return before


async def _plan(
    cluster: Cluster, topic: str, name: str, partition: int, end: int | None = None
) -> Forgetting | None:
    keys: dict[bytes, bytes] = {}
    async for fetched in read_state(cluster, topic, partition, end):
        for piece in fetched.pieces():
            for key, value in to_pairs(piece.records):
                if key and value is None:
                    keys.pop(key, None)
                elif key and value is not None:
                    keys[key] = value if key.startswith(MODEL) else b""
    return forget(name, keys)


async def _home(cluster: Cluster, learn: LearnSettings | None, name: str) -> int:
    """Return the partition that holds a stored model."""
    if learn is None:
        raise FykeError("the settings have no [learn] section, and so no models")
    if await cluster.partitions(cluster.settings.state_topic(learn.input)) and (
        origin := await read_origin(cluster, learn.input)
    ):
        partition = home(name.encode(), origin.partitions)
        if await _plan(cluster, learn.input, name, partition):
            return partition
    raise FykeError(f"no model {name!r} is stored for {learn.input}")


async def _forget(cluster: Cluster, learn: LearnSettings, name: str, partition: int) -> None:
    writer = await fence(cluster, learn.input, partition)
    end = await claim(cluster, writer, learn.input, partition)
    plan = await _plan(cluster, learn.input, name, partition, end)
    assert plan
    await writer.send(cluster.settings.state_topic(learn.input), partition, from_pairs(plan.state))
    if plan.partition < await cluster.partitions(learn.output):
        await writer.send(learn.output, plan.partition, from_pairs(plan.policies))
    await writer.commit()

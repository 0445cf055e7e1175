"""Look at a model's published versions, and hold its agents on one.

Pins are records on the policies topic, so they need no worker, and learning knows nothing of them.
"""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

from fyke.agent.records import PolicyError, Shelf, Stamp, decode, open_change, page_keys, pin_key
from fyke.core.records import from_pairs, to_pairs
from fyke.kafka.connect import Cluster
from fyke.kafka.offsets import EARLIEST, LATEST, list_offsets
from fyke.kafka.reader import Read, read
from fyke.kafka.writer import Writer
from fyke.learning.policy import Policy


@dataclass
class Version:
    """One whole version, as its records' values."""

    stamp: Stamp
    head: bytes
    pages: list[bytes]

    def policy(self) -> Policy:
        return open_change(self.stamp, self.pages or [self.head], True).apply()


@dataclass
class Published:
    """What the policies topic holds of one model."""

    shelf: Shelf
    partition: int = -1
    wanted: Version | None = None
    """The version that was asked for."""

    def version(self, key: bytes) -> Version | None:
        whole = self.shelf.whole(key)
        return whole and Version(whole[0], self.shelf[key], whole[1])

    @property
    def pinned(self) -> Version | None:
        return self.version(pin_key(self.shelf.model))


async def _read_all(cluster: Cluster, topic: str) -> AsyncIterator[Read]:
    if not (count := await cluster.partitions(topic)):
        raise PolicyError(f"the topic {topic} does not exist: name the policies with --topic")
    starts = await list_offsets(cluster, topic, range(count), EARLIEST)
    stops = await list_offsets(cluster, topic, range(count), LATEST, committed=True)
    async with contextlib.aclosing(read(cluster, topic, starts, stops)) as pieces:
        async for piece in pieces:
            yield piece


async def list_heads(cluster: Cluster, topic: str) -> dict[bytes, Stamp]:
    """Return every model's head, and every pin's, by its key."""
    shelf = Shelf(b"")
    async for piece in _read_all(cluster, topic):
        for key, value in to_pairs(piece.records):
            if key and (b"#" not in key or key.endswith(b"#pin")):
                shelf.put(key, value)
    return {key: decode(value, Stamp) for key, value in shelf.items()}


async def look_up(cluster: Cluster, topic: str, model: bytes, version: int | None) -> Published:
    """Read a model's records, and find one version among them: by default the latest."""
    found, versions = Published(Shelf(model)), []
    async for piece in _read_all(cluster, topic):
        for key, value in found.shelf.own(piece.records):
            found.shelf.put(key, value)
            found.partition = piece.partition
            if version is not None and value and key in (model, pin_key(model)):
                versions.append(decode(value, Stamp).version)
                if versions[-1] == version:
                    found.wanted = found.version(key) or found.wanted
    if found.partition < 0:
        raise PolicyError(f"the topic {topic} has no policy of the model {model.decode()!r}")
    if version is None:
        found.wanted = found.version(model)
    elif not found.wanted:
        raise PolicyError(
            f"the topic {topic} does not hold all of version {version}: the latest is "
            f"{max(versions, default=0)}, and compaction removes older ones that are not pinned"
        )
    return found


async def set_pin(cluster: Cluster, topic: str, found: Published, version: Version | None) -> None:
    """Pin a version, or with None unpin. If this is cut short, one whole pin or none holds."""
    key = pin_key(found.shelf.model)
    pages = dict(zip(page_keys(key, version.stamp), version.pages, strict=True)) if version else {}
    spare = [old for old in found.shelf if old.startswith(key) and old != key and old not in pages]
    pairs = [
        *pages.items(),
        (key, version.head if version else None),
        *((old, None) for old in spare),
    ]
    writer = Writer(cluster)
    await writer.start()
    await writer.send(topic, found.partition, from_pairs(pairs))

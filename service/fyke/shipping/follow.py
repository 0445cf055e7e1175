"""Send growing files exactly once: each position commits in one transaction with the bytes.

As in the worker, taking a transactional id settles whatever its last holder left open, so the
position read after that is the truth. After any error every file starts again from there.
"""

import asyncio
import contextlib
import hashlib
import io
import logging
import os
from collections.abc import Collection, Coroutine, Iterable
from pathlib import Path
from typing import Any, cast

import msgspec

from fyke.core.errors import FykeError, StateError
from fyke.core.records import from_pairs, to_pairs
from fyke.kafka.connect import Cluster
from fyke.kafka.encode import encode
from fyke.kafka.errors import Interrupted
from fyke.kafka.offsets import EARLIEST, LATEST, list_offsets
from fyke.kafka.reader import read
from fyke.kafka.topics import COMPACTED, ensure_topic
from fyke.kafka.writer import Write, Writer
from fyke.processors.learn.homes import home
from fyke.settings.kafka import KafkaSettings
from fyke.shipping.frames import Frames, keyed
from fyke.shipping.send import open_topic
from fyke.shipping.trail import BLOCK_BYTES, Position, Trail

FORMAT = 1
_POLL_SECONDS = 0.1
_RETRY_SECONDS = 1.0
_ABORT_SECONDS = 2.0

_log = logging.getLogger("fyke.send")


class Stored(msgspec.Struct, frozen=True):
    """A value of the positions topic."""

    format: int
    sender: bytes
    partition: int
    """Where the stream goes. It stays there when the topic gains partitions."""
    position: Position


def decode_stored(value: bytes) -> Stored:
    """Read a stored position, or raise `StateError`."""
    with contextlib.suppress(msgspec.DecodeError):
        if (stored := msgspec.msgpack.decode(value, type=Stored)).format == FORMAT:
            return stored
    raise StateError(f"a file's stored position is damaged, or not in format {FORMAT}")


class _Followed:
    """One file's stream."""

    trail: Trail
    partition: int

    def __init__(self, cluster: Cluster, topic: str, path: Path, stream: bytes) -> None:
        self.path, self.stream = path, stream
        self.key = b"%s/%s" % (topic.encode(), stream)
        name = hashlib.sha256(self.key).hexdigest()[:32]
        self.writer = Writer(cluster, f"{cluster.settings.group}.send.{name}")
        self.claimed = self.unreadable = False


class Follower:
    """Sends each (path, stream name) to a topic, until `run` is cancelled."""

    def __init__(
        self,
        settings: KafkaSettings,
        topic: str,
        streams: list[tuple[str, bytes]],
        frames: Frames,
        rotate_wait: float,
    ) -> None:
        self._cluster = Cluster(settings)
        self._topic = topic
        self._positions = f"{settings.group}.send"
        self._files = [_Followed(self._cluster, topic, Path(name), key) for name, key in streams]
        self._frames = frames
        self._rotate_wait = rotate_wait
        self._sender = os.urandom(8)
        self._failing = False

    async def run(self) -> None:
        for file in self._files:
            if not file.path.exists():
                _log.warning("waiting for %s to appear", file.path)
        try:
            while True:
                try:
                    await self._follow()
                except Interrupted as error:
                    if not self._failing:
                        _log.warning("%s; trying again", error)
                    self._failing = True
                await asyncio.sleep(_RETRY_SECONDS)
        finally:
            # An open transaction would hold up the topic's readers until it timed out.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_ABORT_SECONDS):
                    aborts = (file.writer.abort() for file in self._files)
                    await asyncio.gather(*aborts, return_exceptions=True)
            self._cluster.close()

    async def _follow(self) -> None:
        await self._cluster.refresh()
        partitions = await open_topic(self._cluster, self._topic)
        await ensure_topic(self._cluster, self._positions, 1, COMPACTED)
        await self._yield_to_a_successor()
        await _together(self._fence(file.writer) for file in self._files)
        end = max(file.writer.last_offsets[self._positions, 0] for file in self._files)
        stored = await self._read_positions({file.key for file in self._files}, end)
        with contextlib.ExitStack() as trails:
            for file in self._files:
                last = stored.get(file.key)
                kept = last is not None and last.partition < partitions
                file.partition = last.partition if last and kept else home(file.stream, partitions)
                file.trail = Trail(file.path, last.position if last else None, self._rotate_wait)
                trails.callback(file.trail.close)
            await _together(self._commit(file, []) for file in self._files)
            if self._failing:
                _log.warning("sending again")
            self._failing = False
            slots = asyncio.Semaphore(8)
            await _together(self._keep_sending(file, slots) for file in self._files)

    async def _fence(self, writer: Writer) -> None:
        """Take the id, and commit a record: its offset is an end that no stale leader gave."""
        await writer.start()
        await writer.send(self._positions, 0, from_pairs([(b"", None)]))
        await writer.commit()

    async def _yield_to_a_successor(self) -> None:
        """Stop if another sender has taken a file: the two would fence each other for ever."""
        if claimed := {file.key: file for file in self._files if file.claimed}:
            ends = await list_offsets(self._cluster, self._positions, [0], LATEST, committed=True)
            for key, stored in (await self._read_positions(claimed, ends[0])).items():
                if stored.sender != self._sender:
                    raise FykeError(f"another fyke send has taken over {claimed[key].path}")

    async def _read_positions(self, keys: Collection[bytes], end: int) -> dict[bytes, Stored]:
        cluster, topic = self._cluster, self._positions
        last: dict[bytes, bytes | None] = {}
        starts = await list_offsets(cluster, topic, [0], EARLIEST)
        async for piece in read(cluster, topic, starts, {0: end}):
            last |= {key: value for key, value in to_pairs(piece.records) if key and key in keys}
        return {key: decode_stored(value) for key, value in last.items() if value is not None}

    async def _keep_sending(self, file: _Followed, slots: asyncio.Semaphore) -> None:
        while True:
            async with slots:  # which bound the blocks in memory
                more = await self._step(file)
            await asyncio.sleep(0 if more else _POLL_SECONDS)

    async def _step(self, file: _Followed) -> bool:
        """Send what is at hand, and tell whether there may be more already."""
        try:
            data, ended = file.trail.read()
        except OSError as error:  # such as a new file that has yet to get its permissions
            if not file.unreadable:
                _log.warning("cannot read %s: %s; trying again", file.path, error.strerror)
            file.unreadable = True
            return False
        file.unreadable = False
        count = len(data) if ended else self._frames.ready(data)
        if not count and not ended:
            return False
        at_start = file.trail.position.current is None
        text = cast(io.BufferedReader, io.BytesIO(data[:count]))
        pieces = self._frames.records(text, str(file.path), at_start)
        records = [keyed(piece, file.stream) for piece in pieces]
        records += self._frames.closing(file.stream) if ended else []
        file.trail.advance(count, ended)
        batches = (batch for piece in records for batch in encode(piece))
        await self._commit(file, [Write(self._topic, file.partition, batch) for batch in batches])
        return ended or len(data) >= BLOCK_BYTES

    async def _commit(self, file: _Followed, writes: list[Write]) -> None:
        stored = Stored(FORMAT, self._sender, file.partition, file.trail.position)
        (batch,) = encode(from_pairs([(file.key, msgspec.msgpack.encode(stored))]))
        await file.writer.write([*writes, Write(self._positions, 0, batch)])
        await file.writer.commit()
        file.claimed = True


async def _together(work: Iterable[Coroutine[Any, Any, None]]) -> None:
    """Run coroutines at once. The first error cancels the others, and is raised as it is."""
    try:
        async with asyncio.TaskGroup() as group:
            for coroutine in work:
                group.create_task(coroutine)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None

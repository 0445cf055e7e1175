"""Send files once. The calling thread reads and encodes while another waits for the brokers.

A file on disk is read through once before any of it is sent, since an error halfway would leave a
choice between losing the rest and repeating the start. A pipe cannot be read twice.
"""

import asyncio
import contextlib
import fcntl
import logging
import os
import stat
import threading
from collections import deque
from collections.abc import Callable, Coroutine, Iterable, Iterator
from concurrent.futures import Future
from io import BufferedReader
from typing import Any, Self

from fyke.core.errors import FykeError
from fyke.core.records import Records
from fyke.kafka.connect import Cluster
from fyke.kafka.encode import encode
from fyke.kafka.topics import ensure_topic
from fyke.kafka.writer import Write, Writer
from fyke.processors.learn.homes import home
from fyke.processors.scan.sources import open_source
from fyke.settings.kafka import KafkaSettings
from fyke.settings.learn import LearnSettings
from fyke.shipping.frames import Frames, keyed

_PATIENCE = 120.0
_PIPE_BYTES = 1 << 20

_Reader = Callable[[BufferedReader, str], Iterator[Records]]

_log = logging.getLogger("fyke.send")


async def open_topic(cluster: Cluster, topic: str) -> int:
    """Return a topic's partition count. Making one is news, since its name may be a slip."""
    if count := await cluster.partitions(topic):
        return count
    count = await ensure_topic(cluster, topic)
    _log.warning("created the topic %s, with %d partitions", topic, count)
    return count


class Outbox:
    """An idempotent writer to one topic, for blocking code. Leaving the block waits for it."""

    def __init__(self, settings: KafkaSettings, topic: str) -> None:
        self._topic = topic
        self._cluster = Cluster(settings, _PATIENCE)
        self._writer = Writer(self._cluster)
        self._loop = asyncio.new_event_loop()
        self._sending: Future[None] | None = None
        self.partitions = 0

    def __enter__(self) -> Self:
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._submit(self._open())
        self._wait()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._wait()
        finally:
            self._loop.call_soon_threadsafe(self._cluster.close)
            self._loop.call_soon_threadsafe(self._loop.stop)

    async def _open(self) -> None:
        await self._cluster.refresh()
        self.partitions = await open_topic(self._cluster, self._topic)
        await self._writer.start()

    def put(self, shares: Iterable[tuple[int, Records]]) -> None:
        """Start writing records to partitions, once those put before have been written."""
        writes = [Write(self._topic, n, batch) for n, share in shares for batch in encode(share)]
        self._wait()
        self._submit(self._writer.write(writes))

    def _submit(self, work: Coroutine[Any, Any, None]) -> None:
        self._sending = asyncio.run_coroutine_threadsafe(work, self._loop)

    def _wait(self) -> None:
        if self._sending is not None:
            self._sending.result()


def _read(name: str, records: _Reader) -> Iterator[Records]:
    with open_source(name) as file:
        with contextlib.suppress(OSError, AttributeError):
            # What a larger pipe gathers during one round trip to the broker goes in the next.
            fcntl.fcntl(file, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        yield from records(file, name)


def _check(names: Iterable[str], records: _Reader) -> None:
    for name in names:
        if name != "-" and stat.S_IFMT(os.stat(name).st_mode) in (stat.S_IFREG, stat.S_IFDIR):
            try:
                deque(_read(name, records), maxlen=0)
            except FykeError as error:
                raise FykeError(f"{error}; nothing was sent") from None


def send_text(
    settings: KafkaSettings, topic: str, streams: list[tuple[str, bytes]], frames: Frames
) -> None:
    """Send each (file, stream name). A stream is closed even if sending is cut short."""
    _check((name for name, _ in streams), frames.records)
    with Outbox(settings, topic) as outbox:
        for name, key in streams:
            partition = home(key, outbox.partitions)
            try:
                for records in _read(name, frames.records):
                    outbox.put([(partition, keyed(records, key))])
            finally:
                outbox.put((partition, records) for records in frames.closing(key))


def send_transitions(
    settings: KafkaSettings,
    topic: str,
    names: list[str],
    model: str | None,
    learn: LearnSettings | None,
) -> None:
    """Send files of transitions or steps, in the form that `learn` gives the topic, if known."""
    from fyke.shipping.show import Printer
    from fyke.shipping.transitions import Homes, read_transitions

    as_json = learn is not None and learn.format_of(topic) == "json"
    table = learn.table_for(model) if learn and model else None
    options = learn.model[table] if learn and table else None

    def records(file: BufferedReader, name: str) -> Iterator[Records]:
        return read_transitions(file, name, model, options)

    _check(names, records)
    with Outbox(settings, topic) as outbox:
        homes, printer = Homes(outbox.partitions), Printer()
        for name in names:
            for piece in _read(name, records):
                outbox.put(homes.split(printer.as_json(piece) if as_json else piece))

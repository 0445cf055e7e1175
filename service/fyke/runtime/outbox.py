"""The order of a commit: write every batch, wait for each to be acknowledged, then commit.

Loads queue here so that processing goes on while the brokers work. All of a worker's outboxes share
one allowance of bytes, and processing waits while it is used up.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable

from fyke.kafka.writer import Writer
from fyke.runtime.work import Commit, Load

OUTPUT_BYTES = 24 << 20


class Allowance:
    """Counts the bytes that wait to be written."""

    def __init__(self) -> None:
        self._used = 0
        self._room = asyncio.Event()
        self._room.set()

    def charge(self, size: int) -> None:
        """Add bytes, or take them off if `size` is negative."""
        self._used += size
        (self._room.set if self._used < OUTPUT_BYTES else self._room.clear)()

    async def wait(self) -> None:
        """Wait until there is room."""
        await self._room.wait()


class Outbox:
    """The loads of one partition on their way out. After a failure it writes nothing more."""

    def __init__(
        self,
        writer: Writer,
        allowance: Allowance,
        committed: Callable[[Commit, float], None],
        failed: Callable[[], None],
    ) -> None:
        self._writer = writer
        self._allowance = allowance
        self._committed = committed
        self._failed = failed
        self._loads: deque[tuple[Load, float]] = deque()
        self._held = 0
        self._task: asyncio.Task[None] | None = None
        self._error: Exception | None = None

    def put(self, load: Load) -> None:
        """Queue a load, or raise what went wrong with an earlier one."""
        self.check()
        if load.writes:
            self._loads.append((load, time.monotonic()))
            self._charge(load.size)
            if not self._task or self._task.done():
                self._task = asyncio.create_task(self._send())

    def check(self) -> None:
        """Raise what went wrong, if anything did."""
        if self._error:
            raise self._error

    async def flush(self) -> None:
        """Wait until every load is written."""
        if self._task:
            await self._task
        self.check()

    def close(self) -> None:
        """Drop what is not yet written."""
        if self._task:
            self._task.cancel()
        self._drop()

    def _drop(self) -> None:
        self._loads.clear()
        self._charge(-self._held)

    def _charge(self, size: int) -> None:
        self._held += size
        self._allowance.charge(size)

    async def _send(self) -> None:
        try:
            while self._loads:
                await self._send_next()
        except Exception as error:
            self._error = error
            self._drop()
            self._failed()

    async def _send_next(self) -> None:
        load, queued_at = self._loads.popleft()
        await self._writer.write(load.writes)
        self._charge(-load.size)
        if load.commit:
            await self._writer.commit()
            self._committed(load.commit, time.monotonic() - queued_at)

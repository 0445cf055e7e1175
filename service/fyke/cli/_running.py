"""What the commands that run until they are told to stop have in common."""

import contextlib
from collections.abc import Coroutine
from typing import Any


def show_warnings() -> None:
    """Have the library's warnings printed as the command's own."""
    import logging

    from fyke.core.terminal import harmless

    class Plain(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return f"fyke: {harmless(record.getMessage())}"

    handler = logging.StreamHandler()
    handler.setFormatter(Plain())
    logging.getLogger("fyke").addHandler(handler)


def until_stopped(work: Coroutine[Any, Any, None]) -> None:
    """Run a coroutine. SIGINT and SIGTERM cancel it, which is no failure."""
    import asyncio
    import signal

    async def run() -> None:
        task = asyncio.create_task(work)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            await task

    asyncio.run(run())

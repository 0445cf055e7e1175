"""A thread that runs calls for the event loop, one at a time and in order.

Unlike an executor's, it does not hold up the program's exit, which a compile could for a minute.
"""

import asyncio
import contextlib
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

_helper = ThreadPoolExecutor(1, "fyke-inflate")


class Thread:
    """Runs calls off the event loop. `around` makes a context to surround each."""

    def __init__(
        self,
        name: str,
        around: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext,
    ) -> None:
        self._around = around
        self._calls: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    def run(self, function: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        """Queue a call. Cancelling the future drops the call only if it has not begun."""
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._calls.put((future, function, arguments))
        return future

    def close(self) -> None:
        """End the thread after the calls that are queued."""
        self._calls.put(None)

    def _serve(self) -> None:
        while self._call_next():
            pass

    def _call_next(self) -> bool:
        if (call := self._calls.get()) is None:
            return False
        future, function, arguments = call
        if future.cancelled():
            return True
        try:
            with self._around():
                outcome = future.set_result, function(*arguments)
        except Exception as error:
            outcome = future.set_exception, error
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            future.get_loop().call_soon_threadsafe(_settle, future, *outcome)
        return True


def one_ahead(items: Iterator[T]) -> Iterator[T]:
    """Yield the items, none of them None, while another thread makes the next."""
    item = next(items, None)
    while item is not None:
        coming = _helper.submit(next, items, None)
        yield item
        item = coming.result()


def _settle(future: asyncio.Future[Any], setter: Callable[[Any], None], value: Any) -> None:
    if not future.done():
        setter(value)

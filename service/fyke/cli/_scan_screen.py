"""The output of `fyke scan`, and the progress bar that steps aside for it."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from fyke.core.terminal import harmless

if TYPE_CHECKING:
    from rich.progress import Progress

_PATIENCE = 0.4
"""The seconds of silence after which the bar appears."""


class Screen:
    """Standard output and error. On a terminal, a scan that takes a while shows how far it is."""

    def __init__(self, names: Sequence[str], done: Callable[[], int]) -> None:
        self._names, self._done = names, done
        self._lock, self._ended = threading.Lock(), threading.Event()
        self._bar: Progress | None = None
        self._shared = sys.stdout.isatty()
        self._quiet_since = time.monotonic()

    def __enter__(self) -> "Screen":
        if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
            threading.Thread(target=self._show_progress, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._ended.set()
            self._hide()

    def write(self, text: bytes | memoryview) -> None:
        """Write to standard output at once, since more input may be long in coming."""
        with self._lock:
            if self._shared:
                self._hide()
            sys.stdout.buffer.write(text)
            sys.stdout.buffer.flush()

    def warn(self, message: str) -> None:
        """Write a line to standard error."""
        with self._lock:
            self._hide()
            print(f"fyke: {harmless(message)}", file=sys.stderr)

    def _hide(self) -> None:
        self._quiet_since = time.monotonic()
        if self._bar:
            self._bar.stop()
            self._bar = None

    def _show_progress(self) -> None:
        if self._ended.wait(_PATIENCE):
            return
        total = 0
        for name in self._names:
            with contextlib.suppress(OSError):
                total += os.stat(name).st_size if name != "-" else 0
        while total:
            with self._lock:
                if self._ended.is_set():
                    return
                if not self._bar and time.monotonic() - self._quiet_since >= _PATIENCE:
                    self._bar = _start_bar(total, self._done())
                if self._bar:
                    self._bar.update(self._bar.task_ids[0], completed=self._done(), refresh=True)
            self._ended.wait(0.1)


def _start_bar(total: int, done: int) -> "Progress":
    from rich import console, progress

    columns = (
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
    )
    bar = progress.Progress(
        *columns,
        console=console.Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task("", total=total, completed=done)
    bar.start()
    bar.console.show_cursor(True)  # a signal ends the command with no chance to do this
    return bar

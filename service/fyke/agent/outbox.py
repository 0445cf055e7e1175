"""The transitions that an agent has yet to get to the broker, in order and within a limit."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fyke.core.records import Ints, Records, as_array

_BATCH_BYTES = 256 << 10


class _Batch(NamedTuple):
    values: bytes
    sizes: Ints


class Outbox:
    """Holds up to `limit` bytes, and beyond them drops the oldest transitions."""

    def __init__(self, key: bytes, limit: int, wake: Callable[[], None]) -> None:
        self._key, self._limit, self._wake = key, limit, wake
        self._lock = threading.Lock()
        self._open: list[bytes] = []
        self._open_bytes = self._sealed_bytes = 0
        self._sealed: deque[_Batch] = deque()
        self._sending: _Batch | None = None
        self.added = self.sent = self.dropped = 0

    @property
    def waiting(self) -> int:
        """How many transitions the broker has not confirmed, and may yet get."""
        return self.added - self.sent - self.dropped

    @property
    def is_behind(self) -> bool:
        """Whether a full batch waits."""
        return bool(self._sealed)

    def add(self, value: bytes) -> None:
        with self._lock:
            was_empty = not self._open
            self._open.append(value)
            self._open_bytes += len(value)
            self.added += 1
            if self._open_bytes >= min(_BATCH_BYTES, self._limit // 4):
                self._seal()
        if was_empty:
            self._wake()

    def _seal(self) -> None:
        sizes = np.fromiter(map(len, self._open), np.int64, len(self._open))
        self._sealed.append(_Batch(b"".join(self._open), sizes))
        self._sealed_bytes += self._open_bytes
        self._open, self._open_bytes = [], 0
        while self._sealed_bytes > self._limit and len(self._sealed) > 1:
            if not self.dropped:
                message = "the buffer of %s's agent is full, so its oldest transitions are dropped"
                logging.getLogger("fyke.agent").error(message, self._key.decode())
            oldest = self._sealed.popleft()
            self._sealed_bytes -= len(oldest.values)
            self.dropped += len(oldest.sizes)

    def oldest(self) -> Records | None:
        """Return the next records to send: the same ones, until they are confirmed."""
        with self._lock:
            if self._sending is None:
                if not self._sealed and self._open:
                    self._seal()
                if not self._sealed:
                    return None
                self._sending = self._sealed.popleft()
                self._sealed_bytes -= len(self._sending.values)
            values, sizes = self._sending
        starts, count = len(self._key) + np.cumsum(sizes) - sizes, len(sizes)
        keys = np.zeros(count, np.int64), np.full(count, len(self._key))
        return Records(
            as_array(self._key + values), *keys, starts, sizes, starts, np.full(count, -1)
        )

    def confirm(self) -> None:
        """Note that the broker has what `oldest` gave."""
        with self._lock:
            assert self._sending is not None
            self.sent += len(self._sending.sizes)
            self._sending = None

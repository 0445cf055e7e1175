"""The assembler: events of episodes in, transitions out. It has no I/O and no clock of its own.

    assembler = Assembler(window=60)
    for piece in chain(assembler.feed(steps), assembler.finish()):
        ...  # an Assembled, or a Reject

Steps are records whose key is a model's name, which the caller has checked. A step without `time`
takes its record's timestamp or, where that is -1, its offset: in a file, the line number.
"""

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from fyke.core.errors import StateError
from fyke.core.records import Ints, Records, from_pairs, select, to_pairs
from fyke.processors.base import Reject
from fyke.processors.learn import assemble, fields, transcode
from fyke.processors.learn import waiting as w

FORMAT = 1
_SLICE = 4096
_BYTES_A_ROW = 512
"""The states, actions and masks that wait may take this much for each of `max_waiting`."""
_START = 2000
"""Milliseconds after the first step in which an unpaid decision stays, in case rewards come on
another partition and this is not yet known."""
_REASONS = {
    assemble.NO_STATE: ("state", "an action came before any state of its episode"),
    assemble.SECOND_DECISION: ("repeat", "the episode already has a decision with this id"),
    assemble.NO_DECISION: ("late", "no decision of the episode is waiting for a reward"),
    assemble.LATE: ("late", "the reward came after its decision's window had closed"),
    assemble.LONG_LABEL: ("limit", f"an episode or id has over {assemble.MAX_LABEL_BYTES} bytes"),
}
_UNCLAIMED = "no decision with this id was waiting within the reward's window"


class Assembled(NamedTuple):
    """Transitions as MessagePack, keyed by model, each with the offset of its action's step."""

    records: Records
    partitions: Ints


Piece = Assembled | Reject


class Assembler:
    """Holds decisions for `window` seconds, and at most about `max_waiting` rows.

    `spelling` is the format of the steps, and `topic` names them in rejections. `spread` says that
    they come from several partitions, which are read at their own pace.
    """

    def __init__(
        self,
        window: float,
        default_reward: float = 0.0,
        max_waiting: int = 500_000,
        spelling: str = "msgpack",
        topic: str = "",
        spread: bool = False,
    ) -> None:
        self._window, self._default = float(window), float(default_reward)
        self._window_milliseconds = round(1000 * window)
        self._max_waiting, self._spelling, self._topic = max_waiting, spelling, topic
        self._max_bytes = _BYTES_A_ROW * max_waiting
        self._table = w.Waiting()
        self._saved = self._meta()
        self._opened: int | None = None
        self._started: int | None = None if spread else 0
        self._next_sweep = 0
        self.counts: Counter[tuple[str, str]] = Counter()

    def __len__(self) -> int:
        return len(self._table.keys)

    def feed(
        self,
        steps: Records,
        partitions: Ints | None = None,
        now: int = 0,
        one_step: NDArray[np.bool_] | bool = False,
    ) -> Iterator[Piece]:
        """Take steps. `one_step` marks those of bandits, which need not wait for a next state."""
        self._opened = now if self._opened is None else self._opened
        if self._started is None:
            self._started = now + min(_START, self._window_milliseconds)
        origins = np.zeros((2, len(steps.offset)), np.int64)
        origins[0], origins[1] = 0 if partitions is None else partitions, one_step * w.ONE_STEP
        packed = transcode.from_json(steps) if self._spelling == "json" else steps
        event = np.zeros((len(fields.NAMES), 4), np.int64)
        key = np.empty(2 * assemble.MAX_LABEL_BYTES, np.uint8)
        for first in range(0, len(steps.offset), _SLICE):
            part = slice(first, first + _SLICE)
            some = select(packed, part)
            count, size = len(some.offset), int(some.value_size.clip(0).sum())
            self._table.reserve(3 * count, int(some.key_size.sum()) + size + 80 * count, 2 * size)
            problems = np.empty(count, np.uint8)
            table, sources = self._table.arrays, origins[:, part].copy()
            assemble.take(table, some, sources, self._window, now, event, key, problems)
            bad = np.flatnonzero(problems)
            for i, (name, value) in zip(bad, to_pairs(select(steps, first + bad)), strict=True):
                why = _REASONS.get(problems[i]) or fields.explain(problems[i], self._spelling)
                yield Reject(
                    name, value, *why, self._topic, int(sources[0, i]), int(some.offset[i])
                )
            yield from self._release(now)
            while len(self) > self._max_waiting or self._table.live_bytes > self._max_bytes:
                yield from self._shed(now)
                self._table.tidy()

    def tick(self, now: int, caught_up: bool, idle_milliseconds: int) -> Iterator[Piece]:
        """Close the windows of quiet episodes and end the idle ones, if no input is behind."""
        self._opened = now if self._opened is None else self._opened
        if not len(self):
            return
        quiet_since = now - self._window_milliseconds
        # What a restore brought back has only been listened for since then.
        if caught_up and now >= self._next_sweep and self._opened <= quiet_since:
            # A sweep reads every row, so a large table is swept less often.
            self._next_sweep = now + min(self._window_milliseconds // 4, 1000) + len(self) // 250
            rows = self._table.rows
            flags, heard = rows[:, w.FLAGS].copy(), rows[:, w.HEARD].copy()
            yield from self._expire(heard <= quiet_since, now)
            quiet = (flags & w.IS_EPISODE != 0) & (heard <= quiet_since)
            unclosed = rows[:, w.SERIAL] <= rows[:, w.STAMP]
            self._close(quiet & unclosed, assemble.QUIET, now - self._window_milliseconds)
            idle = quiet & (heard <= now - idle_milliseconds) & (rows[:, w.STATE] != 0)
            self._close(idle, assemble.TRUNCATE, now - self._window_milliseconds)
        yield from self._release(now)

    def finish(self) -> Iterator[Piece]:
        """End every episode, as the end of a file does."""
        everything = np.ones(len(self._table.rows), np.bool_)
        yield from self._expire(everything, 0)
        self._close(everything, assemble.TRUNCATE, 0)
        yield from self._release(0, before=self._meta()[w.EVENTS] + 1)

    def gap(self, partition: int | None) -> None:
        """End the episodes of one partition or of all, and drop the decisions still open."""
        if len(self):
            chosen = (self._table.rows[:, w.PARTITION] == partition) | (partition is None)
            self._close(chosen, assemble.DISCARD, 0)

    def forget(self, model: bytes) -> None:
        """Drop the decisions and episodes of one model."""
        if not len(self):
            return
        rows, table = self._table.rows, self._table
        chosen = np.zeros(len(rows), np.bool_)
        for row in np.flatnonzero(rows[:, w.FLAGS] & w.IS_EPISODE).tolist():
            chosen[row] = self._model(row) == model
        decisions = np.flatnonzero(rows[:, w.FLAGS] & w.IS_DECISION)
        decisions = decisions[chosen[rows[decisions, w.EPISODE]]]
        rows[decisions, w.FLAGS] |= w.DISCARDED
        table.arrays.dirty[decisions >> w.BLOCK_BITS] = True
        self._close(chosen, assemble.DISCARD, 0)

    def respelled(self, value: bytes) -> bytes:
        """Return a step or an assembled transition in the steps' format, unless it is not UTF-8."""
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
            return transcode.to_json(value) if self._spelling == "json" else value
        return value

    def save(self, prefix: bytes) -> Iterator[Records]:
        """Yield what changed since the last call, under keys that start with `prefix`."""
        yield from self._table.save(prefix)
        if self._meta() != self._saved:
            self._saved = self._meta()
            yield from_pairs([(prefix, msgspec.msgpack.encode([FORMAT, *self._saved]))])

    def load(self, stored: Mapping[bytes, bytes]) -> None:
        """Take the last value of each saved key, without its prefix."""
        if not stored:
            return
        try:
            version, *meta = msgspec.msgpack.decode(stored.get(b"", b""), type=list[int])
        except msgspec.DecodeError:
            version, meta = None, []
        if version != FORMAT or len(meta) != w.HEAP_USED:
            raise StateError(f"the stored steps are damaged, or not in format {FORMAT}")
        self._table.load({int.from_bytes(key): stored[key] for key in stored if key}, meta)
        self._saved = meta

    def _meta(self) -> list[int]:
        return self._table.meta[: w.HEAP_USED].tolist()

    def _model(self, episode: int) -> bytes:
        return self._table.keys.key(episode)[1:].partition(b"#")[0]

    def _close(self, chosen: NDArray[np.bool_], how: int, now: int) -> None:
        """Close the episodes among some rows, in the order of their latest decisions."""
        rows = self._table.rows
        episodes = np.flatnonzero(chosen & (rows[:, w.FLAGS] & w.IS_EPISODE != 0))
        order = np.argsort(rows[rows[episodes, w.LINK], w.SERIAL])
        assemble.close(self._table.arrays, episodes[order], how, now)

    def _expire(self, chosen: NDArray[np.bool_], now: int) -> Iterator[Reject]:
        """Reject the early rewards among some rows, with the others that name the same decision."""
        rows, expired = self._table.rows, []
        first = np.flatnonzero(chosen & (rows[:, w.FLAGS] == w.IS_EARLY))
        for row in first[np.argsort(rows[first, w.STAMP])].tolist():
            while row != w.NONE:
                value = self.respelled(self._table.span(row, w.STATE))
                origin = self._topic, rows.item(row, w.PARTITION), rows.item(row, w.OFFSET)
                yield Reject(self._model(rows[row, w.EPISODE]), value, "late", _UNCLAIMED, *origin)
                expired.append(row)
                row = rows[row, w.LINK]
        assemble.close(self._table.arrays, np.array(expired, np.int64), assemble.QUIET, now)

    def _shed(self, now: int) -> Iterator[Piece]:
        """Close the oldest eighth of what waits, ahead of its time."""
        rows, before = self._table.rows, len(self)
        if not before:
            return
        stamps = rows[:, w.STAMP].copy()
        stamp = int(np.partition(stamps[rows[:, w.FLAGS] != 0], before // 8)[before // 8]) + 1
        yield from self._expire(stamps < stamp, now)
        self._close(stamps < stamp, assemble.TRUNCATE, now)
        yield from self._release(now, before=stamp)
        if len(self) == before:
            # The oldest rows are only held by newer ones: let the queue go first.
            yield from self._expire(stamps > 0, now)
            self._close(stamps > 0, assemble.TRUNCATE, now)
            yield from self._release(now, before=self._meta()[w.EVENTS] + 1)
        self.counts["steps_shed", ""] += before - len(self)

    def _release(self, now: int, before: int = 0) -> Iterator[Assembled]:
        """Yield the decisions that are due, and those that joined the queue before a count."""
        heard = now - (self._window_milliseconds if self._table.meta[w.SCATTERED] else 0)
        is_starting = now < (self._started or 0)
        while self._table.meta[w.FIRST] != w.NONE:
            out, columns = np.empty(1 << 20, np.uint8), np.empty((7, 2 * _SLICE), np.int64)
            terms = self._window, self._default, heard, is_starting, before
            count = assemble.release(self._table.arrays, *terms, out, columns)
            if not count:
                return
            *spans, offsets, partitions, paid = columns[:, :count]
            self.counts["default_rewards", ""] += count - np.count_nonzero(paid)
            yield Assembled(Records._make([out, *spans, offsets, np.full(count, -1)]), partitions)

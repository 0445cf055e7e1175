"""The matcher that users hold, and its single streams."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from fyke.core.records import Ints
from fyke.matching.automaton import Compiled, Pattern
from fyke.matching.kernels.layout import QUAD, Spans
from fyke.matching.scanning import (
    BUDGET,
    END,
    MAX_SPANS,
    Ends,
    Engines,
    as_ints,
    as_text,
    checked_spans,
    load_kernel,
)
from fyke.matching.streams import Streams

MEMORY = 48 << 20
"""The default budget for the engines' tables, in bytes."""
MAX_MEMORY = 4 << 30

_RECORD_END = np.dtype([("record", "<i4"), ("rule", "<i4"), ("end", "<i8")])
_WHOLE_TEXT = -1


class Matcher:
    """Finds every end of every one of many patterns, in whole texts and in streams of chunks.

    `patterns` is a list, or a mapping from names; `names[i]` names rule `i`. `memory` bounds the
    engines' tables and changes no result. Threads may share a matcher, but take turns: to scan on
    several cores, give each thread a `clone`.
    """

    def __init__(
        self,
        patterns: Iterable[Pattern] | Mapping[Any, Pattern],
        utf8: bool = True,
        *,
        memory: int = MEMORY,
    ) -> None:
        if not 0 <= memory <= MAX_MEMORY:
            raise ValueError(f"memory is a number of bytes, up to {MAX_MEMORY:,}")
        listed: list[Any]
        if isinstance(patterns, Mapping):
            self.names, listed = list(patterns), list(patterns.values())
        else:
            listed = [patterns] if isinstance(patterns, Pattern) else list(patterns)
            self.names = [str(index) for index in range(len(listed))]
        self.utf8 = bool(utf8)
        compiled = Compiled(self.names, listed, self.utf8)
        self.matches_everywhere = compiled.matches_everywhere
        """For each rule, whether it ends at every position of every text, as `a*` does."""
        self._start(Engines(compiled, int(memory)))

    def _start(self, engines: Engines) -> None:
        self.engines, self._streams = engines, Streams(engines)
        self._free: list[int] = []
        self._slots = 0

    def __reduce__(self) -> Any:
        rules = dict(zip(self.names, self.engines.compiled.trees, strict=True))
        return partial(Matcher, memory=self.engines.memory), (rules, self.utf8)

    def __repr__(self) -> str:
        return f"<Matcher of {len(self.names)} rules>"

    def clone(self) -> "Matcher":
        """Return a matcher for another thread. It shares the automaton, and has its own caches."""
        clone, engines = object.__new__(Matcher), self.engines
        vars(clone).update(vars(self))
        plan = [running.part for running in engines.running]
        clone._start(Engines(engines.compiled, engines.memory, plan))
        return clone

    def scan(self, text: Any) -> np.ndarray:
        """Return the ends in a whole text, with fields `rule` and `end`: by end, then rule."""
        return self.engines.chunk(self._streams, text, _WHOLE_TEXT)

    def scan_records(self, buffer: Any, offsets: Any) -> np.ndarray:
        """Return the ends in the whole texts between `offsets`, as `record`, `rule` and `end`."""
        data, offsets = as_text(buffer), as_ints(offsets)
        if not 0 < len(offsets) <= MAX_SPANS:
            raise ValueError(f"n records take n + 1 offsets, {MAX_SPANS:,} at most")
        sizes = np.diff(offsets)
        if offsets.min() < 0 or offsets[-1] > len(data) or sizes.min(initial=0) < 0:
            raise ValueError(f"offsets must not fall, and must lie from 0 to {len(data):,}")
        spans = Spans(starts=offsets[:-1], sizes=sizes)
        return self.engines.collect(self._streams, data, spans, 32).view(_RECORD_END)

    def scan_spans(
        self, data: Any, starts: Ints, sizes: Ints, budget: int = BUDGET
    ) -> Iterator[Ends]:
        """Yield the ends of whole texts that lie anywhere in a buffer, in one or more parts.

        A span of negative size is skipped. A part stops within a block of text after `budget` ends.
        """
        data = as_text(data)
        starts, sizes = checked_spans(data, starts, sizes)
        return self.engines.batch(self.streams(), data, Spans(starts=starts, sizes=sizes), budget)

    def stream(self, saved: bytes | None = None) -> "Stream":
        """Open a stream, or resume one from what `Stream.save` returned, for the rules we have."""
        with self.engines.lock:
            if not self._free:
                self._free.append(self._slots)
                self._slots += 1
                self._streams.reserve(self._slots)
            stream = Stream(self, self._free.pop())
            self._streams.store.table[stream._slot + 1] = 0
        if saved is not None:
            self._streams.load(
                np.array([stream._slot]), saved, np.array([0]), np.array([len(saved)])
            )
        return stream

    def streams(self) -> Streams:
        """Return an empty set of streams, to be fed, saved and loaded many at a time."""
        return Streams(self.engines)

    def stats(self) -> dict[str, int]:
        """Return the engines' `states`, `bytes` and `groups` now, `misses` and `clears` in all."""
        engines = self.engines
        caches = [running.group.cache for running in engines.running]
        return {
            "states": sum(cache.highest - cache.lowest - QUAD for cache in caches),
            "bytes": sum(running.nbytes for running in engines.running),
            "misses": engines.retired["misses"] + sum(cache.misses for cache in caches),
            "clears": engines.retired["clears"] + sum(cache.clears for cache in caches),
            "groups": len(caches),
        }

    def warm_up(self) -> None:
        """Load or compile every kernel now, so that no later call has to."""
        load_kernel()
        self.stream(self.stream().save())
        self.engines.warm_up()


class Stream:
    """One text that arrives in chunks. Each call returns the ends that it decided."""

    __slots__ = ("_closed", "_matcher", "_slot")

    def __init__(self, matcher: Matcher, slot: int) -> None:
        self._matcher, self._slot, self._closed = matcher, slot, False

    def __del__(self) -> None:
        self._matcher._free.append(self._slot)

    def __reduce__(self) -> Any:
        raise TypeError("to copy a stream, give what its save() returns to matcher.stream()")

    @property
    def offset(self) -> int:
        """How many bytes the stream has been fed."""
        return int(self._open()._streams.offsets(np.array([self._slot]))[0])

    def feed(self, chunk: Any) -> np.ndarray:
        """Read the next chunk. Ends count from the stream's start."""
        matcher = self._open() if self._closed else self._matcher
        return matcher.engines.chunk(matcher._streams, chunk, self._slot)

    def close(self) -> np.ndarray:
        """End the text, and return the ends that waited for that. Closing again returns none."""
        matcher, size, self._closed = self._matcher, 0 if self._closed else -1, True
        spans = Spans(starts=[0], sizes=[size], slots=[self._slot])
        return matcher.engines.collect(matcher._streams, as_text(b""), spans, 0).view(END)

    def save(self) -> bytes:
        """Return the stream's state. It holds no text but the last character, whole or not."""
        return self._open()._streams.save(np.array([self._slot]))[0].tobytes()

    def _open(self) -> Matcher:
        if self._closed:
            raise ValueError("the stream is closed")
        return self._matcher

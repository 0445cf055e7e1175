"""The finder that users hold, and its single streams."""

import copy
import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fyke.core.records import NULL, Ints, as_array
from fyke.findings import shapes
from fyke.findings.events import CUT, UNCONFIRMED, Details, Events, Finding
from fyke.findings.plan import Plan
from fyke.findings.rule import Rule
from fyke.findings.streams import Streams
from fyke.matching.matcher import Matcher
from fyke.matching.scanning import as_text
from fyke.matching.syntax import PatternError

if TYPE_CHECKING:
    from fyke.findings.workspace import Workspace

HISTORY = 1 << 16
"""The default for the longest text that a finding can have, in bytes."""
MIN_HISTORY, MAX_HISTORY = 1 << 4, 1 << 24

_WHOLE_TEXT = -1
_ONLY_AN_END: tuple[Any, ...] = None, None, None, None, False, False
_COLORED = 0x1B  # the first byte of a stream saved with its colours stripped


class Finder:
    """Reports what rules ask for: ends, matches with their text and captures, or lines.

    A rule is a `Rule` or a bare pattern, and a mapping gives each its id. Rules that ask only for
    ends run on the matcher alone. Threads may share a finder, but take turns: to scan on several
    cores, give each thread a `clone`.
    """

    def __init__(
        self,
        rules: Iterable[Rule | str] | Mapping[Any, Rule | str],
        utf8: bool = True,
        *,
        history: int = HISTORY,
    ) -> None:
        if not MIN_HISTORY <= history <= MAX_HISTORY:
            raise ValueError(f"history is a number of bytes, from {MIN_HISTORY} to {MAX_HISTORY:,}")
        given = [rules] if isinstance(rules, Rule | str) else rules
        listed = given.values() if isinstance(given, Mapping) else given
        self.rules = [rule if isinstance(rule, Rule) else Rule(rule) for rule in listed]
        ids = given if isinstance(given, Mapping) else (rule.id for rule in self.rules)
        self.names = [str(index if name is None else name) for index, name in enumerate(ids)]
        self.history = history
        self._plan = plan = Plan(self.rules, self.names, bool(utf8), history)
        self.capture_names = plan.capture_names
        """For each rule, the names of the captures that its events carry."""
        self.matches_everywhere = np.array(list(map(shapes.is_optional, plan.trees)), bool)
        """For each rule, whether it matches at every position of every text, as `a*` does."""
        try:
            self.matcher = Matcher(plan.triggers, utf8)
            """The first pass. Its patterns are the rules' triggers: see `rule_of`."""
        except PatternError as error:
            index = self.rule_of(int(str(error.rule)))
            pattern = self.rules[index].pattern
            raise PatternError(error.cause, pattern, 0, self.names[index]) from None

    def __repr__(self) -> str:
        return f"<Finder of {len(self.rules)} rules>"

    @functools.cached_property
    def _workspace(self) -> "Workspace":
        from fyke.findings.workspace import Workspace  # plain rules never load these kernels

        return Workspace(self._plan)

    def rule_of(self, trigger: int) -> int:
        """Return the index of the rule that one of the matcher's patterns serves."""
        plan = self._plan
        return plan.tasks[plan.owners[trigger][0]].fields["rule"] if plan.tasks else trigger

    def clone(self) -> "Finder":
        """Return a finder for another thread. It shares the rules, and has its own memory."""
        clone = copy.copy(self)
        clone.matcher = self.matcher.clone()
        vars(clone).pop("_workspace", None)
        return clone

    def scan(self, text: Any, *, strip_colors: bool = False) -> list[Finding]:
        """Return the findings in a whole text of bytes, by end and then by rule."""
        return Stream(self, strip_colors)._feed(text, _WHOLE_TEXT)

    def scan_each(self, texts: Iterable[bytes]) -> list[list[Finding]]:
        """Return the findings of each of many whole texts, far sooner than a `scan` for each."""
        texts = list(texts)
        sizes = np.array(list(map(len, texts)), np.int64)
        found: list[list[Finding]] = [[] for _ in texts]
        for events in self.scan_spans(b"".join(texts), np.cumsum(sizes) - sizes, sizes):
            for span, finding in zip(events.span.tolist(), self.findings(events), strict=True):
                found[span].append(finding)
        return found

    def stream(self, saved: bytes | None = None, *, strip_colors: bool = False) -> "Stream":
        """Open a stream, or resume one from what `Stream.save` returned, for the rules we have."""
        return Stream(self, strip_colors, saved)

    def scan_spans(self, data: Any, starts: Ints, sizes: Ints) -> Iterator[Events]:
        """Yield the events of whole texts that lie anywhere in a buffer, in bounded parts."""
        return self.streams().scan_spans(data, starts, sizes)

    def streams(self) -> Streams:
        """Return an empty set of streams, to be fed, saved and loaded many at a time."""
        if not self._plan.tasks:
            return Streams(self.matcher)
        from fyke.findings.history import HistoryStreams

        return HistoryStreams(self.matcher, self._workspace)

    def findings(self, events: Events) -> list[Finding]:
        """Return an object for each row of a batch's events."""
        rules, ends = events.rule.tolist(), events.end.tolist()
        extras = (
            self._extras(rules, events.details) if events.details else [_ONLY_AN_END] * len(ends)
        )
        found = []
        for index, end, extra in zip(rules, ends, extras, strict=True):
            rule = self.rules[index]
            fields = *extra, rule.severity, rule.tags
            found.append(Finding(self.names[index], end, *fields))
        return found

    def _extras(self, rules: list[int], details: Details) -> Iterator[tuple[Any, ...]]:
        text = details.text.tobytes()

        def read(start: int, size: int) -> str | None:
            return None if size == NULL else text[start : start + size].decode(errors="replace")

        values = list(map(read, details.capture_start.tolist(), details.capture_size.tolist()))
        columns = (column.tolist() for column in details[:6])
        for index, start, line, flags, at, size, first in zip(rules, *columns, strict=True):
            rule, names = self.rules[index], self.capture_names[index]
            captures = None
            if rule.report == "matches":
                found = values[first : first + len(names)] if first >= 0 else [None] * len(names)
                captures = dict(zip(names, found, strict=True))
            shown = (start, read(at, size), captures, line) if rule.shows_text else (None,) * 4
            yield *shown, bool(flags & CUT), bool(flags & UNCONFIRMED)

    def stats(self) -> dict[str, int]:
        """Return the matcher's figures on its caches."""
        return self.matcher.stats()

    def warm_up(self) -> None:
        """Load or compile every kernel that these rules need, so that no later call has to."""
        self.matcher.warm_up()
        self.stream(self.stream().save())


class Stream:
    """One text that arrives in chunks. Each call returns the findings that it decided."""

    def __init__(self, finder: Finder, strip_colors: bool, saved: bytes | None = None) -> None:
        self._finder, self._closed = finder, False
        self._streams: Any = finder.streams()
        if strip_colors or (saved and saved[0] == _COLORED):
            from fyke.findings.colors import Uncolored

            self._streams = Uncolored(self._streams, strip_colors)
        if saved is not None:
            self._streams.load(_one(0), as_array(saved), _one(0), _one(len(saved)))

    def feed(self, chunk: Any) -> list[Finding]:
        """Read the next chunk. Offsets count from the stream's start."""
        self._check_open()
        return self._feed(chunk, 0)

    def close(self) -> list[Finding]:
        """End the text, and return the findings that waited for that. A second call has none."""
        closed, self._closed = self._closed, True
        return [] if closed else self._feed(b"", 0, closing=True)

    def save(self) -> bytes:
        """Return the stream's state. It holds the text that is still needed, secrets included."""
        self._check_open()
        data, starts, sizes = self._streams.save(_one(0))
        return data[starts[0] : starts[0] + sizes[0]].tobytes()

    def _feed(self, chunk: Any, slot: int, closing: bool = False) -> list[Finding]:
        data = as_array(as_text(chunk))
        size = NULL if closing else len(data)
        parts = self._streams.feed_many(data, _one(0), _one(size), _one(slot))
        return [finding for events in parts for finding in self._finder.findings(events)]

    def _check_open(self) -> None:
        if self._closed:
            raise ValueError("the stream is closed")


def _one(value: int) -> Ints:
    return np.array([value], np.int64)

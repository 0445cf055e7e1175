"""Scanning one partition: records to texts, texts to events, events to records."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fyke.core.records import NULL, Ints, Records, select
from fyke.findings.colors import Uncolored
from fyke.findings.events import Events
from fyke.processors.base import Output, Processor, Reject, Send
from fyke.processors.scan.clock import LogClock
from fyke.processors.scan.extract import Extractor, Texts
from fyke.processors.scan.matches import MAX_KEY_BYTES, NO_CLOSES, NO_EVENTS, keys_of, stream_name
from fyke.processors.scan.ruleset import Rulebook, Ruleset
from fyke.processors.scan.signals import Dropped
from fyke.processors.scan.table import StreamTable
from fyke.processors.scan.trails import Trails, pack
from fyke.settings.duration import milliseconds
from fyke.settings.scan import InputSettings, ScanSettings

_RECENT = 10
_SWEEP_MS = 500


class Routes(NamedTuple):
    """The topics, beside the matches, that a scan writes if its settings ask for them."""

    steps: str
    chain: str


def _with_closes(found: Iterable[Events], closes: Ints) -> Iterator[tuple[Events, Ints]]:
    """Pair pieces of events with the records, among `closes`, that close streams meanwhile."""
    for events in found:
        if len(events.end):
            # A record that closes a stream may decide more events, in the next piece.
            passed = closes.searchsorted(events.span[-1])
            yield events, closes[:passed]
            closes = closes[passed:]
    if len(closes):
        yield NO_EVENTS, closes


class ScanProcessor(Processor):
    """The open streams of one partition of an input."""

    def __init__(
        self,
        settings: ScanSettings,
        source: InputSettings,
        partition: int,
        rulebook: Rulebook,
        routes: Routes,
    ) -> None:
        self.counts = Counter()
        self._settings, self._source, self._partition = settings, source, partition
        self._rulebook, self._routes = rulebook, routes
        self._extractor = Extractor(source.field, source.terminator)
        self._ruleset: Ruleset = rulebook.rulesets[source.topic]
        self._origin = self._ruleset.matches.from_kafka(source.topic, partition)
        self._streams = Uncolored(self._ruleset.finder.streams(), source.strip_colors)
        self._table = StreamTable(b"s", self._streams)
        self._trails = Trails(settings.chain.rules if settings.chain else [])
        self._trails.use(self._ruleset.finder.names)
        self._idle_ms = milliseconds(settings.idle_close)
        self._clock, self._swept = LogClock(), 0
        self._recent: deque[tuple[str, bytes | None, int]] = deque(maxlen=_RECENT)

    def restore(self, records: Records) -> None:
        self._table.restore(records)
        self._trails.table.restore(records)

    def restored(self) -> None:
        """Each stored record stands by itself, so nothing is left to do."""

    def process(self, topic: str, records: Records, now: int) -> Iterator[Output]:
        self._follow_rules()
        self._clock.note(records.timestamp)
        if records.key_size.max(initial=0) > MAX_KEY_BYTES:
            fits = records.key_size <= MAX_KEY_BYTES
            for i in np.flatnonzero(~fits).tolist():
                reason = f"a key has at most {MAX_KEY_BYTES} bytes, not {records.key_size[i]}"
                yield self._reject(records, i, "key", reason)
            records = select(records, fits)
        texts, refusals = self._extractor.texts(records)
        yield from (self._reject(records, *refusal) for refusal in refusals)
        if self._source.framing == "records" and texts.size.min(initial=0) == NULL:
            texts = texts.without_nulls()
        if self._source.has_streams:
            slots = self._table.touch(texts.records, now)
        else:
            slots = np.full(len(texts.size), -1, np.int64)
        yield from self._scan(texts, slots, now)

    def gap(self, topic: str) -> Iterable[Output]:
        self._table.forget_all()
        self._trails.table.forget_all()
        return ()

    def tick(self, now: int, caught_up: bool) -> Iterator[Output]:
        self._follow_rules()
        if abs(now - self._swept) < min(_SWEEP_MS, self._idle_ms):
            return
        self._swept = now
        # While the worker is behind, a stream's next record may be among those not yet read.
        since = (now if caught_up else min(now, self._clock.time())) - self._idle_ms
        for closings in self._table.idle(since):
            self.counts["streams_closed", "idle"] += len(closings.offset)
            texts = Texts(closings, closings.data, closings.value_start, closings.value_size)
            yield from self._scan(texts, self._table.touch(closings, now), now)
        self._trails.close_idle(since)

    def checkpoint(self) -> Iterator[Output]:
        yield from self._table.changes()
        yield from self._trails.table.changes()

    def status(self) -> dict[str, Any]:
        recent = [
            {"rule": rule, "stream": stream_name(key), "end": end}
            for rule, key, end in self._recent
        ]
        return {"streams": len(self._table), "recent": recent}

    def _follow_rules(self) -> None:
        ruleset = self._rulebook.rulesets[self._source.topic]
        if ruleset is not self._ruleset:
            self._streams.move_to(ruleset.finder)
            self._trails.use(ruleset.finder.names)
            self._ruleset = ruleset

    def _scan(self, texts: Texts, slots: Ints, now: int) -> Iterator[Output]:
        records, ruleset = texts.records, self._ruleset
        place = (self._source.topic, self._partition)
        found = self._streams.feed_many(texts.data, texts.start, texts.size, slots)
        closing = NO_CLOSES
        if ruleset.signals or self._settings.chain:
            closing = np.flatnonzero((texts.size == NULL) & (slots >= 0))
        for events, closes in _with_closes(found, closing):
            self._note(records, events)
            for matches in ruleset.matches.write(records, events, self._origin):
                yield Send(self._settings.output, matches)
            if ruleset.signals:
                unnamed = f"{self._source.topic}:{self._partition}".encode()
                for item in ruleset.signals.write(records, events, closes, unnamed):
                    if isinstance(item, Dropped):
                        yield self._reject(records, item.span, "signal", item.reason)
                    else:
                        yield Send(self._routes.steps, item)
            if self._settings.chain and (
                steps := self._trails.follow(records, events, closes, now)
            ):
                yield from (Send(self._routes.chain, part, 0) for part in pack(steps, *place))

    def _note(self, records: Records, events: Events) -> None:
        ids = self._ruleset.finder.names
        totals = np.bincount(events.rule)
        for rule in np.flatnonzero(totals).tolist():
            self.counts["matches", ids[rule]] += int(totals[rule])
        rules, ends = events.rule[-_RECENT:].tolist(), events.end[-_RECENT:].tolist()
        keys = keys_of(records, events.span[-_RECENT:])
        self._recent.extend(zip([ids[rule] for rule in rules], keys, ends, strict=True))

    def _reject(self, records: Records, index: int, kind: str, reason: str) -> Reject:
        [key], offset = keys_of(records, np.array([index])), int(records.offset[index])
        return Reject(key, b"", kind, reason, self._source.topic, self._partition, offset)

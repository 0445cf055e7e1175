"""Scanning files on all cores, with the events of one pass from start to end, in that order.

Each file is a stream. A large one is cut into parts. A later part cannot know the stream's state
at its start, so it guesses: it scans the text just before, and saves the state that this leads to.
When the part before has finished, the guess is compared with the truth. On logs it is nearly always
right, and the part's offsets and line numbers only need shifting. If it is wrong, the part is
scanned again from the true state.
"""

import os
from collections import defaultdict, deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from io import BufferedReader
from itertools import chain, groupby, pairwise
from typing import NamedTuple

import numpy as np

from fyke.core.errors import FykeError
from fyke.core.records import NULL, Bytes, Ints, Records, as_array, from_pairs
from fyke.findings.colors import Uncolored
from fyke.findings.events import Details, Events
from fyke.findings.finder import Finder
from fyke.processors.scan import sources
from fyke.processors.scan.extract import Extractor
from fyke.processors.scan.parts import Part, plan, read_small
from fyke.settings.scan import InputSettings

_HELD_BYTES = 16 << 20
"""A task whose events take more than this waits until those before it are printed."""

_SLOT = np.zeros(1, np.int64)
_PER_EVENT = Details._fields[: Details._fields.index("capture_first") + 1]
_Saved = tuple[Bytes, Ints, Ints]


class Found(NamedTuple):
    """Events, whose records have the file's name as their key and their line as their offset."""

    records: Records
    events: Events


class Skipped(NamedTuple):
    """Lines that hold no text to scan, all for one reason."""

    kind: str
    reason: str
    first: int
    total: int


class Failed(NamedTuple):
    """Why the rest of a file cannot be read."""

    reason: str


class Doubt(NamedTuple):
    """Why the rules may miss what a file says."""

    reason: str


class _Edge(NamedTuple):
    """The start or the end of a part."""

    saved: _Saved
    records: int


Item = Found | Skipped | Failed | Doubt
_Run = tuple[Part, Iterable[Item | _Edge]]


class FileScanner:
    """Scans files as if each were one stream, or one record a line, of the given input."""

    def __init__(self, finder: Finder, source: InputSettings, threads: int) -> None:
        self.found_text = False
        self.by_lines = source.framing == "records" or bool(source.field or source.terminator)
        self._finder, self._source, self._threads = finder, source, threads
        self._extractor = Extractor(source.field, source.terminator)
        self._spare = [finder]
        self._read: dict[tuple[int, int], int] = {}
        self._stopped = False
        self._guess: _Saved | None = None
        """The state behind the last wrong guess. What lasted that long may well last longer."""

    @property
    def bytes_read(self) -> int:
        """How much of the regular files has been scanned. Any thread may ask."""
        return sum(self._read.copy().values())

    def scan(self, names: Iterable[str]) -> Iterator[tuple[str, Iterator[Item]]]:
        """Yield each file's name and what it holds. A file need not be read to its end."""
        with ThreadPoolExecutor(self._threads) as pool:
            try:
                for (_, name), runs in groupby(self._ahead(names, pool), lambda run: run[0][:2]):
                    yield name, self._joined(runs)
            finally:
                self._stopped = True

    def _ahead(self, names: Iterable[str], pool: ThreadPoolExecutor) -> Iterator[_Run]:
        """Yield the parts in order, while those that follow are being scanned."""
        started: deque[Future[list[_Run]]] = deque()
        for task in plan(names, self._threads, self.by_lines):
            if isinstance(task, list):
                started.append(pool.submit(self._bundle, task))
            else:
                started.append(pool.submit(self._begin, task))
            if len(started) > 2 * self._threads:
                yield from started.popleft().result()
        while started:
            yield from started.popleft().result()

    def _begin(self, part: Part) -> list[_Run]:
        """Scan as much of a part as may be held, and leave the rest to whoever reads the items."""
        items, ready, held = self._run(part, self._guess, guessing=True), [], 0
        for item in items if part.size is not None else ():  # a pipe is answered as it comes
            ready.append(item)
            held += _weight(item.events) if isinstance(item, Found) else 0
            if held > _HELD_BYTES:
                break
        return [(part, chain(ready, items))]

    def _bundle(self, parts: list[Part]) -> list[_Run]:
        """Scan small files in one batch. Those that do not suit that are left to be read alone."""
        texts = {i: text for i, part in enumerate(parts) if (text := read_small(part.name))}
        records, indices = from_pairs([(None, text) for text in texts.values()]), list(texts)
        found: dict[int, list[Found]] = {index: [] for index in indices}
        held, whole = 0, np.full(len(texts), -1)
        with self._streams() as streams:
            for events in streams.feed_many(records.data, *records[3:5], whole):
                if (held := held + _weight(events)) > _HELD_BYTES:
                    found.clear()
                    break
                edges = np.flatnonzero(np.diff(events.span, prepend=-1, append=-1)).tolist()
                for first, stop in pairwise(edges):
                    index = indices[events.span[first]]
                    some = _some(events, slice(first, stop))
                    found[index].append(_named(parts[index].name, some, np.zeros_like(whole)))
        self._read[parts[0].file, -1] = sum(len(texts[index]) for index in found)
        return [
            (part, found[index] if index in found else self._run(part, None, guessing=False))
            for index, part in enumerate(parts)
        ]

    def _joined(self, runs: Iterable[_Run]) -> Iterator[Item]:
        """Yield the items of one file's parts, shifted to their true places."""
        truth, offset, line, record = None, 0, 0, 0
        for part, items in runs:
            if truth is not None:
                guess = next(items := iter(items))
                if not isinstance(guess, _Edge):
                    items = chain([guess], items)
                elif behind := self._difference(truth, guess.saved):
                    offset, line = offset + behind[0], line + behind[1]
                else:
                    items, self._guess = self._run(part, truth, guessing=False), truth
            for item in items:
                if isinstance(item, _Edge):
                    truth, record = item.saved, record + item.records
                else:
                    yield _shifted(item, offset, line, record)
                    if isinstance(item, Failed):
                        return

    def _difference(self, truth: _Saved, guess: _Saved) -> tuple[int, int] | None:
        """Return how far a guess's offset and line are behind, or None if it is wrong."""
        with self._streams() as streams:
            both = np.arange(2)
            streams.load(both[:1], *truth)
            streams.load(both[1:], *guess)
            offsets, lines = streams.offsets(both).tolist(), streams.lines(both).tolist()
            right = streams.same(0, streams, 1)
        return (offsets[0] - offsets[1], lines[0] - lines[1]) if right else None

    @contextmanager
    def _streams(self) -> Iterator[Uncolored]:
        """Lend fresh streams, of a finder that no other thread is using."""
        try:
            finder = self._spare.pop()
        except IndexError:
            finder = self._finder.clone()
        try:
            yield Uncolored(finder.streams(), self._source.strip_colors)
        finally:
            self._spare.append(finder)

    def _run(self, part: Part, state: _Saved | None, guessing: bool) -> Iterator[Item | _Edge]:
        """Yield a part's items, with an edge before and after if it has a neighbour there."""
        try:
            with ExitStack() as stack:
                streams = stack.enter_context(self._streams())
                file = raw = stack.enter_context(sources.open_raw(part.name))
                if part.inode and os.fstat(raw.fileno()).st_ino != part.inode:
                    raise FykeError("the file was replaced while it was being read")
                if part.start:
                    if state is not None:
                        streams.load(_SLOT, *state)
                    before = part.start - raw.seek(part.guess_from if guessing else part.start)
                    deque(self._feed(part, streams, raw, raw, before), maxlen=0)
                    yield _Edge(streams.save(_SLOT), 0)
                else:
                    if sources.is_utf16(raw.peek(4)):
                        yield Doubt("this is UTF-16, and is scanned as bytes: try iconv -f UTF-16")
                    file = stack.enter_context(sources.decompressed(raw))
                size = None if part.stop is None else part.stop - part.start
                count = yield from self._feed(part, streams, raw, file, size)
                if part.stop is not None:
                    yield _Edge(streams.save(_SLOT), count)
                elif self._source.has_streams:
                    closing = sources.unkeyed(np.empty(0, np.uint8), _SLOT, _SLOT + NULL, count)
                    yield from self._events(part, streams, closing)
        except (OSError, FykeError) as error:
            yield Failed(getattr(error, "strerror", None) or str(error))

    def _feed(
        self,
        part: Part,
        streams: Uncolored,
        raw: BufferedReader,
        file: BufferedReader,
        size: int | None,
    ) -> Generator[Item, None, int]:
        """Scan the next `size` bytes, and return the number of the last line if lines count."""
        count = 0
        for records in (sources.lines if self.by_lines else sources.blocks)(file, size):
            if self._stopped:
                break
            count = int(records.offset[-1])
            yield from self._events(part, streams, records)
            if part.size is not None:
                self._read[part.file, part.start] = max(raw.tell() - part.start, 0)
        return count

    def _events(self, part: Part, streams: Uncolored, records: Records) -> Iterator[Item]:
        texts, refusals = self._extractor.texts(records)
        self.found_text |= bool((texts.size != NULL).any())
        numbers = defaultdict(list)
        for index, kind, reason in refusals:
            line = records.data[records.value_start[index] :][: records.value_size[index]]
            if line.tobytes().strip():
                numbers[kind, reason].append(int(records.offset[index]))
        yield from (Skipped(*why, lines[0], len(lines)) for why, lines in numbers.items())
        slots = np.full(len(texts.size), 0 if self._source.has_streams else -1)
        for events in streams.feed_many(texts.data, texts.start, texts.size, slots):
            if len(events.end):
                yield _named(part.name, events, texts.records.offset)


def _weight(events: Events) -> int:
    return 80 * len(events.end) + sum(column.nbytes for column in events.details or ())


def _some(events: Events, rows: slice) -> Events:
    details = events.details
    if details:
        details = details._replace(**{name: getattr(details, name)[rows] for name in _PER_EVENT})
    return Events(events.span[rows], events.rule[rows], events.end[rows], details)


def _named(name: str, events: Events, numbers: Ints) -> Found:
    """Give each event a record of its own, with its file's name and the number of its span."""
    key, zero = as_array(os.fsencode(name)), np.zeros_like(events.span)
    records = Records(key, zero, zero + len(key), zero, zero, numbers[events.span], zero)
    return Found(records, events._replace(span=np.arange(len(zero))))


def _shifted(item: Item, offset: int, line: int, record: int) -> Item:
    if isinstance(item, Skipped):
        return item._replace(first=item.first + record)
    if not isinstance(item, Found) or not (offset or record):
        return item
    records, events = item
    if details := events.details:
        shown = details.start >= 0
        details = details._replace(
            start=details.start + offset * shown, line=details.line + line * shown
        )
    events = events._replace(end=events.end + offset, details=details)
    return Found(records._replace(offset=records.offset + record), events)

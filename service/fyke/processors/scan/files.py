"""Scanning files on all cores, with the events of one pass from start to end, in that order.

Each file is a stream. A large one is cut into parts. A later part cannot know the
stream's state at its start, so it guesses: it scans the text just before, and saves the state
that this leads to. When the part before has finished, the guess is compared with the truth. On logs
it is nearly always right, and the part's offsets and line numbers only need shifting. If it is
wrong, the part is scanned again from the true state.
"""

import os
import stat
from collections import defaultdict, deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from io import BufferedReader
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np

from fyke.core.errors import FykeError
from fyke.core.records import NULL, Bytes, Ints, Records, as_array
from fyke.findings.colors import Uncolored
from fyke.findings.events import Events
from fyke.findings.finder import Finder
from fyke.processors.scan import sources
from fyke.processors.scan.extract import Extractor
from fyke.settings.scan import InputSettings

SMALLEST_PART = 8 << 20
LARGEST_PART = 32 << 20
GUESS_BYTES = 64 << 10

_HELD_BYTES = 16 << 20
"""A part whose events take more than this waits until the parts before it are printed."""

_SLOT = np.zeros(1, np.int64)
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


class _Edge(NamedTuple):
    """The start or the end of a part."""

    saved: _Saved
    records: int


_Item = Found | Skipped | Failed | _Edge


class _Part(NamedTuple):
    file: int
    name: str
    guess_from: int = 0
    start: int = 0
    stop: int | None = None
    """None for the last part, which closes the stream."""
    can_block: bool = False
    inode: int = 0


_Run = tuple[_Part, Future[Iterable[_Item]] | None]


class FileScanner:
    """Scans files as if each were one stream, or one record a line, of the given input."""

    def __init__(self, finder: Finder, source: InputSettings, threads: int) -> None:
        self.found_text = False
        self.by_lines = source.framing == "records" or bool(source.field or source.terminator)
        self._finder, self._source, self._threads = finder, source, threads
        self._extractor = Extractor(source.field, source.terminator)
        self._spare = [finder]
        self._judge: Finder | None = None
        self._read: dict[tuple, int] = {}
        self._stopped = False
        self._guess: _Saved | None = None
        """The state behind the last wrong guess. What lasted that long may well last longer."""

    @property
    def bytes_read(self) -> int:
        """How much of the regular files has been scanned. Any thread may ask."""
        return sum(self._read.copy().values())

    def scan(
        self, names: Iterable[str]
    ) -> Iterator[tuple[str, Iterator[Found | Skipped | Failed]]]:
        """Yield each file's name and what it holds. A file need not be read to its end."""
        parts = chain.from_iterable(self._parts(*numbered) for numbered in enumerate(names))
        with ThreadPoolExecutor(self._threads) as pool:
            try:
                for (_, name), runs in groupby(self._ahead(parts, pool), lambda run: run[0][:2]):
                    yield name, self._joined(runs)
            finally:
                self._stopped = True

    def _parts(self, number: int, name: str) -> Iterator[_Part]:
        cuts, inode = [(0, 0)], 0
        try:
            found = os.stat(name) if name != "-" else None
            if found is None or not stat.S_ISREG(found.st_mode):
                yield _Part(number, name, can_block=True)
                return
            if self._threads > 1 and found.st_size >= 2 * SMALLEST_PART:
                with open(name, "rb") as file:
                    inode = os.fstat(file.fileno()).st_ino
                    cuts += self._cuts(file, found.st_size)
        except OSError:
            pass  # reading the file meets the same error, and reports it in its turn
        stops = [*(start for _, start in cuts[1:]), None]
        for (guess_from, start), stop in zip(cuts, stops, strict=True):
            yield _Part(number, name, guess_from, start, stop, inode=inode)

    def _cuts(self, file: BufferedReader, size: int) -> Iterator[tuple[int, int]]:
        """Yield where to start guessing and where to cut, for each part but the first."""
        if file.read(3) == sources.GZIP_MAGIC:
            return
        step = min(max(size // (8 * self._threads), SMALLEST_PART), LARGEST_PART)
        step -= step % sources.BLOCK_BYTES  # events that wait come in the same order as uncut
        for near in range(step, size - step // 2, step):
            first, last = 0, GUESS_BYTES
            if self.by_lines:
                file.seek(near - GUESS_BYTES)
                text = file.read(2 * GUESS_BYTES)
                first, last = text.find(b"\n") + 1, text.find(b"\n", GUESS_BYTES) + 1
            if last:
                yield near - GUESS_BYTES + first, near - GUESS_BYTES + last

    def _ahead(self, parts: Iterable[_Part], pool: ThreadPoolExecutor) -> Iterator[_Run]:
        """Yield the parts in order, while those that follow are being scanned."""
        started: deque[_Run] = deque()
        for part in parts:
            inline = part.can_block or self._threads == 1
            started.append((part, None if inline else pool.submit(self._begin, part)))
            if len(started) > 2 * self._threads:
                yield started.popleft()
        yield from started

    def _begin(self, part: _Part) -> Iterable[_Item]:
        """Scan as much of a part as may be held, and leave the rest to whoever reads the items."""
        items, ready, held = self._run(part, self._guess, guessing=True), [], 0
        for item in items:
            ready.append(item)
            if isinstance(item, Found):
                details = item.events.details
                held += 32 * len(item.events.end) + 48 * len(item.records.offset)
                held += sum(column.nbytes for column in details) if details else 0
            if held > _HELD_BYTES:
                break
        return chain(ready, items)

    def _joined(self, runs: Iterable[_Run]) -> Iterator[Found | Skipped | Failed]:
        """Yield the items of one file's parts, shifted to their true places."""
        truth, shift = None, np.zeros(3, np.int64)
        for part, begun in runs:
            items = iter(begun.result()) if begun else self._run(part, truth, guessing=False)
            if truth is not None:
                guess = next(items)
                if isinstance(guess, _Edge):
                    difference = self._difference(truth, guess.saved)
                    if difference is None:
                        items, self._guess = self._run(part, truth, guessing=False), truth
                    else:
                        shift[:2] += difference
                else:
                    items = chain([guess], items)
            moved = shift.tolist()
            for item in items:
                if isinstance(item, _Edge):
                    truth, shift[2] = item.saved, shift[2] + item.records
                else:
                    yield _shifted(item, *moved)
                    if isinstance(item, Failed):
                        return

    def _difference(self, truth: _Saved, guess: _Saved) -> Ints | None:
        """Return how far a guess's offset and line are behind, or None if it is wrong."""
        self._judge = self._judge or self._finder.clone()
        streams, both = Uncolored(self._judge.streams(), self._source.strip_colors), np.arange(2)
        streams.load(both[:1], *truth)
        streams.load(both[1:], *guess)
        if not streams.same(0, streams, 1):
            return None
        places = np.array([streams.offsets(both), streams.lines(both)])
        return places[:, 0] - places[:, 1]

    def _run(self, part: _Part, state: _Saved | None, guessing: bool) -> Iterator[_Item]:
        """Yield a part's items, with an edge before and after if it has a neighbour there."""
        try:
            finder = self._spare.pop()
        except IndexError:
            finder = self._finder.clone()
        try:
            streams = Uncolored(finder.streams(), self._source.strip_colors)
            with ExitStack() as stack:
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
        finally:
            self._spare.append(finder)

    def _feed(
        self,
        part: _Part,
        streams: Uncolored,
        raw: BufferedReader,
        file: BufferedReader,
        size: int | None,
    ) -> Generator[_Item, None, int]:
        """Scan the next `size` bytes, and return the number of the last line if lines count."""
        count = 0
        for records in (sources.lines if self.by_lines else sources.blocks)(file, size):
            if self._stopped:
                break
            count = int(records.offset[-1])
            yield from self._events(part, streams, records)
            if not part.can_block:
                self._read[part[:4]] = max(raw.tell() - part.start, 0)
        return count

    def _events(self, part: _Part, streams: Uncolored, records: Records) -> Iterator[_Item]:
        texts, refusals = self._extractor.texts(records)
        self.found_text |= bool((texts.size != NULL).any())
        numbers = defaultdict(list)
        for index, kind, reason in refusals:
            if records.value_size[index]:
                numbers[kind, reason].append(int(records.offset[index]))
        yield from (Skipped(*why, lines[0], len(lines)) for why, lines in numbers.items())
        name = as_array(os.fsencode(part.name))
        slots = np.full(len(texts.size), 0 if self._source.has_streams else -1)
        for events in streams.feed_many(texts.data, texts.start, texts.size, slots):
            if len(events.end):
                spanned = slice(events.span[0], events.span[-1] + 1)
                offset = texts.records.offset[spanned]
                zero = np.zeros_like(offset)
                named = Records(name, zero, zero + len(name), zero, zero, offset, zero - 1)
                yield Found(named, events._replace(span=events.span - spanned.start))


def _shifted(
    item: Found | Skipped | Failed, offset: int, line: int, record: int
) -> Found | Skipped | Failed:
    if isinstance(item, Skipped):
        return item._replace(first=item.first + record)
    if isinstance(item, Failed) or not (offset or record):
        return item
    records, events = item
    if details := events.details:
        shown = details.start >= 0
        details = details._replace(
            start=details.start + offset * shown, line=details.line + line * shown
        )
    events = events._replace(end=events.end + offset, details=details)
    return Found(records._replace(offset=records.offset + record), events)

"""Sharing files out among threads: large ones are cut into parts, and small ones go in bundles."""

import os
import stat
from collections.abc import Iterable, Iterator
from io import BufferedReader
from typing import NamedTuple

from fyke.processors.scan import sources

SMALL_FILE = 256 << 10
SMALLEST_PART = 8 << 20
LARGEST_PART = 32 << 20
GUESS_BYTES = 64 << 10

_BUNDLE_BYTES = 2 << 20
_BUNDLE_FILES = 256


class Part(NamedTuple):
    """A file, or a stretch of one."""

    file: int
    """Its place among the names, of which two may be the same."""
    name: str
    size: int | None = None
    """Of the whole file. None for a pipe, or a file that cannot be read."""
    guess_from: int = 0
    start: int = 0
    stop: int | None = None
    """None for the last part, which closes the stream."""
    inode: int = 0


def plan(names: Iterable[str], threads: int, by_lines: bool) -> Iterator[Part | list[Part]]:
    """Yield each task in order: a part, or a list of small files that are each one text."""
    bundle, total = list[Part](), 0
    for number, name in enumerate(names):
        for part in _parts(number, name, threads, by_lines):
            small = part.size is not None and part.size <= SMALL_FILE and not by_lines
            if bundle and (not small or total >= _BUNDLE_BYTES or len(bundle) == _BUNDLE_FILES):
                yield bundle
                bundle, total = [], 0
            if small:
                bundle.append(part)
                total += part.size or 0
            else:
                yield part
    if bundle:
        yield bundle


def _parts(number: int, name: str, threads: int, by_lines: bool) -> list[Part]:
    try:
        found = os.stat(name) if name != "-" else None
        if found is None or not stat.S_ISREG(found.st_mode):
            return [Part(number, name)]
        if threads == 1 or found.st_size < 2 * SMALLEST_PART:
            return [Part(number, name, found.st_size)]
        with open(name, "rb") as file:
            found = os.fstat(file.fileno())
            cuts = [(0, 0), *_cuts(file, found.st_size, threads, by_lines)]
    except OSError:
        return [Part(number, name)]  # reading it meets the same error, and reports it in its turn
    stops = [*(start for _, start in cuts[1:]), None]
    return [
        Part(number, name, found.st_size, guess_from, start, stop, found.st_ino)
        for (guess_from, start), stop in zip(cuts, stops, strict=True)
    ]


def _cuts(
    file: BufferedReader, size: int, threads: int, by_lines: bool
) -> Iterator[tuple[int, int]]:
    """Yield where to start guessing and where to cut, for each part but the first."""
    if file.read(3) == sources.GZIP_MAGIC:
        return
    step = min(max(size // (8 * threads), SMALLEST_PART), LARGEST_PART)
    step -= step % sources.BLOCK_BYTES  # events that wait then come in the same order as uncut
    for near in range(step, size - step // 2, step):
        first, last = 0, GUESS_BYTES
        if by_lines:
            file.seek(near - GUESS_BYTES)
            text = file.read(2 * GUESS_BYTES)
            first, last = text.find(b"\n") + 1, text.find(b"\n", GUESS_BYTES) + 1
        if last:
            yield near - GUESS_BYTES + first, near - GUESS_BYTES + last


def read_small(name: str) -> bytes | None:
    """Return a file's text, or None if it turns out to be large, gzip, UTF-16 or unreadable."""
    try:
        with open(name, "rb") as file:
            text = file.read(SMALL_FILE + 1)
    except OSError:
        return None
    unusual = text.startswith(sources.GZIP_MAGIC) or sources.is_utf16(text)
    return None if unusual or len(text) > SMALL_FILE else text

"""The files that a log has been rotated into, and how to know one again.

Rotation renames a file, copies it or compresses it, and a file system reuses inodes at once. So a
file is known by what it holds: a `Mark` has digests of its first bytes and of those just before an
offset. It holds none of the text itself.
"""

import gzip
import hashlib
import os
import re
import stat
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

import msgspec

from fyke.core.errors import FykeError

WINDOW = 1024
"""How many bytes a digest covers."""

_DATE = r"\d{4}-?\d\d-?\d\d[\dT:._-]*"


class Mark(msgspec.Struct, frozen=True, array_like=True):
    """A place in one file."""

    offset: int
    inode: int
    modified: int
    """The file's time of change when it was last read, in nanoseconds."""
    first_line: bytes
    head: bytes
    recent: bytes


def digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=8).digest()


class LogFile:
    """An open file, plain or gzip, read in order from some offset. Its name may go stale."""

    def __init__(self, path: Path, live: bool) -> None:
        self.path, self.live = path, live
        self.compressed = not live and path.suffix == ".gz"
        self._raw = path.open("rb", buffering=0)
        self._file = cast(BinaryIO, gzip.open(self._raw)) if self.compressed else self._raw  # noqa: SIM115
        self.inode = self._status().st_ino
        self._offset = 0
        self._head = self._recent = b""
        self.unsent = b""
        """What has been read beyond the mark."""

    def close(self) -> None:
        self._raw.close()

    def _status(self) -> os.stat_result:
        return os.fstat(self._raw.fileno())

    @property
    def modified(self) -> int:
        return self._status().st_mtime_ns

    @property
    def size(self) -> int:
        """The size of the text; for gzip, which stores no more, modulo 2**32."""
        size = self._status().st_size
        if self.compressed:
            return int.from_bytes(os.pread(self._raw.fileno(), 4, max(size - 4, 0)), "little")
        return size

    def _read(self, size: int, at: int | None = None) -> bytes:
        try:
            if at is not None:
                self._file.seek(at)
            return self._file.read(size)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise FykeError(f"{self.path} is damaged: {error}") from None

    def seek(self, offset: int) -> None:
        """Go to `offset`, with nothing unsent."""
        self._head = self._read(min(offset, WINDOW), at=0)
        self._recent = self._read(min(offset, WINDOW), at=max(offset - WINDOW, 0))
        self._offset, self.unsent = offset, b""

    def mark(self) -> Mark:
        parts = (self._head.partition(b"\n")[0], self._head, self._recent)
        return Mark(self._offset, self.inode, self.modified, *map(digest, parts))

    def read_on(self, size: int) -> int | None:
        """Add up to `size` bytes to `unsent` and count them; None if the file was overwritten."""
        more = self._read(size)
        # Checked after the read, so that a truncation just before it cannot slip through.
        known = (self._recent + self.unsent[-WINDOW:])[-WINDOW:]
        start = self._offset + len(self.unsent) - len(known)
        if not self.compressed and os.pread(self._raw.fileno(), len(known), start) != known:
            return None
        self.unsent += more
        return len(more)

    def advance(self, count: int) -> None:
        """Move the mark over the first `count` bytes of `unsent`."""
        self._head += self.unsent[: min(count, WINDOW - len(self._head))]
        self._recent = (self._recent + self.unsent[max(count - WINDOW, 0) : count])[-WINDOW:]
        self._offset, self.unsent = self._offset + count, self.unsent[count:]

    def _starts_like(self, mark: Mark) -> bool:
        return digest(self._read(min(mark.offset, WINDOW), at=0)) == mark.head

    def resumes(self, mark: Mark) -> bool:
        """Tell whether this file holds the place; if so, it is now there."""
        if not self._starts_like(mark):
            return False
        self.seek(mark.offset)
        return digest(self._recent) == mark.recent

    def is_short_copy(self, mark: Mark) -> bool:
        """Tell whether this is a copy made before the marked file grew to the mark."""
        first_line = self._read(WINDOW, at=0).partition(b"\n")[0]
        return self.size < mark.offset and digest(first_line) == mark.first_line

    def was_finished_at(self, mark: Mark) -> bool:
        """Tell whether this is the file that ended at the mark, perhaps compressed or grown."""
        if self.compressed:
            likely = self.size == mark.offset % (1 << 32)
        elif self.size == mark.offset:
            likely = self.modified == mark.modified
        else:
            likely = self.size > mark.offset and self.inode == mark.inode
        return likely and self._starts_like(mark)


class _Entry(NamedTuple):
    order: tuple[int, ...]
    path: Path
    inode: int


def _list(live: Path, inode: int | None) -> list[_Entry]:
    name, stem, suffix = map(re.escape, (live.name, live.stem, live.suffix))
    rotated = re.compile(
        rf"(?:{name}[._-](?:{_DATE}|(\d+)|old)|{stem}(?:[._-]{_DATE}|\.(\d+)){suffix})(?:\.gz)?"
    )
    entries = []
    with suppress(FileNotFoundError), os.scandir(live.parent) as listing:
        found = {entry.name: entry for entry in listing}
        for each, entry in found.items():
            match = rotated.fullmatch(each)
            if each.endswith(".gz") and each[:-3] in found:
                continue  # still being compressed
            if match or each == live.name or entry.inode() == inode:
                with suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    number = int(match[1] or match[2] or 0) if match else 0
                    order = (1,) if each == live.name else (0, status.st_mtime_ns, -number)
                    if stat.S_ISREG(status.st_mode):
                        entries.append(_Entry(order, Path(entry.path), status.st_ino))
    return sorted(entries)


@contextmanager
def generations(path: Path, inode: int | None, since: int) -> Iterator[list[LogFile]]:
    """Open a log's files changed from `since` on, oldest first and the live one last.

    A file beside it with `inode` is one of them, whatever its name. Those still in the list at the
    end of the block are closed.
    """
    live = path.resolve()
    files: list[LogFile] = []
    with ExitStack() as stack:
        stack.callback(_close, files)
        while True:
            entries = _list(live, inode)
            wanted = [entry for entry in entries if entry.path == live or entry.order[1] >= since]
            with suppress(FileNotFoundError):
                files.extend(LogFile(entry.path, entry.path == live) for entry in wanted)
                # A rotation in the middle of the listing could have hidden a file.
                same = [file.inode for file in files] == [entry.inode for entry in wanted]
                if same and [e[1:] for e in _list(live, inode)] == [e[1:] for e in entries]:
                    break
            _close(files)
        yield files


def _close(files: list[LogFile]) -> None:
    while files:
        files.pop().close()

"""One log read in order through its rotations, from a position that can be stored.

The reader stays with a rotated file until its writer has left it: until it has been quiet for a
while and a later file has text. A position is always just after bytes that were sent, never at the
start of a file, because an empty stretch identifies nothing.
"""

import logging
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from fyke.shipping.rotation import LogFile, Mark, generations

BLOCK_BYTES = 4 << 20
_REMEMBERED_FILES = 16

_log = logging.getLogger("fyke.send")


class Position(msgspec.Struct, frozen=True):
    """What has been sent of a log."""

    since: int
    """Rotated files last changed before this time, in nanoseconds, are not to be sent."""
    finished: tuple[Mark, ...] = ()
    """The ends of the latest files that were sent whole, oldest first."""
    current: Mark | None = None


class Trail:
    """Call `read`, send some of what it returns, and report that to `advance`."""

    def __init__(self, path: Path, position: Position | None, patience: float) -> None:
        self._path = path
        self._patience = patience
        self._file: LogFile | None = None
        self.position = position or self._first_position()

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        self._file = None

    def _first_position(self) -> Position:
        """Start at the live file. Older ones stay unsent, even if compression renews their time."""
        with generations(self._path, None, 0) as files:
            older = [file for file in files if not file.live]
            plain = [file for file in older if not file.compressed and file.size]
            for file in plain:
                file.seek(file.size)
            since = max((file.modified + 1 for file in older), default=0)
            return Position(since, tuple(file.mark() for file in plain[-_REMEMBERED_FILES:]))

    def read(self) -> tuple[bytes, bool]:
        """Return the unsent bytes that are at hand, and whether their file ends with them."""
        mark = self.position.current
        if mark is None:
            self.close()
            self._file = self._next_file()
            if self._file is None:
                return b"", False
        count = self._file.read_on(BLOCK_BYTES) if self._file else None
        if count is None:
            assert mark is not None
            return self._find_again(mark)
        assert self._file is not None
        # One more read after the test, since the writer may have written just before it left.
        ended = count < BLOCK_BYTES and self._is_left() and self._file.read_on(BLOCK_BYTES) == 0
        return self._file.unsent, ended

    def advance(self, count: int, ended: bool) -> None:
        """Note that `count` of the bytes were sent: all of them, if their file `ended`."""
        since, finished, mark = msgspec.structs.astuple(self.position)
        if self._file is not None and (count or ended):
            self._file.advance(count)
            mark = self._file.mark()
        if ended and mark is not None:
            self.close()
            finished, mark = (*finished, mark), None
            if len(finished) > _REMEMBERED_FILES:
                since, finished = max(since, finished[0].modified + 1), finished[1:]
        self.position = Position(since, finished, mark)

    def _unsent(self, files: list[LogFile]) -> list[LogFile]:
        ends = self.position.finished
        return [
            file
            for file in files
            if file.size and (file.live or not any(map(file.was_finished_at, ends)))
        ]

    def _next_file(self) -> LogFile | None:
        with generations(self._path, None, self.position.since) as files:
            for file in self._unsent(files)[:1]:
                file.seek(0)
                files.remove(file)
                return file
        return None

    def _is_left(self) -> bool:
        """Tell whether the open file has been rotated, and its writer has moved on."""
        assert self._file is not None
        with suppress(FileNotFoundError):
            if self._path.stat().st_ino == self._file.inode:
                return False
        if abs(time.time() - self._file.modified / 1e9) < self._patience:
            return False
        with generations(self._path, None, self.position.since) as files:
            return any(file.inode != self._file.inode for file in self._unsent(files))

    def _find_again(self, mark: Mark) -> tuple[bytes, bool]:
        """Go on in whichever file now holds the mark: after a restart or a truncation."""
        with generations(self._path, mark.inode, 0) as files:
            unsent = self._unsent(files)
            unsent.sort(key=lambda f: (f.inode != mark.inode, abs(f.modified - mark.modified)))
            for file in unsent:
                if file.resumes(mark):
                    self.close()
                    files.remove(file)
                    self._file = file
                    return self.read()
            rest = self._file.unsent if self._file else b""
            self.close()
            message = "%s was truncated or removed: whatever it held after byte %d is lost"
            _log.warning(message, self._path, mark.offset + len(rest))
            for file in self._unsent(files):
                recent = not file.live and file.modified >= self.position.since
                if recent and file.is_short_copy(mark):
                    file.seek(file.size)
                    self.position = msgspec.structs.replace(self.position, current=file.mark())
                    break
        return rest, True

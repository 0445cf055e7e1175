"""A log file that is written and rotated in the ways that logrotate and logging libraries do."""

import gzip
import os
import shutil


class RotatingLog:
    """Keeps in `written` the text of each generation."""

    def __init__(self, path, keep=50):
        self.path, self._keep = path, keep
        self.written = [b""]
        self._file = open(path, "ab", buffering=0)  # noqa: SIM115

    def close(self):
        self._file.close()

    def write(self, data):
        self._file.write(data)
        self.written[-1] += data

    def numbered(self, number, suffix=""):
        return self.path.with_name(f"{self.path.name}.{number}{suffix}")

    def _shift(self):
        for number in range(self._keep, 0, -1):
            for suffix in ("", ".gz"):
                if self.numbered(number, suffix).exists():
                    self.numbered(number, suffix).rename(self.numbered(number + 1, suffix))

    def rename(self, last_words=b""):
        """Move the file away and make a new one. The writer adds `last_words` before it notices."""
        self._shift()
        self.path.rename(self.numbered(1))
        self.path.touch()
        self.write(last_words)
        self._file.close()
        self._file = open(self.path, "ab", buffering=0)  # noqa: SIM115
        self.written.append(b"")

    def copy_and_truncate(self):
        self._shift()
        shutil.copyfile(self.path, self.numbered(1))
        self._file.truncate(0)
        self.written.append(b"")

    def compress(self, number=1, keep_time=True):
        plain, packed = self.numbered(number), self.numbered(number, ".gz")
        if plain.exists():
            packed.write_bytes(gzip.compress(plain.read_bytes()))
            if keep_time:
                shutil.copystat(plain, packed)
            os.remove(plain)

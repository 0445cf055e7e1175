"""Reading a file of rules as text, lines or TOML, with errors that name the place."""

import difflib
import re
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from fyke.findings.rule import RuleError

MAX_FILE_BYTES = 64 << 20
_IGNORED = re.compile(r"^\.|(~|\.(bak|swp|dpkg-\w+|disabled))$")


class Files:
    """Reads files, and notes each path that it tried, so that a caller can watch them."""

    def __init__(self, seen: list[Path]) -> None:
        self._seen = seen

    def text(self, path: Path) -> str:
        self._seen.append(path)
        try:
            with path.open(encoding="utf-8-sig") as file:
                text = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise RuleError(f"cannot read {path}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise RuleError(f"{path} is not UTF-8: save it as UTF-8") from None
        if len(text) > MAX_FILE_BYTES:
            raise RuleError(f"{path}: a file of rules may hold {MAX_FILE_BYTES >> 20} MiB")
        if "\0" in text:
            raise RuleError(f"{path} holds a zero byte: save it as UTF-8, and write one as \\x00")
        return text

    def lines(self, path: Path) -> Iterator[tuple[int, str]]:
        """Yield the lines that are not blank, each with its number."""
        numbered = enumerate(self.text(path).split("\n"), 1)
        return ((number, line) for number, line in numbered if line.strip())

    def toml(self, path: Path) -> dict[str, Any]:
        try:
            return tomllib.loads(self.text(path))
        except RecursionError:
            raise RuleError(f"{path}: values nest too deep") from None
        except tomllib.TOMLDecodeError as error:
            hint = ": put a pattern in single quotes, where a backslash is itself"
            raise RuleError(f"{path}: {error}{hint * ('escape' in str(error))}") from None

    def within(self, path: Path) -> list[Path]:
        """Return a file itself, or a folder's files by name, less hidden ones and backups."""
        if not path.is_dir():
            return [path]
        self._seen.append(path)
        try:
            return sorted(p for p in path.iterdir() if p.is_file() and not _IGNORED.search(p.name))
        except OSError as error:
            raise RuleError(f"cannot read {path}: {error.strerror}") from None


def check_keys(table: Iterable[str], known: Iterable[str]) -> None:
    """Refuse a key that is not known, and suggest the nearest that is."""
    for key in table:
        if key not in known:
            near = difflib.get_close_matches(key.lower(), known, 1)
            raise RuleError(
                f"unknown key {key!r}" + (f": did you mean {near[0]!r}?" if near else "")
            )

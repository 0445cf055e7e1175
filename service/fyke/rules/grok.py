"""Grok: patterns that name other patterns, as in `%{IP:client}`, which files define."""

import re
from pathlib import Path

from fyke.findings.rule import RuleError
from fyke.matching.syntax.parser import MAX_DEPTH, MAX_LENGTH
from fyke.rules.dialects import from_oniguruma
from fyke.rules.files import Files

_REFERENCE = re.compile(r"%\{(\w+)(?::([^:{}]+))?(?::\w+)?\}")
_GROUP = re.compile(r"(?<!\\)\(\?<([^=!>][^>]*)>")


class Grok:
    """Named patterns. A later definition replaces an earlier one."""

    def __init__(self) -> None:
        self._definitions: dict[str, str] = {}
        self._expanded: dict[str, str] = {}

    def read(self, path: Path, files: Files) -> list[str]:
        """Take the `NAME pattern` lines of a file or of a folder's files, and return the names."""
        names = []
        for file in files.within(path):
            for number, line in files.lines(file):
                if not line.lstrip().startswith("#"):
                    entry = re.fullmatch(r"\s*(\w+)\s+(.+)", line)
                    if entry is None:
                        raise RuleError(f"{file}, line {number}: expected a name and a pattern")
                    self._definitions[entry[1]] = entry[2]
                    names.append(entry[1])
        self._expanded.clear()
        return names

    def pattern(self, expression: str) -> str:
        """Return the plain pattern for a grok expression."""
        return from_oniguruma(self._expand(expression, ()))

    def _expand(self, text: str, within: tuple[str, ...]) -> str:
        size = len(text)

        def replace(reference: re.Match[str]) -> str:
            nonlocal size
            name, field = reference.groups()
            body = self._named(name, within)
            size += len(body)
            if size > MAX_LENGTH:
                raise RuleError(f"the grok pattern grows past {MAX_LENGTH:,} characters")
            return f"(?<{_name(field)}>{body})" if field else f"(?:{body})"

        return _REFERENCE.sub(replace, _GROUP.sub(lambda m: f"(?<{_name(m[1])}>", text))

    def _named(self, name: str, within: tuple[str, ...]) -> str:
        if name not in self._expanded:
            if name in within:
                raise RuleError(f"the grok pattern {name} is defined in terms of itself")
            if len(within) >= MAX_DEPTH // 2:
                raise RuleError(f"grok patterns may nest {MAX_DEPTH // 2} deep")
            if name not in self._definitions:
                raise RuleError(f"no file in grok_patterns defines %{{{name}}}")
            self._expanded[name] = self._expand(self._definitions[name], (*within, name))
        return self._expanded[name]


def _name(field: str) -> str:
    """Turn `[source][ip]` and `source.ip` into `source_ip`."""
    return "_".join(re.findall(r"\w+", field)) or "_"

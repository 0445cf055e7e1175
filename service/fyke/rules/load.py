"""A path to its rules: fyke's TOML, JSON Lines, a pattern a line, and other tools' formats."""

import contextlib
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from fyke.findings.rule import Examples, Filter, Rule, RuleError, Signal
from fyke.rules import dialects
from fyke.rules.files import Files, check_keys
from fyke.rules.gitleaks import is_gitleaks, read_gitleaks
from fyke.rules.grok import Grok

_GREP = {
    "grep": dialects.from_extended,
    "logcheck": dialects.from_extended,
    "grep-basic": dialects.from_basic,
    "grep-fixed": dialects.from_fixed,
}
FORMATS = ("toml", "gitleaks", "jsonl", "json", "patterns", "grok", *_GREP)
"""What `load_rules` and an include take as `format`."""

MAX_INCLUDE_DEPTH = 16
MAX_INCLUDES = 5_000
MAX_RULES = 200_000

_BY_SUFFIX = {f".{name}": name for name in FORMATS} | {".ndjson": "jsonl", ".ere": "grep"}
_NOT_READ = (".yaml", ".yml", ".csv", ".xml")
_STARTER = Path(__file__).with_name("starter.toml")
_COMMENT = re.compile(r"#(?:$|[\s#^])")
_OPTIONS = [name for name in Rule.__struct_fields__ if name not in ("id", "pattern")]
_KEYS = {*Rule.__struct_fields__, "grok"}
_TABLES = {"emit": Signal, "examples": Examples, "allow": Filter}


def load_rules(
    path: str | os.PathLike[str], format: str | None = None, *, sources: list[Path] | None = None
) -> list[Rule]:
    """Return the rules of a file, or of a folder's files, or raise `RuleError`.

    The format follows from the name unless one of `FORMATS` is given. The path `starter` is fyke's
    own pack. Each path read is added to `sources`, also when loading fails. Patterns are not
    checked here, but by the `Finder` that takes the rules.
    """
    rules = _Loader(Files([] if sources is None else sources)).load(Path(path), format)
    if not rules:
        raise RuleError(f"{path} holds no rules")
    names = Counter(str(index) if rule.id is None else rule.id for index, rule in enumerate(rules))
    name, count = names.most_common(1)[0]
    if count > 1:
        raise RuleError(f"{path}: {count} rules have the id {name!r}")
    return rules


@contextlib.contextmanager
def _at(place: object) -> Iterator[None]:
    try:
        yield
    except (RuleError, msgspec.DecodeError) as error:
        raise RuleError(f"{place}: {str(error).replace('`$.', '`')}") from None
    except RecursionError:
        raise RuleError(f"{place}: values nest too deep") from None


def _format_of(path: Path) -> str:
    suffix = path.suffix.lower()
    if suffix in _NOT_READ:
        raise RuleError(f"{path}: rules are TOML, JSON Lines or one pattern a line, not {suffix}")
    in_logcheck = path.absolute().parent.name.startswith(("ignore.d", "violations.", "cracking."))
    return _BY_SUFFIX.get(suffix) or ("logcheck" if in_logcheck else "patterns")


class _Loader:
    def __init__(self, files: Files) -> None:
        self._files = files
        self._grok = Grok()
        self._open: list[Path] = []
        self._count = 0

    def load(self, path: Path, format: str | None, beside: Path = Path()) -> list[Rule]:
        if format is not None and format not in FORMATS:
            raise RuleError(f"the format is one of {', '.join(FORMATS)}, not {format!r}")
        is_starter = path.name == "starter" and not (beside / path).exists()
        path = _STARTER if is_starter else beside / path
        if path.resolve() in self._open:
            raise RuleError(f"{path} includes itself")
        if len(self._open) >= MAX_INCLUDE_DEPTH:
            raise RuleError(f"includes may nest {MAX_INCLUDE_DEPTH} deep")
        if format == "grok" or (format is None and path.suffix.lower() == ".grok"):
            return self._grok_definitions(path)
        self._open.append(path.resolve())
        rules = []
        for file in self._files.within(path):
            rules += self._file(file, format or _format_of(file))
        self._open.pop()
        self._count += 1
        if len(rules) > MAX_RULES or self._count > MAX_INCLUDES:
            raise RuleError(
                f"{path}: there may be {MAX_RULES:,} rules, from {MAX_INCLUDES:,} includes"
            )
        return rules

    def _file(self, path: Path, format: str) -> list[Rule]:
        if format in ("toml", "gitleaks"):
            document = self._files.toml(path)
            with _at(path):
                if format == "gitleaks" or is_gitleaks(document):
                    return read_gitleaks(
                        document, lambda base: self.load(Path(base), "gitleaks", path.parent)
                    )
                return self._document(document, path.parent)
        if format == "grok":
            return self._grok_definitions(path)
        lines = list(self._files.lines(path))
        if format in ("json", "jsonl"):
            return self._json(path, lines)
        if format == "patterns":
            lines = [(number, line) for number, line in lines if not _COMMENT.match(line)]
            _refuse_misread(path, lines)
            return [Rule(line) for _, line in lines]
        if format == "logcheck":
            lines = [(number, line) for number, line in lines if line[0] != "#"]
        name = f"{path.absolute().parent.name}/{path.name}" if format == "logcheck" else path.name
        return [
            Rule(_GREP[format](line), f"{name}:{number}", report="lines", scope="line")
            for number, line in lines
        ]

    def _json(self, path: Path, lines: list[tuple[int, str]]) -> list[Rule]:
        if lines and lines[0][1].lstrip().startswith("["):
            with _at(path):
                return self._tables(msgspec.json.decode("\n".join(line for _, line in lines)), {})
        rules = []
        for number, line in lines:
            with _at(f"{path}, line {number}"):
                rules.append(self._rule(msgspec.json.decode(line), {}))
        return rules

    def _grok_definitions(self, path: Path) -> list[Rule]:
        names = dict.fromkeys(self._grok.read(path, self._files))
        with _at(path):
            return self._tables([{"id": name, "grok": f"%{{{name}}}"} for name in names], {})

    def _document(self, document: dict[str, Any], folder: Path) -> list[Rule]:
        check_keys(document, ["rule", "include", "defaults", "grok_patterns"])
        parts = msgspec.convert(document, _Document)
        check_keys(parts.defaults, _OPTIONS)
        for name in _listed(parts.grok_patterns):
            self._grok.read(folder / name, self._files)
        rules = self._tables(_listed(parts.rule), parts.defaults)
        for table in _listed(parts.include):
            rules += self._include({"path": table} if isinstance(table, str) else table, folder)
        return rules

    def _include(self, table: dict[str, Any], folder: Path) -> list[Rule]:
        check_keys(table, ["path", "format", "except", *_OPTIONS])
        include = msgspec.convert(table, _Include)
        rules = self.load(Path(include.path), include.format, folder)
        if unknown := set(include.left_out) - {rule.id for rule in rules}:
            raise RuleError(f"{include.path} has no rule {min(unknown)!r}")
        given = {key: value for key, value in table.items() if key in _OPTIONS}
        checked = self._rule({"pattern": "."}, given)
        changes = {key: getattr(checked, key) for key in given}
        kept = (rule for rule in rules if rule.id not in include.left_out)
        return [msgspec.structs.replace(rule, **changes) for rule in kept]

    def _tables(self, tables: list[Any], defaults: dict[str, Any]) -> list[Rule]:
        rules = []
        for index, table in enumerate(tables):
            with _at(f"rule {table.get('id', index) if isinstance(table, dict) else index}"):
                rules.append(self._rule(table, defaults))
        return rules

    def _rule(self, table: Any, defaults: dict[str, Any]) -> Rule:
        if not isinstance(table, dict):
            raise RuleError('a rule is a table, such as {"id": "panic", "pattern": "panic:"}')
        check_keys(table, _KEYS)
        table = defaults | {key: value for key, value in table.items() if value is not None}
        if type(table.get("id")) is int:
            table["id"] = str(table["id"])
        if "grok" in table:
            if "pattern" in table:
                raise RuleError("give pattern or grok, not both")
            pattern = self._grok.pattern(msgspec.convert(table.pop("grok"), str))
            table = {"pattern": pattern, "report": "matches"} | table
        for key in table.keys() & {"tags", "inputs", "allow"}:
            table[key] = _listed(table[key])
        for key in table.keys() & _TABLES.keys():
            for inner in _listed(table[key]):
                if isinstance(inner, dict):
                    check_keys(inner, _TABLES[key].__struct_fields__)
        if table.get("pattern") == "":
            raise RuleError("the pattern is empty")
        return msgspec.convert(table, Rule)


class _Document(msgspec.Struct):
    rule: list[Any] | dict[str, Any] = []
    include: list[str | dict[str, Any]] | str | dict[str, Any] = []
    defaults: dict[str, Any] = {}
    grok_patterns: list[str] | str = []


class _Include(msgspec.Struct):
    path: str
    format: str | None = None
    left_out: list[str] = msgspec.field(default_factory=list, name="except")


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _refuse_misread(path: Path, lines: list[tuple[int, str]]) -> None:
    """Read as patterns, a misnamed or padded file would load without a word and match nothing."""
    if len(lines) > 1 and all(re.search(r"(?<!\\)[ \t]$", line) for _, line in lines):
        raise RuleError(f"{path}: every line ends in a space: remove it, or write it as [ ]")
    for number, line in lines:
        if re.fullmatch(r'\s*(\[\[rules?\]\]|\{(".*)?"pattern"\s*:\s*".*\})\s*', line):
            suffix = ".toml" if "[" in line.lstrip()[:1] else ".jsonl"
            raise RuleError(f"{path}, line {number} is not a pattern: name the file *{suffix}")

"""Read the settings: a TOML file, with `FYKE_SECTION__KEY` variables laid over it.

msgspec checks each table. Around that, one walk over the data, guided by the same types, does
what msgspec does not: it suggests a key for an unknown one, gives a variable's text its key's
type, and resolves paths. No message quotes a free-form value, since that may be a password.
"""

import difflib
import os
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, field, inspect

from fyke.core.errors import FykeError
from fyke.settings.http import HttpSettings, LogSettings
from fyke.settings.kafka import KafkaSettings
from fyke.settings.learn import LearnSettings
from fyke.settings.scan import ScanSettings

_VARIABLE = re.compile(r"FYKE_([A-Za-z]+__.+)")
_Location = str | os.PathLike[str]


class SettingsError(FykeError, ValueError):
    """The settings cannot be used."""


class Settings(Struct, forbid_unknown_fields=True, frozen=True):
    """A whole settings file."""

    kafka: KafkaSettings = field(default_factory=KafkaSettings)
    http: HttpSettings = field(default_factory=HttpSettings)
    log: LogSettings = field(default_factory=LogSettings)
    scan: ScanSettings | None = None
    learn: LearnSettings | None = None


class _Variable(NamedTuple):
    """A value from the environment, whose type is not yet known."""

    name: str
    text: str


def load(path: _Location) -> Settings:
    """Return a worker's settings, or raise `SettingsError`."""
    settings = _typed(_read(path), Settings, "", path)
    if settings.scan is None and settings.learn is None:
        raise SettingsError(f"{path}: there is nothing to do: add [scan], [learn] or both")
    return settings


def load_kafka(path: _Location | None = None) -> KafkaSettings:
    """Return the `[kafka]` section alone: of a file, or of the environment if there is none."""
    return _typed(_read(path).get("kafka", {}), KafkaSettings, "kafka", path)


def _read(path: _Location | None) -> dict[str, Any]:
    try:
        data = {} if path is None else tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SettingsError(f"{path}: not valid TOML: {error}") from None
    for name, text in sorted(os.environ.items()):
        if match := _VARIABLE.fullmatch(name):
            _override(data, match[1].split("__"), _Variable(name, text))
    return data


def _override(holder: Any, parts: list[str], variable: _Variable) -> None:
    """Put a variable where its name's parts lead. They spell `-` and `.` in a key as `_`."""
    part, *rest = parts
    key: int | str
    if isinstance(holder, dict):
        spellings = {re.sub(r"\W", "_", key).lower(): key for key in holder}
        key = spellings.get(part.lower(), part.lower())
        holder.setdefault(key, {})
    elif isinstance(holder, list) and part.isdecimal() and int(part) < len(holder):
        key = int(part)
    else:
        raise SettingsError(f"{variable.name}: the settings have no {part.lower()!r} there")
    if rest:
        _override(holder[key], rest, variable)
    else:
        holder[key] = variable


def _typed(data: Any, section: type, where: str, path: _Location | None) -> Any:
    folder = Path(path).absolute().parent if path else Path.cwd()
    try:
        return _value(data, inspect.type_info(section), where, folder)
    except SettingsError as error:
        raise SettingsError(f"{path}: {error}" if path else str(error)) from None


def _value(data: Any, wanted: inspect.Type, where: str, folder: Path) -> Any:
    """Return `data` with its tables as Structs. The table that holds a scalar checks its type."""
    kinds = wanted.types if isinstance(wanted, inspect.UnionType) else (wanted,)
    if isinstance(data, _Variable):
        where, data = f"{where} (from {data.name})", _from_text(data.text, kinds)
    if sections := [kind for kind in kinds if isinstance(kind, inspect.StructType)]:
        if isinstance(data, dict):
            return _section(data, _tagged(data, sections, where), where, folder)
        if all(isinstance(kind, inspect.StructType | inspect.NoneType) for kind in kinds):
            raise SettingsError(f"{where}: expected a table")
    for kind in kinds:
        match kind, data:
            case inspect.DictType(value_type=inner), dict():
                return {k: _value(v, inner, _below(where, k), folder) for k, v in data.items()}
            case inspect.CollectionType(item_type=inner), list():
                return [_value(v, inner, f"{where}[{i}]", folder) for i, v in enumerate(data)]
            case inspect.CustomType(cls=cls), str() if cls is Path:
                return folder / os.path.expanduser(data)
            case inspect.LiteralType(values=values), str() if data not in values:
                if not any(isinstance(other, inspect.StrType) for other in kinds):
                    raise SettingsError(f"{where}: {data!r} is not known; {_hint(data, values)}")
    return data


def _section(data: dict[str, Any], section: inspect.StructType, where: str, folder: Path) -> Any:
    fields = {field.encode_name: field for field in section.fields}
    values = dict(data)
    for key, value in data.items():
        if key in fields:
            values[key] = _value(value, fields[key].type, _below(where, key), folder)
        elif key == section.tag_field:
            values[key] = section.tag
        else:
            source = f" (from {value.name})" if isinstance(value, _Variable) else ""
            raise SettingsError(f"unknown key {_below(where, key)}{source}; {_hint(key, fields)}")
    for key, missing in fields.items():
        if missing.required and key not in data:
            choices = getattr(missing.type, "values", None)
            hint = f"; {_hint('', choices)}" if choices else ""
            raise SettingsError(f"{_below(where, key)} is missing{hint}")
    try:
        return msgspec.convert(values, section.cls)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at `$")
        place = (where + place.rstrip("`")).lstrip(".")
        cause = cause.replace(" | null", "").replace("Expected `", "expected `")
        raise SettingsError(f"{place}: {cause}" if place else cause) from None


def _tagged(
    data: dict[str, Any], sections: list[inspect.StructType], where: str
) -> inspect.StructType:
    """Return the kind of table that `data` says it is, where it can be one of several."""
    if (key := sections[0].tag_field) is None:
        return sections[0]
    tag = data.get(key, "")
    tag = tag.text if isinstance(tag, _Variable) else str(tag)
    by_tag = {section.tag: section for section in sections}
    if tag not in by_tag:
        fault = f": {tag!r} is not known" if tag else " is missing"
        raise SettingsError(f"{_below(where, key)}{fault}; {_hint(tag, by_tag)}")
    return by_tag[tag]


def _from_text(text: str, kinds: Iterable[inspect.Type]) -> Any:
    """Read a variable as a TOML value, unless its key takes only text."""
    textual = inspect.StrType | inspect.LiteralType | inspect.CustomType | inspect.NoneType
    if all(isinstance(kind, textual) for kind in kinds):
        return text
    try:
        boolean = text.strip().lower() in ("true", "false")
        return tomllib.loads(f"value = {text.lower() if boolean else text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def _below(where: str, key: str) -> str:
    key = key if re.fullmatch(r"[\w-]+", key) else f'"{key}"'
    return f"{where}.{key}" if where else key


def _hint(word: str, known: Iterable[object]) -> str:
    names = {str(name).lower(): str(name) for name in known}
    if near := difflib.get_close_matches(word.lower(), names, n=1):
        return f"did you mean {names[near[0]]!r}?"
    return f"choose from {', '.join(names.values())}"

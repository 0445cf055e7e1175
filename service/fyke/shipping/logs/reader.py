"""Tells a file's format from its first bytes, and reads it in pieces of about a megabyte."""

import codecs
import re
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import msgspec
import numpy as np

from fyke.core.keys import KeyTable
from fyke.core.records import NULL, Bytes, Ints, Records, as_array, from_pairs, to_pairs
from fyke.learning.options import Options
from fyke.processors.learn.transcode import from_json
from fyke.shipping.logs import framing
from fyke.shipping.logs.framing import MEANINGS
from fyke.shipping.logs.names import LogError, meaning, refuse_unclear_end
from fyke.shipping.logs.tables import Table

BLOCK_BYTES = 1 << 20
MAX_RECORD_BYTES = 16 << 20
MAX_KEYS = 10_000
_RECORDS = 1 << 15
_JSON = re.compile(rb"\s*(?:(?:#|//|```).*\n\s*)?(\[\s*(?:\{|\]\s*\Z)|\{)")
"""After a comment or a fence it is still JSON, so that the error names that line."""
_OBJECT_A_LINE = re.compile(rb"(?:\{.*\n)?\{[^\r\n]*\}[ \t\r]*(?:\n|\Z)")
"""The first line is a whole object, or it is damaged and the second is."""


class Piece(NamedTuple):
    """Some of a file's records."""

    records: Records
    """The key is a record's `model`, if it has one. The value is a MessagePack map, or anything
    else where the file's was not. The offset is its line, or in MessagePack its number, from 1."""
    episode: Ints
    episode_size: Ints
    """As the states of `Transitions` are given, in the records' data."""
    some: frozenset[str]
    every: frozenset[str]
    """The fields that some of the records have, and those that all have."""


class LogReader:
    """Iterates over a buffered file's pieces. `options` tells how to read a CSV's cells.

    A `live` reader hands on what a pipe has so far. Any other waits for whole blocks, so that its
    pieces depend on the content alone.
    """

    def __init__(self, file: IO[bytes], options: Options | None = None, live: bool = False) -> None:
        self._file, self._live, self._line = file, live, 1
        self._others = KeyTable()
        self._others.add(b"model")
        self._table: Table | None = None
        self._layout = framing.PACKED
        self.format = "msgpack"
        """One of msgpack, json and csv."""
        self._held = self._read()
        if not self._held or self._held[0] >> 4 == 8 or self._held[0] in (0xDE, 0xDF):
            return
        while True:
            is_all = self._final or len(self._held) >= BLOCK_BYTES
            if is_all or (self._held.endswith(b"\n") and self._held.strip()):
                try:
                    self._open_text(options)
                    return
                except LogError:
                    if is_all:
                        raise
            self._held += self._read()

    def _read(self) -> bytes:
        more = self._file.read1(BLOCK_BYTES) if self._live else self._file.read(BLOCK_BYTES)  # type: ignore[attr-defined]
        self._final = len(more) < (1 if self._live else BLOCK_BYTES)
        return more

    def _open_text(self, options: Options | None) -> None:
        self._held = head = self._held.removeprefix(codecs.BOM_UTF8)
        if (opening := _JSON.match(head)) or not head.strip():
            by_line = not opening or _OBJECT_A_LINE.match(head, opening.start(1))
            self.format, self._layout = "json", framing.LINES if by_line else framing.VALUES
            return
        vectors = bool(options and options.dimensions)
        named = bool(options and options.action_names)
        self.format, self._table = "csv", Table(head, vectors, named)
        self._held, self._line = head[self._table.header_bytes :], self._table.header_line + 1

    def where(self, offset: int) -> str:
        """Name the place of a record."""
        return f"{'record' if self.format == 'msgpack' else 'line'} {offset}"

    def __iter__(self) -> Iterator[Piece]:
        data = as_array(self._held)
        while len(data) or not self._final:
            records, used = self._cut(data)
            data = data[used:]
            if len(records.offset):
                yield self._surveyed(records)
            if len(records.offset) < _RECORDS and not self._final:
                if len(data) > MAX_RECORD_BYTES:
                    limit = f"it is damaged, or longer than {MAX_RECORD_BYTES >> 20} MB"
                    raise LogError(f"{self.where(self._line)}: {limit}")
                data = np.concatenate([data, as_array(self._read())])

    def _cut(self, data: Bytes) -> tuple[Records, int]:
        """Return the whole records at the start of `data`, and how many bytes they took."""
        if self._table:
            data, spans, used, self._line = self._table.read(data, self._final, self._line)
        else:
            spans = np.empty((3, _RECORDS), np.int64)
            where = self._final, self._line, spans
            count, used, self._line = framing.frame(data, self._layout, *where)
            spans = spans[:, :count]
        start, size, number = spans
        absent = np.full(len(start), NULL)
        records = Records(data, start, absent, start, size, number, absent)
        return from_json(records) if self.format == "json" else records, used

    def _surveyed(self, records: Records) -> Piece:
        count, done, some, every = len(records.offset), 0, 0, -1
        found, data = np.empty((4, count), np.int64), np.empty(len(records.data) + 20 * count, "u1")
        data[: len(records.data)], names = records.data, data[len(records.data) :]
        while True:
            spans = data, records.value_start, records.value_size
            done, any_has, all_have = framing.survey(
                *spans, self._others.arrays, names, found, done
            )
            some, every = some | any_has, every & all_have
            if done == count:
                break
            if self._needs_respelling(records, done):
                return self._surveyed(self._respelled(records))
        return Piece(
            records._replace(data=data, key_start=found[0], key_size=found[1]),
            found[2],
            found[3],
            _named(some),
            _named(every),
        )

    def _needs_respelling(self, records: Records, index: int) -> bool:
        """Look at a record's new keys, and note those that mean nothing."""
        start = records.value_start[index]
        try:
            keys = _KEYS.decode(records.data[start : start + records.value_size[index]].data)
            refuse_unclear_end(keys)
        except LogError as error:
            raise LogError(f"{self.where(records.offset[index])}: {error}") from None
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            records.value_size[index] = 0
            return False
        for key in keys:
            if not meaning(key):
                self._others.add(key.encode())
        if len(self._others) > MAX_KEYS:
            where = self.where(records.offset[index])
            raise LogError(f"{where}: the records have over {MAX_KEYS:,} different keys")
        return any(meaning(key) not in (None, key) for key in keys)

    def _respelled(self, records: Records) -> Records:
        """Return the records with their keys spelled as on the wire."""
        spellings: dict[str, str] = {}
        values: list[tuple[None, bytes]] = []
        for offset, (_, value) in zip(records.offset, to_pairs(records), strict=True):
            try:
                members: dict[str, Any] = _KEYS.decode(value or b"")
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                values.append((None, b""))
                continue
            for key in members.keys() - spellings.keys():
                spellings[key] = meaning(key) or key
            spelled = {spellings[key]: member for key, member in members.items()}
            if len(spelled) < len(members):
                raise LogError(f"{self.where(offset)}: two keys are spellings of one field")
            values.append((None, msgspec.msgpack.encode(spelled)))
        return from_pairs(values)._replace(offset=records.offset)


_KEYS = msgspec.msgpack.Decoder(dict[str, msgspec.Raw])


def _named(bits: int) -> frozenset[str]:
    return frozenset(name for field, name in enumerate(MEANINGS) if name and bits >> field & 1)

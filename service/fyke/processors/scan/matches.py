"""Events as the records of the matches topic, written by one kernel in either format."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from fyke.core.jit import kernel, routine
from fyke.core.memory import copy, store8, store16be
from fyke.core.records import NULL, Bytes, Ints, Records
from fyke.findings.events import CUT, UNCONFIRMED, Details, Events
from fyke.findings.finder import Finder
from fyke.findings.rule import RuleError
from fyke.processors.base import MAX_RECORD_BYTES
from fyke.processors.scan.spelling import (
    NO_RECORDS,
    Filler,
    Literals,
    Spelling,
    end_map,
    in_pieces,
    literals,
    put_int,
    put_literal,
    put_text,
    text_room,
)

_END, _OFFSET, _TIMESTAMP, _START, _TEXT, _CAPTURES, _LINE, _CUT, _UNCONFIRMED = range(9)
_ENDS, _MATCHES, _LINES = range(3)
_NUMBERS_ROOM = 128
_LARGEST = MAX_RECORD_BYTES - 32_000
"""Captures that would take a record past this are nil, and the event says that it was cut."""

MAX_KEY_BYTES = 16_384
MAX_LABEL_BYTES = 16_384

NO_CLOSES = np.zeros(0, np.int64)
NO_EVENTS = Events(NO_CLOSES, NO_CLOSES, NO_CLOSES)
NO_DETAILS = Details._make([*[NO_EVENTS.end] * (len(Details._fields) - 1), NO_RECORDS.data])


class _Shapes(NamedTuple):
    """For each rule, its literals: the fields before the stream, then each capture's name."""

    literals: Literals
    first: Ints
    """Each rule's first literal, and one more for the end."""
    fields: Ints
    report: Ints


class Origin(NamedTuple):
    """The literals that rules share. An empty one leaves its field out."""

    words: Literals
    fields: int


@routine(forceinline=False)
def _put_finding(
    out: Bytes, at: int, details: Details, i: int, shapes: _Shapes, rule: int, words: Literals,
    fitting: int, is_json: bool,
) -> int:  # fmt: skip
    at = put_int(out, put_literal(out, at, words, _START), details.start[i], is_json)
    at = put_literal(out, at, words, _TEXT)
    at = put_text(out, at, details.text, details.text_start[i], details.text_size[i], is_json)
    if shapes.report[rule] == _LINES:
        return put_int(out, put_literal(out, at, words, _LINE), details.line[i], is_json)
    at = put_literal(out, at, words, _CAPTURES)
    name, row = shapes.first[rule] + 1, details.capture_first[i]
    count = shapes.first[rule + 1] - name if row >= 0 else 0
    if is_json:
        at = store8(out, at, ord("{"))
    elif count < 16:
        at = store8(out, at, 0x80 | count)
    else:
        at = store16be(out, store8(out, at, 0xDE), count)
    for k in range(count):
        at = put_literal(out, at, shapes.literals, name + k)
        start, size = details.capture_start[row + k], details.capture_size[row + k]
        size = size if k < fitting else NULL
        at = put_text(out, at, details.text, start, size, is_json)
    return store8(out, at, ord("}")) if is_json else at


@kernel
def _write(
    records: Records, span: Ints, rules: Ints, end: Ints, details: Details, shapes: _Shapes,
    origin: Origin, is_json: bool, first: int, out: Records,
) -> int:  # fmt: skip
    data, words, bounds = out.data, origin.words, shapes.literals.bounds
    at, keys = 0, len(data)
    for n in range(len(out.offset)):
        i = first + n
        source, rule = span[i], rules[i]
        key, key_size = records.key_start[source], records.key_size[source]
        head, stop = shapes.first[rule], shapes.first[rule + 1]
        flags = details.flags[i] if len(details.flags) else 0
        shows_text = shapes.report[rule] != _ENDS and len(details.start) and details.start[i] >= 0

        room = key_size + text_room(key_size, is_json) + bounds[stop] - bounds[head]
        fitting = 0
        if shows_text:
            room += text_room(details.text_size[i], is_json)
            row, count = details.capture_first[i], stop - head - 1
            while row >= 0 and fitting < count:
                more = text_room(details.capture_size[row + fitting], is_json)
                if room + more > _LARGEST:
                    flags |= CUT
                    break
                room, fitting = room + more, fitting + 1
            room += 4 * (count - fitting)
        if at + room + len(words.text) + _NUMBERS_ROOM > keys:
            return n

        if key_size > 0:
            keys -= key_size
            copy(data, keys, records.data, key, key_size)
        out.key_start[n], out.key_size[n] = keys, key_size
        start, fields = at, shapes.fields[rule] + origin.fields
        at = put_literal(data, at + 1, shapes.literals, head)
        at = put_text(data, at, records.data, key, key_size, is_json)
        at = put_int(data, put_literal(data, at, words, _END), end[i], is_json)
        if origin.fields:
            at = put_literal(data, at, words, _OFFSET)
            at = put_int(data, at, records.offset[source], is_json)
        if origin.fields > 1:
            at = put_literal(data, at, words, _TIMESTAMP)
            at = put_int(data, at, records.timestamp[source], is_json)
        if shows_text:
            at = _put_finding(data, at, details, i, shapes, rule, words, fitting, is_json)
            fields += 3
        if flags & CUT:
            at, fields = put_literal(data, at, words, _CUT), fields + 1
        if flags & UNCONFIRMED:
            at, fields = put_literal(data, at, words, _UNCONFIRMED), fields + 1
        at = end_map(data, start, at, fields, is_json)
        out.value_start[n], out.value_size[n] = start, at - start
        if is_json:
            at = store8(data, at, ord("\n"))
    return len(out.offset)


def keys_of(records: Records, which: Ints) -> list[bytes | None]:
    """Return the keys of a few records, cut at the limit."""
    view, starts, sizes = records.data.data, records.key_start[which], records.key_size[which]
    return [
        None if size == NULL else view[start : start + min(size, MAX_KEY_BYTES)].tobytes()
        for start, size in zip(starts.tolist(), sizes.tolist(), strict=True)
    ]


def stream_name(key: bytes | None) -> str | None:
    """Return a key as text."""
    return None if key is None else key.decode(errors="replace")


class MatchWriter:
    """Writes the events of one list of rules."""

    def __init__(self, finder: Finder, format: str) -> None:
        self._spell = spell = Spelling(format)
        parts, first, fields = [], [0], []
        for rule, id, names in zip(finder.rules, finder.names, finder.capture_names, strict=True):
            passed = {"severity": rule.severity, "tags": rule.tags or None}
            passed = {name: value for name, value in passed.items() if value is not None}
            head = spell.name("rule", first=True) + spell.value(id)
            parts.append(head + spell.fields(passed) + spell.name("stream"))
            if rule.report == "matches":
                parts += [spell.name(name, first=k == 0) for k, name in enumerate(names)]
            if sum(map(len, parts[first[-1] :])) > MAX_LABEL_BYTES:
                raise RuleError(
                    f"rule {id[:80]!r}: its id, severity, tags and captures' names"
                    f" take over {MAX_LABEL_BYTES} bytes"
                )
            first.append(len(parts))
            fields.append(3 + len(passed))
        report = [("ends", "matches", "lines").index(rule.report) for rule in finder.rules]
        columns = (np.array(column, np.int64) for column in (first, fields, report))
        self._shapes = _Shapes(literals(parts), *columns)

    def from_kafka(self, topic: str, partition: int) -> Origin:
        """Events name the topic, partition, offset and timestamp of their record."""
        place = self._spell.fields({"topic": topic, "partition": partition})
        return self._origin(place + self._spell.name("offset"), 4)

    def from_file(self, numbered: bool) -> Origin:
        """Events name no more than the number of their record."""
        return self._origin(self._spell.name("record"), int(numbered))

    def _origin(self, before_offset: bytes, fields: int) -> Origin:
        name = self._spell.name
        later = map(name, ["timestamp", "start", "text", "captures", "line"])
        flags = (self._spell.fields({flag: True}) for flag in ("cut", "unconfirmed"))
        return Origin(literals([name("end"), before_offset, *later, *flags]), fields)

    def write(self, records: Records, events: Events, origin: Origin) -> Iterator[Records]:
        """Yield a record for each event, keyed as the record that decided it."""
        count, details = len(events.end), events.details or NO_DETAILS
        guess = 160 + len(details.text) // max(count, 1)
        return in_pieces(count, guess, self._filler(records, events, origin))

    def warm_up(self) -> None:
        """Load the kernel."""
        self._filler(NO_RECORDS, NO_EVENTS, self.from_file(False))(0, NO_RECORDS)

    def _filler(self, records: Records, events: Events, origin: Origin) -> Filler:
        details = events.details or NO_DETAILS
        given = (records, *events[:3], details, self._shapes, origin, self._spell.is_json)
        return partial(_write, *given)

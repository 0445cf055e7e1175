"""Rules as signals: a match of a rule with `emit` becomes an event for a learner's steps.

Each signal is compiled to a short list of operations. They gather literals and captures in a
scratch buffer, and then write that as the record's key, a string or a number. Where a stream is
the episode, its close is a signal too, so that the next stream of that name starts a new episode.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from fyke.core.jit import kernel, routine
from fyke.core.json import QUOTE_GROWTH, read_number
from fyke.core.memory import copy, load8, store8
from fyke.core.packing import write_float
from fyke.core.records import NULL, Bytes, Ints, Records, as_array, select
from fyke.findings.events import CUT, UNCONFIRMED, Details, Events
from fyke.findings.finder import Finder
from fyke.findings.rule import PLACEHOLDER, Rule, RuleError, Signal
from fyke.processors.scan.clock import iso_to_seconds
from fyke.processors.scan.matches import NO_DETAILS, NO_EVENTS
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
)

MAX_FIELD_BYTES = 1024

_NAME, _CONSTANT, _LITERAL, _CAPTURE, _STREAM, _KEY, _TEXT, _NUMBER, _TIME, _LINE = range(10)
_SECRET, _TOO_LONG, _NOT_A_NUMBER, _UNSURE, _CUT = range(1, 6)
_PROBLEMS = {
    _SECRET: "a capture overlaps a secret",
    _TOO_LONG: f"a field is longer than {MAX_FIELD_BYTES} bytes",
    _NOT_A_NUMBER: "the reward or the time is not a number",
    _UNSURE: "the match could not be confirmed",
    _CUT: "the match is longer than the history",
}


class _Program(NamedTuple):
    literals: Literals
    operation: Ints
    argument: Ints
    first: Ints
    """Each signal's first operation, and one more for the end."""
    room: int


class Dropped(NamedTuple):
    """A match that gave no event."""

    span: int
    reason: str


@routine(forceinline=False)
def _put_number(out: Bytes, at: int, text: Bytes, size: int, is_json: bool) -> int:
    """Write the number that a text spells, or return -1."""
    start = int(size > 0 and load8(text, 0) == ord("+"))
    value, _, _, stop = read_number(text, start, size)
    if stop != size or not np.isfinite(value):
        return -1
    if not is_json:
        return write_float(out, at, value)
    if load8(text, start) == ord("-"):
        at, start = store8(out, at, ord("-")), start + 1
    while start + 1 < size and load8(text, start) == 48 and 48 <= load8(text, start + 1) <= 57:
        start += 1
    return copy(out, at, text, start, size - start)


@kernel
def _write(
    records: Records, rows: Ints, details: Details, program: _Program, unnamed: Bytes,
    numbered: bool, is_json: bool, scratch: Bytes, problems: Ints, first: int, out: Records,
) -> int:  # fmt: skip
    """`rows` holds each step's record, its signal, and its event or -1."""
    data, at, keys = out.data, 0, len(out.data)
    for n in range(len(out.offset)):
        if at + program.room > keys:
            return n
        source, signal, i = rows[0, first + n], rows[1, first + n], rows[2, first + n]
        row, flags = -1, 0
        if 0 <= i < len(details.flags):
            row, flags = details.capture_first[i], details.flags[i]
        problem = _UNSURE if flags & UNCONFIRMED else 0
        start = field = at
        used = fields = 0
        absent = False
        for step in range(program.first[signal], program.first[signal + 1]):
            operation, argument = program.operation[step], program.argument[step]
            if operation == _NAME:
                field, used, absent, fields = at, 0, False, fields + 1
                at = put_literal(data, at, program.literals, argument)
            elif operation == _CONSTANT:
                at = put_literal(data, at, program.literals, argument)
            elif operation == _LINE:
                at = put_int(
                    data, at, records.offset[source] if numbered else details.line[i], is_json
                )
            elif operation <= _STREAM:
                text, begin, size = unnamed, 0, len(unnamed)
                if operation == _LITERAL:
                    text, begin = program.literals.text, program.literals.bounds[argument]
                    size = program.literals.bounds[argument + 1] - begin
                elif operation == _CAPTURE and (row < 0 or flags & CUT):
                    size, problem = NULL, problem or _CUT
                elif operation == _CAPTURE:
                    text, begin = details.text, details.capture_start[row + argument]
                    size = details.capture_size[row + argument]
                    problem = _SECRET if details.capture_secret[row + argument] else problem
                elif records.key_size[source] != NULL:
                    text, begin = records.data, records.key_start[source]
                    size = records.key_size[source]
                if size == NULL:
                    absent = True
                elif used + size > MAX_FIELD_BYTES:
                    problem = _TOO_LONG
                else:
                    used = copy(scratch, used, text, begin, size)
            elif operation == _KEY:
                keys, at = keys - used, at + 1
                out.key_start[n], out.key_size[n] = keys, used
                copy(data, keys, scratch, 0, used)
            elif absent and fields > 1:
                at, fields = field, fields - 1
            elif operation == _TEXT:
                at = put_text(data, at, scratch, 0, NULL if absent else used, is_json)
            else:
                used = iso_to_seconds(scratch, used) if operation == _TIME else used
                after = _put_number(data, at, scratch, used, is_json)
                problem = _NOT_A_NUMBER if after < 0 and not problem else problem
                at = max(at, after)
        at = end_map(data, start, at, fields, is_json)
        out.value_start[n], out.value_size[n] = start, at - start
        out.timestamp[n], problems[first + n] = records.timestamp[source], problem
        at = start if problem else store8(data, at, ord("\n"))
    return len(out.offset)


class SignalWriter:
    """Writes the steps of one list of rules. On files, events name their model and their line."""

    def __init__(self, finder: Finder, format: str, on_files: bool) -> None:
        self._spell, self._on_files = Spelling(format), on_files
        self._parts: list[bytes] = []
        self._steps: list[tuple[int, int]] = []
        first, room = [0], 0
        signals = (rule.emit for rule in finder.rules if rule.emit and rule.emit.episode is None)
        models = dict.fromkeys(s.model for s in signals if not PLACEHOLDER.search(s.model))
        endings = [Rule("", emit=Signal(model, truncated=True)) for model in models]
        self._endings = len(finder.rules) + np.arange(len(endings))
        captures = [*finder.capture_names, *[()] * len(endings)]
        for rule, names in zip([*finder.rules, *endings], captures, strict=True):
            before = len(self._parts)
            if rule.emit:
                self._compile(rule, rule.emit, names)
            first.append(len(self._steps))
            room = max(room, sum(map(len, self._parts[before:])))
        room += len(Signal.__struct_fields__) * (MAX_FIELD_BYTES * QUOTE_GROWTH + 32)
        operation, argument = np.array(self._steps, np.int64).reshape(-1, 2).T.copy()
        self._program = _Program(literals(self._parts), operation, argument, np.array(first), room)
        self._emits = np.diff(first) > 0
        self._ids = finder.names

    def _add(self, operation: int, literal: bytes) -> None:
        self._steps.append((operation, len(self._parts)))
        self._parts.append(literal)

    def _gather(self, rule: Rule, template: str, names: Sequence[str], finish: int) -> None:
        for k, part in enumerate(PLACEHOLDER.split(template)):
            if k % 2 == 0:
                self._add(_LITERAL, part.encode())
            elif part in names:
                self._steps.append((_CAPTURE, names.index(part)))
            else:
                raise RuleError(f"rule {rule.id!r}: emit uses {{{part}}}, which is no capture")
        self._steps.append((finish, 0))

    def _compile(self, rule: Rule, signal: Signal, names: Sequence[str]) -> None:
        self._gather(rule, signal.model, names, _KEY)
        fields = [name for name in Signal.__struct_fields__ if name != "model"]
        for name in fields + ["model"] * self._on_files:
            value = getattr(signal, name)
            timed = name == "time" and self._on_files
            if (value is None or value is False) and name != "episode" and not timed:
                continue
            self._add(_NAME, self._spell.name(name, first=name == "episode"))
            if value is None:
                self._steps += [(_LINE, 0)] if timed else [(_STREAM, 0), (_TEXT, 0)]
            elif isinstance(value, str):
                finish = {"reward": _NUMBER, "time": _TIME}.get(name, _TEXT)
                self._gather(rule, value, names, finish)
            else:
                self._add(_CONSTANT, self._spell.value(value))

    def write(
        self, records: Records, events: Events, closes: Ints, unnamed: bytes, numbered: bool = False
    ) -> Iterator[Records | Dropped]:
        """Yield the steps of events and of closed streams, keyed by model.

        `unnamed` is the episode of records that have no key.
        """
        chosen = np.flatnonzero(self._emits[events.rule])
        rows = np.array([events.span[chosen], events.rule[chosen], chosen])
        if len(closes) and len(self._endings):
            endings = np.array(np.meshgrid(closes, self._endings, -1)).reshape(3, -1)
            rows = np.hstack([rows, endings])
            rows = np.take(rows, np.argsort(rows[0], kind="stable"), axis=1)
        problems, done = np.zeros(rows.shape[1], np.int64), 0
        fill = self._filler(records, events, rows, problems, unnamed, numbered)
        for steps in in_pieces(len(problems), 96, fill, self._program.room):
            found = problems[done : done + len(steps.offset)]
            yield select(steps, found == 0)
            for n in np.flatnonzero(found).tolist():
                span, rule, event = rows[:, done + n].tolist()
                if event >= 0:
                    why = _PROBLEMS[found[n]]
                    yield Dropped(span, f"rule {self._ids[rule]!r} emits nothing: {why}")
            done += len(found)

    def warm_up(self) -> None:
        """Load the kernel."""
        rows = np.zeros((3, 0), np.int64)
        self._filler(NO_RECORDS, NO_EVENTS, rows, rows[0], b"", False)(0, NO_RECORDS)

    def _filler(
        self, records: Records, events: Events, rows: Ints, problems: Ints, unnamed: bytes,
        numbered: bool,
    ) -> Filler:  # fmt: skip
        found = (records, rows, events.details or NO_DETAILS)
        how = (self._program, as_array(unnamed), numbered, self._spell.is_json)
        return partial(_write, *found, *how, np.empty(MAX_FIELD_BYTES + 32, np.uint8), problems)

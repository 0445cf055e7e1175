"""Findings as grep prints them, written by a kernel, with nothing that a terminal would act on.

Control characters are spelled as `fyke.core.terminal.harmless` spells them, and so are the bytes
that are not UTF-8.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fyke.core.jit import kernel, routine
from fyke.core.memory import copy, load8, load64, store8
from fyke.core.records import Bytes, Ints, as_array
from fyke.core.terminal import harmless
from fyke.core.text import HIGH_BITS, character_size, write_decimal
from fyke.findings.events import CUT, UNCONFIRMED, Details
from fyke.findings.finder import Finder
from fyke.findings.rule import Rule
from fyke.processors.base import PIECE_BYTES
from fyke.processors.scan.files import Found
from fyke.processors.scan.spelling import Literals, literals, put_literal

_BEFORE_NUMBER, _AFTER_NUMBER, _ON, _OFF, _CUT, _UNCONFIRMED, _RULES = range(7)
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)
_ONES = 0x0101010101010101
_GROWTH = 16
"""The most that one byte of text becomes: its escape, and a change of colour."""


class Style(NamedTuple):
    """What stands on each printed line."""

    color: bool
    names: bool
    numbers: bool
    rules: bool
    only_matching: bool


@routine
def _is_plain(word: int) -> bool:
    """Tell whether eight bytes are all printable ASCII."""
    bits = np.uint64(word)
    return not np.int64(bits - np.uint64(32 * _ONES) | bits + np.uint64(_ONES) | bits) & HIGH_BITS


@routine(forceinline=False)
def _put_harmless(out: Bytes, to: int, text: Bytes, at: int, end: int) -> int:
    while at < end:
        start = at
        while at + 8 <= end and _is_plain(load64(text, at)):
            at += 8
        while at < end and (32 <= load8(text, at) < 127 or load8(text, at) == 9):
            at += 1
        to = copy(out, to, text, start, at - start)
        if at == end:
            break
        size, code = character_size(text, at, end), load8(text, at)
        if size > 1:
            code &= 0x7F >> size
            for i in range(at + 1, at + size):
                code = code << 6 | load8(text, i) & 0x3F
        if size <= 1 or code < 0xA0 or 0x202A <= code <= 0x202E or 0x2066 <= code <= 0x2069:
            to = store8(out, store8(out, to, ord("\\")), ord("x") if code < 256 else ord("u"))
            for shift in range(4 if code < 256 else 12, -1, -4):
                to = store8(out, to, _HEX[code >> shift & 15])
        else:
            to = copy(out, to, text, at, size)
        at += max(size, 1)
    return to


@kernel
def _print(
    chosen: Ints, rules: Ints, numbers: Ints, details: Details, lit: Bytes, name: Bytes,
    words: Literals, out: Bytes,
) -> tuple[int, int]:  # fmt: skip
    """Write lines while they fit, and return how many and their size. `lit` marks the matches."""
    to = 0
    for n in range(len(chosen)):
        i = chosen[n]
        at, end = details.text_start[i], details.text_start[i] + max(details.text_size[i], 0)
        if to + len(name) + len(words.text) + _GROWTH * (end - at + 2) > len(out):
            return n, to
        to = copy(out, to, name, 0, len(name))
        if len(numbers):
            to = write_decimal(out, put_literal(out, to, words, _BEFORE_NUMBER), numbers[i])
            to = put_literal(out, to, words, _AFTER_NUMBER)
        to = put_literal(out, to, words, _RULES + rules[i])
        while at < end:
            stop, on = end, len(lit) > 0 and lit[at] > 0
            if len(lit):
                stop = at
                while stop < end and lit[stop] == lit[at]:
                    stop += 1
            to = put_literal(out, to, words, _ON) if on else to
            to = _put_harmless(out, to, details.text, at, stop)
            to, at = put_literal(out, to, words, _OFF) if on else to, stop
        if details.flags[i] & CUT:
            to = put_literal(out, to, words, _CUT)
        if details.flags[i] & UNCONFIRMED:
            to = put_literal(out, to, words, _UNCONFIRMED)
        to = store8(out, to, ord("\n"))
    return len(chosen), to


class Printer:
    """Prints the events of rules that report lines, or matches for `only_matching`."""

    def __init__(self, rules: Sequence[Rule], utf8: bool, style: Style, by_lines: bool) -> None:
        self._rules, self._utf8, self._style, self._by_lines = rules, utf8, style, by_lines
        self._highlighter: Finder | None = None
        self._colon = self._paint(":", "36")
        before, after = self._paint("\0", "32").split(b"\0")
        notes = (self._paint(f" [{note}]", "33") for note in ("cut", "unconfirmed"))
        ids = (self._paint(harmless(str(rule.id)), "33") + self._colon for rule in rules)
        words = [before, after + self._colon, *self._paint("\0", "1;31").split(b"\0"), *notes]
        self._words = literals([*words, *(label * style.rules for label in ids)])
        self._last = -1
        self.prefix = self.name = b""

    def start_file(self, name: str) -> None:
        """Say which file the next events are in."""
        shown = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
        self.name = self._paint(harmless("(standard input)" if name == "-" else shown), "35")
        self.prefix = self.name + self._colon if self._style.names else b""
        self._last = -1

    def new_lines(self, found: Found) -> Ints:
        """Return the events that are the first on their line."""
        events, details = found.events, found.events.details
        assert details is not None
        lines = (found.records.offset[events.span] << 24) + details.line
        chosen = np.flatnonzero(np.diff(lines, prepend=self._last))
        self._last = lines[-1]
        return chosen

    def lines(self, found: Found) -> Iterator[Bytes]:
        """Yield the text to print."""
        events, details, style = found.events, found.events.details, self._style
        assert details is not None
        each = style.rules or style.only_matching
        chosen = np.arange(len(events.end)) if each else self.new_lines(found)
        numbers = found.records.offset[events.span] if self._by_lines else details.line
        numbers, lit = numbers if style.numbers else numbers[:0], self._matched(details, chosen)
        given = (events.rule, numbers, details, lit, as_array(self.prefix), self._words)
        line = len(self.prefix) + len(self._words.text) + 64
        room = _GROWTH * (int(details.text_size.max()) + 3) + line
        room += min(
            int(details.text_size.sum()) + len(chosen) * (len(self.prefix) + 64), PIECE_BYTES
        )
        out = np.empty(room, np.uint8)
        while len(chosen):
            count, size = _print(chosen, *given, out)
            chosen = chosen[count:]
            yield out[:size]

    def _matched(self, details: Details, chosen: Ints) -> Bytes:
        """Mark the bytes to colour. Lines do not say where they match, so look again."""
        if not self._style.color or self._style.only_matching:
            return np.ones(len(details.text) * self._style.color, np.uint8)
        if self._highlighter is None:
            plain = [Rule(r.pattern, report="matches", errors=r.errors) for r in self._rules]
            self._highlighter = Finder(plain, utf8=self._utf8)
        starts, edges = details.text_start[chosen], np.zeros(len(details.text) + 1, np.int64)
        for events in self._highlighter.scan_spans(details.text, starts, details.text_size[chosen]):
            if events.details:
                np.add.at(edges, starts[events.span] + events.details.start, 1)
                np.add.at(edges, starts[events.span] + events.end, -1)
        return (np.cumsum(edges) > 0).view(np.uint8)

    def _paint(self, text: str, color: str) -> bytes:
        return (f"\x1b[{color}m{text}\x1b[m" if self._style.color else text).encode()

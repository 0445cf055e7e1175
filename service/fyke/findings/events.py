"""What a finder reports: columns for the main path, and one object a finding for people."""

from typing import NamedTuple

from msgspec import Struct

from fyke.core.records import Bytes, Ints

CUT = 1
"""A flag: the finding is longer than the history, and its text is only a part."""
UNCONFIRMED = 2
"""A flag: the line could hold a match, and telling for sure would pass a limit."""


class Details(NamedTuple):
    """The second pass's columns. Those up to `capture_first` have a row for each event."""

    start: Ints
    """-1 for an event that is only an end, and then `text_size` is `NULL`."""
    line: Ints
    """The number, from 1, of the line in which the event starts. 0 for only an end."""
    flags: Ints
    text_start: Ints
    text_size: Ints
    capture_first: Ints
    """The row of the event's first capture, or -1. It has one for each of its rule's names."""
    capture_start: Ints
    capture_size: Ints
    """`NULL` for a group that took no part in the match."""
    capture_secret: Ints
    """1 where a capture overlaps a secret."""
    text: Bytes
    """The buffer of texts and captures. Each byte of a secret is already `*`."""


class Events(NamedTuple):
    """Events in the order of the spans that decided them, and then by end and rule."""

    span: Ints
    rule: Ints
    end: Ints
    details: Details | None = None
    """None from a finder whose rules need no second pass."""


class Finding(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True):
    """One event. Offsets count bytes; in text, a byte that is not UTF-8 reads as U+FFFD."""

    rule: str
    end: int
    start: int | None = None
    text: str | None = None
    captures: dict[str, str | None] | None = None
    line: int | None = None
    cut: bool = False
    unconfirmed: bool = False
    severity: str | int | None = None
    tags: tuple[str, ...] = ()

"""The tree of a pattern: immutable, hashable nodes, with every flag already applied.

Case folding and the dot have become sets of characters, and a group that captures nothing has
left no node. The tree keeps what ends do not need but a finding's text does: captures, greed and
the order of alternatives.
"""

import enum

import msgspec

from fyke.core.errors import FykeError
from fyke.matching.syntax import charsets

_SHOWN = 60  # characters of a long pattern on each side of the caret


class PatternError(FykeError, ValueError):
    """A pattern cannot be compiled. `position` is the index of the character at fault."""

    def __init__(
        self, cause: str, pattern: str = "", position: int = 0, rule: object = None
    ) -> None:
        super().__init__(cause, pattern, position, rule)
        self.cause, self.pattern, self.position, self.rule = cause, pattern, position, rule

    def __str__(self) -> str:
        head = self.cause if self.rule is None else f"rule {self.rule}: {self.cause}"
        if not self.pattern:
            return head
        start, stop = max(self.position - _SHOWN, 0), self.position + _SHOWN
        before = "..." * (start > 0) + _visible(self.pattern[start : self.position])
        after = _visible(self.pattern[self.position : stop]) + "..." * (stop < len(self.pattern))
        return f"{head}\n  {before}{after}\n  {' ' * _columns(before)}^"


def _visible(text: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _columns(text: str) -> int:
    import unicodedata

    wide = sum(unicodedata.east_asian_width(char) in "WF" for char in text)
    return len(text) + wide - sum(unicodedata.combining(char) > 0 for char in text)


class Node(msgspec.Struct, frozen=True, cache_hash=True):
    """Any part of a pattern."""


class Chars(Node, frozen=True):
    """One character out of sorted, disjoint, inclusive ranges of code points, or of bytes."""

    ranges: charsets.Ranges


class Concat(Node, frozen=True):
    """The items, one after another."""

    items: tuple[Node, ...]


class Alternate(Node, frozen=True):
    """Any of the items. An earlier one is preferred."""

    items: tuple[Node, ...]


class Repeat(Node, frozen=True):
    """The body, from `least` to `most` times. `most` is None where there is no limit."""

    body: Node
    least: int
    most: int | None
    greedy: bool = True


class Group(Node, frozen=True):
    """A capture. Groups count from 1, in the order in which they open."""

    body: Node
    index: int
    name: str | None = None


class Anchor(enum.IntEnum):
    """A place between two characters. A line ends at LF, CR or CRLF, and words are ASCII."""

    TEXT_START = 0
    TEXT_END = 1
    LINE_START = 2
    LINE_END = 3
    WORD_BOUNDARY = 4
    NOT_WORD_BOUNDARY = 5


class Assert(Node, frozen=True):
    """No text, at such a place."""

    anchor: Anchor


class Look(Node, frozen=True):
    """Lookaround. The automaton runs it where the body is a `single_character`."""

    body: Node
    behind: bool
    negated: bool


class Atomic(Node, frozen=True):
    """The body's preferred match alone. A possessive repeat is an atomic greedy one."""

    body: Node


class Backreference(Node, frozen=True):
    """The text that group `index` captured, in any case if `fold`."""

    index: int
    fold: bool = False


class Conditional(Node, frozen=True):
    """`yes` if group `index` has captured, else `no`."""

    index: int
    yes: Node
    no: Node


EMPTY = Concat(())


def single_character(node: Node) -> Chars | None:
    """Return the set that `node` stands for, if it is one character and captures nothing."""
    if isinstance(node, Chars):
        return node
    if isinstance(node, Alternate) and all(isinstance(item, Chars) for item in node.items):
        sets = (item.ranges for item in node.items if isinstance(item, Chars))
        return Chars(charsets.union(*sets))
    return None

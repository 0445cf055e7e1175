"""Pattern text to a tree. `parse` is the way in; `tree` describes what comes out."""

from fyke.matching.syntax.charsets import INVALID, Ranges
from fyke.matching.syntax.parser import MAX_COUNT, MAX_DEPTH, parse
from fyke.matching.syntax.tree import (
    EMPTY,
    Alternate,
    Anchor,
    Assert,
    Atomic,
    Backreference,
    Chars,
    Concat,
    Conditional,
    Group,
    Look,
    Node,
    PatternError,
    Repeat,
    single_character,
)

__all__ = [
    "EMPTY",
    "INVALID",
    "MAX_COUNT",
    "MAX_DEPTH",
    "Alternate",
    "Anchor",
    "Assert",
    "Atomic",
    "Backreference",
    "Chars",
    "Concat",
    "Conditional",
    "Group",
    "Look",
    "Node",
    "PatternError",
    "Ranges",
    "Repeat",
    "parse",
    "single_character",
]

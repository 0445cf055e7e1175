"""The parts of a pattern that stand for one character: letters, escapes and bracketed classes.

Each is read from its own text alone, so the thousands of rules that spell `[0-9a-f]` share one
reading and one node.
"""

import functools
import re

from fyke.matching.syntax import charsets
from fyke.matching.syntax.charsets import Ranges
from fyke.matching.syntax.tree import Chars, PatternError

ESCAPE = r"\\(?:[xpP]\{[^}]{0,64}\}|x[0-9A-Fa-f]{0,2}|[pP].|[0-7]{1,3}|.)"
_POSIX = r"\[:\^?[A-Za-z]{1,16}:\]"
CLASS = rf"\[\^?+\]?+(?:[^\]\\\[]++|\\.|{_POSIX}|\[)*+\]"
_MEMBER = re.compile(f"{_POSIX}|{ESCAPE}|.", re.S)
_CONTROLS = {"a": 7, "f": 12, "n": 10, "r": 13, "t": 9, "v": 11}
_HEX = re.compile(r"\\x(?:([0-9A-Fa-f]{2})|\{([0-9A-Fa-f]+)\})")


@functools.lru_cache(maxsize=1 << 14)
def atom(text: str, fold: bool, utf8: bool) -> Chars:
    """Read one letter, escape or class. An error's position counts from the start of `text`."""
    if text[0] == "[" and len(text) > 1:
        return Chars(_bracketed(text, fold, utf8))
    member = _member(text, 0, fold, utf8)
    return Chars(_range(member, member, fold, utf8) if isinstance(member, int) else member)


@functools.cache
def dot(line_ends: bool, utf8: bool) -> Chars:
    """Return what `.` matches."""
    return Chars(charsets.negate(() if line_ends else charsets.LINE_ENDS, utf8))


def _range(low: int, high: int, fold: bool, utf8: bool) -> Ranges:
    return charsets.fold(((low, high),), utf8) if fold else ((low, high),)


def _bracketed(text: str, fold: bool, utf8: bool) -> Ranges:
    negated = text[1] == "^"
    members = list(_MEMBER.finditer(text, 1 + negated, len(text) - 1))
    sets, index = [], 0
    while index < len(members):
        start = members[index].start()
        low = high = _member(members[index][0], start, fold, utf8)
        index += 1
        if not isinstance(low, int):
            sets.append(low)
            continue
        if index + 1 < len(members) and members[index][0] == "-":
            high = _member(members[index + 1][0], members[index + 1].start(), fold, utf8)
            index += 2
        if not isinstance(high, int):
            raise PatternError("a range must end at one character", position=start)
        if high < low:
            raise PatternError("this range runs backwards", position=start)
        sets.append(_range(low, high, fold, utf8))
    joined = charsets.union(*set(sets))
    return charsets.negate(joined, utf8) if negated else joined


def _member(text: str, at: int, fold: bool, utf8: bool) -> int | Ranges:
    """Return a character's code, or a named set with folding and negation done."""
    if len(text) > 1 and (text[0] == "[" or text[1] in "dswDSWpP"):
        named = _named(text, fold, utf8)
        if named is None:
            raise PatternError(f"unknown class {text}", position=at)
        return named
    code = ord(text) if len(text) == 1 else _escaped(text, at)
    if not utf8 and code > 0xFF:
        raise PatternError("with utf8=False a character is one byte, up to \\xff", position=at)
    if code >= charsets.INVALID:
        raise PatternError("the last character of Unicode is \\x{10ffff}", position=at)
    return code


@functools.lru_cache(maxsize=1 << 10)
def _named(text: str, fold: bool, utf8: bool) -> Ranges | None:
    unicode = text[1] in "pP"
    name = text[1] if len(text) == 2 else text[2:].strip("{}:]")
    negated = text[1].isupper() != name.startswith("^")
    name = name.removeprefix("^")
    if unicode:
        ranges = charsets.unicode_property(name)
    else:
        ranges = charsets.POSIX.get(name) if text[0] == "[" else charsets.PERL[name.lower()]
    if ranges is None:
        return None
    if not utf8:
        ranges = charsets.clip(ranges, 0, 0xFF)
    if fold:
        ranges = charsets.fold(ranges, unicode and utf8)
    return charsets.negate(ranges, utf8) if negated else ranges


def _escaped(text: str, at: int) -> int:
    letter = text[1]
    if letter in _CONTROLS:
        return _CONTROLS[letter]
    if letter == "0" or (letter in "1234567" and len(text) > 2):
        return int(text[1:], 8)
    if letter == "x":
        if digits := _HEX.fullmatch(text):
            return int(digits[1] or digits[2], 16)
        raise PatternError("\\x takes two hex digits, or any number in braces", position=at)
    if letter.isascii() and not letter.isalnum():
        return ord(letter)
    raise PatternError(f"unknown escape {text}", position=at)

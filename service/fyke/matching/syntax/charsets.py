"""Sets of characters as sorted, disjoint, inclusive ranges, and the sets that have names."""

import functools
from bisect import bisect_left, bisect_right
from itertools import chain

Ranges = tuple[tuple[int, int], ...]

INVALID = 0x110000
"""The character that stands for any byte that is not valid UTF-8. Negated sets hold it."""


def union(*sets: Ranges) -> Ranges:
    """Join sets, whose ranges may overlap and come in any order."""
    joined: list[tuple[int, int]] = []
    for low, high in sorted(chain(*sets)):
        if joined and low <= joined[-1][1] + 1:
            joined[-1] = (joined[-1][0], max(high, joined[-1][1]))
        else:
            joined.append((low, high))
    return tuple(joined)


def negate(ranges: Ranges, utf8: bool) -> Ranges:
    """Return every other character."""
    lows = [0, *(high + 1 for _, high in ranges)]
    highs = [*(low - 1 for low, _ in ranges), INVALID if utf8 else 0xFF]
    return tuple((low, high) for low, high in zip(lows, highs, strict=True) if low <= high)


def clip(ranges: Ranges, low: int, high: int) -> Ranges:
    """Return the part of a set from `low` to `high`."""
    return tuple((max(a, low), min(b, high)) for a, b in ranges if a <= high and b >= low)


def fold(ranges: Ranges, unicode: bool) -> Ranges:
    """Add each character's other cases: by Unicode's simple folding, or within ASCII."""
    if unicode and ranges and ranges[-1][1] > 0x7F:
        cased, others = _cases()
        found = [
            others[char]
            for low, high in ranges
            for char in cased[bisect_left(cased, low) : bisect_right(cased, high)]
            if others[char][0][0] < low or others[char][-1][0] > high
        ]
        return union(ranges, *found)
    letters = clip(ranges, 0x41, 0x5A) + clip(ranges, 0x61, 0x7A)
    ranges = union(ranges, tuple((low ^ 0x20, high ^ 0x20) for low, high in letters))
    if unicode:
        for letter, sign in ((ord("k"), 0x212A), (ord("s"), 0x17F)):  # kelvin, and the long s
            if clip(ranges, letter, letter):
                ranges = union(ranges, ((sign, sign),))
    return ranges


@functools.cache
def _cases() -> tuple[list[int], dict[int, Ranges]]:
    """Return the characters that have other cases, in order, and all the cases of each."""
    orbits: dict[str, list[int]] = {}
    for char in map(chr, range(0x20000)):  # the planes above have no cased letters
        if (folded := char.casefold()) != char:
            if len(folded) > 1:
                folded = char.lower()
            if len(folded) == 1 and folded != char:
                orbits.setdefault(folded, [ord(folded)]).append(ord(char))
    others = {c: tuple((o, o) for o in sorted(orbit)) for orbit in orbits.values() for c in orbit}
    return sorted(others), others


@functools.cache
def unicode_property(name: str) -> Ranges | None:
    """Return a general category or a script, or None if there is none of that name."""
    if name == "Any":
        return ((0, INVALID),)
    if not (name.isascii() and name.replace("_", "").isalpha()):
        return None
    import numpy as np
    import regex  # the standard library knows no scripts

    for kind in ("gc", "sc"):
        try:
            runs = regex.compile(rf"\p{{{kind}={name}}}+")
        except regex.error:
            continue
        every = np.arange(INVALID, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
        return tuple((run.start(), run.end() - 1) for run in runs.finditer(every))
    return None


def _spelled(ends: str) -> Ranges:
    return tuple(zip(map(ord, ends[::2]), map(ord, ends[1::2]), strict=True))


POSIX = {
    name: _spelled(ends)
    for name, ends in {
        "alnum": "09AZaz",
        "alpha": "AZaz",
        "ascii": "\x00\x7f",
        "blank": "\t\t  ",
        "cntrl": "\x00\x1f\x7f\x7f",
        "digit": "09",
        "graph": "!~",
        "lower": "az",
        "print": " ~",
        "punct": "!/:@[`{~",
        "space": "\t\r  ",
        "upper": "AZ",
        "word": "09AZ__az",
        "xdigit": "09AFaf",
    }.items()
}
PERL = {"d": POSIX["digit"], "s": POSIX["space"], "w": POSIX["word"]}
LINE_ENDS = _spelled("\n\n\r\r")

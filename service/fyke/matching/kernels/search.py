"""The search for required literals, which lets an idle automaton jump to near the next one.

A hit is any position inside a literal, and a false one only costs time. Bit 5 of every byte is
ignored, which folds ASCII case. A few literals are found by the nibbles of three bytes, at 32
positions at once (as in Hyperscan's Teddy), and confirmed by a hash of up to eight. Thousands are
found by that hash alone, taken only as often as it must be to fall inside the shortest of them.
"""

from fyke.core.jit import routine
from fyke.core.memory import load8, load64, trailing_zeros
from fyke.core.records import Bytes
from fyke.matching.kernels.layout import NIBBLES, Filter, Scanner
from fyke.matching.kernels.vectors import match_nibbles, prefetch

FOLD = 0x2020202020202020
GRAM_FACTOR = 0x4B33A62ED433D4A3
GRAM_SHIFT = 44
"""A gram's place in `seen` is `gram * GRAM_FACTOR >> GRAM_SHIFT`, within the table's length."""

_MARGIN = 40  # this near to the buffer's end nothing is loaded, and every position is a hit
_AHEAD = 2048


@routine
def _seen(search: Filter, word: int) -> int:
    place = ((word | FOLD) & search.gram_mask) * GRAM_FACTOR >> GRAM_SHIFT
    return search.seen[place & len(search.seen) - 1] | word & search.wide_mask


@routine
def _by_nibbles(search: Filter, text: Bytes, at: int, stop: int) -> int:
    nibbles, wide_mask = search.nibbles, search.wide_mask
    while at < stop:
        prefetch(text, at + _AHEAD)
        flags = match_nibbles(text, at, nibbles, wide_mask)
        while flags:
            candidate = at + trailing_zeros(flags)
            search.candidates += 1
            if _seen(search, load64(text, candidate)):
                return candidate
            flags &= flags - 1
        at += 32
    return at


@routine
def _by_grams(search: Filter, text: Bytes, at: int, stop: int) -> int:
    stride = search.stride
    while at < stop:
        prefetch(text, at + _AHEAD)
        if (
            _seen(search, load64(text, at))
            | _seen(search, load64(text, at + stride))
            | _seen(search, load64(text, at + 2 * stride))
            | _seen(search, load64(text, at + 3 * stride))
        ):
            while not _seen(search, load64(text, at)):
                at += stride
            return at
        at += 4 * stride
    return at


@routine
def next_hit(scanner: Scanner, search: Filter, at: int, stop: int) -> int:
    """Return the first hit from `at`, or a position from `stop` on.

    One search runs on over the pieces that follow, where they lie close together.
    """
    if search.searched_from <= at <= search.found and (search.found >= stop or search.sure):
        return search.found
    text = scanner.text
    limit = min(max(stop, scanner.text_stop), len(text) - _MARGIN)
    if search.kind == NIBBLES:
        found = _by_nibbles(search, text, at, limit)
    else:
        found = _by_grams(search, text, at, limit)
    search.searched_from, search.found, search.sure = at, found, found < limit
    return found


@routine
def earliest_start(scanner: Scanner, search: Filter, floor: int, hit: int, stop: int) -> int:
    """Return a position, from `floor` on, before which no match that reaches `hit` can start."""
    text, at, lowest = scanner.text, hit, max(floor, hit - search.reach)
    while at > lowest and search.leading[load8(text, at - 1)]:
        at -= 1
    while floor < at < stop and load8(text, at) & 0xC0 == 0x80:
        at -= 1
    return at

"""The search for required literals, which lets an idle automaton jump to near the next one.

A hit is any position inside a literal, and a false one only costs time. Bit 5 of every byte is
ignored, which folds ASCII case. One literal is found by two of its bytes, at 64 positions at once,
and a few by the nibbles of three (as in Hyperscan's Teddy); a hash of up to eight bytes confirms
them. Thousands are found by that hash alone, taken only as often as it must be to fall inside the
shortest of them.

Long rules with no literal are found by reading a window as long as their shortest match backwards,
after Navarro and Raffinot: a byte that no match holds moves the window to just beyond it.
"""

from fyke.core.jit import routine
from fyke.core.memory import load8, load64, trailing_zeros
from fyke.core.records import Bytes
from fyke.matching.kernels.layout import GRAMS, PROBES, WINDOWS, Filter, Scanner
from fyke.matching.kernels.vectors import beyond_ascii, match_byte, match_nibbles, prefetch

FOLD = 0x2020202020202020
GRAM_FACTOR = 0x4B33A62ED433D4A3
GRAM_SHIFT = 44
"""A gram's place in `seen` is `gram * GRAM_FACTOR >> GRAM_SHIFT`, within the table's length."""

_MARGIN = 128  # this near to the buffer's end nothing is loaded, and every position is a hit
_AHEAD = 4096


@routine
def _seen(search: Filter, word: int) -> int:
    place = ((word | FOLD) & search.gram_mask) * GRAM_FACTOR >> GRAM_SHIFT
    return search.seen[place & len(search.seen) - 1] | word & search.wide_mask


@routine
def _by_vectors(search: Filter, text: Bytes, at: int, stop: int) -> int:
    probes, one, wide = search.probes, search.kind == PROBES, search.wide_mask != 0
    first, first_byte, second, second_byte = probes[0], probes[1], probes[2], probes[3]
    while at < stop:
        prefetch(text, at + _AHEAD)
        if one:
            flags = match_byte(text, at + first, first_byte) & match_byte(
                text, at + second, second_byte
            )
        else:
            flags = (
                match_nibbles(text, at, probes, 0) | match_nibbles(text, at + 32, probes, 0) << 32
            )
        if wide:
            flags |= beyond_ascii(text, at)
        while flags:
            candidate = at + trailing_zeros(flags)
            search.candidates += 1
            if _seen(search, load64(text, candidate)):
                return candidate
            flags &= flags - 1
        at += 64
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
def _by_windows(search: Filter, text: Bytes, at: int, stop: int) -> int:
    leading, length, known = search.leading, search.reach, at
    while at < stop:
        back = at + length
        while back > known and leading[load8(text, back - 1)]:
            back -= 1
        if back == known:
            break
        search.candidates += 1
        at, known = back, at + length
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
    if search.kind == GRAMS:
        found = _by_grams(search, text, at, limit)
    elif search.kind == WINDOWS:
        found = _by_windows(search, text, at, limit)
    else:
        found = _by_vectors(search, text, at, limit)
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

"""UTF-8 in which each invalid byte is a character of its own, and what a stream keeps of it."""

from fyke.core.jit import routine
from fyke.core.memory import load8
from fyke.core.records import Bytes
from fyke.matching.kernels.layout import INVALID


@routine(forceinline=False)
def decode(packed: int, available: int) -> tuple[int, int]:
    """Return the character that some bytes start with, and its size: 0 if it is unfinished.

    The first byte is the lowest of `packed`.
    """
    lead = packed & 0xFF
    if lead < 0x80:
        return lead, 1
    if not 0xC2 <= lead <= 0xF4:
        return INVALID, 1
    size = 2 + (lead >= 0xE0) + (lead >= 0xF0)
    low = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
    high = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
    char, index = lead & 0x7F >> size, 1
    while index < size:
        if index == available:
            return INVALID, 0
        byte = packed >> 8 * index & 0xFF
        if not low <= byte <= high:
            return INVALID, 1
        char, low, high, index = char << 6 | byte & 0x3F, 0x80, 0xBF, index + 1
    return char, size


@routine
def pack(text: Bytes, at: int, size: int) -> int:
    """Return a few bytes as `decode` takes them."""
    packed = 0
    while size > 0:
        size -= 1
        packed = packed << 8 | load8(text, at + size)
    return packed


@routine
def char_at(text: Bytes, at: int, stop: int) -> tuple[int, int]:
    """Like `decode`, for the text from `at` to `stop`."""
    available = min(stop - at, 4)
    return decode(pack(text, at, available), available)


@routine
def char_before(text: Bytes, start: int, at: int, utf8: int) -> int:
    """Return the character that ends at `at`, which must lie beyond `start`."""
    last = load8(text, at - 1)
    if last < 0x80 or not utf8:
        return last
    back = 2
    while back <= 4 and at - back >= start:
        char, size = char_at(text, at - back, at)
        if size == back:
            return char
        back += 1
    return INVALID


@routine
def unfinished(text: Bytes, start: int, stop: int) -> int:
    """Return how many bytes before `stop` begin a character that more bytes could finish."""
    back = 1
    while back <= 3 and stop - back >= start and load8(text, stop - back) >= 0x80:
        if char_at(text, stop - back, stop)[1] == 0:
            return back
        back += 1
    return 0


@routine
def pack_look(previous: int, held: int, held_count: int, paused: int) -> int:
    """Pack a stream's last character, its unfinished one, and whether a pause was reported."""
    return previous + 1 | held << 24 | held_count << 48 | paused << 50


@routine
def unpack_look(look: int) -> tuple[int, int, int, int]:
    """Undo `pack_look`."""
    return (look & 0xFFFFFF) - 1, look >> 24 & 0xFFFFFF, look >> 48 & 3, look >> 50

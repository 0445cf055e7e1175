"""UTF-8 and decimal numbers, for kernels."""

from fyke.core.jit import routine
from fyke.core.memory import load8, load64, store8
from fyke.core.records import Bytes

HIGH_BITS = -0x7F7F7F7F7F7F7F80
"""The top bit of each byte of a word."""


@routine(forceinline=False)
def character_size(data: Bytes, at: int, end: int) -> int:
    """Return the size of the well-formed UTF-8 character at `at`, or 0 if there is none."""
    lead = load8(data, at)
    if lead < 0x80:
        return 1
    size = 2 if lead < 0xE0 else 3 if lead < 0xF0 else 4
    if not 0xC2 <= lead <= 0xF4 or at + size > end:
        return 0
    # The second byte rules out overlong forms, surrogates and all above U+10FFFF.
    low = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
    high = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
    for i in range(1, size):
        if not low <= load8(data, at + i) <= high:
            return 0
        low, high = 0x80, 0xBF
    return size


@routine(forceinline=False)
def is_utf8(data: Bytes, start: int, size: int) -> bool:
    """Tell whether a span is well-formed UTF-8."""
    at, end = start, start + size
    while at < end:
        if at + 8 <= end and not load64(data, at) & HIGH_BITS:
            at += 8
        elif load8(data, at) < 0x80:
            at += 1
        else:
            step = character_size(data, at, end)
            if step == 0:
                return False
            at += step
    return True


@routine(forceinline=False)
def write_character(out: Bytes, at: int, code: int) -> int:
    """Write a code point as UTF-8, and return the position after it."""
    if code < 0x80:
        return store8(out, at, code)
    rest = 1 if code < 0x800 else 2 if code < 0x10000 else 3
    at = store8(out, at, 0xFF80 >> rest | code >> 6 * rest)
    for shift in range(6 * rest - 6, -1, -6):
        at = store8(out, at, 0x80 | code >> shift & 0x3F)
    return at


@routine(forceinline=False)
def write_decimal(out: Bytes, at: int, value: int) -> int:
    """Write an integer in up to 20 bytes, and return the position after it."""
    if value < 0:
        at = store8(out, at, ord("-"))
    if value == -(1 << 63):  # which has no positive twin
        at, value = store8(out, at, ord("9")), 223372036854775808
    value = abs(value)
    end, rest = at + 1, value
    while rest >= 10:
        end, rest = end + 1, rest // 10
    for place in range(end - 1, at - 1, -1):
        store8(out, place, ord("0") + value % 10)
        value //= 10
    return end

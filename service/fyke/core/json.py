"""JSON for kernels: step over values, find a field, read and write strings, read numbers.

Readers take a position and the record's `end`, and return a position of -1 for what is malformed
or cut. Values that are only stepped over are checked for balance, not for grammar.
"""

import numba
import numpy as np

from fyke.core.jit import routine
from fyke.core.memory import copy, equal, load8, load64, stack_bytes, store8, trailing_zeros
from fyke.core.records import Bytes
from fyke.core.text import HIGH_BITS, character_size, write_character, write_decimal

MALFORMED = -1
ABSENT = -2
QUOTE_GROWTH = 6
"""`write_string` needs this many bytes for each byte of text, and two more."""

_QUOTE, _BACKSLASH = ord('"'), ord("\\")
_ONES = 0x0101010101010101
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)
_ESCAPED = np.zeros(256, np.uint8)
_ESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_LETTER = np.zeros(256, np.uint8)
_LETTER[list(b'"\\\b\f\n\r\t')] = list(b'"\\bfnrt')
_POWERS = np.array([float(f"1e{power}") for power in range(23)])
_strtod = numba.types.ExternalFunction("strtod", numba.float64(numba.uintp, numba.intp))


@routine
def skip_space(data: Bytes, at: int, end: int) -> int:
    """Return the first position from `at` that is not white space, or `end`."""
    while at < end and load8(data, at) <= 32:
        at += 1
    return at


@routine
def _next_special(data: Bytes, at: int, end: int) -> int:
    """Return the position of the next quote or backslash, or `end`."""
    while at + 8 <= end:
        word = load64(data, at)
        quotes, slashes = word ^ _QUOTE * _ONES, word ^ _BACKSLASH * _ONES
        zero = (np.uint64(quotes) - np.uint64(_ONES)) & np.uint64(~quotes)
        zero |= (np.uint64(slashes) - np.uint64(_ONES)) & np.uint64(~slashes)
        found = np.int64(zero) & HIGH_BITS
        if found:
            return at + (trailing_zeros(found) >> 3)
        at += 8
    while at < end and load8(data, at) != _QUOTE and load8(data, at) != _BACKSLASH:
        at += 1
    return at


@routine(forceinline=False)
def skip_string(data: Bytes, at: int, end: int) -> int:
    """Return the position after the string whose opening quote is at `at`."""
    at = _next_special(data, at + 1, end)
    while at < end:
        if load8(data, at) == _QUOTE:
            return at + 1
        at = _next_special(data, at + 2, end)
    return MALFORMED


@routine(forceinline=False)
def skip_value(data: Bytes, at: int, end: int) -> int:
    """Return the position after the value that starts at `at`, however deep."""
    start, depth = at, 0
    while 0 <= at < end:
        byte = load8(data, at)
        closes = byte | 32 == ord("}")
        if depth == 0 and (closes or byte == ord(",") or byte <= 32):
            break
        at = skip_string(data, at, end) if byte == _QUOTE else at + 1
        depth += (byte | 32 == ord("{")) - closes
        if depth == 0 and (closes or byte == _QUOTE):
            break
    return at if depth == 0 and at > start else MALFORMED


@routine(forceinline=False)
def next_member(data: Bytes, at: int, end: int) -> tuple[int, int, int]:
    """Step to an object's next member, from its opening brace or from the end of a value.

    Return the start and size of the name as it is spelled, and the position of the value. That
    position is ABSENT when the object ends, and then the start is just past its closing brace.
    """
    at = skip_space(data, at, end) if at >= 0 else end
    if at >= end:
        return 0, 0, MALFORMED
    lead = load8(data, at)
    if lead == ord("}"):
        return at + 1, 0, ABSENT
    name = skip_space(data, at + 1, end)
    if name >= end or (lead != ord("{") and lead != ord(",")):
        return 0, 0, MALFORMED
    if lead == ord("{") and load8(data, name) == ord("}"):
        return name + 1, 0, ABSENT
    after = skip_string(data, name, end) if load8(data, name) == _QUOTE else MALFORMED
    at = skip_space(data, after, end) if after >= 0 else end
    if at >= end or load8(data, at) != ord(":"):
        return 0, 0, MALFORMED
    at = skip_space(data, at + 1, end)
    return name + 1, after - name - 2, at if at < end else MALFORMED


@routine(forceinline=False)
def find_field(data: Bytes, at: int, end: int, name: Bytes) -> int:
    """Return where the first member called `name` has its value, in the object at `at`."""
    at = skip_space(data, at, end)
    if at >= end or load8(data, at) != ord("{"):
        return MALFORMED
    while True:
        start, size, at = next_member(data, at, end)
        if at < 0 or spells(data, start, size, name):
            return at
        at = skip_value(data, at, end)


@routine(forceinline=False)
def spells(data: Bytes, start: int, size: int, name: Bytes) -> bool:
    """Tell whether the inside of a string, escapes and all, is the UTF-8 text `name`."""
    at, end, done = start, start + size, 0
    if _next_special(data, at, end) == end:
        return size == len(name) and equal(data, start, name, 0, size)
    while at < end and done < len(name):
        code, step = load8(name, done), 1
        if load8(data, at) == _BACKSLASH:
            found, at = _read_escape(data, at, end)
            step = character_size(name, done, len(name))
            code &= 0xFF >> step
            for i in range(1, step):
                code = code << 6 | load8(name, done + i) & 0x3F
        else:
            found, at = load8(data, at), at + 1
        if at < 0 or found != code:
            return False
        done += step
    return at == end and done == len(name)


@routine(forceinline=False)
def _read_unit(data: Bytes, at: int, end: int) -> int:
    r"""Return the value of a `\uXXXX` at `at`, or -1."""
    if at + 6 > end or load8(data, at) != _BACKSLASH or load8(data, at + 1) != ord("u"):
        return -1
    unit = 0
    for i in range(at + 2, at + 6):
        byte = load8(data, i)
        if ord("0") <= byte <= ord("9"):
            unit = unit << 4 | byte - ord("0")
        elif ord("a") <= byte | 32 <= ord("f"):
            unit = unit << 4 | (byte | 32) - ord("a") + 10
        else:
            return -1
    return unit


@routine(forceinline=False)
def _read_escape(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """Return the code point of the escape at `at` and the position after it."""
    if at + 1 < end and _ESCAPED[load8(data, at + 1)]:
        return load8(_ESCAPED, load8(data, at + 1)), at + 2
    unit = _read_unit(data, at, end)
    if unit < 0:
        return 0, MALFORMED
    if unit >> 11 != 0xD800 >> 11:
        return unit, at + 6
    low = _read_unit(data, at + 6, end)
    if unit < 0xDC00 and low >> 10 == 0xDC00 >> 10:
        return 0x10000 + ((unit & 0x3FF) << 10 | low & 0x3FF), at + 12
    return 0xFFFD, at + 6


@routine(forceinline=False)
def read_string(data: Bytes, at: int, end: int, out: Bytes, to: int) -> tuple[int, int]:
    """Unescape the string whose opening quote is at `at` into `out`; it never grows.

    Return the positions after it in `data` and in `out`. A lone surrogate becomes U+FFFD.
    """
    at += 1
    while at >= 0:
        stop = _next_special(data, at, end)
        if stop >= end:
            break
        to = copy(out, to, data, at, stop - at)
        if load8(data, stop) == _QUOTE:
            return stop + 1, to
        code, at = _read_escape(data, stop, end)
        to = write_character(out, to, code)
    return MALFORMED, to


@routine(forceinline=False)
def write_string(out: Bytes, to: int, data: Bytes, start: int, size: int) -> int:
    """Write a span in quotes. An invalid byte becomes U+FFFD, and every control is escaped."""
    at, end = start, start + size
    to = store8(out, to, _QUOTE)
    while at < end:
        code = load8(data, at)
        if 32 <= code < 0x7F and not _LETTER[code]:
            at, to = at + 1, store8(out, to, code)
            continue
        step = character_size(data, at, end)
        if step == 2 and code == 0xC2 and load8(data, at + 1) < 0xA0:
            code = load8(data, at + 1)
        if step == 0:
            to = write_character(out, to, 0xFFFD)
        elif _LETTER[code]:
            to = store8(out, store8(out, to, _BACKSLASH), _LETTER[code])
        elif code < 0xA0:
            to = store8(out, store8(out, to, _BACKSLASH), ord("u"))
            for shift in range(12, -1, -4):
                to = store8(out, to, _HEX[code >> shift & 15])
        else:
            to = copy(out, to, data, at, step)
        at += max(step, 1)
    return store8(out, to, _QUOTE)


@routine
def _nearest_float(digits: int, power: int) -> float:
    if digits < 1 << 53 and abs(power) < len(_POWERS):  # both are exact, so this rounds once
        return digits * _POWERS[power] if power >= 0 else digits / _POWERS[-power]
    # Spelled with no point, since the C library takes that from the locale.
    spelled = stack_bytes(48)
    at = store8(spelled, write_decimal(spelled, 0, digits), ord("e"))
    store8(spelled, write_decimal(spelled, at, power), 0)
    return _strtod(spelled.ctypes.data, 0)


@routine(forceinline=False)
def read_number(data: Bytes, at: int, end: int) -> tuple[float, int, bool, int]:
    """Return a number as a float, as an integer, whether it is that integer, and its end.

    The float is the nearest one to the first 18 digits. `1.0` and `1e3` count as integers.
    """
    negative = at < end and load8(data, at) == ord("-")
    at += negative
    start, point, digits, power, exact = at, -1, 0, 0, True
    while at < end:
        digit = load8(data, at) - ord("0")
        if digit == ord(".") - ord("0") and point < 0 and at > start:
            point = at
        elif not 0 <= digit <= 9:
            break
        elif power <= 0 and digits <= (0x7FFFFFFFFFFFFFFF - digit) // 10:
            digits, power = digits * 10 + digit, power - (point >= 0)
        else:
            power, exact = power + (point < 0), exact and digit == 0
        at += 1
    if at == start or at == point + 1:
        return 0.0, 0, False, MALFORMED
    if at < end and load8(data, at) | 32 == ord("e"):
        sign = load8(data, at + 1) if at + 1 < end else 0
        start = at = at + 1 + (sign == ord("-") or sign == ord("+"))
        exponent = 0
        while at < end and ord("0") <= load8(data, at) <= ord("9"):
            exponent, at = min(exponent * 10 + load8(data, at) - ord("0"), 1 << 40), at + 1
        if at == start:
            return 0.0, 0, False, MALFORMED
        power += -exponent if sign == ord("-") else exponent
    power = power if digits else 0
    while power < 0 and digits % 10 == 0:
        digits, power = digits // 10, power + 1
    value = _nearest_float(digits, power)
    while power > 0 and digits <= 0x7FFFFFFFFFFFFFFF // 10:
        digits, power = digits * 10, power - 1
    return -value if negative else value, -digits if negative else digits, exact and power == 0, at

"""Time in logs: the dates that lines carry, and how far a partition's timestamps have come."""

import numpy as np

from fyke.core.jit import routine
from fyke.core.memory import copy, load8, store8
from fyke.core.records import Bytes, Ints
from fyke.core.text import write_decimal

_SAMPLE = 255


class LogClock:
    """The median timestamp of the latest records, which a few wild ones cannot move."""

    def __init__(self) -> None:
        self._latest = np.zeros(_SAMPLE, np.int64)

    def note(self, timestamps: Ints) -> None:
        """Take the timestamps of the next records."""
        self._latest = np.concatenate([self._latest, timestamps[-_SAMPLE:]])[-_SAMPLE:]

    def time(self) -> int:
        """Return the time that the log has reached, or 0 while there are too few records."""
        return int(np.partition(self._latest, _SAMPLE // 2)[_SAMPLE // 2])


@routine(forceinline=False)
def _digits(text: Bytes, at: int, count: int, most: int) -> int:
    """Return the number in `count` digits, or a large negative one if they are no such number."""
    value = 0
    for i in range(at, at + count):
        digit = load8(text, i) - ord("0")
        value = value * 10 + digit if 0 <= digit <= 9 else -(1 << 20)
    return value if 0 <= value <= most else -(1 << 40)


@routine(forceinline=False)
def iso_to_seconds(text: Bytes, size: int) -> int:
    """Rewrite an ISO 8601 time as seconds since 1970, and return the size of the text.

    A time with no zone is UTC. Any other text stays as it is. `text` has room for 8 bytes more.
    """
    if size < 19 or load8(text, 4) != ord("-") or load8(text, 13) != ord(":"):
        return size
    year, month, day = _digits(text, 0, 4, 9999), _digits(text, 5, 2, 12), _digits(text, 8, 2, 31)
    seconds = _digits(text, 11, 2, 23) * 3600 + _digits(text, 14, 2, 59) * 60
    seconds += _digits(text, 17, 2, 60)
    zone = 19
    if size > 20 and load8(text, 19) | 2 == ord("."):  # a point or a comma
        zone = 20
        while zone < size and _digits(text, zone, 1, 9) >= 0:
            zone += 1
    valid = seconds >= 0 and month > 0 and day > 0 and year >= 1970
    rest, sign = size - zone, load8(text, zone)
    if (rest == 3 or rest == 5 or rest == 6) and (sign == ord("+") or sign == ord("-")):
        shift = _digits(text, zone + 1, 2, 23) * 3600
        shift += _digits(text, size - 2, 2, 59) * 60 if rest > 3 else 0
        valid, seconds = valid and shift >= 0, seconds + (-shift if sign == ord("+") else shift)
    elif rest > 1 or (rest == 1 and sign | 32 != ord("z")):
        valid = False
    if not valid:
        return size
    # With years that start in March, the leap day comes last and the months follow one formula.
    year, month = year - (month < 3), (month + 9) % 12
    days = year * 365 + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 + day
    at = write_decimal(text, 0, (days - 719469) * 86400 + seconds)
    return copy(text, store8(text, at, ord(".")), text, 20, zone - 20) if zone > 20 else at

"""Lengths of time as people write them in settings: `500ms`, `90s`, `1h30m`, `7d`."""

import re

_UNITS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}
_PART = r"([0-9]{1,9}(?:\.[0-9]{1,9})?) *(ms|s|m|h|d|w) *"


def milliseconds(text: str) -> int:
    """Return the length of a duration, or raise `ValueError`."""
    spelled = text.strip().lower()
    if not re.fullmatch(f"(?:{_PART}){{1,6}}", spelled):
        raise ValueError(
            f"{text!r} is not a duration: write a number and one of {', '.join(_UNITS)}, as in '7d'"
        )
    total = round(sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, spelled)))
    if total < 1:
        raise ValueError(f"the duration {text!r} must be at least 1ms")
    return total

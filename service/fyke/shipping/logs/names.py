"""The names of fields as people write them: `Next State`, `next-state` and `nextState` are one."""

import re
from collections.abc import Collection

from fyke.core.errors import FykeError
from fyke.shipping.logs.framing import MEANINGS

_BY_LETTERS = {name.replace("_", ""): name for name in MEANINGS if name}
_UNCLEAR_ENDS = {"done", "dones", "isdone", "terminal", "isterminal", "terminate", "terminals"}


class LogError(FykeError, ValueError):
    """A file of transitions or steps cannot be read."""


def _letters(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).lower()


def meaning(name: str) -> str | None:
    """Return the field that a key or a column's title stands for, if any."""
    return _BY_LETTERS.get(_letters(name))


def refuse_unclear_end(names: Collection[str]) -> None:
    """Passing over a `done` field would silently give values that are far too high."""
    if "terminated" not in map(meaning, names):
        for name in names:
            if _letters(name) in _UNCLEAR_ENDS:
                raise LogError(
                    f"rename {name!r} to terminated if it means that no reward can follow, or give "
                    "both terminated and truncated if it also marks episodes that were cut short"
                )

"""The fields of transitions and steps: how kernels recognise them, and what can be wrong with one.

A problem is one small integer, a fault plus eight times the field, so that a kernel can leave it in
a column and Python can put it into words for the few records that have one.
"""

import numpy as np

from fyke.core.jit import routine
from fyke.core.memory import bits_float, load16, load32, load64
from fyke.core.packing import FLOAT, INT
from fyke.core.records import Bytes

NAMES = (
    *("", "state", "action", "reward", "next_state", "terminated", "truncated", "id"),
    *("next_action", "probability", "mask", "next_mask", "episode", "time"),
)
OTHER, STATE, ACTION, REWARD, NEXT_STATE, TERMINATED, TRUNCATED, ID = range(8)
NEXT_ACTION, PROBABILITY, MASK, NEXT_MASK, EPISODE, TIME = range(8, len(NAMES))

NOT_A_MAP, MISSING, WRONG, UNKNOWN_NAME, TOO_LONG = range(1, 6)
MAX_STEP_BYTES = 16_000

_ACTION = "an action's index or name"
_MASK = "a list of the allowed actions, or of one boolean for each action"
_LABEL = "an integer or a string"
_EXPECTED = {
    STATE: _LABEL,
    NEXT_STATE: _LABEL,
    ID: _LABEL,
    EPISODE: _LABEL,
    ACTION: _ACTION,
    NEXT_ACTION: _ACTION,
    REWARD: "a finite number",
    PROBABILITY: "a number",
    TIME: "a finite number of seconds",
    TERMINATED: "true or false",
    TRUNCATED: "true or false",
    MASK: _MASK,
    NEXT_MASK: _MASK,
}


def explain(problem: int, spelling: str = "msgpack", dimensions: int = 0) -> tuple[str, str]:
    """Return a problem's kind, fit for a metric's label, and its reason.

    `spelling` is the format that the record was read in, and `dimensions` the length of a state
    that is a vector.
    """
    field, fault = divmod(int(problem), 8)
    name = NAMES[field]
    if fault == NOT_A_MAP:
        whole = "a JSON object" if spelling == "json" else "a MessagePack map with string keys"
        return "malformed", f"the value is not {whole} (the format is set to {spelling})"
    if fault == TOO_LONG:
        return "limit", f"a step has at most {MAX_STEP_BYTES:,} bytes"
    kind = name.removeprefix("next_")
    kind = kind if kind in ("state", "action", "reward", "mask") else "malformed"
    if fault == MISSING:
        return kind, f"the field {name} is missing"
    if fault == UNKNOWN_NAME:
        return kind, f"{name} names an unknown action"
    vector = dimensions and field in (STATE, NEXT_STATE)
    return (
        kind,
        f"{name} must be {f'a list of {dimensions} numbers' if vector else _EXPECTED[field]}",
    )


def _tables() -> tuple[np.ndarray, np.ndarray]:
    """Return the field by a hash of its name, and each field's size and two overlapping words."""
    slots, words = np.zeros(64, np.int64), np.zeros((len(NAMES), 3), np.int64)
    for field, name in enumerate(map(str.encode, NAMES[1:]), 1):
        width = 8 if len(name) >= 8 else 4 if len(name) >= 4 else 2
        slot = (name[0] + name[1] + 7 * len(name)) & 63
        assert slots[slot] == OTHER, "two fields share a slot"
        slots[slot] = field
        ends = name[:width], name[-width:]
        words[field] = len(name), *(int.from_bytes(part, "little") for part in ends)
    return slots, words.ravel()


_SLOTS, _WORDS = _tables()


@routine
def field_of(data: Bytes, at: int, size: int) -> int:
    """Return the field that a span names, or OTHER."""
    if size >= 8:
        first, last = load64(data, at), load64(data, at + size - 8)
    elif size >= 4:
        first, last = load32(data, at), load32(data, at + size - 4)
    elif size == 2:
        first = last = load16(data, at)
    else:
        return OTHER
    field = _SLOTS[np.uint64(((first & 255) + (first >> 8 & 255) + 7 * size) & 63)]
    size ^= _WORDS[np.uint64(3 * field)]
    first ^= _WORDS[np.uint64(3 * field + 1)]
    last ^= _WORDS[np.uint64(3 * field + 2)]
    return OTHER if size | first | last else field


@routine
def as_integer(kind: int, number: int) -> tuple[int, int]:
    """Turn a FLOAT item that is a whole number into that INT, and leave any other as it is."""
    if kind == FLOAT:
        value = bits_float(number)
        if abs(value) < 2.0**63 and value == np.floor(value):
            return INT, int(value)
    return kind, number

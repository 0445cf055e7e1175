"""The quick first pass over transitions, for the shapes that nearly all producers write.

It knows a key by comparing one word, and reads a small integer without branching on its width,
since real states have every width in no order. Anything else, wrong or merely rare, it leaves to
`decode`, so it gives no reasons and decides nothing. It is timed by the transitions of
tests/bench/service.py.
"""

import numpy as np

from fyke.core.jit import kernel, routine
from fyke.core.keys import Keys, find
from fyke.core.memory import bits_float, load8, load32, load64, load64be
from fyke.core.records import Bytes, Floats, Ints
from fyke.learning.transitions import ABSENT, INTEGER, TERMINATED, TRUNCATED

# The rows of the columns of integers. Each label's size follows it.
STATE, NEXT_STATE, ID, ACTION, NEXT_ACTION, ROWS = 0, 2, 4, 6, 7, 8
UNREAD = 255

_REACH = 32
"""How far past a key's start a field may be read before its end is checked."""
_FAR = 1 << 40
"""A position that no record reaches."""


def _key(name: str) -> tuple[int, int, int]:
    """Return a key's first eight bytes or fewer as a word, where its last four are, and those."""
    packed = bytes([0xA0 + len(name)]) + name.encode()
    first, last = int.from_bytes(packed[:8], "little"), int.from_bytes(packed[-4:], "little")
    return first, len(packed) - 4, last


_STATE, _ACTION, _REWARD, _ID, _EPISODE = (
    _key(name)[0] for name in ("state", "action", "reward", "id", "episode")
)
_NEXT_STATE, _TERMINATED, _TRUNCATED, _PROBABILITY = (
    _key(name) for name in ("next_state", "terminated", "truncated", "probability")
)
_WIDTHS = np.full(256, _FAR, np.int64)
_WIDTHS[:0x80], _WIDTHS[0xCC:0xCF] = 0, (1, 2, 4)
_MASKS = np.zeros(256, np.int64)
_MASKS[:0x80], _MASKS[0xCC:0xCF] = 0x7F, (0xFF, 0xFFFF, 0xFFFFFFFF)


@routine
def _is_key(data: Bytes, at: int, key: tuple[int, int, int]) -> bool:
    return load64(data, at) == key[0] and load32(data, at + key[1]) == key[2]


@routine(forceinline=False)
def _named(names: Keys, data: Bytes, start: int, size: int) -> int:
    return find(names, data, start, size)


@routine
def _label(data: Bytes, at: int) -> tuple[int, int, int]:
    """Return an integer or a string's start, its size, and the position after it."""
    tag = load8(data, at)
    if tag >> 5 == 0xA0 >> 5:
        return at + 1, tag & 31, at + 1 + (tag & 31)
    if tag == 0xD9:
        return at + 2, load8(data, at + 1), at + 2 + load8(data, at + 1)
    if tag == 0xCF and load64be(data, at + 1) >= 0:
        return load64be(data, at + 1), INTEGER, at + 9
    width = _WIDTHS[np.uint64(tag)]
    value = load64be(data, at) >> (56 - 8 * width & 63) & _MASKS[np.uint64(tag)]
    return value, INTEGER, at + 1 + width


@routine
def _number(data: Bytes, at: int) -> tuple[float, int]:
    tag = load8(data, at)
    if tag == 0xCB:
        return bits_float(load64be(data, at + 1)), at + 9
    small = tag << 56 >> 56
    return float(small), at + 1 if small >= -32 else _FAR


@routine
def _flag(data: Bytes, at: int, bits: int, bit: int) -> tuple[int, int]:
    tag = load8(data, at)
    return bits | bit * (tag & 1), at + 1 if tag >> 1 == 0xC2 >> 1 else _FAR


@kernel
def read_usual(
    data: Bytes,
    starts: Ints,
    sizes: Ints,
    names: Keys,
    ints: Ints,
    floats: Floats,
    flags: Bytes,
    problems: Bytes,
) -> tuple[int, bool]:
    """Fill the columns, or mark a record UNREAD. Return how many are, and whether any has an id."""
    unread, any_id = 0, False
    for i in range(len(starts)):
        ints[ID, i], ints[ID + 1, i], ints[NEXT_ACTION, i], floats[1, i] = 0, ABSENT, -1, np.nan
    for i in range(len(starts)):
        at, end = starts[i], starts[i] + sizes[i]
        tag = load8(data, at) if at < end <= len(data) - _REACH else 0
        count = tag & 15 if tag >> 4 == 0x80 >> 4 else -1
        at += 1
        state = following = bits = 0
        state_size = following_size = ABSENT
        action, reward = -1, np.nan
        # One round reads the contract's order without a jump, and other orders take a few.
        while count > 0:
            before = count
            if at < end and load64(data, at) & 0xFFFFFFFFFFFF == _STATE:
                state, state_size, at = _label(data, at + 6)
                count -= 1
            if at < end and load64(data, at) & 0xFFFFFFFFFFFFFF == _ACTION:
                action, size, at = load8(data, at + 7), INTEGER, at + 8
                if action >= 0x80:
                    action, size, at = _label(data, at - 1)
                if size != INTEGER:
                    action = _named(names, data, action, size) if at <= end else -1
                count -= 1
            if at < end and load64(data, at) & 0xFFFFFFFFFFFFFF == _REWARD:
                reward, at = _number(data, at + 7)
                count -= 1
            if at < end and _is_key(data, at, _NEXT_STATE):
                following, following_size, at = _label(data, at + 11)
                count -= 1
            if at < end and _is_key(data, at, _TERMINATED):
                bits, at = _flag(data, at + 11, bits, TERMINATED)
                count -= 1
            if at >= end:
                break
            if _is_key(data, at, _TRUNCATED):
                bits, at = _flag(data, at + 10, bits, TRUNCATED)
                count -= 1
            if at < end and load32(data, at) & 0xFFFFFF == _ID:
                ints[ID, i], ints[ID + 1, i], at = _label(data, at + 3)
                count, any_id = count - 1, True
            if at < end and _is_key(data, at, _PROBABILITY):
                floats[1, i], at = _number(data, at + 12)
                count -= 1
            if at < end and load64(data, at) == _EPISODE:
                at = _label(data, at + 8)[2]
                count -= 1
            if count == before:
                break
        is_whole = count == 0 and at == end and state_size != ABSENT and action >= 0
        is_whole &= reward == reward
        unread += not is_whole
        problems[i], flags[i] = 0 if is_whole else UNREAD, bits
        ints[STATE, i], ints[STATE + 1, i], ints[ACTION, i] = state, state_size, action
        ints[NEXT_STATE, i], ints[NEXT_STATE + 1, i] = following, following_size
        floats[0, i] = reward
    return unread, any_id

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


def _key(name: str) -> tuple[int, int]:
    """Return a key's first eight bytes or fewer, and its last four, as words."""
    packed = bytes([0xA0 + len(name)]) + name.encode()
    return int.from_bytes(packed[:8], "little"), int.from_bytes(packed[-4:], "little")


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
def _flag(data: Bytes, at: int, bit: int) -> tuple[int, int]:
    tag = load8(data, at)
    return bit * (tag & 1), at + 1 if tag >> 1 == 0xC2 >> 1 else _FAR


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
        at, end = starts[i], starts[i] + sizes[i]
        count = load8(data, at) - 0x80 if at < end <= len(data) - _REACH else -1
        at += 1
        state = following = identity = bits = 0
        state_size = following_size = identity_size = ABSENT
        action, reward, probability = -1, np.nan, np.nan
        while 0 < count < 16 and at < end:
            count -= 1
            word = load64(data, at)
            if word & 0xFFFFFFFFFFFF == _STATE:
                state, state_size, at = _label(data, at + 6)
            elif word & 0xFFFFFFFFFFFFFF == _ACTION:
                action, size, at = _label(data, at + 7)
                if size != INTEGER:
                    action = find(names, data, action, size) if at <= end else -1
            elif word & 0xFFFFFFFFFFFFFF == _REWARD:
                reward, at = _number(data, at + 7)
            elif word == _NEXT_STATE[0] and load32(data, at + 7) == _NEXT_STATE[1]:
                following, following_size, at = _label(data, at + 11)
            elif word == _TERMINATED[0] and load32(data, at + 7) == _TERMINATED[1]:
                bit, at = _flag(data, at + 11, TERMINATED)
                bits |= bit
            elif word == _TRUNCATED[0] and load32(data, at + 6) == _TRUNCATED[1]:
                bit, at = _flag(data, at + 10, TRUNCATED)
                bits |= bit
            elif word & 0xFFFFFF == _ID:
                identity, identity_size, at = _label(data, at + 3)
                any_id = True
            elif word == _PROBABILITY[0] and load32(data, at + 8) == _PROBABILITY[1]:
                probability, at = _number(data, at + 12)
            elif word == _EPISODE:
                at = _label(data, at + 8)[2]
            else:
                at = _FAR
        is_whole = count == 0 and at == end and state_size != ABSENT and action >= 0
        is_whole &= reward == reward
        unread += not is_whole
        problems[i], flags[i] = 0 if is_whole else UNREAD, bits
        ints[STATE, i], ints[STATE + 1, i], ints[ACTION, i] = state, state_size, action
        ints[NEXT_STATE, i], ints[NEXT_STATE + 1, i] = following, following_size
        ints[ID, i], ints[ID + 1, i], ints[NEXT_ACTION, i] = identity, identity_size, -1
        floats[0, i], floats[1, i] = reward, probability
    return unread, any_id

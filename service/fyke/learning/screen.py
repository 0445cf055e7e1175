"""The checks that a transition must pass, none of which depends on what was learned before."""

import numpy as np

from fyke.core.jit import kernel, routine
from fyke.core.records import Bytes, Floats, Ints
from fyke.learning import transitions as t
from fyke.learning.options import MAX_REWARD, BanditOptions, Options
from fyke.learning.transitions import Flags, Transitions

DIVERGENCE = "the model has diverged: start it again with a lower alpha or gamma, or other features"
_MISSHAPEN = -2


class Screen:
    """Gives each transition of a batch its first verdict."""

    def __init__(self, options: Options) -> None:
        self._options = options
        low, high = options.reward_range or (-MAX_REWARD, MAX_REWARD)
        looks_ahead = not isinstance(options, BanditOptions)
        self._limits = options.action_count, float(low), float(high), looks_ahead

    def __call__(self, batch: Transitions, models: int) -> tuple[Bytes, int]:
        """Return the verdicts, and the index of the first rejection or -1."""
        verdict = np.zeros(len(batch.action), np.uint8)
        first = _screen(batch, verdict, models, self._options.dimensions, *self._limits)
        if first == _MISSHAPEN:
            raise ValueError("the columns of a batch do not fit each other or the learner")
        return verdict, first

    def reason(self, batch: Transitions, index: int, verdict: int) -> str:
        """Spell a rejection."""
        options, action, reward = self._options, batch.action[index], float(batch.reward[index])
        known = f"the actions are 0 to {options.action_count - 1}"
        match verdict:
            case t.BAD_ACTION:
                return f"unknown action {action}: {known}"
            case t.BAD_NEXT_ACTION:
                return f"unknown next_action {batch.next_action[index]}: {known}"
            case t.BAD_REWARD:
                return f"reward {reward} is not a finite number of at most {MAX_REWARD:g}"
            case t.OUT_OF_RANGE:
                return f"reward {reward} is outside reward_range {list(self._limits[1:3])}"
            case t.BAD_STATE if self._lacks_next_state(batch, index):
                return "next_state is missing, and the episode has not terminated"
            case t.BAD_STATE:
                return f"a state is missing, not UTF-8 or over {t.MAX_STATE_BYTES} bytes"
            case t.BAD_VECTOR:
                return f"state or next_state holds NaN or a number beyond {MAX_REWARD:g}"
            case t.MASKED:
                return "action or next_action is one that its own mask forbids"
            case t.NO_WAY_ON:
                return "next_mask allows no action, but the episode has not terminated"
            case t.TOO_MANY_STATES:
                return f"the model is full: max_states is {options.max_states}"
        return DIVERGENCE

    def _lacks_next_state(self, batch: Transitions, index: int) -> bool:
        needed = self._limits[3] and not batch.flags[index] & t.TERMINATED
        return needed and t.ABSENT in batch.next_state_size[index : index + 1]


@routine
def _fits(length: int, count: int) -> bool:
    return length == 0 or length == count


@routine(forceinline=False)
def _bad_span(start: Ints, size: Ints, i: int, room: int, longest: int) -> bool:
    if len(size) == 0 or size[i] == t.INTEGER:
        return False
    return not (0 <= size[i] <= longest and 0 <= start[i] <= room - size[i])


@routine(forceinline=False)
def _bad_vector(vectors: Floats, i: int) -> bool:
    fine = True
    for j in range(vectors.shape[1]):
        fine &= abs(vectors[i, j]) <= MAX_REWARD
    return not fine


@routine
def _allows_any(masks: Flags, i: int) -> bool:
    found = False
    for action in range(masks.shape[1]):
        found |= masks[i, action]
    return found


@routine
def _judge(b: Transitions, i: int, actions: int, low: float, high: float, ahead: bool) -> int:
    flags, room = b.flags[i], len(b.data)
    ahead = ahead and not flags & t.TERMINATED
    following = b.next_action[i] if len(b.next_action) else -1
    if not 0 <= b.action[i] < actions:
        return t.BAD_ACTION
    if ahead and not -1 <= following < actions:
        return t.BAD_NEXT_ACTION
    if not low <= b.reward[i] <= high:
        return t.OUT_OF_RANGE if abs(b.reward[i]) <= MAX_REWARD else t.BAD_REWARD
    if len(b.vector):
        if _bad_vector(b.vector, i) or (ahead and _bad_vector(b.next_vector, i)):
            return t.BAD_VECTOR
    elif _bad_span(b.state, b.state_size, i, room, t.MAX_STATE_BYTES):
        return t.BAD_STATE
    if ahead and _bad_span(b.next_state, b.next_state_size, i, room, t.MAX_STATE_BYTES):
        return t.BAD_STATE
    if len(b.id_size) and b.id_size[i] != t.ABSENT and _bad_span(b.id, b.id_size, i, room, room):
        return t.BAD_STATE
    if flags & t.HAS_MASK and not (len(b.mask) and b.mask[i, b.action[i]]):
        return t.MASKED
    if ahead and flags & t.HAS_NEXT_MASK:
        if not (len(b.next_mask) and _allows_any(b.next_mask, i)):
            return t.NO_WAY_ON
        if following >= 0 and not b.next_mask[i, following]:
            return t.MASKED
    return t.LEARNED


@kernel
def _screen(
    b: Transitions,
    verdict: Bytes,
    models: int,
    dimensions: int,
    actions: int,
    low: float,
    high: float,
    ahead: bool,
) -> int:
    count = len(verdict)
    fine = len(b.reward) == count and len(b.flags) == count
    for column in (b.model, b.state_size, b.next_state_size, b.next_action, b.id):
        fine &= _fits(len(column), count)
    fine &= _fits(len(b.id_size), len(b.id)) and (len(b.model) > 0 or models > 0)
    for masks in (b.mask, b.next_mask):
        fine &= len(masks) == 0 or masks.shape == (count, actions)
    if dimensions:
        fine &= b.vector.shape == (count, dimensions) and b.next_vector.shape == b.vector.shape
    else:
        fine &= len(b.state) == count and len(b.next_state) == count and len(b.vector) == 0
    if not fine:
        return _MISSHAPEN if count else -1

    # Most batches are all good and have no masks, which these loops find in vector instructions.
    plain, room = not dimensions, len(b.data)
    for i in range(count):
        plain &= (np.uint64(b.action[i]) < np.uint64(actions)) & (b.flags[i] < t.HAS_MASK)
        plain &= (low <= b.reward[i]) & (b.reward[i] <= high)
    for column, least, limit in ((b.model, 0, models), (b.next_action, -1, actions)):
        for i in range(len(column)):
            plain &= (least <= column[i]) & (column[i] < limit)
    for starts, sizes, always, if_ended in (
        (b.state, b.state_size, False, False),
        (b.next_state, b.next_state_size, not ahead, True),
        (b.id, b.id_size, True, True),
    ):
        for i in range(len(sizes) if plain else 0):
            start, size = starts[i], sizes[i]
            may_lack = always | if_ended & (b.flags[i] & t.TERMINATED != 0)
            inside = (
                (size >= 0) & (size <= t.MAX_STATE_BYTES) & (start >= 0) & (start <= room - size)
            )
            plain &= inside | (size == t.INTEGER) | may_lack & (size == t.ABSENT)
    first = -1
    for i in range(0 if plain else count):
        if len(b.model) and not 0 <= b.model[i] < models:
            verdict[i] = t.SKIPPED
        else:
            verdict[i] = _judge(b, i, actions, low, high, ahead)
            if first < 0 and verdict[i]:
                first = i
    return first

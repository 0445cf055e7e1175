"""Transitions as columns, the form in which learners take them, and the verdicts on them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fyke.core.errors import FykeError
from fyke.core.records import Bytes, Floats, Ints

Flags = NDArray[np.bool_]

INTEGER = -1
"""The size of a state or id that is an integer."""
ABSENT = -2
"""The size of an id that was not given, or of a next state that is not needed."""
MAX_STATE_BYTES = 4096

# The bits of `Transitions.flags`.
TERMINATED = 1
TRUNCATED = 2
HAS_MASK = 4
HAS_NEXT_MASK = 8

# Verdicts. Those from REJECTED on are rejections.
LEARNED = 0
SKIPPED = 1
REPEATED = 2
REJECTED = 3
BAD_ACTION = 3
BAD_NEXT_ACTION = 4
BAD_REWARD = 5
OUT_OF_RANGE = 6
BAD_STATE = 7
BAD_VECTOR = 8
MASKED = 9
NO_WAY_ON = 10
TOO_MANY_STATES = 11
DIVERGED = 12

KINDS = {
    BAD_ACTION: "action",
    BAD_NEXT_ACTION: "action",
    BAD_REWARD: "reward",
    OUT_OF_RANGE: "reward",
    BAD_STATE: "state",
    BAD_VECTOR: "state",
    MASKED: "mask",
    NO_WAY_ON: "mask",
    TOO_MANY_STATES: "limit",
    DIVERGED: "diverged",
}
"""Each rejection's word, fit for a metric's label."""

_NO_INTS = np.empty(0, np.int64)
_NO_MASKS = np.empty((0, 0), np.bool_)
_NO_VECTORS = np.empty((0, 0))


class TransitionError(FykeError, ValueError):
    """A transition, or a state or action on its own, cannot be used."""


class Transitions(NamedTuple):
    """Contiguous, writable columns of one length. One with a default may be left empty.

    A state or id is an integer where its size is INTEGER (or the column of sizes is empty), and
    otherwise the start of that many bytes of UTF-8 in `data`. The learner itself makes one state
    of `1` and `"1"`.
    """

    state: Ints
    action: Ints
    reward: Floats
    next_state: Ints
    flags: Bytes
    model: Ints = _NO_INTS
    """Numbers from `Learner.add_model`; a transition with -1 is SKIPPED. Empty means model 0."""
    data: Bytes = np.empty(0, np.uint8)
    state_size: Ints = _NO_INTS
    next_state_size: Ints = _NO_INTS
    next_action: Ints = _NO_INTS
    """-1 where it was not given."""
    id: Ints = _NO_INTS
    id_size: Ints = _NO_INTS
    mask: Flags = _NO_MASKS
    """Transitions by actions, true where allowed. A row counts only under HAS_MASK."""
    next_mask: Flags = _NO_MASKS
    vector: Floats = _NO_VECTORS
    """Transitions by `options.dimensions`. Where that is not 0, `state` is not read."""
    next_vector: Floats = _NO_VECTORS


def select(batch: Transitions, which: slice | Ints) -> Transitions:
    """Return some of the transitions, over the same `data`."""
    columns = {
        name: column[which]
        for name, column in batch._asdict().items()
        if name != "data" and len(column)
    }
    return batch._replace(**columns)

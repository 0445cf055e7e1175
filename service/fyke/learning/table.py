"""The table that every learner works in: a row a state, and a few numbers for each action."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fyke.core.jit import kernel, routine
from fyke.core.records import Bytes, Floats, Ints
from fyke.learning.prefetch import AHEAD, prefetch
from fyke.learning.transitions import (
    HAS_MASK,
    HAS_NEXT_MASK,
    TERMINATED,
    TRUNCATED,
    Flags,
    Transitions,
)

COUNT = 0
"""The first of a pair's cells, in every learner: how often it was tried."""

# The bits of a row's mark.
UNSAVED = 1
UNPUBLISHED = 2
CHANGED = UNSAVED | UNPUBLISHED

# A model's figures, in the order in which they are stored. Rewards and changes are summed in
# buckets of BUCKET updates: the one that is filling, the one before, and all earlier rewards.
(
    UPDATES,
    REWARD,
    CHANGE,
    EPISODES,
    PAST_REWARD,
    PAST_CHANGE,
    OLDER_REWARD,
    STATES,
    TRIED,
    REPEATS,
    IDS,
    LARGEST_REWARD,
    ALARM,
    HAS_DIVERGED,
) = range(14)
FIGURES = 14
BUCKET = 1024

TIE = 1e-6
"""Planned values that are this close count as equal."""


class Table(NamedTuple):
    """The arrays by row have room to spare."""

    cells: Floats
    """Rows by actions by the learner's own fields."""
    blocked: Flags
    """Rows by actions: what each state's latest mask forbids."""
    marks: Bytes
    place: NDArray[np.int32]
    """A row's position in its model's policy, or -1 until an action is taken there."""
    figures: Floats
    masked: bool
    """Whether any mask was ever given. Until then `blocked` is not read."""


def take_marked(marks: Bytes, bit: int) -> Ints:
    """Return the rows whose marks have that bit, and clear it."""
    rows = np.flatnonzero((marks & bit) != 0)
    marks[rows] ^= bit
    return rows


@routine
def count_try(table: Table, model: int, row: int, action: int) -> float:
    """Count one more try of a pair, and return how many that makes."""
    count = table.cells[row, action, COUNT] + 1
    table.cells[row, action, COUNT] = count
    table.marks[row] |= CHANGED
    if count == 1:
        table.figures[model, TRIED] += 1
        if table.place[row] < 0:
            table.place[row] = table.figures[model, STATES]
            table.figures[model, STATES] += 1
    return count


@routine
def tally(figures: Floats, reward: float, change: float, flags: int) -> None:
    """Add an update to a model's figures."""
    figures[UPDATES] += 1
    figures[REWARD] += reward
    figures[CHANGE] += abs(change)
    figures[EPISODES] += flags & (TERMINATED | TRUNCATED) != 0
    if np.int64(figures[UPDATES]) & BUCKET - 1 == 0:
        figures[OLDER_REWARD] += figures[PAST_REWARD]
        figures[PAST_REWARD], figures[PAST_CHANGE] = figures[REWARD], figures[CHANGE]
        figures[REWARD] = figures[CHANGE] = 0


@routine(forceinline=False)
def _set_mask(blocked: Flags, marks: Bytes, row: int, masks: Flags, i: int) -> bool:
    differs = False
    for action in range(blocked.shape[1]):
        differs |= blocked[row, action] == masks[i, action]
        blocked[row, action] = not masks[i, action]
    if differs:
        marks[row] |= CHANGED
    return differs


@routine
def note_masks(table: Table, b: Transitions, i: int, row: int, following: int, ahead: bool) -> bool:
    """Keep a transition's masks with its states. Tell whether the next state's has changed."""
    if b.flags[i] & HAS_MASK:
        _set_mask(table.blocked, table.marks, row, b.mask, i)
    table.blocked[row, b.action[i]] = False
    if ahead and b.flags[i] & (HAS_NEXT_MASK | TERMINATED) == HAS_NEXT_MASK:
        return _set_mask(table.blocked, table.marks, following, b.next_mask, i)
    return False


@kernel
def read_entries(
    table: Table,
    rows: Ints,
    explored: int,
    exploited: int,
    tie: float,
    best: Ints,
    values: Floats,
    q: Floats,
    counts: Ints,
) -> None:
    """Fill in those rows' entries from the fields to explore and to exploit by.

    The best action is the first allowed one within `tie` of the top, among the tried if any.
    """
    cells, actions = table.cells, np.uint64(q.shape[1])
    for i in range(np.uint64(len(rows))):
        coming = rows[min(i + np.uint64(AHEAD), np.uint64(len(rows) - 1))]
        for offset in range(0, min(cells.strides[0] + 63, 512), 64):
            prefetch(cells, coming, offset)
        row, any_tried, top, choice = np.uint64(rows[i]), False, -np.inf, 0
        for action in range(actions):
            q[i, action] = cells[row, action, np.uint64(explored)]
            counts[i, action] = count = cells[row, action, COUNT]
            any_tried |= (count > 0) & ~(table.masked and table.blocked[row, action])
        for step in range(actions):
            action = actions - step - np.uint64(1)  # type: ignore[assignment]
            usable = (counts[i, action] > 0) | (not any_tried)
            usable &= ~(table.masked and table.blocked[row, action])
            value = cells[row, action, np.uint64(exploited)] if usable else -np.inf
            top = value if value > top else top
            choice = q.shape[1] - 1 - np.int64(step) if value >= top - tie else choice
        best[i], values[i] = choice, top

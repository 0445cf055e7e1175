"""The table that every learner works in: a row a state, and a few numbers for each action."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fyke.core.jit import kernel, routine
from fyke.core.records import Bytes, Floats, Ints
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
    HAS_DIVERGED,
) = range(13)
FIGURES = 13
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
def tally(figures: Floats, model: int, reward: float, change: float, flags: int) -> None:
    """Add an update to its model's figures."""
    updates = figures[model, UPDATES] + 1
    figures[model, UPDATES] = updates
    figures[model, REWARD] += reward
    figures[model, CHANGE] += abs(change)
    figures[model, EPISODES] += flags & (TERMINATED | TRUNCATED) != 0
    if np.int64(updates) & BUCKET - 1 == 0:
        figures[model, OLDER_REWARD] += figures[model, PAST_REWARD]
        figures[model, PAST_REWARD] = figures[model, REWARD]
        figures[model, PAST_CHANGE] = figures[model, CHANGE]
        figures[model, REWARD] = figures[model, CHANGE] = 0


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


def field(cells: Floats, rows: Ints, which: int) -> Floats:
    """Return one field of those rows, by actions."""
    out = np.empty((len(rows), cells.shape[1]))
    _copy_field(cells, rows, which, out)
    return out


@kernel
def _copy_field(cells: Floats, rows: Ints, which: int, out: Floats) -> None:
    for i in range(np.uint64(len(rows))):
        for action in range(np.uint64(out.shape[1])):
            out[i, action] = cells[np.uint64(rows[i]), action, np.uint64(which)]


@kernel
def find_best(
    table: Table, rows: Ints, worth: Floats, tie: float, best: Ints, values: Floats, counts: Ints
) -> None:
    """Choose each row's first allowed action within `tie` of the top, among the tried if any."""
    actions = np.uint64(worth.shape[1])
    for i in range(np.uint64(len(rows))):
        row, any_tried, top, choice = np.uint64(rows[i]), False, -np.inf, np.uint64(0)
        for action in range(actions):
            counts[i, action] = table.cells[row, action, COUNT]
            any_tried |= (counts[i, action] > 0) & ~table.blocked[row, action]
        for step in range(actions):
            action = actions - step - np.uint64(1)
            usable = ~table.blocked[row, action] & ((counts[i, action] > 0) | (not any_tried))
            value = worth[i, action] if usable else -np.inf
            top = value if value > top else top
            choice = action if value >= top - tie else choice
        best[i], values[i] = choice, top

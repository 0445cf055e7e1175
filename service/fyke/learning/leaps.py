"""The kernels of a leap: a step of policy iteration on the whole of a counted model."""

import numpy as np

from fyke.core.jit import kernel
from fyke.core.records import Floats, Ints
from fyke.learning.counted import (
    CAUTIOUS,
    HEAD,
    HOPEFUL,
    QUEUED,
    WAITING,
    Plan,
    Terms,
    backup,
    enqueue,
    share,
)
from fyke.learning.links import EMPTY, Links, ask_for, slots_of
from fyke.learning.prefetch import AHEAD
from fyke.learning.sweeps import System, close_row
from fyke.learning.table import Table


@kernel
def review(
    table: Table, onward: Links, plan: Plan, terms: Terms, residuals: Floats, greedy: Ints
) -> float:
    """Back up every row, and queue just those that are out of date.

    Leave what each value lacks and the action behind it, and return the most that any lacks.
    """
    count, actions, largest = len(greedy), table.cells.shape[1], 0.0
    plan.ring[HEAD] = plan.ring[WAITING] = 0
    for row in range(count):
        for node in range((row + 4) * actions, min(row + 5, count) * actions):
            ask_for(onward, node)
        hopeful, cautious, stale = backup(table, onward, plan.values, terms, row, greedy[row])
        residuals[HOPEFUL, row], residuals[CAUTIOUS, row] = hopeful, cautious
        table.marks[row] &= ~QUEUED
        if stale:
            largest = max(largest, abs(hopeful), abs(cautious))
            enqueue(plan, table.marks, np.uint32(row))
    return largest


@kernel
def follow(
    cells: Floats, onward: Links, terms: Terms, greedy: Ints, side: int, system: System
) -> None:
    """Fill in the system of one side's greedy actions, whose constant holds the residuals."""
    filled, actions = np.uint64(0), cells.shape[1]
    for row in range(len(greedy)):
        if row + AHEAD < len(greedy):
            ask_for(onward, (row + AHEAD) * actions + max(greedy[row + AHEAD, side], 0))
        first, action, stays = filled, greedy[row, side], 0.0
        if action >= 0:
            scale = share(cells, np.uint64(row), np.uint64(action), terms)
            for slot in slots_of(onward, row * actions + action):
                column, weight = onward.slots[slot].key, scale * onward.slots[slot].weight
                system.columns[filled], system.weights[filled] = column, weight
                stays += weight if column == row else 0.0
                filled += np.uint64((column != row) & (column != EMPTY))
        close_row(system, row, first, filled, system.constant[row], stays)

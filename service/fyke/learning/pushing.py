"""Spreads a change of value from each state to those that lead to it, in a counted model.

Round a cycle a change only shrinks by gamma, which takes hundreds of pushes. So when a state keeps
coming back to the queue, and only a few states lead to it at all, their values under the greedy
actions are found at once, by elimination.
"""

from typing import NamedTuple

import numpy as np

from fyke.core.jit import kernel, routine
from fyke.core.records import Bytes, Floats, Ints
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
from fyke.learning.links import EMPTY, ROOM, Links, ask_for, slots_of
from fyke.learning.prefetch import prefetch
from fyke.learning.sweeps import eliminate
from fyke.learning.table import Table

FEW = 64
# More bits of a row's mark: over FEW states lead to it; it is being solved for; a count of pushes.
_CROWDED, _MEMBER, _PUSH, _PUSHES = 8, 16, 32, 96


class Workspace(NamedTuple):
    """Room to solve for FEW states."""

    members: Ints
    greedy: Ints
    equations: Floats
    """For each of the two values, a matrix with the right-hand side as its last column."""


def workspace() -> Workspace:
    return Workspace(np.empty(FEW, np.int64), np.empty(2, np.int64), np.empty((2, FEW, FEW + 1)))


@routine(forceinline=False)
def _move(plan: Plan, marks: Bytes, back: Links, row: int, hopeful: float, cautious: float) -> None:
    """Add to a state's values, and queue the states that lead to it."""
    plan.values[row, HOPEFUL] += hopeful
    plan.values[row, CAUTIOUS] += cautious
    for slot in slots_of(back, row):
        if back.slots[slot].key != EMPTY:
            enqueue(plan, marks, np.uint32(back.slots[slot].key))


@routine
def _gather(marks: Bytes, back: Links, row: int, members: Ints) -> int:
    """List the states that lead to a row, and return their number, or 0 if they are too many."""
    members[0], marks[row], count, done = row, marks[row] | _MEMBER, 1, 0
    while done < count and not marks[row] & _CROWDED:
        for slot in slots_of(back, members[done]):
            source = back.slots[slot].key
            if source != EMPTY and not marks[source] & _MEMBER:
                if count == FEW or marks[source] & _CROWDED:
                    marks[row] |= _CROWDED  # for good, since no link is ever removed
                    break
                members[count], marks[source], count = source, marks[source] | _MEMBER, count + 1
        done += 1
    for i in range(count):
        marks[members[i]] &= ~(_MEMBER | _PUSHES)
    return 0 if marks[row] & _CROWDED else count


@routine
def _solve(
    table: Table, onward: Links, values: Floats, terms: Terms, work: Workspace, count: int
) -> None:
    """Leave what the members' values lack, under the greedy actions, in the last column."""
    members, greedy, equations = work
    for i in range(count):
        row = members[i]
        lacks = backup(table, onward, values, terms, row, greedy)[:2]
        for side in range(2):
            for column in range(count):
                equations[side, i, column] = column == i
            equations[side, i, count] = lacks[side]
            if greedy[side] >= 0:
                scale = share(table.cells, np.uint64(row), np.uint64(greedy[side]), terms)
                for slot in slots_of(onward, row * table.cells.shape[1] + greedy[side]):
                    for column in range(count):
                        if members[column] == onward.slots[slot].key:
                            equations[side, i, column] -= scale * onward.slots[slot].weight
    for side in range(2):
        eliminate(equations[side], count)


@kernel
def push(
    table: Table,
    onward: Links,
    back: Links,
    plan: Plan,
    terms: Terms,
    work: Workspace,
    budget: int,
    solving: bool,
) -> int:
    """Work off the queue for about `budget` links, and return how many it took."""
    ring, queue, marks, actions, steps = plan.ring, plan.queue, table.marks, table.cells.shape[1], 0
    while ring[WAITING] and steps < budget:
        if ring[WAITING] > 8 and ring[HEAD] + 8 < len(queue):
            far, near = queue[ring[HEAD] + 8], queue[ring[HEAD] + 4]
            prefetch(back.nodes, far, 0)
            ask_for(back, np.int64(near))
            for action in range(min(actions, 8)):
                prefetch(onward.nodes, far * actions + action, 0)
                prefetch(table.cells, far, 64 * action)
                ask_for(onward, near * actions + action)
        row = queue[ring[HEAD]] + 0
        ring[HEAD] = ring[HEAD] + 1 if ring[HEAD] + 1 < len(queue) else 0
        ring[WAITING] -= 1
        marks[row] &= ~QUEUED
        hopeful, cautious, stale = backup(table, onward, plan.values, terms, row, work.greedy)
        for node in range(row * actions, (row + 1) * actions):
            steps += 1 + onward.nodes[node, ROOM]
        if not stale:
            continue
        _move(plan, marks, back, row, hopeful, cautious)
        steps += back.nodes[row, ROOM]
        if marks[row] & _CROWDED or not solving:
            continue
        if marks[row] & _PUSHES != _PUSHES:
            marks[row] += _PUSH
            continue
        count = _gather(marks, back, row, work.members)
        _solve(table, onward, plan.values, terms, work, count)
        for i in range(count):
            lacks = work.equations[HOPEFUL, i, count], work.equations[CAUTIOUS, i, count]
            _move(plan, marks, back, work.members[i], lacks[0], lacks[1])
            enqueue(plan, marks, np.uint32(work.members[i]))
        steps += count * count
    return steps

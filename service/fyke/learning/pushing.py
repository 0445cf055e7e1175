"""Spreads a change of value from state to state, in a counted model.

Round a cycle a change only shrinks by gamma, which takes hundreds of pushes. So when a state keeps
coming back to the queue, and only a few states lead to it at all, their values under the greedy
actions are found at once, by elimination.
"""

from typing import NamedTuple

import numpy as np

from fyke.core.jit import kernel, routine
from fyke.core.records import Floats, Ints
from fyke.learning.counted import (
    CAUTIOUS,
    HEAD,
    HOPEFUL,
    QUEUED,
    SUMS,
    WAITING,
    WEIGHT,
    Plan,
    Terms,
    backup,
    differs,
    enqueue,
    weight_of,
)
from fyke.learning.links import EMPTY, ROOM, START, Links
from fyke.learning.table import UNPUBLISHED, Table

FEW = 64
# More bits of a row's mark: over FEW states lead to it; it is being solved for; a count of pushes.
_CROWDED, _MEMBER, _PUSH, _PUSHES = 8, 16, 32, 96


class Workspace(NamedTuple):
    """Room to solve for FEW states."""

    members: Ints
    """Their rows, then their greedy actions for each of the two values."""
    equations: Floats
    """For each of the two values, a matrix with the right-hand side as its last column."""


def workspace() -> Workspace:
    return Workspace(np.empty((3, FEW), np.int64), np.empty((2, FEW, FEW + 1)))


@routine
def _move(
    table: Table,
    pairs: Floats,
    links: Links,
    plan: Plan,
    terms: Terms,
    row: int,
    hopeful: float,
    cautious: float,
) -> int:
    """Add to a state's values and to the sums that hold them. Return the work that this took."""
    values, actions = plan.values, np.uint32(table.cells.shape[1])
    # The sums get just what the values gained, after rounding.
    old_hopeful, old_cautious = values[row, HOPEFUL], values[row, CAUTIOUS]
    values[row, HOPEFUL], values[row, CAUTIOUS] = old_hopeful + hopeful, old_cautious + cautious
    hopeful, cautious = values[row, HOPEFUL] - old_hopeful, values[row, CAUTIOUS] - old_cautious
    start, room = links.nodes[row, START], links.nodes[row, ROOM]
    for slot in range(np.uint64(start), np.uint64(start + room)):
        edge = links.slots[slot]
        if edge.key != EMPTY:
            pair, weight = np.uint32(edge.key), weight_of(pairs, edge, terms)
            pairs[pair, SUMS + HOPEFUL] += weight * hopeful
            pairs[pair, SUMS + CAUTIOUS] += weight * cautious
            enqueue(plan, table.marks, np.uint32(pair // actions))
    return room


@routine(forceinline=False)
def _gather(table: Table, links: Links, row: int, members: Ints) -> int:
    """List the states that lead to a row, and return their number, or 0 if they are too many."""
    marks, actions, count, done = table.marks, table.cells.shape[1], 1, 0
    members[0], marks[row] = row, marks[row] | _MEMBER
    while done < count and not marks[row] & _CROWDED:
        start = links.nodes[members[done], START]
        for slot in range(start, start + links.nodes[members[done], ROOM]):
            source = links.slots[slot].key // actions
            if source >= 0 and not marks[source] & _MEMBER:
                if count == FEW or marks[source] & _CROWDED:
                    marks[row] |= _CROWDED  # for good, since no link is ever removed
                    break
                members[count], marks[source], count = source, marks[source] | _MEMBER, count + 1
        done += 1
    for i in range(count):
        marks[members[i]] &= ~(_MEMBER | _PUSHES)
    return 0 if marks[row] & _CROWDED else count


@routine(forceinline=False)
def _eliminate(matrix: Floats, count: int) -> None:
    """Leave the solution in column `count`. The diagonal dominates, so no pivots are sought."""
    size = np.uint64(count)
    for pivot in range(size):
        for other in range(size):
            if other != pivot and matrix[other, pivot]:
                factor = matrix[other, pivot] / matrix[pivot, pivot]
                for column in range(pivot, size + np.uint64(1)):
                    matrix[other, column] -= factor * matrix[pivot, column]
    for pivot in range(size):
        matrix[pivot, size] /= matrix[pivot, pivot]


@routine
def _enter(
    pairs: Floats, links: Links, terms: Terms, actions: int, work: Workspace, count: int
) -> None:
    """Put the greedy actions' links into the equations, and solve them."""
    members, equations = work
    for column in range(count):
        start = links.nodes[members[0, column], START]
        for slot in range(start, start + links.nodes[members[0, column], ROOM]):
            edge, i = links.slots[slot], 0
            if edge.key != EMPTY:
                while members[0, i] != edge.key // actions:
                    i += 1
                for side in range(2):
                    if members[1 + side, i] == edge.key % actions:
                        chance = weight_of(pairs, edge, terms) / pairs[edge.key, WEIGHT]
                        equations[side, i, column] -= terms.gamma * chance
    for side in range(2):
        _eliminate(equations[side], count)


@kernel
def push(
    table: Table,
    pairs: Floats,
    links: Links,
    plan: Plan,
    terms: Terms,
    work: Workspace,
    budget: int,
    solving: bool,
) -> int:
    """Work off the queue for about `budget` steps, and return how many it took.

    `pairs` is the table's cells with one row a pair.
    """
    ring, values, marks, actions, steps = (
        plan.ring,
        plan.values,
        table.marks,
        table.cells.shape[1],
        0,
    )
    members, equations = work
    while ring[WAITING] and steps < budget:
        row = plan.queue[ring[HEAD]]
        ring[HEAD] = ring[HEAD] + 1 if ring[HEAD] + 1 < len(plan.queue) else 0
        ring[WAITING] -= 1
        marks[row] = marks[row] & ~QUEUED | UNPUBLISHED
        hopeful, cautious, _, _ = backup(table, row, terms)
        steps += actions
        if not (
            differs(hopeful, values[row, HOPEFUL], terms)
            or differs(cautious, values[row, CAUTIOUS], terms)
        ):
            continue
        rise = hopeful - values[row, HOPEFUL], cautious - values[row, CAUTIOUS]
        steps += _move(table, pairs, links, plan, terms, row, rise[0], rise[1])
        if marks[row] & _CROWDED or not solving:
            continue
        if marks[row] & _PUSHES != _PUSHES:
            marks[row] += _PUSH
            continue
        count = _gather(table, links, np.int64(row), members[0])
        for i in range(count):
            row = np.uint32(members[0, i])
            hopeful, cautious, members[1, i], members[2, i] = backup(table, row, terms)
            for column in range(count):
                equations[HOPEFUL, i, column] = equations[CAUTIOUS, i, column] = column == i
            equations[HOPEFUL, i, count] = hopeful - values[row, HOPEFUL]
            equations[CAUTIOUS, i, count] = cautious - values[row, CAUTIOUS]
        _enter(pairs, links, terms, actions, work, count)
        for i in range(count):
            row, rise = np.uint32(members[0, i]), (equations[0, i, count], equations[1, i, count])
            steps += count + _move(table, pairs, links, plan, terms, row, rise[0], rise[1])
            enqueue(plan, marks, row)
    return steps

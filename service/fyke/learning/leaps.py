"""The kernels of a leap: a step of policy iteration on the whole of a counted model."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fyke.core.jit import kernel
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
from fyke.learning.index import Rows
from fyke.learning.links import EMPTY, ROOM, START, Links
from fyke.learning.sweeps import System, close_row
from fyke.learning.table import UNPUBLISHED, Table


class Edges(NamedTuple):
    """The links turned round: each pair's successors, in compressed rows."""

    bounds: Ints
    successors: Rows
    weights: Floats


@kernel
def turn_round(pairs: Floats, links: Links, terms: Terms, count: int, edges: Edges) -> None:
    """Fill `edges` from the links of `count` rows. Its bounds are zeros, two more than pairs."""
    bounds = edges.bounds
    for filling in (False, True):
        for row in range(count):
            start = links.nodes[row, START]
            for slot in range(np.uint64(start), np.uint64(start + links.nodes[row, ROOM])):
                edge = links.slots[slot]
                if edge.key == EMPTY:
                    continue
                if filling:
                    at = bounds[edge.key + 1]
                    edges.successors[at], edges.weights[at] = row, weight_of(pairs, edge, terms)
                bounds[edge.key + 2 - filling] += 1
        for pair in range(2, 0 if filling else len(bounds)):
            bounds[pair] += bounds[pair - 1]


@kernel
def review(
    table: Table,
    edges: Edges,
    plan: Plan,
    terms: Terms,
    residuals: Floats,
    greedy: NDArray[np.int32],
) -> float:
    """Work out every sum afresh, and queue just the rows that are out of date.

    Leave each value's distance from its backup and the action behind that, and return the largest.
    """
    cells, values, actions, largest = table.cells, plan.values, table.cells.shape[1], 0.0
    plan.ring[HEAD] = plan.ring[WAITING] = 0
    for row in range(residuals.shape[1]):
        for action in range(actions):
            pair, hopeful, cautious = row * actions + action, 0.0, 0.0
            for at in range(np.uint64(edges.bounds[pair]), np.uint64(edges.bounds[pair + 1])):
                hopeful += edges.weights[at] * values[edges.successors[at], HOPEFUL]
                cautious += edges.weights[at] * values[edges.successors[at], CAUTIOUS]
            sums, rounding = cells[row, action, SUMS:], terms.slack * cells[row, action, WEIGHT] / 8
            if abs(sums[HOPEFUL] - hopeful) + abs(sums[CAUTIOUS] - cautious) > rounding:
                table.marks[row] |= UNPUBLISHED
            sums[HOPEFUL], sums[CAUTIOUS] = hopeful, cautious
        hopeful, cautious, greedy[HOPEFUL, row], greedy[CAUTIOUS, row] = backup(table, row, terms)
        table.marks[row] &= ~QUEUED
        for side, value in ((HOPEFUL, hopeful), (CAUTIOUS, cautious)):
            residuals[side, row] = value - values[row, side]
            if differs(value, values[row, side], terms):
                largest = max(largest, abs(value - values[row, side]))
                enqueue(plan, table.marks, row)
    return largest


@kernel
def follow(
    cells: Floats, edges: Edges, gamma: float, greedy: NDArray[np.int32], system: System
) -> None:
    """Fill in the system of the `greedy` actions, whose constant holds the residuals."""
    filled = 0
    for row in range(len(greedy)):
        first, stays = filled, 0.0
        if greedy[row] >= 0 and cells[row, greedy[row], WEIGHT]:
            pair = row * cells.shape[1] + greedy[row]
            share = gamma / cells[row, greedy[row], WEIGHT]
            for at in range(edges.bounds[pair], edges.bounds[pair + 1]):
                if edges.successors[at] == row:
                    stays = share * edges.weights[at]
                else:
                    system.columns[filled] = edges.successors[at]
                    system.weights[filled] = share * edges.weights[at]
                    filled += 1
        close_row(system, row, first, filled, system.constant[row], stays)

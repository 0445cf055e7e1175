"""The model of R-max and MBIE-EB, which is made of counts, and the values planned on it.

Every state has two values: an optimistic one to explore by, and a cautious one to exploit by. A
pair keeps, for each, the sum of its successors' values, weighted by how often each followed. A
state keeps links to the pairs that have led to it. When its value moves, the difference is pushed
along these links into the sums, and their states are queued. So a plan touches only what new data
disturbs, and when the queue is empty no state is further than `slack` from its own backup.

With forgetting, what a state has taught fades at each visit to it. The fading is applied late: a
pair's numbers are as of its last try, and a link's weight is as of its stamp.
"""

import math
from typing import NamedTuple

import numpy as np

from fyke.core.jit import kernel, routine
from fyke.core.records import Bytes, Floats, Ints
from fyke.learning.index import Rows
from fyke.learning.links import Links, link
from fyke.learning.table import COUNT, UNPUBLISHED, Table, count_try, note_masks, tally
from fyke.learning.transitions import TERMINATED, Transitions

WEIGHT, LAST, REWARD, SUMS = range(1, 5)
FIELDS = 6
HOPEFUL, CAUTIOUS = 0, 1
HEAD, WAITING = 0, 1
QUEUED = 4
_ROUNDING = 4e-15


class Terms(NamedTuple):
    """The planning problem."""

    gamma: float
    ceiling: float
    floor: float
    enough: float
    """The weight from which the optimist trusts a pair's counts."""
    bonus: float
    fading: float
    """The logarithm of what remains after a visit."""
    slack: float


class Plan(NamedTuple):
    """The values as last pushed, and a ring of the rows that may be out of date."""

    values: Floats
    queue: Rows
    ring: Ints


@routine
def enqueue(plan: Plan, marks: Bytes, row: int) -> None:
    if not marks[row] & QUEUED:
        marks[row] |= QUEUED | UNPUBLISHED
        at = plan.ring[HEAD] + plan.ring[WAITING]
        plan.queue[np.uint64(at - len(plan.queue) if at >= len(plan.queue) else at)] = row
        plan.ring[WAITING] += 1


@routine
def _visits(cells: Floats, row: int, terms: Terms) -> float:
    visits = 0.0
    for action in range(cells.shape[1] if terms.fading else 0):
        visits += cells[row, action, COUNT]
    return visits


@routine
def _faded(weight: float, since: float, now: float, terms: Terms) -> float:
    return weight * math.exp(terms.fading * (now - since)) if terms.fading else weight


@routine
def _worth(
    cells: Floats, row: int, action: int, visits: float, terms: Terms
) -> tuple[float, float, bool]:
    """Return a pair's two values, and whether the optimistic one rests on its counts."""
    weight = cells[row, action, WEIGHT]
    if not weight:
        return terms.ceiling, terms.floor, False
    share, reward = 1 / weight, cells[row, action, REWARD]
    cautious = (reward + terms.gamma * cells[row, action, SUMS + CAUTIOUS]) * share
    weight = _faded(weight, cells[row, action, LAST], visits, terms)
    if weight < terms.enough:
        return terms.ceiling, cautious, False
    hopeful = (reward + terms.gamma * cells[row, action, SUMS + HOPEFUL]) * share
    if terms.bonus:
        hopeful += terms.bonus / math.sqrt(weight)
    return hopeful, cautious, True


@routine
def backup(table: Table, row: int, terms: Terms) -> tuple[float, float, int, int]:
    """Return a state's two values, and the action behind each, or -1 if that is a constant."""
    hopeful = cautious = -np.inf
    bold = safe = -1
    visits = _visits(table.cells, row, terms)
    for action in range(table.cells.shape[1]):
        if not (table.masked and table.blocked[row, action]):
            high, low, trusted = _worth(table.cells, row, action, visits, terms)
            bold = (action if trusted else -1) if high > hopeful else bold
            safe = action if low > cautious else safe
            hopeful, cautious = max(hopeful, high), max(cautious, low)
    return hopeful, cautious, bold, safe


@kernel
def learn(
    table: Table,
    links: Links,
    plan: Plan,
    terms: Terms,
    b: Transitions,
    verdict: Bytes,
    rows: Rows,
    first: int,
    done: int,
    stop: int,
) -> int:
    """Count a block's transitions from `done` on. Return where room ran out, or `stop`."""
    cells, values = table.cells, plan.values
    for i in range(done, stop):
        if verdict[i]:
            continue
        model = np.uint64(b.model[i] if len(b.model) else 0)
        row, following, action = rows[i - first, 0], rows[i - first, 1], np.uint64(b.action[i])
        goes_on, slot = not b.flags[i] & TERMINATED, 0
        if goes_on:
            slot = link(links, following, np.int64(row) * cells.shape[1] + b.action[i])
            if slot < 0:
                return i
        if table.masked and note_masks(table, b, i, row, following, True):
            enqueue(plan, table.marks, following)
        count_try(table, model, row, action)
        pair, visits = cells[row, action], _visits(cells, row, terms)
        if terms.fading:
            remains = _faded(1.0, pair[LAST], visits, terms)
            for field in (WEIGHT, REWARD, SUMS + HOPEFUL, SUMS + CAUTIOUS):
                pair[field] *= remains
            pair[LAST] = visits
        weight, target = pair[WEIGHT], b.reward[i]
        before = (pair[REWARD] + terms.gamma * pair[SUMS + CAUTIOUS]) / weight if weight else 0.0
        pair[WEIGHT] += 1
        pair[REWARD] += b.reward[i]
        if goes_on:
            edge = links.slots[slot]
            edge.weight, edge.stamp = _faded(edge.weight, edge.stamp, visits, terms) + 1, visits
            pair[SUMS + HOPEFUL] += values[following, HOPEFUL]
            pair[SUMS + CAUTIOUS] += values[following, CAUTIOUS]
            target += terms.gamma * values[following, CAUTIOUS]
        enqueue(plan, table.marks, row)
        tally(table.figures, model, b.reward[i], (target - before) / (weight + 1), b.flags[i])
    return stop


@routine
def weight_of(pairs: Floats, edge: np.void, terms: Terms) -> float:
    """Return a link's weight in its pair's sums."""
    if terms.fading:
        return _faded(edge.weight, edge.stamp, pairs[np.uint32(edge.key), LAST], terms)
    return edge.weight


@routine
def differs(new: float, old: float, terms: Terms) -> bool:
    return abs(new - old) > max(terms.slack, _ROUNDING * abs(new))


@kernel
def describe(cells: Floats, terms: Terms, rows: Ints, hopeful: Floats, cautious: Floats) -> None:
    """Give every pair of those rows its two values."""
    for i in range(len(rows)):
        visits = _visits(cells, rows[i], terms)
        for action in range(cells.shape[1]):
            high, low, _ = _worth(cells, rows[i], action, visits, terms)
            hopeful[i, action], cautious[i, action] = high, low

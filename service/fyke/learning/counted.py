"""The model of R-max and MBIE-EB, which is made of counts, and the values planned on it.

A pair has a link to each state that has followed it, weighted by how often, and a state has a link
back to each state that has led to it. Every state has two values: an optimistic one to explore by,
and a cautious one to exploit by. A state whose backup may differ from its values is in a queue.

With forgetting, what a state has taught fades at each visit to it. The fading is applied late: a
pair's numbers are as of its LAST try. Its links do not shrink; the UNIT that a try adds grows.
"""

import math
from typing import NamedTuple

import numpy as np

from fyke.core.jit import kernel, routine
from fyke.core.records import Bytes, Floats, Ints
from fyke.learning.index import Rows
from fyke.learning.links import EMPTY, UNSAVED, Links, ask_for, link, slots_of
from fyke.learning.prefetch import AHEAD, prefetch
from fyke.learning.table import COUNT, UNPUBLISHED, Table, count_try, note_masks, tally
from fyke.learning.transitions import TERMINATED, Transitions

WEIGHT, REWARD, LAST, UNIT, WORTH = range(1, 6)
"""A pair's fields. From WORTH on come its two values, as last worked out."""
FIELDS = 7
HOPEFUL, CAUTIOUS = 0, 1
HEAD, WAITING = 0, 1
QUEUED = 4
"""A bit of a row's mark."""
PUBLISHED_WITHIN = 1e-7
_ROUNDING = 4e-15
_LARGEST_UNIT = 1e50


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
    """How far a value may be from its backup."""
    span: float


class Plan(NamedTuple):
    """The values of the states, and a ring of the rows that may be out of date."""

    values: Floats
    queue: Rows
    ring: Ints


@routine
def enqueue(plan: Plan, marks: Bytes, row: int) -> None:
    if not marks[row] & QUEUED:
        marks[row] |= QUEUED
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
def share(cells: Floats, row: int, action: int, terms: Terms) -> float:
    """Return what turns the weight of a tried pair's link into its discounted probability."""
    return terms.gamma / (cells[row, action, WEIGHT] * cells[row, action, UNIT])


@routine
def _differ(new: float, old: float, slack: float) -> bool:
    return abs(new - old) > slack + _ROUNDING * abs(new)


@routine(forceinline=False)
def backup(
    table: Table, onward: Links, values: Floats, terms: Terms, row: int, greedy: Ints
) -> tuple[float, float, bool]:
    """Work out a row's pairs. Return what its two values lack, and whether that is too much.

    `greedy` is left with the action behind each value, or -1 where that is a constant.
    """
    cells, actions, at = table.cells, np.uint64(table.cells.shape[1]), np.uint64(row)
    hopeful = cautious = -np.inf
    bold = safe = -1
    visits, moved = _visits(cells, at, terms), False
    for action in range(actions):
        weight = cells[at, action, WEIGHT]
        high, low, trusted, choice = terms.ceiling, terms.floor, False, -1
        if weight:
            highs = lows = 0.0
            for slot in slots_of(onward, at * actions + action):
                following = np.uint32(max(onward.slots[slot].key, np.int32(0)))
                highs += onward.slots[slot].weight * values[following, HOPEFUL]
                lows += onward.slots[slot].weight * values[following, CAUTIOUS]
            reward, scale = cells[at, action, REWARD] / weight, share(cells, at, action, terms)
            if terms.fading:
                weight *= math.exp(terms.fading * (visits - cells[at, action, LAST]))
            trusted, low, choice = weight >= terms.enough, reward + scale * lows, np.int64(action)  # type: ignore[assignment]
            high = reward + scale * highs if trusted else high
            if terms.bonus and trusted:
                high += terms.bonus / math.sqrt(weight)
        moved |= _differ(high, cells[at, action, WORTH + HOPEFUL], PUBLISHED_WITHIN)
        moved |= _differ(low, cells[at, action, WORTH + CAUTIOUS], PUBLISHED_WITHIN)
        if moved or table.marks[at] & UNPUBLISHED:
            cells[at, action, WORTH + HOPEFUL], cells[at, action, WORTH + CAUTIOUS] = high, low
        if not (table.masked and table.blocked[at, action]):
            bold = (choice if trusted else -1) if high > hopeful else bold
            safe = choice if low > cautious else safe
            hopeful, cautious = (
                high if high > hopeful else hopeful,
                low if low > cautious else cautious,
            )
    table.marks[at] |= UNPUBLISHED * moved
    greedy[HOPEFUL], greedy[CAUTIOUS] = bold, safe
    old_hopeful, old_cautious = values[at, HOPEFUL], values[at, CAUTIOUS]
    stale = _differ(hopeful, old_hopeful, terms.slack) | _differ(
        cautious, old_cautious, terms.slack
    )
    return hopeful - old_hopeful, cautious - old_cautious, stale


@routine(forceinline=False)
def _fade(pair: Floats, onward: Links, node: int, visits: float, fading: float) -> None:
    remains = math.exp(fading * (visits - pair[LAST]))
    pair[WEIGHT], pair[REWARD], pair[LAST] = pair[WEIGHT] * remains, pair[REWARD] * remains, visits
    if pair[UNIT] < _LARGEST_UNIT * remains:
        pair[UNIT] /= remains
        return
    for slot in slots_of(onward, node):
        if onward.slots[slot].key != EMPTY:
            onward.slots[slot].weight *= remains / pair[UNIT]
            onward.slots[slot].unsaved = onward.nodes[node, UNSAVED] = 1
    pair[UNIT] = 1


@kernel
def learn(
    table: Table,
    onward: Links,
    back: Links,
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
    cells, actions, per_span = table.cells, table.cells.shape[1], 1 / (terms.span or 1)
    for signed in range(done, stop):
        i, at = np.uint64(signed), np.uint64(signed - first)
        if signed + 2 * AHEAD < stop:
            far, near = np.uint64(2 * AHEAD), np.uint64(AHEAD)
            prefetch(cells, rows[at + far, 0], 8 * FIELDS * b.action[i + far])
            prefetch(cells, rows[at + far, 0], 8 * FIELDS * b.action[i + far] + 8 * UNIT)
            prefetch(onward.nodes, rows[at + far, 0] * actions + b.action[i + far], 0)
            if not verdict[i + near]:
                ask_for(onward, rows[at + near, 0] * actions + b.action[i + near])
                prefetch(back.nodes, rows[at + near, 1], 0)
        if verdict[i]:
            continue
        model = np.uint64(b.model[i] if len(b.model) else 0)
        row, following, action = rows[at, 0], rows[at, 1], np.uint64(b.action[i])
        node, slot = row * actions + b.action[i], -1
        if not b.flags[i] & TERMINATED:
            slot = link(onward, node, np.int64(following))
            is_new = slot >= 0 and not onward.slots[np.uint64(slot)].weight
            if slot < 0 or (is_new and link(back, np.int64(following), np.int64(row)) < 0):
                return signed
        if table.masked and note_masks(table, b, i, row, following, True):
            enqueue(plan, table.marks, following)
        pair, reward = cells[row, action], b.reward[i]
        if count_try(table, model, row, action) == 1:
            pair[UNIT] = 1
        if terms.fading:
            _fade(pair, onward, node, _visits(cells, row, terms), terms.fading)
        weight, unit = pair[WEIGHT] + 1, pair[UNIT]
        pair[WEIGHT], pair[REWARD] = weight, pair[REWARD] + reward
        # How far the pair's mean reward and its chance of this outcome have just moved.
        surprise = abs(reward * weight - pair[REWARD]) * per_span
        if slot >= 0:
            onward.slots[np.uint64(slot)].weight += unit
            surprise += weight - onward.slots[np.uint64(slot)].weight / unit
        enqueue(plan, table.marks, row)
        change = surprise / (weight * (weight - 1)) if weight > 1 else 1.0
        tally(table.figures[model], reward, change, b.flags[i])
    return stop

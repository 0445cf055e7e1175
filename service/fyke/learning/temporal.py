"""Q-learning and SARSA: move a pair's value part of the way to the reward and what follows it."""

import functools
from typing import NamedTuple

import numpy as np

from fyke.core.jit import kernel, routine
from fyke.core.memory import bits_float, float_bits
from fyke.core.records import Bytes, Floats, Ints
from fyke.learning.choice import weigh
from fyke.learning.index import Rows
from fyke.learning.options import TemporalOptions
from fyke.learning.prefetch import AHEAD, CACHED, prefetch
from fyke.learning.table import UPDATES, Table, count_try, note_masks, tally
from fyke.learning.transitions import TERMINATED, Transitions

Q = 1
_KNOT_SHIFT = 52 - 10
_FIRST_KNOT = 1023 << 10
"""A count's exponent and first ten bits, as a float, number its knot. This is that of 1."""


class Rates(NamedTuple):
    """How the learning rate falls, and what future rewards are worth."""

    knots: Floats
    """The rate and its slope, at 1,024 counts from each power of two to the next."""
    gamma: float


@functools.lru_cache(8)
def _knots(alpha: float | None, omega: float, forgetting: float) -> Floats:
    counts = (np.arange(40 * 1024 + 1) + _FIRST_KNOT << _KNOT_SHIFT).view(np.float64)
    rates = np.maximum(np.full_like(counts, alpha) if alpha else counts**-omega, forgetting)
    return np.column_stack([rates, np.append(np.diff(rates) / np.diff(counts), 0)]).ravel()


def rates_of(options: TemporalOptions) -> Rates:
    """Prepare the rate max(alpha or n ** -omega, forgetting)."""
    return Rates(_knots(options.alpha, options.omega, options.forgetting), float(options.gamma))


@routine
def rate_at(rates: Rates, count: float) -> float:
    """Return the rate of a pair's update number `count`.

    A power takes longer than all the rest of an update, so it comes from a table. It is exact up to
    2,048 and within 3e-7 of itself up to 2 ** 40, where it stops falling.
    """
    knot = float_bits(count) >> _KNOT_SHIFT
    at = min(np.uint64(2 * (knot - _FIRST_KNOT)), np.uint64(len(rates.knots) - 2))
    beyond = count - bits_float(knot << _KNOT_SHIFT)
    return rates.knots[at] + beyond * rates.knots[at + np.uint64(1)]


@routine
def _highest(table: Table, row: int, masked: bool) -> float:
    top = -np.inf
    for action in range(np.uint64(table.cells.shape[1])):
        value = table.cells[row, action, Q]
        top = value if value > top and not (masked and table.blocked[row, action]) else top
    return top


@routine(forceinline=False)
def _expected(
    table: Table, row: int, rule: tuple[int, float, float, float], updates: float, chances: Floats
) -> float:
    """Return a state's value under the exploring policy (van Seijen et al., 2009)."""
    for action in range(len(chances)):
        chances[action] = -np.inf if table.blocked[row, action] else table.cells[row, action, Q]
    weigh(chances, rule, updates)
    value = 0.0
    for action in range(len(chances)):
        value += chances[action] * table.cells[row, action, Q]
    return value


@routine
def _move(
    table: Table, rates: Rates, b: Transitions, i: int, model: int, row: int, ahead: float
) -> None:
    """Move a pair's value towards its reward and the discounted value `ahead`."""
    action, reward, flags = np.uint64(b.action[i]), b.reward[i], b.flags[i]
    target = reward + (0.0 if flags & TERMINATED else rates.gamma * ahead)
    value = table.cells[row, action, Q]
    change = rate_at(rates, count_try(table, model, row, action)) * (target - value)
    table.cells[row, action, Q] = value + change
    tally(table.figures[model], reward, change, flags)


@routine
def _ask_for(cells: Floats, rows: Rows, at: int, actions: Ints, i: int) -> None:
    """Prefetch what the transition AHEAD of this one will read."""
    row, following = rows[at + np.uint64(AHEAD), 0], rows[at + np.uint64(AHEAD), 1]
    prefetch(cells, row, 16 * actions[i + np.uint64(AHEAD)])
    prefetch(cells, following, 0)
    prefetch(cells, following, 16 * cells.shape[1] - 1)


@kernel
def learn_plainly(
    table: Table, b: Transitions, verdict: Bytes, rows: Rows, start: int, stop: int, rates: Rates
) -> None:
    """Do Q-learning with no masks. Without the other cases, the loop is far quicker."""
    early = np.uint64(max(stop - start - AHEAD, 0) if table.cells.size > CACHED else 0)
    for at in range(np.uint64(stop - start)):
        i = np.uint64(start) + at
        if at < early:
            _ask_for(table.cells, rows, at, b.action, i)
        if not verdict[i]:
            model = np.uint64(b.model[i] if len(b.model) else 0)
            _move(table, rates, b, i, model, rows[at, 0], _highest(table, rows[at, 1], False))


@kernel
def learn(
    table: Table,
    b: Transitions,
    verdict: Bytes,
    rows: Rows,
    start: int,
    stop: int,
    rates: Rates,
    rule: tuple[int, float, float, float],
    chances: Floats,
) -> None:
    """Learn a block. With room for `chances` this is SARSA, and otherwise Q-learning."""
    for at in range(np.uint64(stop - start)):
        i = np.uint64(start) + at
        if i + np.uint64(AHEAD) < np.uint64(stop):
            _ask_for(table.cells, rows, at, b.action, i)
        if verdict[i]:
            continue
        model = np.uint64(b.model[i] if len(b.model) else 0)
        row, following = rows[at, 0], rows[at, 1]
        if table.masked:
            note_masks(table, b, i, row, following, True)
        if not len(chances):
            ahead = _highest(table, following, True)
        elif len(b.next_action) and b.next_action[i] >= 0 and not b.flags[i] & TERMINATED:
            ahead = table.cells[following, b.next_action[i], Q]
        else:
            ahead = _expected(table, following, rule, table.figures[model, UPDATES], chances)
        _move(table, rates, b, i, model, row, ahead)

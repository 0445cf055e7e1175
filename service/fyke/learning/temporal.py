"""Q-learning and SARSA: move a pair's value part of the way to the reward and what follows it."""

from typing import NamedTuple

import numpy as np

from fyke.core.jit import kernel, routine
from fyke.core.memory import float_bits
from fyke.core.records import Bytes, Floats
from fyke.learning.choice import weigh
from fyke.learning.index import Rows
from fyke.learning.table import UPDATES, Table, count_try, note_masks, tally
from fyke.learning.transitions import TERMINATED, Transitions

Q = 1
_TABLED_BITS = 11
_TABLED = 1 << _TABLED_BITS


class Rates(NamedTuple):
    """How the learning rate falls, and what future rewards are worth."""

    powers: Floats
    """n ** -omega for the first counts, then (2 ** k) ** -omega and 2 ** -k for each k."""
    constant: float
    """The rate, or 0 if it falls."""
    floor: float
    gamma: float


def rates_of(alpha: float | None, omega: float, forgetting: float, gamma: float) -> Rates:
    """Prepare the rate max(alpha or n ** -omega, forgetting)."""
    twos = 2.0 ** np.arange(64)
    powers = np.concatenate([[1], np.arange(1.0, _TABLED + 1) ** -omega, twos**-omega, 1 / twos])
    return Rates(powers, float(max(alpha, forgetting) if alpha else 0), float(forgetting), gamma)


@routine
def rate_at(rates: Rates, count: float) -> float:
    """Return the rate of a pair's update number `count`.

    A power takes longer than all the rest of an update, so it comes from a table. Beyond the
    table it is interpolated, to within 2e-7 of itself.
    """
    if rates.constant:
        return rates.constant
    powers = rates.powers
    if count <= _TABLED:
        return max(powers[np.uint64(np.int64(count))], rates.floor)
    shift = (float_bits(count) >> 52) - (1022 + _TABLED_BITS)
    scaled = count * powers[np.uint64(_TABLED + 65 + shift)]
    below = np.int64(scaled)
    left, right = powers[np.uint64(below)], powers[np.uint64(below + 1)]
    power = (left + (scaled - below) * (right - left)) * powers[np.uint64(_TABLED + 1 + shift)]
    return max(power, rates.floor)


@routine
def _highest(table: Table, row: int) -> float:
    top = -np.inf
    for action in range(table.cells.shape[1]):
        value = table.cells[row, action, Q]
        top = value if value > top and not (table.masked and table.blocked[row, action]) else top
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
    cells = table.cells
    for signed in range(start, stop):
        i, at = np.uint64(signed), np.uint64(signed - start)
        if verdict[i]:
            continue
        model = np.uint64(b.model[i] if len(b.model) else 0)
        row, following, action = rows[at, 0], rows[at, 1], np.uint64(b.action[i])
        if table.masked:
            note_masks(table, b, i, row, following, True)
        if not len(chances):
            ahead = _highest(table, following)
        elif len(b.next_action) and b.next_action[i] >= 0 and not b.flags[i] & TERMINATED:
            ahead = cells[following, b.next_action[i], Q]
        else:
            ahead = _expected(table, following, rule, table.figures[model, UPDATES], chances)
        target = b.reward[i] + (0.0 if b.flags[i] & TERMINATED else rates.gamma * ahead)
        rate = rate_at(rates, count_try(table, model, row, action))
        change = rate * (target - cells[row, action, Q])
        cells[row, action, Q] += change
        tally(table.figures, model, b.reward[i], change, b.flags[i])

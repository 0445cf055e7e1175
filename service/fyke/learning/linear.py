"""Semi-gradient Q-learning on linear features (Sutton and Barto, 2018, chapters 9 to 11).

A row of the table is a feature, with a weight for each action. The step is divided by the squared
length of the features, so `alpha` is the share of the error that one update removes, whatever
their scale. Off-policy learning with shared weights can still diverge. That is caught once values
are far beyond any return that the rewards so far allow, in about 20 of the last 1,000 updates, so
that one outlying state is not enough. The model then learns no more.
"""

import numpy as np

from fyke.core.jit import kernel
from fyke.core.records import Bytes, Floats
from fyke.learning.index import Rows
from fyke.learning.table import (
    ALARM,
    HAS_DIVERGED,
    LARGEST_REWARD,
    Table,
    count_try,
    tally,
)
from fyke.learning.temporal import Q, Rates, rate_at
from fyke.learning.transitions import DIVERGED, HAS_NEXT_MASK, TERMINATED, Transitions

_MARGIN = 20
_ALARMS, _CALMING = 20, 0.999
_LONGEST_HORIZON = 1e6


@kernel
def learn(
    table: Table,
    b: Transitions,
    verdict: Bytes,
    rows: Rows,
    strengths: Floats,
    next_strengths: Floats,
    start: int,
    rates: Rates,
    initial: float,
) -> None:
    """Learn a block. `rows` is transitions by features by the state and the next state."""
    cells, figures, active = table.cells, table.figures, strengths.shape[1]
    horizon = min(1 / (1 - rates.gamma), _LONGEST_HORIZON)
    for at in range(len(strengths)):
        i = start + at
        if verdict[i]:
            continue
        model, action = b.model[i] if len(b.model) else 0, np.uint64(b.action[i])
        ahead = 0.0 if b.flags[i] & TERMINATED else -np.inf
        for choice in range(0 if b.flags[i] & TERMINATED else cells.shape[1]):
            if not b.flags[i] & HAS_NEXT_MASK or b.next_mask[i, choice]:
                value = 0.0
                for j in range(active):
                    value += next_strengths[at, j] * cells[rows[at, j, 1], choice, Q]
                ahead = max(ahead, value)
        value = length = 0.0
        for j in range(active):
            value += strengths[at, j] * cells[rows[at, j, 0], action, Q]
            length += strengths[at, j] ** 2
        largest = max(figures[model, LARGEST_REWARD], abs(b.reward[i]))
        limit = _MARGIN * (largest * horizon + abs(initial))
        if not figures[model, HAS_DIVERGED]:
            alarming = not (abs(value) <= limit and abs(ahead) <= limit)
            figures[model, ALARM] = figures[model, ALARM] * _CALMING + alarming
        if (
            figures[model, HAS_DIVERGED]
            or figures[model, ALARM] >= _ALARMS
            or not abs(value) < 1e250
        ):
            figures[model, HAS_DIVERGED], verdict[i] = 1, DIVERGED
            continue
        figures[model, LARGEST_REWARD] = largest
        tries = present = 0.0
        for j in range(active):
            if strengths[at, j]:
                tries += count_try(table, model, rows[at, j, 0], action)
                present += 1
        change = 0.0
        if length > 1e-100:
            # One outlying next state must not throw every weight off, nor make one infinite.
            target = b.reward[i] + rates.gamma * max(-2 * limit, min(ahead, 2 * limit))
            change = rate_at(rates, tries / present) * (target - value)
            for j in range(active):
                cells[rows[at, j, 0], action, Q] += change / length * strengths[at, j]
        tally(figures[model], b.reward[i], change, b.flags[i])

"""Bandits, one for each state: the mean reward of each action, and how uncertain that is.

Rewards need no declared range. Without one, a state's scale is the span of the rewards seen there.
"""

import math

import numpy as np

from fyke.core.jit import kernel
from fyke.core.records import Bytes, Floats, Ints
from fyke.learning.index import Rows
from fyke.learning.prefetch import AHEAD, prefetch
from fyke.learning.table import COUNT, Table, count_try, note_masks, tally
from fyke.learning.transitions import Transitions

MEAN, WEIGHT, SQUARES, LOWEST, HIGHEST = range(1, 6)
FIELDS = 6


@kernel
def learn(
    table: Table, b: Transitions, verdict: Bytes, rows: Rows, start: int, stop: int, keep: float
) -> None:
    """Learn a block by Welford's method, with weights that fade by `keep` at each visit."""
    for i in range(start, stop):
        if i + AHEAD < stop:
            prefetch(table.cells, rows[i + AHEAD - start, 0], 8 * FIELDS * b.action[i + AHEAD] + 16)
        if verdict[i]:
            continue
        model = b.model[i] if len(b.model) else 0
        row, action, reward = rows[i - start, 0], np.uint64(b.action[i]), b.reward[i]
        if table.masked:
            note_masks(table, b, i, row, row, False)
        for other in range(table.cells.shape[1] if keep < 1 else 0):
            if table.cells[row, other, WEIGHT] > 1e-9:
                table.cells[row, other, WEIGHT] *= keep
                table.cells[row, other, SQUARES] *= keep
        arm = table.cells[row, action]
        if count_try(table, model, row, action) == 1:
            arm[LOWEST] = arm[HIGHEST] = reward
        arm[LOWEST], arm[HIGHEST] = min(arm[LOWEST], reward), max(arm[HIGHEST], reward)
        arm[WEIGHT] += 1
        error = reward - arm[MEAN]
        arm[MEAN] += error / arm[WEIGHT]
        arm[SQUARES] += error * (reward - arm[MEAN])
        tally(table.figures[model], reward, error / arm[WEIGHT], b.flags[i])


@kernel
def doubt(cells: Floats, rows: Ints, declared_span: float, c: float, spread: Floats) -> None:
    """Give each action UCB1's bonus times `c`, or for a negative `c` its belief's deviation."""
    for i in range(len(rows)):
        arms = cells[rows[i]]
        lowest, highest, visits = np.inf, -np.inf, 0.0
        for arm in arms:
            if arm[COUNT]:
                lowest, highest = min(lowest, arm[LOWEST]), max(highest, arm[HIGHEST])
                visits += arm[WEIGHT]
        span = declared_span or (highest - lowest if highest > lowest else abs(highest) or 1.0)
        logarithm = math.log1p(visits)
        for action in range(len(arms)):
            arm = arms[action]
            weight = arm[WEIGHT] or 1.0
            if c >= 0:
                spread[i, action] = c * span * math.sqrt(2 * logarithm / weight)
            else:
                # A few equal rewards show no variance. The second term stands in for it, and
                # grows with the visits so that an unlucky start is always tried again.
                variance = (max(arm[SQUARES], 0.0) + span * span * logarithm / 2) / weight
                spread[i, action] = max(math.sqrt(variance / weight), 1e-150)

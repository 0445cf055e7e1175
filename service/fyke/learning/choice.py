"""The rules by which a policy explores. Each gives every action its probability.

An action is drawn from those very probabilities, so the one that is reported is the true one.
"""

import math

import numpy as np

from fyke.core.jit import kernel, routine
from fyke.core.records import Floats, Ints
from fyke.learning.options import (
    Options,
    Schedule,
    TemporalOptions,
    ThompsonOptions,
    UcbOptions,
    as_schedule,
)
from fyke.learning.table import TIE
from fyke.learning.transitions import Flags

EPSILON_GREEDY, BOLTZMANN, OPTIMISTIC, UPPER_BOUND, SAMPLING = range(5)


def rule_of(options: Options) -> tuple[int, float, float, float]:
    """Return a rule, and the start, end and steps of its parameter's schedule."""
    if not isinstance(options, TemporalOptions):
        rules = {UcbOptions: UPPER_BOUND, ThompsonOptions: SAMPLING}
        rule, schedule = rules.get(type(options), OPTIMISTIC), Schedule(0, 0, 1)
    elif options.exploration == "boltzmann":
        rule, schedule = BOLTZMANN, as_schedule(options.temperature)
    else:
        rule, schedule = EPSILON_GREEDY, as_schedule(options.epsilon)
    return rule, float(schedule.start), float(schedule.end), float(schedule.steps)


@routine(forceinline=False)
def weigh(chances: Floats, rule: tuple[int, float, float, float], updates: float) -> None:
    """Turn values, which are -inf for masked actions, into probabilities. Ties share theirs."""
    kind, start, end, steps = rule
    parameter = end if updates >= steps else start + (end - start) * updates / steps
    top, allowed = -np.inf, 0
    for value in chances:
        top = max(top, value)
        allowed += value > -np.inf
    least, total = top - (TIE if kind == OPTIMISTIC else 0.0), 0.0
    for value in chances:
        total += math.exp((value - top) / parameter) if kind == BOLTZMANN else value >= least
    for action in range(len(chances)):
        value = chances[action]
        if kind == BOLTZMANN:
            chances[action] = math.exp((value - top) / parameter) / total
        else:
            greedy = (value >= least) / total
            chances[action] = (1 - parameter) * greedy + parameter * (value > -np.inf) / allowed


@routine
def _chance_of_being_best(q: Floats, spread: Floats, allowed: Flags, work: Floats) -> None:
    """Integrate, into `work[0]`, how likely each normal belief is to give the highest draw.

    The maximum's distribution is the product of the beliefs'. Its mass between two points is
    shared by how much each belief's logarithm grows there. The points start where the maximum is
    all but sure to be higher, and are as close as the narrowest belief that reaches there needs.
    """
    chances, before, now = work[0], work[1], work[2]
    lowest = -np.inf
    for action in range(len(q)):
        chances[action] = before[action] = 0
        if allowed[action]:
            lowest = max(lowest, q[action] - 5 * spread[action])
    below = total = reach = 0.0
    while reach < np.inf:
        logarithm, growth, narrowest = 0.0, 0.0, np.inf
        for action in range(len(q)):
            z, now[action] = (lowest - q[action] + reach) / spread[action], 0.0
            if allowed[action] and z < 6:
                now[action] = math.log(math.erfc(-max(z, -6.0) * 0.5**0.5) / 2)
                narrowest = min(narrowest, spread[action])
            logarithm += now[action]
            growth += now[action] - before[action]
        mass = math.exp(logarithm) - below
        below += mass
        for action in range(len(q)):
            if reach and growth > 0:
                chances[action] += mass * (now[action] - before[action]) / growth
            before[action] = now[action]
        reach += max(narrowest / 3, reach / 1000, 1e-300)
    for chance in chances:
        total += chance
    for action in range(len(q)):
        chances[action] /= total


@kernel
def choose(
    q: Floats,
    counts: Ints,
    allowed: Flags,
    spread: Floats,
    rule: tuple[int, float, float, float],
    updates: float,
    draw: float,
    work: Floats,
) -> tuple[int, float]:
    """Return the action that a uniform `draw` picks and its probability, or -1 if none is allowed.

    `work` has three rows of a number an action. The first is left with the probabilities.
    """
    chances, is_bandit, untried, any_allowed = work[0], rule[0] >= UPPER_BOUND, False, False
    for action in range(len(q)):
        value = q[action]
        if is_bandit:
            value = value + spread[action] if counts[action] else np.inf
        chances[action] = value if allowed[action] else -np.inf
        untried |= allowed[action] and not counts[action]
        any_allowed |= allowed[action]
    if not any_allowed:
        return -1, 0.0
    if rule[0] == SAMPLING and not untried:
        _chance_of_being_best(q, spread, allowed, work)
    else:
        weigh(chances, rule, updates)
    chosen = 0
    for action in range(len(q)):
        if chances[action] > 0:
            chosen = action
            draw -= chances[action]
            if draw < 0:
                break
    return chosen, chances[chosen]

"""Optimal values of a known decision process, with a bound on their error.

Every method ends in the same way: Gauss-Seidel sweeps of Bellman's equation, until one moves no
value by more than tolerance * (1 - gamma) / gamma. A sweep contracts by gamma, so no value is then
further than the tolerance from the optimum (Puterman, 1994, section 6.3), however it got there.
"""

from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fyke.core.errors import FykeError
from fyke.core.jit import kernel
from fyke.core.records import Floats, Ints
from fyke.learning.options import MAX_REWARD
from fyke.learning.sweeps import Extrapolator, System, close_row, relax

_SLACK = 1e-6
"""How far above 1 a row may sum, since probabilities are often rounded."""
_ROUNDING = 2e-15


class ModelError(FykeError, ValueError):
    """`solve` was not given a decision process that it can solve."""


class Solution(NamedTuple):
    """The optimal values and actions, by state."""

    values: Floats
    best: Ints
    error_bound: float
    """No value is further than this from the optimum. Only rounding can keep it above the
    tolerance: when that is less than about 2e-15 / (1 - gamma) of the largest value."""
    iterations: int


class _Model(NamedTuple):
    bounds: NDArray[np.uint32]
    columns: NDArray[np.uint32]
    chances: Floats
    rewards: Floats
    gamma: float


@kernel
def _inspect(model: _Model) -> tuple[int, float]:
    """Return the first row that is no distribution over the states, or -1, and the largest sum."""
    bounds, largest = model.bounds, 0.0
    for row in range(len(bounds) - 1):
        if not bounds[row] <= bounds[row + 1] <= len(model.columns):
            return row, 0.0
        total, fine = 0.0, True
        for at in range(np.uint64(bounds[row]), np.uint64(bounds[row + 1])):
            total += model.chances[at]
            fine &= (model.chances[at] >= 0) & (model.columns[at] < len(model.rewards))
        if not (fine and total <= 1 + _SLACK):
            return row, total
        largest = max(largest, total)
    return -1, largest


@kernel
def _improve(model: _Model, values: Floats, best: Ints, backwards: bool) -> tuple[float, int]:
    """Back up each state in turn. Return the largest change, and how many actions changed."""
    states, actions = model.rewards.shape
    largest, switched = 0.0, 0
    for step in range(states):
        state = np.uint64(states - 1 - step if backwards else step)
        first, top, choice = state * np.uint64(actions), -np.inf, 0
        for action in range(actions):
            row, ahead = first + np.uint64(action), 0.0
            for at in range(np.uint64(model.bounds[row]), model.bounds[row + np.uint64(1)]):
                ahead += model.chances[at] * values[model.columns[at]]
            value = model.rewards[state, action] + model.gamma * ahead
            choice = action if value > top else choice
            top = value if value > top else top
        largest, switched = (
            max(largest, abs(top - values[state])),
            switched + (choice != best[state]),
        )
        values[state], best[state] = top, choice
    return largest, switched


@kernel
def _follow(model: _Model, best: Ints, system: System) -> None:
    """Fill in the system whose solution is the value of following `best`."""
    filled = np.uint64(0)
    for state in range(len(best)):
        row, first, stays = state * model.rewards.shape[1] + best[state], filled, 0.0
        for at in range(np.uint64(model.bounds[row]), np.uint64(model.bounds[row + 1])):
            column, weight = model.columns[at], model.gamma * model.chances[at]
            system.columns[filled], system.weights[filled] = column, weight
            stays += weight if column == state else 0.0
            filled += np.uint64(column != state)
        close_row(system, state, first, filled, model.rewards[state, best[state]], stays)


def solve(
    P: Any,
    R: Any,
    gamma: float = 0.95,
    method: Literal["value", "policy", "lp"] = "policy",
    tolerance: float = 1e-6,
) -> Solution:
    """Solve by value iteration, modified policy iteration or linear programming.

    Row `s * actions + a` of `P`, sparse or dense, holds the probabilities of the next states. What
    it lacks of 1 ends the episode. `R` is states by actions, and -inf forbids an action.
    """
    if method not in ("value", "policy", "lp"):
        raise ModelError(f"method must be 'value', 'policy' or 'lp', not {method!r}")
    if not 0 < tolerance < np.inf:
        raise ModelError("tolerance must be above 0")
    model, contraction = _model_of(P, R, gamma)
    if method == "lp":
        values = _program(model)
    else:
        # From below the values only rise, so a good one is passed on as soon as it is found.
        lowest = model.rewards[np.isfinite(model.rewards)].min(initial=0)
        values = np.full(len(model.rewards), lowest / (1 - contraction))
    return _iterate(model, values, contraction, tolerance, method != "value")


def _iterate(
    model: _Model, values: Floats, contraction: float, tolerance: float, evaluating: bool
) -> Solution:
    states, ahead = len(values), contraction / (1 - contraction)
    best, extrapolator = np.full(states, -1), Extrapolator(values, contraction)
    room = len(model.columns) + 1
    system = System(
        np.zeros(states + 1, np.int64), np.empty(room, np.uint32), np.empty(room), np.empty(states)
    )
    sweeps, least, waited, patience, pause, current = 0, np.inf, 0, 20, 0, False
    while True:
        change, switched = _improve(model, values, best, sweeps % 2 == 1)
        sweeps += 1
        rounding = _ROUNDING * max(values.max(), -values.min())
        if change * ahead <= tolerance or change <= rounding:
            return Solution(values, best, max(change, rounding / 8) * ahead, sweeps)
        if not evaluating:
            if sweeps % 2 == 0:
                extrapolator.measure()
                extrapolator.jump()
            continue
        # Evaluation that is cut short might go round in circles. Plain sweeps cannot, so they take
        # over for longer and longer whenever there has been no progress.
        least, waited = (change, 0) if change < least / 2 else (least, waited + 1)
        if waited > patience:
            waited, pause, patience = 0, patience, 2 * patience
        if pause:
            pause, current = pause - 1, False
            continue
        if switched or not current:
            _follow(model, best, system)
            current = True
        enough = max(
            tolerance / ahead / 2, rounding / 4, change * 0.03 * min(switched / states, 0.3)
        )
        for _ in relax(system, values, contraction, enough, 4 if switched else 100):
            pass


def _program(model: _Model) -> Floats:
    """Minimise the sum of values that no allowed action can improve on (d'Epenoux, 1963)."""
    from scipy.optimize import linprog
    from scipy.sparse import csr_array

    states, actions = model.rewards.shape
    rows = np.arange(states * actions)
    spans = model.columns.astype(np.int64), model.bounds.astype(np.int64)
    ahead = csr_array((model.gamma * model.chances, *spans), (len(rows), states))
    own = csr_array((np.ones(len(rows)), (rows, rows // actions)), ahead.shape)
    allowed = np.flatnonzero(np.isfinite(model.rewards.ravel()))
    rewards = model.rewards.ravel()[allowed]
    scale = np.abs(rewards).max() or 1.0
    result = linprog(np.ones(states), (ahead - own)[allowed], -rewards / scale, bounds=(None, None))
    if result.x is None:
        raise ModelError(f"the linear program failed ({result.message}): try method='policy'")
    return result.x * scale


def _model_of(P: Any, R: Any, gamma: float) -> tuple[_Model, float]:
    """Return the checked model, and the factor by which a sweep of it contracts."""
    from scipy.sparse import csr_array, issparse

    try:
        rewards = np.array(R.toarray() if issparse(R) else R, np.float64, order="C")
        if not issparse(P) and np.ndim(P) == 3 and np.shape(P)[:2] == rewards.shape:
            P = np.reshape(P, (rewards.size, -1))
        matrix = csr_array(P, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ModelError(f"P and R must be matrices of numbers: {error}") from None
    if rewards.ndim != 2 or not rewards.size:
        raise ModelError(f"R must be states by actions, but its shape is {rewards.shape}")
    states, actions = rewards.shape
    if matrix.shape != (states * actions, states):
        wanted = f"{states * actions} by {states}, a row for each state and action"
        raise ModelError(f"P must be {wanted}, but its shape is {matrix.shape}")
    if not np.abs(rewards).max() <= MAX_REWARD:
        usable = np.abs(rewards) <= MAX_REWARD
        if not (usable | (rewards == -np.inf)).all() or not usable.any(axis=1).all():
            raise ModelError("R must be finite, or -inf for some but not all of a state's actions")
    if matrix.nnz >= 1 << 32:
        raise ModelError("P must have fewer than 2 ** 32 entries")
    bounds, columns = (
        np.require(part.view(np.uint32) if part.itemsize == 4 else part, np.uint32, "CW")
        for part in (matrix.indptr, matrix.indices)
    )
    model = _Model(bounds, columns, np.require(matrix.data, None, "CW"), rewards, float(gamma))
    row, total = _inspect(model)
    if row >= 0:
        where = f"row {row} of P (state {row // actions}, action {row % actions})"
        cause = f"sums to {total:.7g}" if total > 1 else "has a negative, NaN or misplaced entry"
        raise ModelError(f"{where} {cause}")
    if not (0 <= gamma <= 1 and gamma * total < 1 and (gamma < 1 or total < 1 - _SLACK)):
        raise ModelError("gamma must be at least 0 and below 1")
    return model, gamma * total

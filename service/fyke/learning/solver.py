"""Optimal values of a known decision process, with a bound on their error.

Every method ends in the same way: Gauss-Seidel sweeps of Bellman's equation, until one moves no
value by more than tolerance * (1 - gamma) / gamma. A sweep contracts by gamma, so no value is then
further than the tolerance from the optimum (Puterman, 1994, section 6.3), however it got there.
"""

from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fyke.core.errors import FykeError
from fyke.core.jit import kernel, routine
from fyke.core.records import Floats, Ints
from fyke.learning.options import MAX_REWARD
from fyke.learning.sweeps import (
    Accelerator,
    System,
    Watchdog,
    close_row,
    empty_system,
    is_local,
    relax,
)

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
def _inspect(model: _Model, system: System) -> tuple[int, float, float]:
    """Return the first row that is no distribution or -1, the largest sum, and the lowest of the
    states' best rewards. Give each state room in `system` for the longest of its rows."""
    (states, actions), bounds, largest, lowest = model.rewards.shape, model.bounds, 0.0, 0.0
    row = room = np.uint64(0)
    for state in range(np.uint64(states)):
        longest, top = np.uint64(0), -np.inf
        for action in range(np.uint64(actions)):
            start, end = np.uint64(bounds[row]), np.uint64(bounds[row + np.uint64(1)])
            total, fine = 0.0, start <= end <= np.uint64(len(model.columns))
            for at in range(start, end if fine else start):
                total += model.chances[at]
                if not (model.chances[at] >= 0 and model.columns[at] < states):
                    return np.int64(row), 0.0, 0.0  # type: ignore[return-value]
            if not (fine and total <= 1 + _SLACK):
                return np.int64(row), total, 0.0  # type: ignore[return-value]
            largest, longest = max(largest, total), max(longest, end - start)
            top, row = max(top, model.rewards[state, action]), row + np.uint64(1)
        system.spans[state, 0], room, lowest = room, room + longest, min(lowest, top)
    return -1, largest, lowest


@routine
def _follow(model: _Model, system: System, state: int, action: int) -> None:
    """Make a state's row of `system` that of an action."""
    row, stays = np.uint64(state * model.rewards.shape[1] + action), 0.0
    first = filled = np.uint64(system.spans[state, 0])
    for at in range(np.uint64(model.bounds[row]), np.uint64(model.bounds[row + np.uint64(1)])):
        column, weight = model.columns[at], model.gamma * model.chances[at]
        if column == state:
            stays += weight
        else:
            system.columns[filled], system.weights[filled] = column, weight
            filled += np.uint64(1)
    close_row(system, state, first, filled, model.rewards[state, action], stays)


@kernel(fastmath={"contract"})
def _improve(
    model: _Model, values: Floats, best: Ints, backwards: bool, system: System
) -> tuple[float, int]:
    """Back up each state in turn, and keep `system` that of the best actions.

    Return the largest change, and how many actions changed.
    """
    states, actions = model.rewards.shape
    largest, switched = 0.0, 0
    for step in range(states):
        signed = states - 1 - step if backwards else step
        state, top, choice = np.uint64(signed), -np.inf, 0
        first = state * np.uint64(actions)
        for action in range(actions):
            row, ahead = first + np.uint64(action), 0.0
            at, end = np.uint64(model.bounds[row]), model.bounds[row + np.uint64(1)]
            while at != end and at < np.uint64(len(model.chances)):
                ahead += model.chances[at] * values[model.columns[at]]
                at += np.uint64(1)
            value = model.rewards[state, np.uint64(action)] + model.gamma * ahead
            choice = action if value > top else choice
            top = value if value > top else top
        largest, values[state] = max(largest, abs(top - values[state])), top
        if choice != best[state]:
            _follow(model, system, signed, choice)
            best[state], switched = choice, switched + 1
    return largest, switched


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
    model = _model_of(P, R, gamma)
    system = empty_system(len(model.rewards), len(model.columns))
    row, total, lowest = _inspect(model, system)
    if row >= 0:
        state, action = divmod(row, model.rewards.shape[1])
        cause = f"sums to {total:.7g}" if total > 1 else "has a negative, NaN or misplaced entry"
        raise ModelError(f"row {row} of P (state {state}, action {action}) {cause}")
    contraction = gamma * total
    if not (0 <= gamma <= 1 and contraction < 1 and (gamma < 1 or total < 1 - _SLACK)):
        raise ModelError("gamma must be at least 0 and below 1")
    if method == "lp":
        values = _program(model)
    else:
        # From below the values only rise, so a good one is passed on as soon as it is found.
        values = np.full(len(model.rewards), lowest / (1 - contraction))
    return _iterate(model, system, values, contraction, tolerance, method != "value")


def _iterate(
    model: _Model,
    system: System,
    values: Floats,
    contraction: float,
    tolerance: float,
    evaluating: bool,
) -> Solution:
    states, ahead, sweeps = len(values), contraction / (1 - contraction), 0
    best, accelerator, watchdog = np.full(states, -1), Accelerator(values), Watchdog(20)
    local = True
    while True:
        change, switched = _improve(model, values, best, local and sweeps % 2 == 1, system)
        if sweeps == 0:
            local, endless = (
                is_local(system),
                model.chances.sum() > model.rewards.size * (1 - _SLACK),
            )
            if evaluating and endless and not local:
                accelerator.expect_shift(system)
        sweeps += 1
        rounding = _ROUNDING * max(values.max(), -values.min())
        if change * ahead <= tolerance or change <= rounding:
            return Solution(values, best, max(change, rounding / 8) * ahead, sweeps)
        if evaluating and watchdog.allows(change):
            # The more actions are still changing, the less an exact value of these is worth.
            share = switched / states * (1 if local else 3)
            enough = max(2 * tolerance / ahead, rounding / 4, change * min(share, 1))
            for _ in relax(system, accelerator, enough, 10 if switched else 100):
                pass
        elif not evaluating and sweeps % 2 == 0:
            accelerator.measure()
            accelerator.jump()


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


def _model_of(P: Any, R: Any, gamma: float) -> _Model:
    from scipy.sparse import csr_array, issparse

    try:
        rewards = np.require(R.toarray() if issparse(R) else R, np.float64, ["C", "W", "E"])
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
    if not -MAX_REWARD <= rewards.min() <= rewards.max() <= MAX_REWARD:
        usable = np.abs(rewards) <= MAX_REWARD
        if not (usable | (rewards == -np.inf)).all() or not usable.any(axis=1).all():
            raise ModelError("R must be finite, or -inf for some but not all of a state's actions")
    if matrix.nnz >= 1 << 32:
        raise ModelError("P must have fewer than 2 ** 32 entries")
    bounds, columns = (
        np.require(part.view(np.uint32) if part.itemsize == 4 else part, np.uint32, ["C", "W"])
        for part in (matrix.indptr, matrix.indices)
    )
    return _Model(bounds, columns, np.require(matrix.data, None, ["C", "W"]), rewards, float(gamma))

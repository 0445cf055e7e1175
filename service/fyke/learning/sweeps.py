"""Solves x = b + Mx for a sparse M that contracts: the value of one fixed policy.

Gauss-Seidel sweeps run forwards and then backwards, so a value travels along a chain in one step
whichever way the states are numbered. Where states mix well, all the error but one slow mode is
soon gone. The steps then shrink by a steady ratio, and Aitken's extrapolation sums them at once.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fyke.core.jit import kernel, routine
from fyke.core.records import Floats, Ints


class System(NamedTuple):
    """M in compressed rows, with nothing on its diagonal, and b."""

    bounds: Ints
    columns: NDArray[np.uint32]
    weights: Floats
    constant: Floats


@routine
def close_row(system: System, row: int, first: int, end: int, constant: float, own: float) -> None:
    """Finish a row whose entries are filled in, by dividing out the weight of its own unknown."""
    system.bounds[row], system.bounds[row + 1] = first, end
    system.constant[row] = constant / (1 - own)
    if own:
        for at in range(first, end):
            system.weights[at] /= 1 - own


@routine
def _row(system: System, x: Floats, row: int) -> float:
    at = np.uint64(row)
    value = system.constant[at]
    for entry in range(np.uint64(system.bounds[at]), np.uint64(system.bounds[at + np.uint64(1)])):
        value += system.weights[entry] * x[system.columns[entry]]
    return value


@kernel
def _sweep(system: System, x: Floats) -> None:
    for row in range(len(x)):
        x[np.uint64(row)] = _row(system, x, row)
    for row in range(len(x) - 2, -1, -1):
        x[np.uint64(row)] = _row(system, x, row)


@kernel(fastmath=True)
def _compare(x: Floats, before: Floats, step: Floats) -> tuple[float, float, float, float]:
    """Replace `step` by x - before, and `before` by x. Return its size and three products."""
    largest = new = old = both = 0.0
    for i in range(len(x)):
        change = x[i] - before[i]
        largest = max(largest, abs(change))
        new, old, both = new + change * change, old + step[i] * step[i], both + change * step[i]
        step[i], before[i] = change, x[i]
    return largest, new, old, both


class Extrapolator:
    """Follows an iteration on `x`, and jumps ahead when its steps have become geometric."""

    def __init__(self, x: Floats, gamma: float) -> None:
        self._x, self._before, self._step = x, x.copy(), np.zeros_like(x)
        self._gamma = gamma
        self._record = np.inf
        self.ratio = gamma
        """How fast the steps shrink, as far as is known."""

    def measure(self) -> float:
        """Return the largest change since the last call."""
        largest, *self._products = _compare(self._x, self._before, self._step)
        self._largest = largest
        return largest

    def jump(self) -> None:
        """Add all the steps to come, if the last two foretell them."""
        new, old, both = self._products
        if not (old > 0 and both > 0):
            return
        self.ratio = ratio = min(both / old, self._gamma)
        misfit = new - 2 * ratio * both + ratio * ratio * old
        # Each jump must start from a smaller step than the last, so they cannot go on for ever
        # without progress.
        if misfit < 0.25 * (1 - ratio) ** 2 * new and self._largest < 0.7 * self._record:
            self._record = self._largest
            self._x += ratio / (1 - ratio) * self._step
            self._before[:], self._step[:] = self._x, 0


def relax(system: System, x: Floats, gamma: float, enough: float, most: int) -> Iterator[None]:
    """Improve `x` until a step is at most `enough`, or for `most` steps. Yield after each."""
    extrapolator = Extrapolator(x, gamma)
    for _ in range(most):
        _sweep(system, x)
        largest = extrapolator.measure()
        extrapolator.jump()
        if largest <= enough:
            return
        yield

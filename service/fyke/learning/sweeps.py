"""Solves x = b + Mx for a sparse M that contracts: the value of one fixed policy.

A step is two Gauss-Seidel sweeps. Where the states' numbers follow their layout, the second runs
backwards, so that a value travels along a chain in one step whichever way it leads. What remains
are a few slow modes of the error, which shrink by little more than gamma. Anderson's acceleration
(Walker and Ni, 2011) learns them from the last steps and takes them out. They change little from
one policy to the next, so it keeps them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fyke.core.jit import kernel, routine
from fyke.core.memory import bits_float, float_bits
from fyke.core.records import Floats


class System(NamedTuple):
    """M by rows, with nothing on its diagonal, and b."""

    spans: NDArray[np.uint32]
    """Where each row's entries start and end."""
    columns: NDArray[np.uint32]
    weights: Floats
    constant: Floats


def empty_system(rows: int, entries: int) -> System:
    """Return room for a system. It has a spare entry, so a loop can write one and not keep it."""
    spans, columns = np.empty((rows, 2), np.uint32), np.empty(entries + 1, np.uint32)
    return System(spans, columns, np.empty(entries + 1), np.empty(rows))


@routine
def close_row(system: System, row: int, first: int, end: int, constant: float, own: float) -> None:
    """Finish a row whose entries are filled in, by dividing out the weight of its own unknown."""
    at = np.uint64(row)
    system.spans[at, 0], system.spans[at, 1], system.constant[at] = first, end, constant
    if own:
        system.constant[at] /= 1 - own
        for entry in range(first, end):
            system.weights[entry] /= 1 - own


@routine(forceinline=False)
def eliminate(matrix: Floats, count: int) -> None:
    """Leave the solution in column `count`. This seeks no pivots: the matrix must need none."""
    size = np.uint64(count)
    for pivot in range(size):
        for other in range(size):
            if other != pivot and matrix[other, pivot]:
                factor = matrix[other, pivot] / matrix[pivot, pivot]
                for column in range(pivot, size + np.uint64(1)):
                    matrix[other, column] -= factor * matrix[pivot, column]
    for pivot in range(size):
        matrix[pivot, size] /= matrix[pivot, pivot]


@routine
def _row(system: System, x: Floats, row: int) -> None:
    at = np.uint64(row)
    value, entry = system.constant[at], np.uint64(system.spans[at, 0])
    # Rows are short, and the second test keeps the compiler from unrolling the loop.
    while entry != system.spans[at, 1] and entry < np.uint64(len(system.weights)):
        value += system.weights[entry] * x[system.columns[entry]]
        entry += np.uint64(1)
    x[at] = value


@kernel(fastmath={"contract"})
def _sweep(system: System, x: Floats, both_ways: bool) -> None:
    for row in range(len(x)):
        _row(system, x, row)
    for row in range(len(x)):
        _row(system, x, len(x) - 1 - row if both_ways else row)


def is_local(system: System) -> bool:
    """Tell from a sample of rows whether states tend to lead to those with nearby numbers."""
    rows = np.arange(0, len(system.spans), len(system.spans) // 500 + 1)
    rows = rows[system.spans[rows, 0] < system.spans[rows, 1]]
    distances = np.abs(system.columns[system.spans[rows, 0]] - rows)
    return bool(distances.sum() <= len(rows) * len(system.spans) / 8)


# The rows of the history: x before the step, the last step, the jump that followed it, and then
# three differences between steps and the three between their results.
_BEFORE, _STEP, _JUMP, _STEPS, _RESULTS, _ROWS = 0, 1, 2, 3, 6, 9


@kernel(fastmath={"reassoc", "contract", "nsz"})
def _measure(x: Floats, history: Floats, slot: int, products: Floats) -> float:
    """Note the step that led to `x`, with its differences in `slot` unless that is negative.

    Bring `products` of the differences with each other and with the step up to date, and return
    the step's largest part.
    """
    before, last, jump = history[_BEFORE], history[_STEP], history[_JUMP]
    if slot >= 0:
        steps, results = history[_STEPS + slot], history[_RESULTS + slot]
        for i in range(len(x)):
            steps[i], results[i] = x[i] - before[i] - last[i], x[i] - before[i] + jump[i]
    new = history[_STEPS + max(slot, 0)]
    first, second, third = history[_STEPS], history[_STEPS + 1], history[_STEPS + 2]
    largest, a, b, c, d, e, f = 0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for i in range(len(x)):
        last[i] = step = x[i] - before[i]
        largest = max(largest, float_bits(abs(step)))
        a, b, c = a + first[i] * new[i], b + second[i] * new[i], c + third[i] * new[i]
        d, e, f = d + first[i] * step, e + second[i] * step, f + third[i] * step
    for row, (with_new, with_step) in enumerate(((a, d), (b, e), (c, f))):
        products[row, max(slot, 0)] = products[max(slot, 0), row] = with_new
        products[row, 3] = with_step
    return bits_float(largest)


@kernel(fastmath={"contract"})
def _jump(x: Floats, history: Floats, products: Floats, work: Floats, allowed: bool) -> None:
    """Take off the results' differences, in the amounts whose steps' would best cancel the step."""
    for row in range(3):
        for column in range(4):
            work[row, column] = products[row, column]
        work[row, row] = work[row, row] * (1 + 1e-9) + 1e-290
    eliminate(work, 3)
    a, b, c = work[0, 3], work[1, 3], work[2, 3]
    if not (allowed and abs(a) + abs(b) + abs(c) < 1e12):
        a = b = c = 0.0
    before, jump = history[_BEFORE], history[_JUMP]
    first, second, third = history[_RESULTS], history[_RESULTS + 1], history[_RESULTS + 2]
    for i in range(len(x)):
        before[i] = x[i] - (a * first[i] + b * second[i] + c * third[i])
        jump[i], x[i] = before[i] - x[i], before[i]


class Watchdog:
    """Lets a quick method go on while it halves the error now and then.

    Otherwise it gives the turn to one that is sure to converge, for longer each time.
    """

    def __init__(self, patience: int) -> None:
        self._patience, self._least, self._waited, self._pause = patience, np.inf, 0, 0

    def allows(self, error: float) -> bool:
        """Take the latest error, and tell whether the quick method has the next turn."""
        self._waited, self._pause = self._waited + 1, self._pause - 1
        if error < self._least / 2:
            self._least, self._waited = error, 0
        if self._waited > self._patience and self._pause < 0:
            self._waited, self._pause = -self._patience, self._patience
            self._patience *= 2
        return self._pause <= 0


class Accelerator:
    """Follows an iteration on `x`, which it changes in place."""

    def __init__(self, x: Floats) -> None:
        self.x = x
        self._history = np.zeros((_ROWS, len(x)))
        self._products, self._work = np.zeros((2, 3, 4))
        self._slot = self._kept = 0
        self.start()

    def expect_shift(self, system: System) -> None:
        """Keep, for good, the mode that is slowest where states mix well: the same error in all."""
        shifted, history = np.ones_like(self.x), self._history
        _sweep(system._replace(constant=np.zeros_like(self.x)), shifted, False)
        history[_RESULTS], history[_STEPS] = shifted, shifted - 1
        self._products[0, :3] = self._products[:, 0] = np.einsum(
            "ij,j", history[_STEPS:_RESULTS], history[_STEPS]
        )
        self._kept = 1

    def start(self) -> None:
        """Note that the iteration, or `x`, has been changed from outside."""
        self._history[_BEFORE] = self.x
        self._is_first, self._watchdog = True, Watchdog(30)

    def measure(self) -> float:
        """Return the largest change that the last step made."""
        self._slot = max((self._slot + (not self._is_first)) % 3, self._kept)
        slot, self._is_first = -1 if self._is_first else self._slot, False
        self._largest = _measure(self.x, self._history, slot, self._products)
        return self._largest

    def jump(self) -> None:
        """Move `x` on to where the steps so far seem to lead."""
        allowed = self._watchdog.allows(self._largest)
        _jump(self.x, self._history, self._products, self._work, allowed)


def relax(system: System, accelerator: Accelerator, enough: float, most: int) -> Iterator[None]:
    """Improve x until a step is at most `enough`, or for `most` steps. Yield after each."""
    accelerator.start()
    both_ways = is_local(system)
    for _ in range(most):
        _sweep(system, accelerator.x, both_ways)
        largest = accelerator.measure()
        accelerator.jump()
        if largest <= enough:
            return
        yield

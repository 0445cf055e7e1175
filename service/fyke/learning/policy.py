"""A policy: what to do in each state, to exploit and to explore."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from fyke.core.records import Floats, Ints
from fyke.learning.options import Options
from fyke.learning.transitions import Flags

State = Any
Action = int | str


class Entries(NamedTuple):
    """Some states' part of a policy. Every number is finite."""

    best: Ints
    values: Floats
    """The worth of following `best`."""
    q: Floats
    """States by actions: the values that exploration goes by."""
    counts: Ints
    allowed: Flags | None = None
    """Each state's latest mask. None allows everything."""
    spread: Floats | None = None
    """How uncertain each of `q` is. Only the bandits have it."""


class Policy:
    """A snapshot of a model, which later learning leaves as it is."""

    def __init__(self, options: Options, updates: int = 0) -> None:
        self.options = options
        self.updates = updates

    def put(self, states: Sequence[int | str], entries: Entries) -> None:
        """Add those states' entries, or replace them."""
        raise NotImplementedError

    def choose(self, state: State, rng: Any = None, mask: Any = None) -> tuple[int, float]:
        """Return the index of the action to try next, and the probability that it had."""
        raise NotImplementedError

    def update(
        self,
        state: State,
        action: Action,
        reward: float,
        next_state: State,
        terminated: bool = False,
        next_mask: Any = None,
    ) -> None:
        """Adjust this copy's exploring values, so that they move on between two refreshes."""
        raise NotImplementedError

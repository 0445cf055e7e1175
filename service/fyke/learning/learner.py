"""The interface of every learner.

One learner holds any number of models with the same options, so that a batch costs a few kernel
calls however many models it touches. Library users see only model 0.
"""

from collections.abc import Iterator
from typing import NamedTuple

from fyke.core.records import Bytes, Ints, Records
from fyke.learning.options import Options
from fyke.learning.policy import Entries, Policy
from fyke.learning.transitions import Transitions


class Summary(NamedTuple):
    """A model's figures."""

    updates: int
    states: int
    episodes: int
    repeats: int
    """Transitions that were dropped for their id."""
    reward: float
    """The sum of all rewards."""
    recent_reward: float
    """The mean reward of the last one to two thousand updates."""
    recent_change: float
    """How far those updates moved a value, on average: it falls as the model converges."""
    coverage: float
    """The share of the states' actions that has been tried."""
    diverged: bool
    """If so, the model must not be published, and `take_changed` leaves it out."""


class Learner:
    """Learns policies from transitions."""

    options: Options

    def add_model(self, prefix: bytes = b"") -> int:
        """Return the number of a new model, whose saved keys all start with `prefix`."""
        raise NotImplementedError

    def learn(self, batch: Transitions) -> Bytes:
        """Learn the usable transitions in order, and return a verdict on each."""
        raise NotImplementedError

    def reason(self, batch: Transitions, index: int, verdict: int) -> str:
        """Say why a transition was rejected."""
        raise NotImplementedError

    def plan(self, seconds: float | None = None) -> bool:
        """Plan for about that long at most, and return whether every value is up to date."""
        raise NotImplementedError

    def take_changed(self) -> tuple[Ints, Ints]:
        """Return the model and place of each entry that changed since the last call.

        A model's states have the places 0, 1, ... in the order in which they were first acted
        in, and keep them across a restore. After a restore, every entry counts as changed.
        """
        raise NotImplementedError

    def entries(self, model: Ints, place: Ints) -> tuple[Records, Entries]:
        """Return those entries of the policies, after their states as MessagePack values."""
        raise NotImplementedError

    def summary(self, model: int = 0) -> Summary:
        """Return a model's figures."""
        raise NotImplementedError

    def policy(self, model: int = 0) -> Policy:
        """Finish planning and return a snapshot."""
        raise NotImplementedError

    def save(self) -> Iterator[Records]:
        """Yield, in pieces of a few MB, what changed since the last call. A null value deletes."""
        raise NotImplementedError

    def restore(self, model: Ints, records: Records) -> None:
        """Take saved records in log order, each with its model's number, or -1 to skip it."""
        raise NotImplementedError

    def restored(self) -> None:
        """Finish restoring, or raise `StateError`."""
        raise NotImplementedError

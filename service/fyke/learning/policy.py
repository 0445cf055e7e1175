"""A policy: what to do in each state, to exploit and to explore.

It keeps the two apart, since values that are optimistic enough to explore by are wrong to deploy.
`best` is never an untried action while a tried one is allowed.
"""

import math
import random
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fyke.core.memory import grown
from fyke.core.records import Floats, Ints
from fyke.learning.choice import choose, rule_of
from fyke.learning.features import Features
from fyke.learning.inputs import as_action, as_mask, as_state, as_vectors
from fyke.learning.options import (
    MAX_REWARD,
    BanditOptions,
    LinearOptions,
    MbieOptions,
    Options,
    PlannerOptions,
    RMaxOptions,
    TemporalOptions,
    UcbOptions,
)
from fyke.learning.transitions import Flags, TransitionError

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
    """A snapshot of a model, which later learning leaves as it is.

    An unseen state gets an answer too: the first allowed action to exploit, and any to explore.
    A `mask` takes the place of the one last seen in that state.
    """

    def __init__(
        self,
        options: Options,
        updates: int = 0,
        places: Mapping[int | str, int] | None = None,
        entries: Entries | None = None,
    ) -> None:
        """Start empty, or own `entries`. `places` may be shared, and go on beyond them."""
        self.options = options
        self.updates = updates
        self._rule = rule_of(options)
        self._features = Features(options) if isinstance(options, LinearOptions) else None
        self._everything = np.ones(options.action_count, np.bool_)
        self._shared = places or {}
        self._added: dict[int | str, int] = {}
        self._entries = entries or self._blank(0)
        self._shared_count = len(self._entries.best)

    def __len__(self) -> int:
        return self._shared_count + len(self._added)

    def __repr__(self) -> str:
        return f"<Policy {self.options.algorithm}: {len(self)} states, {self.updates} updates>"

    @property
    def states(self) -> list[int | str]:
        """The states, or a linear model's features, in the order of `entries`."""
        return [*list(self._shared)[: self._shared_count], *self._added]

    @property
    def entries(self) -> Entries:
        """The whole table."""
        return Entries._make(
            None if column is None else column[: len(self)] for column in self._entries
        )

    def known(self, state: State) -> bool:
        """Tell whether any action has been tried in the state."""
        return bool(self._look_up(state, None)[1].any())

    def best(self, state: State, mask: Any = None) -> Action:
        """Return the action to exploit."""
        return self._named(self.best_index(state, mask))

    def best_index(self, state: State, mask: Any = None) -> int:
        """Return `best` as an index."""
        row = -1 if self._features else self._row(as_state(state))
        if row >= 0 and mask is None:
            return self._entries.best.item(row)
        q, counts, allowed, _ = self._look_up(state, mask)
        if isinstance(self.options, PlannerOptions) and row >= 0:
            planned = self._entries.best.item(row)
            if allowed[planned] and counts[planned]:
                return planned
        return _best_of(q, counts, allowed)

    def best_of_vectors(self, vectors: Floats) -> Ints:
        """Return a linear policy's `best_index` for each of many states."""
        assert self._features
        chosen, entries = np.empty(len(vectors), np.int64), self.entries
        q = np.vstack([entries.q, self._blank(1).q])
        tried = np.vstack([entries.counts, self._blank(1).counts]) > 0
        length = max(1, 1_000_000 // (self._features.active * q.shape[1]))
        for start in range(0, len(vectors), length):
            numbers, strengths = self._features(vectors[start : start + length])
            distinct, which = np.unique(numbers, return_inverse=True)
            rows = np.array([self._row(number) for number in distinct.tolist()])[which]
            values = np.einsum("if,ifa->ia", strengths, q[rows])
            known = (tried[rows] & (strengths != 0)[:, :, None]).any(axis=1)
            values[~known & known.any(axis=1, keepdims=True)] = -np.inf
            chosen[start : start + length] = values.argmax(axis=1)
        return chosen

    def value(self, state: State) -> float:
        """Return the estimated worth of exploiting from the state."""
        if self._features:
            q, counts, allowed, _ = self._look_up(state, None)
            return q.item(_best_of(q, counts, allowed))
        row = self._row(as_state(state))
        return self._entries.values.item(row) if row >= 0 else float(self.options.untried[1])

    def q(self, state: State) -> Floats:
        """Return the value of each action, as exploration sees it."""
        return self._look_up(state, None)[0].copy()

    def counts(self, state: State) -> Ints:
        """Return how often each action was tried in the state."""
        return self._look_up(state, None)[1].copy()

    def explore(self, state: State, rng: Any = None, mask: Any = None) -> Action:
        """Return the action that the algorithm would try next. `rng` has a `random()`."""
        return self._named(self.choose(state, rng, mask)[0])

    def choose(self, state: State, rng: Any = None, mask: Any = None) -> tuple[int, float]:
        """Return the index of the action to try next, and the probability that it had."""
        return self._choose(state, mask, (rng or random).random())[0]

    def probabilities(self, state: State, mask: Any = None) -> Floats:
        """Return the probability with which `explore` gives each action."""
        return self._choose(state, mask, 0.0)[1]

    def put(self, states: Sequence[int | str], entries: Entries) -> None:
        """Add those states' entries, or replace them."""
        shape = len(states), self.options.action_count
        for column, wide in zip(entries, (0, 0, 1, 1, 1, 1), strict=True):
            if column is not None and len(states) and np.shape(column) != shape[: 1 + wide]:
                raise ValueError("a policy's lists do not fit its states and actions")
        if not len(states):
            return
        if entries.allowed is not None and self._entries.allowed is None:
            allowed = np.ones(self._entries.q.shape, np.bool_)
            self._entries = self._entries._replace(allowed=allowed)
        rows = self._rows_for(states)
        for mine, given in zip(self._entries, entries, strict=True):
            if mine is not None:
                mine[rows] = True if given is None else given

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
        options, index = self.options, as_action(self.options, action)
        if not abs(reward) <= MAX_REWARD:
            raise TransitionError(f"reward {reward} is not a finite number")
        target = float(reward)
        if not (terminated or isinstance(options, BanditOptions)):
            q, _, allowed, _ = self._look_up(next_state, next_mask)
            values = q if allowed is self._everything else q[allowed]
            target += options.gamma * max(values.tolist(), default=0.0)
        if self._features:
            self._update_weights(state, index, target)
        else:
            self._update_pair(as_state(state), index, target)
        self.updates += 1

    def _update_pair(self, state: int | str, action: int, target: float) -> None:
        row = self._row(state)
        if row < 0:
            row = self._rows_for([state])[0]
        options, (best, values, q, counts, _, spread) = self.options, self._entries
        counts[row, action] = count = counts.item(row, action) + 1
        rate = 1 / count
        if isinstance(options, TemporalOptions):
            rate = options.alpha or count**-options.omega
        elif isinstance(options, RMaxOptions):
            rate = 1 / (count - options.m + 1) if count >= options.m else 0.0
        elif isinstance(options, MbieOptions):
            target += options.beta * options.reward_span / math.sqrt(count)
        elif spread is not None:
            _narrow(options, spread[row], counts[row], action)
        if rate:
            q[row, action] += max(rate, options.forgetting) * (target - q.item(row, action))
        if not counts.item(row, best.item(row)):
            best[row] = action
            if not isinstance(options, PlannerOptions):
                values[row] = q[row, action]

    def _update_weights(self, state: State, action: int, target: float) -> None:
        assert isinstance(self.options, LinearOptions)
        numbers, strengths = self._features_of(state)
        rows = self._rows_for(numbers)
        q, counts = self._entries.q, self._entries.counts
        counts[rows, action] += strengths != 0
        rate = self.options.alpha or max(counts[rows, action].mean(), 1) ** -self.options.omega
        error = target - strengths @ q[rows, action]
        weights = q[rows, action] + rate * error / (strengths @ strengths or 1) * strengths
        if np.abs(weights).max() <= MAX_REWARD:
            q[rows, action] = weights

    def _named(self, index: int) -> Action:
        actions = self.options.actions
        return index if isinstance(actions, int) else actions[index]

    def _blank(self, count: int) -> Entries:
        shape, (exploring, exploiting) = (count, self.options.action_count), self.options.untried
        return Entries(
            np.zeros(count, np.int64),
            np.full(count, exploiting, float),
            np.full(shape, exploring, float),
            np.zeros(shape, np.int64),
            None,
            np.ones(shape) if isinstance(self.options, BanditOptions) else None,
        )

    def _row(self, state: int | str) -> int:
        row = self._shared.get(state, self._shared_count)
        return row if row < self._shared_count else self._added.get(state, -1)

    def _rows_for(self, states: Sequence[int | str]) -> list[int]:
        """Return the states' rows, with blank ones for those that had none."""
        before, first, added = len(self), self._shared_count, self._added
        shared = self._shared.get
        rows = [
            row
            if (row := shared(state, first)) < first
            else added.setdefault(state, first + len(added))
            for state in states
        ]
        if len(self) > before:
            columns: list[Any] = []
            for column, blank in zip(self._entries, self._blank(1), strict=True):
                columns.append(None if column is None else grown(column, len(self)))
                if column is not None:
                    columns[-1][before : len(self)] = True if blank is None else blank
            self._entries = Entries._make(columns)
        return rows

    def _features_of(self, state: State) -> tuple[list[int], Floats]:
        assert self._features
        vectors = as_vectors(self.options, state)
        if len(vectors) != 1 or not np.abs(vectors).max() <= MAX_REWARD:
            raise TransitionError("a state must be one vector of finite numbers")
        numbers, strengths = self._features(vectors)
        return numbers[0].tolist(), strengths[0]

    def _look_up(self, state: State, mask: Any) -> tuple[Floats, Ints, Flags, Floats]:
        """Return a state's values, counts, mask and spreads."""
        _, _, q, counts, masks, spread = self._entries
        allowed = self._everything if mask is None else as_mask(self.options, mask)
        if self._features:
            numbers, strengths = self._features_of(state)
            rows = np.array([self._row(number) for number in numbers])
            seen = (rows >= 0) & (strengths != 0)
            values = strengths[seen] @ q[rows[seen]] + self.options.untried[0] * (~seen).sum()
            return values, counts[rows[seen]].max(axis=0, initial=0), allowed, values
        row = self._row(as_state(state))
        if row < 0:
            row, (_, _, q, counts, masks, spread) = 0, self._blank(1)
        if mask is None and masks is not None:
            allowed = masks[row]
        values = q[row]
        return values, counts[row], allowed, values if spread is None else spread[row]

    def _choose(self, state: State, mask: Any, draw: float) -> tuple[tuple[int, float], Floats]:
        work = np.empty((3, len(self._everything)))
        choice = choose(*self._look_up(state, mask), self._rule, float(self.updates), draw, work)
        if choice[0] < 0:
            raise TransitionError("the mask allows no action")
        return choice, work[0]


def _best_of(q: Floats, counts: Ints, allowed: Flags) -> int:
    tried = allowed & (counts > 0)
    if not allowed.any():
        raise TransitionError("the mask allows no action")
    return int(np.where(tried if tried.any() else allowed, q, -np.inf).argmax())


def _narrow(options: Options, spread: Floats, counts: Ints, action: int) -> None:
    """Follow one more try in a bandit's uncertainties, without the rewards behind them."""
    count, visits = counts.item(action), int(counts.sum())
    if count > 1:
        spread[action] *= math.sqrt(1 - max(1 / count, options.forgetting))
    elif options.reward_span:
        spread[action] = options.reward_span
    if isinstance(options, UcbOptions):
        spread *= math.sqrt(math.log1p(visits + 1) / math.log1p(visits))

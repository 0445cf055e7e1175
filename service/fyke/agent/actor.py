"""The part of an agent that acts: a local policy, and the transitions that wait to be sent.

Nothing here waits for the network. The caller's threads and the agent's own meet under one lock,
which is held only for microseconds, or for the few pages of a small change.
"""

import itertools
import os
import random
import threading
from collections.abc import Generator, Sequence
from typing import Any, Self

import msgspec
import numpy as np

from fyke.agent.records import Change, PolicyError
from fyke.learning.inputs import as_action, as_mask, as_state, is_column
from fyke.learning.options import MAX_REWARD, parse
from fyke.learning.policy import Action, Policy, State
from fyke.learning.transitions import MAX_STATE_BYTES, TransitionError
from fyke.processors.learn.forward import MAX_VALUE_BYTES

_ROWS_UNDER_LOCK = 10_000
"""A larger change is made in a copy of the policy, which then takes its place."""


class Choice(msgspec.Struct, frozen=True, gc=False):
    """An action, and what `observe` and a later evaluation need to know of it."""

    action: Action
    """A name if the agent was given names, and else an index."""
    probability: float
    """With which this action was chosen."""
    version: int
    """Of the policy that chose it, or 0 before there is one."""
    id: int
    """By which the transition counts once, however often it is sent."""
    state: Any
    mask: list[bool] | None = None

    def __await__(self) -> Generator[Any, None, Self]:
        yield from ()
        return self


class _Transition(msgspec.Struct, omit_defaults=True, gc=False):
    """In the order that workers read quickest."""

    state: Any
    action: Action
    reward: float
    next_state: Any = None
    terminated: bool = False
    truncated: bool = False
    id: int | None = None
    probability: float | None = None
    mask: list[bool] | None = None
    next_mask: list[bool] | None = None
    next_action: Action | None = None


class _Version(msgspec.Struct, frozen=True):
    policy: Policy
    number: int
    updates: int

    def is_blind_to(self, state: State) -> bool:
        """Until a published policy says how to read a vector, all vectors look the same."""
        return not self.number and type(state) is list


class Actor:
    """Acts on the latest version of a policy, or on a pinned one, and encodes what it observes."""

    def __init__(
        self, actions: int | Sequence[str], explore: bool, seed: int | None, spelling: str
    ) -> None:
        listed = list(actions) if is_column(actions) else np.asarray(actions).item()  # type: ignore[arg-type]
        self._own = parse({"algorithm": "q-learning", "actions": listed})
        self._names = self._own.action_names
        self._explores = explore
        self._random = random.Random(seed)
        # Ids ignore the seed, or a second run's transitions would be dropped as repeats.
        self._ids = itertools.count(int.from_bytes(os.urandom(8)) >> 2)
        self._encode = (msgspec.json if spelling == "json" else msgspec.msgpack).encode
        self._lock = threading.Lock()
        self.latest = _Version(Policy(self._own), 0, 0)
        self.pinned: _Version | None = None

    def warm_up(self) -> None:
        """Load the kernel that chooses, so that the first `act` need not."""
        Policy(self._own).choose(0)

    @property
    def current(self) -> _Version:
        return self.pinned or self.latest

    def act(self, state: State, mask: Any) -> Choice:
        state = _plain(state)
        allowed = None if mask is None else as_mask(self._own, mask)
        with self._lock:
            version = self.pinned or self.latest
            seen = 0 if version.is_blind_to(state) else state
            if self._explores and not self.pinned:
                index, probability = version.policy.choose(seen, self._random, allowed)
            else:
                index, probability = version.policy.best_index(seen, allowed), 1.0
        action = self._names[index] if self._names else index
        flags = None if allowed is None else allowed.tolist()
        return Choice(action, probability, version.number, next(self._ids), state, flags)

    def observe(
        self,
        choice: Choice,
        reward: float,
        next_state: State,
        terminated: bool,
        truncated: bool,
        next_mask: Any,
        next_action: Action | None,
    ) -> bytes:
        """Learn a transition locally, and return it as a record's value."""
        reward, terminated = float(reward), bool(terminated)
        if not abs(reward) <= MAX_REWARD:
            raise TransitionError(f"reward {reward} is not a finite number")
        following = None if next_state is None else _plain(next_state)
        allowed = None if next_mask is None else as_mask(self._own, next_mask)
        if next_action is not None:
            index = as_action(self._own, next_action)
            next_action = self._names[index] if self._names else index
        value = self._encode(
            _Transition(
                choice.state,
                choice.action,
                reward,
                following,
                terminated,
                bool(truncated),
                choice.id,
                choice.probability,
                choice.mask,
                None if allowed is None else allowed.tolist(),
                next_action,
            )
        )
        if len(value) > MAX_VALUE_BYTES:
            raise TransitionError(f"a transition has at most {MAX_VALUE_BYTES:,} bytes")
        with self._lock:
            version = self.latest
            if self._explores and not self.pinned and not version.is_blind_to(choice.state):
                low, high = version.policy.options.reward_range or (reward, reward)
                if low <= reward <= high:
                    action = self._names.index(choice.action) if self._names else choice.action
                    ends = terminated or following is None
                    version.policy.update(choice.state, action, reward, following, ends, allowed)
        return value

    def known(self, state: State) -> bool:
        state = _plain(state)
        with self._lock:
            return not self.current.is_blind_to(state) and self.current.policy.known(state)

    def adopt(self, change: Change, is_pin: bool) -> None:
        """Switch to a new version. Only one thread calls this and `drop`."""
        options = change.options
        if options.action_count != self._own.action_count or (
            self._names and self._names != options.action_names
        ):
            raise PolicyError(
                f"the model's actions are {options.actions!r:.200}, "
                f"but the agent was given {self._own.actions!r:.200}"
            )
        numbers = change.head.version, change.head.updates
        policy = self.latest.policy
        if change.is_whole:
            policy = change.apply()
        elif sum(len(states) for states, _ in change.pages) > _ROWS_UNDER_LOCK:
            with self._lock:
                rows = policy.states, policy.entries
            policy = change._replace(pages=[rows, *change.pages]).apply()
        with self._lock:
            if policy is self.latest.policy:
                change.apply(policy)
            if is_pin:
                self.pinned = _Version(policy, *numbers)
            else:
                self.latest = _Version(policy, *numbers)

    def drop(self, is_pin: bool) -> None:
        """Let go of the pin, or of a model that was forgotten."""
        with self._lock:
            if is_pin:
                self.pinned = None
            else:
                self.latest = _Version(Policy(self._own), 0, 0)


def _plain(state: State) -> int | str | list[float]:
    """Return a state as it goes on the wire: a copy, since environments reuse their arrays."""
    if type(state) is int and abs(state) < 1 << 63:
        return state
    if type(state) is not str and is_column(state):
        vector = np.asarray(state, np.float64).ravel()
        if not np.isfinite(vector).all():
            raise TransitionError("a state must be one vector of finite numbers")
        return vector.tolist()
    state = as_state(state)
    if type(state) is str and len(state.encode()) > MAX_STATE_BYTES:
        raise TransitionError(f"a state has at most {MAX_STATE_BYTES:,} bytes")
    return state

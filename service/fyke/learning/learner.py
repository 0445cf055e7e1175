"""The interface of every learner, and the work that all of them share.

One learner holds any number of models with the same options, so that a batch costs a few kernel
calls however many models it touches. Library users see only model 0. A batch is screened, cleared
of repeats, and then taken in blocks that stay in the cache: states become rows, and the
algorithm's kernel updates them in order.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, Self

import msgspec
import numpy as np

from fyke.core.errors import FykeError
from fyke.core.memory import grown
from fyke.core.records import NULL, Bytes, Floats, Ints, Records
from fyke.learning import table as tb
from fyke.learning.archive import Archive
from fyke.learning.index import NO_LIMIT, Rows, StateIndex
from fyke.learning.inputs import Single, as_batch
from fyke.learning.options import ALGORITHMS, OptionError, Options, parse
from fyke.learning.policy import Entries, Policy
from fyke.learning.saved import ROW, Stored, require
from fyke.learning.screen import DIVERGENCE, Screen
from fyke.learning.transitions import (
    HAS_MASK,
    REJECTED,
    TransitionError,
    Transitions,
)
from fyke.learning.window import IdWindow

BLOCK = 16_384


class DivergenceError(FykeError, ArithmeticError):
    """A model's values have grown beyond any possible return, so it has no policy."""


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
    """How far those updates moved a value, or a planner's estimates, on average."""
    coverage: float
    """The share of the states' actions that has been tried."""
    diverged: bool
    """If so, the model must not be published, and `take_changed` leaves it out."""


class Learner(ABC):
    """Learns policies from transitions. The keywords are the fields of its options."""

    algorithm: ClassVar[str]
    _fields: ClassVar[int]
    """How many numbers a pair has."""
    _saved_fields: ClassVar[int]
    """How many of those, from the first, are stored. The rest can be worked out again."""
    _value_fields: ClassVar[tuple[int, int]]
    """Which of them to explore by, and which to exploit by."""
    _looks_ahead: ClassVar[bool] = True
    _tie: ClassVar[float] = 0.0

    def __init__(self, actions: Any, gamma: float = 0.95, **options: Any) -> None:
        known = ALGORITHMS[self.algorithm].__struct_fields__
        if unknown := options.keys() - set(known):
            raise OptionError(f"unknown option {min(unknown)}: there are {', '.join(known)}")
        given = {"algorithm": self.algorithm, "actions": actions, "gamma": gamma, **options}
        self._start(parse(msgspec.to_builtins(given, enc_hook=_plain)))
        self.add_model()

    @classmethod
    def empty(cls, options: Options) -> Self:
        """Return a learner with no model yet."""
        learner = cls.__new__(cls)
        learner._start(options)
        return learner

    def _start(self, options: Options) -> None:
        self.options = options
        actions = options.action_count
        self._screen, self._single = Screen(options), Single(options)
        self._index, self._window = StateIndex(), IdWindow(options.id_window)
        self._archive = Archive(self._index, self._window, actions, self._saved_fields)
        self._table = tb.Table(
            np.zeros((0, actions, self._fields)),
            np.zeros((0, actions), np.bool_),
            np.zeros(0, np.uint8),
            np.zeros(0, np.int32),
            np.zeros((0, tb.FIGURES)),
            False,
        )
        self._rows = np.empty((BLOCK, 2), np.uint32)
        self._models = 0
        self._order = self._firsts = np.zeros(0, np.int64)
        self._places: dict[int, dict[int | str, int]] = {}

    @abstractmethod
    def _apply(self, batch: Transitions, verdict: Bytes, rows: Rows, block: range) -> None:
        """Learn a block's good transitions, whose states have those rows."""

    def _spread(self, rows: Ints) -> Floats | None:
        """Return how uncertain the rows' values are, if exploration goes by that."""
        return None

    def _add_rows(self, first: int) -> None:  # noqa: B027
        """Prepare the table's rows from `first` on, which are all zeros."""

    def update(
        self,
        state: Any,
        action: Any,
        reward: Any,
        next_state: Any = None,
        terminated: Any = False,
        truncated: Any = None,
        *,
        next_action: Any = None,
        mask: Any = None,
        next_mask: Any = None,
        id: Any = None,
    ) -> None:
        """Learn one transition, or arrays of them in order. If any is bad, none is learned."""
        batch = None
        if mask is None and next_mask is None and id is None:
            batch = self._single(
                state, action, reward, next_state, terminated, truncated, next_action
            )
        if batch is None:
            given = {"state": state, "action": action, "reward": reward, "next_state": next_state}
            given |= {"terminated": terminated, "truncated": truncated, "next_action": next_action}
            batch = as_batch(self.options, given | {"mask": mask, "next_mask": next_mask, "id": id})
        verdict, bad = self._screen(batch, self._models)
        if bad >= 0:
            where = f"transition {bad}: " if len(verdict) > 1 else ""
            raise TransitionError(where + self.reason(batch, bad, verdict[bad]))
        self._learn(batch, verdict, NO_LIMIT)
        self._require_sound(0)

    def add_model(self, prefix: bytes = b"") -> int:
        """Return the number of a new model, whose saved keys all start with `prefix`."""
        self._models += 1
        self._table = self._table._replace(figures=grown(self._table.figures, self._models))
        self._index.allow_models(self._models)
        self._archive.add_model(prefix)
        return self._models - 1

    def learn(self, batch: Transitions) -> Bytes:
        """Learn the usable transitions in order, and return a verdict on each."""
        verdict, _ = self._screen(batch, self._models)
        self._learn(batch, verdict, self.options.max_states)
        return verdict

    def reason(self, batch: Transitions, index: int, verdict: int) -> str:
        """Say why a transition was rejected."""
        assert verdict >= REJECTED
        return self._screen.reason(batch, index, verdict)

    def _learn(self, batch: Transitions, verdict: Bytes, limit: int) -> None:
        if self._models == 1 and len(batch.model):
            batch = batch._replace(model=batch.model[:0])
        if len(batch.id) and self._window.length:
            self._window.admit(batch, verdict, self._table.figures)
        if not self._table.masked and (len(batch.mask) or len(batch.next_mask)):
            self._table = self._table._replace(masked=bool(batch.flags.max() >= HAS_MASK))
        self._learn_blocks(batch, verdict, limit)

    def _learn_blocks(self, batch: Transitions, verdict: Bytes, limit: int) -> None:
        for start in range(0, len(verdict), BLOCK):
            block = range(start, min(start + BLOCK, len(verdict)))
            self._index.resolve(batch, verdict, self._rows, block, self._looks_ahead, limit)
            self._fit_table()
            self._apply(batch, verdict, self._rows, block)

    def _fit_table(self) -> None:
        """Give the table a row for every state of the index."""
        old, count = self._table, len(self._index)
        if count > len(old.marks):
            self._table = old._replace(
                cells=grown(old.cells, count),
                blocked=grown(old.blocked, count),
                marks=grown(old.marks, count, tb.UNSAVED),
                place=grown(old.place, count, -1),
            )
            self._add_rows(len(old.marks))

    def plan(self, seconds: float | None = None) -> bool:
        """Plan for about that long at most, and return whether every value is up to date."""
        return True

    def take_changed(self) -> tuple[Ints, Ints]:
        """Return the model and place of each entry that changed since the last call.

        A model's states have the places 0, 1, ... in the order in which they were first acted
        in, and keep them across a restore. After a restore, every entry counts as changed.
        """
        rows = tb.take_marked(self._table.marks, tb.UNPUBLISHED)
        model, place = self._index.models(rows), self._table.place[rows].astype(np.int64)
        wanted = (place >= 0) & (self._table.figures[model, tb.HAS_DIVERGED] == 0)
        return model[wanted], place[wanted]

    def entries(self, model: Ints, place: Ints) -> tuple[Records, Entries]:
        """Return those entries of the policies, after their states as MessagePack values."""
        rows = self._ordered()[self._firsts[model] + place]
        data, start, size = self._index.packed(rows)
        nothing = np.full(len(rows), NULL)
        return Records(data, start, nothing, start, size, place, nothing), self._entries(rows)

    def _ordered(self) -> Ints:
        """Return the rows that have places, by model and then by place."""
        states = self._table.figures[:, tb.STATES]
        if len(self._firsts) != len(states) or len(self._order) != states.sum():
            self._firsts = (states.cumsum() - states).astype(np.int64)
            rows = np.flatnonzero(self._table.place >= 0)
            self._order = np.empty_like(rows)
            self._order[self._firsts[self._index.models(rows)] + self._table.place[rows]] = rows
        return self._order

    def _entries(self, rows: Ints) -> Entries:
        table, shape = self._table, (len(rows), self.options.action_count)
        columns = (
            np.empty_like(rows),
            np.empty(len(rows)),
            np.empty(shape),
            np.empty(shape, np.int64),
        )
        tb.read_entries(table, rows, *self._value_fields, self._tie, *columns)
        allowed = None
        if table.masked and (blocked := table.blocked.take(rows, axis=0)).any():
            allowed = ~blocked
        return Entries(*columns, allowed, self._spread(rows))

    def summary(self, model: int = 0) -> Summary:
        """Return a model's figures."""
        figures = self._table.figures[model].tolist()
        updates, states = int(figures[tb.UPDATES]), int(figures[tb.STATES])
        recent = max(1, min(updates, tb.BUCKET + updates % tb.BUCKET))
        reward = figures[tb.REWARD] + figures[tb.PAST_REWARD]
        return Summary(
            updates,
            states,
            int(figures[tb.EPISODES]),
            int(figures[tb.REPEATS]),
            reward + figures[tb.OLDER_REWARD],
            reward / recent,
            (figures[tb.CHANGE] + figures[tb.PAST_CHANGE]) / recent,
            figures[tb.TRIED] / max(1, states * self.options.action_count),
            bool(figures[tb.HAS_DIVERGED]),
        )

    def policy(self, model: int = 0) -> Policy:
        """Finish planning and return a snapshot."""
        self._require_sound(model)
        self.plan()
        figures, order = self._table.figures, self._ordered()
        first = self._firsts.item(model)
        rows = order[first : first + int(figures.item(model, tb.STATES))]
        places = self._places.setdefault(model, {})
        if len(places) < len(rows):
            states = self._index.states(rows[len(places) :])
            places.update(zip(states, range(len(places), len(rows)), strict=True))
        updates = int(figures.item(model, tb.UPDATES))
        return Policy(self.options, updates, places, self._entries(rows))

    def _require_sound(self, model: int) -> None:
        if self._table.figures.item(model, tb.HAS_DIVERGED):
            raise DivergenceError(DIVERGENCE)

    def save(self) -> Iterator[Records]:
        """Yield, in pieces of a few MB, what changed since the last call. A null value deletes."""
        return self._archive.save(self._table)

    def restore(self, model: Ints, records: Records) -> None:
        """Take saved records in log order, each with its model's number, or -1 to skip it."""
        self._archive.restore(model, records)

    def _restore(self, kind: int, stored: Stored) -> None:
        if kind == ROW:
            rows = self._restored_rows(stored)
            self._archive.restore_rows(self._table, rows, stored)
        else:
            self._archive.restore_other(self._table, kind, stored)

    def _restored_rows(self, stored: Stored) -> Ints:
        """Read a state from each key, and return its row."""
        rows = self._index.rows(stored.model, stored.data, *stored.state())
        require(rows >= 0, "a state is not UTF-8")
        self._fit_table()
        return rows

    def restored(self) -> None:
        """Finish restoring, or raise `StateError`."""
        for kind, stored in self._archive.stored():
            self._restore(kind, stored)
        self._archive.restored(self._table)
        self._table = self._table._replace(masked=bool(self._table.blocked.any()))


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise OptionError(f"an option cannot be {value!r:.60}")

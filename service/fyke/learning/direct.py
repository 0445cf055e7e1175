"""The learners whose values are up to date after each transition, with nothing to plan."""

from typing import ClassVar

import numpy as np

from fyke.core.records import Bytes, Floats, Ints
from fyke.learning import bandit, linear, temporal
from fyke.learning.choice import rule_of
from fyke.learning.features import Features
from fyke.learning.index import Rows
from fyke.learning.learner import BLOCK, Learner
from fyke.learning.options import LinearOptions, Options, SarsaOptions, TemporalOptions, UcbOptions
from fyke.learning.transitions import Transitions


class _Temporal(Learner):
    _fields: ClassVar[int] = 2
    _saved_fields: ClassVar[int] = 2
    _value_fields: ClassVar[tuple[int, int]] = temporal.Q, temporal.Q

    def _start(self, options: Options) -> None:
        assert isinstance(options, TemporalOptions)
        super()._start(options)
        self._rates, on_policy = temporal.rates_of(options), isinstance(options, SarsaOptions)
        self._exploration = rule_of(options), np.empty(options.action_count * on_policy)

    def _add_rows(self, first: int) -> None:
        self._table.cells[first:, :, temporal.Q] = self.options.untried[0]

    def _apply(self, batch: Transitions, verdict: Bytes, rows: Rows, block: range) -> None:
        work = batch, verdict, rows, block.start, block.stop
        if self._table.masked or len(self._exploration[1]):
            temporal.learn(self._table, *work, self._rates, *self._exploration)
        else:
            temporal.learn_plainly(self._table, *work, self._rates)


class QLearning(_Temporal):
    """Q-learning: learns the best policy's values, whatever policy gave the transitions."""

    algorithm = "q-learning"


class SARSA(_Temporal):
    """SARSA: learns the values of the policy that explores, and so keeps clear of cliffs.

    Where a transition has no `next_action`, it takes the expectation under that policy.
    """

    algorithm = "sarsa"


class Linear(_Temporal):
    """Q-learning for states that are vectors, on given `features` or on tiles."""

    algorithm = "linear"

    def _start(self, options: Options) -> None:
        assert isinstance(options, LinearOptions)
        super()._start(options)
        self._features, self._initial = Features(options), float(options.initial)

    def _learn_blocks(self, batch: Transitions, verdict: Bytes, limit: int) -> None:
        active = self._features.active
        length = max(1, 2 * BLOCK // active)
        for start in range(0, len(verdict), length):
            block = slice(start, start + length)
            numbers, strengths = self._features(batch.vector[block])
            next_numbers, next_strengths = self._features(batch.next_vector[block])
            # Each feature is looked up as if it were a state.
            flags, model = batch.flags[block].repeat(active), batch.model[block].repeat(active)
            verdicts = verdict[block].repeat(active)
            spread = Transitions(
                numbers.ravel(), batch.action, batch.reward, next_numbers.ravel(), flags, model
            )
            rows = np.empty((numbers.size, 2), np.uint32)
            self._index.resolve(spread, verdicts, rows, range(len(rows)), True, limit)
            verdict[block] = verdicts.reshape(-1, active).max(axis=1)
            self._fit_table()
            work = batch, verdict, rows.reshape(-1, active, 2), strengths, next_strengths, start
            linear.learn(self._table, *work, self._rates, self._initial)


class _Bandit(Learner):
    _fields: ClassVar[int] = bandit.FIELDS
    _saved_fields: ClassVar[int] = bandit.FIELDS
    _value_fields: ClassVar[tuple[int, int]] = bandit.MEAN, bandit.MEAN
    _looks_ahead: ClassVar[bool] = False

    def _apply(self, batch: Transitions, verdict: Bytes, rows: Rows, block: range) -> None:
        keep = 1.0 - self.options.forgetting
        bandit.learn(self._table, batch, verdict, rows, block.start, block.stop, keep)

    def _spread(self, rows: Ints) -> Floats:
        options = self.options
        spread = np.empty((len(rows), options.action_count))
        c = float(options.c) if isinstance(options, UcbOptions) else -1.0
        bandit.doubt(self._table.cells, rows, float(options.reward_span), c, spread)
        return spread


class UCB(_Bandit):
    """A bandit for each state, which tries the action with the highest upper bound."""

    algorithm = "ucb"


class Thompson(_Bandit):
    """A bandit for each state, which tries each action as often as it is likely to be the best."""

    algorithm = "thompson"

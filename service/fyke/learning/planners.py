"""R-max and MBIE-EB: the same counts and the same planner, with two kinds of optimism.

Planning is put off until a policy is asked for, and can be done in slices. It pushes changes from
state to state, which is cheapest while they stay local. Once pushing has cost a good part of a pass
over the whole model, it leaps: a step of policy iteration on all states at once. Leaps that do not
halve the error come ever more seldom, so pushing alone always finishes the job.
"""

import math
import time
from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from fyke.core.memory import grown
from fyke.core.records import Bytes, Floats, Ints, Records
from fyke.learning import counted, leaps, links, pushing, saved
from fyke.learning.counted import CAUTIOUS, HEAD, HOPEFUL, WAITING, Plan, Terms
from fyke.learning.index import Rows
from fyke.learning.learner import Learner
from fyke.learning.options import MbieOptions, Options, RMaxOptions
from fyke.learning.saved import Stored, fixed, require
from fyke.learning.sweeps import Accelerator, empty_system, relax
from fyke.learning.table import TIE, UNSAVED
from fyke.learning.transitions import Transitions

TOLERANCE = 3.5e-7
"""How far a state's planned value can be from the exact one, unless rounding alone is more."""
_SLICE = 100_000
"""Links visited between two looks at the clock: about a millisecond."""


class Planner(Learner):
    """A learner that counts transitions and plans on them."""

    _fields: ClassVar[int] = counted.FIELDS
    _saved_fields: ClassVar[int] = counted.WORTH
    _value_fields: ClassVar[tuple[int, int]] = counted.WORTH + HOPEFUL, counted.WORTH + CAUTIOUS
    _tie: ClassVar[float] = TIE

    def _start(self, options: Options) -> None:
        super()._start(options)
        self._terms = Terms(
            gamma=float(options.gamma),
            ceiling=float(options.untried[HOPEFUL]),
            floor=float(options.untried[CAUTIOUS]),
            enough=float(options.m) if isinstance(options, RMaxOptions) else 0.5,
            bonus=options.beta * options.reward_span if isinstance(options, MbieOptions) else 0.0,
            fading=math.log1p(-options.forgetting),
            slack=TOLERANCE * (1 - options.gamma),
            span=float(options.reward_span),
        )
        self._onward, self._back = links.no_links(), links.no_links()
        self._plan = Plan(np.zeros((0, 2)), np.zeros(0, np.uint32), np.zeros(2, np.int64))
        self._workspace = pushing.workspace()
        self._leap: Iterator[None] | None = None
        self._pushed, self._patience, self._least_error = 0, 1, math.inf

    def _add_rows(self, first: int) -> None:
        count, (values, queue, ring) = len(self._table.marks), self._plan
        values = grown(values, count)
        values[first:] = self._table.cells[first:, :, counted.WORTH :] = self.options.untried
        queue = grown(np.roll(queue, -ring[HEAD]), count)
        ring[HEAD] = 0
        self._plan, self._back = Plan(values, queue, ring), links.with_nodes(self._back, count)
        self._onward = links.with_nodes(self._onward, count * self.options.action_count)

    def _apply(self, batch: Transitions, verdict: Bytes, rows: Rows, block: range) -> None:
        first = done = block.start
        while True:
            model = self._table, self._onward, self._back, self._plan, self._terms
            done = counted.learn(*model, batch, verdict, rows, first, done, block.stop)
            if done == block.stop:
                break
            self._onward, self._back = map(links.with_more_slots, (self._onward, self._back))
        self._patience, self._least_error = 1, math.inf

    def plan(self, seconds: float | None = None) -> bool:
        deadline = math.inf if seconds is None else time.perf_counter() + seconds
        ring, size = self._plan.ring, self._onward.meta.item(links.LINKS) + len(self._onward.nodes)
        while self._leap or ring[WAITING]:
            if self._leap:
                if next(self._leap, True):
                    self._leap = None
            elif self._pushed >= self._patience * max(_SLICE, size // 4):
                self._leap = self.leap()
            else:
                model = self._table, self._onward, self._back, self._plan, self._terms
                self._pushed += pushing.push(*model, self._workspace, _SLICE, self._patience < 16)
            if time.perf_counter() >= deadline and (self._leap or ring[WAITING]):
                return False
        self._pushed = 0
        return True

    def _review(self) -> tuple[float, Floats, Ints]:
        """Back up every state. Return the largest residual, all of them, and their actions."""
        count = len(self._index)
        residuals, greedy = np.empty((2, count)), np.empty((count, 2), np.int64)
        model = self._table, self._onward, self._plan, self._terms
        return leaps.review(*model, residuals, greedy), residuals, greedy

    def leap(self) -> Iterator[None]:
        """Give the greedy policies their own values. Data that comes meanwhile does no harm."""
        terms, self._pushed = self._terms, 0
        self._onward = links.tidied(self._onward)
        error, residuals, greedy = self._review()
        systems = [empty_system(len(greedy), self._onward.meta[links.LINKS]) for _ in residuals]
        for side, system in enumerate(systems):
            system.constant[:] = residuals[side]
            leaps.follow(self._table.cells, self._onward, terms, greedy, side, system)
        corrections = np.zeros_like(residuals)
        for system, correction in zip(systems, corrections, strict=True):
            yield
            yield from relax(system, Accelerator(correction), max(terms.slack, error * 1e-6), 25)
        self._plan.values[: len(greedy)] += corrections.T
        self._review()
        if error > self._least_error / 2:
            self._patience *= 2
        self._least_error = min(self._least_error, error)

    def save(self) -> Iterator[Records]:
        actions, index, onward = self.options.action_count, self._index, self._onward
        rows = np.flatnonzero(self._table.marks[: len(index)] & UNSAVED != 0)
        yield from super().save()
        nodes = (rows[:, None] * actions + np.arange(actions)).ravel()
        nodes = nodes[onward.nodes[nodes, links.UNSAVED] != 0]
        for some in saved.pieces(16 * onward.nodes[nodes, links.USED].astype(np.int64)):
            pairs, edges = links.take_unsaved(onward, nodes[some])
            (rows, action), following = np.divmod(pairs, actions), edges["key"].astype(np.int64)
            model = index.models(rows)
            sizes = self._archive.prefix_sizes(model) + index.sizes(rows) + index.sizes(following)
            for piece in saved.pieces(sizes + 11):
                states = index.packed(rows[piece]), index.packed(following[piece])
                key, value = [fixed(action[piece].astype("<u2")), *states], edges["weight"][piece]
                yield self._archive.records(model[piece], saved.EDGE, key, fixed(value))

    def _restore(self, kind: int, stored: Stored) -> None:
        if kind != saved.EDGE:
            super()._restore(kind, stored)
            return
        action, actions = stored.number(np.uint16), self.options.action_count
        weights = stored.values(np.dtype("<f8"))
        require(action < actions, "an action is unknown")
        require(np.isfinite(weights) & (weights >= 0), "a weight is not a count")
        rows, following = self._restored_rows(stored), self._restored_rows(stored)
        self._onward = links.put(self._onward, rows * actions + action, following, weights)
        self._back = links.put(self._back, following, rows, weights)

    def restored(self) -> None:
        super().restored()
        pairs = self._table.cells[: len(self._index)].reshape(-1, counted.FIELDS)
        weight, unit = pairs[:, counted.WEIGHT], pairs[:, counted.UNIT]
        nodes, slots = links.listed(self._onward, np.arange(len(pairs)))
        totals = np.bincount(nodes, self._onward.slots["weight"][slots], len(pairs))
        require(totals <= weight * unit * (1 + 1e-6), "a pair has more successors than tries")
        require((weight == 0) | ((weight >= 1) & (unit >= 1)), "a weight is not a count")
        self._review()


class RMax(Planner):
    """R-max: a pair is worth the most until it has been tried `m` times. It goes on counting."""

    algorithm = "rmax"


class MBIEEB(Planner):
    """MBIE-EB: each pair's reward has a bonus that shrinks as it is tried."""

    algorithm = "mbie-eb"

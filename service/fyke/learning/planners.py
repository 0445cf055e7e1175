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
from fyke.learning.counted import HEAD, WAITING, Plan, Terms
from fyke.learning.index import Rows
from fyke.learning.leaps import Edges
from fyke.learning.learner import Learner
from fyke.learning.options import MbieOptions, Options, RMaxOptions
from fyke.learning.saved import Stored, fixed, require
from fyke.learning.sweeps import System, relax
from fyke.learning.table import TIE
from fyke.learning.transitions import Transitions

TOLERANCE = 4e-7
"""How far a planned value can be from the exact one, unless rounding alone is more."""
_SLICE = 100_000
"""Steps of pushing between two looks at the clock: about a millisecond."""
_DRIFT = 1000
"""After this many steps for each link and pair, the sums are cleared of rounding errors."""


class Planner(Learner):
    """A learner that counts transitions and plans on them."""

    _fields: ClassVar[int] = counted.FIELDS
    _saved_fields: ClassVar[int] = counted.SUMS
    _tie: ClassVar[float] = TIE

    def _start(self, options: Options) -> None:
        super()._start(options)
        self._terms = Terms(
            float(options.gamma),
            *map(float, options.untried),
            float(options.m) if isinstance(options, RMaxOptions) else 0.5,
            float(options.beta * options.reward_span) if isinstance(options, MbieOptions) else 0.0,
            math.log1p(-options.forgetting),
            TOLERANCE * (1 - options.gamma),
        )
        self._links = links.no_links()
        self._plan = Plan(np.zeros((0, 2)), np.zeros(0, np.uint32), np.zeros(2, np.int64))
        self._pairs = np.zeros((0, self._fields))
        self._workspace = pushing.workspace()
        self._edges: Edges | None = None
        self._leap: Iterator[None] | None = None
        self._pushed = self._unreviewed = 0
        self._patience, self._least_error = 1, math.inf

    def _add_rows(self, first: int) -> None:
        count, (values, queue, ring) = len(self._table.marks), self._plan
        values = grown(values, count)
        values[first:] = self.options.untried
        queue = grown(np.roll(queue, -ring[HEAD]), count)
        ring[HEAD] = 0
        self._plan, self._links = Plan(values, queue, ring), links.with_nodes(self._links, count)
        self._pairs = self._table.cells.reshape(-1, self._fields)

    def _apply(self, batch: Transitions, verdict: Bytes, rows: Rows, block: range) -> None:
        first = done = block.start
        while True:
            model = self._table, self._links, self._plan, self._terms
            done = counted.learn(*model, batch, verdict, rows, first, done, block.stop)
            if done == block.stop:
                break
            self._links = links.with_more_slots(self._links)
        self._edges, self._patience, self._least_error = None, 1, math.inf
        self._unreviewed += len(block)

    def _describe(self, rows: Ints) -> tuple[Floats, Floats, None]:
        shape = len(rows), self.options.action_count
        hopeful, cautious = np.empty(shape), np.empty(shape)
        counted.describe(self._table.cells, self._terms, rows, hopeful, cautious)
        return hopeful, cautious, None

    def plan(self, seconds: float | None = None) -> bool:
        deadline = math.inf if seconds is None else time.perf_counter() + seconds
        ring, size = self._plan.ring, self._links.meta.item(links.LINKS) + len(self._pairs)
        while True:
            if self._leap:
                if next(self._leap, True):
                    self._leap = None
            elif self._unreviewed > _DRIFT * size + _SLICE:
                self._review()
            elif not ring[WAITING]:
                self._pushed, self._edges = 0, None
                return True
            elif self._pushed >= self._patience * max(_SLICE, size // 8):
                self._leap = self._leaping()
            else:
                model = self._table, self._pairs, self._links, self._plan, self._terms
                work = pushing.push(*model, self._workspace, _SLICE, self._patience < 16)
                self._pushed += work
                self._unreviewed += work
                if not ring[WAITING]:
                    continue
            if time.perf_counter() >= deadline:
                return False

    def _turned_round(self) -> Edges:
        if self._edges is None:
            count, total = len(self._index), self._links.meta[links.LINKS]
            bounds = np.zeros(count * self.options.action_count + 2, np.int64)
            self._edges = Edges(bounds, np.empty(total, np.uint32), np.empty(total))
            leaps.turn_round(self._pairs, self._links, self._terms, count, self._edges)
        return self._edges

    def _review(self) -> tuple[float, Floats, Ints]:
        """Work out all sums afresh. Return the largest residual, all of them, and their actions."""
        shape, self._unreviewed = (2, len(self._index)), 0
        residuals, greedy = np.empty(shape), np.empty(shape, np.int32)
        model = self._table, self._turned_round(), self._plan, self._terms
        return leaps.review(*model, residuals, greedy), residuals, greedy

    def _leaping(self) -> Iterator[None]:
        """Give the greedy policies their own values. Data that comes meanwhile does no harm."""
        terms, self._pushed = self._terms, 0
        self._turned_round()
        yield
        error, residuals, greedy = self._review()
        edges, systems = self._turned_round(), []
        for constant, actions in zip(residuals, greedy, strict=True):
            bounds = np.empty(len(actions) + 1, np.int64)
            systems.append(System(bounds, *map(np.empty_like, edges[1:]), constant))
            leaps.follow(self._table.cells, edges, terms.gamma, actions, systems[-1])
        corrections = np.zeros_like(residuals)
        for system, correction in zip(systems, corrections, strict=True):
            yield
            yield from relax(system, correction, terms.gamma, max(terms.slack, error * 1e-7), 30)
        self._plan.values[: corrections.shape[1]] += corrections.T
        self._review()
        if error > self._least_error / 2:
            self._patience *= 2
        self._least_error = min(self._least_error, error)

    def save(self) -> Iterator[Records]:
        yield from super().save()
        actions, index = self.options.action_count, self._index
        nodes = links.unsaved_nodes(self._links)
        for some in saved.pieces(24 * self._links.nodes[nodes, links.USED].astype(np.int64)):
            following, edges = links.take_unsaved(self._links, nodes[some])
            rows, action = np.divmod(edges["key"].astype(np.int64), actions)
            model, weights = index.models(rows), np.column_stack([edges["weight"], edges["stamp"]])
            sizes = self._archive.prefix_sizes(model) + index.sizes(rows) + index.sizes(following)
            for piece in saved.pieces(sizes + 19):
                key = fixed(action[piece].astype("<u2")), index.packed(rows[piece])
                key += (index.packed(following[piece]),)
                yield self._archive.records(model[piece], saved.EDGE, key, fixed(weights[piece]))

    def _restore(self, kind: int, stored: Stored) -> None:
        if kind != saved.EDGE:
            super()._restore(kind, stored)
            return
        action, actions = stored.number(np.uint16), self.options.action_count
        weights = stored.values(np.dtype(("<f8", (2,))))
        require(action < actions, "an action is unknown")
        require(np.isfinite(weights) & (weights >= 0), "a weight is not a count")
        rows, following = self._restored_rows(stored), self._restored_rows(stored)
        self._links = links.put(self._links, following, rows * actions + action, weights)

    def restored(self) -> None:
        super().restored()
        edges = self._turned_round()
        pairs = len(edges.bounds) - 2
        owners = np.arange(pairs).repeat(np.diff(edges.bounds[:-1]))
        totals = np.bincount(owners, edges.weights, pairs)
        limits = self._pairs[:pairs, counted.WEIGHT] * (1 + 1e-6)
        require(totals <= limits, "a pair has more successors than tries")
        self._review()


class RMax(Planner):
    """R-max: a pair is worth the most until it has been tried `m` times. It counts on after that."""

    algorithm = "rmax"


class MBIEEB(Planner):
    """MBIE-EB: each pair's reward has a bonus that shrinks as it is tried."""

    algorithm = "mbie-eb"

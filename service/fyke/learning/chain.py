"""A Markov chain learned from steps between nodes, which are small integers.

A step is judged by the counts as they were just before it, so the verdicts do not depend on how
the steps were batched. Its probability is then taken as (count + 1) / (steps from that node + 1):
the most that the evidence would give it once it has happened. So nothing is unlikely until its
node has been left 1 / threshold times, and a young chain stays quiet.
"""

from typing import NamedTuple

import numpy as np

from fyke.core.jit import kernel
from fyke.core.memory import grown
from fyke.core.records import Floats, Ints
from fyke.learning import links
from fyke.learning.links import Links, link

UNLIKELY = 0.001
"""A fit threshold for the probabilities that `observe` returns."""

_DENSE_NODES = 600
_RESTART = 1e-11
_MOST_WORK = 200_000_000


class Steps(NamedTuple):
    """Kinds of step, and how often each was taken."""

    previous: Ints
    following: Ints
    counts: Ints


@kernel
def _observe(
    chain: Links, totals: Floats, previous: Ints, following: Ints, chance: Floats, done: int
) -> int:
    for i in range(done, len(chance)):
        node = previous[i]
        if node >= 0:
            slot = link(chain, node, following[i])
            if slot < 0:
                return i
            chain.slots[slot].weight += 1
            totals[node] += 1
            chance[i] = chain.slots[slot].weight / totals[node]
    return len(chance)


class Chain:
    """Counts of steps. Memory follows the kinds of step that were seen."""

    def __init__(self) -> None:
        self._links = links.no_links()
        self._totals = np.zeros(0)
        self.size = 0
        """One more than the highest node seen."""

    def _fit(self, previous: Ints, following: Ints) -> None:
        if previous.shape != following.shape or following.min(initial=0) < 0:
            raise ValueError("each step needs a node to go to")
        highest = max(previous.max(initial=-1), following.max(initial=-1))
        self.size = max(self.size, int(highest) + 1)
        self._links = links.with_nodes(self._links, self.size)
        self._totals = grown(self._totals, self.size)

    def observe(self, previous: Ints, following: Ints) -> Floats:
        """Learn steps in order, and return how likely each was. One from -1 is skipped, with 1."""
        previous, following = np.array(previous, np.int64), np.array(following, np.int64)
        self._fit(previous, following)
        chance, done = np.ones(len(previous)), 0
        while True:
            done = _observe(self._links, self._totals, previous, following, chance, done)
            if done == len(chance):
                return chance
            self._links = links.with_more_slots(self._links)

    def take_changed(self) -> Steps:
        """Return the counts that have changed since the last call."""
        nodes, entries = links.take_unsaved(self._links, links.unsaved_nodes(self._links))
        return Steps(nodes, entries["key"].astype(np.int64), entries["weight"].astype(np.int64))

    def put(self, steps: Steps) -> None:
        """Set counts, as when restoring those that `take_changed` gave. The last one wins."""
        previous, following, counts = (np.array(column, np.int64) for column in steps)
        if previous.min(initial=0) < 0 or counts.min(initial=1) < 1:
            raise ValueError("a stored step needs a node to come from, and a count")
        self._fit(previous, following)
        self._links = links.put(self._links, previous, following, counts.astype(float))
        nodes = np.unique(previous)
        owners, slots = links.listed(self._links, nodes)
        self._totals[nodes] = np.bincount(owners, self._links.slots["weight"][slots])[nodes]

    def transitions(self) -> tuple[Steps, Floats]:
        """Return every kind of step, by its two nodes, and its share of those from its first."""
        nodes, slots = links.listed(self._links, np.arange(self.size))
        entries = self._links.slots[slots]
        order = np.lexsort([entries["key"], nodes])
        nodes, following, counts = nodes[order], entries["key"][order], entries["weight"][order]
        steps = Steps(nodes, following.astype(np.int64), counts.astype(np.int64))
        return steps, counts / self._totals[nodes]

    def steady_state(self) -> Floats:
        """Return the share of its time that the chain spends at each node, in the long run.

        Where every node leads to every other, this is the eigenvector of the eigenvalue 1.
        Otherwise it depends on the start: the chain starts where the steps were seen to start, and
        does so again from a node that was never left. With no steps it is all zeros.
        """
        (previous, following, _), chance = self.transitions()
        if not len(chance):
            return np.zeros(self.size)
        start = self._totals[: self.size] / self._totals.sum()
        if self.size <= _DENSE_NODES:
            matrix = np.eye(self.size)
            matrix[following, previous] -= (1 - _RESTART) * chance
            visits = np.linalg.solve(matrix, start)
            return visits / visits.sum()
        # The shares that were seen are nearly steady already. Staying put half the time changes
        # no steady state, and damps a cycle.
        shares = start
        for _ in range(max(100, _MOST_WORK // (len(chance) + 5 * self.size))):
            moved = np.bincount(following, shares[previous] * chance, self.size)
            moved += (1 - moved.sum()) * start
            settled, shares = np.abs(moved - shares).sum() < 1e-11, (shares + moved) / 2
            if settled:
                break
        return np.maximum(shares, 0)

"""Chooses the engines, from what they measure on the text. No choice changes a result.

Every rule starts in one DFA. Every few milliseconds of work, the planner reads the counters:

- A DFA that keeps building states is relieved: see `relief`.
- A group whose rules all have literals tries a filter, which steps aside when it costs more.
- A plan made for one kind of text is dropped once it has cost many times what finding it did.

Costs are estimated nanoseconds. Each trial is paid for by work already done, so none is a cliff.
"""

from dataclasses import dataclass
from itertools import takewhile
from typing import TYPE_CHECKING

import numpy as np

from fyke.matching import literals, relief
from fyke.matching.automaton import Compiled
from fyke.matching.filters import build_filter
from fyke.matching.groups import Part, Running, tabulate_quads
from fyke.matching.kernels.layout import GRAMS, Filter

if TYPE_CHECKING:
    from fyke.matching.scanning import Engines

FIRST_REVIEW, _REVIEW = 200_000, 8_000_000

_LANES_COST, _QUADS_COST, _VECTOR_COST = 0.5, 0.3, 0.06  # for each byte
_GRAM_COST = 0.7
_PLANNING_COST = 2000  # for each node
_FAIR_BUILDING = 1.0  # what building states may cost for each byte, for ever
_WARM_UP, _HOPELESS_WARM_UP = 80e6, 5e6  # and beyond that once: less, if most bytes miss
_PATIENCE, _BEARABLE = 12, 15  # patience shrinks with a cost for each byte above this
_MOST_GRACE = 2e9


@dataclass
class _Watch:
    """A group's counters at the last review, and what the planner holds against it."""

    wait: float
    due: float
    """The work left until a filter is tried, or until one is questioned."""
    misses: int = 0
    clears: int = 0
    building: int = 0
    running: int = 0
    debt: float = 0
    plain_cost: float = 0


class Planner:
    """Watches one thread's engines."""

    def __init__(self, compiled: Compiled) -> None:
        self._compiled = compiled
        self._watches: dict[Running, _Watch] = {}
        self._scanned, self._fuel = 0, FIRST_REVIEW
        self._invested = self._overpaid = self._grace = 0.0

    def review(self, engines: "Engines") -> None:
        """Look at the work since the last review, and change the plan where that should pay."""
        scanner = engines.scanner
        size, self._scanned = max(scanner.scanned - self._scanned, 1), scanner.scanned
        self._watches = {run: self._watches.get(run) or self._watch(run) for run in engines.running}
        before = [(running.part, running.literals) for running in engines.running]
        parts: list[Part] = []
        self._overpaid = overpaid = max(self._overpaid - size * 2 * _LANES_COST, 0)
        for running, watch in self._watches.items():
            parts += self._review_group(engines, running, watch, size)
        planned = len(parts) > 1 or parts[0].cuts is not None
        patience = (
            _PATIENCE / np.clip((self._overpaid - overpaid) / size / _BEARABLE, 1, _PATIENCE) ** 2
        )
        if planned and self._overpaid > max(patience, 1) * (self._invested + _HOPELESS_WARM_UP):
            # The one DFA gets longer to settle each time: it may only be slow to warm up.
            self._grace, self._invested = min(self._overpaid / max(patience, 1), _MOST_GRACE), 0
            parts = [Part(np.arange(self._compiled.rule_count))]
        if parts != [part for part, _ in before]:
            engines.install(parts)
            self._overpaid = 0
            self._invested += _PLANNING_COST * self._compiled.automaton.size
        steady = before == [(running.part, running.literals) for running in engines.running]
        self._fuel = min(2 * self._fuel, _REVIEW) if steady else FIRST_REVIEW
        scanner.fuel, scanner.sampled = self._fuel, 0

    def _watch(self, running: Running) -> _Watch:
        """Start on a group. Its literals are sought once it has run for as long as that takes."""
        nodes = np.diff(self._compiled.automaton.rule_start)[running.part.rules].sum()
        wait = 100_000 + 3000 * float(nodes)
        return _Watch(wait, wait)

    def _review_group(
        self, engines: "Engines", running: Running, watch: _Watch, size: int
    ) -> list[Part]:
        cache, (building, spent) = running.group.cache, running.costs()
        cost = spent - watch.running + size * _base_cost(running)
        extra = building - watch.building - size * _FAIR_BUILDING
        hopeless = cache.clears > watch.clears or 3 * (cache.misses - watch.misses) > size
        if cache.misses > watch.misses or not cache.quad_stride:
            tabulate_quads(self._compiled, cache)
        watch.misses, watch.clears, watch.building, watch.running = (
            cache.misses,
            cache.clears,
            building,
            spent,
        )
        watch.debt = max(watch.debt + extra, 0)
        self._overpaid += cost
        self._invested += max(extra, 0)
        if (
            watch.debt
            > (_HOPELESS_WARM_UP if hopeless else _WARM_UP * running.part.share) + self._grace
        ):
            watch.debt, self._grace = 0, 0
            activity = relief.survey(engines.work, running, engines.sample())
            parts = relief.relieve(self._compiled, running, activity, engines.memory)
            if parts == [running.part]:  # nothing helps, so do not ask again soon
                self._grace = _WARM_UP
            return parts
        self._review_filter(engines, running, watch, cost / size, size)
        return [running.part]

    def _review_filter(
        self, engines: "Engines", running: Running, watch: _Watch, cost: float, size: int
    ) -> None:
        """Try a filter when it is due, and drop one that costs more for each byte than none did."""
        if not running.literals:
            watch.plain_cost, watch.due = cost, watch.due - cost * size
            if watch.due <= 0:
                self._try_filter(engines, running, watch)
            return
        watch.due -= max(cost - _LANES_COST, 0) * size
        if cost > watch.plain_cost:
            watch.due = watch.wait = min(4 * watch.wait + _REVIEW, 1000 * _REVIEW)
        elif watch.due > 0:  # or else measure again without it, which may have become cheaper
            return
        running.search(None, Filter())
        watch.running = running.costs()[1]
        engines.refresh()

    def _try_filter(self, engines: "Engines", running: Running, watch: _Watch) -> None:
        sample = literals.Sample(engines.sample())
        if found := find_literals(self._compiled, running.part, sample):
            running.search(found, build_filter(found, sample))
            watch.due = 10 * watch.wait + 2 * _REVIEW
            engines.refresh()
        else:
            watch.due = np.inf


def find_literals(
    compiled: Compiled, part: Part, sample: literals.Sample
) -> literals.Literals | None:
    """Return what to search for before all of a part's rules, or None if there is nothing."""
    trees, utf8 = [compiled.trees[rule] for rule in part.rules], bool(compiled.automaton.utf8)
    each = list(takewhile(bool, (literals.required(tree, utf8, sample) for tree in trees)))
    choices = [literals.window(trees, utf8)]
    if trees and len(each) == len(trees):
        choices.append(literals.join(list(filter(None, each))))
    return min(filter(None, choices), key=sample.cost, default=None)


def _base_cost(running: Running) -> float:
    group = running.group
    if group.filter.kind:
        return _GRAM_COST / group.filter.stride if group.filter.kind == GRAMS else _VECTOR_COST
    return (_QUADS_COST if group.cache.quad_stride else _LANES_COST) * group.lanes

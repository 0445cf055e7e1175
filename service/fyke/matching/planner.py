"""Chooses the engines, from what they measure on the text. No choice changes a result.

Every rule starts in one DFA. Between blocks, the planner reads each group's counters:

- A DFA that keeps building states is relieved. Rules that keep many threads alive get a group of
  their own, and if that thrashes too, the bit-parallel engine. If no rule is to blame alone, the
  parts that come after the rules' literals become tails.
- A group whose rules all have literals tries a filter, which steps aside when it costs more.
- A plan made for one kind of text is dropped once it has cost many times what finding it did.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fyke.matching import literals
from fyke.matching.automaton import Compiled
from fyke.matching.filters import build_filter
from fyke.matching.groups import Part, Running, pair_up
from fyke.matching.kernels import driver
from fyke.matching.kernels.layout import CHAR, GRAMS, HEAD, Filter, Work
from fyke.matching.kernels.survey import count_live

if TYPE_CHECKING:
    from fyke.matching.scanning import Engines

MAX_GROUPS = 8

# Costs are in nanoseconds, as the driver estimates them.
FIRST_REVIEW, _REVIEW = 200_000, 8_000_000
_LANES_COST, _NIBBLES_COST, _GRAM_COST = 0.45, 0.07, 0.55  # for each byte, or each gram
_FAIR_MISSES = 1.0  # what building states may cost for each byte, for ever
_WARM_UP, _HOPELESS_WARM_UP = 100e6, 8e6  # and beyond that once: less, if most bytes miss
_PATIENCE = 30

WILD = 1.5  # a rule is wild if, on average, this many of its classes are live at once
_COLD = 0.1  # a node that is live on fewer bytes than this share makes a cheap tail
_SURVEY_LIMIT = 2_000_000


@dataclass
class _Watch:
    """What the planner remembers of a group."""

    misses: int = 0
    clears: int = 0
    spent: float = 0
    debt: float = 0
    plain_cost: float = 0
    next_filter: float = 0
    filter_wait: float = 0


class Planner:
    """Watches one thread's engines."""

    def __init__(self, compiled: Compiled) -> None:
        self._compiled = compiled
        self._watches: dict[Running, _Watch] = {}
        self._scanned, self._fuel = 0, FIRST_REVIEW
        self._invested = self._overpaid = 0.0

    def review(self, engines: "Engines") -> None:
        """Look at the work since the last review, and change the plan where that should pay."""
        scanner = engines.scanner
        size, self._scanned = max(scanner.scanned - self._scanned, 1), scanner.scanned
        self._watches = {run: self._watches.get(run) or self._watch(run) for run in engines.running}
        parts, cost = [], 0.0
        before = [(running, running.literals) for running in engines.running]
        for running, watch in self._watches.items():
            spent = _spent(running)
            plain = (spent - watch.spent) / size + _base_cost(running)
            watch.spent, cost = spent, cost + plain
            if running.group.cache.misses > watch.misses:
                pair_up(self._compiled, running.group.cache)
            if self._thrashes(running, watch, size):
                room = (
                    MAX_GROUPS - len(engines.running) - len(parts) + engines.running.index(running)
                )
                parts += self._relieve(engines, running, room > 0)
            else:
                parts.append(running.part)
                self._consider_filter(engines, running, watch, plain)
        self._overpaid = max(self._overpaid + size * (cost - 2 * _LANES_COST), 0)
        planned = len(parts) > 1 or parts[0].cuts is not None
        if planned and self._overpaid > _PATIENCE * (self._invested + _HOPELESS_WARM_UP):
            parts, self._invested = [Part(np.arange(self._compiled.rule_count))], 0
        if parts != [running.part for running in engines.running]:
            engines.install(parts)
            self._overpaid = 0
            self._invested += 50 * self._compiled.automaton.size * len(parts)
        steady = before == [(running, running.literals) for running in engines.running]
        self._fuel = min(2 * self._fuel, _REVIEW) if steady else FIRST_REVIEW
        scanner.fuel, scanner.sampled = self._fuel, 0

    def _watch(self, running: Running) -> _Watch:
        # Finding literals costs about as much as scanning 1 KiB for each node of the rules.
        nodes = np.diff(self._compiled.automaton.rule_start)[running.part.rules].sum()
        wait = 100_000 + 500 * min(nodes, 200 * len(running.part.rules))
        return _Watch(next_filter=wait, filter_wait=wait)

    def _thrashes(self, running: Running, watch: _Watch, size: int) -> bool:
        cache = running.group.cache
        misses, cleared = cache.misses - watch.misses, cache.clears > watch.clears
        watch.misses, watch.clears = cache.misses, cache.clears
        extra = misses * driver.MISS_COST - size * _FAIR_MISSES
        watch.debt = max(watch.debt + extra, 0)
        self._invested += max(extra, 0)
        if watch.debt < (_HOPELESS_WARM_UP if cleared or 3 * misses > size else _WARM_UP):
            return False
        watch.debt = 0
        return True

    def _relieve(self, engines: "Engines", running: Running, may_split: bool) -> list[Part]:
        """Return what should replace a part whose DFA thrashes."""
        part, automaton = running.part, self._compiled.automaton
        activity = survey(engines.work, running, engines.sample())
        heat = rule_heat(self._compiled, activity)[part.rules]
        wild = heat >= WILD
        if may_split and wild.any() and not wild.all():
            return [Part(part.rules[~wild], part.cuts), Part(part.rules[wild])]
        heads = broad_nodes(self._compiled) & (running.group.role[: automaton.size] == HEAD)
        cold = heads & (activity > 0) & (activity < _COLD)
        if wild.all() or not cold.any():
            if may_split and len(part.rules) > 1:
                order = part.rules[np.argsort(heat, kind="stable")]
                return [Part(np.sort(order[half::2]), part.cuts) for half in (0, 1)]
            if wild.all():
                return [Part(part.rules, np.zeros(1, np.int64))]
        cuts = np.flatnonzero(cold if cold.any() and not wild.any() else heads & (activity > 0))
        if not len(cuts):
            return [part]
        return [Part(part.rules, cuts if part.cuts is None else np.union1d(cuts, part.cuts))]

    def _consider_filter(
        self, engines: "Engines", running: Running, watch: _Watch, cost: float
    ) -> None:
        if running.literals:
            if cost > watch.plain_cost:
                running.search(None, Filter())
                watch.filter_wait = min(4 * watch.filter_wait + _REVIEW, 1e3 * _REVIEW)
                watch.next_filter, watch.spent = watch.filter_wait, _spent(running)
                engines.refresh()
            return
        watch.next_filter -= self._fuel - engines.scanner.fuel
        watch.plain_cost = cost
        if watch.next_filter <= 0:
            sample = literals.Sample(engines.sample())
            if found := find_literals(self._compiled, running.part, sample):
                running.search(found, build_filter(found, sample))
                engines.refresh()
            else:
                watch.next_filter = np.inf


def find_literals(
    compiled: Compiled, part: Part, sample: literals.Sample
) -> literals.Literals | None:
    """Return literals for all of a part's rules, or None if one of them has none."""
    found = []
    for rule in part.rules:
        choice = literals.required(compiled.trees[rule], bool(compiled.automaton.utf8), sample)
        if choice is None:
            return None
        found.append(choice)
    return literals.join(found) if found else None


def survey(work: Work, running: Running, text: bytes) -> np.ndarray:
    """Return the share of a text's characters after which each merged node is live."""
    live = np.zeros(work.automaton.size, np.int64)
    array = np.frombuffer(bytearray(text), np.uint8)
    return live / max(
        count_live(work.address, running.group.address, array, live, _SURVEY_LIMIT), 1
    )


def broad_nodes(compiled: Compiled) -> np.ndarray:
    """Tell of each node whether it takes more than one letter. Only such nodes blow a DFA up."""
    broad = [
        sum(high - low + 1 for low, high in ranges) > 4
        or len(
            {chr(c).casefold() for low, high in ranges for c in range(low, min(high, 0x10FFFF) + 1)}
        )
        > 1
        for ranges in compiled.labels
    ]
    codes = compiled.automaton.code[: compiled.automaton.size]
    takes = codes & 15 == CHAR
    takes[takes] = np.array(broad, bool)[codes[takes] >> 4]
    return takes


def rule_heat(compiled: Compiled, activity: np.ndarray) -> np.ndarray:
    """Return how many broad nodes of each rule are live at once, on average."""
    automaton = compiled.automaton
    counted = broad_nodes(compiled) & (automaton.own % automaton.size == np.arange(automaton.size))
    return np.bincount(automaton.rule_of, activity[automaton.merged] * counted, compiled.rule_count)


def _spent(running: Running) -> float:
    """Return all that a group has cost so far, but for building states and for plain bytes."""
    group = running.group
    return driver.cost.py_func(group) - driver.MISS_COST * group.cache.misses


def _base_cost(running: Running) -> float:
    group = running.group
    if group.filter.kind:
        return _GRAM_COST / group.filter.stride if group.filter.kind == GRAMS else _NIBBLES_COST
    return _LANES_COST * group.lanes

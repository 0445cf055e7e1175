"""A plan says which engines run which rules. This builds the groups that carry one out."""

from dataclasses import dataclass

import numpy as np

from fyke.core.records import Ints
from fyke.matching.automaton import Compiled
from fyke.matching.kernels import dfa
from fyke.matching.kernels.layout import (
    ENDINGS,
    HEAD,
    NOTHING,
    TAIL,
    Bits,
    Cache,
    Filter,
    Group,
    Work,
)
from fyke.matching.kernels.survey import spread_tails
from fyke.matching.literals import Literals
from fyke.matching.tails import lay_out

MAX_PIECES = 1024
"""The most pieces in a block."""


@dataclass(frozen=True, eq=False)
class Part:
    """Some rules of a plan. The DFA runs them, but for the merged nodes from `cuts` on.

    Those are tails, for the bit-parallel engine. Node 0 among them leaves the DFA nothing.
    """

    rules: Ints
    cuts: Ints | None = None


class Running:
    """A part at work: its `group`, and the `literals` that it now searches for, if any."""

    def __init__(self, compiled: Compiled, work: Work, part: Part, memory: int) -> None:
        self.part = part
        automaton = compiled.automaton
        chosen = np.zeros(max(compiled.rule_count, 1), bool)
        chosen[part.rules] = True
        nodes = chosen[automaton.rule_of]
        role = np.zeros(2 * automaton.size, np.uint8)
        role[automaton.merged[nodes]] = HEAD
        if part.cuts is not None:
            role[part.cuts[role[part.cuts] == HEAD]] = TAIL
            spread_tails(work.address, role)
        role[automaton.size :] = role[automaton.merged] * nodes
        bits = Bits()
        if part.cuts is not None:
            bits = lay_out(compiled, role, chosen, memory // 4)
            memory = max(memory - bits.moves.nbytes - bits.tables.nbytes, memory // 4)
        self.group = Group(
            role=role,
            cache=_cache(compiled, 0 if bits.rooted else memory),
            bits=bits,
            left_start=np.empty(MAX_PIECES + 1, np.int32),
        )
        self.search(None, Filter())

    def search(self, literals: Literals | None, search: Filter) -> None:
        """Put a filter in front of the engines, or an empty one to take it away."""
        self.literals: Literals | None = literals
        self.group.filter = search
        self.group.lanes = not (search.kind or self.group.bits.rooted)


def _cache(compiled: Compiled, memory: int) -> Cache:
    """Make an empty cache. It has room for two states at least, and touches memory as it fills."""
    width = compiled.automaton.classes + ENDINGS
    row = dfa.row_size.py_func(width)
    largest_note = dfa.NOTE + 10 * compiled.automaton.size
    notes_limit = memory // 4 * 3 // 10
    cache = Cache(
        width=width,
        table=np.empty(max(memory // 4 * 2 // 3, 2 * row), np.int32),
        table_used=row,
        notes=np.empty(notes_limit + dfa.NOTE + largest_note, np.int32),
        notes_used=dfa.NOTE,
        notes_limit=notes_limit,
        buckets=np.zeros(1 << (memory >> 10).bit_length(), np.int32),
        states=1,
    )
    cache.table[:row] = cache.notes[: dfa.NOTE] = 0
    cache.notes[dfa.PREVIOUS] = NOTHING
    return cache

"""A plan says which engines run which rules. This builds the groups that carry one out."""

from dataclasses import dataclass

import numpy as np

from fyke.core.records import Ints
from fyke.matching.automaton import Compiled
from fyke.matching.kernels import dfa, driver
from fyke.matching.kernels.layout import (
    COLUMNS,
    END_COLUMN,
    FIRST,
    HEAD,
    LOST,
    NOTHING,
    QUAD,
    TAIL,
    TRUE_255,
    WAITING,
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

_FIRST_STRIDE = 96
_MOST_QUADS = 1 << 18  # entries in a table that takes four bytes at a step


@dataclass(frozen=True, eq=False)
class Part:
    """Some rules of a plan. The DFA runs them, but for the merged nodes from `cuts` on.

    Those are tails, for the bit-parallel engine. Node 0 among them leaves the DFA nothing.
    `share` is the part's share of the memory.
    """

    rules: Ints
    cuts: Ints | None = None
    share: float = 1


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
        bits, self._tail_bytes = Bits(), 0
        if part.cuts is not None:
            bits = lay_out(compiled, role, chosen, memory // 2)
            self._tail_bytes = bits.moves.nbytes + bits.tables.nbytes
            memory = max(memory - self._tail_bytes, memory // 4)
        self.group = Group(
            role=role,
            cache=_cache(compiled, min(memory, 1 << 17) if bits.rooted else memory),
            bits=bits,
            guess=FIRST,
            idle=FIRST,
            left_bounds=np.empty(2 * MAX_PIECES, np.int32),
        )
        self.search(None, Filter())

    @property
    def nbytes(self) -> int:
        """The memory that the engines' tables take now."""
        cache = self.group.cache
        return 2 * COLUMNS * cache.stride + 4 * cache.notes_used + self._tail_bytes

    def costs(self) -> tuple[int, int]:
        """Return the driver's estimates of the time spent so far, on building and on running."""
        return driver.building_cost.py_func(self.group), driver.running_cost.py_func(self.group)

    def search(self, literals: Literals | None, search: Filter) -> None:
        """Put a filter in front of the engines, or an empty one to take it away."""
        self.literals: Literals | None = literals
        self.group.filter = search
        self.group.lanes = not (search.kind or self.group.bits.rooted)


def _cache(compiled: Compiled, memory: int) -> Cache:
    """Make an empty cache. It has room for one state at least, and touches memory as it fills."""
    most_states, notes_limit = memory * 2 // 3 // (2 * COLUMNS), memory // 4 * 3 // 10
    cache = Cache(
        table=np.empty(COLUMNS * min(max(most_states, _FIRST_STRIDE), 2 * LOST), np.uint16),
        stride=_FIRST_STRIDE,
        origin=_FIRST_STRIDE // 3 - LOST,
        lowest=LOST - QUAD + 1,
        highest=WAITING,
        most_states=max(most_states, QUAD + 3),
        note_of=np.empty(2 * LOST, np.int32),
        actions=np.empty(2 * LOST, np.int32),
        notes=np.empty(notes_limit + 2 * dfa.NOTE + 10 * compiled.automaton.size, np.int32),
        notes_used=dfa.NOTE,
        notes_limit=notes_limit,
        buckets=np.zeros(1 << min(memory >> 10, (1 << 16) - 1).bit_length(), np.int32),
    )
    cache.table[: COLUMNS * _FIRST_STRIDE], cache.notes[: dfa.NOTE] = LOST, 0
    cache.note_of[FIRST], cache.notes[dfa.PREVIOUS] = 0, NOTHING
    cache.actions[FIRST], cache.actions[LOST] = 0, -1
    return cache


def tabulate_quads(compiled: Compiled, cache: Cache) -> None:
    """Let the lanes of a small DFA take four bytes at a step, by the transitions built so far."""
    cache.quad_stride, count = 0, cache.highest - cache.lowest + 1
    if count > _MOST_QUADS >> 8:
        return
    automaton, first = compiled.automaton, cache.origin + cache.lowest
    table = cache.table[: COLUMNS * cache.stride].reshape(COLUMNS, -1)[:, first : first + count]
    chosen = table[[*automaton.class_byte[:-1], TRUE_255, END_COLUMN]]
    numbers: dict[bytes, int] = {}
    number_of = np.array(
        [numbers.setdefault(row.tobytes(), len(numbers)) for row in chosen], np.uint8
    )
    if len(numbers) > 16 or count * len(numbers) ** 4 > _MOST_QUADS:
        return
    columns = np.frombuffer(b"".join(numbers), np.uint16).reshape(len(numbers), count)
    true = number_of[automaton.byte_class]
    both = (true, np.append(true[:-1], number_of[-1]))
    cache.pair_class = np.concatenate([np.add.outer(b * len(columns), b).ravel() for b in both])
    pairs = columns[:, columns - cache.lowest].reshape(-1, count)
    cache.pairs, cache.quad_table = (
        len(pairs),
        pairs[:, pairs - cache.lowest].swapaxes(0, 1).ravel(),
    )
    cache.quad_stride, cache.quad_origin = count, -cache.lowest

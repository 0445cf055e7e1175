"""The tables of the bit-parallel engine, laid out from the nodes that it is to run."""

import numpy as np

from fyke.matching.automaton import Compiled
from fyke.matching.kernels import layout
from fyke.matching.kernels.layout import ACCEPT, CHAR, START, TAIL, Bits, Move, Unit, Word
from fyke.matching.kernels.vectors import NIBBLE_BYTES

_LENIENT = 116  # a loop that takes so many of the ASCII characters can rest
_RESTLESS = 40_000  # unless more triples of bytes than this would wake it
_SHORTEST, _LONGEST = 4, 32  # gaps and runs that are worth a look ahead
_MOST_NEEDED = 12  # and how many different bytes may end such a gap


def lay_out(compiled: Compiled, role: np.ndarray, rules: np.ndarray, memory: int) -> Bits:
    """Give a bit to each tail that takes a character. `rules` is a mask of the group's."""
    return _Layout(compiled, role, rules).bits(memory)


def word_bytes(compiled: Compiled) -> int:
    """Return about how much memory each word takes."""
    return 8 * Move.length * compiled.automaton.classes + 2048


def lenient_loops(compiled: Compiled, nodes: np.ndarray) -> np.ndarray:
    """Tell of each of some nodes whether it follows itself on nearly every character."""
    index, targets = compiled.edges_from(nodes)
    looped = index[targets == nodes[index]]
    opens, kind = _openings(compiled, nodes[looped])
    result = np.zeros(len(nodes), bool)
    result[looped] = (opens[:, :128].sum(axis=1) >= _LENIENT)[kind]
    return result


def _openings(compiled: Compiled, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return rows of the bytes before which a node could matter, and each node's row."""
    automaton, labels = compiled.automaton, len(compiled.labels)
    opens = np.ones((labels + 2, 256), bool)
    opens[:labels] = np.unpackbits(automaton.label_bits.view(np.uint8), bitorder="little").reshape(
        -1, 256
    )
    if automaton.utf8:
        opens[:labels, 0x80:] = (automaton.label_wide != layout.NONE)[:, None]
    opens[-1] = np.isin(np.arange(256), (10, 13))
    codes = automaton.code[nodes]
    at_end = np.isin(codes & 15, (layout.LINE_END, layout.TEXT_END))
    return opens, np.where(codes & 15 == CHAR, codes >> 4, labels + at_end)


class _Layout:
    """The `nodes` with the `bit` of each, and their edges, from a `source` bit to a node."""

    def __init__(self, compiled: Compiled, role: np.ndarray, rules: np.ndarray) -> None:
        self.compiled = compiled
        automaton = compiled.automaton
        kinds, own = automaton.code[: automaton.size] & 15, automaton.own
        firsts = own % automaton.size == np.arange(automaton.size)
        takes = (kinds == CHAR) | (kinds == START)
        places = np.flatnonzero(takes & firsts & rules[automaton.rule_of] & (role[own] == TAIL))
        self.nodes = own[places]
        unit_rules, first_node, unit_of, counts = np.unique(
            automaton.rule_of[places], return_index=True, return_inverse=True, return_counts=True
        )
        lengths = counts + 63 >> 6
        self.units = units = Unit.rows(len(counts))
        units["rule"], units["last"], units["high"] = unit_rules, np.cumsum(lengths) - 1, -1
        units["first"] = units["last"] + 1 - lengths
        self.words = Word.rows(lengths.sum())
        self.words["unit"] = np.repeat(np.arange(len(units)), lengths)
        self.bit = 64 * units["first"][unit_of] + np.arange(len(places)) - first_node[unit_of]
        self.roots = self.bit[kinds[places] == START]
        index, self.targets = compiled.edges_from(self.nodes)
        self.source = self.bit[index]

    def mask(self, bits: np.ndarray) -> np.ndarray:
        flags = np.zeros(64 * len(self.words), bool)
        flags[bits] = True
        return np.packbits(flags, bitorder="little").view("<i8")

    def bits(self, memory: int) -> Bits:
        automaton, source, words = self.compiled.automaton, self.source, self.words
        bit_of = np.full(2 * automaton.size, -1, np.int32)
        node_of = np.zeros(64 * len(words), np.int32)
        bit_of[self.nodes], node_of[self.bit] = self.bit, self.nodes
        target, final = bit_of[self.targets], automaton.code[self.targets] & 15 == ACCEPT
        shift, loop = target == source + 1, target == source
        near = (target >> 6 == source >> 6) & ~shift & ~loop
        far = ~(final | shift | loop | near)
        words["final"], words["leaving"] = (
            self.mask(source[final]),
            self.mask(source[shift]) & -1 << 63,
        )
        moves = self._moves(self.mask(target[shift]), self.mask(source[loop]), near, far)
        module, tables = _tables(words, source[near], target[near], memory - moves.nbytes)
        return Bits(
            rooted=len(self.roots) > 0,
            bit_of=bit_of,
            node_of=node_of,
            alike=_alike(source[far], self.targets[far], len(node_of)),
            waking=self._waking(),
            telling=self._telling(target),
            word_rows=words,
            moves=moves.ravel(),
            units=self.units,
            active=np.empty(len(self.units) + 1, np.int32),
            module=module,
            tables=tables,
        )

    def _moves(
        self, entered: np.ndarray, looped: np.ndarray, near: np.ndarray, far: np.ndarray
    ) -> np.ndarray:
        automaton, source = self.compiled.automaton, self.source
        opens, node_row = _openings(self.compiled, self.nodes)
        target_row = _openings(self.compiled, self.targets)[1]
        # Whether a label with only some of the wide characters holds one is left to the plain step.
        unsure = np.append(automaton.label_wide == layout.SOME, [False, False])
        moves = Move.rows(len(self.words) * automaton.classes).reshape(-1, automaton.classes)
        roots, asked = self.mask(self.roots), self.mask(source[unsure[target_row]])
        near_sources, near_rows = source[near], target_row[near]
        far_sources, far_rows = source[far], target_row[far]
        for move, byte in zip(moves.T, automaton.class_byte, strict=True):
            wide = bool(automaton.utf8 and byte >= 0x80)
            holds = opens[:, byte] & ~(unsure & wide)
            move["holds"] = self.mask(self.bit[holds[node_row]])
            move["enter"], move["stay"] = move["holds"] & entered, move["holds"] & looped | roots
            move["near"] = self.mask(near_sources[holds[near_rows]])
            move["far"] = self.mask(far_sources[holds[far_rows]]) | asked * wide
            move["slow"] = move["near"] | move["far"] | self.words["final"] | -wide
        return moves

    def _telling(self, target: np.ndarray) -> np.ndarray:
        """Find the gap or run that each unit starts with, and return tables of what ends it."""
        opens, row = _openings(self.compiled, self.targets)
        tables = np.zeros((len(self.units), NIBBLE_BYTES, 2, 16), np.uint8)
        for unit, table in zip(self.units, tables, strict=True):
            first = 64 * unit["first"]
            edges = slice(*self.source.searchsorted([first, first + _LONGEST]))
            sources, targets = self.source[edges] - first, target[edges] - first
            taken = opens[row[edges], :128]
            # A gap has only forward edges between characters, so a thread leaves it in time.
            gaps = np.arange(_SHORTEST, sources[targets <= sources].min(initial=_LONGEST) + 1)
            needed = ((sources < gaps[:, None]) & (targets >= gaps[:, None])) @ taken
            run = sources[targets != sources + 1].min(initial=_LONGEST)
            if len(gaps) and needed[best := needed.sum(axis=1).argmin()].sum() <= _MOST_NEEDED:
                unit["gap"], ending = gaps[best], needed[best]
            elif run >= _SHORTEST:
                unit["run"], ending = run, ~taken[sources < run].any(axis=0)
            else:
                continue
            for bucket in range(8):
                sets = np.ones((NIBBLE_BYTES, 256), bool)
                sets[0] = np.tile(ending, 2) & (np.arange(256) >> 4 == bucket)
                _allow(table, sets, bucket)
        return np.tile(tables, 2).ravel()

    def _waking(self) -> np.ndarray:
        """Choose the loops that can rest, and return the tables that find what could wake them."""
        compiled, automaton = self.compiled, self.compiled.automaton
        opens, row = _openings(compiled, np.arange(2 * automaton.size))
        opens[:, 0x80:] &= not automaton.utf8  # those bytes wake every loop
        tables = np.zeros((len(self.units), NIBBLE_BYTES, 2, 16), np.uint8)
        resting, turn = [], 0

        def following(nodes: np.ndarray) -> np.ndarray:
            return np.unique(compiled.edges_from(nodes)[1])

        for index in np.flatnonzero(
            lenient_loops(compiled, self.nodes) | np.isin(self.bit, self.roots)
        ):
            node, triples = self.nodes[index], []
            for target in set(following(self.nodes[index : index + 1]).tolist()) - {node}:
                level, sets = np.array([target]), np.ones((NIBBLE_BYTES, 256), bool)
                for allowed in sets:
                    allowed[:] = opens[row[level]].any(axis=0)
                    if (automaton.code[level] & 15 != CHAR).any():
                        break
                    level = following(level)
                triples.append(sets)
            if sum(sets[:, :128].sum(axis=1).prod() for sets in triples) > _RESTLESS:
                continue
            resting.append(self.bit[index])
            table = tables[self.words["unit"][self.bit[index] >> 6]]
            for sets in triples:
                _allow(table, sets, turn := (turn + 1) % 6)
            for bucket, chosen in ((6, np.arange(256) < 16), (7, np.arange(256) >= 16)):
                sets = np.ones((NIBBLE_BYTES, 256), bool)
                sets[0] = ~opens[row[node]] & chosen & (np.arange(256) < 256 >> automaton.utf8)
                _allow(table, sets, bucket)
        self.words["resting"] = self.mask(np.array(resting, int))
        return np.tile(tables, 2).ravel()


def _allow(table: np.ndarray, sets: np.ndarray, bucket: int) -> None:
    """Let a bucket of some nibble tables take a row of bytes, each from its own set."""
    grid = sets.reshape(-1, 16, 16)
    table |= np.stack([grid.any(axis=1), grid.any(axis=2)], axis=1).astype(np.uint8) << bucket


def _tables(
    words: np.ndarray, source: np.ndarray, target: np.ndarray, memory: int
) -> tuple[int, np.ndarray]:
    """Tabulate edges within words, by the widest modules that fit. Return log2 of that width."""
    used, row = np.unique(source >> 6, return_inverse=True)
    module = next((m for m in (3, 2) if len(used) * 8 * (64 >> m << (1 << m)) <= memory), 1)
    reached = np.zeros((len(used), 64), np.int64)
    np.bitwise_or.at(reached, (row, source & 63), 1 << (target & 63).astype(np.int64))
    reached = reached.reshape(-1, 1 << module)
    tables = np.zeros((len(reached), 1), np.int64)
    for column in reached.T:
        tables = np.hstack([tables, tables | column[:, None]])
    words["table"][used] = np.arange(len(used)) * (64 >> module << (1 << module))
    return module, tables.ravel()


def _alike(source: np.ndarray, targets: np.ndarray, bits: int) -> np.ndarray:
    """For each bit with far edges, return the bits of its word whose far edges go the same ways."""
    ways: dict[int, list[int]] = {}
    for bit, target in zip(source.tolist(), targets.tolist(), strict=True):
        ways.setdefault(bit, [bit >> 6]).append(target)
    sets: dict[tuple[int, ...], int] = {}
    for bit, way in ways.items():
        sets[tuple(way)] = sets.get(tuple(way), 0) | 1 << (bit & 63)
    alike = np.zeros(bits, np.uint64)
    alike[list(ways)] = np.array([sets[tuple(way)] for way in ways.values()], np.uint64)
    return alike.view(np.int64)

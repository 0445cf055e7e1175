"""The tables of the bit-parallel engine, laid out from the nodes that it is to run."""

import numpy as np

from fyke.matching.automaton import Compiled
from fyke.matching.kernels.layout import (
    ACCEPT,
    ALL,
    CHAR,
    SOME,
    START,
    TAIL,
    Bits,
    Move,
    Unit,
    Word,
)


def lay_out(compiled: Compiled, role: np.ndarray, rules: np.ndarray, memory: int) -> Bits:
    """Give a bit to each tail that takes a character. `rules` is a mask of the group's."""
    automaton = compiled.automaton
    kinds, own = automaton.code[: automaton.size] & 15, automaton.own
    firsts = own % automaton.size == np.arange(automaton.size)
    takes = (kinds == CHAR) | (kinds == START)
    places = np.flatnonzero(takes & firsts & rules[automaton.rule_of] & (role[own] == TAIL))
    nodes = own[places]

    unit_rules, first_node, unit_of, counts = np.unique(
        automaton.rule_of[places], return_index=True, return_inverse=True, return_counts=True
    )
    lengths = counts + 63 >> 6
    units, words = Unit.rows(len(counts)), Word.rows(lengths.sum() + 1)
    units["rule"], units["first"], units["high"] = unit_rules, np.cumsum(lengths) - lengths, -1
    words["unit"][:-1] = np.repeat(np.arange(len(units)), lengths)
    bit = 64 * units["first"][unit_of] + np.arange(len(nodes)) - first_node[unit_of]
    bit_of, node_of = np.full(2 * automaton.size, -1, np.int32), np.zeros(64 * len(words), np.int32)
    bit_of[nodes], node_of[bit] = bit, nodes

    def mask(bits: np.ndarray) -> np.ndarray:
        flags = np.zeros(64 * len(words), bool)
        flags[bits] = True
        return np.packbits(flags, bitorder="little").view("<i8")

    index, targets = compiled.edges_from(nodes)
    source, target, roots = bit[index], bit_of[targets], bit[kinds[places] == START]
    final = automaton.code[targets] & 15 == ACCEPT
    shift, loop = target == source + 1, target == source
    near = (target >> 6 == source >> 6) & ~shift & ~loop
    far = ~(final | shift | loop | near)
    words["shift"], words["loop"] = mask(source[shift]), mask(source[loop]) | mask(roots)
    words["final"], words["far"] = mask(source[final]), mask(source[far])

    # A start takes every byte. So does any node of no bit, -1, for all that is known here.
    label = np.full(64 * len(words), len(compiled.labels))
    label[bit] = np.where(kinds[places] == CHAR, automaton.code[nodes] >> 4, len(compiled.labels))
    wide = np.append(automaton.label_wide, ALL)[label]
    words["some_wide"] = mask(np.flatnonzero(wide == SOME))
    member = np.unpackbits(automaton.label_bits.view(np.uint8), bitorder="little").reshape(-1, 256)
    moves = Move.rows(len(words) * automaton.classes).reshape(len(words), -1)
    near_edges, far_edges = (source[near], target[near]), (source[far], target[far])
    for column, byte in enumerate(automaton.class_byte):
        move = moves[:, column]
        if automaton.utf8 and byte >= 0x80:
            move["holds"], move["near"], move["far"] = (
                mask(bit[wide[bit] == ALL]),
                mask(source[near]),
                -1,
            )
            continue
        holds = np.append(member[:, byte], 1).astype(bool)[label]
        move["holds"] = mask(bit[holds[bit]])
        for name, (sources, reached) in (("near", near_edges), ("far", far_edges)):
            move[name] = mask(sources[holds[reached]])

    module, tables = _tables(words, *near_edges, memory - moves.nbytes)
    return Bits(
        rooted=len(roots) > 0,
        bit_of=bit_of,
        node_of=node_of,
        alike=_alike(source[far], targets[far], len(node_of)),
        word_rows=words,
        moves=moves.ravel(),
        units=units,
        active=np.empty(len(units), np.int32),
        module=module,
        tables=tables,
    )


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

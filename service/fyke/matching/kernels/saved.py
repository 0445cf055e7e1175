"""Streams as bytes that mean the same to every engine, and under other rules.

    version (1)   flags: bit 0 UTF-8, bit 1 paused, bits 2-3 the count of held bytes
    offset (8 bytes, little-endian)   last character + 1 (varint)   held bytes
    count of rules (varint), then for each:
        hash (8 bytes)   count of positions (varint)   each one's distance from the last (varint)

A position is a node's place in its own rule's program, before any merging.
"""

from fyke.core.jit import kernel, routine
from fyke.core.memory import (
    load8,
    load64,
    read_varint,
    store8,
    store32,
    store64,
    write_varint,
)
from fyke.core.records import Bytes, Ints
from fyke.matching.kernels.blocks import Column32
from fyke.matching.kernels.layout import (
    CHAR,
    INVALID,
    NOTHING,
    Names,
    Row,
    Work,
    open_names,
    open_store,
    open_work,
)
from fyke.matching.kernels.step import sort
from fyke.matching.kernels.utf8 import decode, pack, pack_look, unpack_look

VERSION = 1
OFFSET_AT, OFFSET_STOP = 2, 10
MAX_OFFSET = 1 << 62
FINE, NO_ROOM, DAMAGED, OTHER_VERSION, OTHER_TEXT = range(5)


@kernel
def save(
    work_address: int, names_address: int, store_address: int, rows: Ints, out: Bytes, edges: Ints
) -> int:
    """Write row `i` from `edges[i]` to `edges[i + 1]`, and return how many fitted."""
    work, names, store = (
        open_work(work_address),
        open_names(names_address),
        open_store(store_address),
    )
    automaton, found = work.automaton, work.found
    for index in range(len(rows)):
        row, count, rules = store.table[rows[index]], 0, 0
        work.ticket = ticket = work.ticket + 1
        for item in range(row.start, row.start + row.count):
            node = store.nodes[item]
            alone = node >= automaton.size
            node -= automaton.size * alone
            while node:
                rule = automaton.rule_of[node]
                if work.marks[node] != ticket and names.first_twin[rule]:
                    work.marks[node], found[count], count = ticket, node, count + 1
                    rules += work.marks[automaton.rule_start[rule]] != ticket
                    work.marks[automaton.rule_start[rule]] = ticket
                node = 0 if alone else automaton.next_member[node]
        at = edges[index]
        if at + 32 + 12 * rules + 4 * count > len(out):
            return index
        sort(found, count)
        previous, held, held_count, paused = unpack_look(row.look)
        at = store8(out, store8(out, at, VERSION), automaton.utf8 | paused << 1 | held_count << 2)
        at = write_varint(out, store64(out, at, row.offset), previous + 1)
        store32(out, at, held)
        at, item = write_varint(out, at + held_count, rules), 0
        while item < count:
            rule, stop = automaton.rule_of[found[item]], item
            while stop < count and automaton.rule_of[found[stop]] == rule:
                stop += 1
            at = write_varint(out, store64(out, at, names.of_rule[rule]), stop - item)
            last = automaton.rule_start[rule]
            while item < stop:
                at = write_varint(out, at, found[item] - last)
                last, item = found[item], item + 1
        edges[index + 1] = at
    return len(rows)


@kernel
def load(
    work_address: int,
    names_address: int,
    store_address: int,
    data: Bytes,
    starts: Ints,
    sizes: Ints,
) -> tuple[int, int]:
    """Read span `i` into row `i` of an empty store. Return a status, and the span that it is of."""
    work, names, store = (
        open_work(work_address),
        open_names(names_address),
        open_store(store_address),
    )
    automaton = work.automaton
    for index in range(len(starts)):
        row, at, stop = store.table[index], starts[index], starts[index] + sizes[index]
        if at < stop and load8(data, at) != VERSION:
            return OTHER_VERSION, index
        if at + OFFSET_STOP > stop:
            return DAMAGED, index
        if load8(data, at + 1) & 1 != automaton.utf8:
            return OTHER_TEXT, index
        at = _read_head(row, data, at, stop)
        count = _read_positions(work, names, data, at, stop) if at >= 0 else -1
        if count < 0:
            return DAMAGED, index
        if store.used + count > len(store.nodes):
            return NO_ROOM, index
        row.start = store.used
        store.used = _merge(work, count, store.nodes, store.used)
        row.count = store.used - row.start
    return FINE, len(starts)


@routine
def _read_head(row: Row, data: Bytes, at: int, stop: int) -> int:
    """Read up to the count of rules, and return the position of that, or -1."""
    flags, offset = load8(data, at + 1), load64(data, at + OFFSET_AT)
    utf8, held_count = flags & 1, flags >> 2
    previous, at = read_varint(data, at + OFFSET_STOP, stop)
    previous -= 1
    if (at < 0) | (held_count > 3 * utf8) | (at + held_count > stop):
        return -1
    held = pack(data, at, held_count)
    if held_count and decode(held, held_count)[1]:
        return -1
    if not (
        held_count <= offset < MAX_OFFSET and NOTHING <= previous <= (INVALID if utf8 else 255)
    ):
        return -1
    row.offset, row.look = offset, pack_look(previous, held, held_count, flags >> 1 & 1)
    return at + held_count


@routine
def _read_positions(work: Work, names: Names, data: Bytes, at: int, stop: int) -> int:
    """Put the nodes of the rules that we still have in `found`, and return their count, or -1."""
    automaton, ordered, count = work.automaton, names.ordered, 0
    work.ticket = ticket = work.ticket + 1
    rules, at = read_varint(data, at, stop)
    while rules > 0 and 0 <= at <= stop - 8:
        name, low, high = load64(data, at), 0, len(ordered)
        while low < high:
            middle = low + high >> 1
            low, high = (middle + 1, high) if ordered[middle] < name else (low, middle)
        positions, at = read_varint(data, at + 8, stop)
        position = 0
        while positions:
            distance, at = read_varint(data, at, stop)
            if at < 0 or not 0 < distance < 1 << 31:
                return -1
            position, positions, twin = position + distance, positions - 1, low
            while twin < len(ordered) and ordered[twin] == name:
                rule, twin = names.ordered_rule[twin], twin + 1
                node = automaton.rule_start[rule] + position
                if node >= automaton.rule_start[rule + 1] or automaton.code[node] & 15 != CHAR:
                    return -1
                if work.marks[node] == ticket:
                    return -1
                work.marks[node], work.found[count], count = ticket, node, count + 1
        rules -= 1
    return count if rules == 0 and at == stop else -1


@routine
def _merge(work: Work, count: int, nodes: Column32, at: int) -> int:
    """Write the found nodes from `at`: merged, unless that would wake a rule that was not live."""
    automaton, found, tally = work.automaton, work.found, work.stack
    work.ticket = ticket = work.ticket + 1
    for index in range(count):
        tally[automaton.merged[found[index]]] = 0
    for index in range(count):
        tally[automaton.merged[found[index]]] += 1
    for index in range(count):
        merged = automaton.merged[found[index]]
        node = merged if tally[merged] == automaton.members[merged] else automaton.own[found[index]]
        if work.marks[node] != ticket:
            work.marks[node], nodes[at], at = ticket, node, at + 1
    return at

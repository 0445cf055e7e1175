"""From the rules' programs to one graph: Glushkov's position automaton, then a smaller one.

A node's edges go to the nodes that the program can reach next through its splits and jumps. Where
many nodes would each get many edges, a split stays as a junction, so the graph grows linearly.

Nodes with the same code and the same predecessors are live at the same times, and are merged: the
left-invariant equivalence of Ilie, Navarro and Yu. Across rules, that shares their prefixes.
"""

from fyke.core.jit import kernel, routine
from fyke.core.memory import mix
from fyke.matching.kernels.blocks import Block, Column32, Column64
from fyke.matching.kernels.layout import JUMP, JUNCTION, SPLIT, Automaton

_MANY = 1 << 20


class Linker(Block):
    """Room to link an automaton: two columns of its size, two of twice that, and a hash table."""

    automaton: Automaton
    marks: Column32
    stack: Column32
    keys: Column64
    edge_start: Column32
    edges: Column32
    buckets: Column32


_open_linker = Linker.opener()


@kernel
def link(address: int) -> bool:
    """Fill in the graph from `code`, or return False if `edges` is too short."""
    linker = _open_linker(address)
    _choose_junctions(linker)
    if not _find_edges(linker):
        return False
    _merge(linker)
    _write_follow(linker)
    return True


@routine
def _choose_junctions(linker: Linker) -> None:
    program, size, keys = linker.automaton.code, linker.automaton.size, linker.keys
    # keys[2n] counts the paths from n to real nodes, and keys[2n + 1] those from real nodes to n.
    for turn in range(2 * size):  # twice backwards, since a loop's count needs that of its head
        node = size - 1 - turn % size
        kind, width = program[node] & 15, 1
        if kind >= SPLIT:
            width = keys[2 * (node + (program[node] >> 4))]
            if kind == SPLIT:
                width += keys[2 * node + 2]
        keys[2 * node] = min(width, _MANY)
    for node in range(size - 1):
        kind, jump, inflow = program[node] & 15, program[node] >> 4, 1
        if kind >= SPLIT:
            inflow, width = min(keys[2 * node + 1], _MANY), keys[2 * node]
            if kind == SPLIT and inflow * width > 4 * (inflow + width) + 1024:
                program[node], inflow = jump << 4 | JUNCTION, 1
            if jump > 0:
                keys[2 * (node + jump) + 1] += inflow
        if kind != JUMP:
            keys[2 * node + 3] += inflow


@routine
def _find_edges(linker: Linker) -> bool:
    automaton, marks, stack, edges = linker.automaton, linker.marks, linker.stack, linker.edges
    program, count = automaton.code, 0
    for node in range(automaton.size):
        linker.keys[2 * node] = linker.keys[2 * node + 1] = 0
        kind, depth = program[node] & 15, 0
        if kind == JUNCTION:
            stack[0], depth = node + (program[node] >> 4), 1
        if kind < SPLIT and node + 1 < automaton.rule_start[automaton.rule_of[node] + 1]:
            stack[depth], depth = node + 1, depth + 1
        while depth:
            depth -= 1
            target = stack[depth]
            if marks[target] == node + 1:
                continue
            marks[target], code = node + 1, program[target]
            if code & 15 >= SPLIT:
                stack[depth], stack[depth + 1] = target + (code >> 4), target + 1
                depth += 1 + (code & 15 == SPLIT)
            elif count == len(edges):
                return False
            else:
                edges[count], count = target, count + 1
        linker.edge_start[node + 1] = count
    return True


@routine
def _merge(linker: Linker) -> None:
    """Merge nodes by a 128-bit hash of their code and of their predecessors, already merged."""
    automaton, keys, buckets = linker.automaton, linker.keys, linker.buckets
    edge_start, edges, last_member = linker.edge_start, linker.edges, linker.stack
    for node in range(automaton.size):
        for edge in range(edge_start[node], edge_start[node + 1]):
            if edges[edge] <= node:  # a later predecessor is not merged yet, and stands for itself
                _add_key(keys, edges[edge], -1 if edges[edge] == node else node)
    for node in range(automaton.size):
        code, merged = automaton.code[node], node
        if code & 15 < SPLIT:
            _add_key(keys, node, -2 - (JUNCTION if code & 15 == JUNCTION else code))
            bucket = keys[2 * node] & len(buckets) - 1
            while buckets[bucket]:
                other = buckets[bucket] - 1
                if keys[2 * other] == keys[2 * node] and keys[2 * other + 1] == keys[2 * node + 1]:
                    merged = other
                    automaton.next_member[last_member[merged]] = node
                    break
                bucket = bucket + 1 & len(buckets) - 1
            buckets[bucket] = merged + 1
        automaton.merged[node], last_member[merged] = merged, node
        automaton.members[merged] += 1
        for edge in range(edge_start[node], edge_start[node + 1]):
            if edges[edge] > node:
                _add_key(keys, edges[edge], merged)
    for node in range(automaton.size):
        merged = automaton.merged[node]
        shared = automaton.rule_of[merged] != automaton.rule_of[last_member[merged]]
        automaton.own[node] = automaton.size + node if shared else merged


@routine
def _add_key(keys: Column64, node: int, part: int) -> None:
    first = mix(mix(part ^ 0x2D358DCCAA6C78A5, 0x4B33A62ED433D4A3), 0x4D5A2DA51DE1AA47)
    keys[2 * node] += first
    keys[2 * node + 1] += mix(first ^ part, 0x6A09E667F3BCC909)


@routine
def _write_follow(linker: Linker) -> None:
    automaton, marks, count = linker.automaton, linker.marks, 0
    size = automaton.size
    for node in range(2 * size):
        alone = node >= size
        member = node - size if alone else node
        stands_for = automaton.own if alone else automaton.merged
        more = stands_for[member] == node
        while more:
            for edge in range(linker.edge_start[member], linker.edge_start[member + 1]):
                target = stands_for[linker.edges[edge]]
                if marks[target] != -1 - node:
                    marks[target], automaton.follow[count] = -1 - node, target
                    count += 1
            member = automaton.next_member[member]
            more = member != 0 and not alone
        automaton.follow_start[node + 1] = count

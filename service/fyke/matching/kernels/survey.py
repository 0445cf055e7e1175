"""What the planner asks of the automaton: where a sample keeps it busy, and what follows a node."""

import numpy as np
from numpy.typing import NDArray

from fyke.core.jit import kernel
from fyke.core.memory import load8
from fyke.core.records import Bytes, Ints
from fyke.matching.kernels.layout import HEAD, NOTHING, TAIL, open_group, open_work
from fyke.matching.kernels.step import step
from fyke.matching.kernels.utf8 import char_at


@kernel
def count_live(work_address: int, group_address: int, text: Bytes, live: Ints, limit: int) -> int:
    """Add up how often each of a group's nodes is live on a text, and return the steps taken.

    It stops early once `limit` nodes were counted.
    """
    work, role = open_work(work_address), open_group(group_address).role
    at = count = steps = 0
    previous = NOTHING
    while at < len(text) and limit > 0:
        char, size = char_at(text, at, len(text)) if work.automaton.utf8 else (load8(text, at), 1)
        work.stack[count] = 0
        count = step(work, role, count + 1, previous, char)
        for index in range(count):
            work.stack[index] = work.found[index]
            live[work.found[index]] += 1
        at, previous, steps, limit = at + max(size, 1), char, steps + 1, limit - count
    return steps


@kernel
def spread_tails(work_address: int, role: NDArray[np.uint8]) -> None:
    """Make a tail of every head that a merged node of a tail leads to."""
    work, depth = open_work(work_address), 0
    automaton, stack = work.automaton, work.stack
    for node in range(automaton.size):
        stack[depth], depth = node, depth + (role[node] == TAIL)
    while depth:
        depth -= 1
        node = stack[depth]
        for edge in range(automaton.follow_start[node], automaton.follow_start[node + 1]):
            target = automaton.follow[edge]
            if role[target] == HEAD:
                role[target], stack[depth], depth = TAIL, target, depth + 1

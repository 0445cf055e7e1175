"""One step of the automaton, on one character. The engines are faster ways to take it.

A set of live nodes holds those that took the last character. Assertions are nodes that take none:
a step passes through those that hold between the last character and the next. So an end is found
one character late, or at the pause after a chunk if the next character cannot change it.
"""

from fyke.core.jit import routine
from fyke.matching.kernels.blocks import Column8, Column32
from fyke.matching.kernels.layout import (
    ACCEPT,
    AHEAD,
    ALL,
    CHAR,
    END,
    JUNCTION,
    LINE_END,
    LINE_START,
    NONE,
    NOT_AHEAD,
    NOT_BEHIND,
    NOTHING,
    PAUSE,
    PAUSE_WIDE,
    TEXT_END,
    TEXT_START,
    WORD_BOUNDARY,
    Automaton,
    Work,
)


@routine
def has(automaton: Automaton, label: int, char: int) -> bool:
    """Tell whether a label holds a character. None holds what lies outside the text."""
    if char < 256:
        return char >= 0 and automaton.label_bits[4 * label + (char >> 6)] >> (char & 63) & 1 != 0
    low, high = automaton.label_start[label], automaton.label_start[label + 1]
    while low < high:
        middle = low + high >> 1
        if automaton.label_edges[middle] <= char:
            low = middle + 1
        else:
            high = middle
    return low & 1 != 0


@routine
def _is_word(char: int) -> bool:
    return (char >= 48) & (char <= 57) | (char | 32 >= 97) & (char | 32 <= 122) | (char == 95)


@routine
def _holds(automaton: Automaton, code: int, previous: int, coming: int) -> bool:
    """Tell whether an assertion holds: at a pause, whatever comes after it."""
    kind, label = code & 15, code >> 4
    if kind == JUNCTION:
        return True
    if kind == TEXT_START:
        return previous == NOTHING
    if kind == LINE_START:
        return previous in (NOTHING, 10) or (previous == 13 and coming not in (10, PAUSE))
    if kind <= NOT_BEHIND:
        return has(automaton, label, previous) != (kind == NOT_BEHIND)
    if coming == PAUSE:
        return False
    if kind <= NOT_AHEAD:
        if coming == PAUSE_WIDE:
            return automaton.label_wide[label] == (ALL if kind == AHEAD else NONE)
        return has(automaton, label, coming) == (kind == AHEAD)
    if kind == TEXT_END:
        return coming == END
    if kind == LINE_END:
        return coming in (END, 13) or (coming == 10 and previous != 13)
    return (_is_word(previous) != _is_word(coming)) == (kind == WORD_BOUNDARY)


@routine(forceinline=False)
def step(work: Work, role: Column8, depth: int, previous: int, coming: int) -> int:
    """Leave the `depth` nodes on the stack, and return how many nodes take the coming character.

    Those are put in `found`, and the rules that end before the character in `accepted`.
    """
    automaton, marks, stack = work.automaton, work.marks, work.stack
    codes, follow, follow_start = automaton.code, automaton.follow, automaton.follow_start
    work.ticket = ticket = work.ticket + 1
    found = accepted = 0
    while depth:
        depth -= 1
        edge, stop = follow_start[stack[depth]], follow_start[stack[depth] + 1]
        work.visits += stop - edge
        while edge < stop:
            node, edge = follow[edge], edge + 1
            code = codes[node]
            if code & 15 == CHAR and not has(automaton, code >> 4, coming):
                continue
            if marks[node] == ticket or not role[node]:
                continue
            marks[node] = ticket
            if code & 15 == CHAR:
                work.found[found], found = node, found + 1
            elif code & 15 == ACCEPT:
                work.accepted[accepted], accepted = code >> 4, accepted + 1
            elif _holds(automaton, code, previous, coming):
                stack[depth], depth = node, depth + 1
    work.accepted_count = accepted
    return found


@routine(forceinline=False)
def sort(items: Column32, count: int) -> None:
    """Sort a column's first items by Shell's method, which is short and needs no room."""
    gap = 1
    while gap < count >> 2:
        gap = 3 * gap + 1
    while gap:
        index = gap
        while index < count:
            item, at = items[index], index
            while at >= gap and items[at - gap] > item:
                items[at], at = items[at - gap], at - gap
            items[at], index = item, index + 1
        gap //= 3

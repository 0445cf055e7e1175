"""Walking the DFA over text, in eight lanes at once where there is enough of it.

One walk waits for each load before the next. Eight walks over eight parts of a tile do not wait
for each other, but seven of them must guess their first state. So the lanes only speculate: with
no branch at all, they write every state that they pass to a trace, and a transition that is not
built yet sends them to the start state. One true walk then follows. Wherever its state agrees with
the trace, the trace is right up to its next even state, and the walk jumps there by a vector scan.
A wrong guess, a missing transition and the start of another text are thus all repaired in one way.
"""

from typing import Any

from fyke.core.jit import routine
from fyke.core.memory import load8, trailing_zeros
from fyke.matching.kernels.bits import trigger
from fyke.matching.kernels.dfa import EVENT_COUNT, EVENTS, TRIGGER, build, note_of
from fyke.matching.kernels.ends import emit
from fyke.matching.kernels.layout import (
    LANES,
    OVERLAP,
    SHORT_OVERLAP,
    SHORT_STRIDE,
    STRIDE,
    Group,
    Piece,
    Scanner,
)
from fyke.matching.kernels.vectors import even_items, prefetch

_FEW_BYTES = 600  # less text than this is walked sooner than a short tile is traced


def _lanes(stride: int, overlap: int) -> Any:
    """Make the loop for one stride, which as a constant spares a register for each lane."""

    @routine(forceinline=False)
    def run(scanner: Scanner, group: Group, at: int, state: int) -> int:
        table, classes = group.cache.table, scanner.automaton.byte_class
        text, trace, coming = scanner.text[at:], scanner.trace, scanner.source
        ahead = scanner.source_stop + at
        a = state
        b = c = d = e = f = g = h = group.guess
        # Each lane runs on into the next one's part, whose first states are the least likely.
        for i in range(stride + overlap):
            prefetch(coming, ahead + LANES * i)
            trace[i] = a = table[a + classes[load8(text, i)]]
            trace[i + stride] = b = table[b + classes[load8(text, i + stride)]]
            trace[i + 2 * stride] = c = table[c + classes[load8(text, i + 2 * stride)]]
            trace[i + 3 * stride] = d = table[d + classes[load8(text, i + 3 * stride)]]
            trace[i + 4 * stride] = e = table[e + classes[load8(text, i + 4 * stride)]]
            trace[i + 5 * stride] = f = table[f + classes[load8(text, i + 5 * stride)]]
            trace[i + 6 * stride] = g = table[g + classes[load8(text, i + 6 * stride)]]
            trace[i + 7 * stride] = h = table[h + classes[load8(text, i + 7 * stride)]]
        for lane in range(1, LANES):
            trace[lane * stride + overlap] = 0  # the trace does not follow from the state before
        return LANES * stride + overlap

    return run


_long_lanes, _short_lanes = _lanes(STRIDE, OVERLAP), _lanes(SHORT_STRIDE, SHORT_OVERLAP)


@routine
def _speculate(scanner: Scanner, group: Group, at: int, state: int) -> None:
    size = scanner.text_stop - at
    scanner.trace_start = at
    if size < _FEW_BYTES:
        scanner.tile_stop, scanner.trusted_stop = scanner.text_stop, 0
        return
    if size > (LANES - 1) * STRIDE:
        size = _long_lanes(scanner, group, at, state)
    else:
        size = _short_lanes(scanner, group, at, state)
    scanner.tile_stop = scanner.trusted_stop = at + size


@routine
def report(scanner: Scanner, group: Group, piece: Piece, state: int, at: int) -> None:
    """Act on the events of a state that the byte at `at` led to."""
    notes, note = group.cache.notes, note_of(group, state)
    index = note + EVENTS
    stop = index + notes[note + EVENT_COUNT]
    while index < stop:
        event, index = notes[index], index + 1
        if event & TRIGGER:
            trigger(scanner, group, piece, event & TRIGGER - 1, at + (event >> 28) - 3)
        else:
            emit(scanner, piece, event & TRIGGER - 1, at + (event >> 28) - 3)


@routine
def take(scanner: Scanner, group: Group, piece: Piece, state: int, column: int, at: int) -> int:
    """Take one transition, and return its state."""
    target = group.cache.table[state + column]
    if not target & 1:
        if not target:
            target = build(scanner, group, state, column)
        report(scanner, group, piece, target, at)
    return target


@routine(forceinline=False)
def walk(scanner: Scanner, group: Group, piece: Piece, state: int, at: int, stop: int) -> int:
    """Take the DFA from `at` to `stop`, and return its state there."""
    text, classes, trace = scanner.text, scanner.automaton.byte_class, scanner.trace
    walked = 0
    while at < stop:
        if at >= scanner.tile_stop:
            _speculate(scanner, group, at, state)
        byte = load8(text, at)
        state = take(scanner, group, piece, state, classes[byte], at)
        at, walked, origin = at + 1, walked + 1, scanner.trace_start
        if at >= scanner.trusted_stop or trace[at - 1 - origin] != state:
            if byte == 10:  # what outlives a line may well outlive the next ones too
                group.guess = state
            continue
        limit = min(stop, scanner.trusted_stop)
        while at < limit:
            flags = even_items(trace, at - origin)
            while flags:
                flagged = at + trailing_zeros(flags)
                if flagged >= limit or trace[flagged - origin] == 0:
                    limit = min(limit, flagged)
                    break
                report(scanner, group, piece, trace[flagged - origin], flagged)
                flags &= flags - 1
            at += 64
        at, state = limit, trace[limit - 1 - origin]
    group.walked += walked
    return state

"""Walking the DFA over text, in eight lanes at once where there is enough of it.

One walk waits for each load before the next. Eight walks over eight parts of a tile do not wait
for each other, but seven of them must guess their first state. So the lanes only speculate: with
no branch at all, they write every state that they pass to a trace, and a transition that is not
built yet sends them to the start state. One true walk then follows. Wherever its state agrees with
the trace, the trace is right up to its next state that is not positive, and the walk jumps there.
A wrong guess, a missing transition and the start of another text are thus all repaired in one way.
"""

from typing import Any

from fyke.core.jit import routine
from fyke.core.memory import load8, load16, trailing_zeros
from fyke.matching.kernels.bits import trigger
from fyke.matching.kernels.dfa import EVENT_COUNT, EVENTS, TRIGGER, build, entry, note_of
from fyke.matching.kernels.ends import emit
from fyke.matching.kernels.layout import (
    LANES,
    OVERLAP,
    SHORT_OVERLAP,
    SHORT_STRIDE,
    STRIDE,
    TILE,
    Cache,
    Group,
    Piece,
    Scanner,
)
from fyke.matching.kernels.vectors import (
    count_ones,
    not_positive,
    opaque,
    prefetch,
    store_pair,
    window,
)

_FEW_BYTES = 600  # less text than this is walked sooner than a short tile is traced


@routine
def _one_byte(lanes: Any, state: int, at: int) -> int:
    table, stride, origin, _, text, trace = lanes
    trace[at] = state = opaque(table[load8(text, at) * stride + origin + state])
    return state


@routine
def _two_bytes(lanes: Any, state: int, at: int) -> int:
    table, stride, origin, pair_class, text, trace = lanes
    return store_pair(trace, at, table[pair_class[load16(text, at)] * stride + origin + state])


def _lanes(part: int, overlap: int, size: int) -> Any:
    """Make the loop for parts of one length. As a constant, that spares each lane a register."""
    take = _one_byte if size == 1 else _two_bytes

    @routine(forceinline=False)
    def run(scanner: Scanner, table: Any, stride: int, origin: int, group: Group, a: int) -> None:
        text = window(scanner.text, scanner.trace_start, LANES * part + overlap)
        lanes = table, stride, origin, group.cache.pair_class, text, scanner.trace
        coming, ahead = scanner.source, scanner.ahead + scanner.trace_start
        b = c = d = e = f = g = h = group.guess
        # Each lane runs on into the next one's part, whose first states are the least likely.
        for i in range(0, part + overlap, size):
            prefetch(coming, ahead + LANES * i)
            a = take(lanes, a, i)
            b = take(lanes, b, i + part)
            c = take(lanes, c, i + 2 * part)
            d = take(lanes, d, i + 3 * part)
            e = take(lanes, e, i + 4 * part)
            f = take(lanes, f, i + 5 * part)
            g = take(lanes, g, i + 6 * part)
            h = take(lanes, h, i + 7 * part)
        for lane in range(1, LANES):
            scanner.trace[lane * part + overlap] = 0  # it does not follow from the state before

    return run


_long_lanes, _short_lanes = _lanes(STRIDE, OVERLAP, 1), _lanes(SHORT_STRIDE, SHORT_OVERLAP, 1)
_paired_lanes = _lanes(STRIDE, OVERLAP, 2)


@routine(forceinline=False)
def _speculate(scanner: Scanner, group: Group, at: int, state: int) -> None:
    """Trace a tile that holds `at`."""
    cache, left = group.cache, scanner.text_stop - at
    if left < _FEW_BYTES:
        scanner.tile_stop, scanner.trusted_stop = scanner.text_stop, 0
        return
    paired = cache.pair_stride != 0 and 2 * left > TILE
    size = TILE if paired or 6 * left > 5 * TILE else LANES * SHORT_STRIDE + SHORT_OVERLAP
    scanner.trace_start = min(at, len(scanner.text) - size)
    scanner.tile_stop = scanner.trusted_stop = scanner.trace_start + size
    if scanner.trace_start < at:
        state = group.guess
    if paired:
        state, group.guess = _in_pairs(cache, state), _in_pairs(cache, group.guess)
        _paired_lanes(scanner, cache.pair_table, cache.pair_stride, cache.pair_origin, group, state)
    elif size == TILE:
        _long_lanes(scanner, cache.table, cache.stride, cache.origin, group, state)
    else:
        _short_lanes(scanner, cache.table, cache.stride, cache.origin, group, state)
    _list_flagged(scanner, size)


@routine
def _list_flagged(scanner: Scanner, size: int) -> None:
    """List the states that are not positive, with no branch on whether 64 have 0, 1 or 2."""
    trace, flagged, count = scanner.trace, scanner.flagged, 0
    for at in range(0, size, 64):
        flags, index = not_positive(trace, at), count
        count += count_ones(flags)
        while True:
            flagged[index], flags = at + trailing_zeros(flags), flags & flags - 1
            flagged[index + 1], flags = at + trailing_zeros(flags), flags & flags - 1
            index += 2
            if not flags:
                break
    flagged[count], scanner.next_flagged = 2 * TILE, 0


@routine
def _in_pairs(cache: Cache, state: int) -> int:
    """Return a state, or 0 if it is newer than the table of pairs."""
    return state if 0 <= cache.pair_origin + state < cache.pair_stride else 0


@routine
def build_start(scanner: Scanner, group: Group) -> None:
    """Build the transitions of state 0, without which a lane that lost its way stays lost."""
    automaton, cache = scanner.automaton, group.cache
    cache.start_built, column = 1, 0
    while column < automaton.classes and cache.start_built:
        if automaton.class_byte[column] < 0x80:
            build(scanner, group, 0, automaton.class_byte[column])
        column += 1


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
    target = group.cache.table[entry(group.cache, state, column)]
    if target <= 0:
        if not target:
            target = build(scanner, group, state, column)
        report(scanner, group, piece, target, at)
    return target


@routine
def walk(scanner: Scanner, group: Group, piece: Piece, state: int, at: int, stop: int) -> int:
    """Take the DFA from `at` to `stop`, and return its state there."""
    while at < stop:
        if at >= scanner.tile_stop:
            _speculate(scanner, group, at, state)
        origin = scanner.trace_start
        state, at, agrees = _walk_alone(
            scanner, group, piece, state, at, min(stop, scanner.tile_stop)
        )
        if agrees:
            flagged, trace, index = scanner.flagged, scanner.trace, scanner.next_flagged
            limit = min(stop, scanner.trusted_stop) - origin
            while flagged[index] < at - origin:
                index += 1
            while flagged[index] < limit and trace[flagged[index]]:
                report(scanner, group, piece, trace[flagged[index]], origin + flagged[index])
                index += 1
            limit = min(limit, flagged[index])
            scanner.next_flagged = index
            at, state = origin + limit, trace[limit - 1]
    return state


@routine
def _walk_alone(
    scanner: Scanner, group: Group, piece: Piece, state: int, at: int, stop: int
) -> tuple[int, int, bool]:
    """Take true steps, at least one, until one agrees with the trace or has events."""
    cache, text, trace, start = group.cache, scanner.text, scanner.trace, at
    table, stride, origin = cache.table, cache.stride, cache.origin
    trusted_stop, trace_start = scanner.trusted_stop, scanner.trace_start
    while True:
        byte = load8(text, at)
        target = opaque(table[byte * stride + origin + state])
        if target <= 0:
            state = take(scanner, group, piece, state, byte, at)
            agrees = at < scanner.trusted_stop and trace[at - trace_start] == state
            break
        state = target
        agrees = at < trusted_stop and trace[at - trace_start] == state
        if agrees or at + 1 == stop:
            break
        if byte == 10:  # what outlives a line may well outlive the next ones too
            group.guess = state
        at += 1
    group.walked += at + 1 - start
    return state, at + 1, agrees

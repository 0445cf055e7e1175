"""Walking the DFA over text, in eight lanes at once where there is enough of it.

One walk waits for each load before the next. Eight walks over eight parts of a tile do not wait
for each other, but seven of them must guess their first state. So the lanes only speculate: with
no branch at all, they write every fourth state to a trace, and a transition that is not built yet
makes a lane lost, and loud. One true walk then follows. Wherever its state agrees with the trace,
nothing happens before the trace's next loud state, and the walk jumps to the four bytes before it.
Events, a wrong guess and a missing transition are thus all found, and dealt with, in one way.
"""

from typing import Any

from fyke.core.jit import routine
from fyke.core.memory import load8, load32, trailing_zeros
from fyke.matching.kernels.bits import trigger
from fyke.matching.kernels.blocks import Column16
from fyke.matching.kernels.dfa import (
    EVENT_COUNT,
    EVENTS,
    TRIGGER,
    build,
    context_of,
    entry,
    intern,
    note_of,
)
from fyke.matching.kernels.ends import emit
from fyke.matching.kernels.layout import (
    COLUMNS,
    END_COLUMN,
    LANES,
    LOST,
    OVERLAP,
    QUAD,
    SHORT_OVERLAP,
    SHORT_STRIDE,
    STRIDE,
    TILE,
    WAITING,
    Cache,
    Group,
    Piece,
    Scanner,
)
from fyke.matching.kernels.vectors import at_most, count_ones, item_after, prefetch, window

FEW_BYTES = 600
"""Less text than this is walked sooner than a short tile is traced."""

_MANY_DOUBTS, _WAITING_TILES = 3, 256


@routine
def _one_byte(lanes: Any, state: int, at: int) -> int:
    table, stride, origin, _, text = lanes
    return item_after(table, origin, load8(text, at) * stride, state)


@routine
def _four_bytes(lanes: Any, state: int, at: int) -> int:
    table, stride, origin, (pair_class, pairs), text = lanes
    quad = load32(text, at)
    symbol = load8(pair_class, quad & 0xFFFF) * pairs + load8(pair_class, quad >> 16)
    return item_after(table, origin, symbol * stride, state)


def _lanes(part: int, overlap: int, size: int) -> Any:
    """Make the loop for parts of one length. As a constant, that spares each lane a register."""
    take = _one_byte if size == 1 else _four_bytes
    quads = part // QUAD

    @routine(forceinline=False)
    def run(
        scanner: Scanner, table: Column16, stride: int, origin: int, group: Group, a: int
    ) -> None:
        text = window(scanner.text, scanner.trace_start, LANES * part + overlap)
        cache, trace = group.cache, scanner.trace
        pair_class = window(cache.pair_class, cache.sealed << 16, 1 << 16) if size > 1 else text
        lanes = table, 2 * stride, origin, (pair_class, cache.pairs), text
        b = c = d = e = f = g = h = group.guess
        # Each lane runs on into the next one's part, whose first states are the least likely.
        for quad in range(quads + overlap // QUAD):
            prefetch(scanner.source, scanner.ahead + scanner.trace_start + LANES * QUAD * quad)
            for step in range(QUAD // size):
                at = QUAD * quad + size * step
                a, b = take(lanes, a, at), take(lanes, b, at + part)
                c, d = take(lanes, c, at + 2 * part), take(lanes, d, at + 3 * part)
                e, f = take(lanes, e, at + 4 * part), take(lanes, f, at + 5 * part)
                g, h = take(lanes, g, at + 6 * part), take(lanes, h, at + 7 * part)
            trace[quad], trace[quad + quads] = a, b
            trace[quad + 2 * quads], trace[quad + 3 * quads] = c, d
            trace[quad + 4 * quads], trace[quad + 5 * quads] = e, f
            trace[quad + 6 * quads], trace[quad + 7 * quads] = g, h
        for lane in range(1, LANES):
            trace[lane * quads + overlap // QUAD] = LOST  # it does not follow from the one before

    return run


_long_lanes, _short_lanes = _lanes(STRIDE, OVERLAP, 1), _lanes(SHORT_STRIDE, SHORT_OVERLAP, 1)
_quad_lanes = _lanes(STRIDE, OVERLAP, QUAD)


@routine(forceinline=False)
def _speculate(scanner: Scanner, group: Group, at: int, state: int) -> None:
    """Trace a tile that holds `at`."""
    cache, left = group.cache, scanner.text_stop - at
    if left < FEW_BYTES:
        scanner.tile_stop, scanner.trusted_stop = scanner.text_stop, 0
        return
    _choose_guess(group)
    by_quads = cache.quad_stride != 0 and 2 * left > TILE
    size = TILE if by_quads or 6 * left > 5 * TILE else LANES * SHORT_STRIDE + SHORT_OVERLAP
    scanner.trace_start = min(at, len(scanner.text) - size)
    scanner.tile_stop = scanner.trusted_stop = scanner.trace_start + size
    if scanner.trace_start < at:
        state = group.guess
    if by_quads:
        state = _in_quads(group, state)
        _quad_lanes(scanner, cache.quad_table, cache.quad_stride, cache.quad_origin, group, state)
    elif size == TILE:
        _long_lanes(scanner, cache.table, cache.stride, cache.origin, group, state)
    else:
        _short_lanes(scanner, cache.table, cache.stride, cache.origin, group, state)
    _list_loud(scanner, size // QUAD)


@routine
def _in_quads(group: Group, state: int) -> int:
    """Return a state, or another if it is newer than the table of quads."""
    return state if 0 <= group.cache.quad_origin + state < group.cache.quad_stride else LOST


@routine
def _list_loud(scanner: Scanner, quads: int) -> None:
    """List the trace's loud states, with no branch on whether 64 of them hold one or four."""
    trace, loud, count = scanner.trace, scanner.loud, 0
    for quad in range(0, quads, 64):
        flags, index = at_most(trace, quad, LOST), count
        count += count_ones(flags)
        while index < count:
            for turn in range(4):
                loud[index + turn], flags = quad + trailing_zeros(flags), flags & flags - 1
            index += 4
    loud[count], scanner.next_loud = TILE, 0


@routine(forceinline=False)
def _lead(cache: Cache, state: int, target: int) -> None:
    for column in range(COLUMNS):
        cache.table[entry(cache, state, column)] = target


@routine
def _choose_guess(group: Group) -> None:
    """Guess that the automaton is idle, unless partial matches outlive their lines.

    Those of `"[^"]*"` may, for long. The lanes then wait for the next line, and take it that the
    same ones are still there.
    """
    cache, guess = group.cache, group.idle
    if cache.sealed:
        group.waiting_tiles = 0
    elif group.doubts >= (1 if group.waiting_tiles else _MANY_DOUBTS):
        cache.table[entry(cache, WAITING, 10)] = group.line_state
        group.waiting_tiles, cache.quad_stride = _WAITING_TILES, 0
    elif group.walked - group.walked_before > TILE // 2:  # there may be no lines
        group.waiting_tiles = 0
    if group.waiting_tiles:
        group.waiting_tiles, guess = group.waiting_tiles - 1, WAITING
    if guess != group.guess:
        _lead(cache, LOST - QUAD + 1, guess)
    group.guess, group.doubts, group.walked_before = guess, 0, group.walked


@routine(forceinline=False)
def prepare(scanner: Scanner, group: Group) -> None:
    """Lead a lost lane, loud for four steps, to an idle state that has all its transitions."""
    automaton, cache = scanner.automaton, group.cache
    group.idle = idle = intern(scanner, group, context_of(automaton, 32), 0, 0, 0)
    for step in range(QUAD - 1):
        _lead(cache, LOST - step, LOST - step - 1)
    _lead(cache, WAITING, WAITING)
    _lead(cache, LOST - QUAD + 1, idle)
    group.guess, cache.quad_stride = idle, 0
    cache.prepared, column = 1, 0
    while column < automaton.classes and cache.prepared:
        if automaton.class_byte[column] < 0x80:
            build(scanner, group, idle, automaton.class_byte[column])
        column += 1


@routine
def _report(scanner: Scanner, group: Group, piece: Piece, state: int, at: int) -> None:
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


@routine(forceinline=False)
def _build(scanner: Scanner, group: Group, piece: Piece, state: int, column: int, at: int) -> int:
    target = build(
        scanner, group, state, END_COLUMN if column == 255 and group.cache.sealed else column
    )
    _report_aside(scanner, group, piece, target, at)
    return target


@routine(forceinline=False)
def _report_aside(scanner: Scanner, group: Group, piece: Piece, state: int, at: int) -> None:
    """Like `_report`, for the rarer callers, which need no copy of it."""
    _report(scanner, group, piece, state, at)


@routine
def take(scanner: Scanner, group: Group, piece: Piece, state: int, column: int, at: int) -> int:
    """Take one transition, and return its state."""
    target = group.cache.table[entry(group.cache, state, column)]
    if target == LOST:
        return _build(scanner, group, piece, state, column, at)
    if group.cache.actions[target]:
        _report_aside(scanner, group, piece, target, at)
    return target


@routine
def _walk_alone(
    scanner: Scanner, group: Group, piece: Piece, state: int, at: int, stop: int
) -> tuple[int, int]:
    """Take true steps up to `stop`, or one that must be built."""
    cache, text, ends, count = group.cache, scanner.text, scanner.ends, 2 * scanner.end_count
    table, stride, origin, actions = cache.table, 2 * cache.stride, cache.origin, cache.actions
    shift, span, base = scanner.rule_shift, piece.span, piece.base
    while at < stop:
        target = item_after(table, origin, load8(text, at) * stride, state)
        if target <= LOST:
            action = actions[target]
            if action < 0:
                scanner.end_count = count >> 1
                if target == LOST:
                    return _build(scanner, group, piece, state, load8(text, at), at), at + 1
                _report(scanner, group, piece, target, at)
                count, action = 2 * scanner.end_count, 0
            index = min(count, len(ends) - 2)
            ends[index], ends[index + 1] = action >> 2 << shift | span, base + at
            count += action & 2
        state, at = target, at + 1
    scanner.end_count = count >> 1
    return state, at


@routine(forceinline=False)
def walk(
    scanner: Scanner, group: Group, piece: Piece, state: int, at: int, stop: int
) -> tuple[int, int]:
    """Take the DFA from `at` to `stop`, and return its state and its position.

    In a sealed block that may lie beyond `stop`, if nothing happens before it.
    """
    cache, text, trace, loud = group.cache, scanner.text, scanner.trace, scanner.loud
    reach = scanner.text_stop if cache.sealed else stop
    while at < stop:
        if at >= scanner.tile_stop:
            _speculate(scanner, group, at, state)
        origin, start = scanner.trace_start, at
        traced = at < scanner.trusted_stop
        goal = min(stop, (at - origin | QUAD - 1) + origin + 1 if traced else scanner.tile_stop)
        state, at = _walk_alone(scanner, group, piece, state, at, goal)
        group.walked += at - start
        quad = (at - origin) >> 2
        if at - origin & QUAD - 1 or at > scanner.trusted_stop:
            continue
        if trace[quad - 1] != state:
            if load8(text, at - 1) == 10 and min(state, trace[quad - 1]) > WAITING:
                group.doubts, group.line_state = group.doubts + 1, state
            continue
        index = scanner.next_loud
        while loud[index] < quad:
            index += 1
        scanner.next_loud = index
        quad = min(loud[index], min(reach, scanner.trusted_stop) - origin >> 2)
        at, state = origin + QUAD * quad, trace[quad - 1]
    return state, at

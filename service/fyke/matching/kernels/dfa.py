"""A lazy DFA over bytes, whose states are built when the text first needs them.

The table has a column of 16-bit states for each byte, so a step is one load, at
`byte * stride + state`. Columns suit text: the few busy states, which are built first, share one
cache line in each. Quiet states are numbered upwards from LOST and loud ones downwards. A state is
loud if the step to it, or one of the three before, had events, so that the lanes need to look at
only one state in four.

A note says what a state is: its live nodes, without the start that is always live; the last
character, as far as assertions care; the bytes of an unfinished character; how many steps
it stays loud; and the events of the
step that led to it. An event is an end, or a node of a tail that the bit-parallel engine takes
over. A full cache is emptied, which renumbers every state, so none outlives a piece of text.
"""

from fyke.core.jit import routine
from fyke.core.memory import mix
from fyke.matching.kernels.bits import add_bits
from fyke.matching.kernels.blocks import Column16, move
from fyke.matching.kernels.layout import (
    COLUMNS,
    CUT,
    END,
    END_COLUMN,
    FIRST,
    LOST,
    NOTHING,
    QUAD,
    TAIL,
    TRUE_255,
    WAITING,
    Automaton,
    Cache,
    Group,
    Scanner,
)
from fyke.matching.kernels.step import sort, step
from fyke.matching.kernels.utf8 import decode

# A note: these fields, then the events, then the nodes.
_NEXT, _STATE, _HASH, PREVIOUS, HELD, NODE_COUNT, EVENT_COUNT, EVENTS = range(8)
NOTE = EVENTS
_LOUD = 1 << 28  # HELD is `steps to stay loud * _LOUD | count of bytes << 24 | the bytes`
HELD_BYTES = _LOUD - 1

# An event is `distance + 3 << 28 | kind | rule or bit`, the distance counting from its byte.
TRIGGER = 1 << 27


@routine
def note_of(group: Group, state: int) -> int:
    """Return the place of a state's note."""
    return group.cache.note_of[state]


@routine
def entry(cache: Cache, state: int, column: int) -> int:
    """Return the place of a transition in the table."""
    return column * cache.stride + cache.origin + state


@routine
def context_of(automaton: Automaton, char: int) -> int:
    """Return the character that stands for `char` as the last one of a state."""
    if char == NOTHING or (char > 255 and automaton.wide_context):
        return char
    return automaton.context[0x80 if char > 255 else char]


@routine(forceinline=False)
def intern(
    scanner: Scanner, group: Group, previous: int, held: int, count: int, events: int
) -> int:
    """Return the state of the first `count` nodes in `found` and the first `events` events."""
    cache, work = group.cache, scanner.work
    notes, found, marks = cache.notes, work.found, work.marks
    if previous == NOTHING and held | count | events == 0:
        return FIRST
    work.ticket = ticket = work.ticket + 1
    total, index = previous << 32 ^ held, 0
    while index < count + events:
        if index < count:
            item = found[index]
            marks[item] = ticket
        else:
            item = work.events[index - count] << 32
        total, index = total + mix(item + 0x4D5A2DA51DE1AA47, 0x2D358DCCAA6C78A5), index + 1
    code = mix(total, 0x4B33A62ED433D4A3) & 0x7FFFFFFF
    bucket = code & len(cache.buckets) - 1
    note = cache.buckets[bucket]
    while note:
        if (
            (notes[note + _HASH] == code)
            & (notes[note + PREVIOUS] == previous)
            & (notes[note + HELD] == held)
            & (notes[note + NODE_COUNT] == count)
            & (notes[note + EVENT_COUNT] == events)
        ):
            index = 0
            while index < events and notes[note + EVENTS + index] == work.events[index]:
                index += 1
            while (
                events <= index < events + count and marks[notes[note + EVENTS + index]] == ticket
            ):
                index += 1
            if index == events + count:
                return notes[note + _STATE]
        note = notes[note + _NEXT]

    if cache.notes_used > cache.notes_limit or not _make_room(cache, held >= _LOUD):
        _clear(scanner, group)
    if held >= _LOUD:
        state = cache.lowest = cache.lowest - 1
    else:
        state = cache.highest = cache.highest + 1
    note = cache.note_of[state] = cache.notes_used
    notes[note + _NEXT], cache.buckets[bucket] = cache.buckets[bucket], note
    notes[note + _STATE], notes[note + _HASH] = state, code
    notes[note + PREVIOUS], notes[note + HELD] = previous, held
    notes[note + NODE_COUNT], notes[note + EVENT_COUNT] = count, events
    for index in range(events + count):
        notes[note + EVENTS + index] = (
            work.events[index] if index < events else found[index - events]
        )
    rule = work.events[0] - (3 << 28)
    cache.actions[state] = rule << 2 | 2 if events == 1 and 0 <= rule < TRIGGER else -min(events, 1)
    cache.notes_used += NOTE + events + count
    return state


@routine
def _make_room(cache: Cache, below: bool) -> bool:
    """Make sure of room for a state below or above the others, by moving the columns apart."""
    table, stride, origin = cache.table, cache.stride, cache.origin
    if cache.highest - cache.lowest + 1 >= cache.most_states:
        return False
    if (origin + cache.lowest if below else stride - origin - cache.highest - 1) > 0:
        return True
    side = origin + LOST if below else stride - origin - LOST
    # Strides stay odd multiples of a cache line, which spreads the columns over the cache's sets.
    more = min(side + 64, LOST - side, len(table) // COLUMNS - stride) & -64
    cache.stride, cache.origin = stride + more, origin + more * below
    column = COLUMNS
    while column and more:
        column -= 1
        move(table, column * cache.stride + more * below, column * stride, stride)
        _forget(table, column * cache.stride + stride * (not below), more)
    return more > 0


@routine(forceinline=False)
def _forget(table: Column16, start: int, count: int) -> None:
    for index in range(start, start + count):
        table[index] = LOST


@routine
def _clear(scanner: Scanner, group: Group) -> None:
    cache = group.cache
    for index in range(len(cache.buckets)):
        cache.buckets[index] = 0
    _forget(cache.table, 0, COLUMNS * cache.stride)
    cache.lowest, cache.highest, cache.notes_used = LOST - QUAD + 1, WAITING, NOTE
    cache.quad_stride = cache.prepared = scanner.trusted_stop = 0
    cache.clears += 1
    group.guess = group.idle = FIRST
    group.doubts = group.waiting_tiles = 0


@routine
def seal(cache: Cache, sealed: int) -> None:
    """Make byte 255 stand for the end of a text and the start of the next, or for itself."""
    if sealed != cache.sealed:
        cache.sealed, column = sealed, END_COLUMN if sealed else TRUE_255
        move(cache.table, 255 * cache.stride, column * cache.stride, cache.stride)


@routine(forceinline=False)
def build(scanner: Scanner, group: Group, state: int, column: int) -> int:
    """Work out a transition, keep it, and return its state."""
    automaton, cache, work = scanner.automaton, group.cache, scanner.work
    notes, found, note = cache.notes, work.found, note_of(group, state)
    previous, count = notes[note + PREVIOUS], notes[note + NODE_COUNT]
    for index in range(count):
        found[index] = notes[note + EVENTS + notes[note + EVENT_COUNT] + index]
    waiting, packed = notes[note + HELD] >> 24 & 3, notes[note + HELD] & 0xFFFFFF
    distance, events, visits = -waiting, 0, work.visits
    ending = min(255 - column, 0)
    if not ending:
        packed |= automaton.class_byte[automaton.byte_class[column]] << 8 * waiting
        waiting += 1
    while waiting or (ending and ending != CUT):
        char, size = ending, 0
        if waiting:
            char, size = decode(packed, waiting) if automaton.utf8 else (packed, 1)
            if not (size or ending):
                break
            size = max(size, 1)
        for index in range(count):
            work.stack[index] = found[index]
        work.stack[count] = 0
        taken = step(work, group.role, count + 1, previous, char)
        for index in range(work.accepted_count):
            work.events[events], events = distance + 3 << 28 | work.accepted[index], events + 1
        if not size:  # no node takes an ending, so `found` is as it was
            break
        distance, packed, waiting = distance + size, packed >> 8 * size, waiting - size
        previous, count = context_of(automaton, char), 0
        for index in range(taken):
            node = found[index]
            if group.role[node] == TAIL:
                events = add_bits(scanner, group, node, distance + 3 << 28 | TRIGGER, events)
            else:
                found[count], count = node, count + 1
    if ending == END:
        previous, count = NOTHING, 0
    loud = QUAD if events else max(notes[note + HELD] // _LOUD - 1, 0)
    sort(work.events, events)
    clears = cache.clears
    target = intern(scanner, group, previous, loud * _LOUD | waiting << 24 | packed, count, events)
    other, more = column, cache.clears == clears
    while more:
        cache.table[entry(cache, state, TRUE_255 if other == 255 else other)] = target
        if other == (END_COLUMN if cache.sealed else 255):
            cache.table[entry(cache, state, 255)] = target
        other = column if ending else automaton.next_in_class[other]
        more = other != column
    cache.misses += 1
    cache.effort += work.visits - visits
    return target

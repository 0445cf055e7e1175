"""A lazy DFA over bytes, whose states are built when the text first needs them.

The table has a column of 16-bit states for each byte, so a step is one load, at
`byte * stride + state`. Columns suit text: the few busy states, which are built first, share one
cache line in each. A state is positive unless there is something to do. A negative one has events,
and 0, the state at a text's start, also stands for a transition that is not built yet.

A note says what a state is: its live nodes, without the start that is always live; the last
character, as far as assertions care; the bytes of an unfinished character; and the events of the
step that led to it. An event is an end, or a node of a tail that the bit-parallel engine takes
over. A full cache is emptied, which renumbers every state, so none outlives a piece of text.
"""

from fyke.core.jit import routine
from fyke.core.memory import mix
from fyke.matching.kernels.blocks import erase, move
from fyke.matching.kernels.layout import (
    COLUMNS,
    CUT,
    END,
    LOWEST_STATE,
    NOTHING,
    TAIL,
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

# An event is `distance + 3 << 28 | kind | rule or node`, the distance counting from its byte.
TRIGGER = 1 << 27


@routine
def note_of(group: Group, state: int) -> int:
    """Return the place of a state's note."""
    return group.cache.note_of[state - LOWEST_STATE]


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
        return 0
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

    if cache.notes_used > cache.notes_limit or not _make_room(cache, events > 0):
        _clear(scanner, group)
    if events:
        state = cache.lowest = cache.lowest - 1
    else:
        state = cache.highest = cache.highest + 1
    note = cache.note_of[state - LOWEST_STATE] = cache.notes_used
    notes[note + _NEXT], cache.buckets[bucket] = cache.buckets[bucket], note
    notes[note + _STATE], notes[note + _HASH] = state, code
    notes[note + PREVIOUS], notes[note + HELD] = previous, held
    notes[note + NODE_COUNT], notes[note + EVENT_COUNT] = count, events
    for index in range(events + count):
        notes[note + EVENTS + index] = (
            work.events[index] if index < events else found[index - events]
        )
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
    side = origin if below else stride - origin
    # Strides stay odd multiples of a cache line, which spreads the columns over the cache's sets.
    more = min(side + 64, -LOWEST_STATE - side, len(table) // COLUMNS - stride) & -64
    cache.stride, cache.origin = stride + more, origin + more * below
    for column in range(COLUMNS - 1, -1, -1) if more else range(0, 0, -1):
        start = column * cache.stride
        move(table, start + more * below, column * stride, stride)
        erase(table, start + stride * (not below), more)
    return more > 0


@routine
def _clear(scanner: Scanner, group: Group) -> None:
    cache = group.cache
    erase(cache.buckets, 0, len(cache.buckets))
    erase(cache.table, 0, COLUMNS * cache.stride)
    cache.lowest = cache.highest = cache.pair_stride = cache.start_built = 0
    cache.notes_used = NOTE
    cache.clears += 1
    group.guess = scanner.trusted_stop = 0


@routine(forceinline=False)
def build(scanner: Scanner, group: Group, state: int, column: int) -> int:
    """Work out a transition, keep it, and return its state."""
    automaton, cache, work = scanner.automaton, group.cache, scanner.work
    notes, found, note = cache.notes, work.found, note_of(group, state)
    previous, count = notes[note + PREVIOUS], notes[note + NODE_COUNT]
    for index in range(count):
        found[index] = notes[note + EVENTS + notes[note + EVENT_COUNT] + index]
    waiting, packed = notes[note + HELD] >> 24, notes[note + HELD] & 0xFFFFFF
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
                work.events[events], events = distance + 3 << 28 | TRIGGER | node, events + 1
            else:
                found[count], count = node, count + 1
    if ending == END:
        previous = count = 0
    sort(work.events, events)
    clears = cache.clears
    target = intern(scanner, group, previous, waiting << 24 | packed, count, events)
    other, more = column, cache.clears == clears
    while more:
        cache.table[entry(cache, state, other)] = target
        other = column if ending else automaton.next_in_class[other]
        more = other != column
    cache.misses += 1
    cache.effort += work.visits - visits
    return target

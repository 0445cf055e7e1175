"""A lazy DFA over bytes, whose states are built when the text first needs them.

A state's number is the start of its row in the table, so a step is `table[state + class]`. A row
has a column for each class of bytes, then for each ending, and last the place of the state's note.
A number is odd unless there is something to do: an even state has events, and 0, the state at a
text's start, also stands for a transition that is not built yet.

The note says what the state is: its live nodes, without the start that is always live; the last
character, as far as assertions care; the bytes of an unfinished character; and the events of the
step that led to it. An event is an end, or a node of a tail that the bit-parallel engine takes
over. A full cache is emptied, which renumbers every state, so none outlives a piece of text.
"""

from fyke.core.jit import routine
from fyke.core.memory import mix
from fyke.matching.kernels.layout import (
    CUT,
    END,
    NOTHING,
    TAIL,
    Automaton,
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
    return group.cache.table[state + group.cache.width]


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

    row = row_size(cache.width)
    if cache.table_used + row > len(cache.table) or cache.notes_used > cache.notes_limit:
        _clear(scanner, group)
    note, state = cache.notes_used, cache.table_used + (events == 0)
    for index in range(cache.width):
        cache.table[state + index] = 0
    cache.table[state + cache.width] = note
    notes[note + _NEXT], cache.buckets[bucket] = cache.buckets[bucket], note
    notes[note + _STATE], notes[note + _HASH] = state, code
    notes[note + PREVIOUS], notes[note + HELD] = previous, held
    notes[note + NODE_COUNT], notes[note + EVENT_COUNT] = count, events
    for index in range(events + count):
        notes[note + EVENTS + index] = (
            work.events[index] if index < events else found[index - events]
        )
    cache.table_used += row
    cache.notes_used += NOTE + events + count
    cache.states += 1
    return state


@routine
def row_size(width: int) -> int:
    """Return a row's length: even, with room to start one item late and for the note's place."""
    return width + 3 & -2


@routine
def _clear(scanner: Scanner, group: Group) -> None:
    cache = group.cache
    for index in range(len(cache.buckets)):
        cache.buckets[index] = 0
    for index in range(cache.width):
        cache.table[index] = 0
    cache.table_used, cache.notes_used, cache.states = row_size(cache.width), NOTE, 1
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
    distance, events = -waiting, 0
    ending = automaton.classes - 1 - column if column >= automaton.classes else 0
    if not ending:
        packed |= automaton.class_byte[column] << 8 * waiting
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
    if cache.clears == clears:
        cache.table[state + column] = target
    cache.misses += 1
    return target

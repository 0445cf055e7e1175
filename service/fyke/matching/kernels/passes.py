"""One group's pass over a block: each piece from the nodes that were live, to those that are."""

from fyke.core.jit import routine
from fyke.core.memory import load8
from fyke.matching.kernels.bits import (
    add_bits,
    catch_up,
    previous_char,
    restart,
    stack_live,
    trigger,
)
from fyke.matching.kernels.dfa import (
    EVENT_COUNT,
    EVENTS,
    HELD,
    HELD_BYTES,
    NODE_COUNT,
    context_of,
    intern,
    note_of,
    seal,
)
from fyke.matching.kernels.ends import drop_muted, emit, mute
from fyke.matching.kernels.lanes import FEW_BYTES, prepare, take, walk
from fyke.matching.kernels.layout import (
    CHAR,
    CUT,
    END,
    FIRST,
    FRESH,
    HEAD,
    TAIL,
    Group,
    Piece,
    Scanner,
    Store,
)
from fyke.matching.kernels.search import earliest_start, next_hit
from fyke.matching.kernels.step import step

_NEVER = 1 << 62
_BETWEEN_LOOKS = 16  # bytes to run after a hit before looking whether the automaton is idle again


@routine(forceinline=False)
def scan_block(scanner: Scanner, store: Store, group: Group) -> None:
    """Find the group's ends in the gathered pieces, and add what they leave live to `left`."""
    scanner.tile_stop, scanner.trusted_stop = 0 if group.lanes else _NEVER, 0
    group.filter.searched_from = _NEVER
    if group.lanes and scanner.text_stop > FEW_BYTES and not group.cache.prepared:
        prepare(scanner, group)
    seal(group.cache, scanner.sealed & group.lanes)
    if group.cache.sealed:
        _scan_sealed(scanner, group)
    else:
        _scan_pieces(scanner, store, group)


@routine
def _scan_sealed(scanner: Scanner, group: Group) -> None:
    """Walk whole texts as one, and so pass over those in which nothing happens."""
    state, at, index = FIRST, 0, 0
    while at < scanner.text_stop:
        while scanner.pieces[index].stop < at:
            index += 1
        piece = scanner.pieces[index]
        if group.bits.active_count:
            restart(group.bits, at)
        state, at = walk(scanner, group, piece, state, at, piece.stop + 1)
        if group.bits.active_count:
            _finish_tails(scanner, group, piece, END, piece.stop)


@routine
def _scan_pieces(scanner: Scanner, store: Store, group: Group) -> None:
    bits, search, pieces = group.bits, group.filter, scanner.pieces
    for index in range(scanner.piece_count):
        piece, first = pieces[index], scanner.end_count
        if (piece.row < 0) & (search.searched_from <= piece.at) & (piece.stop <= search.found):
            continue  # a whole text, which the last search passed over
        state, ticket = FIRST, 0
        if bits.active_count | bits.rooted:
            restart(bits, piece.at)
        if piece.link != FRESH:
            state = _resume(scanner, store, group, piece)
            if piece.resumed:
                state = _finish(scanner, group, piece, state, piece.resumed, piece.at)
                if scanner.end_count > first:
                    ticket = mute(scanner, first)
        at = piece.at
        while at < piece.stop:
            goal = piece.stop
            if search.kind:
                state, at, goal = _skip(scanner, group, piece, state, at)
            if not bits.rooted:
                state = walk(scanner, group, piece, state, at, goal)[0]
            at = goal
        state = _finish(scanner, group, piece, state, piece.ending, piece.stop)
        if ticket:
            drop_muted(scanner, first, piece.base + piece.at, ticket)
        if piece.row >= 0:
            group.left_bounds[2 * index] = scanner.left_count
            if piece.ending != END:
                _leave(scanner, group, state)
            if scanner.left_count > len(scanner.left):
                return
            group.left_bounds[2 * index + 1] = scanner.left_count


@routine
def _resume(scanner: Scanner, store: Store, group: Group, piece: Piece) -> int:
    """Hand the nodes that were live before a piece to the engines, and return the DFA's state."""
    if piece.link >= 0:
        nodes, start = scanner.left, group.left_bounds[2 * piece.link]
        stop = group.left_bounds[2 * piece.link + 1]
    else:
        nodes, start = store.nodes, store.table[piece.row].start
        stop = start + store.table[piece.row].count
    count = 0
    while start < stop:
        node, start = nodes[start], start + 1
        if group.role[node] == TAIL:
            for index in range(add_bits(scanner, group, node, 0, 0)):
                trigger(scanner, group, piece, scanner.work.events[index], piece.at)
        elif group.role[node] == HEAD:
            scanner.work.found[count], count = node, count + 1
    return intern(scanner, group, context_of(scanner.automaton, piece.previous), 0, count, 0)


@routine
def _finish(scanner: Scanner, group: Group, piece: Piece, state: int, ending: int, at: int) -> int:
    """Report the ends that an ending at `at` decides."""
    if not group.bits.rooted:
        state = take(scanner, group, piece, state, 255 - ending, at)
    if group.bits.active_count:
        _finish_tails(scanner, group, piece, ending, at)
    return state


@routine(forceinline=False)
def _finish_tails(scanner: Scanner, group: Group, piece: Piece, ending: int, at: int) -> None:
    catch_up(scanner, group, piece, at)
    if ending != CUT:
        work, previous = scanner.work, previous_char(scanner, piece, at)
        step(work, group.role, stack_live(scanner, group.bits), previous, ending)
        for index in range(work.accepted_count):
            emit(scanner, piece, work.accepted[index], at)


@routine
def _leave(scanner: Scanner, group: Group, state: int) -> None:
    """Add the live nodes to `left`. Past the room for them, they are only counted."""
    notes, note, left = group.cache.notes, note_of(group, state), scanner.left
    heads, first = notes[note + NODE_COUNT], note + EVENTS + notes[note + EVENT_COUNT]
    count, index = heads + stack_live(scanner, group.bits), 0
    while index < count:
        node = notes[first + index] if index < heads else scanner.work.stack[index - heads]
        if scanner.left_count < len(left):
            left[scanner.left_count] = node
        scanner.left_count += scanner.automaton.code[node] & 15 == CHAR
        index += 1


@routine(forceinline=False)
def _skip(
    scanner: Scanner, group: Group, piece: Piece, state: int, at: int
) -> tuple[int, int, int]:
    """If the engines are idle, jump to just before the next hit.

    Return the state, and from where to where to run before looking again. A piece's end counts as
    a hit unless the text ends there, since a literal may straddle it.
    """
    search, notes, stop, goal = group.filter, group.cache.notes, piece.stop, at
    note = note_of(group, state)
    busy = notes[note + NODE_COUNT] | notes[note + HELD] & HELD_BYTES != 0
    if not (busy or (group.bits.active_count and catch_up(scanner, group, piece, at))):
        goal = min(next_hit(scanner, search, at, stop), stop)
        if goal == stop and piece.ending == END:
            restart(group.bits, stop)
            return state, stop, stop
        start = earliest_start(scanner, search, at, goal, stop)
        search.hits += 1
        if start > at:
            at = start
            restart(group.bits, at)
            previous = context_of(scanner.automaton, previous_char(scanner, piece, at))
            state = intern(scanner, group, previous, 0, 0, 0)
    goal = min(goal + _BETWEEN_LOOKS, stop)
    while goal < stop and load8(scanner.text, goal) & 0xC0 == 0x80:
        goal += 1
    return state, at, goal

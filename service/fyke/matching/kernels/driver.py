"""The way in: spans are gathered into blocks, each group scans a block, and its streams move on.

A piece is a span, or as much of one as fits. It stops before an unfinished character, which the
stream holds for its next piece, so the engines only ever meet whole ones. A block changes no stream
until all of it is scanned. One with too many ends or live nodes is simply scanned again, smaller.
"""

from fyke.core.jit import kernel, routine
from fyke.core.memory import copy, store8, store32
from fyke.core.records import Bytes, Ints
from fyke.matching.kernels.ends import put_in_order
from fyke.matching.kernels.layout import (
    BLOCK,
    CUT,
    END,
    FRESH,
    FROM_ROW,
    PAUSE,
    PAUSE_WIDE,
    SEPARATOR,
    Group,
    Piece,
    Scanner,
    Store,
    open_group,
    open_scanner,
    open_store,
)
from fyke.matching.kernels.passes import scan_block
from fyke.matching.kernels.utf8 import char_before, pack, pack_look, unfinished, unpack_look

DONE, BUDGET_SPENT, STORE_FULL, REVIEW = range(4)

SMALLEST_BLOCK = 16
"""Enough that a piece of a longer span always holds a whole character."""

# Rough costs in nanoseconds. They stand in for a clock, so that a run is repeatable.
WALK_COST, MISS_COST, STEP_COST, TRIGGER_COST, CANDIDATE_COST, HIT_COST = 3, 700, 2, 20, 8, 50


@kernel
def scan(
    address: int,
    store_address: int,
    data: Bytes,
    starts: Ints,
    sizes: Ints,
    slots: Ints,
    budget: int,
) -> int:
    """Scan on from the scanner's `span` and `consumed`, and return why it stopped.

    With no `slots`, every span is a whole text. The caller has checked the spans, and made room
    for `budget` ends and one block's more.
    """
    scanner, store = open_scanner(address), open_store(store_address)
    scanner.source = data
    while scanner.span < len(starts):
        if scanner.end_count >= budget:
            return BUDGET_SPENT
        if scanner.fuel < 0:
            return REVIEW
        span, consumed, first = scanner.span, scanner.consumed, scanner.end_count
        size = _gather(scanner, store, starts, sizes, slots)
        scanner.left_count, spent = 0, 0
        for index in range(len(scanner.groups)):
            group = open_group(scanner.groups[index])
            if scanner.left_count <= len(scanner.left):
                scan_block(scanner, store, group)
            spent += cost(group)
        load = max(
            (scanner.end_count - first) * 32 // len(scanner.spare),
            scanner.left_count * 16 // len(scanner.left),
        )
        if load >= 16 or store.used + scanner.left_count > len(store.nodes):
            scanner.span, scanner.consumed, scanner.end_count = span, consumed, first
            if load < 16:
                return STORE_FULL
            scanner.block_limit = max(min(size, scanner.block_limit) * 8 // load, SMALLEST_BLOCK)
            continue
        if load < 4:
            scanner.block_limit = min(2 * scanner.block_limit, BLOCK)
        if scanner.unordered:
            put_in_order(scanner, first)
        _commit(scanner, store)
        scanner.fuel -= spent - scanner.spent + (size >> 1)
        scanner.spent = spent
        scanner.scanned += size
    return DONE


@routine
def cost(group: Group) -> int:
    """Return what a group has cost so far, beyond its lanes and its search."""
    return (
        WALK_COST * group.walked
        + MISS_COST * group.cache.misses
        + STEP_COST * group.bits.steps
        + TRIGGER_COST * group.bits.triggers
        + CANDIDATE_COST * group.filter.candidates
        + HIT_COST * group.filter.hits
    )


@routine
def _gather(scanner: Scanner, store: Store, starts: Ints, sizes: Ints, slots: Ints) -> int:
    """Fill the next block with pieces, and return how many bytes of the spans it takes."""
    data, stage, pieces = scanner.source, scanner.stage, scanner.pieces
    span, consumed, room = scanner.span, scanner.consumed, scanner.block_limit
    staged = scanner.staging
    count = taken = used = reached = 0
    scattered = False
    while span < len(starts) and count < len(pieces) and room >= SMALLEST_BLOCK:
        row = slots[span] + 1 if len(slots) else 0
        size, closing = sizes[span] - consumed, sizes[span] < 0
        if (size == 0 and row > 0) or (closing and row == 0):
            span += 1
            continue
        piece = pieces[count]
        piece.link, offset, look = FRESH, 0, 0
        if row or consumed:
            earlier = store.table[row].piece
            if earlier < count and pieces[earlier].row == row:
                piece.link = earlier
                offset, look = pieces[earlier].next_offset, pieces[earlier].next_look
            else:
                piece.link, offset, look = FROM_ROW, store.table[row].offset, store.table[row].look
        previous, held, held_count, paused = unpack_look(look)
        if held_count and not staged:
            if count:
                break
            staged = 1
        take = 0 if closing else min(size, room - 4)
        at = start = 0 if closing else starts[span] + consumed
        stop = start + take
        if scanner.sampled < len(scanner.sample) - 1:
            _sample(scanner, start, take, row == 0 and take == size)
        if not closing:
            scattered |= count > 0 and not reached <= start <= reached + 256
            reached = stop
        if staged:
            at = used
            store32(stage, at, held)
            stop = copy(stage, at + held_count, data, start, take)
            used = store8(stage, stop, SEPARATOR)
        piece.span, piece.at, piece.stop, piece.base = span, at, stop, offset - held_count - at
        piece.previous = previous
        piece.resumed = (PAUSE_WIDE if held_count else PAUSE) * paused
        piece.ending = CUT if take < size else END if closing or row == 0 else PAUSE
        piece.row = -1
        if row or consumed or take < size:
            piece.row, store.table[row].piece = row, count
            _hold_back(piece, stage if staged else data, offset + take, scanner.automaton.utf8)
        span, consumed = (span, consumed + take) if take < size else (span + 1, 0)
        count, taken, room = count + 1, taken + take, room - take - held_count - 1
    scanner.span, scanner.consumed, scanner.piece_count = span, consumed, count
    scanner.text, scanner.source_stop = stage if staged else data, reached
    scanner.text_stop = used if staged else 0 if scattered else reached
    return taken


@routine
def _hold_back(piece: Piece, text: Bytes, offset: int, utf8: int) -> None:
    """Stop a piece before an unfinished character, and note where that leaves its stream."""
    piece.next_offset = piece.next_look = 0
    if piece.ending != END:
        held_count = unfinished(text, piece.at, piece.stop) if utf8 else 0
        piece.stop -= held_count
        if held_count and piece.ending == PAUSE:
            piece.ending = PAUSE_WIDE
        previous = piece.previous
        if piece.stop > piece.at:
            previous = char_before(text, piece.at, piece.stop, utf8)
        held = pack(text, piece.stop, held_count)
        piece.next_look = pack_look(previous, held, held_count, int(piece.ending != CUT))
        piece.next_offset = offset


@routine
def _sample(scanner: Scanner, start: int, size: int, whole: bool) -> None:
    """Keep some recent text for the planner, with whole texts as lines."""
    size = min(size, len(scanner.sample) - 1 - scanner.sampled)
    stop = copy(scanner.sample, scanner.sampled, scanner.source, start, size)
    scanner.sampled = store8(scanner.sample, stop, 10) - (not whole)


@routine
def _commit(scanner: Scanner, store: Store) -> None:
    """Move each stream to where its last piece left it."""
    work, nodes = scanner.work, store.nodes
    for index in range(scanner.piece_count):
        piece = scanner.pieces[index]
        if piece.row < 0 or store.table[piece.row].piece != index:
            continue
        row, count = store.table[piece.row], 0
        work.ticket = ticket = work.ticket + 1
        for number in range(len(scanner.groups)):
            left_start = open_group(scanner.groups[number]).left_start
            at = left_start[index]
            while at < left_start[index + 1]:
                node, at = scanner.left[at], at + 1
                if work.marks[node] != ticket:
                    work.marks[node], work.found[count], count = ticket, node, count + 1
        if count > row.count:
            row.start = store.used
            store.used += count
        row.offset, row.look, row.count = piece.next_offset, piece.next_look, count
        while count:
            count -= 1
            nodes[row.start + count] = work.found[count]

"""The way in: spans are gathered into blocks, each group scans a block, and its streams move on.

A piece is a span, or as much of one as fits. It stops before an unfinished character, which the
stream holds for its next piece, so the engines only ever meet whole ones. A block changes no stream
until all of it is scanned. One with too many ends or live nodes is simply scanned again, smaller.
"""

from fyke.core.jit import kernel, routine
from fyke.core.memory import copy, store8, store32, store64
from fyke.core.records import Bytes
from fyke.matching.kernels.ends import put_in_order
from fyke.matching.kernels.lanes import FEW_BYTES
from fyke.matching.kernels.layout import (
    BLOCK,
    CUT,
    END,
    FRESH,
    FROM_ROW,
    NOTHING,
    PAUSE,
    PAUSE_WIDE,
    SEPARATOR,
    TILE,
    Group,
    Piece,
    Scanner,
    Spans,
    Store,
    open_group,
    open_scanner,
    open_spans,
    open_store,
)
from fyke.matching.kernels.passes import scan_block
from fyke.matching.kernels.utf8 import char_before, pack, pack_look, unfinished, unpack_look
from fyke.matching.kernels.vectors import copy_short, count_byte

BUDGET_SPENT, STORE_FULL, REVIEW = -1, -2, -3

SMALLEST_BLOCK = 16
"""Enough that a piece of a longer span always holds a whole character."""
_ANY_SIZE = 1 << 62


@kernel
def scan(address: int, store_address: int, spans_address: int, data: Bytes, slot: int) -> int:
    """Scan on from the scanner's `span` and `consumed`. Return the count of ends, or a status.

    The caller has checked the spans, and made room for `budget` ends and one block's more. With no
    spans, which spares a short call their cost, start on all the data as a chunk for `slot`.
    """
    scanner, store = open_scanner(address), open_store(store_address)
    spans, scanner.source = open_spans(spans_address) if spans_address else scanner.one, data
    if not spans_address:
        spans.sizes[0], spans.slots[0] = len(data), slot
        scanner.span = scanner.consumed = scanner.end_count = scanner.rule_shift = 0
    while scanner.span < len(spans.starts):
        if scanner.end_count >= scanner.budget:
            return BUDGET_SPENT
        if scanner.fuel < 0:
            return REVIEW
        span, consumed, first = scanner.span, scanner.consumed, scanner.end_count
        size = _gather(scanner, store, spans)
        scanner.left_count, spent = 0, 0
        for index in range(len(scanner.groups)):
            group = open_group(scanner.groups[index])
            if scanner.left_count <= len(scanner.left):
                scan_block(scanner, store, group)
            spent += building_cost(group) + running_cost(group)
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
        if scanner.row_count:
            _commit(scanner, store)
        _sample(scanner)
        scanner.fuel -= spent - scanner.spent + (size >> 1)
        scanner.spent = spent
        scanner.scanned += size
    return scanner.end_count


@routine
def building_cost(group: Group) -> int:
    """Estimate the nanoseconds spent on states. Unlike a clock, this makes a run repeatable."""
    return 400 * group.cache.misses + 4 * group.cache.effort


@routine
def running_cost(group: Group) -> int:
    """Estimate the nanoseconds spent on all else, but for the lanes and the search."""
    bits, search = group.bits, group.filter
    return (
        2 * (group.walked + bits.steps)
        + 15 * bits.triggers
        + 8 * search.candidates
        + 70 * search.hits
    )


@routine(forceinline=False)
def _gather(scanner: Scanner, store: Store, spans: Spans) -> int:
    """Fill the next block with pieces, and return its size."""
    data, stage, pieces = scanner.source, scanner.stage, scanner.pieces
    starts, sizes, slots = spans.starts, spans.sizes, spans.slots
    span, consumed, room = scanner.span, scanner.consumed, scanner.block_limit
    # The lanes can read a long span where it lies, as a block of its own.
    longest = TILE if scanner.staging else _ANY_SIZE
    alone = sizes[span] - consumed >= longest
    staged, most = scanner.staging != 0 and not alone, 1 if alone else len(pieces)
    count = used = reached = scanner.row_count = 0
    scattered = False
    while span < len(starts) and count < most and room >= SMALLEST_BLOCK:
        row = slots[span] + 1 if len(slots) else 0
        piece, start, size = pieces[count], starts[span] + consumed, sizes[span] - consumed
        if count and (size >= longest or (size >= room - 4 and not row)):
            break
        if row == 0 and consumed == 0 and 0 <= size < room - 4:
            piece.link, piece.row, piece.ending, piece.previous = FRESH, -1, END, NOTHING
            take, offset, held, held_count = size, 0, 0, 0
        elif (size == 0 and row) or (size < 0 and not row):
            span += 1
            continue
        else:
            offset, held, held_count = _continue(scanner, store, count, row, row | consumed)
            if held_count and not staged:
                if count:
                    break
                staged = True
            take = max(min(size, room - 4), 0)
            piece.ending = CUT if take < size else PAUSE if size > 0 and row else END
            piece.row, store.table[row].piece = row, count
            scanner.row_count += 1
            if size < 0:
                start = reached
        at, stop = start, start + take
        if staged:
            at = used
            store32(stage, at, held)
            stop = copy_short(stage, at + held_count, data, start, take)
            used = store8(stage, stop, SEPARATOR) - (piece.ending != END)
        else:
            scattered |= (count > 0) & ((start < reached) | (start > reached + 256))
        piece.span, piece.at, piece.stop, piece.base = span, at, stop, offset - held_count - at
        if piece.row >= 0:
            _hold_back(piece, stage if staged else data, offset + take, scanner.automaton.utf8)
        span, consumed = (span, consumed + take) if take < size else (span + 1, 0)
        count, reached, room = count + 1, start + take, room - take - held_count - 1
    scanner.span, scanner.consumed, scanner.piece_count = span, consumed, count
    scanner.text, scanner.ahead = stage if staged else data, reached if staged else TILE
    scanner.text_stop = used if staged else 0 if scattered else reached
    scanner.sealed = (
        used > FEW_BYTES and not scanner.row_count and _separators(stage, used) == count
    )
    return scanner.block_limit - room


@routine
def _separators(stage: Bytes, used: int) -> int:
    for at in range(used, used + 64, 8):
        store64(stage, at, 0)
    count = 0
    for at in range(0, used, 64):
        count += count_byte(stage, at, SEPARATOR)
    return count


@routine
def _continue(
    scanner: Scanner, store: Store, index: int, row: int, begun: int
) -> tuple[int, int, int]:
    """Link a piece to its stream's past. Return the offset, and the held bytes and their count."""
    piece, earlier = scanner.pieces[index], store.table[row].piece
    if not begun:
        piece.link, offset, look = FRESH, 0, 0
    elif earlier < index and scanner.pieces[earlier].row == row:
        piece.link, offset = earlier, scanner.pieces[earlier].next_offset
        look = scanner.pieces[earlier].next_look
    else:
        piece.link, offset, look = FROM_ROW, store.table[row].offset, store.table[row].look
    piece.previous, held, held_count, paused = unpack_look(look)
    piece.resumed = (PAUSE_WIDE if held_count else PAUSE) * paused
    return offset, held, held_count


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
def _sample(scanner: Scanner) -> None:
    """Keep some recent text for the planner, with whole texts as lines."""
    sample, index = scanner.sample, 0
    while index < scanner.piece_count and scanner.sampled < len(sample) - 1:
        piece, index = scanner.pieces[index], index + 1
        size = min(piece.stop - piece.at, len(sample) - 1 - scanner.sampled)
        stop = copy(sample, scanner.sampled, scanner.text, piece.at, size)
        scanner.sampled = store8(sample, stop, 10) - (piece.ending != END)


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
            bounds = open_group(scanner.groups[number]).left_bounds
            at = bounds[2 * index]
            while at < bounds[2 * index + 1]:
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

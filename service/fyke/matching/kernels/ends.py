"""The ends of a block: noted as the engines find them, and put in order afterwards."""

from fyke.core.jit import routine
from fyke.matching.kernels.layout import Piece, Scanner


@routine
def emit(scanner: Scanner, piece: Piece, rule: int, at: int) -> None:
    """Note an end at a text position. Past the room for them, ends are only counted."""
    index = 2 * scanner.end_count
    scanner.end_count += 1
    if index < len(scanner.ends):
        scanner.ends[index] = rule << scanner.rule_shift | piece.span
        scanner.ends[index + 1] = piece.base + at


@routine
def mute(scanner: Scanner, first: int) -> int:
    """Take back the ends from `first` on, and return a ticket that marks their rules."""
    scanner.work.ticket = ticket = scanner.work.ticket + 1
    if 2 * scanner.end_count <= len(scanner.ends):  # or else the block will be scanned again
        while scanner.end_count > first:
            scanner.end_count -= 1
            scanner.muted[scanner.ends[2 * scanner.end_count] >> scanner.rule_shift] = ticket
    return ticket


@routine
def drop_muted(scanner: Scanner, first: int, offset: int, ticket: int) -> None:
    """From `first` on, drop the ends at `offset` of the rules that `mute` marked."""
    ends, kept = scanner.ends, 2 * first
    if 2 * scanner.end_count <= len(ends):
        for index in range(2 * first, 2 * scanner.end_count, 2):
            key, end = ends[index], ends[index + 1]
            ends[kept], ends[kept + 1] = key, end
            kept += 2 * ((end != offset) | (scanner.muted[key >> scanner.rule_shift] != ticket))
        scanner.end_count = kept >> 1


@routine
def _piece_of(scanner: Scanner, key: int, guess: int) -> int:
    """Return the piece of an end. A group's ends come by piece, so the last one's is near."""
    span = key & (1 << scanner.rule_shift) - 1
    if scanner.pieces[guess].span > span:
        guess = 0
    while scanner.pieces[guess].span < span:
        guess += 1
    return guess


@routine(forceinline=False)
def put_in_order(scanner: Scanner, first: int) -> None:
    """Sort the ends from `first` on, and keep each once.

    They are dealt by place into about as many buckets as there are ends, and insertion then has
    little left to do.
    """
    ends, spare, tally, pieces = scanner.ends, scanner.spare, scanner.tally, scanner.pieces
    start, count, places, shift = 2 * first, scanner.end_count - first, 0, 0
    if count < 2:
        return
    for index in range(scanner.piece_count):
        piece = pieces[index]
        piece.rank = places - piece.base - piece.at
        places += piece.stop - piece.at + 1
    while places >> shift > 2 * count:
        shift += 1
    for index in range((places >> shift) + 2):
        tally[index] = 0
    number = 0
    for index in range(start, start + 2 * count, 2):
        number = _piece_of(scanner, ends[index], number)
        ends[index + 1] += pieces[number].rank
        tally[(ends[index + 1] >> shift) + 1] += 2
    for index in range(places >> shift):
        tally[index + 1] += tally[index]
    for index in range(start, start + 2 * count, 2):
        at = tally[ends[index + 1] >> shift]
        spare[at], spare[at + 1], tally[ends[index + 1] >> shift] = (
            ends[index],
            ends[index + 1],
            at + 2,
        )
    for index in range(2, 2 * count, 2):
        key, place, at = spare[index], spare[index + 1], index
        while at and (spare[at - 1] > place or (spare[at - 1] == place and spare[at - 2] > key)):
            spare[at], spare[at + 1], at = spare[at - 2], spare[at - 1], at - 2
        spare[at], spare[at + 1] = key, place
    key = place = -1
    for index in range(0, 2 * count, 2):
        fresh = (spare[index] != key) | (spare[index + 1] != place)
        key, place = spare[index], spare[index + 1]
        number = _piece_of(scanner, key, number)
        ends[start], ends[start + 1] = key, place - pieces[number].rank
        start += 2 * fresh
    scanner.end_count = start >> 1

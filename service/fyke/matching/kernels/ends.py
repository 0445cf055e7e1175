"""The ends of a block: noted as the engines find them, and put in order afterwards."""

from fyke.core.jit import routine
from fyke.matching.kernels.blocks import Column64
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
def _before(ends: Column64, left: int, right: int, span_mask: int) -> bool:
    spans = (ends[left] & span_mask) - (ends[right] & span_mask)
    offsets, rules = ends[left + 1] - ends[right + 1], ends[left] - ends[right]
    return (spans if spans else offsets if offsets else rules) < 0


@routine
def _run_stop(ends: Column64, start: int, stop: int, span_mask: int) -> int:
    while start + 2 < stop and _before(ends, start, start + 2, span_mask):
        start += 2
    return min(start + 2, stop)


@routine(forceinline=False)
def put_in_order(scanner: Scanner, first: int) -> None:
    """Sort the ends from `first` on, and keep each once, by merging the runs that are in order."""
    ends, spare, span_mask = scanner.ends, scanner.spare, (1 << scanner.rule_shift) - 1
    start, stop = 2 * first, 2 * scanner.end_count
    while _run_stop(ends, start, stop, span_mask) < stop:
        left, count = start, 0
        while left < stop:
            middle = right = _run_stop(ends, left, stop, span_mask)
            last = _run_stop(ends, middle, stop, span_mask)
            while left < middle or right < last:
                if left == middle or (right < last and _before(ends, right, left, span_mask)):
                    taken, right = right, right + 2
                else:
                    taken, left = left, left + 2
                key, end = ends[taken], ends[taken + 1]
                if count == 0 or key != spare[count - 2] or end != spare[count - 1]:
                    spare[count], spare[count + 1], count = key, end, count + 2
            left = last
        for index in range(count):
            ends[start + index] = spare[index]
        stop = start + count
    scanner.end_count = stop >> 1

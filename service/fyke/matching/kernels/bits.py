"""A bit-parallel Glushkov engine, for the parts of rules that would blow a DFA up.

A rule is a unit of one or more words, with a bit for each node. Most edges lead to the next node
or to the same one, and cost a shift or a mask. Other edges inside a word come from tables, one for
each module of up to eight nodes (Myers's four-Russians idea). The rest, which leave the word or
pass an assertion, take the plain step, once for all the nodes that share them.

A unit runs only while it is live, and only over its live words: in registers if there is just one.
Units keep their own place in the text, and catch up when the DFA triggers them again or the piece
ends. So a long counted repeat costs nothing on text that does not reach it. A unit that only
waits in a loop such as `.*` skips, by a vector search, to the next bytes that could change it.
"""

from fyke.core.jit import routine
from fyke.core.memory import load8, trailing_zeros
from fyke.matching.kernels.ends import emit
from fyke.matching.kernels.layout import Bits, Group, Piece, Scanner, Unit, Word
from fyke.matching.kernels.step import step
from fyke.matching.kernels.utf8 import char_at, char_before
from fyke.matching.kernels.vectors import NIBBLE_BYTES, NIBBLE_TABLES, beyond_ascii, match_nibbles

_BURST = 32
_FAR_STEPS, _REST_STEPS = 10, 6  # what these cost, in steps of one word


@routine
def previous_char(scanner: Scanner, piece: Piece, at: int) -> int:
    """Return the character before a position of a piece."""
    if at == piece.at:
        return piece.previous
    return char_before(scanner.text, piece.at, at, scanner.automaton.utf8)


@routine
def _set(bits: Bits, unit: Unit, bit: int) -> None:
    index = bit >> 6
    bits.word_rows[index].live |= 1 << (bit & 63)
    dead = unit.low > unit.high
    unit.low = index if dead else min(unit.low, index)
    unit.high = index if dead else max(unit.high, index)


@routine
def _follow_near(bits: Bits, word: Word, near: int) -> int:
    """Return the nodes of a word that some of its nodes lead to, by a look-up for each module."""
    reached, width = 0, 1 << bits.module
    while near:
        first, mask = trailing_zeros(near) & -width, (1 << width) - 1
        reached |= bits.tables[
            word.table + (first >> bits.module << width) + (near >> first & mask)
        ]
        near &= ~(mask << first)
    return reached


@routine
def _rest(scanner: Scanner, bits: Bits, number: int, at: int, stop: int) -> int:
    """Return how far from `at` a unit stays as it is, if only its resting loops are live.

    A thread that starts on the way is dropped, so it must be sure to die before `stop`.
    """
    text, start, stop = scanner.text, at, min(stop - NIBBLE_BYTES, len(scanner.text) - 64)
    while at < stop:
        wide = beyond_ascii(text, at) * scanner.automaton.utf8
        flags = match_nibbles(text, at, bits.waking, number * NIBBLE_TABLES)
        flags |= (wide | wide >> 1 | wide >> 2) & 0xFFFFFFFF
        if flags:
            at += trailing_zeros(flags)
            break
        at += 32
    bits.steps += _REST_STEPS + (at - start >> 5)
    return max(min(at, stop), start)


@routine
def _run_word(scanner: Scanner, bits: Bits, piece: Piece, unit: Unit, stop: int) -> bool:
    """Run a unit that has one live word. Return False if it stopped short for want of more."""
    classes, text, at, moves = scanner.automaton.byte_class, scanner.text, unit.at, bits.moves
    word, row = bits.word_rows[unit.low], unit.low * scanner.automaton.classes
    live, awake, leaving = word.live, ~word.resting, word.leaving
    wide_from, steps = 256 >> scanner.automaton.utf8, 0
    while at < stop and live:
        if not live & awake:
            at = _rest(scanner, bits, word.unit, at, stop)
        start, more = at, True
        while more:
            byte = load8(text, at)
            move = moves[row + classes[byte]]
            reached = live << 1 & move.enter | live & move.stay
            if live & (move.slow | leaving):
                if live & (move.far | leaving) or byte >= wide_from:
                    word.live, unit.at = live, at
                    bits.steps += steps + at - start
                    return False
                if live & word.final:
                    emit(scanner, piece, unit.rule, at)
                reached |= _follow_near(bits, word, live & move.near) & move.holds
            live, at = reached, at + 1
            more = at < stop and live & awake != 0
        steps += at - start
    bits.steps += steps
    word.live, unit.at = live, at
    unit.high -= live == 0
    return True


@routine(forceinline=False)
def _run_words(scanner: Scanner, group: Group, piece: Piece, unit: Unit, stop: int) -> None:
    """Run a unit for a few characters, then narrow it to the words that are still live."""
    automaton, bits, work, text = scanner.automaton, group.bits, scanner.work, scanner.text
    words, moves, classes, byte_class = (
        bits.word_rows,
        bits.moves,
        automaton.classes,
        automaton.byte_class,
    )
    at, low, high, awake = unit.at, unit.low, unit.high, 0
    for index in range(low, high + 1):
        awake |= words[index].live & ~words[index].resting
    if not awake:
        at = _rest(scanner, bits, words[low].unit, at, stop)
    stop, start, depth = min(stop, at + (_BURST if awake and low < unit.high else 4)), at, 0
    wide_from = 256 >> automaton.utf8
    while at < stop and not depth:
        if high < unit.last and words[high].live < 0:
            high += 1
        char, size, index, carry, ended = load8(text, at), 1, low, 0, 0
        row = low * classes + byte_class[char]
        if char >= wide_from:
            char, size = char_at(text, at, piece.stop)
        while index <= high:
            word, move = words[index], moves[row]
            live = word.live
            word.live = (live << 1 | carry) & move.enter | live & move.stay
            if live & move.slow:
                ended |= live & word.final
                word.live |= _follow_near(bits, word, live & move.near) & move.holds
                far = live & move.far
                while far:
                    bit = 64 * index + trailing_zeros(far)
                    work.stack[depth], depth = bits.node_of[bit], depth + 1
                    far &= far - 1 if char >= wide_from else ~bits.alike[bit]
            carry, index, row = live >> 63 & 1, index + 1, row + classes
        if depth:
            previous = previous_char(scanner, piece, at)
            count = step(work, group.role, depth, previous, char)
            unit.high = high
            for index in range(count):
                _set(bits, unit, bits.bit_of[work.found[index]])
            low, high, ended = unit.low, unit.high, ended | work.accepted_count
            bits.steps += _FAR_STEPS
        if ended:
            emit(scanner, piece, unit.rule, at)
        at += max(size, 1)
    bits.steps += (at - start) * (high - low + 2) + _FAR_STEPS
    while low <= high and words[high].live == 0:
        high -= 1
    while low < high and words[low].live == 0:
        low += 1
    unit.low, unit.high, unit.at = low, high, at


@routine(forceinline=False)
def _run(scanner: Scanner, group: Group, piece: Piece, unit: Unit, stop: int) -> None:
    while unit.at < stop and unit.low <= unit.high:
        if unit.low < unit.high or not _run_word(scanner, group.bits, piece, unit, stop):
            _run_words(scanner, group, piece, unit, stop)
    unit.at = stop


@routine
def _doomed(scanner: Scanner, bits: Bits, piece: Piece, bit: int, at: int) -> bool:
    """Tell whether the coming bytes do not end a node's gap, `.{0,9}=`, or break its run."""
    number, text = bits.word_rows[bit >> 6].unit, scanner.text
    unit = bits.units[number]
    length, place = unit.gap | unit.run, bit - 64 * unit.first
    if place >= unit.gap + (unit.run > 0) or at + length >= min(piece.stop, len(text) - 64):
        return False
    flags = match_nibbles(text, at, bits.telling, number * NIBBLE_TABLES)
    flags |= beyond_ascii(text, at) * (unit.gap > 0)
    return (flags & (1 << length) - 1 == 0) == (unit.gap > 0)


@routine(forceinline=False)
def add_bits(scanner: Scanner, group: Group, node: int, mark: int, count: int) -> int:
    """Add to `count` events a tail's bit in each rule of the group that has it, with a mark."""
    automaton, more = scanner.automaton, True
    while more:
        shared = node < automaton.size and automaton.own[node] != node
        bit = group.bits.bit_of[automaton.own[node] if shared else node]
        scanner.work.events[count], count = mark | bit, count + (bit >= 0)
        node = automaton.next_member[node] if shared else 0
        more = node != 0
    return count


@routine
def trigger(scanner: Scanner, group: Group, piece: Piece, bit: int, at: int) -> None:
    """Make a bit live at a text position."""
    bits = group.bits
    bits.triggers += 1
    if not _doomed(scanner, bits, piece, bit, at):
        number = bits.word_rows[bit >> 6].unit
        unit = bits.units[number]
        bits.active[bits.active_count] = number
        bits.active_count += 1 - unit.listed
        if unit.low <= unit.high:
            _run(scanner, group, piece, unit, at)
        unit.at, unit.listed = at, 1
        _set(bits, unit, bit)
        bits.steps += _FAR_STEPS


@routine(forceinline=False)
def catch_up(scanner: Scanner, group: Group, piece: Piece, stop: int) -> bool:
    """Run every live unit to `stop`, and tell whether any has more than its start live there."""
    bits, busy, kept = group.bits, False, 0
    for index in range(bits.active_count):
        number = bits.active[index]
        unit = bits.units[number]
        _run(scanner, group, piece, unit, stop)
        unit.listed = unit.low <= unit.high
        bits.active[kept], kept = number, kept + unit.listed
        if unit.listed:
            busy |= unit.low < unit.high or bits.word_rows[unit.low].live != bits.rooted
    bits.active_count = kept
    return busy


@routine
def restart(bits: Bits, at: int) -> None:
    """Leave no node live but the starts, if the rules run here from their starts."""
    for index in range(bits.active_count):
        unit = bits.units[bits.active[index]]
        for word in range(unit.low, unit.high + 1):
            bits.word_rows[word].live = 0
        unit.low, unit.high, unit.listed = 0, -1, 0
    bits.active_count = len(bits.units) if bits.rooted else 0
    for index in range(bits.active_count):
        unit, bits.active[index] = bits.units[index], index
        unit.low = unit.high = unit.first
        unit.at, unit.listed, bits.word_rows[unit.first].live = at, 1, 1


@routine
def stack_live(scanner: Scanner, bits: Bits) -> int:
    """Put the live nodes on the stack, and return their count."""
    depth = 0
    for index in range(bits.active_count):
        unit = bits.units[bits.active[index]]
        for word in range(unit.low, unit.high + 1):
            live = bits.word_rows[word].live
            while live:
                scanner.work.stack[depth] = bits.node_of[64 * word + trailing_zeros(live)]
                depth, live = depth + 1, live & live - 1
    return depth

"""A bit-parallel Glushkov engine, for the parts of rules that would blow a DFA up.

A rule is a unit of one or more words, with a bit for each node. Most edges lead to the next node
or to the same one, and cost a shift or a mask. Other edges inside a word come from tables, one for
each module of up to eight nodes (Myers's four-Russians idea). The rest, which leave the word or
pass an assertion, take the plain step, once for all the nodes that share them.

A unit runs only while it is live, and only over its live words: in registers if there is just one.
Units keep their own place in the text, and catch up when the DFA triggers them again or the piece
ends. So a long counted repeat costs nothing on text that does not reach it.
"""

from fyke.core.jit import routine
from fyke.core.memory import load8, trailing_zeros
from fyke.matching.kernels.ends import emit
from fyke.matching.kernels.layout import Bits, Group, Piece, Scanner, Unit, Word
from fyke.matching.kernels.step import has, step
from fyke.matching.kernels.utf8 import char_at, char_before

_TOP = -1 << 63
_FAR_STEPS = 8  # what the plain step costs, in steps of one word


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
def _follow(bits: Bits, word: Word, live: int, near: int) -> int:
    """Return the nodes of a word that its own live nodes lead to."""
    reached = (live & word.shift) << 1 | live & word.loop
    near &= live
    while near:
        width = 1 << bits.module
        first, mask = trailing_zeros(near) & -width, (1 << width) - 1
        reached |= bits.tables[
            word.table + (first >> bits.module << width) + (near >> first & mask)
        ]
        near &= ~(mask << first)
    return reached


@routine
def _run_word(scanner: Scanner, bits: Bits, piece: Piece, unit: Unit, stop: int) -> None:
    """Run a unit with one live word, until it dies or needs more than that word."""
    automaton, text, at = scanner.automaton, scanner.text, unit.at
    word, moves, row = bits.word_rows[unit.low], bits.moves, unit.low * automaton.classes
    live, final, leaving = word.live, word.final, word.shift & _TOP
    while at < stop and live:
        move = moves[row + automaton.byte_class[load8(text, at)]]
        if live & (move.far | leaving | final):
            if live & (move.far | leaving):
                break
            emit(scanner, piece, unit.rule, at)
        live = _follow(bits, word, live, move.near) & move.holds
        at += 1
    bits.steps += at - unit.at
    word.live, unit.at = live, at
    unit.high -= live == 0


@routine
def _step_words(scanner: Scanner, group: Group, piece: Piece, unit: Unit) -> None:
    """Take a unit over one character."""
    automaton, bits, work, at = scanner.automaton, group.bits, scanner.work, unit.at
    words, moves, classes = bits.word_rows, bits.moves, automaton.classes
    char, size = load8(scanner.text, at), 1
    column, wide = automaton.byte_class[char], char >= 0x80 and automaton.utf8 != 0
    if wide:
        char, size = char_at(scanner.text, at, piece.stop)
    index, high = unit.low, unit.high
    carry = depth = ended = 0
    while index <= high + carry:
        word, move = words[index], moves[index * classes + column]
        live = word.live
        ended |= live & word.final
        far = live & move.far & word.far
        while far:
            bit = 64 * index + trailing_zeros(far)
            work.stack[depth], depth = bits.node_of[bit], depth + 1
            far &= ~bits.alike[bit]
        reached = _follow(bits, word, live, move.near) | carry
        carry, holds = (live & word.shift) >> 63 & 1, move.holds
        unsure = reached & word.some_wide if wide else 0
        while unsure:
            bit = trailing_zeros(unsure)
            holds |= (
                has(automaton, automaton.code[bits.node_of[64 * index + bit]] >> 4, char) << bit
            )
            unsure &= unsure - 1
        word.live = reached & holds
        index += 1
    bits.steps += index - unit.low + 1
    low, high = unit.low, index - 1
    while low <= high and words[high].live == 0:
        high -= 1
    while low < high and words[low].live == 0:
        low += 1
    unit.low, unit.high, unit.at = low, high, at + max(size, 1)
    if depth:
        bits.steps += _FAR_STEPS
        for index in range(step(work, group.role, depth, previous_char(scanner, piece, at), char)):
            _set(bits, unit, bits.bit_of[work.found[index]])
        ended |= work.accepted_count
    if ended:
        emit(scanner, piece, unit.rule, at)


@routine(forceinline=False)
def _run(scanner: Scanner, group: Group, piece: Piece, unit: Unit, stop: int) -> None:
    while unit.at < stop and unit.low <= unit.high:
        if unit.low == unit.high:
            _run_word(scanner, group.bits, piece, unit, stop)
            if unit.at == stop or unit.low > unit.high:
                break
        _step_words(scanner, group, piece, unit)
    unit.at = stop


@routine(forceinline=False)
def trigger(scanner: Scanner, group: Group, piece: Piece, node: int, at: int) -> None:
    """Make a node of a tail live at a text position, in each rule of the group that has it."""
    automaton, bits = scanner.automaton, group.bits
    more = True
    while more:
        shared = node < automaton.size and automaton.own[node] != node
        bit = bits.bit_of[automaton.own[node] if shared else node]
        if bit >= 0:
            number = bits.word_rows[bit >> 6].unit
            unit = bits.units[number]
            if not unit.listed:
                bits.active[bits.active_count], unit.listed = number, 1
                bits.active_count += 1
            _run(scanner, group, piece, unit, at)
            _set(bits, unit, bit)
            bits.triggers += 1
        node = automaton.next_member[node] if shared else 0
        more = node != 0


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

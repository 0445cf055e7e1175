"""Runs one program over one block of text, trying its choices in order of preference.

A memo has a bit for each choice at each position, so none is tried twice and the time is linear in
the block. A path that reaches the block's end is not followed: it is suspended as a thread, and
the next block starts with those threads in the same order. So a match can be of any length, and
does not depend on where the blocks or the chunks end.

Backreferences and what lies inside lookaround or an atomic group cannot use the memo. Programs
that have them run under a budget of steps.
"""

from fyke.core.jit import routine
from fyke.core.memory import load8
from fyke.core.search import find_byte
from fyke.core.text import character_size
from fyke.findings.kernels.layout import (
    ALL,
    ANCHOR,
    ANY,
    ATOMIC,
    BACK,
    BARRIER,
    BEHIND,
    CHAR,
    DECODE,
    ENTER,
    EXACT,
    FIRST,
    IF,
    LEAVE,
    MATCH,
    MOVED,
    NEGATED,
    NONE,
    OPENING,
    PEEK,
    RESTORE,
    SAME,
    SAVE,
    SEARCH,
    SPLIT,
    STAR,
    Instruction,
    Pass,
    Task,
)
from fyke.findings.kernels.text import CR, LF, character_start, fill
from fyke.matching.syntax.charsets import INVALID
from fyke.matching.syntax.tree import Anchor

BUDGET, BUDGET_PER_BYTE = 200_000, 100
EXHAUSTED = -1

_TEXT_START, _TEXT_END, _LINE_START, _LINE_END, _WORD_BOUNDARY = map(int, list(Anchor)[:5])
_FAILS, _HOLDS, _WAITS = range(3)


@routine(forceinline=False)
def _wide_member(work: Pass, step: Instruction, at: int) -> int:
    text, ranges = work.text, work.ranges
    size = character_size(text, at, work.end)
    code = load8(text, at) & 0x7F >> size if size else INVALID
    for i in range(1, size):
        code = code << 6 | load8(text, at + i) & 0x3F
    low, high = 0, ranges[step.ranges]
    while low < high:
        middle = (low + high) >> 1
        if code < ranges[step.ranges + 1 + 2 * middle]:
            high = middle
        elif code > ranges[step.ranges + 2 + 2 * middle]:
            low = middle + 1
        else:
            return max(size, 1)
    return 0


@routine
def _member(work: Pass, step: Instruction, at: int) -> int:
    """Return the size of the character at `at` if it is in the instruction's set, else 0."""
    verdict = work.tables[step.table + load8(work.text, at)]
    return _wide_member(work, step, at) if verdict == DECODE else verdict


@routine
def _is_word(byte: int) -> bool:
    return 48 <= byte <= 57 or 97 <= byte | 32 <= 122 or byte == 95


@routine(forceinline=False)
def _judge(work: Pass, step: Instruction, at: int, floor: int, ceiling: int, final: int) -> int:
    """Tell whether an assertion fails, holds, or waits for the next character."""
    before = load8(work.text, at - 1) if at > floor else -1
    after = load8(work.text, at) if at < ceiling else -1
    kind, looks_ahead = step.other, True
    if step.op == PEEK:
        if kind & BEHIND:
            found = before >= 0 and _member(work, step, character_start(work, at - 1)) > 0
            looks_ahead = False
        else:
            found = after >= 0 and _member(work, step, at) > 0
        holds = found == (kind & NEGATED == 0)
    elif kind == _TEXT_START:
        holds, looks_ahead = before < 0, False
    elif kind == _LINE_START:
        holds = before < 0 or before == LF or (before == CR and after != LF)
        looks_ahead = before == CR
    elif kind == _TEXT_END:
        holds = after < 0
    elif kind == _LINE_END:
        holds = after < 0 or after == CR or (after == LF and before != CR)
    else:
        holds = (_is_word(before) != _is_word(after)) == (kind == _WORD_BOUNDARY)
    return _WAITS if looks_ahead and after < 0 and not final else _HOLDS if holds else _FAILS


@routine(forceinline=False)
def _repeated(work: Pass, step: Instruction, at: int, limit: int) -> int:
    """Return the position after a second copy of a capture, or -1."""
    text, start, end = work.text, work.registers[step.other], work.registers[step.other + 1]
    if start < 0 or end < start or at + end - start > limit:
        return -1
    for i in range(end - start):
        first, second = load8(text, start + i), load8(text, at + i)
        if first != second and not (
            step.table and first ^ second == 32 and 97 <= first | 32 <= 122
        ):
            return -1
    return at + end - start


@routine
def _next_opening(work: Pass, task: Task, start: int, stop: int, limit: int) -> int:
    """Return the first position whose next bytes could begin the pattern proper, or `stop`."""
    text, tables, table = work.text, work.tables, task.opening
    at = start
    while True:
        if task.first_byte >= 0:
            at = find_byte(text, at, stop, task.first_byte)
        while at < stop and not tables[table + load8(text, at)] & 1:
            at += 1
        end, after = min(at + OPENING, limit), at
        while after < end and tables[table + load8(text, after)] >> after - at & 1:
            after = after + 1 if load8(text, after) < 0x80 else end
        if at == stop or after == end:
            return at
        at += 1


@routine
def _push(work: Pass, depth: int, pc: int, at: int, low: int) -> int:
    frame = work.stack[depth]
    frame.pc, frame.at, frame.low = pc, at, low
    return depth + 1


@routine(forceinline=False)
def _drop_choices(work: Pass, barrier: int, depth: int) -> int:
    """Forget the choices from a barrier up, but not how to restore registers. Return the depth."""
    kept = barrier
    for index in range(barrier + 1, depth):
        frame = work.stack[index]
        if frame.pc == RESTORE:
            kept = _push(work, kept, RESTORE, frame.at, frame.low)
    return kept


@routine(forceinline=False)
def _suspend(work: Pass, step: Instruction, pc: int, at: int) -> None:
    if work.tickets[pc] != work.ticket and step.doomed != work.epoch + at:
        work.tickets[pc] = work.ticket
        thread = work.suspended[work.suspended_count]
        thread.pc, thread.start = pc, work.registers[0]
        work.suspended_count += 1


@routine
def _visit(work: Pass, step: Instruction, row: int) -> bool:
    """Note that an instruction is tried at the memo's `row`, and tell whether that is new."""
    if step.bit < 0 or row < 0:
        return True
    word, bit = row + (step.bit >> 6), 1 << (step.bit & 63)
    seen = work.memo[word]
    work.memo[word] = seen | bit
    return seen & bit == 0


@routine(forceinline=False)
def run(
    work: Pass, task: Task, mode: int, base: int, limit: int, floor: int, ceiling: int, final: int
) -> int:
    """Run from `base` to `limit`, and return how many matches are in `found`, or `EXHAUSTED`.

    Assertions see the text from `floor` to `ceiling`, where it ends if `final`. Mode EXACT looks
    for `found[0]`. In mode FIRST, a match that a suspended thread may still beat becomes the
    task's best, and ends the run.
    """
    text, code, tables, registers = work.text, work.code, work.tables, work.registers
    first, width, rows = task.first, task.width, limit - base + 4
    streaming = task.kind == SEARCH and mode != EXACT
    memoized = rows * width <= len(work.memo)
    for word in range(rows * width if memoized else 0):
        work.memo[word] = 0
    row_base = -base * width if memoized else NONE  # which makes every row negative
    if mode == ALL:
        fill(work.ended, 0, rows, 0)
        work.ended[0] = 1 if streaming and task.best_end == base else 0
    budget = 1 << 62 if task.linear and memoized else BUDGET + BUDGET_PER_BYTE * rows
    for register in range(task.registers):
        registers[register] = -1
    work.ticket += 1
    work.suspended_count = found = seed = 0
    seeds = task.thread_count if streaming else 0
    start, last, opens = base, limit - 1 if streaming else limit, NONE
    if mode == EXACT or task.anchored:
        last = base if mode == EXACT else min(base, last)

    while True:
        if seed < seeds:
            thread = work.threads[first + seed]
            pc, at, registers[0] = thread.pc, base, thread.start
            seed += 1
        else:
            if opens < start <= last and mode != EXACT:
                opens = _next_opening(work, task, start, min(limit, last + 1), limit)
                low = opens
                while low > start and tables[task.opening + 256 + load8(text, low - 1)]:
                    low -= 1
                start = low
            if start > last or (streaming and mode == FIRST and task.best_end != NONE):
                return found
            pc, at, registers[0] = task.entry, start, start
            wide = start < limit and load8(text, start) >= 0x80 and work.utf8 != 0
            start += max(character_size(text, start, work.end), 1) if wide else 1

        depth, barrier = 0, -1
        while True:
            step = code[first + pc]
            op, target = step.op, step.next  # a target of -1 backtracks
            budget -= 1
            if op == CHAR:
                size = _member(work, step, at) if at < limit else 0
                if size:
                    at += size
                    pc = target
                    continue
                if at >= limit and not (final and at >= ceiling):
                    _suspend(work, step, pc, at)
                target = -1
            elif budget < 0 or depth == len(work.stack):
                return EXHAUSTED
            elif op == SPLIT:
                if _visit(work, step, row_base + at * width):
                    depth = _push(work, depth, step.other, at, at)
                else:
                    target = -1
            elif op == STAR:
                low, target = at, -1
                while _visit(work, step, row_base + at * width):
                    size = _member(work, step, at) if at < limit else 0
                    if size == 0:
                        if at >= limit and not (final and at >= ceiling):
                            _suspend(work, step, pc, at)
                        target = step.next
                        break
                    at += size
                budget -= at - low
                if at > low:
                    depth = _push(work, depth, step.next, character_start(work, at - 1), low)
            elif op == SAVE:
                depth = _push(work, depth, RESTORE, registers[step.other], step.other)
                registers[step.other] = at
            elif op in (ANCHOR, PEEK):
                verdict = _judge(work, step, at, floor, ceiling, final)
                if verdict == _WAITS:
                    _suspend(work, step, pc, at)
                if verdict != _HOLDS:
                    target = -1
            elif op == MATCH:
                target, match = -1, work.found[found]
                if mode == EXACT:
                    if registers[0] == match.start and at == match.end:
                        return 1
                elif mode == FIRST and at > registers[0] and work.suspended_count:
                    task.best_start, task.best_end = registers[0], at
                    return found
                elif (
                    at > registers[0] if mode == FIRST else mode == ANY or not work.ended[at - base]
                ):
                    match.start, match.end = registers[0], at
                    found += 1
                    if mode == ANY:
                        return found
                    if mode == FIRST:
                        break
                    work.ended[at - base] = 1
            elif op == ENTER:
                depth = _push(work, depth, BARRIER - pc, at, barrier)
                barrier = depth - 1
            elif op == LEAVE:
                frame = work.stack[barrier]
                kind, began, outer = code[first + BARRIER - frame.pc].table, frame.at, frame.low
                if kind & BEHIND and at != began:
                    target = -1
                else:
                    budget -= depth - barrier
                    depth, barrier = _drop_choices(work, barrier, depth), outer
                    at = at if kind & ATOMIC else began
                    target = -1 if kind & NEGATED else target
            elif op == BACK:
                target = target if at > floor else -1
                at = character_start(work, at - 1) if at > floor else at
            elif op == SAME:
                after = _repeated(work, step, at, limit)
                budget -= max(registers[step.other + 1] - registers[step.other], 0) >> 2
                at, target = max(at, after), target if after >= 0 else -1
            elif (op == IF and registers[step.table] < 0) or (
                op == MOVED and registers[step.table] == at
            ):
                target = step.other

            while target < 0 and depth:
                frame = work.stack[depth - 1]
                if frame.pc >= 0:
                    target, at, step = frame.pc, frame.at, code[first + frame.pc]
                    while (
                        at > frame.low
                        and step.op == CHAR
                        and not tables[step.table + load8(text, at)]
                        and load8(text, at - 1) < 0x80
                    ):
                        at -= 1
                    if at > frame.low:
                        frame.at = character_start(work, at - 1)
                        break
                elif frame.pc == RESTORE:
                    registers[frame.low] = frame.at
                else:
                    barrier, step = frame.low, code[first + BARRIER - frame.pc]
                    if step.table & NEGATED:
                        target, at = step.other, frame.at
                depth -= 1
            if target < 0:
                at = NONE
                break
            pc = target

        if at != NONE:  # a match in mode FIRST, which nothing can beat: go on from its end
            start, seed, task.best_end = at, seeds, NONE
            for word in range(width if memoized else 0):
                work.memo[row_base + at * width + word] = 0
            for register in range(task.registers):
                registers[register] = -1

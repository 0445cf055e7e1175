"""What a stream keeps between steps, which is also what is saved of it.

    line breaks so far (8 bytes)   key of the set of secrets (8)   history's size (4)   history
    flags: 1 clipped, 2 blind
    hidden spans: each one's size and the gap before it, and then a size of 0
    count of tasks, and for each: fingerprint (8 bytes), at, until, best start, best end, line,
        reported line, count of threads, and each thread's instruction and start
    count of candidates, and for each: fingerprint (8 bytes), start, end, flags

Sized numbers are little-endian and the others varints. A position or a line is its distance back
from the stream's last, in zigzag form plus 1, and 0 for none. A fingerprint stands for all that
defines a task, so the state of a rule that has changed is passed over.
"""

from fyke.core.jit import routine
from fyke.core.memory import (
    copy,
    load8,
    load32,
    load64,
    read_varint,
    store32,
    store64,
    unzigzag,
    write_varint,
    zigzag,
)
from fyke.findings.events import CUT, UNCONFIRMED
from fyke.findings.kernels.layout import (
    CONFIRM,
    FIRST,
    MASK,
    NEEDS_ARENA,
    NONE,
    SEARCH,
    TEST,
    Damaged,
    Pass,
    Slot,
    Task,
)
from fyke.findings.kernels.search import activate, enqueue, lack
from fyke.findings.kernels.text import hide, line_number, locate

KEY_AT, SIZE_AT, HEADER = 8, 16, 20
CONTEXT = 8
"""Bytes kept before what is needed: a character that a match can start with, and one before it."""

_FARTHEST = 1 << 60


@routine
def _check(condition: bool) -> None:
    if not condition:
        raise Damaged


@routine(forceinline=False)
def _number(work: Pass, most: int) -> int:
    value, work.cursor = read_varint(work.arena, work.cursor, work.cursor_end)
    _check(work.cursor >= 0 and 0 <= value <= most)
    return value


@routine(forceinline=False)
def _position(work: Pass, base: int) -> int:
    value = _number(work, _FARTHEST)
    return base - unzigzag(value - 1) if value else NONE


@routine(forceinline=False)
def _task_index(work: Pass) -> int:
    """Read a fingerprint, and return its task, or -1 if the rules no longer have it."""
    _check(work.cursor + 8 <= work.cursor_end)
    fingerprint, low, high = load64(work.arena, work.cursor), 0, len(work.by_fingerprint)
    work.cursor += 8
    while low < high:
        middle = (low + high) >> 1
        index = work.by_fingerprint[middle]
        if work.tasks[index].fingerprint == fingerprint:
            return index
        if work.tasks[index].fingerprint < fingerprint:
            low = middle + 1
        else:
            high = middle
    return -1


@routine
def history_size(work: Pass, row: Slot) -> int:
    """Return how many bytes of text a stream has kept."""
    if row.size == 0:
        return 0
    _check(row.size >= HEADER)
    size = load32(work.arena, row.start + SIZE_AT)
    _check(size <= min(row.size - HEADER, row.offset))
    return size


@routine
def _read_task(work: Pass, end: int) -> None:
    index = _task_index(work)
    _check(index < 0 or not work.tasks[index].active)
    task = activate(work, index) if index >= 0 else work.tasks[len(work.tasks) - 1]  # a spare
    task.at, task.until = _position(work, end), _position(work, end)
    task.best_start, task.best_end = _position(work, end), _position(work, end)
    task.line, task.reported = _position(work, work.counted), _position(work, work.counted)
    task.thread_count = _number(work, task.size if index >= 0 else _FARTHEST)
    _check(work.floor <= task.at <= end and task.until <= end)
    for i in range(task.thread_count):
        pc, start = _number(work, task.size - 1 if index >= 0 else _FARTHEST), _position(work, end)
        _check(work.origin <= start <= task.at)
        if index >= 0:
            work.threads[task.first + i].pc, work.threads[task.first + i].start = pc, start
    if index < 0:
        return
    if task.kind != SEARCH:
        _check(task.thread_count == 0)
        _check(task.until == NONE or (task.kind == CONFIRM and task.until >= work.floor))
    elif task.mode == FIRST and task.best_end != NONE:
        _check(task.thread_count > 0 and work.floor <= task.best_end <= task.at)
        _check(work.origin <= task.best_start <= task.best_end)


@routine(forceinline=False)
def read(work: Pass, row: Slot, end: int) -> bool:
    """Take up a stream whose history is in the window, up to `end`. Tell if secrets are new."""
    for i in range(work.active_count):
        work.tasks[work.active[i]].active = 0
    work.active_count = work.queued = work.hidden_size = work.counted = work.clipped = 0
    work.counted_at = end
    if row.size == 0:  # if it has been fed, that was under rules that kept no history
        work.blind = 1 if row.offset and len(work.maskers) else 0
        return False
    work.counted = load64(work.arena, row.start)
    _check(0 <= work.counted <= row.offset)
    work.cursor, work.cursor_end = row.start + HEADER + end - work.floor, row.start + row.size
    flags = _number(work, 3)
    work.clipped, work.blind = flags & 1, flags >> 1 if len(work.maskers) else 0
    at, size = work.floor, _number(work, end - work.floor)
    while size:
        at += _number(work, end - at - size) + size
        hide(work, at - size, at)
        size = _number(work, end - at)
    for _ in range(_number(work, _FARTHEST)):
        _read_task(work, end)
    for _ in range(_number(work, _FARTHEST)):
        index, start, stop = _task_index(work), _position(work, end), _position(work, end)
        flags = _number(work, CUT | UNCONFIRMED)
        _check(work.floor <= start <= stop <= end)
        if index >= 0:
            _check(activate(work, index).makes != MASK)
            enqueue(work, index, start, stop, flags)
    _check(work.cursor == work.cursor_end)
    return load64(work.arena, row.start + KEY_AT) != work.masker_key


@routine(forceinline=False)
def _put(work: Pass, value: int) -> None:
    work.cursor = write_varint(work.arena, work.cursor, value)


@routine(forceinline=False)
def _put_position(work: Pass, value: int, base: int) -> None:
    _put(work, 0 if value == NONE else zigzag(base - value) + 1)


@routine(forceinline=False)
def _needed_from(work: Pass, start: int, end: int) -> int:
    """Return the first byte that a finding from `start` to `end` or later could show or test."""
    locate(work, max(start, work.floor))
    return max(work.line_start, end - work.history)


@routine
def _first_needed(work: Pass) -> int:
    end = work.end
    first = min(max(work.open_line, end - work.history), end - work.lookback)
    if work.keeps_last_line:  # its match may wait for an assertion on the next line
        first = min(first, _needed_from(work, end - 5, end))
    for i in range(work.active_count):
        task = work.tasks[work.active[i]]
        if task.thread_count and (task.mode == FIRST or task.makes != MASK):
            holding = task.mode == FIRST and task.best_end != NONE
            start = min(work.threads[task.first].start, task.best_start if holding else end)
            stop = task.best_end if holding else task.at
            first = min(first, stop if task.makes == MASK else _needed_from(work, start, stop))
    for i in range(work.queued):
        first = min(first, _needed_from(work, work.queue[i].start, work.queue[i].end))
    return max(first - CONTEXT, work.floor)


@routine
def _still_matters(work: Pass, task: Task, floor: int, oldest_line: int) -> bool:
    if task.kind == TEST:
        return False
    if max(task.line, task.reported) >= oldest_line or task.thread_count:
        return True
    return max(task.at, task.until + 1) > floor and task.until != NONE


@routine(forceinline=False)
def write(work: Pass, row: Slot) -> None:
    """Store the stream at hand, with as little of the window as later steps can need."""
    arena, end, floor, start = work.arena, work.end, _first_needed(work), work.arena_used
    line_number(work, end)
    for i in range(1, work.active_count):  # in order, so that equal states are equal bytes
        while i and work.active[i - 1] > work.active[i]:
            work.active[i - 1], work.active[i] = work.active[i], work.active[i - 1]
            i -= 1
    oldest_line = work.counted
    for i in range(work.queued):
        oldest_line = min(oldest_line, work.queue[i].line or oldest_line)
    most, count = 128 + 4 * (end - floor) + 40 * work.queued, 0
    for i in range(work.active_count):
        task = work.tasks[work.active[i]]
        if _still_matters(work, task, floor, oldest_line):
            most, count = most + 80 + 20 * task.thread_count, count + 1
    if start + most + most // 2 > len(arena):
        lack(work, NEEDS_ARENA, most + most // 2)

    store64(arena, start, work.counted)
    store64(arena, start + KEY_AT, work.masker_key)
    store32(arena, start + SIZE_AT, end - floor)
    work.cursor = copy(arena, start + HEADER, work.text, floor, end - floor)
    _put(work, (1 if floor > work.floor else work.clipped) | work.blind << 1)
    last, size = floor, 0
    for at in range(floor, work.floor + work.hidden_size + 1):
        if at < work.floor + work.hidden_size and load8(work.hidden, at - work.floor):
            size += 1
        elif size:
            _put(work, size)
            _put(work, at - size - last)
            last, size = at, 0
    _put(work, 0)
    _put(work, count)
    for i in range(work.active_count):
        task = work.tasks[work.active[i]]
        if _still_matters(work, task, floor, oldest_line):
            work.cursor = store64(arena, work.cursor, task.fingerprint)
            _put_position(work, max(task.at, floor), end)
            searching = task.kind == SEARCH
            _put_position(work, max(task.until, task.at - 1) if searching else task.until, end)
            _put_position(work, task.best_start if task.thread_count else NONE, end)
            _put_position(work, task.best_end if task.thread_count else NONE, end)
            recent = task.thread_count or task.reported >= oldest_line
            _put_position(work, task.line, work.counted)
            _put_position(work, task.reported if recent else NONE, work.counted)
            _put(work, task.thread_count)
            for j in range(task.first, task.first + task.thread_count):
                _put(work, work.threads[j].pc)
                _put_position(work, work.threads[j].start, end)
    _put(work, work.queued)
    for i in range(work.queued):
        candidate = work.queue[i]
        work.cursor = store64(arena, work.cursor, work.tasks[candidate.task].fingerprint)
        _put_position(work, candidate.start, end)
        _put_position(work, candidate.end, end)
        _put(work, candidate.flags)

    row.size, row.offset = work.cursor - start, end - work.origin
    if row.size <= row.room:
        copy(arena, row.start, arena, start, row.size)
    else:
        row.start, row.room = start, row.size + row.size // 2
        work.arena_used += row.room

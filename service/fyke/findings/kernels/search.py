"""From the ends of triggers to matches, which become candidates or hidden spans."""

from fyke.core.jit import routine
from fyke.findings.events import CUT, UNCONFIRMED
from fyke.findings.kernels.backtrack import EXHAUSTED, run
from fyke.findings.kernels.layout import (
    ALL,
    CONFIRM,
    DIRECT,
    END,
    FIRST,
    LINE,
    MASK,
    NEEDS_PROGRAM,
    NEEDS_QUEUE,
    NONE,
    SEARCH,
    STACK_FRAMES,
    Pass,
    Shortage,
    Task,
)
from fyke.findings.kernels.text import (
    character_start,
    hide,
    line_is_whole,
    line_number,
    locate,
    next_character_start,
)

BLOCK = 1 << 10
"""The most text in one run of a search. A block also stops at the end of its line."""


@routine(forceinline=False)
def lack(work: Pass, need: int, needed: int) -> None:
    """Give up the step, so that the caller can provide what it needs."""
    work.need, work.needed = need, needed
    raise Shortage


@routine(forceinline=False)
def activate(work: Pass, index: int) -> Task:
    """Return a task, with fresh state if the stream has none for it."""
    task = work.tasks[index]
    if not task.active:
        if task.kind != DIRECT and task.size == 0:
            lack(work, NEEDS_PROGRAM, index)
        work.active[work.active_count] = index
        work.active_count += 1
        task.active, task.thread_count = 1, 0
        task.until = task.best_start = task.best_end = task.line = task.reported = NONE
        task.known_start = task.known_end = task.quiet = task.doubted = task.gave_up = NONE
        task.at = work.floor
    return task


@routine(forceinline=False)
def enqueue(work: Pass, index: int, start: int, end: int, flags: int) -> None:
    """Add a candidate, cut to its last `history` bytes."""
    if work.queued == len(work.queue):
        lack(work, NEEDS_QUEUE, work.queued + 1)
    if start < max(end - work.history, work.floor):
        start = min(next_character_start(work, max(end - work.history, work.floor)), end)
        flags |= CUT
    candidate, makes = work.queue[work.queued], work.tasks[index].makes
    work.queued += 1
    candidate.task, candidate.start, candidate.end, candidate.flags = index, start, end, flags
    about = max(end - 1, start) if makes == LINE else start
    candidate.line = 0 if makes == END else line_number(work, about)


@routine(forceinline=False)
def _accept(work: Pass, index: int, start: int, end: int, flags: int) -> None:
    task = work.tasks[index]
    if task.across_lines and start >= work.floor:
        locate(work, start)
        if end <= work.line_next:
            return
    if task.makes != MASK:
        enqueue(work, index, start, end, flags)
    elif task.known_start <= start <= task.known_end:
        hide(work, task.known_end, end)
        task.known_end = max(task.known_end, end)
    else:
        hide(work, start, end)
        task.known_start, task.known_end = start, end


@routine
def _confirm(work: Pass, index: int) -> None:
    """Run a task's program on the line at `until`, once that is whole or too long."""
    task, until = work.tasks[index], work.tasks[index].until
    locate(work, until)
    start, end, whole = work.line_start, work.line_end, line_is_whole(work)
    fits = end - start <= work.history
    if fits and not whole:
        return
    task.until = NONE
    if start == work.end:  # what follows the last line end is not a line
        return
    found = run(work, task, task.mode, start, end, start, end, 1) if fits else EXHAUSTED
    for i in range(found):
        _accept(work, index, work.found[i].start, work.found[i].end, 0)
    if found == EXHAUSTED and task.makes == MASK:
        hide(work, start, end)
        work.blind |= 0 if whole else 1
    elif found == EXHAUSTED:
        enqueue(work, index, until, until + task.lag, UNCONFIRMED)


@routine(forceinline=False)
def advance(work: Pass, index: int) -> None:
    """Take a task as far as it must go, or as the window lets it."""
    task = work.tasks[index]
    if task.kind == CONFIRM:
        if task.until != NONE:
            _confirm(work, index)
        return
    final = 1 if work.closing and (task.makes != MASK or work.sealed) else 0
    while (task.thread_count and (task.at < work.whole or final)) or (
        task.at <= min(task.until, work.whole - 1)
    ):
        locate(work, task.at)
        limit = task.at + min(BLOCK, STACK_FRAMES // (2 * task.size))
        limit = min(work.line_next, work.whole, character_start(work, limit))
        if task.at < task.doubted:
            limit = min(limit, task.doubted)
        best_before, flags = task.best_end, CUT if limit == task.gave_up else 0
        found = run(work, task, task.mode, task.at, limit, work.floor, work.whole, final)
        for i in range(found):
            match = work.found[i]
            _accept(work, index, match.start, match.end, flags)
            if task.mode == ALL:
                task.best_end = max(task.best_end, match.end)
        task.at, task.thread_count = limit, work.suspended_count
        for i in range(task.thread_count):
            thread = work.threads[task.first + i]
            thread.pc, thread.start = work.suspended[i].pc, work.suspended[i].start
        if task.mode == FIRST and task.best_end != NONE and task.best_end != best_before:
            # The search comes back to this block only if these threads fail. Following them again
            # for each later match in it would take time quadratic in the line.
            task.doubted = limit
            for i in range(task.thread_count):
                work.code[task.first + work.suspended[i].pc].doomed = work.epoch + limit
        undecided = task.thread_count > 0
        if (
            task.mode == FIRST
            and task.best_end != NONE
            and (not undecided or limit - task.best_end > work.history)
        ):
            end = limit if undecided and task.makes == MASK else task.best_end
            _accept(work, index, task.best_start, end, CUT if undecided else 0)
            task.at, task.thread_count, task.best_end = task.best_end, 0, NONE
            task.gave_up = task.doubted if undecided else task.gave_up


@routine(forceinline=False)
def look_at(work: Pass, index: int, at: int) -> None:
    """Take up the matches of a task that could hold the byte at `at`."""
    task = activate(work, index)
    if task.kind == DIRECT or task.kind == CONFIRM:
        locate(work, at)
        line, task.quiet = line_number(work, at), work.line_end
        if line == task.line:
            return
        task.line = line
        if task.kind == DIRECT:
            enqueue(work, index, at, at + task.lag, 0)
            return
    elif task.thread_count == 0 and task.until < task.at <= at:
        end = at + task.lag
        locate(work, max(end - 1, work.floor))
        start = max(work.line_start - task.back, end - task.reach, work.floor)
        task.at = max(task.at, character_start(work, min(start, work.whole)))
    task.until = max(task.until, at)
    advance(work, index)
    if task.kind == SEARCH:
        task.quiet = task.best_end if task.mode == FIRST and task.best_end != NONE else task.at


@routine(forceinline=False)
def settle_secrets(work: Pass, before: int) -> bool:
    """Search for secrets that begin before a position, though no trigger has ended yet.

    Only the last line can hold one. Tell whether there was anything to search.
    """
    searched, last = False, work.end - 1
    for i in range(len(work.maskers) if last >= work.floor else 0):
        task = work.tasks[work.maskers[i]]
        done = task.active and task.until >= last
        if task.kind == SEARCH and work.end - task.reach < before and not done:
            look_at(work, work.maskers[i], last)
            searched = True
    return searched

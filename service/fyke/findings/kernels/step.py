"""The second pass over a batch: for each span, take up its stream, work, and put it back.

A step changes its stream only at its very end. So one that runs short of something is simply run
again, once the caller has provided it.
"""

from fyke.core.jit import kernel, routine
from fyke.core.memory import copy
from fyke.core.records import Bytes, Ints
from fyke.findings.kernels import state
from fyke.findings.kernels.layout import (
    DIRECT,
    END,
    FIRST,
    FIRST_COPY,
    MASK,
    NONE,
    SEARCH,
    Pass,
    Slot,
    open_pass,
)
from fyke.findings.kernels.release import add_event, release
from fyke.findings.kernels.search import activate, advance, enqueue, look_at, settle_secrets
from fyke.findings.kernels.text import hide, locate, whole_characters


@routine
def _open_window(work: Pass, row: Slot, data: Bytes, start: int, size: int, closing: bool) -> int:
    """Lay the stream's history before as many as `size` new bytes, and return where they start."""
    kept = state.history_size(work, row)
    if kept <= work.consumed:
        work.text, work.closing = data, 1 if closing else 0
    else:
        taken = min(size, max(FIRST_COPY, kept))
        copy(work.scratch, 0, work.arena, row.start + state.HEADER, kept)
        copy(work.scratch, kept, data, start if taken else 0, taken)
        work.text, work.closing = work.scratch, 1 if closing and taken == size else 0
        start, size = kept, taken
    work.epoch += work.end + 1  # so that no position of this step is one of an earlier step's
    work.floor, work.origin, work.end = start - kept, start - row.offset, start + size
    work.whole = whole_characters(work)
    work.line_start, work.shown_start = work.end + 1, work.end + 1
    work.sealed = 0
    return start


@routine
def _resume(work: Pass, fresh: int, new_secrets: bool) -> None:
    """Go on with what earlier steps left unfinished."""
    if work.blind:
        locate(work, fresh)
        hide(work, fresh, work.line_end)
        work.blind = 1 if work.line_end == work.end else 0
    for i in range(len(work.maskers) if new_secrets and fresh > work.floor else 0):
        if not work.tasks[work.maskers[i]].active:  # the automaton has not seen the history
            activate(work, work.maskers[i]).until = fresh - 1
    for i in range(work.active_count):
        advance(work, work.active[i])


@routine
def _take_hit(work: Pass, index: int, end: int) -> None:
    task = work.tasks[index]
    at = max(end - task.lag, work.floor)
    if task.active and at < task.quiet:
        return
    if task.kind != DIRECT or task.makes != END:
        look_at(work, index, at)
    elif task.test_count:
        enqueue(work, index, at, max(end, at), 0)
    else:
        add_event(work, task, end, 0)


@routine
def _seal(work: Pass, whole_text: bool) -> None:
    """Hide the secrets that the end of the text has cut short, and decide the others.

    A whole text has not been cut anywhere, so there only one that runs over several lines counts.
    """
    last = work.end
    if whole_text:
        locate(work, max(work.end - 1, work.floor))
        last = work.line_start
    else:
        settle_secrets(work, work.end)
    work.sealed = 1
    for i in range(work.active_count):
        task = work.tasks[work.active[i]]
        if task.makes == MASK and task.kind == SEARCH:
            decided = task.mode == FIRST and task.best_end != NONE
            for j in range(task.first, task.first + task.thread_count):
                thread = work.threads[j]
                begun = not work.code[task.first + thread.pc].idle
                if begun and thread.start < last and not (decided and whole_text):
                    hide(work, thread.start, work.end)
            advance(work, work.active[i])


@routine
def _finish(work: Pass, row: Slot, whole_text: bool) -> None:
    if work.closing:
        work.open_line = work.end
        if work.queued and len(work.maskers):
            _seal(work, whole_text)
    else:
        locate(work, work.end)
        work.open_line = work.line_start
        # The start of so long a line is about to be dropped, with the matches that begin in it.
        for i in range(len(work.far_reaching) if work.end - work.open_line > work.history else 0):
            look_at(work, work.far_reaching[i], work.end - 1)
    if work.queued:
        release(work)
    if work.closing:
        row.offset = row.size = 0
    else:
        state.write(work, row)


@kernel
def process(
    address: int,
    data: Bytes,
    starts: Ints,
    sizes: Ints,
    slots: Ints,
    hit_spans: Ints,
    hit_triggers: Ints,
    hit_ends: Ints,
    done: int,
    consumed: int,
) -> None:
    """Go on through the spans as far as the automaton has: `done` of them, and `consumed` bytes.

    With a negative `consumed`, only check that the streams of the slots can be read.
    """
    work, hits = open_pass(address), len(hit_spans)
    work.event_count, work.capture_count = work.kept_events, work.kept_captures
    work.out_size = work.kept_out
    while work.span < done or (work.span == done and (work.consumed < consumed or work.hit < hits)):
        span, hit = work.span, work.hit
        slot = slots[span] if len(slots) else -1
        has_hits = hit < hits and hit_spans[hit] == span
        if slot < 0 and span < done and not work.consumed and not has_hits:
            work.span = span + 1 if len(slots) else hit_spans[hit] if hit < hits else done
            continue
        row, size = work.slots[slot + 1], sizes[span] if span < done else consumed
        if slot < 0 and not work.consumed:  # the last whole text may have been left unfinished
            row.offset = row.size = 0
        left, closing = max(size, 0) - work.consumed, span < done and (slot < 0 or size < 0)
        start = starts[span] + work.consumed if size > 0 else 0
        fresh = _open_window(work, row, data, start, left, closing)
        new_secrets, taken = state.read(work, row, fresh), work.end - fresh
        if consumed >= 0:
            _resume(work, fresh, new_secrets)
            while hit < hits and hit_spans[hit] == span and work.origin + hit_ends[hit] <= work.end:
                for owner in range(2 * hit_triggers[hit], 2 * hit_triggers[hit] + 2):
                    if work.owners[owner] >= 0:
                        _take_hit(work, work.owners[owner], work.origin + hit_ends[hit])
                hit += 1
            _finish(work, row, slot < 0)
        work.kept_events, work.kept_captures = work.event_count, work.capture_count
        work.kept_out, work.hit = work.out_size, hit
        work.consumed += taken
        if span < done and taken == left:
            work.span, work.consumed = span + 1, 0

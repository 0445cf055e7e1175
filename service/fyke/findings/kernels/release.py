"""From candidates to events: each waits until it is safe to show, and must pass its filters."""

import math

from fyke.core.jit import routine
from fyke.core.memory import copy, load8, store8
from fyke.core.records import NULL
from fyke.findings.events import CUT, UNCONFIRMED
from fyke.findings.kernels.backtrack import EXHAUSTED, run
from fyke.findings.kernels.layout import (
    ANY,
    CONFIRM,
    END,
    EXACT,
    FIRST,
    LINE,
    MASK,
    MAX_WAITING,
    NEEDS_CAPTURES,
    NEEDS_EVENTS,
    NEEDS_OUT,
    NONE,
    ON_LINE,
    ON_MATCH,
    SEARCH,
    SPAN,
    Candidate,
    Event,
    Pass,
    Task,
)
from fyke.findings.kernels.search import activate, lack, settle_secrets
from fyke.findings.kernels.text import (
    character_start,
    fill,
    hide,
    line_is_whole,
    locate,
    next_character_start,
)

STAR_BYTE = ord("*")
_DROP = -1
_GRAIN = 1 << 12  # a long line is cut for filters at multiples of this, so verdicts can be reused


@routine(forceinline=False)
def add_event(work: Pass, task: Task, end: int, flags: int) -> Event:
    """Add an event that is only an end."""
    if work.event_count == len(work.events):
        lack(work, NEEDS_EVENTS, work.event_count + 1)
    event = work.events[work.event_count]
    work.event_count += 1
    event.span, event.rule, event.end, event.flags = work.span, task.rule, end - work.origin, flags
    event.start, event.line, event.text_start, event.text_size = -1, 0, 0, NULL
    event.capture_first = -1
    if work.event_count > 1:
        before = work.events[work.event_count - 2]
        later = before.end > event.end or (before.end == event.end and before.rule > event.rule)
        work.disordered |= 1 if later and before.span == event.span else 0
    return event


@routine(forceinline=False)
def _show(work: Pass, start: int, end: int, secret: int) -> int:
    """Write a span for an event, with its secrets masked, and return where it starts."""
    if not secret and work.shown_start <= start and end <= work.shown_end:
        return work.shown_at + start - work.shown_start
    out, at = work.out, work.out_size
    if at + end - start > len(out):
        lack(work, NEEDS_OUT, at + end - start)
    work.out_size += end - start
    if secret:
        fill(out, at, end - start, STAR_BYTE)
        return at
    copy(out, at, work.text, start, end - start)
    for i in range(min(end, work.floor + work.hidden_size) - start):
        if load8(work.hidden, start - work.floor + i):
            store8(out, at + i, STAR_BYTE)
    work.shown_start, work.shown_end, work.shown_at = start, end, at
    return at


@routine(forceinline=False)
def _find_captures(work: Pass, task: Task, start: int, end: int) -> bool:
    """Set the registers as a match set them, and tell whether that was possible."""
    work.found[0].start, work.found[0].end = start, end
    limit, floor, ceiling, final = end, work.floor, work.whole, work.closing
    if task.kind == CONFIRM:
        locate(work, start)
        limit, floor, ceiling, final = work.line_end, max(work.line_start, floor), work.line_end, 1
    return run(work, task, EXACT, start, limit, floor, ceiling, final) == 1


@routine
def _add_captures(work: Pass, task: Task, event: Event) -> None:
    if work.capture_count + task.named > len(work.captures):
        lack(work, NEEDS_CAPTURES, work.capture_count + task.named)
    event.capture_first = work.capture_count
    work.capture_count += task.named
    for i in range(task.named):
        start, end = work.registers[2 * i + 2], work.registers[2 * i + 3]
        capture = work.captures[event.capture_first + i]
        capture.start, capture.size, capture.secret = 0, NULL, 0
        if 0 <= start <= end:
            capture.start, capture.size = _show(work, start, end, task.secret), end - start
            capture.secret = task.secret
            for at in range(start - work.floor, min(end - work.floor, work.hidden_size)):
                capture.secret |= load8(work.hidden, at)


@routine
def _value(work: Pass, task: Task, start: int, end: int) -> tuple[int, int]:
    """Return the span of a match that the entropy and the filters on its value look at."""
    chosen = work.end
    if task.pairs and _find_captures(work, task, start, end):
        for pair in range(1, task.pairs + 1):
            low, high = work.registers[2 * pair], work.registers[2 * pair + 1]
            if 0 <= low < min(high, chosen) and (task.value == 0 or task.value == pair):
                chosen, start, end = low, low, high
    return start, end


@routine
def _entropy(work: Pass, start: int, end: int) -> float:
    counts, total = work.byte_counts, 0.0
    for at in range(start, end):
        counts[load8(work.text, at)] += 1
    for at in range(start, end):
        share = counts[load8(work.text, at)] / (end - start)
        if share > 0:
            counts[load8(work.text, at)] = 0
            total -= share * math.log2(share)
    return total


@routine(forceinline=False)
def _filter(work: Pass, task: Task, candidate: Candidate) -> int:
    """Return `_DROP`, or else the flags to add."""
    start, end, flags = candidate.start, candidate.end, 0
    partial = candidate.flags != 0
    value_start, value_end = start, end
    if task.value >= 0 and not partial:
        value_start, value_end = _value(work, task, start, end)
        if task.entropy and _entropy(work, value_start, value_end) * 1e6 <= task.entropy + 1e-3:
            return _DROP

    locate(work, start)
    line_start = work.line_start
    locate(work, max(end - 1, start))
    line_end, whole = work.line_end, line_is_whole(work)
    low, high = max(line_start, work.floor), line_end
    if line_end - line_start > work.history:
        grain = min(_GRAIN, work.history // 4)
        low = max(low, end - work.history + (work.origin - end) % grain)
        high = min(high, end + work.history - (end - work.origin) % grain)
        low = next_character_start(work, low)
    high = max(character_start(work, high), low)

    passing = True
    for i in range(task.first_test, task.first_test + task.test_count):
        test = work.tests[i]
        first, last = (start, end) if test.target == ON_MATCH else (value_start, value_end)
        floor, final = first, 1
        if test.target == ON_LINE:
            first, last = low, high
            floor, final = max(line_start, work.floor), 1 if whole and high >= line_end else 0
        elif partial:
            passing = False
        if passing:
            tester = activate(work, test.task)
            if test.target != ON_LINE or tester.known_start != first or tester.known_end != last:
                tester.known = run(work, tester, ANY, first, last, floor, last, final)
                tester.known_start = first if test.target == ON_LINE else NONE
                tester.known_end = last
            flags |= UNCONFIRMED if tester.known == EXHAUSTED else 0
            passing = tester.known == test.expected
        if test.last:
            if passing:
                return _DROP
            passing = True
    return flags


@routine(forceinline=False)
def _first_unsure(work: Pass) -> int:
    """Return the first position that could still turn out to be part of a secret."""
    first = work.open_line if work.masks_lines and not work.closing else work.end
    for i in range(work.active_count):
        task = work.tasks[work.active[i]]
        if task.makes == MASK and task.kind == SEARCH:
            for j in range(task.first, task.first + task.thread_count):
                first = min(first, work.threads[j].start)
            if task.mode == FIRST and task.best_end != NONE:
                first = min(first, task.best_start)
            if task.at <= task.until:
                first = min(first, task.at)
    return first


@routine
def _line_text(work: Pass, end: int) -> tuple[int, int, int]:
    """Return the span to show of the line last located, around `end`, and its flags."""
    first, last = work.line_start, work.line_end
    if last - first <= work.history and line_is_whole(work):
        return first, last, 0
    first = next_character_start(work, max(first, end - work.history // 2, work.floor))
    return first, max(character_start(work, min(last, first + work.history)), first), CUT


@routine(forceinline=False)
def release(work: Pass) -> None:
    """Turn the candidates that are ready into events, and leave the others in the queue."""
    kept, unsure = 0, NONE
    for index in range(work.queued):
        candidate = work.queue[index]
        task, start, end = work.tasks[candidate.task], candidate.start, candidate.end
        flags = candidate.flags
        can_wait = work.end - end <= work.history and kept < MAX_WAITING and not work.closing
        as_line = task.makes == LINE or (task.makes == SPAN and flags & UNCONFIRMED != 0)
        secret = task.secret if task.makes == SPAN else 0
        waits, last = False, end
        if as_line or task.needs_line or task.kind == CONFIRM:
            locate(work, max(end - 1, start))
            waits = can_wait and not line_is_whole(work)
            last = end if task.kind != CONFIRM else work.line_end  # lookahead can capture
            if as_line:
                if work.line_start == work.end and not waits:
                    continue  # what follows the last line end is not a line
                start, end, cut = _line_text(work, end)
                flags, last = flags & UNCONFIRMED | cut, end
        if not waits and len(work.maskers) and task.shows and not secret:
            if last >= work.open_line and not work.closing and settle_secrets(work, last):
                unsure = NONE
            if unsure == NONE:
                unsure = _first_unsure(work)
            waits = can_wait and unsure < last
            if unsure < last and not waits:
                hide(work, max(unsure, min(start, candidate.end - work.history)), last)
                work.shown_end = NONE
        if waits:
            waiting = work.queue[kept]
            waiting.task, waiting.flags = candidate.task, candidate.flags
            waiting.start, waiting.end = candidate.start, candidate.end
            waiting.line = candidate.line
            kept += 1
            continue

        if task.test_count or task.entropy:
            verdict = _filter(work, task, candidate)
            if verdict == _DROP:
                continue
            flags |= verdict
        if task.makes == END:
            add_event(work, task, end, flags & UNCONFIRMED)
            continue
        if task.makes == LINE:
            if activate(work, candidate.task).reported == candidate.line:
                continue
            task.reported = candidate.line
        event = add_event(work, task, end, flags)
        event.start, event.line = start - work.origin, candidate.line
        if task.shows:
            event.text_start, event.text_size = _show(work, start, end, secret), end - start
        if task.named and task.makes == SPAN and not as_line:
            if not flags & CUT and _find_captures(work, task, start, end):
                _add_captures(work, task, event)
            else:
                event.flags |= CUT
    work.queued = kept

"""Kernels that take a terminal's escape sequences out of streams, and remember where they were.

A sequence is ESC `[`, parameters and a final byte, as in every colour code, or ESC, intermediates
and a final byte, as in the ESC `(B` of `tput sgr0`. A byte that cannot go on a sequence ends it
and is kept, so a cut sequence never hides a line's end, and no byte is ever held back.

Each run of removed bytes leaves a mark: the number of bytes kept before it, and the number removed
up to its end. A stream's marks are one range of a shared array, in order.
"""

import numpy as np

from fyke.core.jit import kernel, routine
from fyke.core.memory import copy, load8, read_varint, store8, write_varint
from fyke.core.records import Bytes, Ints
from fyke.core.search import find_byte

ESC = 0x1B
VERSION = 1

KEPT, MODE, LOW, HIGH, _NEW = range(5)
COLUMNS = 5
"""Of a stream: the bytes kept, the place in a sequence, the range of its marks, and scratch."""

POSITION, REMOVED = range(2)
_TEXT, _ESCAPED, _CONTROL, _INTERMEDIATE = range(4)


@routine
def _skip(data: Bytes, at: int, end: int, mode: int) -> tuple[int, int]:
    """Step over what is left of a sequence. Return the position and the mode there."""
    while at < end and mode != _TEXT:
        byte = load8(data, at)
        if mode == _ESCAPED and byte == ord("["):
            mode = _CONTROL
        elif 0x20 <= byte < (0x40 if mode == _CONTROL else 0x30):
            mode = _INTERMEDIATE if mode == _ESCAPED else mode
        else:
            return at + (mode != _ESCAPED and 0x30 <= byte < 0x7F), _TEXT
        at += 1
    return at, mode


@kernel
def most_runs(data: Bytes, starts: Ints, sizes: Ints) -> int:
    """Return a bound on the runs that `strip` finds: each but a span's first starts with ESC."""
    count = 0
    for i in range(len(starts)):
        at, end = starts[i], starts[i] + sizes[i]
        while at < end:
            at, count = find_byte(data, at, end, ESC) + 1, count + 1
        count += 1
    return count


@kernel
def strip(
    data: Bytes, starts: Ints, sizes: Ints, slots: Ints, streams: Ints, active: bool, out: Bytes,
    runs: Ints, counts: Ints,
) -> None:  # fmt: skip
    """Replace each span with its kept bytes in `out`, and list its `counts` of `runs` in turn."""
    to = run = 0
    for i in range(len(starts)):
        slot, at, end = slots[i], starts[i], starts[i] + sizes[i]
        kept, mode = (streams[slot, KEPT], streams[slot, MODE]) if slot >= 0 else (0, _TEXT)
        starts[i], first = to, run
        while at < end:
            stop = find_byte(data, at, end, ESC) if active else end
            stop = stop if mode == _TEXT else at
            to, kept = copy(out, to, data, at, stop - at), kept + stop - at
            if stop == end:
                break
            at, mode = _skip(data, stop + (mode == _TEXT), end, max(mode, _ESCAPED))
            if at > stop:
                runs[run, POSITION], runs[run, REMOVED] = kept, at - stop
                run += 1
        counts[i] = run - first
        if sizes[i] < 0:
            kept, mode = 0, _TEXT
        else:
            sizes[i] = to - starts[i]
        if slot >= 0:
            streams[slot, KEPT], streams[slot, MODE] = kept, mode
            streams[slot, _NEW] += counts[i]


@kernel
def place(
    sizes: Ints, slots: Ints, streams: Ints, runs: Ints, counts: Ints, marks: Ints, used: int,
    ranges: Ints,
) -> int:  # fmt: skip
    """Add the runs to their streams' marks, and note the range that each span's events need."""
    run = 0
    for i in range(len(slots)):
        slot = slots[i]
        low, high = (streams[slot, LOW], streams[slot, HIGH]) if slot >= 0 else (used, used)
        new = streams[slot, _NEW] if slot >= 0 else counts[i]
        if new:  # the stream's first span: move it to where there is room for the whole batch
            for k in range(high - low):
                marks[used + k, POSITION] = marks[low + k, POSITION]
                marks[used + k, REMOVED] = marks[low + k, REMOVED]
            low, high = used, used + high - low
            used = high + new
        for _ in range(counts[i]):
            removed = runs[run, REMOVED] + (marks[high - 1, REMOVED] if high > low else 0)
            high += high == low or marks[high - 1, POSITION] != runs[run, POSITION]
            marks[high - 1, POSITION], marks[high - 1, REMOVED] = runs[run, POSITION], removed
            run += 1
        ranges[i, 0], ranges[i, 1] = low, high
        if slot >= 0:
            streams[slot, LOW], streams[slot, HIGH] = high if sizes[i] < 0 else low, high
            streams[slot, _NEW] = 0
    return used


@routine
def _before(marks: Ints, low: int, high: int, position: int) -> int:
    """Return the index past the last mark that lies below a position."""
    while low < high:
        middle = low + high >> 1
        low, high = (middle + 1, high) if marks[middle, POSITION] < position else (low, middle)
    return low


@kernel
def restore_offsets(offsets: Ints, spans: Ints, ranges: Ints, marks: Ints, past: int) -> None:
    """Count the removed bytes in again; with `past`, also those just at the offset."""
    for i in range(len(offsets)):
        low = ranges[spans[i], 0]
        index = _before(marks, low, ranges[spans[i], 1], offsets[i] + past)
        if index > low and offsets[i] >= 0:
            offsets[i] += marks[index - 1, REMOVED]


@kernel
def prune(slots: Ints, horizons: Ints, streams: Ints, marks: Ints) -> None:
    """Drop the marks that no future event needs."""
    for i in range(len(slots)):
        low, high = streams[slots[i], LOW], streams[slots[i], HIGH]
        streams[slots[i], LOW] = max(_before(marks, low, high, horizons[i]) - 1, low)


@kernel
def write_saved(
    slots: Ints, streams: Ints, marks: Ints, data: Bytes, starts: Ints, sizes: Ints, out: Bytes
) -> None:
    """Put ESC, the version, the mode, a count and the marks' differences before each span."""
    at = 0
    for i in range(len(slots)):
        slot, start = slots[i], at
        at = store8(out, store8(out, store8(out, at, ESC), VERSION), streams[slot, MODE])
        low, high = streams[slot, LOW], streams[slot, HIGH]
        at = write_varint(out, at, high - low)
        for k in range(low, high):
            for column in range(2):
                at = write_varint(
                    out, at, marks[k, column] - (marks[k - 1, column] if k > low else 0)
                )
        at = copy(out, at, data, starts[i], sizes[i])
        starts[i], sizes[i] = start, at - start


@kernel
def read_saved(
    slots: Ints, streams: Ints, marks: Ints, used: int, data: Bytes, starts: Ints, sizes: Ints
) -> int:
    """Undo `write_saved` for the spans that it wrote. Return the marks used, or -1 if damaged."""
    for i in range(len(slots)):
        at, end = starts[i], starts[i] + sizes[i]
        mode, low = np.int64(_TEXT), used
        if at < end and load8(data, at) == ESC:
            if end - at < 4 or load8(data, at + 1) != VERSION:
                return -1
            mode = load8(data, at + 2)
            count, at = read_varint(data, at + 3, end)
            if at < 0 or mode > _INTERMEDIATE or not 0 <= count <= (end - at) // 2:
                return -1
            for used in range(low, low + count):
                for column in range(2):
                    step, at = read_varint(data, at, end)
                    if at < 0 or not 0 <= step < 1 << 60:
                        return -1
                    marks[used, column] = step + (marks[used - 1, column] if used > low else 0)
            used = low + count
        streams[slots[i], MODE], streams[slots[i], LOW], streams[slots[i], HIGH] = mode, low, used
        starts[i], sizes[i] = at, end - at
    return used

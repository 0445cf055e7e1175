"""The kernels that turn steps into transitions.

An action opens a decision in its episode's latest state. The episode's next action or its end
completes the decision, which then joins one queue. Decisions leave the queue in that order, each
once its window has closed. Rewards neither complete a decision nor move an episode's clock, so the
order in which they come within a window changes nothing that comes out.

An episode's key is `E`, its model, `#` and its label. A decision's is `D`, its episode's row and
its id, or `A` and a count if it has none. A reward that comes first waits under its decision's key.
"""

import numpy as np

from fyke.core.jit import kernel, routine
from fyke.core.keys import add, find, remove
from fyke.core.memory import bits_float, copy, float_bits, load8, store8, store32, store64
from fyke.core.packing import (
    BAD,
    BIN,
    BOOL,
    FLOAT,
    HUGE,
    INT,
    MAP,
    NIL,
    STR,
    as_float,
    read_item,
    skip_value,
    write_float,
)
from fyke.core.records import Bytes, Ints, Records, as_array
from fyke.core.text import write_decimal
from fyke.processors.learn import fields
from fyke.processors.learn import waiting as w
from fyke.processors.learn.waiting import EPISODE, FLAGS, LINK, NONE, SERIAL, TIME, Table

MAX_LABEL_BYTES = 1000
NO_STATE, SECOND_DECISION, NO_DECISION, LATE, LONG_LABEL = range(200, 205)
"""Problems beyond those of `fields`."""
QUIET, TRUNCATE, DISCARD = range(3)
"""The ways in which `close` treats an episode."""
MAX_TRANSITION_BYTES = w.SPANS * fields.MAX_STEP_BYTES

_NEVER = int(np.array(-np.inf).view(np.int64))
_PARTS = (
    *("state", "mask", "action", "probability", "next_state", "next_mask", "next_action"),
    *("reward", "terminated", "truncated"),
)
_SPELLED = as_array(b"".join(bytes([0xA0 + len(n), *n.encode()]).ljust(16) for n in _PARTS)).copy()
_LABELS = 1 << fields.EPISODE | 1 << fields.ID
_NUMBERS = 1 << fields.REWARD | 1 << fields.TIME
_TRUTHS = 1 << fields.TERMINATED | 1 << fields.TRUNCATED


@routine
def _read(data: Bytes, start: int, size: int, event: Ints) -> int:
    """Fill each field's row of `event` with its kind, number, start and end. Return a problem."""
    for field in range(len(event)):
        event[field, 0] = event[field, 1] = event[field, 2] = event[field, 3] = 0
    if size > fields.MAX_STEP_BYTES:
        return fields.TOO_LONG
    end = start + size
    kind, count, at = read_item(data, start, end)
    if kind != MAP:
        return fields.NOT_A_MAP
    for _ in range(count):
        kind, size, at = read_item(data, at, end)
        if kind != STR:
            return fields.NOT_A_MAP
        field, value = fields.field_of(data, at, size), at + size
        kind, number, at = read_item(data, value, end)
        if kind >= STR:
            at = skip_value(data, value, end)
        if kind == BAD or at < 0:
            return fields.NOT_A_MAP
        if kind == NIL:
            continue
        fits = True
        if _LABELS >> field & 1:
            kind, number = fields.as_integer(kind, number)
            fits = INT <= kind <= HUGE or STR <= kind <= BIN
            if kind >= STR and fits and number > MAX_LABEL_BYTES:
                return LONG_LABEL
        elif _NUMBERS >> field & 1:
            fits = INT <= kind <= FLOAT and abs(as_float(kind, number)) < np.inf
            number = float_bits(as_float(kind, number))
        elif _TRUTHS >> field & 1:
            fits = BOOL <= kind <= INT and not number & ~1
        if not fits:
            return fields.WRONG + 8 * field
        event[field, 0], event[field, 1], event[field, 2], event[field, 3] = kind, number, value, at
    if at != end:
        return fields.NOT_A_MAP
    return 0 if event[fields.EPISODE, 0] else fields.MISSING + 8 * fields.EPISODE


@routine(forceinline=False)
def _label(key: Bytes, at: int, data: Bytes, event: Ints, field: int) -> int:
    """Write a label so that `1` and `"1"` are the same, and return the position after it."""
    kind, number = event[field, 0], event[field, 1]
    if kind == INT:
        return write_decimal(key, at, number)
    if kind == HUGE:
        tens = np.int64(np.uint64(number) // np.uint64(10))
        return write_decimal(key, write_decimal(key, at, tens), number - 10 * tens)
    return copy(key, at, data, event[field, 3] - number, number)


@routine(forceinline=False)
def _keep(heap: Bytes, meta: Ints, data: Bytes, start: int, end: int) -> int:
    """Copy bytes to the heap, and return their span."""
    if start == end:
        return 0
    place = meta[w.HEAP_USED]
    meta[w.HEAP_USED] = copy(heap, place, data, start, end - start)
    return place << w.SIZE_BITS | end - start


@routine(forceinline=False)
def _row(t: Table, key: Bytes, size: int, flags: int, episode: int) -> int:
    """Return the row of a key, or of a new key if `size` is 0. A new row gets `flags`."""
    t.meta[w.EVENTS] += 1
    if size == 0:
        size = store64(key, store8(key, 0, ord("A")), t.meta[w.EVENTS])
    row = add(t.keys, key, 0, size)
    t.dirty[row >> w.BLOCK_BITS] = True
    if not t.rows[row, FLAGS]:
        t.rows[row, FLAGS], t.rows[row, LINK], t.rows[row, TIME] = flags, NONE, _NEVER
        if episode != NONE:
            t.rows[row, EPISODE] = episode
            t.rows[episode, EPISODE] += 1
    return row


@routine(forceinline=False)
def _let_go(t: Table, row: int) -> None:
    """Remove a row, unless it is an episode that goes on. Its episode follows if it can."""
    rows = t.rows
    while True:
        t.dirty[row >> w.BLOCK_BITS] = True
        is_episode, episode = rows[row, FLAGS] & w.IS_EPISODE, rows[row, EPISODE]
        if is_episode and (episode or rows[row, w.STATE]):
            return
        remove(t.keys, row)
        for column in range(w.WIDTH):
            rows[row, column] = 0
        if is_episode:
            return
        rows[episode, EPISODE] -= 1
        if rows[episode, LINK] == row:
            rows[episode, LINK] = NONE
        row = episode


@routine(forceinline=False)
def _complete(t: Table, episode: int, next_action: int, flags: int, now: int) -> None:
    """Give the episode's open decision, if it has one, its outcome and a place in the queue."""
    rows, meta = t.rows, t.meta
    row = rows[episode, LINK]
    if row == NONE or rows[row, FLAGS] & w.QUEUED:
        return
    rows[row, w.NEXT_STATE], rows[row, w.NEXT_MASK] = rows[episode, w.STATE], rows[episode, w.MASK]
    rows[row, w.NEXT_ACTION] = next_action
    rows[row, FLAGS] |= flags | w.QUEUED
    meta[w.EVENTS] += 1
    rows[row, w.STAMP], rows[row, w.HEARD] = meta[w.EVENTS], now
    t.dirty[row >> w.BLOCK_BITS] = True
    if meta[w.LAST] == NONE:
        meta[w.FIRST] = row
    else:
        rows[meta[w.LAST], LINK] = row
        t.dirty[meta[w.LAST] >> w.BLOCK_BITS] = True
    meta[w.LAST] = row


@routine(forceinline=False)
def _end(t: Table, episode: int, flags: int, now: int) -> None:
    _complete(t, episode, 0, flags, now)
    t.rows[episode, SERIAL], t.rows[episode, TIME] = t.meta[w.EVENTS] + 1, _NEVER
    t.rows[episode, w.STATE] = t.rows[episode, w.MASK] = 0


@routine
def _is_closed(rows: Ints, row: int, window: float) -> bool:
    episode = rows[row, EPISODE]
    passed = bits_float(rows[episode, TIME]) > bits_float(rows[row, TIME]) + window
    return passed or rows[row, SERIAL] < rows[episode, SERIAL]


@routine
def _pay(rows: Ints, row: int, reward: int) -> None:
    rows[row, w.REWARD] = float_bits(bits_float(rows[row, w.REWARD]) + bits_float(reward))
    rows[row, FLAGS] |= w.REWARDED


@routine
def _claim(t: Table, key: Bytes, size: int, window: float) -> tuple[bool, int]:
    """Free a decision's key. Return whether that could be done, and the rewards that waited."""
    held = find(t.keys, key, 0, size) if size else NONE
    if held == NONE:
        return True, NONE
    early = t.rows[held, FLAGS] & w.IS_EARLY
    if not early and not _is_closed(t.rows, held, window):
        return False, NONE
    remove(t.keys, held)
    _row(t, key[size:], 0, 0, NONE)  # The next key to be added takes over the freed number.
    return True, held if early else NONE


@routine
def _adopt(t: Table, decision: int, early: int, window: float) -> None:
    """Pay a decision the rewards that came before it. One from too long before waits in vain."""
    rows = t.rows
    while early != NONE:
        following, rows[early, LINK], rows[early, FLAGS] = rows[early, LINK], NONE, w.IS_EARLY
        t.dirty[early >> w.BLOCK_BITS] = True
        if abs(bits_float(rows[early, TIME]) - bits_float(rows[decision, TIME])) <= window:
            _pay(rows, decision, rows[early, w.REWARD])
            _let_go(t, early)
        early = following


@routine
def _stamp(t: Table, row: int, partition: int, offset: int, now: int) -> None:
    t.rows[row, w.STAMP], t.rows[row, w.HEARD] = t.meta[w.EVENTS], now
    t.rows[row, w.PARTITION], t.rows[row, w.OFFSET] = partition, offset


@kernel
def take(
    t: Table,
    steps: Records,
    origins: Ints,
    window: float,
    now: int,
    event: Ints,
    key: Bytes,
    problems: Bytes,
) -> None:
    """Apply each step's state, action, reward and end, in that order.

    `origins` has a row of partitions and a row of flags for new episodes. The caller makes room.
    """
    rows, data = t.rows, steps.data
    for i in range(len(problems)):
        start, partition = steps.value_start[i], origins[0, i]
        problems[i] = _read(data, start, steps.value_size[i], event)
        if problems[i]:
            continue
        time = steps.timestamp[i] / 1000 if steps.timestamp[i] >= 0 else float(steps.offset[i])
        time = bits_float(event[fields.TIME, 1]) if event[fields.TIME, 0] else time
        size = copy(key, store8(key, 0, ord("E")), data, steps.key_start[i], steps.key_size[i])
        size = _label(key, store8(key, size, ord("#")), data, event, fields.EPISODE)
        episode = _row(t, key, size, w.IS_EPISODE | origins[1, i], NONE)
        if rows[episode, w.STAMP] and rows[episode, w.PARTITION] != partition:
            t.meta[w.SCATTERED] = 1
        _stamp(t, episode, partition, 0, now)
        size = 0
        if event[fields.ID, 0]:
            size = _label(
                key, store32(key, store8(key, 0, ord("D")), episode), data, event, fields.ID
            )
        free, early = True, NONE
        if event[fields.ACTION, 0]:
            if not event[fields.STATE, 0] and not rows[episode, w.STATE]:
                problems[i] = NO_STATE
            else:
                free, early = _claim(t, key, size, window)
        if problems[i] or not free:
            problems[i] = NO_STATE if free else SECOND_DECISION
            _let_go(t, episode)
            continue
        kept = 0
        if event[fields.STATE, 0] or event[fields.ACTION, 0]:
            rows[episode, TIME] = float_bits(max(time, bits_float(rows[episode, TIME])))
            kept = _keep(t.heap, t.meta, data, start, start + steps.value_size[i]) >> w.SIZE_BITS
        for field in range(len(event)):  # Each field's end becomes its span.
            length = event[field, 3] - event[field, 2]
            event[field, 3] = (kept + event[field, 2] - start << w.SIZE_BITS | length) * (
                length > 0
            )
        if event[fields.STATE, 0]:
            rows[episode, w.STATE], rows[episode, w.MASK] = event[fields.STATE, 3], 0
            rows[episode, FLAGS] |= w.MOVED_ON
        if event[fields.MASK, 0] and (event[fields.STATE, 0] or event[fields.ACTION, 0]):
            rows[episode, w.MASK] = event[fields.MASK, 3]
        if event[fields.ACTION, 0]:
            _complete(t, episode, event[fields.ACTION, 3], 0, now)
            row = rows[episode, LINK] = _row(t, key, size, w.IS_DECISION, episode)
            rows[episode, FLAGS] &= ~w.MOVED_ON
            _stamp(t, row, partition, steps.offset[i], now)
            rows[row, SERIAL], rows[row, TIME] = t.meta[w.EVENTS], float_bits(time)
            rows[row, w.STATE], rows[row, w.MASK] = rows[episode, w.STATE], rows[episode, w.MASK]
            rows[row, w.ACTION] = event[fields.ACTION, 3]
            rows[row, w.PROBABILITY] = event[fields.PROBABILITY, 3]
            _adopt(t, row, early, window)
        if event[fields.REWARD, 0]:
            row = find(t.keys, key, 0, size) if size else rows[episode, LINK]
            if row != NONE and rows[row, FLAGS] & w.IS_DECISION:
                # Another partition's order says nothing, so its rewards go by their time alone.
                closed = rows[row, w.PARTITION] == partition and _is_closed(rows, row, window)
                if closed or time > bits_float(rows[row, TIME]) + window:
                    problems[i] = LATE
                else:
                    _pay(rows, row, event[fields.REWARD, 1])
                    t.dirty[row >> w.BLOCK_BITS] = True
            elif size:
                early = _row(t, key, size if row == NONE else 0, w.IS_EARLY, episode)
                _stamp(t, early, partition, steps.offset[i], now)
                rows[early, TIME], rows[early, w.REWARD] = float_bits(time), event[fields.REWARD, 1]
                end = start + steps.value_size[i]
                rows[early, w.STATE] = _keep(t.heap, t.meta, data, start, end)
                if row != NONE:
                    rows[early, LINK], rows[row, LINK] = rows[row, LINK], early
                    rows[early, FLAGS] |= w.CHAINED
                    t.dirty[row >> w.BLOCK_BITS] = True
            else:
                problems[i] = NO_DECISION
        if event[fields.TERMINATED, 1] or event[fields.TRUNCATED, 1]:
            _end(t, episode, w.TERMINATED if event[fields.TERMINATED, 1] else w.TRUNCATED, now)
        _let_go(t, episode)


@kernel
def close(t: Table, chosen: Ints, how: int, now: int) -> None:
    """Close the windows of some episodes, or end them, and remove any early rewards chosen."""
    for row in chosen:
        flags = t.rows[row, FLAGS]
        if flags & w.IS_EPISODE and how == QUIET:
            if flags & (w.MOVED_ON | w.ONE_STEP):
                _complete(t, row, 0, 0, now)
            t.rows[row, SERIAL] = t.meta[w.EVENTS] + 1
        elif flags & w.IS_EPISODE:
            _end(t, row, w.TRUNCATED if how == TRUNCATE else w.DISCARDED, now)
        if flags:
            _let_go(t, row)


@routine
def _name(out: Bytes, at: int, part: int) -> int:
    return copy(out, at, _SPELLED, 16 * part, _SPELLED[16 * part] - 0x9F)


@kernel
def release(
    t: Table,
    window: float,
    default: float,
    heard: int,
    only_paid: bool,
    stamp: int,
    out: Bytes,
    columns: Ints,
) -> int:
    """Write decisions from the head of the queue as transitions, and return how many.

    One leaves if it joined before `stamp`, or by the time `heard` and its window has closed. Its
    column gets the spans of its key and value, its offset and partition, and whether it was paid.
    """
    rows, meta, at, count = t.rows, t.meta, 0, 0
    while meta[w.FIRST] != NONE and count < columns.shape[1]:
        row = meta[w.FIRST]
        flags = rows[row, FLAGS]
        is_due = rows[row, w.HEARD] <= heard and (flags & w.REWARDED != 0 or not only_paid)
        if not (rows[row, w.STAMP] < stamp or (is_due and _is_closed(rows, row, window))):
            break
        if at + MAX_TRANSITION_BYTES + 1000 > len(out):
            break
        if not flags & w.DISCARDED:
            columns[0, count], name = at, t.keys.start[rows[row, EPISODE]] + 1
            while load8(t.keys.text, name) != ord("#"):
                at, name = store8(out, at, load8(t.keys.text, name)), name + 1
            header, parts = at, 1
            at = _name(out, at + 1, w.SPANS)
            at = write_float(
                out, at, bits_float(rows[row, w.REWARD]) if flags & w.REWARDED else default
            )
            for part in range(w.SPANS):
                span = rows[row, part]
                if span:
                    at, parts = _name(out, at, part), parts + 1
                    at = copy(out, at, t.heap, span >> w.SIZE_BITS, span & w.SIZE_MASK)
            if flags & (w.TERMINATED | w.TRUNCATED):
                at = _name(out, at, w.SPANS + (1 if flags & w.TERMINATED else 2))
                at, parts = store8(out, at, 0xC3), parts + 1
            store8(out, header, 0x80 | parts)
            columns[1, count], columns[2, count] = header - columns[0, count], header
            columns[3, count], columns[4, count] = at - header, rows[row, w.OFFSET]
            columns[5, count], columns[6, count] = rows[row, w.PARTITION], flags & w.REWARDED
            count += 1
        meta[w.FIRST] = rows[row, LINK]
        if meta[w.FIRST] == NONE:
            meta[w.LAST] = NONE
        _let_go(t, row)
    return count

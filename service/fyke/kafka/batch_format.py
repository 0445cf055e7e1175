"""Kafka's record batch, format 2, read into columns and written from them by kernels.

See https://kafka.apache.org/documentation/#recordbatch for the layout.
"""

from numpy.typing import NDArray

from fyke.core.jit import kernel, routine
from fyke.core.memory import (
    copy,
    load8,
    load16be,
    load32be,
    load64be,
    read_varint,
    store8,
    store16be,
    store32be,
    store64be,
    unzigzag,
    varint_size,
    write_varint,
    zigzag,
)
from fyke.core.records import Bytes, Ints, Records

# Where the header's fields are. The length counts from LEADER_EPOCH, the checksum from ATTRIBUTES.
LENGTH, LEADER_EPOCH, MAGIC, CRC, ATTRIBUTES, LAST_DELTA = 8, 12, 16, 17, 21, 23
BASE_TIME, MAX_TIME, PRODUCER, RECORD_COUNT, HEADER_BYTES = 27, 35, 43, 57, 61
CODEC, APPEND_TIME, TRANSACTIONAL, CONTROL = 7, 8, 16, 32
MIN_RECORD_BYTES = 7

# The columns of a table of batches. START and END bound the records, SEEN counts those parsed.
START, END, FLAGS, CHECKSUM, BASE_OFFSET, NEXT_OFFSET, TIME, COUNT, SEEN = range(9)
COLUMNS = 9

DONE, CUT, MALFORMED, OLD_FORMAT = range(4)


@routine(forceinline=False)
def _signed(data: Bytes, at: int, end: int) -> tuple[int, int]:
    value, at = read_varint(data, at, end)
    return unzigzag(value), at


@routine
def _field(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """Read a signed varint, quickly if it takes one byte or two."""
    if 0 <= at < end - 1:
        first = load8(data, at)
        if first < 0x80:
            return unzigzag(first), at + 1
        second = load8(data, at + 1)
        if second < 0x80:
            return unzigzag(first & 0x7F | second << 7), at + 2
    return _signed(data, at, end)


@routine
def _is_abort_marker(data: Bytes, at: int, end: int) -> bool:
    at = _signed(data, at, end)[1]
    at = at + 1 if at >= 0 else at
    for _ in range(3):
        size, at = _signed(data, at, end)
    return at >= 0 and size >= 4 and at + 4 <= end and load16be(data, at + 2) == 0


@kernel
def index_batches(
    data: Bytes, aborted: NDArray, open_aborts: Ints, table: NDArray
) -> tuple[int, int]:
    """Fill a row for each whole batch, and return their number and a status.

    `aborted` has rows of (producer, first offset), by offset. Markers and aborted batches get a
    COUNT of 0. With an empty `table` this only counts.
    """
    at = count = begun = open_count = 0
    while at + MAGIC < len(data):
        end = at + LEADER_EPOCH + load32be(data, at + LENGTH)
        if load8(data, at + MAGIC) != 2:
            return count, OLD_FORMAT
        if end > len(data):
            break
        if end < at + HEADER_BYTES:
            return count, MALFORMED
        if len(table):
            flags, base = load16be(data, at + ATTRIBUTES), load64be(data, at)
            after = base + load32be(data, at + LAST_DELTA) + 1
            records = 0 if flags & CONTROL else load32be(data, at + RECORD_COUNT)
            while begun < len(aborted) and aborted[begun, 1] < after:
                open_aborts[open_count] = aborted[begun, 0]
                begun, open_count = begun + 1, open_count + 1
            if flags & TRANSACTIONAL:
                closes = flags & CONTROL and _is_abort_marker(data, at + HEADER_BYTES, end)
                for i in range(open_count - 1, -1, -1):
                    if open_aborts[i] == load64be(data, at + PRODUCER):
                        records = 0
                        if closes:
                            open_count -= 1
                            open_aborts[i] = open_aborts[open_count]
            row = table[count]
            row[START], row[END], row[FLAGS] = at + HEADER_BYTES, end, flags
            row[CHECKSUM], row[BASE_OFFSET], row[NEXT_OFFSET] = (
                load32be(data, at + CRC),
                base,
                after,
            )
            row[TIME] = load64be(data, at + (MAX_TIME if flags & APPEND_TIME else BASE_TIME))
            row[COUNT], row[SEEN] = records, 0
        at, count = end, count + 1
    return count, DONE


@kernel
def read_records(table: NDArray, position: int, out: Records) -> tuple[int, int, int, int]:
    """Parse the plain records of `out.data` that the rows bound, from offset `position` on.

    Return their number, the offset after them, the row where parsing stopped, and a status. CUT
    means that the row's bytes ran out, and leaves its START at the first record not parsed.
    """
    data, count = out.data, 0
    for index in range(len(table)):
        row = table[index]
        at, limit, base, time = row[START], row[END], row[BASE_OFFSET], row[TIME]
        own_times = not row[FLAGS] & APPEND_TIME
        for seen in range(row[SEEN], row[COUNT]):
            size, body = _field(data, at, limit)
            if body < 0 or size > limit - body:
                row[START], row[SEEN] = at, seen
                return count, position, index, CUT
            if size < MIN_RECORD_BYTES - 1:
                return count, position, index, MALFORMED
            at = body + size
            time_delta, body = _field(data, body + 1, at)
            offset_delta, body = _field(data, body, at)
            key_size, key = _field(data, body, at)
            if key < 0 or not -1 <= key_size < at - key:
                return count, position, index, MALFORMED
            value_size, value = _field(data, key + max(key_size, 0), at)
            if value < 0 or not -1 <= value_size < at - value:
                return count, position, index, MALFORMED
            if not 0 <= offset_delta < row[NEXT_OFFSET] - base:
                return count, position, index, MALFORMED
            if base + offset_delta >= position:
                position = base + offset_delta + 1
                out.key_start[count], out.key_size[count] = key, key_size
                out.value_start[count], out.value_size[count] = value, value_size
                out.offset[count] = position - 1
                out.timestamp[count] = time + time_delta if own_times else time
                count += 1
        if row[COUNT] and at != limit:
            return count, position, index, MALFORMED
        position = max(position, row[NEXT_OFFSET])
    return count, position, len(table), DONE


@kernel
def read_record_head(data: Bytes) -> tuple[int, int]:
    """Return the whole size and the offset delta of the record that `data` starts with."""
    size, body = _signed(data, 0, len(data))
    at = _signed(data, body + 1, len(data))[1]
    return body + size, _signed(data, at, len(data))[0]


@routine
def _write_span(out: Bytes, at: int, data: Bytes, start: int, size: int) -> int:
    at = write_varint(out, at, zigzag(size))
    return copy(out, at, data, start, size) if size > 0 else at


@kernel
def write_batch(
    records: Records, first: int, headers: Bytes, header_ends: Ints, now: int, out: Bytes
) -> tuple[int, int]:
    """Write as many records from `first` on as fit in `out`; return their number and the size.

    The producer's fields and the checksum are left to be filled. `header_ends` is empty, or bounds
    each record's encoded headers, their count included.
    """
    at, count = HEADER_BYTES, 0
    base_time = max_time = now if records.timestamp[first] < 0 else records.timestamp[first]
    for i in range(first, len(records.key_size)):
        key_size, value_size = records.key_size[i], records.value_size[i]
        time = now if records.timestamp[i] < 0 else records.timestamp[i]
        delta = zigzag(time - base_time)
        header_size = header_ends[i + 1] - header_ends[i] if len(header_ends) else 1
        size = 1 + varint_size(delta) + varint_size(2 * count) + header_size
        size += varint_size(zigzag(key_size)) + max(key_size, 0)
        size += varint_size(zigzag(value_size)) + max(value_size, 0)
        if at + varint_size(2 * size) + size > len(out):
            break
        at = store8(out, write_varint(out, at, 2 * size), 0)
        at = write_varint(out, write_varint(out, at, delta), 2 * count)
        at = _write_span(out, at, records.data, records.key_start[i], key_size)
        at = _write_span(out, at, records.data, records.value_start[i], value_size)
        if len(header_ends):
            at = copy(out, at, headers, header_ends[i], header_size)
        else:
            at = store8(out, at, 0)
        count, max_time = count + 1, max(max_time, time)
    store32be(out, store64be(out, 0, 0), at - LEADER_EPOCH)
    store8(out, store32be(out, LEADER_EPOCH, -1), 2)
    store32be(out, store16be(out, ATTRIBUTES, 0), count - 1)
    store64be(out, store64be(out, BASE_TIME, base_time), max_time)
    store32be(out, RECORD_COUNT, count)
    return count, at

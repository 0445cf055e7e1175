"""The columnar batch path, held to aiokafka's own reader and writer."""

import random
import struct
import tracemalloc

import numpy as np
import pytest
from aiokafka.consumer.fetcher import READ_COMMITTED, PartitionRecords
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.structs import TopicPartition
from crc32c import crc32c

from fyke.core.records import from_pairs, to_pairs
from fyke.kafka import decode as decoding
from fyke.kafka import inflate
from fyke.kafka.decode import CorruptBatch, decode, headers
from fyke.kafka.encode import encode

CODECS = range(5)


def resealed(raw):
    raw = bytearray(raw)
    struct.pack_into(">i", raw, 8, len(raw) - 12)
    struct.pack_into(">I", raw, 17, crc32c(raw[21:]))
    return bytes(raw)


def batch(base, records, codec=0, producer=-1, flags=0):
    """Build a batch of (offset delta, key, value, headers) with aiokafka."""
    builder = DefaultRecordBatchBuilder(2, codec, producer >= 0, producer, 0, 0, 1 << 30)
    for delta, key, value, extra in records:
        builder.append(delta, 10**12 + delta * 7919 % 1000, key, value, extra)
    raw = bytearray(builder.build())
    struct.pack_into(">q", raw, 0, base)
    raw[22] |= flags
    return resealed(raw)


def marker(base, producer, commit):
    return batch(base, [(0, struct.pack(">hh", 0, commit), bytes(6), [])], 0, producer, 32)


def random_log(rng):
    def part():
        return rng.choice([None, b"", rng.randbytes(3) * rng.choice([1, 30, 3000])])

    log, aborted, open_since, offset = [], [], {}, 0
    codecs = rng.choice([[0], CODECS])
    for _ in range(rng.randrange(1, 14)):
        producer = rng.choice([-1, 1, 2])
        if producer in open_since and rng.random() < 0.5:
            commit, first = rng.random() < 0.5, open_since.pop(producer)
            aborted += [] if commit else [(producer, first)]
            log.append(marker(offset, producer, commit))
            offset += 1
            continue
        deltas = sorted(rng.sample(range(200), rng.randrange(1, 9)))
        records = [(d, part(), part(), [("h", part())] * rng.randrange(3)) for d in deltas]
        log.append(batch(offset, records, rng.choice(codecs), producer, rng.choice([0, 0, 8])))
        if producer >= 0:
            open_since.setdefault(producer, offset)
        offset += deltas[-1] + 1 + rng.randrange(3)
    return b"".join(log), aborted, offset


def ours(raw, position=0, aborted=()):
    rows = []
    for records, position_after, _ in decode(raw, position, aborted):
        for i, pair in enumerate(to_pairs(records)):
            rows.append((records.offset[i], records.timestamp[i], *pair, headers(records, i)))
        position = position_after
    return rows, position


def theirs(raw, position=0, aborted=()):
    records = PartitionRecords(
        TopicPartition("t", 0), MemoryRecords(raw), aborted, position, None, None, True,
        READ_COMMITTED,
    )  # fmt: skip
    rows = [(r.offset, r.timestamp, r.key, r.value, list(r.headers)) for r in records]
    return rows, max(position, records.next_fetch_offset)


@pytest.mark.parametrize("piece", [50, 4 << 20])
def test_decoding_agrees_with_aiokafka(piece, monkeypatch):
    monkeypatch.setattr(decoding, "PIECE_BYTES", piece)
    monkeypatch.setattr(inflate, "BLOCK_BYTES", piece // 2)
    rng = random.Random(piece)
    for _ in range(120):
        raw, aborted, _ = random_log(rng)
        position = rng.choice([0, rng.randrange(struct.unpack_from(">i", raw, 23)[0] + 1)])
        raw = raw[: len(raw) - rng.choice([0, 0, rng.randrange(60)])]
        assert ours(raw, position, aborted) == theirs(raw, position, aborted)


def test_an_empty_control_batch_is_passed_over():
    emptied = bytearray(marker(5, 1, True)[:61])
    struct.pack_into(">i", emptied, 57, 0)
    rows, position = ours(resealed(emptied) + batch(6, [(0, b"k", b"v", [])]), 5)
    assert ([row[2:4] for row in rows], position) == ([(b"k", b"v")], 7)


@pytest.mark.parametrize("codec", CODECS)
def test_damage_is_refused_or_stays_within_the_buffer(codec):
    good = batch(0, [(i, b"key", b"value" * 20, []) for i in range(5)], codec)
    with pytest.raises(CorruptBatch, match="checksum"):
        ours(good[:-1] + bytes([good[-1] ^ 1]))
    with pytest.raises(CorruptBatch):
        ours(resealed(good[:-12]))
    rng, refused = random.Random(codec), 0
    for _ in range(500):
        raw = bytearray(good)
        raw[rng.randrange(21, min(len(raw), 90))] = rng.randrange(256)
        try:
            for records, _, _ in decode(resealed(raw), 0):
                assert (records.key_start + records.key_size <= len(records.data)).all()
                assert (records.value_start + records.value_size <= len(records.data)).all()
        except CorruptBatch:
            refused += 1
    assert refused > 20


@pytest.mark.parametrize("codec", [1, 3, 4])
def test_a_batch_that_inflates_far_is_read_in_pieces(codec):
    raw = batch(0, [(i, None, bytes(100_000), []) for i in range(640)], codec)
    ours(batch(0, [(0, None, bytes(999), [])], codec))
    tracemalloc.start()
    total = sum(int(piece.records.value_size.sum()) for piece in decode(raw, 0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == 64_000_000
    assert peak < 24_000_000


@pytest.mark.parametrize("codec", [1, 2, 3, 4])
@pytest.mark.parametrize("after", [[], [(2, b"c", b"3", [])]])
def test_a_record_past_the_limit_is_named_and_the_rest_are_read(codec, after):
    huge = bytes(decoding.MAX_INFLATED_RECORD_BYTES + 1)
    pieces = list(decode(batch(10, [(0, b"a", b"1", []), (1, b"b", huge, []), *after], codec), 0))
    assert [piece.next_offset - 1 for piece in pieces if piece.oversized] == [11]
    read = [pair for piece in pieces for pair in to_pairs(piece.records)]
    assert read == [(b"a", b"1")] + [record[1:3] for record in after]
    assert pieces[-1].next_offset == 12 + len(after)


@pytest.mark.parametrize("with_headers", [False, True])
def test_aiokafka_reads_what_is_encoded(with_headers):
    rng = random.Random(2)
    sizes = [0, 1, 63, 64, 200, 9000]
    pairs = [
        tuple(rng.choice([None, rng.randbytes(n)]) for n in rng.sample(sizes, 2))
        for _ in range(300)
    ]
    times = [rng.randrange(10**13) for _ in pairs]
    extra = [[("reason", rng.randbytes(70))] * rng.randrange(3) * with_headers for _ in pairs]
    records = from_pairs(pairs)._replace(timestamp=np.array(times))
    read = []
    for each in encode(records, extra if with_headers else None, limit=2000):
        assert len(each.buffer) <= 2000 or max(map(len, filter(None, pairs[len(read)]))) > 2000
        raw = bytes(each.seal(7, 1, len(read), transactional=True))
        head = MemoryRecords(raw).next_batch()
        assert (head.producer_id, head.base_sequence, head.is_transactional) == (7, len(read), True)
        rows, count = theirs(raw)
        assert (count, head.max_timestamp) == (each.records, max(row[1] for row in rows))
        read += [row[1:] for row in rows]
    assert read == [(t, *pair, h) for t, pair, h in zip(times, pairs, extra, strict=True)]

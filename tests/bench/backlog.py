"""Fill topics for the service's benchmark, and sum up the matches that come out.

An ordinary client would take minutes for each backlog, so batches are encoded once and written
again and again over a bare socket.
"""

import socket
import struct

import msgpack
import numpy as np
from aiokafka import codec as codecs
from aiokafka.partitioner import murmur2

from fyke.core import packing
from fyke.core.jit import kernel
from fyke.core.memory import hash_bytes, load8, mix
from fyke.core.records import Records, as_array, from_pairs, select
from fyke.kafka import batch_format as form
from fyke.kafka.decode import decode
from fyke.kafka.encode import Batch, encode

CODECS = {
    "gzip": (1, lambda body: codecs.gzip_encode(body, 3)),
    "snappy": (2, codecs.snappy_encode),
    "lz4": (3, lambda body: codecs.lz4_encode(body, 1)),
    "zstd": (4, codecs.zstd_encode),
}


def _records(data, key_start, key_size, value_start, value_size):
    unset = np.full(len(value_start), -1)
    return Records(data, key_start, key_size, value_start, value_size, unset, unset)


def lines(text, partitions):
    """Return each partition's share of the lines, with no keys."""
    data = as_array(text)
    ends = np.flatnonzero(data == 10)
    starts, absent = np.append(0, ends[:-1] + 1), np.full(len(ends), -1)
    every = _records(data, absent, absent, starts, ends - starts)
    return [select(every, np.arange(p, len(ends), partitions)) for p in range(partitions)]


def chunks(text, partitions, streams=1000, size=8192):
    """Return chunks of `streams` streams, which take turns and each read on in the text."""
    names = b"".join(b"host-%04d" % number for number in range(streams))
    turns = len(text) // size // streams
    stream, turn = np.tile(np.arange(streams), turns), np.repeat(np.arange(turns), streams)
    starts, ones = len(names) + (stream * turns + turn) * size, np.ones_like(stream)
    every = _records(as_array(names + text), 9 * stream, 9 * ones, starts, size * ones)
    return [select(every, stream % partitions == p) for p in range(partitions)]


def transitions(partitions, count, name_state, away=0):
    """Return random transitions of two models a partition, written `away` from their homes."""
    rng, shares = np.random.default_rng(0), []
    names = [b"m%d" % number for number in range(50 * partitions)]
    states = [name_state(number) for number in range(1000)]
    for partition in range(partitions):
        at_home = (n for n in names if ((murmur2(n) & 0x7FFFFFFF) + away) % partitions == partition)
        models = [next(at_home), next(at_home)]
        draws = rng.integers(0, [2, 1000, 6, 100, 1000, 50], (count, 6)).tolist()
        pairs = []
        for model, state, action, reward, after, end in draws:
            fields = {"state": states[state], "action": action, "reward": reward / 50 - 1}
            fields |= {"next_state": states[after], "terminated": end == 0}
            pairs.append((models[model], msgpack.packb(fields)))
        shares.append(from_pairs(pairs))
    return shares


def _compressed(batch, codec):
    number, compress = CODECS[codec]
    raw = batch.buffer.tobytes()
    packed = bytearray(raw[: form.HEADER_BYTES] + bytes(compress(raw[form.HEADER_BYTES :])))
    struct.pack_into(">i", packed, form.LENGTH, len(packed) - form.LEADER_EPOCH)
    packed[form.ATTRIBUTES + 1] = number
    return Batch(as_array(packed), batch.records)


class Broker:
    """A connection to a cluster of one node, for Produce v7 (which zstd needs) and Fetch v4."""

    def __init__(self, address):
        host, port = address.split(":")
        self._socket = socket.create_connection((host, int(port)))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._replies = self._socket.makefile("rb")

    def _ask(self, api, version, head, topic, tail, payload=b""):
        name = topic.encode()
        request = struct.pack(">hhih", api, version, 0, -1) + head
        request += struct.pack(">ih", 1, len(name)) + name + struct.pack(">i", 1) + tail
        self._socket.sendall(struct.pack(">i", len(request) + len(payload)) + request + payload)
        return memoryview(self._replies.read(int.from_bytes(self._replies.read(4))))

    def fill(self, topic, shares, count, batch_bytes, codec=None):
        """Write whole rounds of `shares` until there are `count` records; return how many."""
        batches = []
        for partition, share in enumerate(shares):
            for batch in encode(share, limit=batch_bytes):
                batches.append((partition, (_compressed(batch, codec) if codec else batch).seal()))
        each_round = sum(len(share.offset) for share in shares)
        rounds = -(-count // each_round)
        for partition, raw in batches * rounds:
            head, tail = struct.pack(">hhi", -1, 1, 60_000), struct.pack(">ii", partition, len(raw))
            reply = self._ask(0, 7, head, topic, tail, raw)
            assert reply[18 + len(topic) : 20 + len(topic)] == b"\0\0", "the broker refused a batch"
        return rounds * each_round

    def committed(self, topic, partition):
        """Yield a partition's committed records, in columns."""
        position, stable = 0, 1
        while position < stable:
            head = struct.pack(">iiiib", -1, 0, 0, 16 << 20, 1)
            reply = self._ask(1, 4, head, topic, struct.pack(">iqi", partition, position, 16 << 20))
            body = reply[22 + len(topic) :]
            error, _, stable, count = struct.unpack_from(">hqqi", body)
            assert error == 0, f"the broker refused a fetch with error {error}"
            end = 22 + 16 * max(count, 0)
            aborted = list(struct.iter_unpack(">qq", body[22:end]))
            for piece in decode(body[end + 4 :], position, aborted):
                position = piece.next_offset
                yield piece.records


@kernel
def digest(records, whole_texts, limits):
    """Count the match records from below each partition's limit, and sum a hash of each.

    The hash covers the rule, the stream, the end and the partition. The offset counts only for
    whole texts, since Hyperscan may report a stream's end a chunk late.
    """
    data, count, total = records.data, 0, 0
    for i in range(len(records.offset)):
        end = records.value_start[i] + records.value_size[i]
        _, fields, at = packing.read_item(data, records.value_start[i], end)
        match = partition = offset = 0
        for _ in range(fields):
            _, size, name = packing.read_item(data, at, end)
            letter, (kind, number, body) = (
                load8(data, name),
                packing.read_item(data, name + size, end),
            )
            at = packing.skip_value(data, name + size, end)
            partition = number if letter == ord("p") else partition
            offset = number if letter == ord("o") else offset
            if letter != ord("t") and (whole_texts or letter != ord("o")):
                text = kind == packing.STR
                match ^= hash_bytes(data, body, number if text else 0, letter << 48 | number)
        if offset < limits[partition]:
            count, total = count + 1, (total + mix(match, 0x2545F4914F6CDD1D) % 2**60) % 2**60
    return count, total

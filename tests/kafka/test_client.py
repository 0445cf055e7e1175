"""Connections, the reader and the writer, against real Kafka and another client."""

import asyncio
import contextlib

import pytest

from fyke.core.records import from_pairs, to_pairs
from fyke.kafka import fetch
from fyke.kafka.connect import connect
from fyke.kafka.errors import Unavailable
from fyke.kafka.offsets import EARLIEST, LATEST, list_offsets
from fyke.kafka.reader import read
from fyke.kafka.writer import Writer
from fyke.settings.kafka import KafkaSettings
from tests.service.driver import Service


@pytest.fixture
def service(kafka, tmp_path):
    with Service(kafka, tmp_path) as service:
        service.create(service.lines, partitions=6)
        yield service


async def test_every_partition_is_read_whole_and_in_order_under_a_small_budget(
    service, monkeypatch
):
    for name, size in {"FETCH": 1 << 20, "FEED": 1 << 20, "BUDGET": 2 << 20}.items():
        monkeypatch.setattr(fetch, f"{name}_BYTES", size)
    written = {n: [(b"%d" % i, bytes([n]) * 9000) for i in range(100 * n)] for n in range(6)}
    for number, pairs in written.items():
        service.produce(service.lines, pairs, partition=number)
    found = {number: [] for number in written}
    async with connect(KafkaSettings(bootstrap=service.bootstrap), 60) as cluster:
        starts = await list_offsets(cluster, service.lines, written, EARLIEST)
        stops = await list_offsets(cluster, service.lines, written, LATEST)
        async for part in read(cluster, service.lines, starts, stops):
            found[part.partition] += to_pairs(part.records)
    assert found == written


async def test_another_client_sees_what_was_committed_and_nothing_else(service):
    kept = [(b"%d" % number, bytes(30_000)) for number in range(100)]
    async with connect(KafkaSettings(bootstrap=service.bootstrap), 60) as cluster:
        writer = Writer(cluster, service.group)
        await writer.start()
        await writer.send(service.lines, 2, from_pairs([(b"aborted", b"")]))
        await writer.abort()
        await writer.start()
        await writer.send(service.lines, 2, from_pairs(kept))
        await writer.commit()
    assert [(message.key(), message.value()) for message in service.read(service.lines)] == kept


async def test_a_time_gives_the_first_record_since_or_else_the_end(service):
    for timestamp in (1000, 2000):
        service.produce(service.lines, [(None, b"")], partition=0, timestamp=timestamp + 2**40)
    async with connect(KafkaSettings(bootstrap=service.bootstrap), 60) as cluster:
        for timestamp, offset in {0: 0, 1500: 1, 2500: 2}.items():
            assert await list_offsets(cluster, service.lines, [0], timestamp + 2**40) == {0: offset}


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", "is not Kafka"),
        (b"\0\0\0\4\0\0\0\7", "answered another request"),
        (b"\0\1\0\0cut short", "closed the connection"),
        (None, "no answer in time"),
    ],
)
async def test_a_port_that_is_not_a_working_broker_gives_one_line(answer, words):
    async def reply(reader, writer):
        with contextlib.closing(writer):
            await reader.readexactly(int.from_bytes(await reader.readexactly(4)))
            writer.write(answer) if answer else await reader.read()

    async with await asyncio.start_server(reply, "127.0.0.1", 0) as server:
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        settings = KafkaSettings(bootstrap=address, request_timeout_ms=60_000 if answer else 1000)
        with pytest.raises(Unavailable, match=f"^cannot reach Kafka at {address}: .*{words}.*$"):
            async with connect(settings):
                pass

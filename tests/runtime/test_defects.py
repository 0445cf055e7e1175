"""The ways in which exactly-once can go wrong with aiokafka's own clients, one test each."""

import asyncio
import struct
import threading

import pytest
from crc32c import crc32c

from fyke.core.errors import StateError
from fyke.core.records import from_pairs
from fyke.kafka import batch_format as form
from fyke.kafka.connect import connect
from fyke.kafka.errors import Fenced, Interrupted, NoAnswer, Refused, Unavailable
from fyke.kafka.group import set_offsets
from fyke.kafka.topics import ensure_topic
from fyke.kafka.writer import Writer
from fyke.processors.base import Send
from fyke.runtime import layout, stored
from fyke.runtime import worker as worker_module
from tests.runtime.tally import upto


def ready(tally, partitions=1, **options):
    tally.create(tally.lines, partitions=partitions)
    worker = tally.start(**options)
    tally.until(lambda: worker.ready)
    return worker


def heartbeats(tally, intercept):
    """Wait for three more heartbeats."""
    goal = intercept.count("HeartbeatRequest") + 3
    tally.until(lambda: intercept.count("HeartbeatRequest") >= goal)


def test_no_commit_follows_a_batch_that_was_too_large(tally):
    tally.create(tally.output, config={"max.message.bytes": "2000"})
    large = [Send(tally.output, from_pairs([(b"k", bytes(5000))]))]
    worker = ready(tally, on_record=lambda *_: large)
    tally.feed(2)
    error = worker.wait()
    assert isinstance(error, Refused) and "max.message.bytes" in str(error)
    assert tally.read(tally.output) == []
    tally.start()
    assert tally.tallies() == {b"k": upto(2)}


async def test_no_commit_follows_a_batch_that_found_no_leader(tally):
    tally.create(tally.output)
    async with connect(tally.kafka_settings()) as cluster:
        writer = Writer(cluster, tally.group)
        await writer.start()
        await writer.send(tally.output, 0, from_pairs([(b"k", b"1")]))
        cluster.patience = 0.1
        with pytest.raises(Unavailable):
            await writer.send(tally.output, 7, from_pairs([(b"k", b"2")]))
        with pytest.raises(Interrupted):
            await writer.commit()
        cluster.patience = 60
        await writer.abort()
    assert tally.read(tally.output) == []


async def test_sequence_numbers_wrap_to_zero(tally):
    tally.create(tally.output)
    async with connect(tally.kafka_settings(), 60) as cluster:
        writer = Writer(cluster, tally.group)
        await writer.start()
        writer._sequences[tally.output, 0] = 2**31 - 4
        for _ in range(3):
            await writer.send(tally.output, 0, from_pairs([(b"k", b"v")] * 3))
        await writer.commit()
    assert len(tally.read(tally.output)) == 9


@pytest.mark.parametrize("wrong", [0, 6])
async def test_the_groups_offsets_never_decide_the_position(tally, wrong):
    first = ready(tally)
    tally.feed(3)
    tally.settle()
    first.stop()
    tally.feed(4)
    async with connect(tally.kafka_settings(), 60) as cluster:
        await set_offsets(cluster, {(tally.lines, 0): wrong})
    tally.start()
    assert tally.tallies() == {b"k": upto(7)}


def test_an_empty_control_batch_is_passed_over(tally, intercept):
    first = ready(tally)
    tally.feed(3)
    tally.settle()
    first.stop()
    emptied = []

    def without_markers(data):
        """Empty each marker as the log cleaner does."""
        while data:
            size = form.LEADER_EPOCH + int.from_bytes(data[form.LENGTH : form.LEADER_EPOCH])
            batch, data = bytearray(data[:size]), data[size:]
            if batch[form.ATTRIBUTES + 1] & form.CONTROL:
                del batch[form.HEADER_BYTES :]
                struct.pack_into(">i", batch, form.LENGTH, len(batch) - form.LEADER_EPOCH)
                struct.pack_into(">i", batch, form.RECORD_COUNT, 0)
                struct.pack_into(">I", batch, form.CRC, crc32c(batch[form.ATTRIBUTES :]))
                emptied.append(batch)
            yield batch

    async def cleaned(request, send):
        reply = await send()
        for _, rows in reply.topics:
            rows[:] = [(*row[:-1], b"".join(without_markers(row[-1]))) for row in rows]
        return reply

    intercept.handlers["FetchRequest"] = cleaned
    tally.start()
    tally.feed(2)
    assert tally.tallies() == {b"k": upto(5)} and emptied


def test_a_restore_has_heartbeats_and_no_fetching_and_its_error_is_raised(tally, intercept):
    def slow_then_wrong(_):
        heartbeats(tally, intercept)
        raise StateError("it does not fit")

    tally.create(tally.lines)
    tally.feed(1)
    assert str(tally.start(on_restored=slow_then_wrong).wait()) == "it does not fit"
    fetches = [request for name, request in intercept.requests if name == "FetchRequest"]
    assert {topic for request in fetches for topic, _ in request.topics} == {tally.state}
    assert tally.members() == []


@pytest.mark.parametrize("arrived", [True, False])
def test_a_late_copy_of_a_commit_cannot_end_the_next_transaction(tally, intercept, arrived):
    worker = ready(tally)
    verdicts = []

    async def lose_the_reply(_, send_copy):
        async def after_a_late_copy(request, send):
            verdicts.append((await send_copy()).error_code)
            return await send()

        if arrived:
            await send_copy()
        intercept.once("EndTxnRequest", after_a_late_copy)
        raise NoAnswer("lost")

    intercept.once("EndTxnRequest", lose_the_reply)
    tally.feed(3)
    tally.until(lambda: verdicts)
    tally.feed(2)
    assert tally.tallies() == {b"k": upto(5)}
    assert verdicts == [47] and worker.restores == 2  # INVALID_PRODUCER_EPOCH


def test_a_batch_whose_reply_was_lost_is_written_once(tally, intercept):
    async def lose_the_reply(_, send):
        await send()
        raise NoAnswer("lost")

    worker = ready(tally)
    intercept.once("ProduceRequest", lose_the_reply)
    tally.feed(3)
    assert tally.tallies() == {b"k": upto(3)}
    assert not intercept.handlers and worker.restores == 1


def test_stopping_does_not_wait_for_endless_retries(tally, intercept, monkeypatch):
    monkeypatch.setattr(worker_module, "RELEASE_SECONDS", 0.2)
    attempts = []

    async def refuse(*_):
        attempts.append(None)
        raise Unavailable("no leader")

    worker = ready(tally, kafka={"request_timeout_ms": 600_000})
    intercept.handlers["ProduceRequest"] = refuse
    tally.feed(3)
    tally.until(lambda: len(attempts) > 2)
    assert worker.stop() is None
    intercept.handlers.clear()
    tally.start()
    assert tally.tallies() == {b"k": upto(3)}


def test_work_goes_on_while_the_group_rebalances(tally, intercept):
    first = ready(tally, kafka={"session_timeout_ms": 60_000})
    member = first._worker._member._id
    gate = intercept.hold("JoinGroupRequest", when=lambda request: request._member_id == member)
    joins = intercept.count("JoinGroupRequest")
    tally.start(kafka={"session_timeout_ms": 60_000})
    tally.until(lambda: intercept.count("JoinGroupRequest") >= joins + 3)
    tally.feed(3)
    tally.until(lambda: len(tally.read(tally.output)) == 3)
    assert tally.members() == []
    gate.set()
    tally.until(lambda: len(tally.members()) == 2)


def test_heartbeats_go_on_during_a_long_call_into_a_processor(tally, intercept):
    worker = ready(tally, on_record=lambda *_: heartbeats(tally, intercept) or ())
    tally.feed(1)
    assert tally.tallies() == {b"k": [1]} and worker.restores == 1


async def test_looking_creates_no_topic_and_a_refused_creation_is_raised(tally):
    async with connect(tally.kafka_settings(), 60) as cluster:
        assert await cluster.partitions(tally.state) == 0
        with pytest.raises(Refused, match=f"cannot create topic {tally.state}.*no-such"):
            await ensure_topic(cluster, tally.state, 1, {"no-such": "setting"})
        await ensure_topic(cluster, tally.output)
    assert tally.ends(tally.state, tally.output) == {(tally.output, 0): 0}


def test_a_rebalance_restores_only_the_partitions_that_move(tally):
    first = ready(tally, partitions=4)
    second = tally.start()
    tally.until(lambda: second.ready and len(first.stats.partitions) == 2)
    assert (first.restores, second.restores) == (4, 2)
    second.stop()
    tally.until(lambda: len(first.stats.partitions) == 4 and first.ready)
    assert first.restores == 6


def test_batches_fit_each_topics_limit(tally):
    tally.create(tally.output, config={"max.message.bytes": "50000"})
    ready(tally)
    keys = [b"%01000d" % number for number in range(3000)]
    tally.produce(tally.lines, [(key, b"x") for key in keys])
    assert tally.tallies() == {key: [1] for key in keys}


def test_a_worker_that_lost_its_partition_cannot_commit(tally, intercept):
    woken, entered = threading.Event(), threading.Event()

    def freeze(*_):
        entered.set()
        woken.wait()
        return ()

    zombie = ready(tally, on_record=freeze, kafka={"session_timeout_ms": 2000})
    member = zombie._worker._member._id
    for name in ("HeartbeatRequest", "JoinGroupRequest"):
        intercept.hold(name, when=lambda request: request._member_id == member)
    tally.feed(3)
    tally.until(entered.is_set)
    tally.start()
    assert tally.tallies() == {b"k": upto(3)}
    woken.set()
    tally.until(lambda: zombie.stats.totals.get("failures"))
    tally.feed(2)
    assert tally.tallies() == {b"k": upto(5)} and zombie.restores == 1


async def test_a_restore_waits_for_state_behind_an_open_transaction(tally):
    first = ready(tally)
    async with connect(tally.kafka_settings(), 60) as cluster:
        other = Writer(cluster, f"{tally.group}.other")
        await other.start()
        await other.send(tally.state, 0, from_pairs([(b"k", b"999")]))
        tally.feed(3)
        tally.settle()
        first.stop()
        end = tally.ends(tally.state)[tally.state, 0]
        tally.start()
        tally.until(lambda: tally.ends(tally.state)[tally.state, 0] > end + 1)
        await other.abort()
    tally.feed(2)
    assert tally.tallies() == {b"k": upto(5)}


def test_an_offset_past_the_end_stops_the_worker_where_topics_have_no_ids(tally, monkeypatch):
    monkeypatch.setattr(layout, "topic_ids", lambda *_: asyncio.sleep(0, {}))
    first = ready(tally)
    tally.feed(5)
    tally.settle()
    first.stop()
    tally.delete(tally.lines)
    tally.create(tally.lines)
    error = tally.start().wait()
    assert "offset 5 is past the end (0)" in str(error) and "fyke reset" in str(error)


async def test_racing_first_starts_agree_on_one_origin(tally):
    tally.create(tally.lines, tally.state, partitions=5)
    async with connect(tally.kafka_settings(), 60) as cluster:
        racers = (stored.settle_origin(cluster, tally.lines, n, False, None) for n in range(1, 6))
        origins = await asyncio.gather(*racers)
    assert len(tally.read(tally.state)) > 1 and origins == [origins[0]] * 5


async def test_a_new_epoch_fences_the_old_writer(tally):
    tally.create(tally.output)
    async with connect(tally.kafka_settings(), 60) as cluster:
        old = await stored.fence(cluster, tally.lines, 0)
        await old.send(tally.output, 0, from_pairs([(b"k", b"old")]))
        await stored.fence(cluster, tally.lines, 0)
        with pytest.raises(Fenced):
            await old.commit()
    assert tally.read(tally.output) == []

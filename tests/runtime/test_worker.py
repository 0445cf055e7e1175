"""The worker's ordinary life, on real Kafka."""

import threading
import time

import numpy as np
import pytest
from confluent_kafka import TopicPartition

from fyke.core.errors import StateError
from fyke.core.records import from_pairs
from fyke.kafka import fetch
from fyke.kafka.errors import Refused
from fyke.processors.base import Send
from fyke.runtime import outbox
from tests.runtime.tally import upto
from tests.service.driver import headers


def test_it_creates_its_topics_and_a_later_worker_goes_on_from_its_state(tally):
    first = tally.start(kafka={"partitions": 3})
    tally.until(lambda: first.ready)
    assert len(tally.ends(tally.lines, tally.state, tally.output, tally.rejections)) == 12
    tally.feed(5)
    assert tally.tallies() == {b"k": upto(5)}
    assert first.stop() is None
    assert first.stats.totals["records"] == {tally.lines: 5}
    assert tally.members() == []
    tally.feed(4)
    tally.start()
    assert tally.tallies() == {b"k": upto(9)}


def test_stopping_commits_the_work_in_hand(tally):
    tally.create(tally.lines)
    tally.feed(3)
    begun = threading.Event()

    def hold(*_):
        begun.set()
        tally.until(lambda: worker.stats.phase == "stopping")
        return ()

    worker = tally.start(on_record=hold)
    tally.until(begun.is_set)
    assert worker.stop() is None
    assert tally.committed() == {(tally.lines, 0): 3}
    assert tally.tallies() == {b"k": upto(3)}


def test_a_rejected_record_says_where_it_was_and_is_cut_to_fit(tally):
    tally.create(tally.lines)
    large = b"bad" + bytes(1_000_000)
    tally.produce(tally.lines, [(b"k", b"x"), (b"a", b"bad"), (b"b", large), (b"k", b"x")])
    tally.start()
    assert tally.tallies() == {b"k": upto(2)}
    small, cut = tally.read(tally.rejections)
    place = {"reason": "it says so", "topic": tally.lines, "partition": "0"}
    assert (small.key(), small.value(), headers(small)) == (b"a", b"bad", place | {"offset": "1"})
    assert headers(cut) == place | {"offset": "2", "truncated": "true"}
    assert large.startswith(cut.value()) and len(cut.value()) > 800_000


def test_deleted_input_is_counted_and_reported_and_the_processor_is_told(tally):
    tally.create(tally.lines)
    tally.feed(3)
    first = tally.start()
    tally.settle()
    first.stop()
    tally.feed(10)
    for reply in tally.admin.delete_records([TopicPartition(tally.lines, 0, 11)]).values():
        reply.result()
    second = tally.start()
    assert tally.tallies() == {b"k": [1, 2, 3, 1, 2]}
    assert second.stats.totals["gap_records"] == {tally.lines: 8}
    [report] = tally.read(tally.rejections)
    assert headers(report)["offset"] == "3" and "8 offsets" in headers(report)["reason"]


def test_only_what_was_deleted_since_the_first_start_is_a_gap(tally):
    tally.create(tally.lines)
    for total in (4, 10):
        tally.feed(total - tally.ends(tally.lines)[tally.lines, 0])
        for reply in tally.admin.delete_records([TopicPartition(tally.lines, 0, total)]).values():
            reply.result()
        worker = tally.start()
        tally.settle()
        worker.stop()
    assert [each.stats.totals["gap_records"][tally.lines] for each in tally.running] == [0, 6]


@pytest.mark.parametrize("refill", [1, 20])
def test_a_recreated_input_stops_the_worker_however_long_it_is(tally, refill):
    tally.create(tally.lines)
    tally.feed(5)
    first = tally.start()
    tally.settle()
    first.stop()
    tally.delete(tally.lines)
    tally.create(tally.lines)
    tally.feed(refill)
    error = tally.start().wait()
    assert isinstance(error, StateError) and "fyke reset" in str(error)
    assert len(tally.read(tally.output)) == 5


def test_latest_is_fixed_at_the_first_start_and_added_partitions_are_read_whole(tally):
    tally.create(tally.lines)
    tally.feed(7, b"old")
    first = tally.start(start_at_end=True)
    tally.until(lambda: first.ready)
    first.stop()
    tally.add_partitions(tally.lines, 2)
    tally.feed(2, b"a", partition=0)
    tally.feed(3, b"b", partition=1)
    second = tally.start(start_at_end=True, kafka={"session_timeout_ms": 6000})
    assert tally.tallies() == {b"a": upto(2), b"b": upto(3)}
    tally.add_partitions(tally.lines, 3)
    tally.feed(4, b"c", partition=2)
    assert tally.tallies()[b"c"] == upto(4)
    assert second.job.layout.homes == 1 and second.job.layout.partitions[tally.state] == 3


def test_a_side_input_reaches_the_partition_of_its_number_once(tally):
    side = f"{tally.group}.side"

    def forward(processor, topic, key, value):
        if topic == tally.lines:
            yield Send(side, from_pairs([(b"at0", b"x"), (b"at1", b"x")]), np.array([0, 1]))

    tally.create(tally.lines, partitions=2)
    for total in (6, 12):
        worker = tally.start(side_inputs=[side], on_record=forward)
        tally.feed(6, partition=1)
        tally.settle()
        tally.settle(tally.ends(side))
        worker.stop()
        assert tally.tallies() == dict.fromkeys([b"k", b"at0", b"at1"], upto(total))
    assert {(m.key(), m.partition()) for m in tally.read(tally.output)} >= {
        (b"at0", 0),
        (b"at1", 1),
    }


@pytest.mark.parametrize("policy", ["delete", "compact,delete"])
def test_a_state_topic_that_could_lose_records_is_refused(tally, policy):
    tally.create(tally.state, config={"cleanup.policy": policy})
    error = tally.start().wait()
    assert isinstance(error, StateError)
    assert f"{tally.state} has cleanup.policy={policy}," in str(error)


def test_without_create_topics_it_names_what_is_missing(tally):
    tally.create(tally.lines, partitions=2)
    error = tally.start(kafka={"create_topics": False}).wait()
    assert isinstance(error, Refused) and f"{tally.state} does not exist" in str(error)
    tally.create(tally.state, config={"cleanup.policy": "compact"})
    error = tally.start(kafka={"create_topics": False}).wait()
    assert isinstance(error, Refused) and "give it 2" in str(error)


def test_a_slow_broker_stops_processing_and_then_fetching(tally, intercept, monkeypatch):
    monkeypatch.setattr(outbox, "OUTPUT_BYTES", 1 << 20)
    for name, size in {"FETCH_BYTES": 1 << 20, "FEED_BYTES": 2 << 20}.items():
        monkeypatch.setattr(fetch, name, size)
    tally.create(tally.lines)
    tally.produce(tally.lines, [(b"k", bytes(100_000))] * 150)
    processed = []

    def echo(processor, topic, key, value):
        processed.append(key)
        yield Send(tally.output, from_pairs([(b"copy", b"0" * len(value))]))

    gate = intercept.hold("ProduceRequest", when=lambda _: processed)
    worker = tally.start(on_record=echo)
    tally.until(lambda: processed)
    heartbeats = intercept.count("HeartbeatRequest")
    tally.until(lambda: intercept.count("HeartbeatRequest") > heartbeats + 3)
    [(partition, _)] = worker._worker._owned.values()
    assert len(processed) < 45 and partition._feeds[0].position < 90
    gate.set()
    tally.settle()
    assert len(processed) == 150


def test_a_fetch_that_takes_longer_than_a_transaction_may_is_committed_in_parts(tally):
    tally.create(tally.lines)
    tally.produce(tally.lines, [(b"k", bytes(40_000))] * 12)
    worker = tally.start(on_record=lambda *_: time.sleep(0.2) or ())
    assert tally.tallies() == {b"k": upto(12)}
    assert sum(worker.stats.commits.buckets) > 1

"""Input that would make a careless worker's memory, or its writes, grow without bound."""

import contextlib
import time

import msgpack
from confluent_kafka import TopicPartition

from tests.service.driver import DEADLINE, headers, transition

MEMORY = 200 << 20
"""What any of these may add to an idle worker's peak."""

Q = {"algorithm": "q-learning", "actions": 4}


@contextlib.contextmanager
def within_memory(service):
    worker = service.start()
    service.produce(service.lines, [(None, b"-")])
    service.settle()
    idle = worker.memory("VmHWM")
    yield
    service.settle()
    assert worker.memory("VmHWM") - idle < MEMORY


def last_match(service):
    """Return the last match on a topic too large to read, and about how many there are."""
    end = service.ends(service.output)[service.output, 0]
    with contextlib.closing(service.consumer()) as consumer:
        consumer.assign([TopicPartition(service.output, 0, end - 2)])
        return msgpack.unpackb(consumer.poll(DEADLINE).value()), end


def test_a_rule_that_matches_every_byte_of_megabyte_records(service):
    service.configure({"all": "[a-z]"})
    with within_memory(service):  # the output is over 300 MB
        service.produce(service.chunks, [(b"s", b"x" * 1_000_000)] * 3)
    match, offsets = last_match(service)
    assert match["end"] == 3_000_000
    assert 0 < offsets - 3_000_000 <= 3  # the rest are the markers of transactions


def test_a_batch_that_inflates_a_thousandfold(service):
    service.configure({"r": "ab"})
    large = {"batch.size": 1 << 29, "message.max.bytes": 1 << 29, "linger.ms": 60_000}
    producer = service.producer(**large, **{"compression.type": "zstd"})
    with within_memory(service):
        pairs = [(b"s", b"b" + b"." * 999_998 + b"a")] * 400
        service.produce(service.chunks, pairs, producer)
    assert [match["end"] for match in service.matches()] == list(
        range(10**6 + 1, 400 * 10**6, 10**6)
    )


def stored(service, topic):
    """Return the processor's own live keys in an input's state topic, and its bytes so far."""
    messages = [m for m in service.read(service.state_topic(topic)) if m.key()[0]]
    last = {message.key(): message.value() for message in messages}
    return [key for key, value in last.items() if value is not None], sum(map(len, messages))


def test_idle_streams_close_and_leave_the_state_topic(service):
    service.configure({"r": r"end\b"}, scan={"idle_close": "1s"})
    service.produce(service.chunks, [(b"stream-%d" % n, b"the end") for n in range(100)])
    service.fork()
    service.until(lambda: len(service.matches()) == 100, "ends that wait for the close")
    assert not any(b"stream" in key for key in stored(service, service.chunks)[0])


def test_a_wild_timestamp_closes_no_stream(service):
    service.create(service.chunks, config={"message.timestamp.after.max.ms": 2**62})
    service.configure({"r": "abc"}, scan={"idle_close": "1h"})
    service.fork()
    now, year = int(time.time() * 1000), 365 * 86_400_000
    for key, value, timestamp in [
        (b"s", b"a", now),
        (b"future", b"x", now + 50 * year),
        (b"s", b"b", 1),
        (b"other", b"x", now),
        (b"s", b"c", now),
    ]:
        service.produce(service.chunks, [(key, value)], timestamp=timestamp)
        service.settle()
    assert [match["end"] for match in service.matches()] == [3]


def test_a_glob_makes_no_more_models_than_its_limit(service):
    service.configure(models={"m*": Q}, learn={"max_models": 5})
    service.produce(service.transitions, [(b"m%d" % n, transition(0, 0, 1, 0)) for n in range(8)])
    service.fork()
    service.settle()
    service.policy("m4", 1)
    assert sorted(service.policies()) == ["m0", "m1", "m2", "m3", "m4"]
    reasons = [headers(message)["reason"] for message in service.read(service.rejections)]
    assert len(reasons) == 3 and all("max_models" in reason for reason in reasons)


def test_state_writes_follow_what_changed(service):
    service.configure({"r": "abc"}, {"m": Q})
    service.produce(service.chunks, [(b"stream-%d" % n, b"ab") for n in range(20_000)])
    service.produce(service.transitions, [(b"m", transition(n, 0, n, n)) for n in range(20_000)])
    service.fork()
    service.policy("m", 20_000)
    service.settle()
    before = [stored(service, topic)[1] for topic in (service.chunks, service.transitions)]
    service.produce(service.chunks, [(b"stream-7", b"c")])
    service.produce(service.transitions, [(b"m", transition(7, 1, 1, 8))])
    service.settle()
    for topic, size in zip((service.chunks, service.transitions), before, strict=True):
        assert 0 < stored(service, topic)[1] - size < size / 100

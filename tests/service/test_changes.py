"""What changes around the service between runs, or under it: topics, rules and settings."""

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import ConfigResource

from tests.service.driver import table, transition

Q = {"algorithm": "q-learning", "actions": 2, "alpha": 1.0}


def ends(service):
    return [(match["stream"], match["rule"], match["end"]) for match in service.matches()]


def refusal(service):
    """Return the last line of a worker that will not run."""
    worker = service.fork()
    assert worker.wait() == 2, worker.log
    assert "Traceback" not in worker.log
    return worker.log.splitlines()[-1]


def test_no_match_spans_input_that_retention_deleted(service):
    service.configure({"r": "abc"})
    service.produce(service.chunks, [(b"s", b"..ab")])
    service.run_worker()
    service.produce(service.chunks, [(b"s", b"lost")] * 37 + [(b"s", b"c abc")])
    for reply in service.admin.delete_records([TopicPartition(service.chunks, 0, 38)]).values():
        reply.result()
    worker = service.run_worker()
    assert ends(service) == [("s", "r", 5)]
    assert any(" 37 " in line and service.chunks in line for line in worker.log.splitlines())


@pytest.mark.parametrize("refilled", [1, 9], ids=["shorter", "longer"])
def test_a_recreated_input_stops_the_worker_until_it_is_reset(service, refilled):
    service.configure({"r": "abc"})
    service.produce(service.chunks, [(b"s", b"ab")] * 5)
    service.run_worker()
    service.delete(service.chunks)
    service.create(service.chunks)
    service.produce(service.chunks, [(b"s", b"c abc")] * refilled)
    assert "fyke reset" in refusal(service)
    assert ends(service) == []
    service.reset("--input", service.chunks, "--to", "start")
    service.run_worker()
    assert ends(service) == [("s", "r", 5 * n + 5) for n in range(refilled)]


def test_added_partitions_are_read_and_each_model_stays_whole(service):
    names = [f"m{number}" for number in range(6)]
    service.configure({"r": "abc"}, {"m*": Q}, partitions=2)
    service.produce(service.transitions, [(n.encode(), transition(0, 0, 1, 0)) for n in names])
    service.fork()
    service.settle()
    for topic in (service.chunks, service.transitions):
        service.add_partitions(topic, 5)
    service.produce(service.chunks, [(b"s", b"ab"), (b"s", b"c")], partition=4)
    service.produce(service.transitions, [(n.encode(), transition(1, 1, 2, 0)) for n in names])
    for partition in range(5):
        moves = [(name.encode(), transition(2, 0, 0, 2)) for name in names]
        service.produce(service.transitions, moves, partition=partition)
    service.settle()
    assert ends(service) == [("s", "r", 3)]
    for name in names:
        rows = table(service.policy(name, 7))
        assert [rows[state][2] for state in range(3)] == [[1, 0], [0, 1], [5, 0]]
        assert rows[1][1][1] == 2 + 0.95 * 1
    places = {(message.key(), message.partition()) for message in service.read(service.published)}
    assert len(places) == len(names)


def test_changed_rules_keep_offsets_and_the_partial_matches_of_those_unchanged(service):
    service.configure({"gone": "bc", "kept": "abc", "changed": "ab+c"})
    service.produce(service.chunks, [(b"s", b"..ab")])
    service.run_worker()
    service.configure({"new": "cd", "changed": "xc|d", "kept": "abc"})
    service.produce(service.chunks, [(b"s", b"cd")])
    service.run_worker()
    assert ends(service) == [("s", "kept", 5), ("s", "new", 6), ("s", "changed", 6)]


def test_settings_that_do_not_fit_a_stored_model_stop_the_worker(service):
    service.configure(models={"m": Q})
    service.produce(service.transitions, [(b"m", transition(0, 1, 5, 0))])
    service.run_worker()
    service.configure(models={"m": Q | {"actions": 3}})
    message = refusal(service)
    assert "actions" in message and "fyke reset" in message and "--forget m" in message

    service.configure(models={"m": Q | {"alpha": 0.5}})  # which gives the old state no new meaning
    service.produce(service.transitions, [(b"m", transition(0, 1, 1, 0, terminated=True))])
    service.fork()
    assert table(service.policy("m", 2))[0] == (1, [0, 3], [0, 2])


@pytest.mark.parametrize("policy", ["delete", "compact,delete"])
def test_a_state_topic_that_would_delete_state_is_refused(service, policy):
    service.configure({"r": "abc"})
    state = service.state_topic(service.chunks)
    service.create(state, config={"cleanup.policy": policy})
    message = refusal(service)
    assert state in message and "cleanup.policy" in message


@pytest.mark.parametrize("count", [1, 5], ids=["fewer", "more"])
def test_a_state_topic_with_another_partition_count_works(service, count):
    service.configure({"r": "abc"}, partitions=3)
    state = service.state_topic(service.chunks)
    service.create(state, partitions=count, config={"cleanup.policy": "compact"})
    for text in (b"ab", b"c"):
        service.produce(service.chunks, [(b"s", text)], partition=2)
        service.run_worker()
    assert ends(service) == [("s", "r", 3)]
    assert 2 in {message.partition() for message in service.read(state)}


def test_the_topics_that_it_creates_are_compacted_where_they_must_be(service):
    service.configure({"r": "abc"}, {"m": Q}, partitions=0)
    service.fork()
    service.until(service.members, "group")
    policies = {
        service.chunks: "delete",
        service.output: "delete",
        service.rejections: "delete",
        service.published: "compact",
        service.state_topic(service.chunks): "compact",
        service.state_topic(service.transitions): "compact",
    }
    replies = service.admin.describe_configs([ConfigResource("topic", name) for name in policies])
    found = {topic.name: reply.result()["cleanup.policy"].value for topic, reply in replies.items()}
    assert found == policies

import os
import random
import re
from contextlib import closing

from confluent_kafka import Consumer, Producer, TopicPartition

from fyke.local.demo.matches import Matches
from fyke.local.demo.remedies import Remedies
from fyke.local.demo.scene import SETTINGS_FILE, Stage
from fyke.local.memory import memory_cluster
from fyke.local.ports import is_free
from fyke.local.tether import Tethered
from fyke.settings import load
from tests.support import FYKE, run_fyke


def run_demo(**variables):
    done = run_fyke("demo", "--seconds", 2, "--seed", 1, env=os.environ | variables)
    output = done.stdout.decode()
    assert done.returncode == 0, output + done.stderr.decode()
    assert output.count("✓") == 3 and "¦" in output
    ports = re.findall(r"127\.0\.0\.1:(\d+)", output)
    assert len(ports) == 2 and all(is_free(int(port)) for port in ports)
    return output


def test_the_demo_runs_on_kafka_whatever_the_environment_sets(local_kafka):
    assert "Apache Kafka 4." in run_demo(FYKE_SCAN__RULES="missing.toml")


def test_without_java_the_demo_runs_in_memory_and_says_so(tmp_path):
    output = run_demo(PATH=str(tmp_path), JAVA_HOME="")
    assert "needs Java 17" in output and "in-memory" in output


def test_traffic_alone_flows_until_it_is_stopped():
    waiting = {"fyke.chunks", "service-log", "fyke.transitions"}
    with (
        memory_cluster() as bootstrap,
        closing(Consumer({"bootstrap.servers": bootstrap, "group.id": "test"})) as consumer,
    ):
        for topic in [*waiting, "fyke.policies"]:
            Producer({"bootstrap.servers": bootstrap}).list_topics(topic, 60)  # This makes it.
        consumer.assign([TopicPartition(topic, n, 0) for topic in waiting for n in range(4)])
        traffic = Tethered([*FYKE, "demo", "--traffic", bootstrap])
        while waiting and traffic.poll() is None:
            waiting -= {each.topic() for each in consumer.consume(1000, 0.5) if not each.error()}
        traffic.end(grace=60)
    assert (waiting, traffic.returncode) == (set(), 0)


def stage():
    return Stage("", None, load(SETTINGS_FILE), random.Random(1))


def test_a_missing_repeated_or_wrong_match_fails_the_scene():
    def verdict(change):
        scene = Matches(stage(), seconds=1)
        for stream, rule, end in change(list(scene.expected)):
            scene.see({"topic": "fyke.chunks", "stream": stream, "rule": rule, "end": end})
        return scene.verdict().right

    assert verdict(lambda ends: ends)
    assert not verdict(lambda ends: ends[1:])
    assert not verdict(lambda ends: [*ends, ends[0]])
    assert not verdict(lambda ends: [*ends[1:], (*ends[0][:2], ends[0][2] + 1)])


def test_a_wrong_action_or_count_fails_the_scene():
    scene = Remedies(stage())
    states = ["deadlock", "queue full", "out of memory", "database timeout"]
    right = {"model": "remedies", "states": states, "best": [0, 1, 2, 3], "updates": scene.updates}
    for change in {}, {"best": [3, 1, 2, 3]}, {"updates": scene.updates + 1}:
        scene.see(right | change)
        assert scene.verdict().right == (not change)

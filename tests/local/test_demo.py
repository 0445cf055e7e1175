import os
import random
import re
from types import SimpleNamespace

from fyke.local.demo.matches import Matches
from fyke.local.demo.remedies import Remedies
from fyke.local.demo.scene import SETTINGS_FILE, Stage
from fyke.local.ports import is_free
from fyke.settings import load
from tests.support import run_fyke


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


def stage():
    producer = SimpleNamespace(produce=lambda *_: None)
    return Stage("", producer, load(SETTINGS_FILE), random.Random(1))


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

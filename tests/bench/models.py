"""Learning in the service beyond its plain load, and the agents, on one broker and one worker.

Each load is a backlog on four partitions, timed from the worker's first commit to the policy that
has learned its last transition, so publishing counts. Unless its name says otherwise it is
Q-learning's, for eight models of 1,000 states (four with ids). A step is a state with its action,
or a reward that names that decision; 1,000 episodes run at once on each partition. The restore runs
from the start of a new process to its first policy. An agent's calls are timed in a loop with a
policy of 1,000 states, while its thread sends. A change's delay runs from `observe` to the version
that holds it.
"""

import contextlib
import json
import statistics
import tempfile
import time
from functools import partial

import msgpack
import numpy as np
from confluent_kafka import KafkaException, TopicPartition

import fyke
from fyke.agent.records import Stamp, decode
from fyke.core.records import from_pairs
from fyke.local.broker import Cluster
from fyke.processors.learn.homes import home
from tests.bench import backlog
from tests.bench.harness import Bench
from tests.service.driver import DEADLINE, Service

PARTITIONS, ROUND = 4, 100_000
Q = {"algorithm": "q-learning", "actions": 6}
RMAX = {"algorithm": "rmax", "actions": 6, "reward_range": [-1, 1]}


def names_at_home(partition, count):
    names = (b"model-%d" % number for number in range(50 * count + 100))
    return [name for name in names if home(name, PARTITIONS) == partition][:count]


def transitions(partition, models=8, states=1000, ids=False, pack=msgpack.packb):
    names, rng = names_at_home(partition, models // PARTITIONS), np.random.default_rng(partition)
    draws = rng.integers(0, [len(names), 1, 6, 100, 4, 50], (ROUND + 1000, 6))
    draws[:, 1] = rng.permutation(len(draws)) % states
    for number, (model, state, action, reward, move, end) in enumerate(draws.tolist()):
        fields = {"state": state, "action": action, "reward": reward / 50 - 1}
        fields |= {"next_state": (state + action * move) % states, "terminated": end == 0}
        # A round is longer than the window of ids, so none counts as a repeat.
        yield names[model], pack(fields | {"id": 2**60 + number} if ids else fields)


def steps(partition):
    names, rng = names_at_home(partition, 2), np.random.default_rng(partition)
    for turn in range(ROUND // 2000):
        draws = rng.integers(0, [1000, 6, 100], (1000, 3)).tolist()
        for episode, (state, action, _) in enumerate(draws):
            step = {"episode": episode, "state": state, "action": action, "id": turn}
            yield names[episode % 2], msgpack.packb(step)
        for episode, (_, _, reward) in enumerate(draws):
            step = {"episode": episode, "id": turn, "reward": reward / 50 - 1}
            yield names[episode % 2], msgpack.packb(step | {"terminated": turn % 10 == 9})


def as_json(fields):
    return json.dumps(fields).encode()


LOADS = {
    "many": ("1,000 models of 50 states", 8, Q, {}, partial(transitions, models=1000, states=50)),
    "large": ("models of 100,000 states", 5, Q, {}, partial(transitions, models=4, states=ROUND)),
    "ids": ("transitions with ids", 6, Q, {}, partial(transitions, models=4, ids=True)),
    "rmax": ("R-max", 8, RMAX, {}, transitions),
    "json": ("JSON", 4, Q, {"input_format": "json"}, partial(transitions, pack=as_json)),
    "steps": ("steps", 4, Q, {}, steps),
}
"""Each load's name, millions of records, options, keys of [learn], and a round of its records."""


def wait_for_updates(service, total, starts=None):
    """Return the time, in seconds, of the head record that brought the updates to `total`."""
    updates, newest = {}, 0
    with contextlib.closing(service.consumer()) as consumer:
        places = [(service.published, number) for number in range(PARTITIONS)]
        consumer.assign([TopicPartition(*at, (starts or {}).get(at, -2)) for at in places])
        learned = 0
        while learned < total:
            message = consumer.poll(DEADLINE)
            if b"#" not in message.key():
                count = decode(message.value(), Stamp).updates
                learned += count - updates.get(message.key(), 0)
                updates[message.key()], newest = count, max(newest, message.timestamp()[1] / 1000)
    assert learned == total and not service.read(service.rejections)
    return newest


def drain(bench, service, key):
    name, millions, options, learn, make = LOADS[key]
    topic = service.topic("steps") if key == "steps" else service.transitions
    learn = learn | {"steps": topic} if key == "steps" else learn
    service.create(service.published, partitions=PARTITIONS, config={"cleanup.policy": "compact"})
    service.configure(models={"*": options}, partitions=PARTITIONS, learn=learn)
    shares = [from_pairs(list(make(partition))) for partition in range(PARTITIONS)]
    broker = backlog.Broker(service.bootstrap)
    total = broker.fill(topic, shares, millions * 10**6 // (1 + bench.args.quick), 1_000_000)
    for partition in range(PARTITIONS):
        for _ in broker.committed(topic, partition):  # a topic's first read is slow for anyone
            pass
    worker, samples = service.start(), []
    while not samples or samples[-1][1] < total:
        time.sleep(0.02)
        assert worker.process.poll() is None, worker.log
        with contextlib.suppress(KafkaException):
            if done := sum(max(offset, 0) for offset in service.committed().values()):
                samples.append((time.time(), done))
    finish = wait_for_updates(service, total // 2 if key == "steps" else total)
    bench.row(name, "Kafka", (total - samples[0][1]) / (finish - samples[0][0]) / 1e6, "million/s")
    bench.row(f"{name}: peak memory", "Kafka", worker.memory("VmHWM") / 1e6, "MB")
    worker.stop()
    if key == "large":
        ends, began = service.ends(service.published), time.time()
        service.start()
        seconds = wait_for_updates(service, total, ends) - began
        bench.row("start, restore and republish four such models", "Kafka", seconds, "s")
    service.delete(topic)


def delay(agent, state):
    updates, began = agent.updates, time.perf_counter()
    agent.observe(agent.act(state), 1, state)
    assert agent.wait_for_policy(updates + 1, DEADLINE)
    return 1000 * (time.perf_counter() - began)


def median_delay(agent):
    delays = []
    for state in range(9):
        time.sleep(0.25)
        delays.append(delay(agent, state))
    return statistics.median(delays)


def agents(bench, service):
    service.configure(models={"*": Q}, partitions=1)
    service.start()
    count = 100_000
    with fyke.Agent.from_settings(service.config, "small", timeout=DEADLINE) as agent:
        for state in range(1000):
            agent.observe(agent.act(state), 1, state)
        assert agent.wait_for_policy(1000, DEADLINE)
        began = time.perf_counter()
        choices = [agent.act(step % 1000) for step in range(count)]
        acted = time.perf_counter()
        for choice in choices:
            agent.observe(choice, 0.5, choice.state)
        observed = time.perf_counter()
        assert agent.wait_for_policy(1000 + count, DEADLINE)
        bench.row("Agent.act", "library", (acted - began) / count * 1e6, "µs")
        bench.row("Agent.observe", "library", (observed - acted) / count * 1e6, "µs")
        bench.row("a change reaches an agent, median", "Kafka", median_delay(agent), "ms")
    states = 250_000 if bench.args.quick else 1_000_000
    fields = ({"state": s, "action": 1, "reward": 1, "terminated": True} for s in range(states))
    share = from_pairs([(b"large", msgpack.packb(one)) for one in fields])
    backlog.Broker(service.bootstrap).fill(service.transitions, [share], states, 1_000_000)
    with fyke.Agent.from_settings(service.config, "large", timeout=DEADLINE) as agent:
        assert agent.wait_for_policy(states, DEADLINE)
    began = time.perf_counter()
    with fyke.Agent.from_settings(service.config, "large", timeout=DEADLINE) as agent:
        seconds = time.perf_counter() - began
        assert len(agent.policy) == states
        bench.row(f"a new agent loads {states:,} states", "Kafka", seconds, "s")
        bench.row("a change to them reaches it, median", "Kafka", median_delay(agent), "ms")


def main():
    bench = Bench(__doc__)
    bench.parser.add_argument("loads", nargs="*", help=f"some of {', '.join(LOADS)}, agents")
    keys = bench.parse().loads or [*LOADS, "agents"]
    with Cluster(full_speed=True) as cluster:
        for key in keys:
            with (
                tempfile.TemporaryDirectory() as folder,
                Service(cluster.bootstrap, folder) as service,
            ):
                if key == "agents":
                    agents(bench, service)
                else:
                    drain(bench, service, key)


if __name__ == "__main__":
    main()

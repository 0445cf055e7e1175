"""Two workers on default settings each hold 100,000 open streams and an R-max model of 100,000
states. One is killed with SIGKILL. The time runs from the kill until a `read_committed` reader has,
for every partition, a match that began before it and a policy with one more update. Most of that
is `kafka.session_timeout_ms`. The same is then timed for SIGTERM.
"""

import contextlib
import functools
import time

import msgpack
from confluent_kafka import TopicPartition

from fyke.local.broker import Cluster
from fyke.local.tether import scratch_folder
from fyke.processors.learn.homes import home
from tests.bench import corpus
from tests.bench.harness import Bench
from tests.service.driver import DEADLINE, Service, Worker, transition

MODEL = {"algorithm": "rmax", "actions": 4, "reward_range": [0, 1], "m": 1}
NAMES = sorted({home(b"m%d" % n, 2): b"m%d" % n for n in range(10)}.items())
"""Each partition, and a model that lives there."""


def _fill(service, count):
    lines = corpus.log(1 << 20, 1).splitlines()
    for partition, name in NAMES:
        chunks = ((b"stream-%d" % n, lines[n % len(lines)] + b" taken ") for n in range(count))
        service.produce(service.chunks, chunks, partition=partition)
        moves = (transition(n, n % 4, n % 7 / 7, (n * 7919 + 1) % count) for n in range(count))
        service.produce(service.transitions, ((name, move) for move in moves))


def _hand_over(service, end, number, count):
    """Return the seconds from a call of `end` to the results of the `number`th probe."""
    with contextlib.closing(service.consumer()) as reader:
        places = service.ends(service.output, service.published).items()
        reader.assign([TopicPartition(*at, offset) for at, offset in places])
        began = time.perf_counter()
        end()
        for partition, name in NAMES:
            service.produce(service.chunks, [(b"stream-%d" % number, b"over")], partition=partition)
            service.produce(service.transitions, [(name, transition(number, 1, 1, 0))])
        seen = set()
        while len(seen) < 2 * len(NAMES):
            message = reader.poll(DEADLINE)
            if message.value() and b"#" not in message.key():
                value = msgpack.unpackb(message.value())
                if value.get("rule") == "probe" or value.get("updates") == count + number:
                    seen.add((message.topic(), message.partition()))
        return time.perf_counter() - began


def main():
    bench = Bench(__doc__)
    count = 5000 if bench.parse().quick else 100_000
    rules = corpus.rule_sets()["alerts"] | {"probe": "taken over"}
    with (
        Cluster() as cluster,
        scratch_folder("fyke-bench-") as folder,
        Service(cluster.bootstrap, folder) as service,
    ):
        inputs = [{"topic": service.chunks, "framing": "chunks"}]
        service.configure(rules, {"m*": MODEL}, partitions=2, scan={"inputs": inputs})
        _fill(service, count)
        service.start()
        for number, (name, end) in enumerate([("SIGKILL", Worker.kill), ("SIGTERM", Worker.stop)]):
            doomed = service.start()
            held = service.until(lambda: len(members := service.members()) == 2 and members)
            assert all({topic for topic, _ in each} == set(service.inputs()) for each in held), held
            _hand_over(service, lambda: None, 2 * number + 1, count)  # until both have restored
            seconds = _hand_over(service, functools.partial(end, doomed), 2 * number + 2, count)
            feature = f"takeover after {name}, {count:,} streams and states"
            bench.row(feature, "Kafka", seconds, "s", lower_is_better=True)


if __name__ == "__main__":
    main()

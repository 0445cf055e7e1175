"""One worker on default settings against Kafka Streams, on the same broker and topics.

Both run exactly once, and share the machine with the broker, which a discarded run has warmed. The
peer uses the Processor API on byte arrays, the system's Hyperscan through Java's foreign-function
API, a cached in-memory store, the parallel collector, and large polls and batches; the better of
one and two threads counts. Each load is a backlog on four partitions in batches of 1 MB, unless its
name says otherwise. The rate is taken from the group's offsets over the last three quarters of the
backlog, which leaves out start-up and the JIT's warm-up; a forwarded load ends with its last
policy. Transitions are Q-learning's, for eight models of 1,000 states. Matches and final values
must agree, or the benchmark fails. Delay runs from a line's timestamp to a `read_committed` reader
of its match.
"""

import contextlib
import json
import os
import statistics
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import msgpack
import numpy as np
from confluent_kafka import KafkaException, TopicPartition

from fyke.local.broker import Cluster
from tests.bench import backlog, corpus, peers
from tests.bench.harness import Bench
from tests.service.driver import Service

STREAMS = "Kafka Streams"
MODEL = {"algorithm": "q-learning", "actions": 6}
EVERY_LINE = {"every-line": r"\A."}


@dataclass
class Load:
    name: str
    job: str
    records: int
    partitions: int = 4
    batch_bytes: int = 1_000_000
    codec: str | None = None
    rules: dict | None = None
    name_state: object = int


LOADS = {
    "lines": Load("lines", "records", 24_000_000),
    "chunks": Load("8 KiB chunks of 1,000 streams", "chunks", 600_000),
    "transitions": Load("transitions", "learn", 24_000_000),
    "small": Load("lines in 16 KiB batches", "records", 14_000_000, batch_bytes=16_384),
    **{name: Load(f"lines, {name}", "records", 14_000_000, codec=name) for name in backlog.CODECS},
    "strings": Load("transitions, string states", "learn", 12_000_000, name_state="room-{}".format),
    "forwarded": Load("transitions, forwarded", "forward", 12_000_000),
    "partitions": Load("lines, 64 partitions", "records", 14_000_000, partitions=64),
    "dense": Load("lines, a rule that hits each", "records", 8_000_000, rules=EVERY_LINE),
}
MAIN_LOADS = ["lines", "chunks", "transitions"]


class Contender(Service):
    """fyke or a peer, with a group and an output of its own, at work on one topic."""

    def __init__(self, bootstrap, folder, load, topic, rules):
        super().__init__(bootstrap, folder)
        self.load, self.input, self.rules = load, topic, load.rules or rules
        self.scans = load.job in ("records", "chunks")
        self.sink = self.output if self.scans else self.published
        config = {} if self.scans else {"cleanup.policy": "compact"}
        self.create(self.sink, partitions=load.partitions, config=config)
        # With read_committed it would wait for each open transaction of the peer's.
        self.watcher = self.consumer(
            **{"group.id": self.group, "isolation.level": "read_uncommitted"}
        )

    def __exit__(self, *error):
        self.watcher.close()
        super().__exit__(*error)

    def begin(self, peer=None, threads=1):
        if peer is None:
            if self.scans:
                inputs = [{"topic": self.input, "framing": self.load.job}]
                self.configure(rules=self.rules, scan={"inputs": inputs})
            else:
                self.configure(models={"*": MODEL}, learn={"input": self.input})
            return self.start()
        rules = self.folder / "rules.tsv"
        rules.write_text("".join(f"{name}\t{pattern}\n" for name, pattern in self.rules.items()))
        arguments = [self.load.job, self.bootstrap, self.group, self.input, self.sink, str(threads)]
        return self.launch([*peer, *arguments, rules], cwd=self.folder)

    def offsets(self):
        asked = [TopicPartition(self.input, p) for p in range(self.load.partitions)]
        return [max(place.offset, 0) for place in self.watcher.committed(asked, 10)]

    def drain(self, total, seconds=300):
        """Return the records a second, until the backlog or the time runs out."""
        samples, deadline = [(time.time(), 0)], time.time() + seconds
        while samples[-1][1] < total and time.time() < deadline:
            time.sleep(0.025)
            stalled = time.time() - samples[-1][0] > 60
            assert self.workers[-1].process.poll() is None and not stalled, self.workers[-1].log
            with contextlib.suppress(KafkaException):
                if (done := sum(self.offsets())) > samples[-1][1]:
                    samples.append((time.time(), done))
        # Offsets lag the work at every sample but the last, so that one is left out.
        window = [sample for sample in samples[:-1] if sample[1] >= samples[-1][1] / 4]
        assert len(window) > 1, "the backlog is too short to be timed"
        (start, first), (finish, last) = window[0], window[-1]
        if self.load.job == "forward":
            (start, first), (finish, last) = samples[1], (self.last_policy_time(total), total)
        return (last - first) / (finish - start)

    def last_policy_time(self, total):
        updates, newest = {}, 0
        with contextlib.closing(self.consumer()) as consumer:
            consumer.assign([TopicPartition(self.sink, p, -2) for p in range(self.load.partitions)])
            while sum(updates.values()) < total:
                message = consumer.poll(120)
                if b"#" not in message.key():
                    updates[message.key()] = msgpack.unpackb(message.value())["updates"]
                    newest = max(newest, message.timestamp()[1] / 1000)
        return newest

    def result(self, total, limits=None):
        """Return a digest of the matches, or every learned value in a fixed order."""
        if not self.scans:
            self.last_policy_time(total)
            last = {m.key().decode(): m.value() for m in self.read(self.sink)}
            rows = {}
            for key, value in last.items():
                policy = msgpack.unpackb(value)
                for state, q in zip(policy["states"], policy["q"], strict=True):
                    rows[key.partition("#")[0], str(state)] = q
            return np.array([rows[key] for key in sorted(rows)])
        broker, whole = backlog.Broker(self.bootstrap), self.load.job == "records"
        limits = np.array(limits or [total] * self.load.partitions)
        parts = (r for p in range(self.load.partitions) for r in broker.committed(self.sink, p))
        counts, sums = zip(*(backlog.digest(part, whole, limits) for part in parts), strict=True)
        assert sum(counts), "there are no matches to compare"
        return sum(counts), sum(sums) % 2**60


class Arena:
    def __init__(self, bench, bootstrap, folder, text, rules):
        self.bench, self.bootstrap, self.folder = bench, bootstrap, folder
        self.text, self.rules = text, rules
        self.admin = Service(bootstrap, folder)
        self.streams = None if bench.args.no_peers else peers.kafka_streams()

    def contender(self, load, topic):
        return Contender(self.bootstrap, tempfile.mkdtemp(dir=self.folder), load, topic, self.rules)

    def fill(self, load, topic):
        self.admin.create(topic, partitions=load.partitions)
        if load.job in ("learn", "forward"):
            away = load.job == "forward"
            shares = backlog.transitions(load.partitions, 50_000, load.name_state, away)
        else:
            cut = backlog.lines if load.job == "records" else backlog.chunks
            shares = cut(self.text, load.partitions)
        count = load.records // (2 if self.bench.args.quick else 1)
        broker = backlog.Broker(self.bootstrap)
        total = broker.fill(topic, shares, count, load.batch_bytes, load.codec)
        os.sync()
        for partition in range(load.partitions if load.codec is None else 0):
            for _ in broker.committed(topic, partition):  # a topic's first read is slow for anyone
                pass
        return total

    def race(self, key):
        """Report a load's rows, and return fyke's ratio to the peer."""
        load, topic = LOADS[key], self.admin.topic(key)
        total = self.fill(load, topic)
        scale, unit = (8192e-6, "MB/s") if load.job == "chunks" else (1e-6, "million/s")
        with self.contender(load, topic) as ours:
            worker = ours.begin()
            rate = ours.drain(total) * scale
            expected, memory = ours.result(total), worker.memory("VmHWM") / 1e6
        best = (None, None)
        for threads in (1, 2) if self.streams else ():
            with self.contender(load, topic) as theirs:
                peer = theirs.begin(self.streams, threads)
                outcome = theirs.drain(total) * scale, peer.memory("VmHWM") / 1e6
                best = max(best, outcome) if best[0] else outcome
                found = theirs.result(total)
            same = found == expected if ours.scans else np.allclose(found, expected, 1e-9, 1e-9)
            assert same, f"{load.name}: the outputs differ"
        main = key in MAIN_LOADS
        row = self.bench.row(load.name, "Kafka", rate, unit, STREAMS, best[0], headline=main)
        if main or self.bench.args.no_peers:
            name = f"{load.name}: peak memory"
            self.bench.row(name, "Kafka", memory, "MB", STREAMS, best[1], lower_is_better=True)
        if key == "lines" and self.streams and not self.bench.args.quick:
            with self.contender(load, topic) as theirs:
                theirs.begin(peers.quix_streams())
                slow, limits = theirs.drain(total, seconds=12) * scale, theirs.offsets()
            assert theirs.result(total, limits) == ours.result(total, limits), "Quix differs"
            self.bench.row(load.name, "Kafka", rate, unit, "Quix Streams", slow)
        self.clear()
        return row.ratio

    def clear(self):
        for name in self.admin.admin.list_topics().topics:
            if not name.startswith("__"):
                self.admin.delete(name)

    def warm_up(self):
        """Let the broker's JIT settle, or whoever goes first would share the cores with it."""
        self.delays(None)
        self.clear()

    def delays(self, peer, threads=1, rate=20_000, seconds=12):
        """Return the median and the 99th percentile in ms, and the share of a core when idle."""
        load = LOADS["lines"]
        topic, lines = self.admin.topic(f"live-{time.time_ns()}"), self.text[: 1 << 22].splitlines()
        self.admin.create(topic, partitions=load.partitions)
        with self.contender(load, topic) as contender:
            worker = contender.begin(peer, threads)
            contender.produce(topic, [(None, line) for line in lines * 10])
            contender.until(lambda: sum(contender.offsets()) == 10 * len(lines))
            consumer, seen = contender.consumer(**{"fetch.wait.max.ms": 100}), []
            consumer.assign([TopicPartition(contender.sink, p, -1) for p in range(load.partitions)])
            producer, start = contender.producer(), time.time()

            def send():
                sent = 0
                while (elapsed := time.time() - start) < seconds:
                    for number in range(sent, sent := int(elapsed * rate)):
                        producer.produce(topic, lines[number % len(lines)])
                    producer.poll(0)
                    time.sleep(0.002)

            sender = threading.Thread(target=send)
            sender.start()
            while time.time() < start + seconds + 0.5:
                if (message := consumer.poll(0.1)) and time.time() > start + seconds / 3:
                    seen.append(time.time() * 1000 - msgpack.unpackb(message.value())["timestamp"])
            sender.join()
            consumer.close()
            before = cpu_seconds(worker.process.pid)
            time.sleep(4)
            return *np.percentile(seen, [50, 99]), 25 * (cpu_seconds(worker.process.pid) - before)

    def light_load(self):
        ours, theirs = self.delays(None), [None] * 3
        if self.streams:
            theirs = np.min([self.delays(self.streams, threads) for threads in (1, 2)], axis=0)
        names = [f"delay at 20,000 lines/s, {which}" for which in ("median", "99th percentile")]
        units = ["ms", "ms", "% of a core"]
        for row in zip([*names, "idle worker"], ours, units, theirs, strict=True):
            self.bench.row(row[0], "Kafka", *row[1:3], STREAMS, row[3], lower_is_better=True)


def cpu_seconds(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9


def main():
    bench = Bench(__doc__)
    choices = [*LOADS, "delay"]
    bench.parser.add_argument("loads", nargs="*", help=f"some of {', '.join(choices)}")
    bench.parser.add_argument("--log", type=Path, help="a log to use, of 32 MB or more")
    bench.parser.add_argument("--rules", type=Path, help="JSON Lines of id and pattern")
    bench.parser.add_argument("--no-peers", action="store_true", help="time fyke alone")
    args = bench.parse()
    text = args.log.read_bytes()[: 32 << 20] if args.log else corpus.log(32 << 20, seed=2)
    if args.rules:
        rules = {
            r["id"]: r["pattern"] for r in map(json.loads, args.rules.read_text().splitlines())
        }
    else:
        rules = corpus.rule_sets()["alerts"]
    with tempfile.TemporaryDirectory() as folder, Cluster(full_speed=True) as cluster:
        arena, ratios = Arena(bench, cluster.bootstrap, folder, text, rules), {}
        arena.warm_up()
        for key in args.loads or choices:
            ratios[key] = arena.light_load() if key == "delay" else arena.race(key)
    if all(map(ratios.get, MAIN_LOADS)):
        mean = statistics.geometric_mean(map(ratios.get, MAIN_LOADS))
        bench.row("geometric mean of the three main loads", "Kafka", mean, f"× {STREAMS}")


if __name__ == "__main__":
    main()

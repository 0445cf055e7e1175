"""Load runs while faults strike on a seeded schedule, and then the output is judged.

    python -m tests.faults.harness --faults 200 --seed 1

Each fault is a method of `Harness`. It waits until it has really struck, and the next one comes
only after every partition has made progress again. The seed fixes the traffic and the order and
place of the faults; their timing is the machine's.
"""

import argparse
import math
import random
import shutil
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

from fyke.local.broker import Cluster
from tests.faults import tripwire as wire
from tests.faults.load import MODELS, PARTITIONS, RULES, Load
from tests.faults.tripwire import Trap
from tests.faults.verdict import judge
from tests.service.driver import Service

TIMEOUTS = {"session_timeout_ms": 2000, "request_timeout_ms": 2000, "transaction_timeout_ms": 8000}
OUTAGE_SECONDS = 12
"""Longer than each of those, and than the time for which a worker retries a request."""

EAGER_COMPACTION = {
    "cleanup.policy": "compact",
    "segment.ms": 1000,
    "min.cleanable.dirty.ratio": 0.01,
    "delete.retention.ms": 20_000,
}

_STATE = ".state."
COMMIT_STEPS = [
    (wire.ADD_PARTITIONS, ""),
    (wire.PRODUCE, "matches"),
    (wire.PRODUCE, _STATE),
    (wire.PRODUCE, ""),
    (wire.END_TRANSACTION, ""),
    (wire.OFFSET_COMMIT, ""),
]
RESTORE_STEPS = [
    (wire.SYNC_GROUP, ""),
    (wire.INIT_PRODUCER, ""),
    (wire.PRODUCE, _STATE),
    (wire.END_TRANSACTION, ""),
    (wire.LIST_OFFSETS, _STATE),
    (wire.FETCH, _STATE),
]

WORKER_FAULTS = {
    "kill_in_commit": 36,
    "kill_in_restore": 12,
    "freeze": 14,
    "freeze_before_commit": 3,
    "freeze_in_restore": 5,
    "lose_a_message": 22,
    "join_in_restore": 3,
    "scale": 2,
}
BROKER_FAULTS = {
    "lose_partition_leader": 2,
    "lose_group_coordinator": 2,
    "lose_transaction_coordinator": 2,
    "freeze_broker": 2,
    "outage": 1,
}
"""Each fault, and its share of a long run."""


def schedule(count, seed, faults):
    """Return `count` faults in a seeded order: each kind once, and the rest by their shares."""
    rng = random.Random(seed)
    names = [*faults, *rng.choices(list(faults), list(faults.values()), k=count)][:count]
    rng.shuffle(names)
    return names


def _java_hash(text):
    value = 0
    for character in text:
        value = (31 * value + ord(character)) & 0xFFFFFFFF
    return abs(value - (value >> 31 << 32))


class Harness:
    """Workers under load. `cluster` is needed only for faults of brokers."""

    def __init__(self, service, seed, cluster=None, sabotage=None):
        self._service = service
        self._seed = seed
        self._rng = random.Random(seed)
        self._cluster = cluster
        self._sabotage = sabotage
        self._running = []
        self._traps = {}

    def run(self, faults, report=lambda line: None):
        """Strike with the named faults, and return what `judge` does."""
        self._prepare()
        with Load(self._service, self._seed):
            self._start()
            self._start()
            self._recover()
            for number, name in enumerate(faults, 1):
                began = time.monotonic()
                if name in BROKER_FAULTS:
                    self._await_replicas()
                detail = getattr(self, name)()
                self._recover()
                report(f"{number:4} {name:28} {time.monotonic() - began:5.1f} s  {detail or ''}")
            if self._cluster:
                self._await_replicas()
        self._scale_to(1)
        return judge(self._service)

    def _prepare(self):
        service = self._service
        gapped = service.topic("gapped")
        inputs = [(service.chunks, "chunks"), (service.lines, "records"), (gapped, "records")]
        service.create(gapped, config=EAGER_COMPACTION)
        service.configure(
            RULES,
            MODELS,
            PARTITIONS,
            kafka=TIMEOUTS,
            scan={"inputs": [{"topic": topic, "framing": framing} for topic, framing in inputs]},
            learn={"publish_interval": "500ms", "steps": service.topic("steps"), "window": "1h"},
        )
        states = map(service.state_topic, (service.chunks, service.transitions))
        service.create(*states, partitions=PARTITIONS, config=EAGER_COMPACTION)
        # Old timestamps make the second write start a segment, so that the first is cleaned.
        pairs = [(b"%d" % self._rng.randrange(50), b"ERROR %d;" % n) for n in range(100)]
        service.produce(gapped, pairs, timestamp=int(time.time() * 1000) - 60_000)
        service.produce(gapped, [(b"last", b"ok")])
        service.until(lambda: len(service.read(gapped)) <= 51, "compaction of the input")

    def _start(self, trap=None):
        path = self._service.folder / f"trap-{len(self._traps)}"
        if trap:
            trap._replace(joined=True).arm(path)
        worker = self._service.fork(prepare=wire.lay(path, self._sabotage))
        self._traps[worker] = path
        self._running.append(worker)
        return worker

    def _trap(self, action, steps, skips=1):
        request, topic = self._rng.choice(steps)
        return Trap(action, request, topic, self._rng.random() < 0.5, self._rng.randrange(skips))

    def _sprung(self, worker):
        self._service.until(lambda: not self._traps[worker].exists(), "strike of the trap")

    def _strike(self, trap):
        """Spring a trap in one of the workers, and return that worker."""
        worker = self._rng.choice(self._running)
        worker.expected_to_run = trap.action != "kill"
        trap.arm(self._traps[worker])
        self._sprung(worker)
        return worker

    def _bury(self, worker):
        assert worker.wait() == -9, worker.log[-4000:]
        self._running.remove(worker)

    def _recover(self, members=None):
        """Wait for a settled group, and for it to commit all the input that there then is."""
        service, members = self._service, members or len(self._running)
        service.until(lambda: len(service.members()) == members, f"group of {members}")
        service.settle(service.until(lambda: service.ends(*service.inputs())))

    def _scale_to(self, count):
        while len(self._running) < count:
            self._start()
        while len(self._running) > count:
            self._running.pop(self._rng.randrange(len(self._running))).stop()

    def kill_in_commit(self):
        trap = self._trap("kill", COMMIT_STEPS, skips=4)
        self._bury(self._strike(trap))
        self._start()
        return trap

    def kill_in_restore(self):
        trap = self._trap("kill", RESTORE_STEPS)
        worker = self._start(trap._replace(skip=self._rng.randrange(2) * (trap.topic == _STATE)))
        worker.expected_to_run = False
        self._sprung(worker)
        self._bury(worker)
        return trap

    def freeze(self, trap=None):
        """Stop a worker until another has taken its partitions and committed, then wake it."""
        trap = trap or self._trap("freeze", COMMIT_STEPS, skips=4)
        worker = self._strike(trap)
        self._recover(members=len(self._running) - 1)
        worker.wake()
        return trap

    def freeze_before_commit(self):
        """The worst moment for it: the output is ready, and no transaction is open to abort."""
        return self.freeze(Trap("freeze", wire.ADD_PARTITIONS, "matches"))

    def freeze_in_restore(self):
        """Once woken, this worker takes new epochs for partitions that are no longer its own."""
        trap = self._trap("freeze", RESTORE_STEPS)
        worker = self._start(trap)
        self._sprung(worker)
        self._recover(members=len(self._running) - 1)
        worker.wake()
        self._recover()
        self._scale_to(2)
        return trap

    def lose_a_message(self):
        trap = self._trap("lose", COMMIT_STEPS, skips=4)
        self._strike(trap)
        return trap

    def join_in_restore(self):
        self._scale_to(1)
        restoring = self._start(Trap("stall", wire.FETCH, _STATE, self._rng.random() < 0.5))
        self._sprung(restoring)
        self._start()
        self._service.until(lambda: len(self._service.members()) == 3, "join during a restore")
        wire.held(self._traps[restoring]).unlink()
        self._recover()
        self._scale_to(2)

    def scale(self):
        for count in (1, 3, 1):
            self._scale_to(count)
            self._recover()
        self._scale_to(2)

    def rolling_restart(self):
        """Replace each of three workers in turn, as a deployment does."""
        self._scale_to(3)
        for worker in list(self._running):
            self._recover()
            self._running.remove(worker)
            worker.stop()
            self._start()

    def _leader(self, topic, choose):
        def known():
            partitions = self._service.admin.list_topics(topic, 5).topics[topic].partitions
            return partitions and max(partitions[choose(len(partitions))].leader, 0)

        return self._service.until(known, f"leader of {topic}")

    def _lose_broker(self, number):
        node = self._cluster.node(number)
        node.kill()
        self._recover()
        node.start(wait=False)  # Workers' faults go on while it catches up.
        return f"node {number}"

    def _await_replicas(self):
        self._cluster.start()

        def whole():
            topics = self._service.admin.list_topics(timeout=5).topics.values()
            return all(
                len(p.isrs) == len(p.replicas)
                for topic in topics
                for p in topic.partitions.values()
            )

        self._service.until(whole, "return of every replica")

    def _any_topic(self):
        service = self._service
        states = map(service.state_topic, (service.chunks, service.transitions))
        return self._rng.choice([service.chunks, service.output, service.published, *states])

    def lose_partition_leader(self):
        return self._lose_broker(self._leader(self._any_topic(), self._rng.randrange))

    def _lose_coordinator(self, topic, key):
        """A key's coordinator is the leader of the partition that Java's hash of it picks."""
        return self._lose_broker(self._leader(topic, lambda count: _java_hash(key) % count))

    def lose_group_coordinator(self):
        return self._lose_coordinator("__consumer_offsets", self._service.group)

    def lose_transaction_coordinator(self):
        key = f"{self._service.group}.{self._service.chunks}.{self._rng.randrange(PARTITIONS)}"
        return self._lose_coordinator("__transaction_state", key)

    def freeze_broker(self):
        """Once woken, this broker believes for a moment that it still leads its partitions."""
        node = self._cluster.node(self._leader(self._any_topic(), self._rng.randrange))
        node.process.send_signal(signal.SIGSTOP)
        try:
            self._recover()
        finally:
            node.process.send_signal(signal.SIGCONT)
        return f"node {node.id}"

    def outage(self):
        """Lose every broker for longer than every timeout, and start a worker meanwhile."""
        self._cluster.kill()
        self._start()
        time.sleep(OUTAGE_SECONDS)
        self._cluster.start()
        self._recover()
        self._scale_to(2)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--brokers", type=int, choices=[1, 3], default=3)
    parser.add_argument("--only", nargs="+", choices=[*WORKER_FAULTS, *BROKER_FAULTS])
    parser.add_argument("--sabotage", choices=["fencing", "state"])
    parser.add_argument("--minutes", type=float, default=math.inf, help="judge early after this")
    args = parser.parse_args()
    kinds = WORKER_FAULTS | (BROKER_FAULTS if args.brokers == 3 else {})
    kinds = {name: share for name, share in kinds.items() if name in (args.only or kinds)}
    struck, end = Counter(), time.monotonic() + 60 * args.minutes

    def faults():
        for name in schedule(args.faults, args.seed, kinds):
            if time.monotonic() < end:
                struck[name] += 1
                yield name

    folder = Path(tempfile.mkdtemp(prefix="fyke-faults-"))
    print(f"if the run fails, the workers' logs and the brokers' data stay in {folder}", flush=True)
    brokers = Cluster(args.brokers, folder=folder / "kafka")
    with brokers as cluster, Service(cluster.bootstrap, folder) as service:
        harness = Harness(service, args.seed, cluster, args.sabotage)
        covered = harness.run(faults(), lambda line: print(line, flush=True))
    shutil.rmtree(folder)
    print(f"passed {struck.total()} faults: {dict(struck)}\ncovered {covered}")


if __name__ == "__main__":
    main()

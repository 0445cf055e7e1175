"""Drives the service from outside, as a user's programs would, with confluent-kafka and msgpack.

    with Service(kafka, tmp_path) as service:
        service.configure(rules={"e": r"ERROR \\d"}, models={"m": {"algorithm": "rmax", ...}})
        worker = service.start()
        service.produce(service.chunks, [(b"app", b"ERR"), (b"app", b"OR 5")])
        service.settle()
        assert [match["end"] for match in service.matches()] == [7]

Every topic and the group have names of their own, so tests can share a broker. Every wait is on a
condition, and fails with the workers' logs if one of them ends unasked or the deadline passes.
"""

import contextlib
import json
import logging
import os
import signal
import subprocess
import time
import uuid
from pathlib import Path

import msgpack
from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic, OffsetSpec

from fyke.local.tether import Tethered
from tests.service.forked import Forked
from tests.support import FYKE, run_fyke

DEADLINE = 180
"""Seconds. Long enough for a cold compile of the kernels on a busy machine."""

QUICK = {"session_timeout_ms": 2000}
"""Keys of [kafka] with which a killed worker's partitions move soon."""

_ASK_SECONDS = 4
_CLIENT_LOG = logging.getLogger("librdkafka")
_CLIENT_LOG.addHandler(logging.NullHandler())


def to_toml(value):
    """Spell a value as TOML, with tables inline."""
    if isinstance(value, dict):
        pairs = (f"{json.dumps(key)} = {to_toml(item)}" for key, item in value.items())
        return "{ " + ", ".join(pairs) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(to_toml, value)) + "]"
    return json.dumps(str(value) if isinstance(value, Path) else value, ensure_ascii=False)


def transition(state, action, reward, next_state, **more):
    """Return the value of a transition record."""
    fields = {"state": state, "action": action, "reward": reward, "next_state": next_state}
    return msgpack.packb(fields | more)


def headers(message):
    return {name: value.decode() for name, value in message.headers() or []}


class Worker:
    """One process, with its output in a file. See `Service.fork` for `forked` and `prepare`."""

    def __init__(self, command, log_path, env, forked=False, **options):
        self._log_path = log_path
        self.expected_to_run = True
        with open(log_path, "wb") as log:
            if forked:
                self.process = Forked(command, log_path, env, **options)
            else:
                env = os.environ | env
                self.process = Tethered(command, stdout=log, stderr=log, env=env, **options)

    @property
    def log(self):
        return self._log_path.read_text(errors="replace")

    def wait(self):
        """Wait for it to end by itself, and return its exit status."""
        self.expected_to_run = False
        try:
            return self.process.wait(DEADLINE)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"the worker did not end:\n{self.log[-4000:]}") from None

    def stop(self):
        """End it with SIGTERM, which it must take well."""
        self.process.terminate()
        assert self.wait() == 0, self.log[-4000:]

    def kill(self):
        self.expected_to_run = False
        self.process.end()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def wake(self):
        self.process.send_signal(signal.SIGCONT)

    def memory(self, field="VmRSS"):
        """Return its resident bytes; `VmHWM` gives their peak."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) * 1024


class Service:
    """A settings file, its topics and its workers. `client` adds to librdkafka's settings."""

    def __init__(self, bootstrap, folder, client=None):
        self.bootstrap = bootstrap
        self.folder = Path(folder)
        self.group = f"t{uuid.uuid4().hex[:10]}"
        self.chunks, self.lines, self.transitions = map(self.topic, ("chunks", "lines", "moves"))
        self.output, self.published = self.topic("matches"), self.topic("policies")
        self.rejections = self.topic("rejected")
        self.config = self.folder / "fyke.toml"
        self.settings = {}
        self.workers = []
        self.client = {
            "bootstrap.servers": bootstrap,
            "logger": _CLIENT_LOG,
            "reconnect.backoff.max.ms": 500,
        } | (client or {})
        self.admin = AdminClient(self.client)
        self._producer = self._observer = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self.workers:
            worker.kill()
        if self._observer is not None:
            self._observer.close()

    def _reconnect(self):
        """Take new clients: after an outage, librdkafka's may never find a coordinator again."""
        if self._observer is not None:
            self._observer.close()
        self.admin, self._observer = AdminClient(self.client), None

    def topic(self, name):
        """Return a topic name that no other test uses."""
        return f"{self.group}-{name}"

    def state_topic(self, input_topic):
        return f"{self.group}.state.{input_topic}"

    def configure(self, rules=None, models=None, partitions=1, **sections):
        """Write the settings, and create the inputs that are missing unless `partitions` is 0.

        `rules` is a file, a mapping of ids to patterns, or a list of rule tables; it turns on
        [scan], of `chunks` and `lines`. `models` turns on [learn], of `transitions`. Each of
        `sections` (kafka=, scan=, learn=, http=) adds keys to its section or replaces them.
        """
        settings = {
            "kafka": {"bootstrap": self.bootstrap, "group": self.group, "rejected": self.rejections}
        }
        if rules is not None:
            inputs = [
                {"topic": self.chunks, "framing": "chunks"},
                {"topic": self.lines, "framing": "records"},
            ]
            path = rules if isinstance(rules, Path) else self.write_rules(rules)
            settings["scan"] = {"output": self.output, "rules": path, "inputs": inputs}
        if models is not None:
            settings["learn"] = {"input": self.transitions, "output": self.published}
            settings["learn"]["model"] = models
        for name, keys in sections.items():
            settings[name] = settings.get(name, {}) | keys
        self.settings = settings
        lines = (f"{name} = {to_toml(keys)}\n" for name, keys in settings.items())
        self.config.write_text("".join(lines), encoding="utf-8")
        if partitions:
            existing = self.admin.list_topics(timeout=DEADLINE).topics
            self.create(*(t for t in self.inputs() if t not in existing), partitions=partitions)

    def write_rules(self, rules):
        """Replace the rules file in one step, and return its path."""
        if isinstance(rules, dict):
            rules = [{"id": name, "pattern": pattern} for name, pattern in rules.items()]
        draft = self.folder / "rules.draft"
        draft.write_text(f"rule = {to_toml(rules)}\n", encoding="utf-8")
        return draft.replace(self.folder / "rules.toml")

    def inputs(self):
        learn = self.settings.get("learn", {})
        scanned = [entry["topic"] for entry in self.settings.get("scan", {}).get("inputs", [])]
        return scanned + [learn[key] for key in ("input", "steps") if key in learn]

    def start(self, command=FYKE, env=None, **options):
        """Start a worker, without waiting for it."""
        return self.launch([*command, "serve", self.config], env, **options)

    def fork(self, *arguments, env=None, prepare=None):
        """Start a worker, or another fyke command, at little cost. See `Forked`."""
        return self.launch(arguments or ["serve", self.config], env, forked=True, prepare=prepare)

    def run_worker(self):
        """Have a worker take all the input and leave, and return it."""
        worker = self.fork()
        self.settle()
        worker.stop()
        return worker

    def launch(self, command, env=None, **options):
        """Start any program that is to be watched and ended like a worker."""
        log = self.folder / f"worker-{len(self.workers)}.log"
        self.workers.append(Worker(list(map(str, command)), log, env or {}, **options))
        return self.workers[-1]

    def run(self, command, *args, **options):
        """Run a command that takes --bootstrap, require success, and return its output."""
        done = run_fyke(command, "--bootstrap", self.bootstrap, *args, **options)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout

    def reset(self, *args):
        """Run `fyke reset`, require success, and return what it printed."""
        done = run_fyke("reset", self.config, *args)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    def until(self, condition, what="a condition", deadline=DEADLINE):
        """Return the first true result of `condition`. Errors of Kafka's count as false."""
        end, pause = time.monotonic() + deadline, 0.02
        while True:
            try:
                if last := condition():
                    return last
            except KafkaException as error:
                last = error
                self._reconnect()
            for worker in self.workers:
                if worker.expected_to_run and worker.process.poll() is not None:
                    status = worker.process.returncode
                    raise AssertionError(f"a worker ended with {status}:\n{worker.log[-4000:]}")
            if time.monotonic() > end:
                logs = "\n--\n".join(worker.log[-2000:] for worker in self.workers[-3:])
                raise AssertionError(f"no {what} after {deadline} s (last: {last!r})\n{logs}")
            time.sleep(pause)
            pause = min(0.3, pause * 1.5)

    def create(self, *topics, partitions=1, config=None):
        """Create topics, and wait until each of their partitions has a leader that answers."""
        if not topics:
            return
        copies = min(3, len(self.admin.list_topics(timeout=DEADLINE).brokers))
        config = {"retention.ms": -1} | (config or {})  # Tests write old timestamps.
        wanted = [NewTopic(name, partitions, copies, config=config) for name in topics]
        for reply in self.admin.create_topics(wanted).values():
            reply.result()
        self.until(lambda: len(self.ends(*topics)) == partitions * len(topics), "new topics")

    def delete(self, topic):
        self.admin.delete_topics([topic])[topic].result()
        self.until(lambda: not self.ends(topic), f"deletion of {topic}")
        self._producer = None

    def add_partitions(self, topic, total):
        self.admin.create_partitions([NewPartitions(topic, total)])[topic].result()
        self.until(lambda: len(self.ends(topic)) == total, f"partitions of {topic}")
        self._producer = None

    def producer(self, **settings):
        """Return a new producer that keeps order and picks partitions as Java's does."""
        defaults = {"enable.idempotence": True, "partitioner": "murmur2_random", "linger.ms": 2}
        return Producer(self.client | defaults | settings)

    def produce(self, topic, pairs, producer=None, **fields):
        """Write (key, value) pairs, and wait for the broker. `fields`: partition, timestamp."""
        if producer is None:
            if self._producer is None:
                self._producer = self.producer(**{"message.max.bytes": 1 << 26})
            producer = self._producer
        # librdkafka may take a second to look up a topic that it first meets in produce().
        producer.list_topics(topic, DEADLINE)
        errors = []

        def delivered(error, _):
            if error:
                errors.append(error)

        for key, value in pairs:
            while True:
                try:
                    producer.produce(topic, value, key, on_delivery=delivered, **fields)
                    break
                except BufferError:
                    producer.poll(0.05)
        assert producer.flush(DEADLINE) == 0 and not errors, errors[:3]

    def ends(self, *topics):
        """Return the log's end, open transactions included, by (topic, partition)."""
        known = self.admin.list_topics(timeout=_ASK_SECONDS).topics
        asked = {
            TopicPartition(topic, number): OffsetSpec.latest()
            for topic in topics
            if topic in known
            for number in known[topic].partitions
        }
        if not asked:
            return {}
        replies = self.admin.list_offsets(
            asked, isolation_level=IsolationLevel.READ_UNCOMMITTED, request_timeout=_ASK_SECONDS
        )
        return {(at.topic, at.partition): reply.result().offset for at, reply in replies.items()}

    def committed(self, places=None):
        """Return the group's offsets by (topic, partition): of the inputs, or of `places`."""
        # The admin client's call for this crashes librdkafka when the coordinator moves.
        if self._observer is None:
            self._observer = self.consumer(**{"group.id": self.group})
        asked = [TopicPartition(*at) for at in places or self.ends(*self.inputs())]
        found = self._observer.committed(asked, _ASK_SECONDS) if asked else []
        return {(at.topic, at.partition): at.offset for at in found if at.offset >= 0}

    def members(self):
        """Return each member's (topic, partition) pairs, or nothing while the group is changing."""
        reply = self.admin.describe_consumer_groups([self.group], request_timeout=_ASK_SECONDS)
        group = reply[self.group].result()
        if group.state.name != "STABLE":
            return []
        held = (member.assignment.topic_partitions for member in group.members)
        return [[(at.topic, at.partition) for at in partitions] for partitions in held]

    def settle(self, ends=None):
        """Wait until the group's offsets are at the end of every input, or at `ends`.

        Matches and rejections are then committed. Policies and forwarded transitions may follow.
        """

        def caught_up():
            goal = ends or self.ends(*self.inputs())
            offsets = self.committed(goal)
            return goal and all(offsets.get(at, 0) >= end for at, end in goal.items() if end)

        self.until(caught_up, "end of the group's lag")

    def consumer(self, **settings):
        """Return a new consumer of committed records, for `assign`."""
        defaults = {
            "group.id": f"{self.group}-reader",
            "enable.auto.commit": False,
            "auto.offset.reset": "earliest",
            "isolation.level": "read_committed",
            "fetch.wait.max.ms": 10,
            "fetch.queue.backoff.ms": 10,
        }
        return Consumer(self.client | defaults | settings)

    def read(self, topic):
        """Return the committed messages of a topic, by partition and offset.

        Reads to the log's present end, so it waits for transactions that are open now.
        """
        waiting = {at[1]: end for at, end in self.until(lambda: [self.ends(topic)])[0].items()}
        waiting = {number: end for number, end in waiting.items() if end}
        messages = []
        if not waiting:
            return messages
        with contextlib.closing(self.consumer(**{"enable.partition.eof": True})) as consumer:
            consumer.list_topics(topic, DEADLINE)
            consumer.assign([TopicPartition(topic, number, -2) for number in waiting])
            end, at_end = time.monotonic() + DEADLINE, KafkaError._PARTITION_EOF
            while waiting:
                assert time.monotonic() < end, f"a transaction stays open on {topic} {waiting}"
                for message in consumer.consume(10_000, 0.02):
                    error, number = message.error(), message.partition()
                    if not error:
                        messages.append(message)
                    elif error == at_end and message.offset() >= waiting.get(number, 0):
                        waiting.pop(number, None)
        return sorted(messages, key=lambda message: (message.partition(), message.offset()))

    def matches(self):
        return [msgpack.unpackb(message.value()) for message in self.read(self.output)]

    def policies(self):
        """Return each model's last policy, with the lists of its pages joined to the head's."""
        last = {message.key().decode(): message.value() for message in self.read(self.published)}
        last = {key: msgpack.unpackb(value) for key, value in last.items() if value is not None}
        heads = {key: record for key, record in last.items() if "#" not in key}
        for name, head in heads.items():
            for number, version in enumerate(head["pages"]):
                page = last[f"{name}#{number}"]
                assert page["version"] == version, f"page {number} of {name} is not the head's"
                for field in ("states", "best", "q", "counts"):
                    head[field] = head.get(field, []) + page[field]
        return heads

    def policy(self, model, updates):
        """Wait for a policy that has learned `updates` transitions. It must not have more."""

        def published():
            policy = self.policies().get(model)
            return policy if policy and policy["updates"] >= updates else None

        policy = self.until(published, f"policy of {model} with {updates} updates")
        assert policy["updates"] == updates, f"{policy['updates']} updates, not {updates}"
        return policy


def table(policy):
    """Return a policy's rows by state, as (best, q, counts)."""
    rows = zip(policy["best"], policy["q"], policy["counts"], strict=True)
    return dict(zip(policy["states"], rows, strict=True))

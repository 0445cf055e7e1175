"""Seeded traffic for the fault harness, written by a thread for as long as faults strike.

Nothing here remembers what it sent. The committed input is read back afterwards, so a write that
an outage left in doubt counts if and only if Kafka has it.
"""

import random
import threading

import msgpack
from confluent_kafka import KafkaException

from tests.service.driver import DEADLINE, transition

PARTITIONS = 3
RULES = [
    {"id": "error", "pattern": r"ERROR \d+;"},
    {"id": "span", "pattern": r"BEGIN[^!]*END"},
    {"id": "last-word", "pattern": r"ok\b"},
    {"id": "number", "pattern": r"BEGIN (?P<n>\d+)", "report": "matches"},
    {"id": "line", "pattern": "ERROR x", "report": "lines"},
    {"id": "aborted", "pattern": "ABORTED"},
]
_Q = {"algorithm": "q-learning", "actions": 3, "alpha": 0.5, "reward_range": [-10, 10]}
MODELS = {
    "q-*": _Q,
    "wide": _Q | {"actions": 16},
    "rmax-*": {"algorithm": "rmax", "actions": 3, "gamma": 0.8, "reward_range": [-10, 10], "m": 3},
}
WIDE_STATES = 8000
"""Enough for a policy of several pages."""

_AT_HOME = [b"q-a", b"q-b", b"q-c", b"rmax-a"]
_PHRASES = ["ERROR {};", "BEGIN {} ", "END! ", "ok ", "okay ", "naïve {}\r\n", "ERROR x\n"]
_CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
_UNUSABLE = [
    (b"q-a", b"\xc1not msgpack"),
    (b"q-b", transition(1, 0, float("nan"), 2)),
    (b"q-c", transition(1, 7, 1.0, 2)),
    (b"rmax-a", transition(1, 0, 11.0, 2)),
    (b"q-spread", transition(1, 0, -11.0, 2)),
    (b"stranger", transition(1, 0, 1.0, 2)),
]


def is_usable(key, value):
    return (key, value) not in _UNUSABLE


class Load:
    """Chunks cut at random places, lines, transitions and steps: in every codec, some aborted."""

    def __init__(self, service, seed, pause=0.25):
        self._service = service
        self._rng = random.Random(seed)
        self._pause = pause
        self._unsent = {f"stream-{number}".encode(): b"" for number in range(24)}
        self._rounds = 0
        self._episodes = [0] * PARTITIONS
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._failure = None

    def __enter__(self):
        wide = [self._move(state, state + 1) for state in range(WIDE_STATES)]
        self._service.produce(self._service.transitions, ((b"wide", value) for value in wide))
        self._thread.start()
        return self

    def __exit__(self, failure, *_):
        self._stopping.set()
        if failure is None:
            self._thread.join(DEADLINE)
            assert not self._thread.is_alive() and self._failure is None, self._failure

    def _text(self):
        phrases = self._rng.choices(_PHRASES, k=3)
        return "".join(phrase.format(self._rng.randrange(1000)) for phrase in phrases).encode()

    def _chunk(self):
        name = self._rng.choice(list(self._unsent))
        if self._rng.random() < 0.02:
            return name, None
        text = (
            self._unsent[name]
            if len(self._unsent[name]) > 20
            else self._unsent[name] + self._text()
        )
        cut = self._rng.randrange(len(text) + 1)
        self._unsent[name] = text[cut:]
        return name, text[:cut]

    def _move(self, state, next_state):
        rng = self._rng
        fields = {"state": state, "action": rng.randrange(3), "reward": rng.randint(-10, 10)}
        return msgpack.packb(fields | {"next_state": next_state, "terminated": rng.random() < 0.1})

    def _round(self):
        """Yield (topic, key, value, partition), where -1 leaves the partition to the key."""
        service, rng = self._service, self._rng
        self._rounds += 1
        for _ in range(8):
            yield service.chunks, *self._chunk(), -1
        for name in _AT_HOME:
            yield service.transitions, name, self._move(rng.randrange(9), rng.randrange(9)), -1
        for partition in range(PARTITIONS):
            yield service.lines, rng.choice([None, b"host"]), self._text(), partition
            # The order in which a home takes several partitions differs from run to run. R-max
            # does not depend on it, nor does Q-learning if each partition has its own states.
            own = [f"{partition}/{rng.randrange(5)}" for _ in range(2)]
            yield service.transitions, b"q-spread", self._move(*own), partition
            shared = self._move(rng.randrange(9), rng.randrange(9))
            yield service.transitions, b"rmax-spread", shared, partition
        if rng.random() < 0.3:
            yield service.transitions, *rng.choice(_UNUSABLE), rng.randrange(PARTITIONS)
        if self._rounds % 30 == 0:
            state = rng.randrange(WIDE_STATES)
            yield service.transitions, b"wide", self._move(state, state + 1), -1

    def _steps(self, last=False):
        """Yield the next step of one episode on each partition, each for a model of its own."""
        rng = self._rng
        for partition, episode in enumerate(self._episodes):
            step = {"episode": episode, "state": rng.randrange(6), "action": rng.randrange(3)}
            step["reward"] = rng.randint(-10, 10)
            if last or rng.random() < 0.05:
                step["terminated"] = True
                self._episodes[partition] += 1
            name = b"q-steps-%d" % partition
            yield self._service.settings["learn"]["steps"], name, msgpack.packb(step), partition

    def _poison(self):
        service = self._service
        for partition in range(PARTITIONS):
            yield service.chunks, b"stream-0", b"ABORTED", partition
            yield service.lines, None, b"ABORTED", partition
            yield service.transitions, b"q-spread", transition("aborted", 0, 1, 0), partition

    @staticmethod
    def _write(producer, records):
        for topic, key, value, partition in records:
            producer.produce(topic, value, key, partition)
        producer.poll(0)

    def _transactional(self):
        settings = {
            "transactional.id": self._service.topic("load"),
            "transaction.timeout.ms": 20_000,
        }
        while True:
            try:
                producer = self._service.producer(**settings)
                producer.init_transactions(10)
                return producer
            except KafkaException:
                continue

    def _transact(self, producer, commit):
        """Return the producer to use next: a new one settles what this one left in doubt."""
        try:
            producer.begin_transaction()
            self._write(producer, self._round() if commit else self._poison())
            producer.flush(10)
            (producer.commit_transaction if commit else producer.abort_transaction)(10)
        except KafkaException:
            return self._transactional()
        return producer

    def _run(self):
        try:
            plain = [self._service.producer(**{"compression.type": codec}) for codec in _CODECS]
            transactional = self._transactional()
            while not self._stopping.wait(self._pause):
                if self._rng.random() < 0.15:
                    transactional = self._transact(transactional, self._rng.random() < 0.5)
                else:
                    self._write(self._rng.choice(plain), self._round())
                self._write(plain[0], self._steps())
            self._write(plain[0], self._steps(last=True))
            for producer in plain:
                assert producer.flush(DEADLINE) == 0
            self._transact(transactional, commit=False)  # so the input ends in aborted records
        except Exception as error:
            self._failure = error

"""The learn jobs on lists in place of topics, driven as a worker drives them."""

import json
from collections import Counter, defaultdict

import msgpack
import msgspec
import numpy as np

from fyke.core.records import from_pairs, to_pairs
from fyke.processors.base import MAX_RECORD_BYTES, Layout, Reject, Store
from fyke.processors.learn.job import LearnJob, StepsJob
from fyke.settings.learn import LearnSettings

Q = {"algorithm": "q-learning", "actions": 3}
RMAX = {"algorithm": "rmax", "actions": 3, "reward_range": [-1, 1], "m": 2}


def transition(state, action, reward, next_state, **more):
    return {"state": state, "action": action, "reward": reward, "next_state": next_state, **more}


def random_transitions(count, states=20, seed=0):
    rng = np.random.default_rng(seed)
    columns = rng.integers(states, size=count), rng.integers(3, size=count)
    columns += rng.uniform(-1, 1, count), rng.integers(states, size=count)
    ends = (rng.random(count) < 0.1).tolist()
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return [transition(*row, terminated=end) for row, end in zip(rows, ends, strict=True)]


class Rig:
    def __init__(self, models, partitions=1, **settings):
        self.partitions, self.now = partitions, 1_000_000
        self.state = defaultdict(list)
        self.published, self.rejected, self.forwarded = [], [], defaultdict(list)
        self.counts, self._offsets = Counter(), Counter()
        self.restart(models, **settings)

    def restart(self, models=None, **settings):
        """Drop the processors, and restore new ones from the state's log."""
        if models:
            self.settings = msgspec.convert({"model": models, **settings}, LearnSettings)
        topics = [self.settings.input, self.settings.output, self.settings.steps]
        layout = Layout(dict.fromkeys(topics, self.partitions), self.partitions)
        self.job = LearnJob(self.settings, "g")
        self.processors = [self.job.open(n, layout) for n in range(self.partitions)]
        if self.settings.steps:
            job = StepsJob(self.settings, "g")
            self.routers = [job.open(n, layout) for n in range(self.partitions)]
        for number, processor in enumerate(self.processors):
            log = self.state[number]
            for first in range(0, len(log), 5000):
                processor.restore(from_pairs(log[first : first + 5000]))
            processor.restored()

    def compact(self):
        for log in self.state.values():
            last = {key: place for place, (key, _) in enumerate(log)}
            log[:] = [pair for i, pair in enumerate(log) if last[pair[0]] == i and pair[1]]

    def take(self, partition, outputs):
        for output in outputs:
            if isinstance(output, Reject):
                self.rejected.append(output)
                continue
            pairs = list(to_pairs(output.records))
            assert all(len(k or b"") + len(v or b"") <= MAX_RECORD_BYTES for k, v in pairs)
            if isinstance(output, Store):
                self.state[partition] += pairs
                continue
            targets = np.broadcast_to(output.partition, len(pairs)).tolist()
            for (key, value), target in zip(pairs, targets, strict=True):
                if output.topic == self.settings.output:
                    self.published.append((key, value, target))
                else:
                    self.forwarded[target].append((key, value))

    def send(self, name, values, partition=0, topic=None):
        """Process values, of one model or of a list of them, and all that they forward."""
        topic = topic or self.settings.input
        pack = msgpack.packb if self.settings.format_of(topic) == "msgpack" else _json
        names = name if isinstance(name, list) else [name] * len(values)
        records = from_pairs(
            [
                (key.encode() if isinstance(key, str) else key, pack(v) if type(v) is dict else v)
                for key, v in zip(names, values, strict=True)
            ]
        )
        records.offset[:] += self._offsets[topic, partition]
        self._offsets[topic, partition] += len(values)
        owners = self.processors if topic == self.settings.input else self.routers
        self.take(partition, owners[partition].process(topic, records, self.now))
        self.deliver()

    def steps(self, name, values, partition=0):
        self.send(name, values, partition, self.settings.steps)

    def deliver(self):
        while self.forwarded:
            target, pairs = self.forwarded.popitem()
            topic = self.job.side_inputs[0]
            self.take(target, self.processors[target].process(topic, from_pairs(pairs), self.now))
        self.commit()

    def commit(self):
        for number, processor in enumerate(self.processors):
            self.take(number, processor.checkpoint())
            self.counts.update(processor.counts)
            processor.counts.clear()

    def wait(self, seconds=2.5, caught_up=True):
        """Let time pass, and then tick until nothing is left to publish."""
        self.now += round(1000 * seconds)
        for _ in range(10_000):
            for number, processor in enumerate(self.processors):
                self.take(number, processor.tick(self.now, caught_up))
            self.commit()
            models = [m for p in self.processors for m in p.status()["models"].values()]
            if not any(model["unpublished_since"] for model in models):
                return
            self.now += 100
        raise AssertionError("a policy was never published")

    def records(self):
        """Return the last value of each key of the policies topic."""
        is_json = self.settings.format_of(self.settings.output) == "json"
        last = {key.decode(): value for key, value, _ in self.published}
        return {k: (json.loads if is_json else msgpack.unpackb)(v) for k, v in last.items() if v}

    def policy(self, name):
        """Return a model's head record, with its pages' lists joined to its own."""
        self.wait()
        records = self.records()
        head = records[name]
        for number, version in enumerate(head["pages"]):
            page = records[f"{name}#{number}"]
            assert page["version"] == version
            for field in ("states", "best", "values", "q", "counts"):
                head[field] += page[field]
        return head


def _json(value):
    return json.dumps(value).encode()

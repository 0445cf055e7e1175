"""Drives scan jobs as the worker does, with a list in place of each topic."""

import json
from collections import defaultdict

import msgpack
import numpy as np

from fyke.core.records import from_pairs, to_pairs
from fyke.processors.base import MAX_RECORD_BYTES, PIECE_BYTES, Layout, Reject, Store
from fyke.processors.scan import jobs
from fyke.settings import load
from tests.service.driver import to_toml

LAYOUT = Layout({}, 0)


def write_rules(folder, rules):
    """Write patterns, or tables of rules, and return the file."""
    tables = [{"pattern": rule} if isinstance(rule, str) else rule for rule in rules]
    (folder / "rules.toml").write_text(f"rule = {to_toml(tables)}\n", encoding="utf-8")
    return folder / "rules.toml"


def write_settings(folder, rules, scan=None, more=None, **source):
    write_rules(folder, rules)
    inputs = [{"topic": "in", "framing": "chunks"} | source]
    sections = {"scan": {"rules": "rules.toml", "output": "out", "inputs": inputs} | (scan or {})}
    lines = (f"{name} = {to_toml(keys)}\n" for name, keys in (sections | (more or {})).items())
    (folder / "fyke.toml").write_text("".join(lines), encoding="utf-8")
    return folder / "fyke.toml"


def make_jobs(folder, rules, scan=None, more=None, **source):
    return jobs(load(write_settings(folder, rules, scan, more, **source)))


class Partition:
    """One partition of a job's input, its state topic, and all that it has written."""

    def __init__(self, job, number=0):
        self.job, self.number = job, number
        self.state, self.rejected, self.topics = [], [], defaultdict(list)
        self.offset, self.now = 0, 1_700_000_000_000
        self.restart()

    def restart(self, job=None, compact=False):
        """Hand the partition to a new processor, which knows only the state topic."""
        self.job = job or self.job
        if compact:
            self.state = list(self.stored().items())
        self.processor = self.job.open(self.number, LAYOUT)
        for first in range(0, len(self.state), 1000):
            self.processor.restore(from_pairs(self.state[first : first + 1000]))
        self.processor.restored()

    def stored(self):
        return {key: value for key, value in dict(self.state).items() if value is not None}

    def feed(self, *values, key=b"s", timestamp=None):
        """Process values, or (key, value) pairs, as one batch. Return the matches."""
        pairs = [value if isinstance(value, tuple) else (key, value) for value in values]
        records = from_pairs(pairs)._replace(
            offset=self.offset + np.arange(len(pairs)),
            timestamp=np.full(len(pairs), self.now if timestamp is None else timestamp),
        )
        self.offset += len(pairs)
        return self.commit(self.processor.process(self.job.input, records, self.now))

    def wait(self, seconds, caught_up=True):
        self.now += round(seconds * 1000)
        return self.commit(self.processor.tick(self.now, caught_up))

    def commit(self, outputs):
        before, self.written = len(self.topics["out"]), 0
        for output in outputs:
            self._take(output)
        for output in self.processor.checkpoint():
            self._take(output)
        return self.read("out")[before:]

    def _take(self, output):
        if isinstance(output, Reject):
            self.rejected.append(output)
            return
        records = output.records
        assert len(records.data) <= 2 * PIECE_BYTES
        assert (records.key_size + records.value_size <= MAX_RECORD_BYTES).all()
        if isinstance(output, Store):
            self.state += to_pairs(records)
            self.written += len(records.offset)
        else:
            self.topics[output.topic] += to_pairs(records)

    def read(self, topic):
        values = (value for _, value in self.topics[topic])
        return [json.loads(v) if v.startswith(b"{") else msgpack.unpackb(v) for v in values]


def pick(events, *fields):
    return [tuple(event.get(field) for field in fields) for event in events]

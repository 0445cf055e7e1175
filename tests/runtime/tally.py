"""A small job, and workers that run it on threads, to test the runtime apart from the real jobs.

The job numbers each key's records and writes (key, number), so a record that is lost, repeated or
restored wrongly shows in the output.
"""

import asyncio
import threading
from collections import Counter, defaultdict
from dataclasses import dataclass

from fyke.core.records import from_pairs, to_pairs
from fyke.processors.base import Job, Processor, Reject, Send, Store, Topic
from fyke.runtime.observe.stats import Stats
from fyke.runtime.worker import Worker
from fyke.settings.kafka import KafkaSettings
from tests.service.driver import DEADLINE, Service


class Tally(Processor):
    def __init__(self, job, partition):
        self.job, self.partition = job, partition
        self.seen, self.changed, self.counts = {}, set(), Counter()

    def restore(self, records):
        self.seen.update((key, int(value)) for key, value in to_pairs(records))

    def restored(self):
        self.job.on_restored(self)

    def process(self, topic, records, now):
        pairs = []
        for (key, value), offset in zip(to_pairs(records), records.offset.tolist(), strict=True):
            if value.startswith(b"bad"):
                yield Reject(key, value, "bad", "it says so", topic, self.partition, offset)
                continue
            yield from self.job.on_record(self, topic, key, value)
            self.seen[key] = self.seen.get(key, 0) + 1
            self.changed.add(key)
            pairs.append((key, b"%d" % self.seen[key]))
        yield Send(self.job.outputs[0].name, from_pairs(pairs))

    def gap(self, topic):
        self.changed.update(self.seen)
        self.seen = dict.fromkeys(self.seen, 0)
        return ()

    def tick(self, now, caught_up):
        return ()

    def checkpoint(self):
        yield Store(from_pairs([(key, b"%d" % self.seen[key]) for key in self.changed]))
        self.changed.clear()


@dataclass
class TallyJob(Job):
    on_record: object = lambda *_: ()
    on_restored: object = lambda _: None

    def warm_up(self):
        pass

    def open(self, partition, layout):
        self.layout = layout
        return Tally(self, partition)


class Running:
    """A worker on a thread and an event loop of its own."""

    def __init__(self, settings, job):
        self.job, self.stats, self.error, self.expected_to_run = job, Stats(), None, True
        self._loop = asyncio.new_event_loop()
        self._worker = Worker(settings, lambda: [job], self.stats, homes_of=job.input)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _run(self):
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            try:
                runner.run(self._worker.run())
            except Exception as error:
                self.error = error

    def wait(self):
        """Wait for it to end, and return the error with which it did."""
        self.expected_to_run = False
        self._thread.join(DEADLINE)
        assert not self._thread.is_alive()
        return self.error

    def stop(self):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._worker.stop)
        return self.wait()

    @property
    def ready(self):
        return self.stats.phase == "running" and not any(
            partition.restoring for partition in list(self.stats.partitions.values())
        )

    @property
    def restores(self):
        return sum(self.stats.restores.buckets)


class Tallies(Service):
    """The driver, with workers that tally `lines` into `output`."""

    def __init__(self, bootstrap, folder):
        super().__init__(bootstrap, folder)
        self.running = []
        self.state = self.state_topic(self.lines)

    def __exit__(self, *_):
        for worker in self.running:
            worker.stop()

    def inputs(self):
        return [self.lines]

    def kafka_settings(self, **changes):
        usual = {"bootstrap": self.bootstrap, "group": self.group, "rejected": self.rejections}
        return KafkaSettings(**usual | {"partitions": 1} | changes)

    def start(self, kafka=None, **job):
        job = TallyJob(self.lines, outputs=[Topic(self.output)], **job)
        self.running.append(Running(self.kafka_settings(**kafka or {}), job))
        return self.running[-1]

    def until(self, condition, *args, **options):
        def checked():
            for worker in self.running:
                if worker.expected_to_run and worker.error:
                    raise worker.error
            return condition()

        return super().until(checked, *args, **options)

    def feed(self, count, key=b"k", **fields):
        self.produce(self.lines, [(key, b"x")] * count, **fields)

    def tallies(self):
        """Settle, and return the committed numbers by key."""
        self.settle()
        numbers = defaultdict(list)
        for message in self.read(self.output):
            numbers[message.key()].append(int(message.value()))
        return numbers


def upto(count):
    return list(range(1, count + 1))

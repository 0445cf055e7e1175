"""The models of one home partition that have the same options, and so share one learner.

A family paces itself. It publishes as soon as a plan has settled, but then rests for long enough
that publishing takes about a tenth of the time and agents get a few megabytes a second at most.
Behind a backlog any policy is stale, so it rests several times as long.
"""

import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from fyke import learning
from fyke.core.records import Ints, Records, from_pairs, select, to_pairs
from fyke.learning.options import Options
from fyke.learning.transitions import KINDS, LEARNED, REJECTED, REPEATED
from fyke.processors.base import PIECE_BYTES, Send
from fyke.processors.learn import fields, stored
from fyke.processors.learn.decode import Decoder
from fyke.processors.learn.publish import Publication, Publisher
from fyke.settings.duration import milliseconds
from fyke.settings.learn import LearnSettings

LONGEST_REST = 2000
"""Milliseconds. Also how long a stream of transitions can keep an unsettled plan unpublished."""
_BACKLOG_FACTOR = 5
_BYTES_A_MILLISECOND = 4000
_SHOWN_ROWS = 20


class Family:
    """A learner, its models, and their policies."""

    def __init__(
        self, options: Options, settings: LearnSettings, counts: Counter[tuple[str, str]]
    ) -> None:
        self.options = options
        self.learner = learning.create(options)
        self.models: list[Publication] = []
        self.waiting_since: int | None = None
        """When the oldest learning that has not been published took place."""
        self._topic = settings.output
        self._interval = milliseconds(settings.publish_interval)
        self._counts = counts
        self._decoder = Decoder(options)
        self._publisher = Publisher(self.learner, settings.format_of(settings.output))
        self._fingerprint = options.fingerprint()
        self._published_at = self._rest = 0
        self._unsaved = False
        self._blank: set[int] = set()
        """The models that have learned nothing, and so are not bound to these options."""
        self._changed: set[int] = set()
        """The models whose `StoredModel` has to be written."""
        self._counted: dict[int, tuple[int, float]] = {}
        self._shown: dict[int, tuple[int, list[dict[str, Any]]]] = {}

    def add(self, name: bytes, partition: int) -> Publication:
        """Make an empty model."""
        model = Publication(name, self.learner.add_model(stored.learner_prefix(name)), partition)
        self.models.append(model)
        self._blank.add(model.number)
        return model

    def restored(self) -> None:
        """Finish restoring, after which every policy is published anew."""
        self.learner.restored()
        for model in self.models:
            summary = self.learner.summary(model.number)
            self._counted[model.number] = summary.updates, summary.reward
            if summary.updates:
                self._blank.discard(model.number)
                self._changed.add(model.number)

    def has_learned(self) -> bool:
        return len(self._blank) < len(self.models)

    def learn(
        self, records: Records, numbers: Ints, spelling: str, now: int
    ) -> Iterator[tuple[int, str, str]]:
        """Learn MessagePack transitions. Yield the index, kind and reason of each one refused."""
        self._unsaved = True
        for first in range(0, len(numbers), self._decoder.block):
            part = slice(first, first + self._decoder.block)
            batch, _, problems = self._decoder.read(select(records, part), numbers[part])
            verdicts = self.learner.learn(batch)
            if self.waiting_since is None and verdicts.min() == LEARNED:
                self.waiting_since = now
            if self._blank:
                learned = np.zeros(len(self.models), np.bool_)
                learned[numbers[part][verdicts == LEARNED]] = True
                started = self._blank.intersection(np.flatnonzero(learned).tolist())
                self._blank -= started
                self._changed |= started
            if not verdicts.any():
                continue
            repeats = np.unique(numbers[part][verdicts == REPEATED], return_counts=True)
            for number, count in zip(*(column.tolist() for column in repeats), strict=True):
                self._counts["duplicates", self.models[number].name.decode()] += count
            for i in np.flatnonzero((verdicts >= REJECTED) | (problems != 0)).tolist():
                if problems[i]:
                    yield first + i, *fields.explain(problems[i], spelling, self.options.dimensions)
                else:
                    verdict = int(verdicts[i])
                    yield first + i, KINDS[verdict], self.learner.reason(batch, i, verdict)

    def plan(self, seconds: float) -> bool:
        """Plan for about that long, and tell whether the plan has settled."""
        self._unsaved = True
        return self.learner.plan(seconds)

    def is_rested(self, now: int, caught_up: bool) -> bool:
        """Tell whether a policy may be published. A clock that was set back holds none up."""
        rest = max(self._interval, self._rest * (1 if caught_up else _BACKLOG_FACTOR))
        return not 0 <= now - self._published_at < rest

    def publish(self, now: int, settled: bool) -> Iterator[Send]:
        """Yield a new version of every policy that changed."""
        started, total, held = time.thread_time(), 0, 0
        pairs: list[tuple[bytes | None, bytes | None]] = []
        partitions: list[int] = []
        for model, key, value in self._publisher.changes(self.models, settled):
            pairs.append((key, value))
            partitions.append(model.partition)
            held += len(value or b"")
            if key == model.name:
                self._note(model, now)
            if held >= PIECE_BYTES:
                yield Send(self._topic, from_pairs(pairs), np.array(partitions, np.int64))
                pairs, partitions, total, held = [], [], total + held, 0
        if pairs:
            yield Send(self._topic, from_pairs(pairs), np.array(partitions, np.int64))
        cost = max(10_000 * (time.thread_time() - started), (total + held) / _BYTES_A_MILLISECOND)
        self._published_at, self._rest = now, min(int(cost), LONGEST_REST)
        self.waiting_since = None if settled else now

    def _note(self, model: Publication, now: int) -> None:
        assert model.summary is not None
        model.time, name = now, model.name.decode()
        updates, reward = self._counted.get(model.number, (0, 0.0))
        self._counted[model.number] = model.summary.updates, model.summary.reward
        self._counts["updates", name] += model.summary.updates - updates
        self._counts["reward", name] += model.summary.reward - reward  # type: ignore[assignment]
        self._counts["policies", name] += 1
        self._changed.add(model.number)

    def rewrite(self, model: Publication) -> None:
        """Have a model's record written at the next checkpoint."""
        self._changed.add(model.number)

    def save(self) -> Iterator[Records]:
        """Yield the changes of state."""
        pairs: list[tuple[bytes | None, bytes | None]] = []
        for number in sorted(self._changed):
            model = self.models[number]
            fingerprint = None if number in self._blank else self._fingerprint
            record = stored.StoredModel(
                stored.FORMAT, model.version, model.partition, model.page_count, fingerprint
            )
            pairs.append((stored.MODEL + model.name, msgspec.msgpack.encode(record)))
        self._changed.clear()
        if pairs:
            yield from_pairs(pairs)
        if self._unsaved:
            self._unsaved = False
            yield from self.learner.save()

    def status(self, model: Publication) -> dict[str, Any]:
        """Return a model's figures and the first rows of its policy."""
        summary = self.learner.summary(model.number)
        is_published = model.summary is not None and model.summary.updates == summary.updates
        if self._shown.get(model.number, (-1,))[0] != model.version and not summary.diverged:
            self._shown[model.number] = model.version, self._first_rows(model)
        return {
            "algorithm": self.options.algorithm,
            "version": model.version,
            "updates": summary.updates,
            "states": summary.states,
            "diverged": summary.diverged,
            "published": model.time,
            "unpublished_since": None if is_published else self.waiting_since,
            "policy": self._shown.get(model.number, (0, []))[1],
        }

    def _first_rows(self, model: Publication) -> list[dict[str, Any]]:
        places = np.arange(min(model.size, _SHOWN_ROWS))
        if not len(places):
            return []
        states, entries = self.learner.entries(np.full(len(places), model.number), places)
        names = self.options.action_names
        return [
            {
                "state": str(msgspec.msgpack.decode(state or b"\xc0"))[:200],
                "best": names[best] if names else str(best),
                "value": value,
                "visits": visits,
            }
            for (_, state), best, value, visits in zip(
                to_pairs(states),
                entries.best.tolist(),
                entries.values.tolist(),
                entries.counts.sum(axis=1).tolist(),
                strict=True,
            )
        ]

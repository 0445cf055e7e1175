"""One partition of the transitions: it learns the models at home here, and forwards the others.

Its side input brings the transitions that arrived elsewhere, and all the steps of its models.
"""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from fyke.core.errors import StateError
from fyke.core.records import Ints, Records, select, to_pairs
from fyke.learning.options import BanditOptions
from fyke.processors.base import Layout, Output, Processor, Reject, Store
from fyke.processors.learn import forward, stored, transcode
from fyke.processors.learn.family import LONGEST_REST, Family
from fyke.processors.learn.models import Models, why_refused
from fyke.processors.learn.router import Router
from fyke.processors.learn.routes import REFUSED, Routed
from fyke.processors.learn.steps import Assembler, Piece
from fyke.settings.duration import milliseconds
from fyke.settings.learn import LearnSettings

_SHOWN_MODELS = 20


class PlanningTime:
    """The time that all of a worker's partitions may spend on planning, in seconds."""

    LONGEST_SLICE = 0.04
    SHORTEST_SLICE = 0.001
    """Each family gets this much in any case, so that a large one starves no other."""

    def __init__(self) -> None:
        self._left = self.LONGEST_SLICE
        self._time = 0

    def plan(self, family: Family, now: int, caught_up: bool) -> bool:
        """Let a family plan, and tell whether it has settled. A backlog leaves less time."""
        earned = max(now - self._time, 0) / 1000 * (0.4 if caught_up else 0.1)
        self._left, self._time = min(self._left + earned, self.LONGEST_SLICE), now
        started = time.perf_counter()
        settled = family.plan(max(self._left, self.SHORTEST_SLICE))
        self._left = max(self._left - (time.perf_counter() - started), 0)
        return settled


class LearnProcessor(Processor):
    """The models of one home partition."""

    def __init__(
        self,
        settings: LearnSettings,
        forwarded: str,
        partition: int,
        layout: Layout,
        planning: PlanningTime,
    ) -> None:
        self._settings, self._forwarded, self._partition = settings, forwarded, partition
        self._planning = planning
        self.counts = Counter()
        self._tally: Counter[tuple[str, str]] = Counter()
        self._models = Models(settings, layout, self._tally)
        self._router = Router(settings, forwarded, partition, layout.homes, self._models)
        self._steps_topic = settings.steps or "steps"
        self._assembler = Assembler(
            milliseconds(settings.window) / 1000,
            settings.default_reward,
            settings.max_waiting,
            settings.format_of(self._steps_topic),
            self._steps_topic,
            spread=layout.partitions.get(self._steps_topic, 2) > 1,
        )
        self._idle = milliseconds(settings.idle_close)
        self._stored_steps: dict[bytes, bytes] = {}
        self._to_republish: list[Family] = []
        self._caught_up = False

    def restore(self, records: Records) -> None:
        if (records.key_size < 1).any():
            raise StateError("the state topic of the transitions holds a record with no key")
        for first, which in forward.groups(records.data[records.key_start].astype(np.int64)):
            some = select(records, which)
            if first == ord(stored.LEARNER):
                self._models.restore_learners(some)
            elif first == ord(stored.MODEL):
                self._models.restore_models(some)
            elif first == ord(stored.STEPS):
                stored.keep_last(self._stored_steps, some)
            else:
                raise StateError("the state topic of the transitions holds a key of another job's")

    def restored(self) -> None:
        self._assembler.load(self._stored_steps)
        self._stored_steps = {}
        for name in self._models.restored():
            self._assembler.forget(name)
        self._to_republish = [family for family in self._models.families if family.has_learned()]

    def process(self, topic: str, records: Records, now: int) -> Iterator[Output]:
        if not len(records.offset):
            return
        settings = self._settings
        if topic != self._forwarded:
            records, routed = yield from self._router.route(records, self._tally)
            yield from self._learn(records, settings.input, self._partition, now, routed)
        else:
            for kind, some, partitions in forward.arrivals(topic, records):
                if kind == forward.TRANSITIONS:
                    yield from self._learn(some, settings.input, partitions, now)
                elif kind == forward.STEPS:
                    yield from self._assemble(some, partitions, now)
                else:
                    self._assembler.gap(int(partitions[0]))
        yield from self._publish(now, only_rested=True)

    def gap(self, topic: str) -> Iterable[Output]:
        """A transition stands alone, but steps may be missing from any episode."""
        if topic == self._forwarded:
            self._assembler.gap(None)
        return ()

    def tick(self, now: int, caught_up: bool) -> Iterator[Output]:
        self._caught_up = caught_up
        while self._to_republish:
            family = self._to_republish.pop()
            family.waiting_since = family.waiting_since or now
        yield from self._learn_assembled(self._assembler.tick(now, caught_up, self._idle), now)
        yield from self._publish(now, only_rested=False)

    def checkpoint(self) -> Iterator[Output]:
        for family in self._models.families:
            yield from map(Store, family.save())
        yield from map(Store, self._assembler.save(stored.STEPS))
        for tally in (self._tally, self._assembler.counts):
            self.counts.update(tally)
            tally.clear()

    def status(self) -> dict[str, Any]:
        families, by_name = self._models.families, self._models.by_name
        return {
            "model_count": len(by_name),
            "waiting_steps": len(self._assembler),
            "models": {
                name.decode(): families[index].status(model)
                for name, (index, model) in islice(by_name.items(), _SHOWN_MODELS)
            },
        }

    def _publish(self, now: int, only_rested: bool) -> Iterator[Output]:
        for family in self._models.families:
            if family.waiting_since is None:
                continue
            is_rested = family.is_rested(now, self._caught_up)
            plans = is_rested or (self._caught_up and not only_rested)
            if plans and self._planning.plan(family, now, self._caught_up) and is_rested:
                yield from family.publish(now, settled=True)

    def _learn(
        self,
        records: Records,
        topic: str,
        partitions: Ints | int,
        now: int,
        routed: Routed | None = None,
    ) -> Iterator[Output]:
        """Learn transitions that came from the input, or were assembled from the steps."""
        if not len(records.offset):
            return
        spelling = self._settings.format_of(topic) if topic == self._settings.input else "msgpack"
        packed = transcode.from_json(records) if spelling == "json" else records
        if routed is None:
            routed = self._models.routes.look_up(records.data, records.key_start, records.key_size)
        parts: Iterable[tuple[int, Any]] = [(routed.common or 0, slice(None))]
        refused: list[tuple[int, str, str]] = []
        if routed.common is None or routed.common == REFUSED:
            parts = forward.groups(routed.target)
            refused = self._refused_keys(records, routed.target)
        for index, which in parts:
            family = self._models.families[index]
            is_overdue = now - (family.waiting_since or now) > LONGEST_REST
            # Only here, with more to learn, so that the last version is always a settled one.
            if is_overdue and family.is_rested(now, self._caught_up):
                yield from family.publish(now, self._planning.plan(family, now, self._caught_up))
            for i, *why in family.learn(select(packed, which), routed.number[which], spelling, now):
                refused.append((i if isinstance(which, slice) else which[i], why[0], why[1]))
        yield from _rejections(records, sorted(refused), topic, partitions)

    def _refused_keys(self, records: Records, targets: Ints) -> list[tuple[int, str, str]]:
        which = np.flatnonzero(targets == REFUSED)
        keys = (key for key, _ in to_pairs(select(records, which)))
        return [
            (i, *why_refused(self._settings, k)) for i, k in zip(which.tolist(), keys, strict=True)
        ]

    def _assemble(self, steps: Records, partitions: Ints, now: int) -> Iterator[Output]:
        targets = self._models.routes.look_up(steps.data, steps.key_start, steps.key_size).target
        refused = self._refused_keys(steps, targets)
        if refused:
            yield from _rejections(steps, refused, self._steps_topic, partitions)
            known = targets != REFUSED
            steps, partitions, targets = select(steps, known), partitions[known], targets[known]
        bandits = [isinstance(family.options, BanditOptions) for family in self._models.families]
        one_step = np.array(bandits, np.bool_)[targets]
        yield from self._learn_assembled(
            self._assembler.feed(steps, partitions, now, one_step), now
        )

    def _learn_assembled(self, pieces: Iterable[Piece], now: int) -> Iterator[Output]:
        for piece in pieces:
            if isinstance(piece, Reject):
                yield piece
                continue
            for output in self._learn(piece.records, self._steps_topic, piece.partitions, now):
                if isinstance(output, Reject) and output.value:
                    output = output._replace(value=self._assembler.respelled(output.value))
                yield output


def _rejections(
    records: Records, refused: list[tuple[int, str, str]], topic: str, partitions: Ints | int
) -> Iterator[Reject]:
    if not refused:
        return
    which = np.array([index for index, _, _ in refused], np.int64)
    origins = np.broadcast_to(partitions, len(records.offset))[which].tolist()
    details = zip(refused, origins, records.offset[which].tolist(), strict=True)
    for (key, value), (why, *origin) in zip(to_pairs(select(records, which)), details, strict=True):
        yield Reject(key, value, why[1], why[2], topic, *origin)

"""Sends each record of an input partition on to its model's home, unless it is already there."""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator

import numpy as np

from fyke.core.records import Records, select, to_pairs
from fyke.processors.base import Layout, Output, Processor, Reject
from fyke.processors.learn import forward
from fyke.processors.learn.homes import home
from fyke.processors.learn.models import Models, refusal, why_refused
from fyke.processors.learn.routes import REFUSED, Routed, Routes
from fyke.settings.learn import LearnSettings

_TOO_LARGE = "limit", f"a value over {forward.MAX_VALUE_BYTES:,} bytes cannot be forwarded"
_AWAY = -2
"""The target of a record whose home is partition n is `_AWAY - n`."""


class Router:
    """Routes one partition of the transitions, with its `models`, or of the steps, without."""

    def __init__(
        self,
        settings: LearnSettings,
        forwarded: str,
        partition: int,
        homes: int,
        models: Models | None = None,
    ) -> None:
        self._settings, self._forwarded, self._models = settings, forwarded, models
        self._partition, self._homes = partition, homes
        self._topic = settings.input if models else settings.steps or ""
        self._routes = Routes(self._resolve)

    def _resolve(self, name: bytes) -> tuple[int, int]:
        if refusal(self._settings, name):
            return REFUSED, REFUSED
        number = home(name, self._homes)
        if self._models and number == self._partition:
            return self._models.admit(name)
        return _AWAY - number, REFUSED

    def route(
        self, records: Records, counts: Counter[tuple[str, str]]
    ) -> Generator[Output, None, tuple[Records, Routed]]:
        """Yield what is forwarded or rejected. Return the rest, as `Models.routes` routes them."""
        routed = self._routes.look_up(records.data, records.key_start, records.key_size)
        if routed.common is not None and routed.common >= 0:
            return records, routed
        targets = routed.target
        too_large = (targets <= _AWAY) & (records.value_size > forward.MAX_VALUE_BYTES)
        targets[too_large] = REFUSED
        which = np.flatnonzero(targets == REFUSED)
        for i, (key, value) in zip(which.tolist(), to_pairs(select(records, which)), strict=True):
            why = _TOO_LARGE if too_large[i] else why_refused(self._settings, key)
            yield Reject(key, value, *why, self._topic, self._partition, int(records.offset[i]))
        kind = forward.TRANSITIONS if self._models else forward.STEPS
        yield from forward.forward(self._forwarded, kind, self._partition, records, _AWAY - targets)
        here = np.flatnonzero(targets >= 0)
        if self._models:
            counts["forwarded", ""] += len(targets) - len(here) - len(which)
        return select(records, here), Routed(targets[here], routed.number[here], None)


class StepsProcessor(Processor):
    """One partition of the steps. It keeps no state: each model's home assembles them."""

    def __init__(
        self, settings: LearnSettings, forwarded: str, partition: int, layout: Layout
    ) -> None:
        self.counts = Counter()
        self._router = Router(settings, forwarded, partition, layout.homes)
        self._gap = forward.gap(forwarded, partition, layout.homes)

    def restore(self, records: Records) -> None:
        pass

    def restored(self) -> None:
        pass

    def process(self, topic: str, records: Records, now: int) -> Iterator[Output]:
        if len(records.offset):
            yield from self._router.route(records, self.counts)

    def gap(self, topic: str) -> Iterable[Output]:
        return (self._gap,)

    def tick(self, now: int, caught_up: bool) -> Iterable[Output]:
        return ()

    def checkpoint(self) -> Iterable[Output]:
        return ()

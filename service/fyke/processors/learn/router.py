"""Sends each record of an input partition on to its model's home, unless it is already there."""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator

import numpy as np

from fyke.core.records import Records, select, to_pairs
from fyke.processors.base import Layout, Output, Processor, Reject
from fyke.processors.learn import forward
from fyke.processors.learn.homes import home
from fyke.processors.learn.models import refusal
from fyke.processors.learn.routes import REFUSED, Routes
from fyke.settings.learn import LearnSettings


class Router:
    """Routes one partition of the transitions or of the steps. Steps are never at home."""

    def __init__(
        self, settings: LearnSettings, topic: str, forwarded: str, partition: int, homes: int
    ) -> None:
        self._settings, self._topic, self._forwarded = settings, topic, forwarded
        self._partition, self._homes = partition, homes
        self._kind = forward.TRANSITIONS if topic == settings.input else forward.STEPS
        self._here = partition if self._kind == forward.TRANSITIONS else homes
        self._routes = Routes(self._resolve)

    def _resolve(self, name: bytes) -> tuple[int, int]:
        return REFUSED if refusal(self._settings, name) else home(name, self._homes), 0

    def route(
        self, records: Records, counts: Counter[tuple[str, str]]
    ) -> Generator[Output, None, Records]:
        """Yield what is forwarded or rejected, and return the records that are at home."""
        homes, _, common = self._routes.look_up(records.data, records.key_start, records.key_size)
        if common == self._here:
            return records
        at_home = homes == self._here
        homes[~at_home & (records.value_size > forward.MAX_VALUE_BYTES)] = REFUSED
        refused = select(records, np.flatnonzero(homes == REFUSED))
        for (key, value), offset in zip(to_pairs(refused), refused.offset.tolist(), strict=True):
            why = "model", refusal(self._settings, key) or ""
            if not why[1]:
                why = "limit", f"a value over {forward.MAX_VALUE_BYTES:,} bytes cannot be forwarded"
            yield Reject(key, value, *why, self._topic, self._partition, offset)
        homes[at_home] = REFUSED
        if self._kind == forward.TRANSITIONS:
            counts["forwarded", ""] += int(np.count_nonzero(homes != REFUSED))
        yield from forward.forward(self._forwarded, self._kind, self._partition, records, homes)
        return select(records, np.flatnonzero(at_home))


class StepsProcessor(Processor):
    """One partition of the steps. It keeps no state: each model's home assembles them."""

    def __init__(
        self, settings: LearnSettings, forwarded: str, partition: int, layout: Layout
    ) -> None:
        assert settings.steps is not None
        self.counts = Counter()
        self._router = Router(settings, settings.steps, forwarded, partition, layout.homes)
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

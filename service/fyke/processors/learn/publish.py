"""Policies as records: one for a policy that fits, and else pages under a head.

A page holds a run of places, cut by an upper bound on their size, so it never outgrows a record and
its edges never move. A new version rewrites only the pages that changed. The edges are not stored:
a new owner cuts and writes every page once, which also heals a policies topic that was lost.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np

from fyke.core.records import Ints
from fyke.learning.learner import Learner, Summary
from fyke.processors.base import MAX_RECORD_BYTES
from fyke.processors.learn.forward import groups
from fyke.processors.learn.homes import page_key
from fyke.processors.learn.lists import Lists
from fyke.processors.learn.transcode import to_json

FORMAT = 1
PAGE_BYTES = 64 << 10
"""The bound on each of the first `_PAGES_OF_A_SIZE` pages. Later ones grow, so the head cannot."""
_PAGES_OF_A_SIZE = 4096
_CELLS = 1 << 17
"""How many pairs of a state and an action are encoded at a time."""
_NO_LISTS: dict[str, Any] = {name: [] for name in ("states", "best", "values", "q", "counts")}


@dataclass(slots=True, eq=False)
class Publication:
    """What has been published of one model."""

    name: bytes
    number: int
    """The model's number in its learner."""
    partition: int = 0
    version: int = 0
    page_count: int = 0
    """How many pages the topic holds, also from an earlier owner."""
    page_versions: list[int] = field(default_factory=list)
    edges: list[int] = field(default_factory=list)
    """The first place of each page, then the end of the last. Empty while one record is enough."""
    size: int = 0
    summary: Summary | None = None
    time: int | None = None


Written = tuple[Publication, bytes, bytes | None]
"""A model, and a key and value for its partition of the policies topic."""


class Publisher:
    """Writes the policies of one learner's models, in the format `spelling`."""

    def __init__(self, learner: Learner, spelling: str = "msgpack") -> None:
        self._learner = learner
        self._is_json = spelling == "json"
        options = learner.options
        self._common = {
            "format": FORMAT,
            "algorithm": options.algorithm,
            "actions": msgspec.Raw(msgspec.msgpack.encode(options.actions)),
            "options": msgspec.Raw(msgspec.msgpack.encode(options)),
        }
        self._chunk = max(1, _CELLS // options.action_count)
        self._most_in_one = MAX_RECORD_BYTES // (10 * options.action_count + 13)
        # A value, a count, a spread and a mask for each action, at their longest.
        self._row_bound = (77 if self._is_json else 28) * options.action_count + 48

    def changes(self, models: list[Publication], settled: bool = True) -> Iterator[Written]:
        """Yield a new version of each model that changed. `models` is by number."""
        numbers, places = self._learner.take_changed()
        small: list[Publication] = []
        rows = 0
        for number, which in groups(numbers):
            model, changed = models[number], places[which]
            model.size = max(model.size, int(changed.max()) + 1)
            model.summary = self._learner.summary(number)
            model.version += 1
            if model.edges or model.size > self._most_in_one:
                yield from self._paged(model, changed, settled)
                continue
            small.append(model)
            if (rows := rows + model.size) >= self._chunk:
                yield from self.whole(small, settled)
                small, rows = [], 0
        yield from self.whole(small, settled)

    def whole(self, models: list[Publication], settled: bool) -> Iterator[Written]:
        """Yield all of each model's present version, in one record if that can hold it."""
        fitting = [model for model in models if 0 < model.size <= self._most_in_one]
        if fitting:
            lists = Lists(self._learner, [(model.number, 0, model.size) for model in fitting])
            starts = dict(zip(fitting, lists.starts, strict=True))
        for model in models:
            if model.size <= self._most_in_one:
                body = lists.cut(starts[model], model.size) if model.size else _NO_LISTS
                value = self._head(model, body, settled)
                if len(value) + len(model.name) <= MAX_RECORD_BYTES:
                    yield model, model.name, value
                    yield from self._drop_spare_pages(model)
                    continue
            yield from self._paged(model, np.empty(0, np.int64), settled)

    def _paged(self, model: Publication, changed: Ints, settled: bool) -> Iterator[Written]:
        edges = model.edges = model.edges or [0]
        if model.size > edges[-1] and model.page_versions:
            del edges[-1], model.page_versions[-1]  # The last page may have room for more.
        stale = np.zeros(len(edges), np.bool_)
        stale[np.searchsorted(edges, changed, "right") - 1] = True
        pages: list[int] = []
        rows = 0
        for page in np.flatnonzero(stale[:-1]).tolist():
            pages.append(page)
            if (rows := rows + edges[page + 1] - edges[page]) >= self._chunk:
                yield from self._rewrite(model, pages)
                pages, rows = [], 0
        yield from self._rewrite(model, pages)
        while edges[-1] < model.size:
            yield from self._extend(model)
        yield model, model.name, self._head(model, _NO_LISTS, settled)
        yield from self._drop_spare_pages(model)

    def _rewrite(self, model: Publication, pages: list[int]) -> Iterator[Written]:
        ranges = [(model.number, model.edges[page], model.edges[page + 1]) for page in pages]
        if ranges:
            lists = Lists(self._learner, ranges)
            for page, start, (_, first, end) in zip(pages, lists.starts, ranges, strict=True):
                model.page_versions[page] = model.version
                yield self._page(model, page, lists.cut(start, end - first))

    def _extend(self, model: Publication) -> Iterator[Written]:
        """Cut the next places into new pages."""
        first = model.edges[-1]
        count = min(model.size - first, self._chunk)
        lists = Lists(self._learner, [(model.number, first, first + count)])
        bounds = self._row_bound + lists.state_sizes * (6 if self._is_json else 1)
        ends = np.append(0, np.cumsum(bounds))
        budget = PAGE_BYTES * min(1 + len(model.page_versions) // _PAGES_OF_A_SIZE, 12)
        cuts = [0]
        while cuts[-1] < count:
            fits = int(ends.searchsorted(ends[cuts[-1]] + budget, "right")) - 1
            cuts.append(max(fits, cuts[-1] + 1))
        if first + count < model.size and len(cuts) > 2:
            cuts.pop()  # The next call fills this one up.
        for start, end in pairwise(cuts):
            model.edges.append(first + end)
            model.page_versions.append(model.version)
            yield self._page(model, len(model.page_versions) - 1, lists.cut(start, end - start))

    def _drop_spare_pages(self, model: Publication) -> Iterator[Written]:
        for page in range(len(model.page_versions), model.page_count):
            yield model, page_key(model.name, page), None
        model.page_count = len(model.page_versions)

    def _page(self, model: Publication, page: int, lists: dict[str, Any]) -> Written:
        record = {"model": model.name.decode(), "version": model.version, **lists}
        return model, page_key(model.name, page), self._encode(record)

    def _head(self, model: Publication, lists: dict[str, Any], settled: bool) -> bytes:
        assert model.summary is not None
        figures = model.summary._asdict()
        del figures["diverged"]
        return self._encode(
            {
                "model": model.name.decode(),
                "version": model.version,
                "updates": figures.pop("updates"),
                **self._common,
                "summary": figures | {"settled": settled},
                "pages": model.page_versions,
                **lists,
            }
        )

    def _encode(self, record: dict[str, Any]) -> bytes:
        value = msgspec.msgpack.encode(record)
        return to_json(value) if self._is_json else value


def policy_records(learner: Learner, names: list[str]) -> Iterator[dict[str, Any]]:
    """Finish planning, and yield the records of a first version of each model that has learned.

    `names` is by the models' numbers. This uses up `learner.take_changed`.
    """
    learner.plan()
    models = [Publication(name.encode(), number) for number, name in enumerate(names)]
    for _, _, value in Publisher(learner).changes(models):
        assert value is not None
        yield msgspec.msgpack.decode(value)

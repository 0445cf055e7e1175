"""Writes what has changed in a learner's table and window of ids, and reads it back."""

from collections.abc import Iterator, Sequence

import numpy as np

from fyke.core.memory import grown
from fyke.core.records import NULL, Floats, Ints, Records, select
from fyke.learning import saved
from fyke.learning import table as tb
from fyke.learning.index import Spans, StateIndex
from fyke.learning.saved import Stored, fixed, require
from fyke.learning.window import DIGEST, MODEL, POSITION, IdWindow

_IDS_A_RECORD = 4096


class Archive:
    """Knows each model's prefix, and what of it is stored."""

    def __init__(self, index: StateIndex, window: IdWindow, actions: int, fields: int) -> None:
        self._index, self._window, self._fields = index, window, fields
        self._layout = np.dtype(
            [("place", "<i4"), ("blocked", "u1", (actions,)), ("cells", "<f8", (actions, fields))]
        )
        self._models = 0
        self._prefixes, self._bounds = np.zeros(0, np.uint8), np.zeros(1, np.int64)
        self._figures = np.zeros((0, tb.FIGURES))
        self._runs = np.zeros((0, 3), np.int64)
        """The model, first position and end of each stored run of ids."""
        self._latest = saved.Latest()
        self._ids: list[Ints] = []

    def add_model(self, prefix: bytes) -> None:
        start = self._bounds[self._models]
        self._models += 1
        self._prefixes = grown(self._prefixes, start + len(prefix))
        self._prefixes[start : start + len(prefix)] = np.frombuffer(prefix, np.uint8)
        self._bounds = grown(self._bounds, self._models + 1)
        self._bounds[self._models] = start + len(prefix)
        self._figures = grown(self._figures, self._models)

    def prefix_sizes(self, model: Ints) -> Ints:
        return self._bounds[model + 1] - self._bounds[model]

    def records(self, model: Ints, kind: int, key: Sequence[Spans], value: Spans) -> Records:
        """Return records of one kind for those models."""
        prefix = Spans(self._prefixes, self._bounds[model], self.prefix_sizes(model))
        return saved.records(prefix, kind, key, value)

    def save(self, table: tb.Table) -> Iterator[Records]:
        """Yield the changes since the last call."""
        figures = table.figures[: self._models]
        changed = np.flatnonzero((figures != self._figures[: self._models]).any(axis=1))
        if not len(changed):
            return
        yield from self._save_ids(figures[:, tb.IDS], self._figures[: self._models, tb.IDS])
        self._figures[changed] = figures[changed]
        for piece in saved.pieces(self.prefix_sizes(changed) + 8 * tb.FIGURES):
            yield self.records(changed[piece], saved.MODEL, [], fixed(figures[changed[piece]]))
        rows = tb.take_marked(table.marks[: len(self._index)], tb.UNSAVED)
        model = self._index.models(rows)
        sizes = self.prefix_sizes(model) + self._index.sizes(rows) + self._layout.itemsize
        for piece in saved.pieces(sizes):
            some = rows[piece]
            values = np.empty(len(some), self._layout)
            values["place"], values["blocked"] = table.place[some], table.blocked[some]
            values["cells"] = table.cells[some][:, :, : self._fields]
            yield self.records(model[piece], saved.ROW, [self._index.packed(some)], fixed(values))

    def _save_ids(self, now: Floats, before: Floats) -> Iterator[Records]:
        """Store the new ids in runs, and delete the runs that have left the window."""
        if np.array_equal(now, before):
            return
        oldest = now - self._window.length
        expired = self._runs[:, 2] <= oldest[self._runs[:, 0]]
        gone, self._runs = self._runs[expired], self._runs[~expired]
        for piece in saved.pieces(self.prefix_sizes(gone[:, 0]) + 9):
            model, first = gone[piece, 0], gone[piece, 1]
            null = Spans(np.zeros(0, np.uint8), np.zeros_like(model), np.full(len(model), NULL))
            yield self.records(model, saved.IDS, [fixed(first)], null)

        log = self._window.log
        log = log[max(0, len(log) - int((now - before).sum())) :]
        log = log[log[:, POSITION] >= np.maximum(before, oldest)[log[:, MODEL]]]
        log = log[log[:, MODEL].argsort(kind="stable")]
        opens = np.diff(log[:, MODEL], prepend=-1) != 0
        starts = np.flatnonzero(opens | (log[:, POSITION] % _IDS_A_RECORD == 0))
        counts = np.diff(starts, append=len(log))
        model, first = log[starts, MODEL], log[starts, POSITION]
        self._runs = np.concatenate([self._runs, np.column_stack([model, first, first + counts])])
        digests = fixed(log[:, DIGEST]).data
        for piece in saved.pieces(self.prefix_sizes(model) + 8 * counts):
            value = Spans(digests, 8 * starts[piece], 8 * counts[piece])
            yield self.records(model[piece], saved.IDS, [fixed(first[piece])], value)

    def restore(self, model: Ints, records: Records) -> None:
        """Take stored records in log order."""
        wanted = (model >= 0) & (records.key_size >= 0)
        self._latest.add(model[wanted], select(records, wanted))

    def stored(self) -> Iterator[tuple[int, Stored]]:
        """Yield the records that are still live, by kind."""
        latest, self._latest = self._latest, saved.Latest()
        for model, records in latest.drain():
            sizes = self.prefix_sizes(model)
            require(sizes < records.key_size, "a key is cut short")
            at = records.key_start + sizes
            kinds = records.data[at]
            for kind in np.flatnonzero(np.bincount(kinds)).tolist():
                which = kinds == kind
                yield kind, Stored(model[which], select(records, which), at[which] + 1)

    def restore_rows(self, table: tb.Table, rows: Ints, stored: Stored) -> None:
        values = stored.values(self._layout)
        require(np.isfinite(values["cells"]), "a value is not finite")
        require(~values["blocked"].all(axis=1), "a mask allows nothing")
        table.place[rows], table.blocked[rows] = values["place"], values["blocked"]
        table.cells[rows, :, : self._fields] = values["cells"]

    def restore_other(self, table: tb.Table, kind: int, stored: Stored) -> None:
        require(kind in (saved.MODEL, saved.IDS), "a key is of an unknown kind")
        if kind == saved.MODEL:
            table.figures[stored.model] = stored.values(np.dtype(("<f8", (tb.FIGURES,))))
            return
        first, (counts, digests) = stored.number(np.int64), stored.integers()
        runs = np.column_stack([stored.model, first, first + counts])
        self._runs = np.concatenate([self._runs, runs])
        position = np.arange(len(digests)) + (first - counts.cumsum() + counts).repeat(counts)
        self._ids.append(np.column_stack([stored.model.repeat(counts), position, digests]))

    def restored(self, table: tb.Table) -> None:
        """Check that the records belong together, and count them all as saved."""
        count, figures = len(self._index), table.figures[: self._models]
        counts = figures[:, [tb.UPDATES, tb.STATES, tb.IDS]]
        require((counts >= 0) & (counts % 1 == 0) & (counts < 2**53), "a count is no count")
        rows = np.flatnonzero(table.place[:count] >= 0)
        model, states = self._index.models(rows), figures[:, tb.STATES].astype(np.int64)
        require(np.bincount(model, minlength=len(states)) == states, "some states are missing")
        places = np.sort((states.cumsum() - states)[model] + table.place[rows])
        require(places == np.arange(len(rows)), "two states have one place")
        table.marks[:count] = tb.UNPUBLISHED
        self._figures[: self._models] = figures

        if self._ids:
            log, self._ids = np.concatenate(self._ids), []
            log = log[np.lexsort([log[:, POSITION], log[:, MODEL]])]
            apart = np.diff(log[:, :DIGEST], axis=0).any(axis=1)
            inside = log[:, POSITION] < figures[log[:, MODEL], tb.IDS]
            require(apart.all() and (inside & (log[:, POSITION] >= 0)).all(), "runs of ids overlap")
            self._window.load(log, table.figures)

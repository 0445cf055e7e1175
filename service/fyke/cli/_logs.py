"""Learning from files: each record goes to its model, through the service's own decoder."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import msgspec
import numpy as np

from fyke.cli._curve import Curve
from fyke.core.keys import KeyTable
from fyke.core.memory import grown
from fyke.core.records import NULL, Ints, Records, as_array, select
from fyke.core.terminal import harmless
from fyke.learning import create, transitions
from fyke.learning.learner import DivergenceError, Learner
from fyke.learning.options import BanditOptions, Options
from fyke.learning.screen import DIVERGENCE
from fyke.processors.base import Reject
from fyke.processors.learn.decode import Decoder
from fyke.processors.learn.fields import MISSING, NAMES, NOT_A_MAP, explain
from fyke.processors.learn.steps import Assembled, Assembler
from fyke.processors.scan.sources import open_source
from fyke.settings.duration import milliseconds
from fyke.settings.learn import LearnSettings, name_problem
from fyke.shipping.logs import LogError, LogReader, Piece

_SHOWN = 5


@contextmanager
def open_log(name: str, options: Options) -> Iterator[LogReader]:
    """Open a file of records, and put its name before any error about it."""
    try:
        with open_source(name) as file:
            yield LogReader(file, options)
    except LogError as error:
        raise LogError(f"{'standard input' if name == '-' else name}: {error}") from None


def ahead(reader: LogReader) -> Iterator[Piece]:
    """Yield a file's pieces, while another core reads the next."""
    pieces = iter(reader)
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, pieces, None)
        while piece := coming.result():
            coming = pool.submit(next, pieces, None)
            yield piece


def problem_of(reader: LogReader, records: Records, i: int, problem: int, options: Options) -> str:
    """Spell what the decoder found wrong with a record of a file, and show the field."""
    which, fault = divmod(int(problem), 8)
    if fault == NOT_A_MAP:
        return f"this is not {'a JSON object' if reader.format == 'json' else 'a MessagePack map'}"
    reason, start = explain(problem, dimensions=options.dimensions)[1], records.value_start[i]
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        record = msgspec.msgpack.decode(records.data[start : start + records.value_size[i]].data)
        if fault != MISSING:
            reason += f" (it is {record[NAMES[which]]!r:.80})"
    return reason


@dataclass
class Family:
    """The models of one table of the settings."""

    learner: Learner
    decoder: Decoder
    names: list[str] = field(default_factory=list)


class FileLearning:
    """Stops at the first record that cannot be used, unless it is to skip those."""

    def __init__(
        self, settings: LearnSettings, default_name: str, skip_bad: bool, curve: Curve | None
    ) -> None:
        self.families: dict[str, Family] = {}
        self._settings, self._default, self._skip_bad = settings, default_name, skip_bad
        self._curve = curve
        self._names = KeyTable()
        self._routes = np.zeros((0, 2), np.int64)
        """For each name, the position of its family and its number there. -1 if it has none."""
        self._counts: Counter[str] = Counter()

    def read(self, files: Sequence[str], steps: bool | None) -> None:
        """Learn the files in order. `steps` says what they hold, or leaves that to be seen."""
        tables = self._settings.model
        options = tables[self._settings.table_for(self._default) or next(iter(tables))]
        for name in files:
            with open_log(name, options) as self._reader:
                self._read(steps, isinstance(options, BanditOptions))
        if self._counts["skipped"]:
            print(f"fyke: skipped {self._counts['skipped']:,} records", file=sys.stderr)
        if not self._counts["learned"]:
            raise LogError(f"there is no transition to learn from in {', '.join(files)}")
        if self._curve:
            self._curve.finish()

    def _read(self, steps: bool | None, is_bandit: bool) -> None:
        settings, assembler = self._settings, None
        for piece in ahead(self._reader):
            if steps is None:
                whole = "next_state" in piece.some or (
                    is_bandit and {"state", "action", "reward"} <= piece.every
                )
                steps = "episode" in piece.some and not whole
            records, routes = self._routed(self._named(piece.records))
            if not steps:
                self._learn(records, routes)
                continue
            if assembler is None:
                window = milliseconds(settings.window) / 1000
                assembler = Assembler(window, settings.default_reward, settings.max_waiting)
            kinds = [isinstance(f.learner.options, BanditOptions) for f in self.families.values()]
            self._take(assembler.feed(records, one_step=np.array(kinds, np.bool_)[routes[:, 0]]))
        if assembler is not None:
            self._take(assembler.finish())

    def _take(self, pieces: Iterable[Assembled | Reject]) -> None:
        for piece in pieces:
            if isinstance(piece, Assembled):
                self._learn(*self._routed(piece.records))
            else:
                # A late reward or an action before any state is a fact of the log, not a flaw.
                self._bad(piece.offset, piece.reason, piece.kind in ("late", "state", "repeat"))

    def _named(self, records: Records) -> Records:
        """Give the default name to the records that have none."""
        name, unnamed = as_array(self._default.encode()), records.key_size == NULL
        return records._replace(
            data=np.concatenate([records.data, name]),
            key_start=np.where(unnamed, len(records.data), records.key_start),
            key_size=np.where(unnamed, len(name), records.key_size),
        )

    def _routed(self, records: Records) -> tuple[Records, Ints]:
        """Return the records that have a model, and their routes."""
        known = len(self._names)
        ids = self._names.add_spans(records.data, records.key_start, records.key_size)
        self._routes = grown(self._routes, len(self._names), -1)
        for new in range(known, len(self._names)):
            self._add_model(new)
        routes = self._routes.take(ids, axis=0)
        lost = routes[:, 0] < 0
        if not lost.any():
            return records, routes
        for i in np.flatnonzero(lost).tolist():
            name = self._names.key(ids[i])
            reason = name_problem(name) or f"the settings have no model {name.decode()!r}"
            self._bad(records.offset[i], reason)
        return select(records, ~lost), routes[~lost]

    def _add_model(self, key: int) -> None:
        name = self._names.key(key)
        table = None if name_problem(name) else self._settings.table_for(name.decode())
        if table is None:
            return
        if table not in self.families:
            options = self._settings.model[table]
            self.families[table] = Family(create(options), Decoder(options))
        family = self.families[table]
        family.names.append(name.decode())
        self._routes[key] = list(self.families).index(table), family.learner.add_model()
        if self._curve and not self._curve.name:
            self._curve.follow(name.decode(), family.learner)

    def _learn(self, records: Records, routes: Ints) -> None:
        for position, family in enumerate(self.families.values()):
            mine = routes[:, 0] == position if len(self.families) > 1 else slice(None)
            some, model, start = select(records, mine), routes[mine, 1].copy(), 0
            while start < len(model):
                length = family.decoder.block
                if self._curve and position == 0:
                    length = min(length, self._curve.room())
                block = slice(start, start + length)
                self._learn_block(family, select(some, block), model[block])
                start += length

    def _learn_block(self, family: Family, records: Records, model: Ints) -> None:
        learner, (batch, _, problems) = family.learner, family.decoder.read(records, model)
        verdict = learner.learn(batch)
        self._counts["learned"] += int(np.count_nonzero(verdict == transitions.LEARNED))

        bad = np.flatnonzero((problems != 0) | (verdict >= transitions.REJECTED))
        for i in bad[:_SHOWN].tolist():
            if problems[i]:
                self._bad(
                    records.offset[i],
                    problem_of(self._reader, records, i, problems[i], learner.options),
                )
            else:
                self._bad(records.offset[i], learner.reason(batch, i, verdict[i]))
        self._counts["skipped"] += len(bad[_SHOWN:])
        if (verdict == transitions.DIVERGED).any():
            raise DivergenceError(DIVERGENCE)

    def _bad(self, offset: int, reason: str, skip: bool = False) -> None:
        message = f"{self._reader.where(offset)}: {reason}"
        if not (skip or self._skip_bad):
            raise LogError(message)
        self._counts["skipped"] += 1
        if self._counts["skipped"] <= _SHOWN:
            print(f"fyke: {harmless(message)}", file=sys.stderr)

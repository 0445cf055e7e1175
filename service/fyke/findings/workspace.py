"""One thread's memory for the second pass, and the loop that gives the kernel what it lacks."""

import threading
from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np

from fyke.core.memory import grown
from fyke.core.records import Bytes, Ints
from fyke.findings.events import Details, Events
from fyke.findings.kernels import layout, state, step
from fyke.findings.kernels.layout import CONFIRM, DIRECT, MASK, SEARCH, Shortage
from fyke.findings.kernels.search import BLOCK
from fyke.findings.plan import Plan, digest
from fyke.findings.program import Program
from fyke.matching.scanning import Ends
from fyke.matching.syntax import Ranges, charsets

_NO_CAPTURES = tuple(np.zeros((3, 0), np.int64))
_GROWING = {
    layout.NEEDS_QUEUE: "queue",
    layout.NEEDS_EVENTS: "events",
    layout.NEEDS_CAPTURES: "captures",
    layout.NEEDS_OUT: "out",
}


class Store(Protocol):
    """Where a set of streams keeps its state."""

    rows: Any
    arena: Bytes
    used: int

    def make_room(self, size: int) -> None: ...


class Workspace:
    """Runs a plan's tasks. Threads may share one, but take turns."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._lock = plan, threading.Lock()
        self._tasks = tasks = layout.Task.rows(len(plan.tasks) + 1)  # the last is a spare
        for name in {name for task in plan.tasks for name in task.fields}:
            tasks[name][:-1] = [task.fields.get(name, 0) for task in plan.tasks]
        tasks["kind"][-1] = layout.TEST
        saved = np.flatnonzero(tasks["kind"] != layout.TEST)
        maskers = np.flatnonzero(tasks["makes"] == MASK)
        far = (tasks["kind"] == SEARCH) & (tasks["reach"] > plan.history - state.CONTEXT)
        self._owners = np.array(plan.owners, np.int64).reshape(-1, 2)
        self._unready = np.ones(len(self._owners), bool)
        self._sets: dict[Ranges, tuple[int, int]] = {}
        self._code_size = self._ranges_size = self._tables_size = 0
        longest = max(plan.history, BLOCK) + 8
        self._work = layout.Pass(
            utf8=plan.utf8,
            history=plan.history,
            tasks=tasks,
            tests=np.array(plan.tests, layout.Test.rows(0).dtype),
            owners=self._owners.ravel(),
            maskers=maskers,
            masker_key=digest(np.sort(tasks["fingerprint"][maskers]).astype("<i8").tobytes()),
            far_reaching=np.flatnonzero(far),
            by_fingerprint=saved[np.argsort(tasks["fingerprint"][saved])],
            lookback=plan.lookback,
            keeps_last_line=plan.keeps_last_line,
            masks_lines=(tasks["kind"][maskers] == CONFIRM).any(),
            code=layout.Instruction.rows(0),
            threads=layout.Thread.rows(0),
            tables=[],
            ranges=[],
            stack=layout.Frame.rows(layout.STACK_FRAMES),  # only what is touched takes memory
            memo=np.zeros(layout.MEMO_WORDS, np.int64),
            registers=[],
            ended=np.zeros(longest, np.uint8),
            found=layout.Span.rows(longest),
            suspended=layout.Thread.rows(0),
            tickets=[],
            byte_counts=np.zeros(256, np.int64),
            scratch=[],
            active=np.zeros(len(tasks), np.int32),
            queue=layout.Candidate.rows(64),
            hidden=[],
            slots=layout.Slot.rows(0),
            arena=[],
            events=layout.Event.rows(64),
            captures=layout.Capture.rows(64),
            out=np.zeros(1 << 12, np.uint8),
        )
        self._hides = len(maskers) > 0
        self.admit(2 * plan.history + 2 * BLOCK)

    @property
    def span(self) -> int:
        """The span that the last run stopped at."""
        return self._work.span

    def admit(self, kept: int) -> None:
        """Make room for streams that have kept this much text."""
        with self._lock:
            self._grow("scratch", 2 * kept + layout.FIRST_COPY + 2 * self._plan.history + 4 * BLOCK)
            self._grow("hidden", len(self._work.scratch))

    def run(
        self,
        store: Store,
        data: Bytes,
        spans: tuple[Ints, Ints, Ints],
        ends: Ends,
        reached: tuple[int, int],
    ) -> Events:
        """Go on from the span and byte `reached` to where `ends` stops, and return the events."""
        work = self._work
        with self._lock:
            if np.count_nonzero(unready := self._unready[ends.rule]):
                hit = np.unique(ends.rule[unready])
                self._compile(self._owners[hit].ravel().tolist())
                self._unready[hit] = False
            if self._hides:
                self._grow("hidden", int(spans[1].max(initial=0)))
            (work.span, work.consumed), work.hit = reached, 0
            work.kept_events = work.kept_captures = work.kept_out = work.disordered = 0
            while True:
                if work.slots is not store.rows or work.arena is not store.arena:
                    work.slots, work.arena = store.rows, store.arena
                work.arena_used = store.used
                try:
                    step.process(work.address, data, *spans, *ends)
                except Shortage:
                    store.used = work.arena_used
                    self._provide(store)
                else:
                    store.used = work.arena_used
                    return self._events()

    def _events(self) -> Events:
        work = self._work
        rows = _table(work.events, work.event_count)
        if work.disordered:
            rows = rows[np.lexsort((rows[:, 1], rows[:, 2], rows[:, 0]))]
        span, rule, end, *columns = rows.T.copy()
        count = work.capture_count
        columns.extend(_table(work.captures, count).T.copy() if count else _NO_CAPTURES)
        return Events(span, rule, end, Details._make([*columns, work.out[: work.out_size].copy()]))

    def _provide(self, store: Store) -> None:
        work = self._work
        if work.need == layout.NEEDS_ARENA:
            store.make_room(work.needed)
        elif work.need == layout.NEEDS_PROGRAM:  # whoever needs one of these soon needs them all
            self._compile([work.needed, *work.maskers.tolist(), *work.far_reaching.tolist()])
        else:
            self._grow(_GROWING[work.need], 2 * work.needed)

    def _grow(self, name: str, length: int) -> None:
        if length > len(array := getattr(self._work, name)):
            setattr(self._work, name, grown(array, length))

    def _compile(self, indices: Iterable[int]) -> None:
        """Add the programs of some tasks, and those of their filters."""
        for index in indices:
            task = self._tasks[index]
            if index < 0 or task["size"]:
                continue
            tests = self._plan.tests[task["first_test"] :][: task["test_count"]]
            self._compile(test[0] for test in tests)
            if task["kind"] != DIRECT:
                self._install(index)

    def _install(self, index: int) -> None:
        program, first = self._plan.tasks[index].program, self._code_size
        rows = []
        for each in program.steps:
            table, ranges = self._set(each.chars.ranges) if each.chars else (each.argument, 0)
            rows.append((each.op, each.next, each.other, table, ranges, each.bit, each.idle, 0))
        self._code_size += len(rows)
        for name in ("code", "threads"):
            self._grow(name, self._code_size)
        for name in ("suspended", "tickets"):
            self._grow(name, len(rows))
        self._grow("registers", program.registers)
        self._work.code[first : self._code_size] = rows
        task = self._tasks[index]
        task["size"], task["first"], task["entry"] = len(rows), first, program.entry
        task["opening"], task["registers"] = self._opening(program), program.registers
        firsts = np.flatnonzero(_bytes_of(program.opening[0], self._plan.utf8))
        task["first_byte"] = firsts[0] if len(firsts) == 1 else -1
        task["anchored"] = program.anchored and task["kind"] != layout.TEST
        task["width"], task["linear"] = (program.bits + 63) // 64, program.linear

    def _set(self, ranges: Ranges) -> tuple[int, int]:
        """Return where a set's table and its ranges beyond ASCII are."""
        if ranges not in self._sets:
            wide = charsets.clip(ranges, 0x80, charsets.INVALID) if self._plan.utf8 else ()
            edges = [len(wide), *(edge for each in wide for edge in each)]
            self._sets[ranges] = (
                self._add_tables(_bytes_of(ranges, self._plan.utf8)),
                self._ranges_size,
            )
            self._ranges_size += len(edges)
            self._grow("ranges", self._ranges_size)
            self._work.ranges[self._ranges_size - len(edges) : self._ranges_size] = edges
        return self._sets[ranges]

    def _opening(self, program: Program) -> int:
        *opening, lead = (
            _bytes_of(s, self._plan.utf8) > 0 for s in (*program.opening, program.lead)
        )
        bits = np.packbits(opening, axis=0, bitorder="little")[0]
        return self._add_tables(np.concatenate([bits, lead]))

    def _add_tables(self, entries: Bytes) -> int:
        at = self._tables_size
        self._tables_size += len(entries)
        self._grow("tables", self._tables_size)
        self._work.tables[at : self._tables_size] = entries
        return at


def _bytes_of(ranges: Ranges, utf8: bool) -> Bytes:
    """Return what a set says about a character that starts with each byte."""
    table = np.zeros(256, np.uint8)
    for low, high in charsets.clip(ranges, 0, 0xFF):
        table[low : high + 1] = layout.YES
    if utf8 and ranges and ranges[-1][1] > 0x7F:
        table[0x80:] = layout.DECODE
    return table


def _table(rows: np.ndarray, count: int) -> Ints:
    """View the first rows of an array of blocks as a table of integers."""
    return np.ndarray((count, rows.itemsize // 8), np.int64, rows)

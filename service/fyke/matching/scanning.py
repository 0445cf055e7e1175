"""One thread's engines and buffers, and the loop that keeps the kernel going."""

import functools
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numba import types

from fyke.core.records import Bytes, Ints
from fyke.matching.automaton import Compiled
from fyke.matching.groups import MAX_PIECES, Part, Running
from fyke.matching.kernels import driver
from fyke.matching.kernels.layout import BLOCK, QUAD, TILE, Piece, Scanner, Spans, Work
from fyke.matching.kernels.survey import spread_tails
from fyke.matching.planner import FIRST_REVIEW, Planner
from fyke.matching.relief import survey

if TYPE_CHECKING:
    from fyke.matching.streams import Streams

BUDGET = 1 << 16
"""How many ends a batch gathers, by default, before it hands them over."""
MAX_SPANS = (1 << 31) - 1
NO_SLOTS = np.zeros(0, np.int64)

END = np.dtype([("rule", "<i8"), ("end", "<i8")])

_NO_ENDS = np.zeros(0, END)
_BYTE = np.dtype(np.uint8)
_LOADING = threading.Lock()
_MANY, _SLAB = 1 << 14, 1 << 21
_SAMPLE = 1 << 15


class Ends(NamedTuple):
    """Part of a batch's ends, as columns sorted by span, then end, then rule.

    So far, `done` spans are wholly scanned, and `consumed` bytes of the next.
    """

    span: Ints
    rule: Ints
    end: Ints
    done: int
    consumed: int


def load_kernel() -> Any:
    """Return the scan, compiled once for all arrays, whether or not they can be written."""
    data = types.Array(types.uint8, 1, "C", readonly=True)
    with _LOADING:
        if not driver.scan.signatures:
            driver.scan.compile((types.int64, types.int64, types.int64, data, types.int64))
            driver.scan.disable_compile()
    return driver.scan


class Engines:
    """Runs compiled rules. Whoever calls a kernel on this memory must hold `lock`."""

    def __init__(self, compiled: Compiled, memory: int, plan: list[Part] | None = None) -> None:
        self.compiled, self.memory, self.lock = compiled, memory, threading.Lock()
        automaton, nodes = compiled.automaton, 2 * compiled.automaton.size
        self.work = Work(
            automaton=automaton,
            marks=np.zeros(nodes, np.int64),
            stack=np.empty(2 * nodes, np.int32),
            found=np.empty(nodes, np.int32),
            accepted=np.empty(nodes, np.int32),
            events=np.empty(4 * nodes, np.int32),
        )
        # The smallest block can end each rule at every offset, in two engines.
        self._block_ends = max(2 * BLOCK, 4 * driver.SMALLEST_BLOCK * compiled.rule_count)
        self.scanner = Scanner(
            automaton=automaton,
            work=self.work,
            one=Spans(starts=[0], sizes=[0], slots=[0]),
            budget=BUDGET,
            block_limit=BLOCK,
            pieces=Piece.rows(MAX_PIECES),
            stage=np.empty(BLOCK + TILE, np.uint8),
            loud=np.empty(TILE // QUAD + 128, np.int32),
            trace=np.empty(TILE // QUAD + 64, np.int32),
            ends=np.empty(2 * (BUDGET + self._block_ends), np.int64),
            spare=np.empty(2 * self._block_ends, np.int64),
            tally=np.empty(BLOCK + 64, np.int32),
            muted=np.zeros(compiled.rule_count, np.int64),
            sample=np.empty(_SAMPLE, np.uint8),
            fuel=FIRST_REVIEW,
        )
        self._address = self.scanner.address
        self._end_bytes = self.scanner.ends.data.cast("B")
        self.planner: Planner | None = Planner(compiled)
        self.running: list[Running] = []
        self.retired = {"misses": 0, "clears": 0}
        self._sample, self._slab = b"", np.zeros(0, np.int64)
        self.install(plan or [Part(np.arange(compiled.rule_count))])

    @functools.cached_property
    def _scan(self) -> Any:
        return load_kernel()

    def install(self, plan: list[Part]) -> None:
        """Carry out a plan from now on. Streams hold nodes, so they need no change."""
        kept = {running.part: running for running in self.running if running.part in plan}
        for name in self.retired:
            gone = (run.group.cache for run in self.running if run.part not in kept)
            self.retired[name] += sum(getattr(cache, name) for cache in gone)
        self.running = [
            kept.get(part) or Running(self.compiled, self.work, part, int(self.memory * part.share))
            for part in plan
        ]
        nodes = 2 * self.compiled.automaton.size * len(plan)
        self.scanner.left = np.empty(nodes + BLOCK, np.int32)
        self.refresh()

    def refresh(self) -> None:
        """Tell the kernel of a change to the groups."""
        scanner, groups = self.scanner, [running.group for running in self.running]
        scanner.groups = [group.address for group in groups]
        scanner.staging = any(group.lanes for group in groups)
        scanner.unordered = len(groups) > 1 or self.running[0].part.cuts is not None
        scanner.spent = sum(sum(running.costs()) for running in self.running)

    def warm_up(self) -> None:
        """Load the kernels that only a change of plan needs."""
        with self.lock:
            survey(self.work, self.running[0], b"")
            spread_tails(self.work.address, np.zeros(self.compiled.automaton.size, np.uint8))

    def sample(self) -> bytes:
        """Return some of the latest text."""
        self._sample = (self._sample + self.scanner.sample[: self.scanner.sampled].tobytes())[
            -_SAMPLE:
        ]
        self.scanner.sampled = 0
        return self._sample

    def _resume(self, streams: "Streams", data: Bytes, spans: Spans, status: int = 0) -> bool:
        """Scan on until the spans are done, which returns True, or the budget of ends is spent."""
        while status != driver.BUDGET_SPENT:
            if status == driver.STORE_FULL:
                streams.make_room(self.scanner.left_count)
            elif status == driver.REVIEW and self.planner:
                self.planner.review(self)
            elif status == driver.REVIEW:
                self.scanner.fuel = FIRST_REVIEW
            status = self._scan(self._address, streams.address, spans.address, data, 0)
            if status >= 0:
                return True
        return False

    def batch(self, streams: "Streams", data: Bytes, spans: Spans, budget: int) -> Iterator[Ends]:
        """Yield the ends of checked spans, in parts."""
        scanner, span, consumed, finished = self.scanner, 0, 0, False
        while not finished:
            with self.lock:
                scanner.span, scanner.consumed, scanner.end_count = span, consumed, 0
                scanner.budget, scanner.rule_shift = min(max(budget, 1), BUDGET), 32
                try:
                    finished = self._resume(streams, data, spans)
                finally:
                    scanner.budget = BUDGET
                span, consumed = scanner.span, scanner.consumed
                keys, ends = scanner.ends[: 2 * scanner.end_count].reshape(-1, 2).T
                columns = self._fresh(3 * len(keys)).reshape(3, -1)
                np.bitwise_and(keys, 0xFFFFFFFF, out=columns[0])
                np.right_shift(keys, 32, out=columns[1])
                columns[2] = ends
                part = Ends(columns[0], columns[1], columns[2], span, consumed)
            yield part

    def chunk(self, streams: "Streams", text: Any, slot: int) -> np.ndarray:
        """Return the ends that one chunk decides. Every line here shows in a call's time."""
        try:
            data = np.frombuffer(text, _BYTE)
        except (TypeError, ValueError, BufferError):
            data = as_text(text)
        with self.lock:
            count = self._scan(self._address, streams.address, 0, data, slot)
            if count == 0:
                return _NO_ENDS
            if 0 < count < _MANY:
                return np.ndarray(count, END, bytearray(self._end_bytes[: 16 * count]))
            if count > 0:
                return self._copy_ends().view(END)
            return self._collect(streams, data, self.scanner.one, count).view(END)

    def _fresh(self, count: int) -> Ints:
        """Return room for a result. A long one is cut from a slab, which gets huge pages.

        Faulting ordinary pages in takes longer than finding the ends that fill them.
        """
        if count < _MANY:
            return np.empty(count, np.int64)
        if count > len(self._slab):
            self._slab = np.empty(max(count, _SLAB), np.int64)
        room, self._slab = self._slab[:count], self._slab[count:]
        return room

    def _copy_ends(self) -> Ints:
        ends = self._fresh(2 * self.scanner.end_count)
        ends[:] = self.scanner.ends[: len(ends)]
        return ends

    def collect(self, streams: "Streams", data: Bytes, spans: Spans, rule_shift: int) -> Ints:
        """Return all the ends of checked spans, two words each."""
        with self.lock:
            scanner = self.scanner
            scanner.span = scanner.consumed = scanner.end_count = 0
            scanner.rule_shift = rule_shift
            return self._collect(streams, data, spans, 0)

    def _collect(self, streams: "Streams", data: Bytes, spans: Spans, status: int) -> Ints:
        scanner, buffer = self.scanner, self.scanner.ends
        if self._resume(streams, data, spans, status):
            return self._copy_ends()
        try:  # so many ends are written straight into an array of their likely size
            total, finished = int(spans.sizes.sum()), False
            while not finished:
                count, done = (
                    scanner.end_count,
                    spans.sizes[: scanner.span].sum() + scanner.consumed,
                )
                likely = count * total // max(int(done), 1) * 9 // 8
                scanner.budget = max(min(likely, count + (1 << 27)), count * 3 // 2)
                ends = np.empty(2 * (scanner.budget + self._block_ends), np.int64)
                ends[: 2 * count] = scanner.ends[: 2 * count]
                scanner.ends = ends
                finished = self._resume(streams, data, spans)
        finally:
            scanner.ends, scanner.budget = buffer, BUDGET
        ends.resize(2 * scanner.end_count, refcheck=False)
        return ends


def as_text(data: Any) -> Bytes:
    """View a buffer as bytes, and name the cause if it is none."""
    if isinstance(data, str):
        raise TypeError("ends count bytes, so the text must be bytes: encode it first")
    if isinstance(data, bytes) or memoryview(data).c_contiguous:
        return np.frombuffer(data, np.uint8)
    return np.frombuffer(memoryview(data).tobytes(), np.uint8)


def as_ints(values: Any) -> Ints:
    """Return whole numbers as the array that kernels take."""
    array = np.asarray(values)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise ValueError("offsets, sizes and slots must be flat arrays of integers")
    return np.require(array, np.int64, ["C", "A"])


def checked_spans(data: Bytes, starts: Any, sizes: Any) -> tuple[Ints, Ints]:
    """Return spans as arrays, if each lies within the data or has a negative size."""
    starts, sizes = as_ints(starts), as_ints(sizes)
    if len(starts) != len(sizes) or len(starts) > MAX_SPANS:
        raise ValueError(f"a batch has a size for each start, and at most {MAX_SPANS:,} of them")
    if ((sizes >= 0) & ((starts < 0) | (starts > len(data) - sizes))).any():
        raise ValueError(f"a span lies outside the buffer of {len(data):,} bytes")
    return starts, sizes

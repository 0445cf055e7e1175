"""Remembers each model's latest transition ids, so that a transition sent again counts once.

Ids are kept as 64-bit digests in a log, each with its model and its position among that model's
ids, and a hash table leads into the log. An entry expires by its position alone, so the result
does not depend on when the log is tidied.
"""

import os
from typing import NamedTuple

import numpy as np

from fyke.core.jit import kernel, routine
from fyke.core.memory import load8, load64, mix
from fyke.core.records import Bytes, Floats, Ints
from fyke.learning.index import as_integer
from fyke.learning.prefetch import AHEAD, prefetch
from fyke.learning.table import IDS, REPEATS
from fyke.learning.transitions import ABSENT, INTEGER, REPEATED, Transitions

MODEL, POSITION, DIGEST = range(3)


class _Arrays(NamedTuple):
    log: Ints
    slots: Ints
    """Half of an id's hash, above one more than its place in the log. 0 if empty."""
    used: Ints
    seed: int


@routine
def _digest(data: Bytes, start: int, size: int) -> int:
    """Digests are stored, so this can never change. An integer is its own."""
    is_integer, value = as_integer(data, start, size)
    if is_integer:
        return value
    value, end = mix(size + 1, 0x2545F4914F6CDD1D), start + size
    while start < end:
        word = 0
        if start + 8 <= end:
            word = load64(data, start)
        else:
            for at in range(start, end):
                word = word << 8 | load8(data, at)
        value = mix(mix(value ^ word, 0x5851F42D4C957F2D), 0x2545F4914F6CDD1D) + value
        start += 8
    return value


@routine
def _hash(seed: int, model: int, digest: int) -> int:
    return mix(mix(digest ^ seed, 0x5851F42D4C957F2D) + model, 0x2545F4914F6CDD1D)


@routine
def _search(window: _Arrays, model: int, digest: int) -> tuple[int, int, int]:
    """Return an id's slot, its entry or -1, and the tag that the slot has or needs."""
    mixed, mask = _hash(window.seed, model, digest), len(window.slots) - 1
    slot, tag = mixed & mask, mixed >> 32 << 32
    while True:
        found = window.slots[np.uint64(slot)]
        entry = (found & 0xFFFFFFFF) - 1
        if not found or (
            found >> 32 << 32 == tag
            and window.log[entry, DIGEST] == digest
            and window.log[entry, MODEL] == model
        ):
            return slot, entry, tag
        slot = (slot + 1) & mask


@kernel
def _admit(
    window: _Arrays, b: Transitions, verdict: Bytes, figures: Floats, length: int, done: int
) -> int:
    log = window.log
    for i in range(done, len(verdict)):
        if i + AHEAD < len(verdict):  # A guess, which is right for an integer.
            coming = _hash(window.seed, b.model[i + AHEAD] if len(b.model) else 0, b.id[i + AHEAD])
            prefetch(window.slots, coming & len(window.slots) - 1, 0)
        size = b.id_size[i] if len(b.id_size) else INTEGER
        if verdict[i] or size == ABSENT:
            continue
        used = window.used[0]
        if used == len(log):
            return i
        model = b.model[i] if len(b.model) else 0
        digest = b.id[i] if size == INTEGER else _digest(b.data, b.id[i], size)
        (slot, entry, tag), position = _search(window, model, digest), np.int64(figures[model, IDS])
        if entry >= 0 and position - log[entry, POSITION] <= length:
            verdict[i] = REPEATED
            figures[model, REPEATS] += 1
        else:
            log[used, MODEL], log[used, POSITION], log[used, DIGEST] = model, position, digest
            window.slots[slot], window.used[0] = tag | used + 1, used + 1
            figures[model, IDS] += 1
    return len(verdict)


@kernel
def _move_in(window: _Arrays, old: Ints, figures: Floats, length: int) -> None:
    """Enter the unexpired entries of `old`, which may be the window's own log."""
    log, used = window.log, 0
    for entry in range(len(old)):
        model, position, digest = old[entry, MODEL], old[entry, POSITION], old[entry, DIGEST]
        log[used, MODEL], log[used, POSITION], log[used, DIGEST] = model, position, digest
        used += figures[model, IDS] - position <= length
    for entry in range(used):
        early = min(entry + AHEAD, used - 1)
        coming = _hash(window.seed, log[early, MODEL], log[early, DIGEST])
        prefetch(window.slots, coming & len(window.slots) - 1, 0)
        slot, _, tag = _search(window, log[entry, MODEL], log[entry, DIGEST])
        window.slots[slot] = tag | entry + 1
    window.used[0] = used


class IdWindow:
    """Owns the log and the table, and keeps them to about twice the live entries."""

    def __init__(self, length: int) -> None:
        self.length = length
        log, slots = np.empty((0, 3), np.int64), np.zeros(1, np.int64)
        self._arrays = _Arrays(log, slots, np.zeros(1, np.int64), int.from_bytes(os.urandom(7)))

    @property
    def log(self) -> Ints:
        """The entries, each model's in order. Some may have expired."""
        return self._arrays.log[: self._arrays.used[0]]

    def admit(self, batch: Transitions, verdict: Bytes, figures: Floats) -> None:
        """Remember the ids of the good transitions, and call those with known ones REPEATED."""
        done = 0
        while done < len(verdict):
            done = _admit(self._arrays, batch, verdict, figures, self.length, done)
            if done < len(verdict):
                self.load(self.log, figures)

    def load(self, entries: Ints, figures: Floats) -> None:
        """Start again with those of `entries` that have not expired."""
        live = int(np.minimum(figures[:, IDS], self.length).sum())
        log, slots = self._arrays[:2]
        if len(log) <= 2 * live:
            log = np.empty((live * 5 // 2 + 256, 3), np.int64)
            slots = np.empty(1 << (2 * len(log)).bit_length(), np.int64)
        slots[:] = 0
        self._arrays = self._arrays._replace(log=log, slots=slots)
        _move_in(self._arrays, entries, figures, self.length)

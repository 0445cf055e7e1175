"""From records' keys to what must be done with them, with Python asked once for each new key."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fyke.core.jit import kernel
from fyke.core.keys import Keys, KeyTable, find
from fyke.core.memory import grown, load64, mix
from fyke.core.records import Bytes, Ints

REFUSED = -1
_MOST_KEYS = 200_000
"""A glob lets in any number of names, so beyond this many the table starts again."""
_KEEP = np.array(
    [(1 << 8 * min(max(size - skip, 0), 8)) - 1 for skip in (0, 8) for size in range(16)], np.uint64
).view(np.int64)
"""By a name's size, the bits that it fills of its first word, and then of its second."""


class Routed(NamedTuple):
    """Two numbers for each record."""

    target: Ints
    number: Ints
    common: int | None
    """The target of all, if they have the same."""


@kernel
def _route(
    keys: Keys, routes: Ints, recent: Ints, data: Bytes, starts: Ints, sizes: Ints, out: Ints
) -> bool:
    """Fill `out` from `routes`, with REFUSED for a key not there. Tell if the targets differ.

    `recent` has a short name as two words, and its route, in the row that its hash picks. Finding
    one there takes no branch that depends on which name it is.
    """
    differ, first = 0, 0
    for i in range(len(starts)):
        start, size = starts[i], sizes[i]
        is_short = 0 < size < 16 and start + 16 <= len(data)
        low = high = 0
        if is_short:
            low = load64(data, start) & _KEEP[np.uint64(size)]
            high = load64(data, start + 8) & _KEEP[np.uint64(size + 16)] | size << 56
        row = np.uint64(mix(low ^ 0x2D358DCCAA6C78A5, high ^ 0x4B33A62ED433D4A3) & len(recent) - 1)
        target, number = recent[row, 2], recent[row, 3]
        if not is_short or recent[row, 0] != low or recent[row, 1] != high:
            key = find(keys, data, start, size) if size > 0 else -1
            target, number = (routes[key, 0], routes[key, 1]) if key >= 0 else (REFUSED, REFUSED)
            if is_short and key >= 0:
                recent[row, 0], recent[row, 1] = low, high
                recent[row, 2], recent[row, 3] = target, number
        out[0, i], out[1, i] = target, number
        first = target if i == 0 else first
        differ |= target ^ first
    return differ != 0


class Routes:
    """Remembers what `resolve` says of each name, unless its target is REFUSED."""

    def __init__(self, resolve: Callable[[bytes], tuple[int, int]]) -> None:
        self._resolve = resolve
        self._keys = KeyTable()
        self._routes = np.empty((0, 2), np.int64)
        self._recent = np.zeros((256, 4), np.int64)

    def look_up(self, data: Bytes, starts: Ints, sizes: Ints) -> Routed:
        """Route the names in those spans, of which there is at least one."""
        if len(self._keys) > _MOST_KEYS:
            self._keys = KeyTable()
        out = np.empty((2, len(starts)), np.int64)
        differ = _route(self._keys.arrays, self._routes, self._recent, data, starts, sizes, out)
        if out[0, 0] == REFUSED or (differ and (out[0] == REFUSED).any()):
            new = np.flatnonzero((out[0] == REFUSED) & (sizes > 0))
            self._add(data, starts[new], sizes[new])
            differ = _route(self._keys.arrays, self._routes, self._recent, data, starts, sizes, out)
        return Routed(out[0], out[1], None if differ else int(out[0, 0]))

    def _add(self, data: Bytes, starts: Ints, sizes: Ints) -> None:
        ids, firsts = np.unique(self._keys.add_spans(data, starts, sizes), return_index=True)
        self._routes = grown(self._routes, self._keys.id_limit)
        for key in ids[np.argsort(firsts)].tolist():
            self._routes[key] = self._resolve(self._keys.key(key))
        self._keys.remove(ids[self._routes[ids, 0] == REFUSED])
        if len(self._recent) < min(8 * len(self._keys), 1 << 16):
            self._recent = np.zeros((1 << (8 * len(self._keys)).bit_length(), 4), np.int64)

"""From records' keys to what must be done with them, with Python asked once for each new key."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fyke.core.jit import kernel
from fyke.core.keys import Keys, KeyTable, find
from fyke.core.memory import equal, grown
from fyke.core.records import Bytes, Ints

REFUSED = -1
_MOST_KEYS = 200_000
"""A glob lets in any number of names, so beyond this many the table starts again."""


class Routed(NamedTuple):
    """Two numbers for each record."""

    target: Ints
    number: Ints
    common: int | None
    """The target of all, if they have the same."""


@kernel
def _route(keys: Keys, routes: Ints, data: Bytes, starts: Ints, sizes: Ints, out: Ints) -> bool:
    """Fill `out` from `routes`, with REFUSED for a key not there. Tell if the targets differ."""
    target, number, before, differ = REFUSED, REFUSED, -1, False
    for i in range(len(starts)):
        size = sizes[i]
        if size != before or not equal(data, starts[i], data, starts[i - 1], max(size, 0)):
            key = find(keys, data, starts[i], size) if size > 0 else -1
            target, number = (routes[key, 0], routes[key, 1]) if key >= 0 else (REFUSED, REFUSED)
        out[0, i], out[1, i], before = target, number, size
        differ |= target != out[0, 0]
    return differ


class Routes:
    """Remembers what `resolve` says of each name, unless its target is REFUSED."""

    def __init__(self, resolve: Callable[[bytes], tuple[int, int]]) -> None:
        self._resolve = resolve
        self._keys = KeyTable()
        self._routes = np.empty((0, 2), np.int64)

    def look_up(self, data: Bytes, starts: Ints, sizes: Ints) -> Routed:
        """Route the names in those spans, of which there is at least one."""
        if len(self._keys) > _MOST_KEYS:
            self._keys = KeyTable()
        out = np.empty((2, len(starts)), np.int64)
        differ = _route(self._keys.arrays, self._routes, data, starts, sizes, out)
        if out[0, 0] == REFUSED or (differ and (out[0] == REFUSED).any()):
            new = np.flatnonzero((out[0] == REFUSED) & (sizes > 0))
            self._add(data, starts[new], sizes[new])
            differ = _route(self._keys.arrays, self._routes, data, starts, sizes, out)
        return Routed(out[0], out[1], None if differ else int(out[0, 0]))

    def _add(self, data: Bytes, starts: Ints, sizes: Ints) -> None:
        ids, firsts = np.unique(self._keys.add_spans(data, starts, sizes), return_index=True)
        self._routes = grown(self._routes, self._keys.id_limit)
        for key in ids[np.argsort(firsts)].tolist():
            self._routes[key] = self._resolve(self._keys.key(key))
        self._keys.remove(ids[self._routes[ids, 0] == REFUSED])

"""Sparse weights between nodes, which can be walked by node and found by key.

Each node has a small hash table of its own, and all of them lie in one array. A table that fills
moves to a place twice its size, and the place that it leaves is used again by the next table of
that size. So a node's links are adjacent in memory, and one with a million is as quick as any.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fyke.core.jit import kernel, routine
from fyke.core.memory import grown, trailing_zeros
from fyke.core.records import Floats, Ints
from fyke.learning.prefetch import AHEAD, prefetch

SLOT = np.dtype([("key", np.int32), ("unsaved", np.int32), ("weight", np.float64)])
EMPTY = -1
"""The key of a slot that holds no link. Its weight is 0."""
START, ROOM, USED, UNSAVED = range(4)
TOP, LINKS, WANTS_ROOM, MOVES = range(32, 36)


class Links(NamedTuple):
    """Node n has its links among `slots[nodes[n, START] :][: nodes[n, ROOM]]`."""

    nodes: NDArray[np.int32]
    slots: NDArray[np.void]
    meta: Ints
    """For each size, one more than the start of a free place; then TOP and the rest."""


def no_links() -> Links:
    """Return links with room for no node yet."""
    return Links(np.zeros((0, 4), np.int32), np.zeros(64, SLOT), np.zeros(36, np.int64))


def with_nodes(links: Links, count: int) -> Links:
    """Return the links with room for that many nodes."""
    return links._replace(nodes=grown(links.nodes, count))


def with_more_slots(links: Links) -> Links:
    """Return the links with more room, if `link` has found none."""
    wanted, links.meta[WANTS_ROOM] = links.meta[WANTS_ROOM], 0
    return links._replace(slots=grown(links.slots, 2 * len(links.slots) * wanted))


@routine
def _search(slots: NDArray[np.void], start: int, room: int, key: int) -> int:
    """Return the key's slot, or else an empty one, or else -1."""
    first = (key * 0x9E3779B1 & 0xFFFFFFFF) * room >> 32
    for step in range(room):
        slot = start + (first + step & room - 1)
        found = slots[np.uint64(slot)].key
        if found in (key, EMPTY):
            return slot
    return -1


@routine(forceinline=False)
def _enlarge(links: Links, node: int) -> bool:
    nodes, slots, meta = links
    old, old_room = np.int64(nodes[node, START]), np.int64(nodes[node, ROOM])
    room = 2 * old_room if old_room else 2
    start = meta[trailing_zeros(room)] - 1
    if start >= 0:
        meta[trailing_zeros(room)] = slots[start].unsaved
    elif meta[TOP] + room <= len(slots):
        start = meta[TOP]
        meta[TOP] += room
    else:
        meta[WANTS_ROOM] = 1
        return False
    for slot in range(start, start + room):
        slots[slot].key, slots[slot].weight = EMPTY, 0
    for slot in range(old, old + old_room):
        if slots[slot].key != EMPTY:
            slots[_search(slots, start, room, np.int64(slots[slot].key))] = slots[slot]
    if old_room:
        slots[old].unsaved = meta[trailing_zeros(old_room)]
        meta[trailing_zeros(old_room)] = old + 1
    nodes[node, START], nodes[node, ROOM] = start, room
    meta[MOVES] += 1
    return True


@routine(forceinline=False)
def _find_or_add(links: Links, node: int, key: int) -> int:
    nodes, slots = links.nodes, links.slots
    while True:
        room = np.int64(nodes[node, ROOM])
        slot = _search(slots, np.int64(nodes[node, START]), room, key)
        if slot >= 0 and slots[slot].key == key:
            return slot
        if nodes[node, USED] < room - (room >> 4 << 1):
            slots[slot].key = key
            nodes[node, USED] += 1
            links.meta[LINKS] += 1
            return slot
        if not _enlarge(links, node):
            return -1


@routine
def link(links: Links, node: int, key: int) -> int:
    """Return the slot of a link that is about to change, new if need be, or -1 for no room."""
    at, slots, slot = np.uint64(node), links.slots, -1
    start, room = np.int64(links.nodes[at, START]), np.int64(links.nodes[at, ROOM])
    if 0 < room <= 4:  # Looking at all of a few slots costs less than one wrong guess at a branch.
        for step in range(4):
            other = start + (step & room - 1)
            slot = other if slots[np.uint64(other)].key == key else slot  # type: ignore[assignment]
    if slot < 0:
        slot = _find_or_add(links, node, key)
        if slot < 0:
            return -1
    slots[np.uint64(slot)].unsaved = links.nodes[at, UNSAVED] = 1
    return slot


@routine
def slots_of(links: Links, node: int) -> range:
    """Return the positions of a node's slots, of which some may be EMPTY."""
    start = np.uint64(links.nodes[np.uint64(node), START])
    return range(start, start + np.uint64(links.nodes[np.uint64(node), ROOM]))


@routine
def ask_for(links: Links, node: int) -> None:
    """Prefetch a node's first few slots."""
    start = links.nodes[np.uint64(node), START]
    prefetch(links.slots, start, 0)
    prefetch(links.slots, start, 63)


@kernel
def _line_up(links: Links, slots: NDArray[np.void]) -> int:
    top = 0
    for node in range(len(links.nodes)):
        ask_for(links, min(node + AHEAD, len(links.nodes) - 1))
        start = top
        for slot in slots_of(links, node):
            slots[top] = links.slots[slot]
            top += 1
        links.nodes[node, START] = start
    return top


def tidied(links: Links) -> Links:
    """Return the links laid out in the order of their nodes, if many have moved since they were.

    A pass over all of them then reads memory from start to end.
    """
    if links.meta[MOVES] <= len(links.nodes) // 8:
        return links
    slots = np.zeros(links.meta[TOP] * 9 // 8 + 64, SLOT)
    links.meta[:TOP], links.meta[TOP], links.meta[MOVES] = 0, _line_up(links, slots), 0
    return links._replace(slots=slots)


@kernel
def _list(links: Links, nodes: Ints, only_unsaved: bool, owners: Ints, slots: Ints) -> int:
    count = 0
    for node in nodes:
        for slot in slots_of(links, node):
            if links.slots[slot].key != EMPTY and (links.slots[slot].unsaved or not only_unsaved):
                owners[count], slots[count] = node, slot
                count += 1
    return count


def listed(links: Links, nodes: Ints, only_unsaved: bool = False) -> tuple[Ints, Ints]:
    """Return the node and the slot of each link of those nodes."""
    owners, slots = np.empty((2, links.nodes[nodes, USED].sum()), np.int64)
    count = _list(links, nodes, only_unsaved, owners, slots)
    return owners[:count], slots[:count]


def unsaved_nodes(links: Links) -> Ints:
    """Return the nodes with a link that has changed since `take_unsaved` was last given them."""
    return np.flatnonzero(links.nodes[:, UNSAVED])


def take_unsaved(links: Links, nodes: Ints) -> tuple[Ints, NDArray[np.void]]:
    """Return the changed links of those nodes, after the node of each, and call them saved."""
    owners, slots = listed(links, nodes, True)
    links.nodes[nodes, UNSAVED] = links.slots["unsaved"][slots] = 0
    return owners, links.slots[slots]


@kernel
def _put(links: Links, nodes: Ints, keys: Ints, weights: Floats, done: int) -> int:
    for i in range(done, len(nodes)):
        slot = link(links, nodes[i], keys[i])
        if slot < 0:
            return i
        links.slots[slot].weight, links.slots[slot].unsaved = weights[i], 0
    return len(nodes)


def put(links: Links, nodes: Ints, keys: Ints, weights: Floats) -> Links:
    """Set the weights of saved links, and return the links."""
    done = 0
    while (done := _put(links, nodes, keys, weights, done)) < len(nodes):
        links = with_more_slots(links)
    return links

"""The literals of which every match of a rule holds one, and how far before them it can start.

A rule offers several choices, one for each run of exact characters in it. The one that a sample of
the text holds least often is taken. Literals are UTF-8 with bit 5 set in each byte, which folds
ASCII case, as the search does.
"""

import functools
from collections.abc import Iterator
from itertools import accumulate, product
from typing import NamedTuple

import numpy as np

from fyke.matching.alphabet import low_bits
from fyke.matching.syntax import INVALID, Alternate, Chars, Concat, Group, Node, Repeat

UNBOUNDED = 1 << 40
_MOST_SPELLINGS = 24
_LONGEST = 48
_SHORTEST_WINDOW, _LONGEST_WINDOW = 16, 64
_BEYOND_ASCII = (1 << 256) - (1 << 128)
_FOLDED = bytes(byte | 0x20 for byte in range(256))
_Exact = tuple[frozenset[bytes], bool]


class Literals(NamedTuple):
    """Every match holds one of `texts`, as the rule spells them, or a byte beyond ASCII if `wide`.

    Up to the end of that, it has at most `reach` bytes, all of them bits of `leading`.
    With no texts, every match instead starts with a window of `reach` such bytes.
    """

    texts: frozenset[bytes]
    wide: bool
    reach: int
    leading: int

    def leading_bytes(self) -> np.ndarray:
        """Return `leading` as a flag for each byte."""
        return np.array([self.leading >> byte & 1 for byte in range(256)], bool)


def fold(text: bytes) -> bytes:
    """Return a text as the search sees it."""
    return text.translate(_FOLDED)


class Sample:
    """Some text, which knows roughly how often it holds a literal."""

    def __init__(self, text: bytes) -> None:
        padded = np.frombuffer(fold(text) + bytes(8), np.uint8)
        self._text = np.frombuffer(text, np.uint8)
        self.folded = padded[: len(text)]
        self._words = np.sort(
            np.ndarray(len(text), ">u8", padded.data, strides=(1,)).astype(np.uint64)
        )

    def counts(self, grams: list[bytes]) -> np.ndarray:
        """Count folded texts of up to eight bytes."""
        lows, highs = (
            np.frombuffer(b"".join(gram.ljust(8, pad) for gram in grams), ">u8").astype(np.uint64)
            for pad in (b"\0", b"\xff")
        )
        return self._words.searchsorted(highs, "right") - self._words.searchsorted(lows)

    def cost(self, literals: Literals) -> float:
        """Estimate how much text a search for these leaves to the automaton."""
        if not literals.texts:
            others = np.flatnonzero(~literals.leading_bytes()[self._text])
            runs = np.diff(others, prepend=-1, append=len(self._text)) - 1
            return (50 + runs[runs >= literals.reach]).sum() + 3 * (
                len(self._text) + 9999
            ) / literals.reach
        texts = [fold(text) for text in literals.texts]
        counts = self.counts([text[:8] for text in texts] + [text[-8:] for text in texts])
        seen = np.minimum(counts[: len(texts)], counts[len(texts) :]).sum()
        unseen = sum(0.5 ** min(len(text), 8) for text in texts)
        return (seen + 8 * unseen) * (50 + min(literals.reach, 100))


def required(node: Node, utf8: bool, sample: Sample) -> Literals | None:
    """Return the best literals of a tree, or None if it has none."""
    items = list(_sequence(node))
    extents = [_extent(item, utf8) for item in items]
    reach = [0, *accumulate(size for size, _ in extents)]
    leading = [0, *accumulate((held for _, held in extents), int.__or__)]
    exact = [_exact(item, utf8) for item in items]
    choices = [
        Literals(texts, wide, reach[stop], leading[stop])
        for texts, wide, stop in dict.fromkeys([*_runs(exact, 1), *_runs(exact, _MOST_SPELLINGS)])
    ]
    for index, item in enumerate(items):
        if not exact[index] and (inner := _inside(item, utf8, sample)):
            before = reach[index] + inner.reach, leading[index] | inner.leading
            choices.append(Literals(inner.texts, inner.wide, *before))
    return choices[0] if len(choices) == 1 else min(choices, key=sample.cost, default=None)


def _runs(exact: list[_Exact | None], most: int) -> Iterator[tuple[frozenset[bytes], bool, int]]:
    """Yield each run of exact items with at most so many spellings, and the index after it."""
    texts, wide = [b""], False
    for index, item in enumerate([*exact, None]):
        if not item or len(texts) * len(item[0]) > most or len(texts[0]) > _LONGEST:
            if b"" not in texts:
                yield frozenset(texts), wide, index
            texts, wide = [b""], False
        if item and len(item[0]) <= most:
            texts, wide = (
                [text + more for text in texts for more in sorted(item[0])],
                wide or item[1],
            )


def window(trees: list[Node], utf8: bool) -> Literals | None:
    """Return the window that every match of some trees starts with, if it is long enough to pay."""
    length, leading = _LONGEST_WINDOW, 0
    for tree in trees:
        length, leading = min(length, shortest(tree)), leading | _extent(tree, utf8)[1]
        if length < _SHORTEST_WINDOW:
            return None
    return Literals(frozenset(), False, length, leading)


def shortest(node: Node) -> int:
    """Return the fewest characters that a node can match."""
    if isinstance(node, Concat | Alternate):
        return (sum if isinstance(node, Concat) else min)(map(shortest, node.items))
    if isinstance(node, Group | Repeat):
        return shortest(node.body) * (node.least if isinstance(node, Repeat) else 1)
    return int(isinstance(node, Chars))


def join(choices: list[Literals]) -> Literals:
    """Return literals that serve for any of the choices."""
    return Literals(
        frozenset().union(*(choice.texts for choice in choices)),
        any(choice.wide for choice in choices),
        min(max(choice.reach for choice in choices), UNBOUNDED),
        functools.reduce(int.__or__, (choice.leading for choice in choices)),
    )


def _sequence(node: Node) -> Iterator[Node]:
    """Yield the parts of a node in order, with the first few turns of a repeat written out."""
    if isinstance(node, Concat):
        for item in node.items:
            yield from _sequence(item)
    elif isinstance(node, Group):
        yield from _sequence(node.body)
    elif isinstance(node, Repeat) and node.least:
        turns = min(node.least, 8) if isinstance(node.body, Chars) else 1
        yield from [*_sequence(node.body)] * turns
        if node.most != turns:
            yield Repeat(node.body, 0, node.most and node.most - turns)
    else:
        yield node


def _inside(node: Node, utf8: bool, sample: Sample) -> Literals | None:
    if not isinstance(node, Alternate):
        return None
    choices = []
    for item in node.items:
        if (choice := required(item, utf8, sample)) is None:
            return None
        choices.append(choice)
    return join(choices)


@functools.lru_cache(maxsize=1 << 12)
def _exact(node: Node, utf8: bool) -> _Exact | None:
    """Return the few texts that a node can match, and whether some beyond ASCII were left out."""
    if isinstance(node, Chars):
        if not 0 < sum(high - low + 1 for low, high in node.ranges) <= 8:
            return None
        chars = [char for low, high in node.ranges for char in range(low, high + 1)]
        kept = [char for char in chars if char < 0x80 or not utf8] or chars
        if INVALID in kept:
            return None
        texts = [chr(c).encode("utf-8" if utf8 else "latin-1", "surrogatepass") for c in kept]
        return frozenset({fold(text): text for text in texts}.values()), len(kept) < len(chars)
    if isinstance(node, Group):
        return _exact(node.body, utf8)
    if isinstance(node, Repeat):
        body = _exact(node.body, utf8) if node.most == 1 else None
        return body and (body[0] | ({b""} if node.least == 0 else set()), body[1])
    if not isinstance(node, Concat | Alternate):
        return frozenset([b""]), False
    spelled, wide = {b""} if isinstance(node, Concat) else set(), False
    for item in node.items:
        if not (part := _exact(item, utf8)):
            return None
        if isinstance(node, Concat):
            spelled = set(map(b"".join, product(spelled, part[0])))
        else:
            spelled |= part[0]
        wide |= part[1]
        if len(spelled) > _MOST_SPELLINGS or len(min(spelled)) > _LONGEST:
            return None
    return frozenset(spelled), wide


@functools.lru_cache(maxsize=1 << 12)
def _extent(node: Node, utf8: bool) -> tuple[int, int]:
    """Return the most bytes that a node can match, and which bytes, as bits."""
    if isinstance(node, Chars):
        if utf8 and node.ranges and node.ranges[-1][1] >= 0x80:
            return 4, low_bits(node.ranges) | _BEYOND_ASCII
        return 1, low_bits(node.ranges)
    if isinstance(node, Group):
        return _extent(node.body, utf8)
    if isinstance(node, Repeat):
        size, held = _extent(node.body, utf8)
        return min(size * (UNBOUNDED if node.most is None else node.most), UNBOUNDED), held
    size = held = 0
    if isinstance(node, Concat | Alternate):
        for item in node.items:
            more, bytes_held = _extent(item, utf8)
            size, held = (
                size + more if isinstance(node, Concat) else max(size, more),
                held | bytes_held,
            )
    return size, held

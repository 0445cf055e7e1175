"""Facts about a pattern's tree, and the tree kept within a line."""

import functools
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from fyke.matching.syntax import (
    EMPTY,
    Alternate,
    Anchor,
    Assert,
    Atomic,
    Backreference,
    Chars,
    Concat,
    Conditional,
    Group,
    Look,
    Node,
    Repeat,
    charsets,
    single_character,
)

UNBOUNDED = 1 << 40
"""Stands for a length with no limit, and for the shortest match of what cannot match."""

NEVER = Chars(())
NOT_LINE_ENDS = charsets.negate(charsets.LINE_ENDS, True)

_LINE_ANCHORS = {Anchor.TEXT_START: Anchor.LINE_START, Anchor.TEXT_END: Anchor.LINE_END}


def children(node: Node) -> tuple[Node, ...]:
    """Return the nodes directly under one."""
    if isinstance(node, Concat | Alternate):
        return node.items
    if isinstance(node, Repeat | Group | Look | Atomic):
        return (node.body,)
    return (node.yes, node.no) if isinstance(node, Conditional) else ()


def mapped(node: Node, change: Callable[[Node], Node]) -> Node:
    """Return a node with each child changed: the very same node if none differs."""
    old = children(node)
    new = tuple(map(change, old))
    if new == old:
        return node
    if isinstance(node, Concat | Alternate):
        return type(node)(new)
    if isinstance(node, Conditional):
        return Conditional(node.index, *new)
    return replace(node, body=new[0])


def walk(node: Node) -> Iterator[Node]:
    """Yield every node but the sets of characters, in the pattern's order."""
    waiting = [node]
    while waiting:
        yield (node := waiting.pop())
        waiting += [child for child in reversed(children(node)) if type(child) is not Chars]


def is_irregular(node: Node) -> bool:
    """Tell whether this node itself is beyond an automaton."""
    if isinstance(node, Look):
        return single_character(node.body) is None
    return isinstance(node, Atomic | Backreference | Conditional)


def intersect(chars: Chars, ranges: charsets.Ranges) -> Chars:
    """Return the characters that are also in `ranges`."""
    return Chars(charsets.union(*(charsets.clip(chars.ranges, *each) for each in ranges)))


@functools.lru_cache(maxsize=1 << 14)
def without_line_ends(chars: Chars) -> Chars:
    """Return a set less CR and LF: the very same set if it has neither."""
    inside = intersect(chars, NOT_LINE_ENDS)
    return chars if inside == chars else inside


@functools.lru_cache(maxsize=1 << 14)
def within_line(node: Node) -> Node:
    """Return the pattern as grep runs it, where each line is a whole text."""
    if isinstance(node, Chars):
        return without_line_ends(node)
    if isinstance(node, Assert):
        return Assert(_LINE_ANCHORS.get(node.anchor, node.anchor))
    return mapped(node, within_line)


@functools.lru_cache(maxsize=1 << 14)
def taking_no_line_end(node: Node) -> Node:
    """Return the pattern less its matches that hold a line end. Assertions stay as they are."""
    if isinstance(node, Chars):
        return without_line_ends(node)
    return node if isinstance(node, Look) else mapped(node, taking_no_line_end)


def spans_lines(node: Node) -> bool:
    """Tell whether a match can hold a line end."""
    return taking_no_line_end(node) != node


@functools.lru_cache(maxsize=1 << 14)
def shortest(node: Node) -> int:
    """Return the fewest characters in a match, or at least `UNBOUNDED` if there can be none."""
    if isinstance(node, Chars):
        return 1 if node.ranges else UNBOUNDED
    if isinstance(node, Repeat):
        return node.least * shortest(node.body)
    if isinstance(node, Alternate | Conditional):
        return min(map(shortest, children(node)))
    return 0 if isinstance(node, Look) else sum(map(shortest, children(node)))


def longest(node: Node, size_of: Callable[[Chars], int] = lambda _: 1) -> int:
    """Return the most characters in a match, or at least `UNBOUNDED` if there is no limit."""
    if isinstance(node, Chars):
        return size_of(node)
    if isinstance(node, Backreference):
        return UNBOUNDED
    if isinstance(node, Look):
        return 0
    parts = [longest(child, size_of) for child in children(node)]
    if isinstance(node, Repeat):
        return min(parts[0] * (UNBOUNDED if node.most is None else node.most), UNBOUNDED)
    return max(parts) if isinstance(node, Alternate | Conditional) else sum(parts)


def most_bytes(node: Node) -> int:
    """Return a bound on the bytes in a match."""
    return longest(node, lambda chars: 4 if chars.ranges and chars.ranges[-1][1] > 0x7F else 1)


def sequence(node: Node) -> list[Node]:
    """Return the items that follow each other at the top of a pattern, through its groups."""
    if isinstance(node, Group):
        return sequence(node.body)
    if not isinstance(node, Concat):
        return [node]
    items: list[Node] = []
    for item in node.items:
        items += sequence(item) if type(item) in (Group, Concat) else (item,)
    return items


def either(*choices: Node | None) -> Node | None:
    """Return a choice between the nodes that are given, or None if none is."""
    items = tuple(choice for choice in choices if choice is not None)
    return Alternate(items) if len(items) > 1 else items[0] if items else None


def is_optional(node: Node) -> bool:
    """Tell whether a node matches the empty text wherever it stands."""
    if isinstance(node, Repeat):
        return node.least == 0 or is_optional(node.body)
    if isinstance(node, Alternate):
        return any(map(is_optional, node.items))
    return node == EMPTY or (
        isinstance(node, Concat | Group | Atomic) and all(map(is_optional, children(node)))
    )

"""From a tree to a program: a list of codes, in which each node leads on to the next.

A split also leads to a second place and a jump only there. Both count from where they stand, so a
counted repeat is a list times a number. Saved streams name a rule by a hash of its program and a
position by its place in it: a change to what this file writes loses their partial matches.
"""

from fyke.matching.kernels import layout
from fyke.matching.kernels.layout import ACCEPT, CHAR, JUMP, SPLIT, START
from fyke.matching.syntax import (
    EMPTY,
    Alternate,
    Assert,
    Chars,
    Concat,
    Group,
    Look,
    Node,
    PatternError,
    Ranges,
    Repeat,
    single_character,
)

MAX_RULE_SIZE = 600_000
"""The most codes in one rule's program: about one for each character, with repeats written out."""


def trim(node: Node) -> Node:
    """Drop what cannot affect an end: a leading repeat needs only its least count."""
    if isinstance(node, Group):
        return trim(node.body)
    if isinstance(node, Repeat):
        first = trim(node.body) if node.least else EMPTY
        if first == EMPTY or node.least == 1:
            return first
        if first == node.body:
            return Repeat(first, node.least, node.least)
        return Concat((first, Repeat(node.body, node.least - 1, node.least - 1)))
    if isinstance(node, Alternate):
        items = tuple(map(trim, node.items))
        return EMPTY if EMPTY in items else Alternate(items)
    if isinstance(node, Concat):
        for index, item in enumerate(node.items):
            if (first := trim(item)) != EMPTY:
                return (
                    node
                    if first is item and not index
                    else Concat((first, *node.items[index + 1 :]))
                )
        return EMPTY
    return node


class Writer:
    """Writes the programs of a set of rules, and numbers their sets of characters as labels."""

    def __init__(self) -> None:
        self.labels: dict[Ranges, int] = {}
        self._chars: dict[Node, list[int]] = {}

    def program(self, tree: Node, rule: int) -> list[int]:
        """Return the program of a trimmed tree."""
        return [START, *self._write(tree), rule << 4 | ACCEPT]

    def _label(self, chars: Chars) -> int:
        return self.labels.setdefault(chars.ranges, len(self.labels)) << 4

    def _write(self, node: Node) -> list[int]:
        if isinstance(node, Concat):
            codes: list[int] = []
            known = self._chars.get
            for item in node.items:
                if type(item) is Chars:
                    codes += known(item) or self._write(item)
                else:
                    codes += self._write(item)
                    _check_size(len(codes))
            return codes
        if isinstance(node, Repeat):
            return _repeat(self._write(node.body), node.least, node.most) if node.most != 0 else []
        if isinstance(node, Group):
            return self._write(node.body)
        if isinstance(node, Assert):
            return [getattr(layout, node.anchor.name)]
        if chars := single_character(node):
            return self._chars.setdefault(chars, [self._label(chars) | CHAR])
        if isinstance(node, Alternate):
            branches, size = [], -2
            for item in node.items:
                branches.append(self._write(item))
                size += len(branches[-1]) + 2
                _check_size(size)
            return _choice(branches, size)
        if isinstance(node, Look) and (chars := single_character(node.body)):
            kind = layout.BEHIND if node.behind else layout.AHEAD
            return [self._label(chars) | kind + node.negated]
        raise PatternError(f"an automaton cannot run a {type(node).__name__} node")


def _check_size(size: int) -> None:
    if size > MAX_RULE_SIZE:
        raise PatternError(f"with its repeats written out, a rule may have {MAX_RULE_SIZE:,} parts")


def _choice(branches: list[list[int]], size: int) -> list[int]:
    codes: list[int] = []
    for branch in branches[:-1]:
        codes += [len(branch) + 2 << 4 | SPLIT, *branch]
        codes.append(size - len(codes) << 4 | JUMP)
    return codes + branches[-1]


def _repeat(body: list[int], least: int, most: int | None) -> list[int]:
    if not body:
        return body
    size = len(body)
    _check_size(size * least + (size + 1) * (most - least if most else least == 0))
    if most is None:
        again = -size << 4 | SPLIT
        return [*body * least, again] if least else [size + 2 << 4 | SPLIT, *body, again]
    codes = body * least
    for left in range(most - least, 0, -1):
        codes.append(left * (size + 1) << 4 | SPLIT)
        codes += body
    return codes

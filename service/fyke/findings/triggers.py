"""The patterns that the automaton runs for a rule with a second pass.

A trigger only says where to look, so it may end too often but never too seldom: each match of the
rule must hold an end of its trigger, or, for a rule confirmed on its line, share a line with one.
"""

from fyke.findings import shapes
from fyke.findings.shapes import either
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
    parse,
)

_ANYTHING = Repeat(Chars(shapes.NOT_LINE_ENDS), 0, None)
_NOT_INSIDE_CRLF = parse(r"(?<!\r)|(?!\n)")
_MOST_CROSSINGS = 40  # in one sequence; each nests the tree deeper
_FAIRLY_RARE = 4.0
_MOST_ITEMS = 256  # of a sequence with its repeats written out


def head(node: Node) -> Node:
    """Return a pattern less its optional tail: it matches from the same starts, and ends sooner."""
    short = _head(node)
    return short if shapes.shortest(short) else node


def _head(node: Node) -> Node:
    if shapes.is_optional(node):
        return EMPTY
    if isinstance(node, Group):
        return _head(node.body)
    if isinstance(node, Alternate):
        return Alternate(tuple(map(_head, node.items)))
    if isinstance(node, Repeat):
        return Concat((Repeat(node.body, node.least - 1, node.least - 1), _head(node.body)))
    if isinstance(node, Concat):
        items = list(node.items)
        while shapes.is_optional(last := items.pop()):
            pass
        return Concat((*items, _head(last)))
    return node


def in_a_line(node: Node) -> Node:
    """Return a pattern that ends in the lines that one within a line matches, and nowhere else."""
    return head(node) if shapes.shortest(node) else Concat((node, _NOT_INSIDE_CRLF))


def lead(node: Node, eager: bool) -> Node:
    """Return the head, cut before its first unbounded repeat if that is nearly as rare.

    A trigger of bounded length spares the search of whole long lines. If `eager`, that is worth
    having whenever what is left is fairly rare.
    """
    whole = head(node)
    if shapes.longest(whole) < shapes.UNBOUNDED:
        return whole
    start = _bounded(whole)
    enough = min(_rarity(whole) - 1, _FAIRLY_RARE if eager else shapes.UNBOUNDED)
    return head(start) if shapes.shortest(start) and _rarity(start) >= max(enough, 1) else whole


def _bounded(node: Node) -> Node:
    if shapes.longest(node) < shapes.UNBOUNDED:
        return node
    if isinstance(node, Alternate):
        return Alternate(tuple(map(_bounded, node.items)))
    if isinstance(node, Repeat):
        body = _bounded(node.body)
        count = node.least if body is node.body else min(node.least, 1)
        return Repeat(body, count, count)
    items = []
    for item in shapes.sequence(node):
        items.append(_bounded(item))
        if items[-1] is not item:
            break
    return Concat(tuple(items))


def crossing(trigger: Node) -> Node | None:
    """Return a pattern that ends at each line end through which `trigger` could be matching.

    With it, the second pass never has to look at earlier lines. A line end that is the first
    character is left out, since `(?:^|\\s)key` would else end on every line.
    """
    items = shapes.sequence(trigger)
    if len(items) > 1 and shapes.longest(items[0]) <= 1:
        rest = _to_line_end(Concat(tuple(items[1:])), last=True)
        return rest and Concat((items[0], rest))
    return _to_line_end(trigger, last=True)


def _to_line_end(node: Node, last: bool) -> Node | None:
    """Return the starts of matches, up to their first line end, unless that is their `last`."""
    if not shapes.spans_lines(node):
        return None
    if isinstance(node, Chars):
        return None if last else shapes.intersect(node, charsets.LINE_ENDS)
    if isinstance(node, Alternate):
        return either(*[_to_line_end(item, last) for item in node.items])
    if isinstance(node, Repeat):
        inner = None if node.most == 0 else _to_line_end(node.body, last and node.most == 1)
        turns = Repeat(shapes.taking_no_line_end(node.body), 0, node.most and node.most - 1)
        return inner and Concat((turns, inner))
    items = shapes.sequence(node)
    places = [index for index, item in enumerate(items) if shapes.spans_lines(item)]
    rest: Node | None = EMPTY if len(places) > _MOST_CROSSINGS else None
    places = places[:_MOST_CROSSINGS]
    for before, place in reversed(list(zip([-1, *places], places, strict=False))):
        item = items[place]
        onward = rest and Concat((shapes.taking_no_line_end(item), rest))
        rest = either(_to_line_end(item, last and place == len(items) - 1), onward)
        rest = rest and Concat((*items[before + 1 : place], rest))
    return rest


def widened(node: Node) -> Node:
    """Return a regular pattern that is found in every line that an irregular one matches."""
    required = [
        item.body
        for item in shapes.sequence(node)
        if isinstance(item, Look) and not item.negated and shapes.is_irregular(item)
    ]
    best = max(map(_widen, [node, *required]), key=_rarity)
    return head(best) if shapes.shortest(best) else Assert(Anchor.LINE_START)


def with_surroundings(node: Node) -> Node:
    """Return a regular pattern that matches each match of an irregular one, and what it needs
    just before and after."""
    items = shapes.sequence(node)
    for place, behind in ((0, True), (-1, False)):
        if isinstance(look := items[place], Look) and look.behind == behind and not look.negated:
            items[place] = look.body
    return _widen(Concat(tuple(items)))


def _widen(node: Node) -> Node:
    if isinstance(node, Atomic):
        return _widen(node.body)
    if isinstance(node, Conditional):
        return Alternate((_widen(node.yes), _widen(node.no)))
    if isinstance(node, Backreference):
        return _ANYTHING
    return EMPTY if shapes.is_irregular(node) else shapes.mapped(node, _widen)


def _rarity(node: Node) -> float:
    """Guess how seldom a pattern matches, in letters of a literal."""
    if isinstance(node, Chars):
        return 1.0 if sum(high - low + 1 for low, high in node.ranges) <= 3 else 0.1
    parts = [] if isinstance(node, Look) else list(map(_rarity, shapes.children(node)))
    if isinstance(node, Repeat):
        return node.least * parts[0]
    return min(parts) if isinstance(node, Alternate) else sum(parts)


def pieces(node: Node, errors: int) -> Node:
    """Return a pattern of which every match with that many errors holds an exact match.

    Of `errors + 1` separate parts of a pattern, the errors leave at least one whole.
    """
    items = shapes.sequence(node)
    if len(items) == 1 and isinstance(items[0], Alternate):
        return Alternate(tuple(pieces(item, errors) for item in items[0].items))
    items = _written_out(node)
    solid = [index for index, item in enumerate(items) if shapes.shortest(item)]
    if len(solid) <= errors:
        return _ANYTHING.body
    parts: list[Node] = []
    for part in range(errors + 1):
        own = solid[part * len(solid) // (errors + 1) : (part + 1) * len(solid) // (errors + 1)]
        parts.append(Concat(tuple(items[own[0] : own[-1] + 1])))
    return head(Alternate(tuple(parts)))


def _written_out(node: Node) -> list[Node]:
    items: list[Node] = []
    for item in shapes.sequence(_unanchored(node)):
        if isinstance(item, Repeat) and item.least:
            body = _written_out(item.body)
            if len(items) + len(body) * item.least <= _MOST_ITEMS:
                items += body * item.least
                item = Repeat(item.body, 0, None if item.most is None else item.most - item.least)
        items.append(item)
    return items


def _unanchored(node: Node) -> Node:
    return EMPTY if isinstance(node, Assert | Look) else shapes.mapped(node, _unanchored)

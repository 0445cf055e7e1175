"""From a tree to the instructions that the second pass runs.

Each part is written after the part that follows it, so an instruction can name its successor. A
pattern that allows errors is written once for each number of errors still allowed, and an error
leads from one such layer to the next lower.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from fyke.findings import shapes
from fyke.findings.kernels import layout
from fyke.findings.kernels.layout import CHAR, MATCH, SAVE, SPLIT, STAR
from fyke.matching.syntax import (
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
    Ranges,
    Repeat,
    charsets,
    single_character,
)

VERSION = 1
"""Saved streams name instructions by number: a change to what is written here needs a new one."""
MAX_SIZE = 1 << 17

_ANY = Chars(shapes.NOT_LINE_ENDS)
_EVERYTHING = ((0, charsets.INVALID),)
_ANCHORED = [Assert(Anchor.TEXT_START)], [Assert(Anchor.LINE_START)]

Layers = list[int]
"""An instruction for each number of errors still allowed."""


class _Back(Node, frozen=True):
    """One character to the left."""


@dataclass(slots=True)
class Step:
    """An instruction, with its set of characters still as ranges."""

    op: int
    next: int
    other: int = 0
    argument: int = 0
    chars: Chars | None = None
    bit: int = -1
    idle: bool = False


@dataclass
class Program:
    steps: list[Step] = field(default_factory=list)
    entry: int = 0
    lead: Ranges = ()
    """The characters of the pattern's optional start."""
    opening: list[Ranges] = field(default_factory=list)
    """What each of the first characters after that can be, as long as they are ASCII."""
    anchored: bool = False
    """Whether every match starts where a line does."""
    registers: int = 2
    bits: int = 0
    linear: bool = True


def size_of(node: Node, errors: int) -> int:
    """Return a bound on the length of a program, without writing it."""
    return (_size(node) + 2 + 3 * errors) * (6 * errors + 1)


def _size(node: Node) -> int:
    if isinstance(node, Chars):
        return 1
    parts = shapes.children(node)
    inner = sum(map(_size, parts))
    if isinstance(node, Repeat):
        return (inner + 1) * (node.least + 1 if node.most is None else node.most) + 2
    if isinstance(node, Look) and node.behind and (most := shapes.longest(node.body)) > 1:
        return inner + 4 + (2 * most if most < shapes.UNBOUNDED else shapes.shortest(node.body))
    return inner + (0 if isinstance(node, Concat) else len(parts) + 2)


def write(tree: Node, errors: int, pairs: dict[int, int], on_line: bool, fewest: bool) -> Program:
    """Return a pattern's program.

    `pairs` gives the pair of registers of each group that is wanted. With `fewest`, a match with
    fewer errors is preferred to one that starts a little sooner.
    """
    writer = _Writer(tree, pairs, on_line)
    program, items = writer.program, [tree] if errors else _top_items(tree)
    layers = writer.with_insertions([writer.add(MATCH, -1)] * (errors + 1))
    optional = next((i for i, item in enumerate(items) if not shapes.is_optional(item)), 0)
    layers = writer.node(Concat(tuple(items[optional:])), layers)
    core, core_size = layers[-1], len(program.steps)
    layers = writer.node(Concat(tuple(items[:optional])), layers)
    program.entry = layers[-1]
    for used in reversed(range(errors if fewest else 0)):
        skip = Repeat(_ANY, 0, errors - used, greedy=False)
        (fewer,) = writer.node(skip, [writer.add(SAVE, layers[used], 0)])
        program.entry = writer.add(SPLIT, fewer, program.entry)
    for step in [*program.steps[core_size:], *_first_steps(program, [core]).values()]:
        step.idle = True
    lead = [] if errors else program.steps[core_size:]
    program.lead = _characters([step for step in lead if step.chars or step.op == layout.SAME])
    program.opening = _opening(program, program.entry if errors else core)
    program.anchored = not errors and shapes.sequence(tree)[:1] in _ANCHORED
    return program


def _top_items(tree: Node) -> list[Node]:
    if not isinstance(tree, Concat):
        return [tree]
    return [item for part in tree.items for item in _top_items(part)]


def _characters(steps: Iterable[Step]) -> Ranges:
    return charsets.union(*{step.chars.ranges if step.chars else _EVERYTHING for step in steps})


def _opening(program: Program, entry: int) -> list[Ranges]:
    sets: list[Ranges] = []
    entries = [entry]
    while len(sets) < layout.OPENING:
        steps = _first_steps(program, entries)
        if any(step.chars is None for step in steps.values()):
            break
        sets.append(_characters(steps.values()))
        entries = [pc if step.op == STAR else step.next for pc, step in steps.items()]
    return sets + [_EVERYTHING] * (layout.OPENING - len(sets))


def _first_steps(program: Program, entries: list[int]) -> dict[int, Step]:
    """Return the instructions that can be the first to need a character."""
    seen, waiting, found = set(), list(entries), {}
    while waiting:
        if (pc := waiting.pop()) in seen:
            continue
        seen.add(pc)
        step = program.steps[pc]
        if step.op in (CHAR, STAR, MATCH, layout.SAME):
            found[pc] = step
        if step.op == layout.ENTER and step.argument != layout.ATOMIC:
            waiting.append(step.other)
        elif step.op in (SPLIT, layout.IF, layout.MOVED):
            waiting += step.next, step.other
        elif step.op not in (CHAR, MATCH, layout.SAME):
            waiting.append(step.next)
    return found


class _Writer:
    def __init__(self, tree: Node, pairs: dict[int, int], on_line: bool) -> None:
        self.program = Program(registers=2 + 2 * max(pairs.values(), default=0))
        self._pairs, self._on_line = pairs, on_line
        self._memoized = not any(type(n) in (Backreference, Conditional) for n in shapes.walk(tree))
        self.program.linear = self._memoized

    def add(
        self, op: int, next: int, other: int = 0, argument: int = 0, chars: Chars | None = None
    ) -> int:
        program, step = self.program, Step(op, next, other, argument, chars)
        if op in (SPLIT, STAR) and self._memoized:
            step.bit, program.bits = program.bits, program.bits + 1
        program.steps.append(step)
        return len(program.steps) - 1

    def with_insertions(self, entries: Layers) -> Layers:
        """Let each layer but the lowest first pass over a character that is not in the pattern."""
        result = entries[:1]
        for entry in entries[1:]:
            result.append(self.add(SPLIT, entry, self.add(CHAR, result[-1], chars=_ANY)))
        return result

    def node(self, node: Node, after: Layers) -> Layers:
        if chars := single_character(node):
            return self._character(chars, after)
        if isinstance(node, Concat):
            for item in reversed(node.items):
                after = self.node(item, after)
            return after
        if isinstance(node, Alternate):
            result = self.node(node.items[-1], after)
            for item in node.items[-2::-1]:
                result = self._choice(self.node(item, after), result, True)
            return result
        if isinstance(node, Repeat):
            return self._repeat(node, after)
        if isinstance(node, Group):
            if (pair := self._pairs.get(node.index)) is None:
                return self.node(node.body, after)
            body = self.node(node.body, [self.add(SAVE, pc, 2 * pair + 1) for pc in after])
            return [self.add(SAVE, pc, 2 * pair) for pc in body]
        if isinstance(node, Assert):
            return self.with_insertions([self.add(layout.ANCHOR, pc, node.anchor) for pc in after])
        if isinstance(node, Look) and (chars := single_character(node.body)):
            peeks = [self.add(layout.PEEK, pc, _kind(node), chars=chars) for pc in after]
            return self.with_insertions(peeks)
        return [self._irregular(node, after[0])]

    def _character(self, chars: Chars, after: Layers) -> Layers:
        entries = [self.add(CHAR, pc, chars=chars) for pc in after]
        for layer, lower in enumerate(after[:-1], 1):
            replaced_or_left_out = self.add(SPLIT, self.add(CHAR, lower, chars=_ANY), lower)
            entries[layer] = self.add(SPLIT, entries[layer], replaced_or_left_out)
        return self.with_insertions(entries)

    def _choice(self, more: Layers, fewer: Layers, greedy: bool) -> Layers:
        pairs = zip(more, fewer, strict=True) if greedy else zip(fewer, more, strict=True)
        return [self.add(SPLIT, *pair) for pair in pairs]

    def _repeat(self, node: Repeat, after: Layers) -> Layers:
        body, least, result = node.body, node.least, after
        if node.most is not None:
            for _ in range(node.most - least):
                result = self._choice(self.node(body, result), after, node.greedy)
        elif node.greedy and len(after) == 1 and (chars := single_character(body)):
            result = [self.add(STAR, after[0], chars=chars)]
        else:
            result = self._choice(after, after, node.greedy)
            again = self._loop_body(body, result, after)
            for split, pc in zip(result, again, strict=True):
                setattr(self.program.steps[split], "next" if node.greedy else "other", pc)
        for _ in range(least):
            result = self.node(body, result)
        return result

    def _loop_body(self, body: Node, again: Layers, after: Layers) -> Layers:
        """Write a loop's body. Where no memo stops it, a turn that takes no text is the last."""
        if not self._on_line or isinstance(body, _Back) or shapes.shortest(body):
            return self.node(body, again)
        register = self.program.registers
        self.program.registers += 1
        (entry,) = self.node(body, [self.add(layout.MOVED, again[0], after[0], register)])
        return [self.add(SAVE, entry, register)]

    def _irregular(self, node: Node, after: int) -> int:
        if isinstance(node, _Back):
            return self.add(layout.BACK, after)
        if isinstance(node, Backreference):
            return self.add(layout.SAME, after, 2 * self._pairs[node.index], node.fold)
        if isinstance(node, Conditional):
            (yes,), (no,) = self.node(node.yes, [after]), self.node(node.no, [after])
            return self.add(layout.IF, yes, no, 2 * self._pairs[node.index] + 1)
        assert isinstance(node, Look | Atomic)
        body, kind = node.body, layout.ATOMIC if isinstance(node, Atomic) else _kind(node)
        if kind & layout.BEHIND:
            most = shapes.longest(body)
            limit = most if most < shapes.UNBOUNDED else None
            body = Concat((Repeat(_Back(), min(shapes.shortest(body), most), limit, False), body))
        memoized, self._memoized, self.program.linear = self._memoized, False, False
        (entry,) = self.node(body, [self.add(layout.LEAVE, after)])
        self._memoized = memoized
        return self.add(layout.ENTER, entry, after, kind)


def _kind(look: Look) -> int:
    return look.behind * layout.BEHIND | look.negated * layout.NEGATED

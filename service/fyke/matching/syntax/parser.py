"""RE2's syntax, with `(?x)`, comments, `(?<name>...)` and lookaround of one character.

One regular expression cuts the pattern into tokens, and a loop with its own stack of open groups
puts them together, so no pattern can exhaust Python's stack. The extended mode also reads what no
automaton can run, for callers that confirm a match in a second pass.
"""

import re
from dataclasses import dataclass, field

from fyke.matching.syntax import atoms
from fyke.matching.syntax.tree import (
    EMPTY,
    Alternate,
    Anchor,
    Assert,
    Atomic,
    Backreference,
    Concat,
    Conditional,
    Group,
    Look,
    Node,
    PatternError,
    Repeat,
    single_character,
)

MAX_COUNT = 1000
"""The largest number in a counted repeat."""
MAX_DEPTH = 250
"""How deep groups may nest, and the nodes of a tree too, so that it can be walked by recursion."""
MAX_LENGTH = 500_000
"""The most characters in a pattern."""
MAX_RANGES = 100_000
"""The most ranges in a pattern's different large classes. All the letters make about 700."""

_TOKEN = re.compile(
    rf"""(?P<letters>[^\\\[().^$|*+?{{\#]+)
    |(?P<repeat>(?:[*+?]|\{{(?:[0-9]++,?[0-9]*+|,[0-9]++)\}})[?+]?)
    |(?P<anchor>[$^]|\\[AzbB])
    |(?P<quote>\\Q.*?(?:\\E|\Z))
    |(?P<reference>\\[1-7](?![0-7])|\\[89]|\\k<\w+>|\(\?P=\w+\))
    |(?P<byte>\\C)
    |(?P<atom>{atoms.CLASS}|{atoms.ESCAPE})
    |(?P<comment>\(\?\#[^)]*\))
    |(?P<flags>\(\?[a-zA-Z]*(?:-[a-zA-Z]*)?[:)])
    |(?P<open>\((?:\?(?:<?[=!]|>|P?<\w+>|\(\w+\))|(?!\?)))
    |(?P<close>\))
    |(?P<bar>\|)
    |(?P<dot>\.)
    |(?P<other>.)""",
    re.S | re.X,
)
_ANCHORS = {
    "\\A": Anchor.TEXT_START,
    "\\z": Anchor.TEXT_END,
    "^": Anchor.LINE_START,
    "$": Anchor.LINE_END,
    "\\b": Anchor.WORD_BOUNDARY,
    "\\B": Anchor.NOT_WORD_BOUNDARY,
}
_COUNTS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_UNFINISHED = {
    "[": "this class is never closed",
    "\\": "the pattern ends in a backslash",
    "(": "unknown or unfinished kind of group",
}
_SPACE = re.compile(r"[ \t-\r]")


def parse(
    pattern: str | bytes,
    *,
    utf8: bool = True,
    extended: bool = False,
    flags: str = "",
    rule: object = None,
) -> Node:
    """Return a pattern's tree, or raise a `PatternError` that names `rule`.

    `flags` are letters as in `(?i)`, set from the start. `extended` admits any lookaround, atomic
    groups, possessive repeats, backreferences, conditionals, `{,n}` and a name used twice.
    """
    if isinstance(pattern, bytes):
        try:
            pattern = pattern.decode("utf-8" if utf8 else "latin-1")
        except UnicodeDecodeError as error:
            shown, at = error.object.decode(errors="replace"), error.object[: error.start].decode()
            raise PatternError("the pattern is not UTF-8", shown, len(at), rule) from None
    parser = _Parser(pattern, utf8, extended, frozenset("m" + flags))
    try:
        return parser.parse()
    except PatternError as error:
        raise PatternError(error.cause, pattern, parser.start + error.position, rule) from None


@dataclass(slots=True)
class _Open:
    """A group that is being read. Depths are those of the deepest item so far, and of the last."""

    opener: str
    start: int
    outer_flags: frozenset[str]
    index: int = 0
    branches: list[Node] = field(default_factory=list)
    items: list[Node] = field(default_factory=list)
    depth: int = 0
    last_depth: int = 0

    def end_branch(self) -> None:
        self.branches.append(self.items[0] if len(self.items) == 1 else Concat(tuple(self.items)))
        self.items = []

    def body(self) -> Node:
        self.end_branch()
        body = self.branches[0] if len(self.branches) == 1 else Alternate(tuple(self.branches))
        self.depth += isinstance(body, Alternate) + any(type(b) is Concat for b in self.branches)
        return body


class _Parser:
    """Has a method for each kind of token. An error's position counts from the token's start."""

    def __init__(self, pattern: str, utf8: bool, extended: bool, flags: frozenset[str]) -> None:
        self.pattern, self.utf8, self.extended, self.flags = pattern, utf8, extended, flags
        self.start = self.stop = self.captures = self.ranges = 0
        self.group = _Open("", 0, flags)
        self.outer: list[_Open] = []
        self.names: dict[str, int] = {}
        self.large: set[str] = set()
        self.repeated = False

    def parse(self) -> Node:
        pattern = self.pattern
        if len(pattern) > MAX_LENGTH:
            raise PatternError(f"a pattern may have {MAX_LENGTH:,} characters", position=MAX_LENGTH)
        while token := _TOKEN.match(pattern, self.stop):
            self.start, self.stop = token.span()
            getattr(self, f"_{token.lastgroup}")(token[0])
        if self.outer:
            self.start = self.group.start
            raise PatternError("this group is never closed")
        return self.group.body()

    def _add(self, node: Node, depth: int = 0) -> None:
        group = self.group
        group.items.append(node)
        group.last_depth, self.repeated = depth, False
        if depth > group.depth:
            group.depth = depth
            if depth > MAX_DEPTH:
                raise PatternError(f"groups, choices and repeats may nest {MAX_DEPTH} deep")

    def _need_extended(self, what: str) -> None:
        if not self.extended:
            raise PatternError(f"an automaton cannot run {what}: use a Finder, or a rules file")

    def _letters(self, text: str) -> None:
        self._spell(_SPACE.sub("", text) if "x" in self.flags else text)

    def _quote(self, text: str) -> None:
        self._spell(text[2:].removesuffix("\\E"))

    def _spell(self, text: str) -> None:
        atom, fold, utf8 = atoms.atom, "i" in self.flags, self.utf8
        if not utf8 and max(text, default="") > "\xff":
            self.start = self.pattern.index(max(text), self.start)
        if text:
            self.group.items += [atom(letter, fold, utf8) for letter in text]
            self.group.last_depth, self.repeated = 0, False

    def _atom(self, text: str) -> None:
        chars = atoms.atom(text, "i" in self.flags, self.utf8)
        if len(chars.ranges) > 16 and text not in self.large:
            self.large.add(text)
            self.ranges += len(chars.ranges)
            if self.ranges > MAX_RANGES:
                raise PatternError(f"a pattern's classes may hold {MAX_RANGES:,} ranges in all")
        self._add(chars)

    def _dot(self, _: str) -> None:
        self._add(atoms.dot("s" in self.flags, self.utf8))

    def _byte(self, _: str) -> None:
        if self.utf8:
            raise PatternError("\\C could end inside a character: use (?s:.), or utf8=False")
        self._add(atoms.dot(True, False))

    def _anchor(self, text: str) -> None:
        if "m" not in self.flags:
            text = {"^": "\\A", "$": "\\z"}.get(text, text)
        self._add(Assert(_ANCHORS[text]))

    def _comment(self, _: str) -> None:
        pass

    def _other(self, text: str) -> None:
        if text in _UNFINISHED:
            raise PatternError(_UNFINISHED[text])
        if text == "#" and "x" in self.flags:
            self.stop = self.pattern.find("\n", self.start) + 1 or len(self.pattern)
        else:
            self._spell(text)

    def _repeat(self, text: str) -> None:
        if text.startswith("{,") and not self.extended:
            self.stop = self.start + 1
            self._spell("{")
            return
        if not self.group.items:
            raise PatternError("there is nothing to repeat")
        if self.repeated:
            raise PatternError("a repeat cannot follow a repeat: put the first in a group")
        manner = text[-1] if len(text) > 1 else ""
        least, most = _COUNTS.get(text[0]) or _counts(text[1 : text.index("}")])
        if manner == "+":
            self._need_extended("a possessive repeat")
            node: Node = Atomic(Repeat(self.group.items.pop(), least, most))
        else:
            greedy = (manner == "?") == ("U" in self.flags)
            node = Repeat(self.group.items.pop(), least, most, greedy)
        self._add(node, self.group.last_depth + 1 + (manner == "+"))
        self.repeated = True

    def _reference(self, text: str) -> None:
        self._need_extended("a backreference")
        name = text[1] if len(text) == 2 else text[3:-1].removeprefix("=")
        self._add(Backreference(self._earlier_group(name), "i" in self.flags))

    def _earlier_group(self, name: str) -> int:
        numbered = name.isdecimal() and len(name) < 9
        index = int(name) if numbered else self.names.get(name, 0)
        if not 0 < index <= self.captures:
            raise PatternError(f"there is no group {name} before this")
        return index

    def _flags(self, text: str) -> None:
        for at, letter in enumerate(text[2:-1], 2):
            if letter not in "imsUx-":
                raise PatternError(f"unknown flag {letter}", position=at)
        on, minus, off = text[2:-1].partition("-")
        if (minus and not off) or text == "(?)":
            raise PatternError("a flag is missing", position=len(text) - 1)
        if text[-1] == ":":
            self._open("(?:")
        self.flags, self.repeated = self.flags.union(on).difference(off), False

    def _open(self, text: str) -> None:
        if len(self.outer) >= MAX_DEPTH:
            raise PatternError(f"groups may nest {MAX_DEPTH} deep")
        self.outer.append(self.group)
        self.group = _Open(text, self.start, self.flags)
        if text == "(?>":
            self._need_extended("an atomic group")
        elif text[-1] == ")":
            self._need_extended("a conditional")
            self.group.index = self._earlier_group(text[3:-1])
        elif text[-1] in "(>":
            self.group.index = self.captures = self.captures + 1
            if name := _name(text):
                if name in self.names and not self.extended:
                    raise PatternError(f"two groups are named {name}")
                self.names[name] = self.captures

    def _bar(self, _: str) -> None:
        self.group.end_branch()

    def _close(self, _: str) -> None:
        if not self.outer:
            raise PatternError("this closes no group")
        group, self.group = self.group, self.outer.pop()
        self.flags, self.start, opener = group.outer_flags, group.start, group.opener
        node = group.body()
        if opener == "(?>":
            node = Atomic(node)
        elif opener[-1] in "=!":
            if single_character(node) is None:
                self._need_extended("lookaround of more than one character")
            node = Look(node, behind="<" in opener, negated="!" in opener)
        elif opener[-1] == ")":
            if len(group.branches) > 2:
                raise PatternError("a conditional has one or two branches")
            node = Conditional(group.index, *[*group.branches, EMPTY][:2])
        elif group.index:
            node = Group(node, group.index, _name(opener) or None)
        self._add(node, group.depth + (opener != "(?:"))


def _name(opener: str) -> str:
    return opener.partition("<")[2][:-1]


def _counts(text: str) -> tuple[int, int | None]:
    low, comma, high = text.partition(",")
    if any(len(count) > 9 or int(count or 0) > MAX_COUNT for count in (low, high)):
        raise PatternError(f"a repeat may count to {MAX_COUNT}")
    least = int(low or 0)
    most = int(high) if high else None if comma else least
    if most is not None and most < least:
        raise PatternError("this repeat's counts run backwards")
    return least, most

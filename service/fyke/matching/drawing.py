"""A pattern's automaton as a picture: in text, or in Graphviz's DOT language."""

import numpy as np

from fyke.core.errors import FykeError
from fyke.matching.automaton import Compiled
from fyke.matching.kernels import layout
from fyke.matching.syntax import INVALID, Node, Ranges, charsets

MAX_NODES = 2000
_MOST_ARCS = 24  # beyond so many arcs side by side, the text lists the edges alone
_MOST_RANGES = 12
_WORDS = {
    layout.START: "start",
    layout.ACCEPT: "end",
    layout.JUNCTION: "junction",
    layout.TEXT_START: r"\A",
    layout.TEXT_END: r"\z",
    layout.LINE_START: "^",
    layout.LINE_END: "$",
    layout.WORD_BOUNDARY: r"\b",
    layout.NOT_WORD_BOUNDARY: r"\B",
}
_LOOKS = {
    layout.CHAR: "{}",
    layout.BEHIND: "(?<={})",
    layout.NOT_BEHIND: "(?<!{})",
    layout.AHEAD: "(?={})",
    layout.NOT_AHEAD: "(?!{})",
}


class Drawing:
    """The merged automaton of one tree: each node's `labels`, and the nodes that `follow` it."""

    def __init__(self, tree: Node, utf8: bool) -> None:
        compiled = Compiled(["0"], [tree], utf8)
        automaton = compiled.automaton
        codes = automaton.code[: automaton.size]
        nodes = np.flatnonzero((automaton.members > 0) & (codes & 15 < layout.SPLIT))
        if len(nodes) > MAX_NODES:
            raise FykeError(f"the automaton has {len(nodes):,} nodes; {MAX_NODES:,} can be drawn")
        self.labels = [
            _WORDS.get(code & 15)
            or _LOOKS[code & 15].format(_set(compiled.labels[code >> 4], utf8))
            for code in codes[nodes].tolist()
        ]
        self.follow: list[list[int]] = [[] for _ in nodes]
        sources, targets = compiled.edges_from(nodes)
        for source, target in sorted(zip(sources, nodes.searchsorted(targets), strict=True)):
            self.follow[source].append(int(target))

    def dot(self) -> str:
        """Return the source of a picture, for `dot -Tsvg`."""
        lines = ["digraph {", "  rankdir=LR; node [shape=box, style=rounded, fontname=monospace];"]
        for node, label in enumerate(self.labels):
            quoted = label.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
            lines.append(f'  {node} [label="{quoted}"];')
            lines += [f"  {node} -> {target};" for target in self.follow[node]]
        return "\n".join([*lines, "}"])

    def text(self) -> str:
        """Return a row for each node, with an arc for each edge that skips a row or goes back."""
        arcs: dict[int, list[int]] = {}
        for source, targets in enumerate(self.follow):
            for target in set(targets) - {source, source + 1}:
                arcs.setdefault(target, [target]).append(source)
        columns: list[list[str]] = []
        for rows in sorted(arcs.values(), key=lambda rows: max(rows) - min(rows)):
            top, bottom = min(rows), max(rows)
            free = next((c for c in columns if not "".join(c[top : bottom + 1]).strip()), None)
            if free is None:
                columns.append(free := [" "] * len(self.labels))
            free[top : bottom + 1] = "│" * (bottom + 1 - top)
            for row in rows:
                corner = "┌" if row == top else "└" if row == bottom else "├"
                free[row] = corner + ("▶" if row == rows[0] else "─")
        columns = columns[::-1] if len(columns) <= _MOST_ARCS else []
        width, lines = max(map(len, self.labels)), []
        for node, (label, targets) in enumerate(zip(self.labels, self.follow, strict=True)):
            gutter = ""
            for cell in (column[node] for column in columns):
                line = "─" if gutter.strip(" │") else " "
                gutter += cell.replace(" ", line).ljust(2, line)
            leads = ", ".join("itself" if target == node else str(target) for target in targets)
            lines.append(f"{gutter}{node:>4} {label:{width}}  {'→ ' * bool(leads)}{leads}".rstrip())
        return "\n".join(lines)


def _set(ranges: Ranges, utf8: bool) -> str:
    if len(ranges) == 1 and ranges[0][0] == ranges[0][1] < INVALID:
        return f"'{_char(ranges[0][0])}'"
    others = charsets.negate(ranges, utf8)
    if not others:
        return "any"
    negated = bool(ranges) and ranges[-1][1] == (INVALID if utf8 else 0xFF)
    shown = others if negated else ranges
    spelled = [_char(a) + "-" * (b > a + 1) + _char(b) * (b > a) for a, b in shown[:_MOST_RANGES]]
    return f"[{'^' * negated}{''.join(spelled)}{'…' * (len(shown) > _MOST_RANGES)}]"


def _char(code: int) -> str:
    return chr(code) if chr(code).isprintable() else ascii(chr(code))[1:-1]

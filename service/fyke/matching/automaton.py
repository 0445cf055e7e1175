"""A set of rules, compiled. It never changes, so every clone of a matcher shares it."""

import functools
import hashlib
from array import array
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fyke.matching.alphabet import fill_alphabet
from fyke.matching.kernels import layout
from fyke.matching.kernels.layout import ACCEPT, CHAR, Automaton, Names
from fyke.matching.kernels.link import Linker, link
from fyke.matching.program import Writer, trim
from fyke.matching.syntax import EMPTY, Node, PatternError, parse

MAX_SIZE = 16_000_000
"""The most codes in the programs of all the rules."""

Pattern = str | bytes | Node


class Compiled:
    """The rules' trimmed `trees`, their `labels`, and the `automaton` that the kernels read."""

    def __init__(self, names: Sequence[object], patterns: Sequence[Pattern], utf8: bool) -> None:
        writer, program, starts = Writer(), array("i"), [0]
        self.trees: list[Node] = []
        for name, pattern in zip(names, patterns, strict=True):
            if not isinstance(pattern, Pattern):
                raise TypeError(f"rule {name}: a pattern is text, not {type(pattern).__name__}")
            tree = pattern if isinstance(pattern, Node) else parse(pattern, utf8=utf8, rule=name)
            self.trees.append(trim(tree))
            try:
                program.fromlist(writer.program(self.trees[-1], len(starts) - 1))
                if len(program) > MAX_SIZE:
                    raise PatternError(f"with this one, the rules have over {MAX_SIZE:,} parts")
            except PatternError as error:
                text = pattern.decode(errors="replace") if isinstance(pattern, bytes) else pattern
                raise PatternError(
                    error.cause, text if isinstance(text, str) else "", 0, name
                ) from None
            starts.append(len(program))
        self.rule_count, self.labels = len(self.trees), list(writer.labels)
        self.matches_everywhere = np.array([tree == EMPTY for tree in self.trees], bool)
        self._program = np.array(program or [layout.START], np.int32)
        self.automaton = _link(self._program, np.array(starts), utf8)
        kinds = self._program & 15
        assertions = self._program[(kinds > CHAR) & (kinds < layout.START)]
        fill_alphabet(self.automaton, self.labels, set(assertions.tolist()))

    @functools.cached_property
    def names(self) -> Names:
        """Hash each rule's program, in a form that does not depend on the other rules."""
        automaton, codes = self.automaton, self._program.astype("<i8")
        labels = [_digest(np.array(ranges, "<i4").tobytes()) for ranges in self.labels]
        labelled = codes & 15 <= layout.NOT_AHEAD
        codes[labelled] = (
            np.array(labels, np.int64)[codes[labelled] >> 4] << 4 | codes[labelled] & 15
        )
        codes[codes & 15 == ACCEPT] = automaton.utf8 << 4 | ACCEPT
        programs = np.split(codes, automaton.rule_start[1:])[:-1]
        hashes = np.array([_digest(program.tobytes()) for program in programs], np.int64)
        order = np.argsort(hashes, kind="stable")
        first = np.zeros(len(hashes), bool)
        first[np.unique(hashes, return_index=True)[1]] = True
        return Names(of_rule=hashes, ordered=hashes[order], ordered_rule=order, first_twin=first)

    def edges_from(self, nodes: NDArray[np.integer]) -> tuple[np.ndarray, np.ndarray]:
        """Return the edges out of some nodes: the index in `nodes` of each, and its target."""
        starts = self.automaton.follow_start
        counts = starts[nodes + 1] - starts[nodes]
        return np.repeat(np.arange(len(nodes)), counts), self.automaton.follow[
            runs(starts[nodes], counts)
        ]

    def unfinished(self, rules: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Tell of each node whether one of some rules could go on from it to a later end."""
        automaton = self.automaton
        nodes = np.flatnonzero(rules[automaton.rule_of]) if self.rule_count else np.zeros(0, int)
        sources, targets = self.edges_from(automaton.own[nodes])
        nodes = nodes[sources[automaton.code[targets] & 15 != ACCEPT]]
        result = np.zeros(2 * automaton.size, bool)
        result[automaton.own[nodes]] = result[automaton.merged[nodes]] = True
        return result


def runs(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return `counts[i]` rising numbers from each `starts[i]`, all in one array."""
    return np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())


def _digest(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), "little", signed=True)


def _link(program: np.ndarray, starts: np.ndarray, utf8: bool) -> Automaton:
    size, edges = len(program), 2 * len(program)
    rule_of = np.repeat(np.arange(len(starts) - 1), np.diff(starts)) if len(starts) > 1 else [0]
    while True:
        automaton = Automaton(
            size=size,
            utf8=utf8,
            code=np.concatenate([program, program]),
            rule_start=starts,
            rule_of=rule_of,
            follow_start=np.zeros(2 * size + 1, np.int32),
            follow=np.empty(2 * edges, np.int32),
            **{
                name: np.zeros(size, np.int32)
                for name in ("merged", "next_member", "members", "own")
            },
        )
        linker = Linker(
            automaton=automaton,
            marks=np.zeros(2 * size, np.int32),
            stack=np.empty(2 * size + 2, np.int32),
            keys=np.zeros(2 * size, np.int64),
            edge_start=np.zeros(size + 1, np.int32),
            edges=np.empty(edges, np.int32),
            buckets=np.zeros(2 << size.bit_length(), np.int32),
        )
        if len(starts) == 1 or link(linker.address):
            automaton.code[size:] = automaton.code[:size]
            return automaton
        edges *= 4

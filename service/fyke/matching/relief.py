"""What to do about a DFA that thrashes, judged from where a sample keeps its rules busy.

Literals alone make a DFA no bigger than a trie. It is broad nodes, such as classes and dots, that
multiply its states. A rule whose broad nodes are seldom live is cold: as a tail it costs little,
since it seldom runs. A hot rule would run all the time, so it is better off in a DFA of its own,
and only if it thrashes even there does it go to the bit-parallel engine.
"""

from dataclasses import replace

import numpy as np

from fyke.matching import tails
from fyke.matching.automaton import Compiled
from fyke.matching.groups import Part, Running
from fyke.matching.kernels.layout import CHAR, HEAD, Work
from fyke.matching.kernels.survey import count_live
from fyke.matching.syntax import INVALID, Ranges

# How many of a rule's broad nodes are live at once, on average, if it is hot, and if it is wild.
HOT, WILD = 0.4, 1.5

_RARE = 0.002  # a literal's node that is live on fewer bytes than this share may be a tail
_BUSY = 0.1  # a node that is live on more would wake its tail too often
_SMALLEST_SHARE = 1 / 16
_FEW_RULES = 4
_LONG_RUN = 5
_SURVEY_LIMIT = 2_000_000


def relieve(compiled: Compiled, running: Running, activity: np.ndarray, memory: int) -> list[Part]:
    """Return what should replace a part. If nothing would help, that is the part itself."""
    part, automaton = running.part, compiled.automaton
    broad = broad_nodes(compiled)
    # A loop that waits for a literal costs little as a tail, however long it is live.
    restless = broad.copy()
    restless[broad] = ~tails.lenient_loops(compiled, automaton.own[broad])
    heat = rule_heat(compiled, activity, restless)[part.rules]
    may_split = part.share > _SMALLEST_SHARE and len(part.rules) > 1
    for apart in (heat >= WILD, heat >= HOT):
        if may_split and apart.any() and not apart.all():
            return _split(part, apart)
    halves = np.argsort(np.argsort(heat, kind="stable")) % 2 == 1
    if heat.min() >= HOT and (activity * restless).max() >= _BUSY:
        if may_split:
            return _split(part, halves)
        if len(part.rules) <= _FEW_RULES:
            return [replace(part, cuts=np.zeros(1, np.int64))]
    heads = running.group.role[: automaton.size] == HEAD
    literal = (automaton.code[: automaton.size] & 15 == CHAR) & (automaton.own < automaton.size)
    # A cut node wakes a tail for each rule that shares it.
    cold = broad & (activity * automaton.members < 2 * _BUSY)
    gaps = (broad & ~restless) | (cold & _long_runs(compiled, broad))
    for nodes in (gaps, cold, literal & (activity < _RARE), broad):
        cuts = _affordable(compiled, part, np.flatnonzero(nodes & heads), activity, memory)
        if activity[cuts].any():
            return [replace(part, cuts=cuts if part.cuts is None else np.union1d(cuts, part.cuts))]
    return _split(part, halves) if may_split else [part]


def _long_runs(compiled: Compiled, broad: np.ndarray) -> np.ndarray:
    """Tell of each node whether it starts a run of broad ones, as a counted class does."""
    takes = np.flatnonzero(compiled.automaton.code[: len(broad)] & 15 == CHAR)
    counts = np.convolve(broad[takes], np.ones(_LONG_RUN, int))[_LONG_RUN - 1 :]
    result = np.zeros(len(broad), bool)
    result[takes] = counts == _LONG_RUN
    return result


def _split(part: Part, apart: np.ndarray) -> list[Part]:
    return [Part(part.rules[side], None, part.share / 2) for side in (~apart, apart)]


def _affordable(
    compiled: Compiled, part: Part, cuts: np.ndarray, activity: np.ndarray, memory: int
) -> np.ndarray:
    """Keep the cuts of the busiest rules, as many as the part has memory to make tails of."""
    automaton = compiled.automaton
    chosen, fixed = (np.zeros(automaton.size, bool) for _ in range(2))
    chosen[cuts] = fixed[cuts[:0] if part.cuts is None else part.cuts] = True
    touched = (chosen | fixed)[automaton.merged]
    busy = np.bincount(
        automaton.rule_of, np.where(fixed, np.inf, activity * chosen)[automaton.merged]
    )
    rules = part.rules[np.bincount(automaton.rule_of, touched)[part.rules] > 0]
    rules = rules[np.argsort(-busy[rules], kind="stable")]
    words = np.cumsum(np.diff(automaton.rule_start)[rules] + 63 >> 6)
    dropped = np.zeros(compiled.rule_count, bool)
    dropped[rules[words * tails.word_bytes(compiled) > memory * part.share / 2]] = True
    chosen[automaton.merged[dropped[automaton.rule_of]]] = False
    return np.flatnonzero(chosen)


def survey(work: Work, running: Running, text: bytes) -> np.ndarray:
    """Return the share of a text's characters after which each merged node is live."""
    live, array = np.zeros(work.automaton.size, np.int64), np.frombuffer(bytearray(text), np.uint8)
    return live / max(
        count_live(work.address, running.group.address, array, live, _SURVEY_LIMIT), 1
    )


def broad_nodes(compiled: Compiled) -> np.ndarray:
    """Tell of each node whether it takes more than one letter, in any of its cases."""
    codes = compiled.automaton.code[: compiled.automaton.size]
    takes = codes & 15 == CHAR
    takes[takes] = np.array(list(map(_is_broad, compiled.labels)), bool)[codes[takes] >> 4]
    return takes


def _is_broad(ranges: Ranges) -> bool:
    if sum(high - low + 1 for low, high in ranges) > 4 or (ranges and ranges[-1][1] == INVALID):
        return True
    return len({chr(c).casefold() for low, high in ranges for c in range(low, high + 1)}) > 1


def rule_heat(compiled: Compiled, activity: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Return how many of each rule's counted nodes are live at once, on average."""
    automaton = compiled.automaton
    counted = counted & (automaton.own % automaton.size == np.arange(automaton.size))
    return np.bincount(automaton.rule_of, activity[automaton.merged] * counted, compiled.rule_count)

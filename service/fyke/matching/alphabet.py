"""The tables that say which characters a label holds, and which bytes the DFA must tell apart."""

import functools
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from fyke.matching.kernels import layout
from fyke.matching.kernels.layout import ALL, INVALID, NONE, SEPARATOR, SOME, Automaton
from fyke.matching.syntax import Ranges, charsets

_EVERY_BYTE = (1 << 256) - 1
_LINES = [1 << 10, 1 << 13]
# Where the decoder begins to treat bytes differently.
_UTF8_CUTS = {0x80, 0x90, 0xA0, 0xC0, 0xC2, 0xE0, 0xE1, 0xED, 0xEE, 0xF0, 0xF1, 0xF4, 0xF5}


@functools.lru_cache(maxsize=1 << 12)
def low_bits(ranges: Ranges) -> int:
    """Return a set's characters below 256 as the bits of a number."""
    return sum((2 << high) - (1 << low) for low, high in charsets.clip(ranges, 0, 255))


def fill_alphabet(automaton: Automaton, labels: Sequence[Ranges], codes: set[int]) -> None:
    """Fill in the automaton's tables, given its labels and the codes of its assertions."""
    bits = [low_bits(ranges) for ranges in labels]
    edges = [[edge for low, high in ranges for edge in (low, high + 1)] for ranges in labels]
    wide = [_wide_share(ranges) for ranges in labels]
    automaton.label_bits = np.frombuffer(b"".join(b.to_bytes(32, "little") for b in bits), "<i8")
    automaton.label_edges = list(chain(*edges))
    automaton.label_start = np.cumsum([0, *map(len, edges)])
    automaton.label_wide = wide

    kinds = {code & 15 for code in codes}
    anchors = _LINES * bool(kinds & {layout.LINE_START, layout.LINE_END})
    if kinds & {layout.WORD_BOUNDARY, layout.NOT_WORD_BOUNDARY}:
        anchors = [*anchors, low_bits(charsets.PERL["w"])]
    behind = [code >> 4 for code in codes if code & 15 in (layout.BEHIND, layout.NOT_BEHIND)]
    lowest, part_of = _partition([*anchors, *(bits[label] for label in behind)])
    automaton.context = lowest[part_of]
    automaton.wide_context = any(wide[label] == SOME for label in behind)

    sets = [*bits, *anchors]
    if automaton.utf8:
        cuts = set(_UTF8_CUTS)
        for edge in {edge for edge in chain(*edges) if 0x80 < edge < INVALID}:
            encoded = chr(edge).encode("utf-8", "surrogatepass")
            cuts.update(encoded, (byte + 1 for byte in encoded))
        sets = [each & (1 << 128) - 1 for each in sets] + [(1 << cut) - 1 for cut in cuts]
    automaton.class_byte, automaton.byte_class = _partition([*sets, 1 << SEPARATOR])
    automaton.classes = len(automaton.class_byte)
    ring, order = (
        automaton.class_byte[automaton.byte_class],
        np.argsort(automaton.byte_class, kind="stable"),
    )
    same = automaton.byte_class[order[1:]] == automaton.byte_class[order[:-1]]
    ring[order[:-1][same]] = order[1:][same]
    automaton.next_in_class = ring


def _wide_share(ranges: Ranges) -> int:
    if not ranges or ranges[-1][1] < 0x80:
        return NONE
    return ALL if ranges[-1][0] <= 0x80 and ranges[-1][1] == INVALID else SOME


def _partition(sets: Iterable[int]) -> tuple[np.ndarray, np.ndarray]:
    """Part the bytes that no set tells apart. Return each part's lowest byte, each byte's part."""
    parts = [_EVERY_BYTE]
    for each in set(sets):
        parts = [half for part in parts for half in (part & each, part & ~each) if half]
    parts.sort(key=lambda part: part & -part)
    packed = np.frombuffer(b"".join(part.to_bytes(32, "little") for part in parts), np.uint8)
    member = np.unpackbits(packed, bitorder="little").reshape(-1, 256)
    return member.argmax(axis=1), member.argmax(axis=0)

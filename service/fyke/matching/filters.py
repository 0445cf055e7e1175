"""The tables of a search for literals, which looks for the rarest part of each."""

import os

import numpy as np

from fyke.matching.kernels.layout import GRAMS, NIBBLES, PROBES, WINDOWS, Filter
from fyke.matching.kernels.search import GRAM_FACTOR, GRAM_SHIFT
from fyke.matching.kernels.vectors import NIBBLE_BYTES
from fyke.matching.literals import Literals, Sample, fold

_FEW = 24  # with more literals than this, nearly any nibbles fit one of the eight buckets
_FURTHEST = 48  # how far into a single literal a probe may lie
_TOP_BITS = -0x7F7F7F7F7F7F7F80


def build_filter(literals: Literals, sample: Sample) -> Filter:
    """Return a search that stops inside every one of the literals."""
    leading = literals.leading_bytes()
    if not literals.texts:
        return Filter(kind=WINDOWS, reach=literals.reach, leading=leading)
    texts = sorted({fold(text) for text in literals.texts})
    if len(shared := os.path.commonprefix(texts)) >= min(8, *map(len, texts)):  # noqa: RUF071
        texts = [texts[0][: len(shared)]]
    shortest = min(map(len, texts))
    if len(texts) == 1:
        gram, (start, *probes) = min(shortest, 8), _probes(texts[0][:_FURTHEST], sample)
        search, grams = (
            Filter(kind=PROBES, stride=1, probes=probes),
            [texts[0][start : start + gram]],
        )
    elif len(texts) <= _FEW or shortest < 4:
        search = Filter(kind=NIBBLES, stride=1)
        gram = min(shortest, 8)
        grams = _rarest(texts, sample, gram, 1, NIBBLE_BYTES)
        search.probes = _nibbles(sorted(set(grams)))
    else:
        gram = min(max(shortest - 3, 4), 8)
        search = Filter(kind=GRAMS, stride=min(shortest - gram + 1, 8))
        grams = _rarest(texts, sample, gram, search.stride, gram)
    words = np.frombuffer(b"".join(gram.ljust(8, b"\0") for gram in grams), "<i8")
    seen = np.zeros(1 << min(max(len(grams).bit_length() + 9, 14), 64 - GRAM_SHIFT), np.uint8)
    seen[words * GRAM_FACTOR >> GRAM_SHIFT & len(seen) - 1] = 1
    search.seen, search.gram_mask = seen, -1 if gram == 8 else (1 << 8 * gram) - 1
    search.wide_mask, search.reach = _TOP_BITS * literals.wide, literals.reach
    search.leading = leading
    return search


def _probes(text: bytes, sample: Sample) -> list[int]:
    """Return where a literal's gram starts, then two places from there, each with its byte."""
    found = np.array([sample.folded == byte for byte in text])
    length = max(found.shape[1] - len(text), 0)
    rows = np.packbits([row[at : at + length] for at, row in enumerate(found)], axis=1)
    together = np.array([np.bitwise_count(rows & row).sum(axis=1) for row in rows], np.int64)
    first, second = sorted(divmod(int((together + np.eye(len(text))).argmin()), len(text)))
    start = min(first, max(len(text) - 8, 0))
    return [start, first - start, text[first], second - start, text[second]]


def _rarest(texts: list[bytes], sample: Sample, gram: int, stride: int, first: int) -> list[bytes]:
    """Return `stride` grams in a row from each text: those that, and whose starts, are rarest."""
    grams = [text[at : at + gram] for text in texts for at in range(len(text) - gram + 1)]
    costs = 6 * sample.counts(grams) + sample.counts([gram[:first] for gram in grams])
    windows = np.convolve(costs, np.ones(stride, int), "valid")
    chosen, start = [], 0
    for text in texts:
        count = len(text) - gram + 1
        best = start + int(windows[start : start + count - stride + 1].argmin())
        chosen += grams[best : best + stride]
        start += count
    return chosen


def _nibbles(grams: list[bytes]) -> np.ndarray:
    """Deal sorted grams into eight buckets, so that a bucket's grams are much alike."""
    tables = np.zeros((NIBBLE_BYTES, 2, 16), np.uint8)
    for index, gram in enumerate(grams):
        bucket = 1 << index * 8 // len(grams)
        tables[len(gram) :] |= bucket
        for probe, byte in enumerate(gram[:NIBBLE_BYTES]):
            tables[probe, 0, byte & 15] |= bucket
            tables[probe, 1, [byte >> 4, byte >> 4 ^ 2]] |= bucket
    return np.tile(tables, 2).ravel()

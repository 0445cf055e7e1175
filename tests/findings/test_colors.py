"""Streams without their colour codes, against stripping the whole text with `re`."""

import random
import re
from itertools import pairwise

import numpy as np
import pytest

from fyke.core.records import from_pairs
from fyke.findings import Finder, Rule
from fyke.findings.colors import Uncolored

CODE = re.compile(rb"\x1b(?:\[[ -?]*[@-~]?|[ -/]+[0-~]?)?")
WORDS = [b"a", b"b", b"b", b"c", b" ", b"\n", b"\x1b[0m", b"\x1b[1;31m", b"\x1b(B", b"\x1b", b"[3"]


def expected(text, pattern):
    removed = {at for code in CODE.finditer(text) for at in range(*code.span())}
    places = [at for at in range(len(text)) if at not in removed]
    found = re.finditer(pattern.encode(), bytes(text[at] for at in places))
    return [(places[match.start()], places[match.end() - 1] + 1) for match in found]


@pytest.mark.parametrize("report", ["ends", "matches"])
@pytest.mark.parametrize("seed", range(8))
def test_offsets_count_the_original_bytes(seed, report):
    rng, pattern = random.Random(seed), r"ab+\b"
    finder = Finder([Rule(pattern, report=report)])
    texts, pairs, owners = [], [], []
    waiting = {slot: [] for slot in range(-1, 4)}
    for number in range(30):
        slot, text = rng.randrange(-1, 4), b"".join(rng.choices(WORDS, k=150))
        cuts = [0, *sorted(rng.choices(range(len(text)), k=40 * (slot >= 0))), len(text)]
        chunks = [text[a:b] for a, b in pairwise(cuts)] + [None] * (slot >= 0)
        waiting[slot] += [(number, slot, chunk) for chunk in chunks]
        texts.append(text)
    while any(waiting.values()):
        number, slot, chunk = rng.choice([queue for queue in waiting.values() if queue]).pop(0)
        pairs.append((None, chunk))
        owners.append((number, slot))

    streams, found, everyone = Uncolored(finder.streams()), [[] for _ in texts], np.arange(4)
    while pairs:
        count = rng.choice([1, 7, 200])
        records, (numbers, slots) = from_pairs(pairs[:count]), np.array(owners[:count]).T.copy()
        pairs, owners = pairs[count:], owners[count:]
        for events in streams.feed_many(records.data, *records[3:5], slots):
            for i, span in enumerate(events.span):
                start = events.details.start[i] if events.details else None
                found[numbers[span]].append((start, events.end[i]))
        if rng.random() < 0.3:
            saved, streams = streams.save(everyone), Uncolored(finder.streams())
            streams.load(everyone, *saved)
    right = [expected(text, pattern) for text in texts]
    assert sum(map(len, right)) > 10
    assert found == [[(s if report == "matches" else None, e) for s, e in row] for row in right]


def test_a_saved_stream_does_not_grow_with_the_codes_it_has_seen():
    streams, slot = Uncolored(Finder(["ab"]).streams()), np.zeros(1, np.int64)
    for chunk in [b"x\x1b[1m" * 5000, *[b"\x1b[0m"] * 500]:
        records = from_pairs([(None, chunk)])
        list(streams.feed_many(records.data, *records[3:5], slot))
    assert streams.offsets(slot) == 27_000
    assert streams.save(slot)[2] < 100

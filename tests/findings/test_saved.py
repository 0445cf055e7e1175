"""Saved streams: under other rules, from an earlier release, and damaged."""

import random

import numpy as np
import pytest

from fyke.findings import Finder, Rule
from fyke.matching.streams import SavedStreamError
from tests.findings.support import ROUNDS

RULES = [
    Rule(r"id=(?P<id>\d+)", "id", report="matches"),
    Rule("err", "err", report="lines"),
    Rule(r"pw=\S+", "pw", secret=True),
    Rule(r"(\w)\1!", "twice", report="matches"),
    Rule("id", "plain", unless="x"),
]
BEFORE, AFTER = b"one\nerr pw=AAA oo! id=20", b"19\n"
EXPECTED = [
    ("twice", 18, "oo!", 2),
    ("plain", 21, None, None),
    ("id", 26, "id=2019", 2),
    ("err", 26, "err ****** oo! id=2019", 2),
]
STORED = bytes.fromhex(
    "f1018600000001000000000000003a0ce47832025362180000006f6e650a6572722070773d414141206f6f212069"
    "643d3230000608000486f462e16667a05501030b01000001020b56dada3225e2caf7310000000200002ec6b83a59"
    "3ac42d01030000000000bbe71b4adb0c496e310f00000200000256dada3225e2caf7252300401e0de7cd4fcb8309"
    "07000103180000000000000031011f5253e6ebe1d48e020102"
)


def saved(rules, text):
    stream = Finder(rules).stream()
    stream.feed(text)
    return stream.save()


def resumed(rules, state, text):
    return [(f.rule, f.end, f.text, f.line) for f in Finder(rules).stream(state).feed(text)]


def test_version_1_still_opens():
    assert resumed(RULES, STORED, AFTER) == EXPECTED


def test_unchanged_rules_go_on_when_others_come_go_or_move():
    state = saved(RULES, BEFORE)
    others = [Rule("new", report="matches"), *reversed(RULES[:3])]
    assert sorted(resumed(others, state, AFTER)) == sorted(EXPECTED[2:])


@pytest.mark.parametrize("old", [[], [Rule("x", report="lines")]])
@pytest.mark.parametrize("new", [["y"], [Rule("y", report="matches")]])
def test_a_partial_match_survives_a_second_pass_coming_or_going(old, new):
    assert resumed(["abc", *new], saved(["abc", *old], b"ab"), b"c") == [("0", 3, None, None)]


def test_streams_move_to_other_rules_in_their_slots():
    streams, slots = Finder(RULES).streams(), np.array([7, 2])
    list(streams.feed_many(BEFORE, [0, 0], [len(BEFORE), 3], slots))
    finder = Finder(RULES[:1])
    moved = streams.moved_to(finder)
    assert moved.offsets(slots).tolist() == [24, 3]
    (events,) = moved.feed_many(AFTER, [0], [3], slots[:1])
    assert [f.text for f in finder.findings(events)] == ["id=2019"]


def test_streams_that_read_the_same_last_lines_are_the_same():
    streams, common = Finder(RULES).streams(), b"a long line\nanother\n" + BEFORE
    texts = [BEFORE + b"\n" + common, common, common + b"1"]
    for slot, text in enumerate(texts):
        list(streams.feed_many(text, [0], [len(text)], np.array([slot])))
    assert streams.same(0, streams, 1)
    assert not streams.same(0, streams, 2)


def test_between_lines_a_stream_keeps_almost_no_text():
    state = saved(RULES, b"err pw=AAA id=1 and more words\n" * 1000)
    assert len(state) < 120
    assert b"AAA" not in state


def test_a_later_version_is_refused():
    with pytest.raises(SavedStreamError, match="version"):
        Finder(RULES).stream(STORED[:1] + b"\x02" + STORED[2:])


def test_damage_is_refused_or_harmless():
    rules = [*RULES, Rule(r"(?s)e.*?z", secret=True), Rule(r"o.*\n\w+", report="matches")]
    finder, state, rng = Finder(rules), saved(rules, BEFORE), random.Random(0)
    refused = 0
    for _ in range(1500 * ROUNDS):
        damaged = bytearray(state)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(damaged))
            damaged[at] = rng.choice([0, 1, 255, rng.randrange(256), damaged[at] + 1 & 255])
        try:
            stream = finder.stream(bytes(damaged[: rng.choice([None] * 9 + [at + 1])]))
        except ValueError:
            refused += 1
            continue
        for finding in stream.feed(AFTER) + stream.close():
            assert finding.text is None or len(finding.text) <= len(BEFORE + AFTER)
    assert refused > 500

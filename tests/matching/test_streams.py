"""Saved streams, changes of rules, and many streams at once."""

import random

import numpy as np
import pytest

from fyke import Matcher
from fyke.matching import SavedStreamError
from tests.matching import fuzz
from tests.matching.forcing import ENGINES, forced, pairs

STORED = bytes.fromhex("0107080000000000000032c302f07b0719537a583e010581c3e746b7ec347d0104")
STORED_RULES = [r"\w*key=.{2,4}\b", "(?i)(k|q)ey[^x]+$", "never"]


def saved_after(patterns, text, engine="chosen"):
    stream = forced(patterns, engine).stream()
    stream.feed(text)
    return stream.save()


def feed(streams, chunks):
    sizes = np.array([len(chunk) for chunk in chunks])
    return list(
        streams.feed_many(b"".join(chunks), sizes.cumsum() - sizes, sizes, range(len(chunks)))
    )


def test_stored_bytes_still_resume():
    assert saved_after(STORED_RULES, b"a key=1\xc3") == STORED
    stream = Matcher(STORED_RULES).stream(STORED)
    assert pairs(stream.feed(b"\xa9z\n")) == [(9, 0), (10, 0), (10, 1)]


@pytest.mark.parametrize("engine", ENGINES)
def test_a_new_rule_does_not_inherit_the_prefix_that_it_shares(engine):
    saved = saved_after(["ab[cd]x", "ab[cd]y", "gone"], b"ab", engine)
    for last, expected in ((b"x", [(4, 2)]), (b"y", [(4, 0)]), (b"z", [])):
        matcher = forced(["ab[cd]y", "ab[cd]z", "ab[cd]x"], engine)
        stream = matcher.stream(saved)
        stream.feed(b"c")
        assert pairs(matcher.stream(stream.save()).feed(last)) == expected
        assert pairs(stream.feed(last + b"abcz")) == [*expected, (8, 1)]


def test_a_changed_rule_starts_afresh_at_the_old_offset():
    stream = Matcher(["abd"]).stream(saved_after(["abc"], b"ab"))
    assert pairs(stream.feed(b"d abd")) == [(7, 0)]


def test_twin_rules_both_resume():
    stream = Matcher(["abc", "(a)bc"]).stream(saved_after(["abc", "abc"], b"ab"))
    assert pairs(stream.feed(b"c")) == [(3, 0), (3, 1)]


@pytest.mark.parametrize("size", range(len(STORED)))
def test_a_cut_off_save_is_refused(size):
    with pytest.raises(SavedStreamError, match="damaged"):
        Matcher(STORED_RULES).stream(STORED[:size])


def test_a_foreign_save_names_its_cause():
    with pytest.raises(ValueError, match="version 1"):
        Matcher(["a"]).stream(b"\x02" + STORED[1:])
    with pytest.raises(ValueError, match="utf8"):
        Matcher(["a"], utf8=False).stream(STORED)


def test_a_bad_batch_of_saves_changes_no_stream():
    streams = Matcher(STORED_RULES).streams()
    with pytest.raises(SavedStreamError) as raised:
        streams.load([0, 1], STORED, [0, 0], [len(STORED), 12])
    assert raised.value.index == 1
    assert streams.offsets([0, 1]).tolist() == [0, 0]


def test_a_short_fuzz():
    assert sum(fuzz.saved(random.Random(seed), seed // 200) for seed in range(3000)) > 100


def test_a_stream_in_a_prefix_of_many_rules_takes_little_memory():
    matcher = Matcher([rf"^\d+:\d+ \w+ rule{number}" for number in range(300)])
    streams, count = matcher.streams(), 50_000
    feed(streams, [b"12:3"] * count)
    assert streams.nbytes < 100 * count
    streams.load([count], *streams.save([7]))
    (part,) = streams.feed_many(b"4 x rule7", [0, 0], [9, 9], [count - 1, count])
    assert (part.rule.tolist(), part.end.tolist()) == ([7, 7], [13, 13])


def test_streams_move_to_other_rules():
    streams = Matcher(["abc", "xyz"]).streams()
    feed(streams, [b"ab", b"", b"xy"] * 3000)
    moved = streams.moved_to(Matcher(["new", "abc"]))
    (part,) = feed(moved, [b"c", b"new", b"z"] * 3000)
    assert (part.rule.tolist(), part.end.tolist()) == ([1, 0] * 3000, [3, 3] * 3000)


@pytest.mark.parametrize("engine", ENGINES)
def test_live_tells_of_partial_matches_of_some_rules(engine):
    streams = forced([r"pw=\S+", "pin", "key"], engine).streams()
    feed(streams, [b"x p", b"pw=1", b"pw=1 ", b"pi", b"a key", b"ke", b"\xc3"])
    assert streams.live(range(7), [True, False, True]).tolist() == [1, 1, 0, 0, 0, 1, 1]


def test_fingerprints_leave_out_only_the_offset():
    streams = Matcher(["a.*z"]).streams()
    feed(streams, [b"a long line\nnext ", b"line\nnext ", b"a next "])
    assert streams.fingerprint(0) == streams.fingerprint(1) != streams.fingerprint(2)
    streams.reset([2])
    assert streams.fingerprint(2) == streams.fingerprint(3)

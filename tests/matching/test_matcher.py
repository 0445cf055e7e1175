"""The matcher's public calls, their bad input and their bounds."""

import mmap
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fyke import Matcher
from fyke.matching.kernels.layout import BLOCK
from tests.bench import corpus
from tests.matching.forcing import pairs


def test_ends_come_by_end_then_rule_with_names():
    matcher = Matcher({"digits": r"\d+", "error": r"E\d"})
    assert matcher.names == ["digits", "error"]
    assert Matcher(["a", "b"]).names == ["0", "1"]
    ends = matcher.scan(b"E12")
    assert ends.dtype.names == ("rule", "end")
    assert ends.tolist() == [(0, 2), (1, 2), (0, 3)]


def test_a_matcher_can_be_sent_to_another_process():
    matcher = pickle.loads(pickle.dumps(Matcher({"two": r"\b..$"}, utf8=False)))
    assert (matcher.names, pairs(matcher.scan(b"a\xc3"))) == (["two"], [(2, 0)])


def test_no_rules_find_nothing():
    stream = Matcher([]).stream()
    assert len(stream.feed(b"x" * 1_000_000)) == len(Matcher([]).stream(stream.save()).close()) == 0


def test_records_are_whole_texts():
    ends = Matcher(["ab", "^$", r"b\z"]).scan_records(b"xabab", np.array([1, 3, 3, 4, 5]))
    assert ends.dtype.names == ("record", "rule", "end")
    assert ends.tolist() == [(0, 0, 2), (0, 2, 2), (1, 1, 0), (3, 2, 1)]


def test_spans_may_overlap_and_come_in_any_order():
    (part,) = Matcher(["ab"]).scan_spans(b"abab", [2, 0, 9, 1], [2, 4, -1, 2])
    assert [column.tolist() for column in part[:3]] == [[0, 1, 1], [0, 0, 0], [2, 2, 4]]
    assert part.done == 4


@pytest.mark.parametrize("kind", [bytearray, memoryview, lambda b: np.frombuffer(b, np.uint8)])
def test_any_buffer_will_do(kind):
    assert pairs(Matcher(["b"]).scan(kind(b"ab"))) == [(2, 0)]


def test_a_strided_buffer_is_read_in_its_order():
    assert pairs(Matcher(["ac"]).scan(memoryview(b"abc")[::2])) == [(2, 0)]


def test_a_mapped_file_can_be_closed_after_a_scan():
    with mmap.mmap(-1, 4096) as mapped:
        mapped[-1:] = b"x"
        assert pairs(Matcher(["x"]).scan(mapped)) == [(4096, 0)]


@pytest.mark.parametrize(
    "offsets", [[], [0, 4], [-1, 2], [2, 1], [0.0, 1.0], [[0, 1]], [0, 2**63 - 1, 1]]
)
def test_bad_offsets_are_refused(offsets):
    with pytest.raises(ValueError, match="offsets"):
        Matcher(["a"]).scan_records(b"abc", offsets)


@pytest.mark.parametrize(
    ("start", "size", "slot"), [(2, 2, 0), (-1, 1, 0), (1, 2**63 - 1, 0), (0, 1, -2)]
)
def test_bad_spans_are_refused(start, size, slot):
    with pytest.raises(ValueError, match=r"outside|slots"):
        Matcher(["a"]).streams().feed_many(b"abc", [start], [size], [slot])


def test_a_string_is_refused_with_its_cause():
    with pytest.raises(TypeError, match="encode"):
        Matcher(["a"]).scan("a")


def test_a_closed_stream_takes_no_more():
    stream = Matcher(["a$"]).stream()
    stream.feed(b"a")
    assert (stream.offset, pairs(stream.close()), pairs(stream.close())) == (1, [(1, 0)], [])
    with pytest.raises(ValueError, match="closed"):
        stream.feed(b"a")


def test_a_dropped_streams_slot_is_fresh_for_the_next():
    matcher = Matcher(["ab"])
    matcher.stream().feed(b"a")
    assert pairs(matcher.stream().feed(b"bab")) == [(3, 0)]


def test_rules_that_match_everywhere_are_marked():
    patterns = ["a*", "", "(a|b?)c{0,3}", "a+", "^", r"a*\b"]
    assert Matcher(patterns).matches_everywhere.tolist() == [1, 1, 1, 0, 0, 0]


def test_many_rules_that_end_on_every_byte_come_in_bounded_parts():
    rules, size, total = 200, 20_000, 0
    for part in Matcher(["."] * rules).scan_spans(b"x" * size, [0], [size], budget=1000):
        assert len(part.end) <= 1000 + 2 * BLOCK
        assert np.array_equal((part.end - 1) * rules + part.rule, total + np.arange(len(part.end)))
        total += len(part.end)
    assert total == rules * size


def test_a_scan_returns_more_ends_than_its_buffer_holds():
    text = b"-" * 100_000 + b"x" * 400_000
    assert np.array_equal(Matcher(["x"]).scan(text)["end"], np.arange(100_001, 500_001))


@pytest.mark.parametrize("cloned", [False, True])
def test_threads_get_the_same_ends(cloned):
    matcher, log = Matcher(corpus.rule_sets()["alerts"], memory=100_000), corpus.log(200_000)
    expected = matcher.clone().scan(log).tolist()
    with ThreadPoolExecutor(3) as pool:
        scans = pool.map(lambda _: (matcher.clone() if cloned else matcher).scan(log), range(6))
        assert expected and all(ends.tolist() == expected for ends in scans)

"""Framings, the records of the matches topic, and what a partition stores."""

import random
import re
from collections import Counter

import numpy as np
import pytest

from fyke.core.errors import FykeError, StateError
from fyke.core.records import from_pairs
from fyke.processors.base import PIECE_BYTES
from tests.processors.scan.partition import Partition, make_jobs, pick

DAY = 86_400


@pytest.fixture
def start(tmp_path):
    return lambda *args, **options: Partition(make_jobs(tmp_path, *args, **options)[0], 3)


@pytest.mark.parametrize("format", ["msgpack", "json"])
def test_a_match_names_the_record_that_decided_it(start, format):
    part = start([{"id": "e", "pattern": r"ERROR \d"}], {"format": format})
    assert part.feed(b"an ERR", key=b"app") == []
    assert part.feed(b"OR 5", key=b"app", timestamp=1234) == [
        {"rule": "e", "stream": "app", "end": 10, "topic": "in", "partition": 3}
        | {"offset": 1, "timestamp": 1234}
    ]
    assert part.topics["out"][0][0] == b"app"
    assert part.processor.counts == {("matches", "e"): 1}
    assert part.processor.status() == {
        "streams": 1,
        "recent": [{"rule": "e", "stream": "app", "end": 10}],
    }


def test_keys_of_every_kind(start):
    part = start(["ab"])
    keys = [None, b"", b"\xff", b"\x00x", "é".encode(), b"k" * 16_384]
    part.feed(*((key, b"a") for key in keys))
    part.restart()
    found = part.feed(*((key, b"b ab") for key in keys))
    named = [(name, end) for name in ["", b"\xff", "\x00x", "é", "k" * 16_384] for end in (2, 5)]
    assert pick(found, "stream", "end") == [(None, 4), *named]
    assert [key for key, _ in part.topics["out"]][::2] == keys
    assert not any(key.startswith(b"\x00") for key in part.stored())


def test_a_key_past_the_limit_is_rejected_without_its_text(start):
    part = start(["ab"])
    assert pick(part.feed((b"k" * 16_385, b"ab"), b"ab"), "offset") == [(1,)]
    [reject] = part.rejected
    assert (reject.kind, reject.offset, reject.value) == ("key", 0, b"")


def test_records_are_whole_texts_and_keep_no_state(start):
    part = start([r"ab\b", "^$"], framing="records")
    found = part.feed(b"a", b"b", None, b"xab", b"")
    assert pick(found, "rule", "end", "offset") == [("0", 3, 3), ("1", 0, 4)]
    assert part.state == []


def test_a_null_value_closes_a_stream(start):
    part = start([r"ab\b"])
    assert part.feed(b"xab") == []
    assert pick(part.feed(None, b"ab", b" a", None), "end", "offset") == [(3, 1), (2, 3)]
    assert part.stored() == {}
    assert part.processor.status()["streams"] == 0


@pytest.mark.parametrize("seed", range(6))
def test_any_batching_and_restarts_give_the_ends_of_the_whole_texts(start, seed):
    rng = random.Random(seed)
    patterns = ["ab+c", "c[ab]{2}", "b c", "a.*c "]
    records = [
        (
            rng.choice([None, *(b"%d" % k for k in range(12))]),
            None if rng.random() < 0.1 else bytes(rng.choices(b"abc \n", k=rng.randrange(6))),
        )
        for _ in range(600)
    ]
    expected, texts = Counter(), {}
    for offset, (key, value) in enumerate(records):
        before = texts.pop(key, b"")
        if value is not None:
            text = before + value
            texts |= {key: text} if key else {}
            for rule, pattern in enumerate(patterns):
                for end in range(len(before) + 1, len(text) + 1):
                    if re.search(rf"(?:{pattern})\Z".encode(), text[:end]):
                        expected[str(rule), key and key.decode(), end, offset] += 1
    part = start(patterns)
    while records:
        count = rng.choice([1, 5, 60])
        part.feed(*records[:count])
        records = records[count:]
        if rng.random() < 0.4:
            part.restart(compact=rng.random() < 0.3)
    assert len(expected) > 30
    assert Counter(pick(part.read("out"), "rule", "stream", "end", "offset")) == expected
    assert set(part.stored()) == {b"s" + key for key in texts}


def test_state_writes_follow_what_changed(start):
    part = start(["ab"])
    part.feed(*((b"%d" % k, b"a") for k in range(10_000)))
    assert part.written == 10_000
    part.restart()
    assert len(part.feed((b"7", b"x"), (b"7", b"y"), (b"9999", b"b"))) == 1
    assert part.written == 2
    part.feed((b"brief", b"a"), (b"brief", None), (b"8", None))
    assert part.state[10_002:] == [(b"s8", None)]
    part.wait(5)
    assert part.written == 0


def test_a_rule_that_matches_every_byte_comes_in_bounded_pieces(start):
    part = start(["(?s)."])
    count = 0
    for output in part.processor.process("in", from_pairs([(b"k" * 200, b"x" * 1_000_000)]), 0):
        assert len(output.records.data) <= PIECE_BYTES
        count += len(output.records.offset)
    assert count == part.processor.counts["matches", "0"] == 1_000_000


def test_no_match_spans_a_gap(start):
    part = start(["abc"])
    part.feed(b"xxab", (b"quiet", b"ab"))
    part.commit(part.processor.gap("in"))
    assert part.stored() == {}
    assert pick(part.feed(b"c abc"), "end") == [(5,)]


def test_an_idle_stream_closes_and_leaves_the_state(start):
    part = start([r"ab\b"], {"idle_close": "7d"})
    part.feed((b"old", b"ab"), timestamp=5)
    part.wait(4 * DAY)
    part.feed((b"new", b"ab"))
    part.restart()
    assert part.wait(3 * DAY - 1) == []
    assert pick(part.wait(1), "stream", "end", "offset", "timestamp") == [("old", 2, 0, 5)]
    assert list(part.stored()) == [b"snew"]
    assert part.processor.counts["streams_closed", "idle"] == 1
    assert pick(part.feed((b"old", b"ab ")), "end") == [(2,)]


@pytest.mark.parametrize("wild", [-1, 0, np.iinfo(np.int64).max])
@pytest.mark.parametrize("caught_up", [False, True])
def test_a_wild_timestamp_closes_nothing(start, wild, caught_up):
    part = start(["abc"], {"idle_close": "1h"})
    part.feed(b"a")
    part.feed(b"b", (b"other", b"x"), timestamp=wild)
    part.wait(60, caught_up)
    assert pick(part.feed(b"c"), "end") == [(3,)]


def test_a_backlog_closes_streams_only_as_its_own_time_passes(start):
    part = start(["abc"], {"idle_close": "1h"})
    part.feed(b"ab", (b"gone", b"ab"))
    stopped = part.now
    part.wait(9 * DAY, caught_up=False)
    part.feed(*[(b"other", b"x")] * 300, timestamp=stopped + 1000)
    part.feed((b"other", b"x"), timestamp=part.now)
    part.wait(1, caught_up=False)
    assert pick(part.feed(b"c", timestamp=stopped + 2000), "end") == [(3,)]
    part.feed(*[(b"other", b"x")] * 300, timestamp=stopped + DAY * 1000)
    part.wait(1, caught_up=False)
    assert set(part.stored()) == {b"ss", b"sother"}


def test_rules_may_change_between_runs(start, tmp_path):
    part = start([{"id": "gone", "pattern": "abx"}, {"id": "kept", "pattern": "abc"}])
    part.feed(b"..ab")
    rules = [{"id": "new", "pattern": "bc|cd"}, {"id": "kept", "pattern": "abc"}]
    part.restart(make_jobs(tmp_path, rules)[0])
    assert pick(part.feed(b"cd"), "rule", "end") == [("kept", 5), ("new", 6)]


@pytest.mark.parametrize("pattern", ["a*", "(x|)", "b?"])
def test_a_rule_that_matches_everywhere_is_refused(start, pattern):
    with pytest.raises(FykeError, match="rule 'all' matches at every position"):
        start(["a", {"id": "all", "pattern": pattern}])


@pytest.mark.parametrize("damage", [lambda v: b"\x02" + v[1:], lambda v: v[:3], lambda v: v[:-3]])
def test_state_that_cannot_be_read_stops_the_restore(start, damage):
    part = start(["abc"])
    part.feed(b"ab")
    part.state = [(key, damage(value)) for key, value in part.state]
    with pytest.raises(StateError, match="fyke reset"):
        part.restart()


def test_rules_limited_to_inputs(tmp_path):
    inputs = [{"topic": topic, "framing": "records"} for topic in ("web-1", "db", "other")]
    rules = [{"pattern": "a", "inputs": ["web-*"]}, {"pattern": "a", "inputs": ["db", "web-1"]}]
    found = make_jobs(tmp_path, rules, {"inputs": inputs})
    assert [pick(Partition(job).feed(b"a"), "rule") for job in found] == [
        [("0",), ("1",)],
        [("1",)],
        [],
    ]


@pytest.mark.parametrize("format", ["msgpack", "json"])
def test_findings_carry_what_their_rule_asks_for(start, format):
    rules = [
        {"id": "m", "pattern": r'(?P<k>\w)=(?P<v>")?', "report": "matches", "tags": ["x"]},
        {"id": "l", "pattern": "=", "report": "lines", "severity": "high"},
    ]
    found = start(rules, {"format": format}, framing="records").feed(b"\nk=\t\n", key=None)
    where = {"stream": None, "topic": "in", "partition": 3, "offset": 0}
    where["timestamp"] = 1_700_000_000_000
    assert found == [
        {"rule": "m", "tags": ["x"], "start": 1, "end": 3, "text": "k="}
        | {"captures": {"k": "k", "v": None}}
        | where,
        {"rule": "l", "severity": "high", "start": 1, "end": 4, "text": "k=\t", "line": 2} | where,
    ]


@pytest.mark.parametrize("format", ["msgpack", "json"])
def test_many_long_captures_still_fit_in_a_record(start, format):
    pattern = "".join(f"(?P<g{k}>" for k in range(40)) + r"<\x01+>" + ")" * 40
    part = start([{"pattern": pattern, "report": "matches"}], {"format": format})
    text = "<" + "\x01" * 30_000 + ">"
    [event] = part.feed(text.encode(), None)
    assert event["cut"] and event["text"] == event["captures"]["g0"] == text
    assert event["captures"]["g39"] is None

"""No event shows a secret, or a part of one."""

import numpy as np
import pytest
from msgspec.structs import replace

from fyke.findings import Finder, Rule, Signal
from tests.findings.support import every_way, feed

LINES = Rule(".", "line", report="lines")
WORDS = Rule(r"\w+", "word", report="matches")
KEY = Rule(r"BEGIN[\s\S]*?END", secret=True)


def shown(findings):
    return [finding.text for finding in findings if finding.text is not None]


def test_secrets_are_masked_in_each_others_lines():
    rules = [Rule(pattern, report="lines", secret=True) for pattern in (r"pw=\S+", r"key=\S+")]
    assert shown(every_way(Finder(rules), b"pw=AAA key=BBB")) == ["****** *******"] * 2


def test_a_secrets_own_match_and_captures_are_masked():
    finder = Finder([Rule(r"(?<=(?P<key>pw)=)(?P<value>\S+)", report="matches", secret=True)])
    (found,) = every_way(finder, b"pw=AAA b")
    assert (found.text, found.captures) == ("***", {"key": "**", "value": "***"})


@pytest.mark.parametrize(
    ("secret", "text", "expected"),
    [
        (Rule(r"password \S+"), b"password password AAA b\n", "********************* b"),
        (Rule(r"(?:^|\s)k\d(?:\s|$)"), b"a k1 k2 b\n", "a*******b"),
        (Rule(r'pw=".*?"'), b'pw="A" b="c"\n', '****** b="c"'),
        (Rule(r"\w*@corp"), b"a AAA@corp b\n", "a ******** b"),
        (Rule(r"(?<=pw=)\S+"), b"a pw=AAA b\n", "a pw=*** b"),
        (Rule(r"pw=\S+", unless="b"), b"a pw=AAA b\n", "a ****** b"),
        (Rule(r"pw=(\S+)", entropy=7), b"a pw=AAA b\n", "a ****** b"),
        (Rule("hunter2", errors=1), b"a huntr2 b\n", "a ****** b"),
        (Rule(r"pw=\S+"), "a pw=éé b\n".encode(), "a ******* b"),
    ],
)
def test_what_is_masked(secret, text, expected):
    secret = replace(secret, secret=True)
    assert shown(every_way(Finder([LINES, secret]), text)) == [expected]


def test_an_event_waits_for_a_partial_secret_and_no_longer():
    finder = Finder([WORDS, Rule(r"card \d{4} \d{4}", secret=True)])
    for rest, expected in ((b"5678 ", ["****"] * 3), (b"no ", ["card", "1234", "no"])):
        stream = finder.stream()
        assert shown(stream.feed(b"a card 1234 ")) == ["a"]
        assert shown(finder.stream(stream.save()).feed(rest)) == expected


def test_a_secret_that_waits_for_the_rest_of_a_character_is_not_shown():
    finder = Finder([Rule("a", report="matches"), Rule("abc(?!é)", secret=True)])
    assert shown(every_way(finder, "abcè abcé".encode())) == ["*", "a"]
    assert shown(feed(finder, [b"abc\xc3", b"\xa8"])) == ["*"]


def test_lines_inside_a_secret_wait_and_those_after_it_are_clear():
    found = every_way(Finder([LINES, KEY]), b"a BEGIN\r\nAAA\r\nEND b\r\nc END\r\n")
    assert shown(found) == ["a *****", "***", "*** b", "c END"]


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        (
            r"(?s)BEGIN (\w+).*?END \1",
            b"BEGIN k\nAAA\nEND k\nb\n",
            ["*******", "***", "*****", "b"],
        ),
        (r"(?<=pw:)\s*\S+", b"pw: A b\npw:\n A b\n", ["pw:** b", "***", "** b"]),
    ],
)
def test_a_secret_that_is_confirmed_on_its_line_is_masked_across_lines_too(pattern, text, expected):
    assert shown(every_way(Finder([LINES, Rule(pattern, secret=True)]), text)) == expected


def test_a_secret_that_the_close_cuts_short_is_masked():
    finder = Finder([LINES, KEY, Rule(r"\w{0,9}key=\d{8}", secret=True)])
    assert shown(every_way(finder, b"a\nBEGIN\nAAA\n")) == ["a", "*****", "***"]
    assert shown(every_way(finder, b"a mykey=1234")) == ["a **********"]
    assert shown(every_way(finder, b"a word")) == ["a word"]


def test_a_whole_text_masks_only_a_partial_secret_of_several_lines():
    finder = Finder([LINES, KEY])
    assert shown(finder.scan(b"a BEGIN\nAAA")) == ["a *****", "***"]
    assert shown(finder.scan(b"a BEGIN b\n")) == ["a BEGIN b"]


@pytest.mark.parametrize("size", [1000, 1 << 20])
@pytest.mark.parametrize(
    ("secret", "body"),
    [(KEY, b"AAAAAAA\n"), (Rule("BEGIN.*END", secret=True), b"AAAAAAA "), (KEY, b"AAAAAAA ")],
)
def test_a_secret_longer_than_the_history_stays_masked(secret, body, size):
    finder = Finder([LINES, WORDS, secret], history=1 << 12)
    text = b"before\nBEGIN" + body * 5000 + b"END\nafter\n"
    found = feed(finder, [text[i : i + size] for i in range(0, len(text), size)], restore=True)
    assert len(found) > 5000
    assert {text for text in shown(found) if text.strip("*")} == {"before", "after"}


def test_at_the_historys_limit_an_event_goes_out_masked():
    stream = Finder([LINES, KEY], history=64).stream()
    assert stream.feed(b"a BEGIN b\n") == []
    assert shown(stream.feed(b"\n" * 64)) == ["a *******"]
    assert len(stream.save()) < 200


def test_a_line_too_long_to_confirm_a_secret_on_is_masked_whole():
    finder = Finder([WORDS, Rule(r"(?<=pw=)\S+", secret=True)], history=32)
    found = every_way(finder, b"pw=AAA " + b"pw=A " * 30 + b"\nclear\n")
    assert {text for text in shown(found) if text.strip("*")} == {"clear"}


def test_a_capture_says_that_it_overlaps_a_secret():
    signal = Rule(r"user=(?P<user>\S+) (?P<rest>\S+)", emit=Signal("m", "{user}", "{rest}"))
    text = b"user=u x,pw=AAA"
    finder = Finder([signal, Rule(r"pw=\S+", secret=True)])
    (events,) = finder.scan_spans(text, np.array([0]), np.array([len(text)]))
    assert events.details.capture_secret.tolist() == [0, 1]
    assert b"A" not in events.details.text.tobytes()


def test_a_secret_added_in_mid_line_is_masked():
    stream = Finder([LINES]).stream()
    stream.feed(b"a pw=AA")
    finder = Finder([LINES, Rule(r"pw=\S+", secret=True), Rule(r"(?<=a )p", secret=True)])
    assert shown(finder.stream(stream.save()).feed(b"A b\n")) == ["a ****** b"]


def test_text_turned_on_in_mid_line_masks_that_line():
    secret = Rule(r"pw=\S+", secret=True)
    stream = Finder([secret]).stream()
    stream.feed(b"a pw=AA")
    stream = Finder([LINES, secret]).stream(stream.save())
    assert shown(stream.feed(b"A") + stream.feed(b"A b\nc\n")) == ["****", "c"]

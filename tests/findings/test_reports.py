"""What each kind of rule reports, on small texts with known answers."""

import numpy as np
import pytest

from fyke.findings import Examples, Filter, Finder, Rule, RuleError, Signal
from fyke.findings.events import Finding
from fyke.findings.examples import check_examples
from fyke.matching.syntax import PatternError
from tests.findings.support import every_way


def spans(rule, text, **options):
    return [(f.start, f.end) for f in every_way(Finder([rule], **options), text)]


def texts(rule, text, **options):
    return [f.text for f in every_way(Finder([rule], **options), text)]


def test_a_match_comes_with_the_chunk_that_decides_it():
    stream = Finder([Rule(r"\d+", report="matches")]).stream()
    assert stream.feed(b"id=20") == []
    assert stream.feed(b"19 ") == [Finding("0", 7, 3, "2019", {}, 1)]
    assert stream.close() == stream.close() == []
    with pytest.raises(ValueError, match="closed"):
        stream.feed(b"1")


def test_captures_cross_chunks():
    rule = Rule(r"from (?P<ip>\S+) port(?P<x>!)?", "ssh", report="matches", severity=3, tags=("a",))
    (found,) = every_way(Finder([rule]), b"from 10.0.0.233 port")
    assert found.captures == {"ip": "10.0.0.233", "x": None}
    assert (found.rule, found.severity, found.tags) == ("ssh", 3, ("a",))


def test_a_line_is_reported_once_without_its_end():
    found = every_way(Finder([Rule("err", report="lines")]), b"err err\r\nerr\r\n\rok\nerr")
    assert [(f.line, f.start, f.text) for f in found] == [
        (1, 0, "err err"),
        (2, 9, "err"),
        (5, 18, "err"),
    ]


def test_empty_lines_are_lines_but_what_follows_the_last_is_not():
    found = every_way(Finder([Rule(r"^\s*$", report="lines")]), b"\n\r\na\n \n")
    assert [f.line for f in found] == [1, 2, 4]


@pytest.mark.parametrize(
    ("rule", "text", "expected"),
    [
        (Rule(r"user\s+root", scope="line"), b"user\nroot", []),
        (Rule(r"user\s+root"), b"user\nroot", [(None, 9)]),
        (Rule(r"user\s+root", report="lines"), b"a user\nroot b\n", [(7, 13)]),
        (Rule(r"\Aa\z", scope="line"), b"b\na\nb", [(None, 3)]),
        (Rule(r"GET /(?!health)"), b"GET /health\nGET /x\n", [(None, 17)]),
        (Rule(r"(\w+) \1", report="matches"), b"go go", [(0, 5)]),
        (Rule(r"(?i)(\w+) \1", report="matches"), b"Go gO", [(0, 5)]),
        (Rule(r"(?<=id=\s*)\d+", report="matches"), b"7 id=  42", [(7, 9)]),
        (Rule(r"a++a|b", report="matches"), b"aaab", [(3, 4)]),
        (Rule(r"(a*)*b\1", report="matches"), b"aab", [(0, 3)]),
        (Rule(r"^(?!DEBUG)", report="lines"), b"DEBUG a\n\nINFO\n", [(8, 8), (9, 13)]),
        (Rule("timeout", errors=1), b"timeut", [(None, 6)]),
        (Rule("timeout", errors=1), b"time\nout tmeut", []),
        (Rule("timeout", errors=2, report="matches"), b"a timeout, timeut", [(2, 9), (11, 17)]),
        (Rule(r"^colou?r: \d+$", errors=1, report="lines"), b"colr: 12\nclr: 1\n", [(0, 8)]),
        (Rule("naive", errors=1, report="matches"), "naïve".encode(), [(0, 6)]),
        (Rule(".bb|b", report="matches"), b"zabb", [(1, 4)]),
        (Rule(r"(?:a+\nb)?$", report="matches"), b"aaaaaaaaa\nb", [(0, 11)]),
        (Rule("(?<![a\r])", report="lines"), b"a\r\nb", [(0, 1), (3, 4)]),
        (Rule("a*", report="matches"), b"baab", [(1, 3)]),
        (Rule("(?s)<.*?>", report="matches"), b"<a\n\nb> >", [(0, 6)]),
        (Rule("err", unless=("DEBUG", "^#")), b"err DEBUG\n# err\nerr\n", [(None, 19)]),
        (Rule("err", requires="disk"), b"err\nerr disk\n", [(None, 7)]),
        (Rule(r"a\nb", report="matches", unless="x"), b"xa\nb a\nbx\na\nb", [(10, 13)]),
    ],
)
def test_known_answers(rule, text, expected):
    assert spans(rule, text) == expected


def test_groups_with_one_name_are_one_capture():
    finder = Finder([Rule(r"(?P<n>\d+)s|t(?P<n>\d+)", report="matches")])
    assert [f.captures for f in finder.scan(b"1s t2")] == [{"n": "1"}, {"n": "2"}]


def test_many_texts_at_once():
    finder, given = Finder([Rule(r"^\d*$", report="matches"), "^$"]), [b"12", b"", b"a", b"3"]
    assert finder.scan_each(given) == [finder.scan(text) for text in given]
    assert [len(found) for found in finder.scan_each(given)] == [1, 1, 0, 1]
    assert finder.scan_each([]) == []


def test_colours_can_be_stripped():
    found = every_way(Finder(["level=error"]), b"level=\x1b[31merror", strip_colors=True)
    assert [f.end for f in found] == [16]


def test_entropy_and_allowlists_judge_the_value():
    allow = (Filter(value="^test"), Filter(match="^x", line="sample"))
    rule = Rule(r"\w=(\w+)", report="matches", entropy=2, allow=allow)
    text = b"a=aaaaaaab b=abcd c=abcde d=testing x=fghij\nx=klmno y=pqrst sample"
    assert texts(rule, text) == ["c=abcde", "x=fghij", "y=pqrst"]
    by_line = Rule(rule.pattern, report="lines", entropy=2)
    assert texts(by_line, b"a=aa\na=aa b=abcde c=abcde\n") == ["a=aa b=abcde c=abcde"]


def test_a_long_match_keeps_its_end_and_says_that_it_was_cut():
    text = b"<" + b"x" * 100 + b"> <y>"
    long, short = every_way(Finder([Rule("<(?P<in>.*?)>", report="matches")], history=32), text)
    assert (long.start, long.end, long.cut, long.captures) == (70, 102, True, {"in": None})
    assert (short.text, short.cut) == ("<y>", False)


def test_a_long_line_is_cut_around_its_first_match():
    text = "é".encode() * 100 + b"err" + b"y" * 100 + b"err\nerr\n"
    long, short = every_way(Finder([Rule("err", report="lines")], history=32), text)
    assert (long.text, long.cut, long.line) == ("é" * 6 + "err" + "y" * 17, True, 1)
    assert (short.text, short.cut, short.line) == ("err", False, 2)


@pytest.mark.parametrize("report", ["ends", "matches", "lines"])
def test_a_line_that_cannot_be_confirmed_is_reported(report):
    finder = Finder([Rule(r"^(a+)+\1b(?<!ab)", report=report)], history=64)
    found = finder.scan(b"aab\n" + b"a" * 50 + b"b\n" + b"a" * 99 + b"b\n")
    assert [(f.unconfirmed, f.cut) for f in found] == [(True, False), (True, report != "ends")]


def test_a_hostile_regular_pattern_needs_no_budget():
    finder = Finder([Rule(r"(?P<x>(?:x+x+)+y)|z", report="matches", unless="(x+x+)+y")])
    assert finder.scan(b"x" * 50_000 + b"z") == [Finding("0", 50_001, 50_000, "z", {"x": None}, 1)]


def test_matches_that_each_look_far_ahead_do_not_each_do_so():
    finder = Finder([Rule("a.*z|a", report="matches")])
    found = finder.scan(b"a" * 60_000 + b"\naaz")
    assert [f.start for f in found] == [*range(60_000), 60_001]
    assert not any(f.cut for f in found)
    found = finder.scan(b"a" * 200_000)
    assert (len(found), found[1].cut, found[-1].cut) == (200_000, True, False)


@pytest.mark.parametrize("slot", [-1, 0])
def test_dense_findings_come_in_bounded_parts(slot):
    finder, size = Finder([Rule("ab", report="matches"), Rule("b", unless="x")]), 400_000
    text = (b"ab" * 19 + b"c\n") * (size // 40)
    spans = [0, 0], [size, size], np.array([slot, slot and -1])
    parts = list(finder.streams().feed_many(text, *spans))
    assert len(parts) > 2
    rule, end = (np.concatenate([part[i] for part in parts]) for i in (1, 2))
    once = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("b")) + 1
    for index in (0, 1):
        assert np.array_equal(end[rule == index], [*once, *(once + size * (slot == 0))])


def test_interleaved_streams_and_whole_texts_keep_apart():
    finder = Finder([Rule("a.*c", report="matches")])
    chunks = [
        (0, b"a0"),
        (5, b"\na5"),
        (-1, b"ac"),
        (0, b"c"),
        (0, None),
        (5, b"c\n"),
        (0, b"ac\n"),
    ]
    sizes = np.array([-1 if chunk is None else len(chunk) for _, chunk in chunks])
    starts = np.cumsum(sizes.clip(0)) - sizes.clip(0)
    data, slots = b"".join(c or b"" for _, c in chunks), np.array([slot for slot, _ in chunks])
    streams = finder.streams()
    (events,) = streams.feed_many(data, starts, sizes, slots)
    assert events.span.tolist() == [2, 4, 5, 6]
    found = [(f.text, f.end, f.line) for f in finder.findings(events)]
    assert found == [("ac", 2, 1), ("a0c", 3, 1), ("a5c", 4, 2), ("ac", 2, 1)]
    assert streams.lines(np.array([0, 1, 5])).tolist() == [1, 0, 2]


def test_plain_rules_have_no_second_pass():
    finder = Finder({"a": "x+", "b": Rule("y", secret=True, scope="line", severity="low")})
    (events,) = finder.scan_spans(b"xxy", np.array([0]), np.array([3]))
    assert (events.end.tolist(), events.details) == ([1, 2, 3], None)
    assert finder.clone().scan(b"y") == [Finding("b", 1, severity="low")]


def test_a_signal_fires_once_a_match_and_shows_no_text():
    finder = Finder([Rule(r"took (?P<ms>\d+)", emit=Signal("m", reward="-{ms}"))])
    (events,) = finder.scan_spans(b"\ntook 250", np.array([0]), np.array([9]))
    details = events.details
    assert details.text[details.capture_start[0] :][: details.capture_size[0]].tobytes() == b"250"
    assert details.line.tolist() == [2]
    assert finder.findings(events) == [Finding("0", 9)]


@pytest.mark.parametrize(
    ("rule", "error", "cause"),
    [
        (Rule("a(", "r"), PatternError, "never closed"),
        (Rule("a", "r", unless="[b"), PatternError, r"never closed\n  \[b"),
        (Rule("a", "r", unless=""), PatternError, "matches every text"),
        (Rule(r"a\nb", "r", scope="line"), PatternError, "needs a line end"),
        (Rule(r"(a)\n\1", "r"), PatternError, "confirmed on its line"),
        (Rule("(a{1000}){1000}", "r"), PatternError, "written out"),
        (Rule("(a{1000}){200}", "r", report="matches"), PatternError, "written out"),
        (Rule("ab", "r", errors=2), RuleError, "every position"),
        (Rule(r"(ab)\1", "r", errors=1), RuleError, "errors cannot"),
        (Rule("a", "r", emit=Signal("m", state="{x}")), RuleError, "no group of that name"),
        (Rule("(a)", "r", entropy=1, value_group=2), RuleError, "no group 2"),
    ],
)
def test_a_refusal_names_the_rule_and_the_cause(rule, error, cause):
    with pytest.raises(error, match=f"rule r: .*{cause}"):
        Finder(["fine", rule])


def test_examples_are_checked():
    rules = [
        Rule("a", examples=("a", "b")),
        Rule("b"),
        Rule("c", "c", unless="x", examples=Examples(("c",), ("cx", "cy"))),
        Rule(r"pw=\d", "pw", secret=True, examples=("pw=x",)),
    ]
    assert check_examples(rules) == [
        "rule 0 finds nothing in its example 'b'",
        "rule c matches its no_match 'cy'",
        "rule pw finds nothing in its example number 1",
    ]

"""Random rules on random texts, cut at random, against Python's `re` and brute force."""

import random

import pytest

from fyke.findings import Finder, Rule
from fyke.matching.matcher import Matcher
from fyke.matching.syntax import PatternError
from tests.findings.support import (
    ATOMS,
    ROUNDS,
    Patterns,
    all_matches,
    cut,
    feed,
    in_order,
    lines_of,
    python,
    random_text,
)

IN_LINE = [atom for atom in ATOMS if atom != r"\n"]
WIDE = [b"a", b"b", b" ", b"\r", b"\n", b"\r\n", "é".encode(), "€".encode(), b"\xe2\x82", b"\xff"]
WIDE_ATOMS = ["a", "b", ".", "(?s:.)", "[^a]", "é", "[é€]", r"\s", r"\S", r"\r", "(?i:É)"]


def cases(count, rules=6, **options):
    for seed in range(count * ROUNDS):
        rng = random.Random(seed)
        writer = Patterns(rng, **options)
        yield rng, [writer.one() for _ in range(rules)]


def ways(rng, finder, text):
    yield in_order(finder.scan(text))
    yield feed(finder, cut(rng, text), restore=rng.random() < 0.3)


def of_rule(findings, index):
    return [finding for finding in findings if finding.rule == str(index)]


def described(match, shift=0):
    captures = {k: v if v is None else v.decode() for k, v in match.groupdict().items()}
    return match.start() + shift, match.end() + shift, match[0].decode(), captures


def test_matches_are_those_of_finditer():
    total = 0
    for rng, patterns in cases(120):
        finder = Finder([Rule(pattern, report="matches") for pattern in patterns])
        for text in (random_text(rng) for _ in range(4)):
            for found in ways(rng, finder, text):
                for index, pattern in enumerate(patterns):
                    expected = [described(m) for m in python(pattern).finditer(text) if m[0]]
                    mine = of_rule(found, index)
                    got = [(f.start, f.end, f.text, f.captures) for f in mine]
                    assert got == expected, (pattern, text)
                    assert [f.line for f in mine] == [
                        text.count(b"\n", 0, f.start) + 1 for f in mine
                    ]
                    total += len(got)
    assert total > 5000


def test_matches_in_long_texts_cross_blocks_and_copies():
    for rng, patterns in cases(12, 4):
        finder = Finder([Rule(pattern, report="matches") for pattern in patterns])
        text = b"".join(
            random_text(rng, most=12) + b"x" * rng.choice([0, 0, 700]) for _ in range(20)
        )
        whole = in_order(finder.scan(text))
        assert feed(finder, [text[i : i + 1500] for i in range(0, len(text), 1500)]) == whole
        assert feed(finder, [text[i : i + 37] for i in range(0, len(text), 37)]) == whole


def test_lines_are_counted_over_long_stretches_of_any_line_ends():
    finder = Finder([Rule("x", report="lines")])
    for rng, _ in cases(40, 0):
        gaps = (random_text(rng, [b"\r", b"\n", b"a"], 3000) for _ in range(4))
        text = b"x".join(gaps)
        expected = [number for number, _, line in lines_of(text) if b"x" in line]
        assert [f.line for f in finder.scan(text)] == expected
        assert [f.line for f in feed(finder, [text[:2000], text[2000:]])] == expected


@pytest.mark.parametrize("irregular", [False, True])
def test_rules_within_lines_see_each_line_as_a_text(irregular):
    for rng, patterns in cases(50, 3, atoms=IN_LINE, irregular=irregular):
        reports = ["matches", "lines", "ends"]
        finder = Finder([Rule(p, report=r, scope="line") for p in patterns for r in reports])
        for text in (random_text(rng, most=20) + b"a" for _ in range(3)):
            lines = list(lines_of(text))
            for found in ways(rng, finder, text):
                for index, pattern in enumerate(patterns):
                    oracle, case = python(pattern), (pattern, text)
                    matches, selected, ends = (of_rule(found, 3 * index + i) for i in range(3))
                    assert [(f.start, f.end, f.text, f.captures) for f in matches] == [
                        described(m, start)
                        for _, start, line in lines
                        for m in oracle.finditer(line)
                        if m[0]
                    ], case
                    if r"\B" in pattern:
                        continue  # before 3.14, Python finds none in an empty text
                    assert [(f.line, f.start, f.text.encode()) for f in selected] == [
                        line for line in lines if oracle.search(line[2])
                    ], case
                    assert [f.end for f in ends] == sorted(
                        {at + end for _, at, line in lines for _, end in all_matches(pattern, line)}
                    ), case


def test_lines_and_unless_follow_the_ends():
    for rng, patterns in cases(60, 3, atoms=WIDE_ATOMS):
        patterns = [f"(?:{pattern})[^b]" + rng.choice(["", "$", r"\b"]) for pattern in patterns]
        kinds = [{"report": "lines"}, {"unless": "b$"}]
        finder = Finder([Rule(pattern, **kind) for pattern in patterns for kind in kinds])
        for text in (random_text(rng, WIDE) for _ in range(4)):
            ends, lines = Matcher(patterns).scan(text).tolist(), list(lines_of(text))
            for found in ways(rng, finder, text):
                for index, pattern in enumerate(patterns):
                    own = {
                        end: [line for line in lines if line[1] < end][-1]
                        for rule, end in ends
                        if rule == index
                    }
                    got = [
                        (f.line, f.start, text[f.start : f.end]) for f in of_rule(found, 2 * index)
                    ]
                    assert got == sorted(set(own.values())), (pattern, text)
                    assert [f.end for f in of_rule(found, 2 * index + 1)] == [
                        end for end, line in own.items() if not line[2].endswith(b"b")
                    ], (pattern, text)


@pytest.mark.parametrize("utf8", [True, False])
def test_matches_in_any_bytes_end_where_the_matcher_does_and_ignore_cuts(utf8):
    atoms = [atom for atom in WIDE_ATOMS if utf8 or "€" not in atom]
    for rng, patterns in cases(50, atoms=atoms):
        finder = Finder([Rule(pattern, report="matches") for pattern in patterns], utf8)
        solid = Matcher(patterns, utf8)
        never_empty = [not python(p.replace("(?i:", "(?:")).match(b"") for p in patterns]
        for text in (random_text(rng, WIDE) for _ in range(4)):
            whole, streamed = ways(rng, finder, text)
            assert whole == streamed, (patterns, text)
            ends = set(solid.scan(text).tolist())
            assert {(int(f.rule), f.end) for f in whole} <= ends, (patterns, text)
            for rule, _ in ends:
                if never_empty[rule] and not any(mark in patterns[rule] for mark in "^$\\=!"):
                    assert of_rule(whole, rule), (patterns[rule], text)


def edit_distance_ends(word, line, errors):
    """Sellers's table: the ends of the substrings within that many edits of a word."""
    column = list(range(len(word) + 1))
    for end, byte in enumerate(line, 1):
        diagonal = 0
        for i, letter in enumerate(word, 1):
            cost = min(diagonal + (letter != byte), column[i] + 1, column[i - 1] + 1)
            diagonal, column[i] = column[i], cost
        if column[-1] <= errors:
            yield end


def test_approximate_ends_are_those_of_the_edit_distance():
    for seed in range(60 * ROUNDS):
        rng = random.Random(seed)
        errors = rng.randint(1, 3)
        words = ["".join(rng.choices("abc", k=rng.randint(errors + 1, 8))) for _ in range(2)]
        pattern = rng.choice(["|".join(words), f"({'|'.join(words)})"])
        finder = Finder(
            [Rule(pattern, errors=errors, report=r) for r in ("ends", "lines", "matches")]
        )
        for text in (random_text(rng, most=40) for _ in range(4)):
            expected = {
                (number, start + end)
                for number, start, line in lines_of(text)
                for word in words
                for end in edit_distance_ends(word.encode(), line, errors)
            }
            ends, lines = sorted(end for _, end in expected), sorted({n for n, _ in expected})
            whole, streamed = ways(rng, finder, text)
            assert whole == streamed
            assert [f.end for f in of_rule(whole, 0)] == ends, (pattern, errors, text)
            assert [f.line for f in of_rule(whole, 1)] == lines
            assert sorted({f.line for f in of_rule(whole, 2)}) == lines
            assert {f.end for f in of_rule(whole, 2)} <= set(ends)


@pytest.mark.parametrize("history", [16, 1 << 16])
@pytest.mark.parametrize("kind", ["greedy", "lazy", "irregular"])
def test_no_byte_of_a_secret_is_ever_shown(kind, history):
    showing = [Rule("[abc ]", report="lines"), Rule(r"(?P<x>\S)\S?\s?", report="matches")]
    options = {"lazy": kind == "lazy", "irregular": kind == "irregular"}
    hidden_bytes = shown_bytes = 0
    for rng, patterns in cases(30, 2, atoms=IN_LINE if kind == "irregular" else ATOMS, **options):
        patterns = [rng.choice(["c", r"\s", "", ""]) + f"(?:{pattern})" for pattern in patterns]
        scope = "line" if kind == "irregular" else "stream"
        secrets = [Rule(pattern, secret=True, scope=scope) for pattern in patterns]
        try:
            finder = Finder(showing + secrets, history=history)
        except PatternError:
            continue
        letters = [b"a", b"a", b"b", b"c", b" "] * rng.choice([1, 4]) + [b"\n"]
        for text in (random_text(rng, letters, 45) for _ in range(3)):
            parts = [line[1:] for line in lines_of(text)] if scope == "line" else [(0, text)]
            spans = [
                (start + at, end + at)
                for pattern in patterns
                for at, part in parts
                for start, end in (
                    [match.span() for match in python(pattern).finditer(part)]
                    if kind == "lazy"
                    else all_matches(pattern, part)
                )
            ]
            secret = {at for span in spans for at in range(*span)}
            for way, found in enumerate(ways(rng, finder, text)):
                for f in of_rule(found, 0) + of_rule(found, 1):
                    masked = {f.start + i for i, letter in enumerate(f.text) if letter == "*"}
                    expected = secret & set(range(f.start, f.end))
                    if kind != "lazy" or history > 16:
                        assert masked >= expected, (patterns, text, f)
                    if way == 0 and kind != "lazy" and history > 16 and b"\n" not in text:
                        assert masked == expected, (patterns, text, f)
                    assert not f.captures or f.captures["x"] == f.text[0]
                    hidden_bytes += len(expected)
                    shown_bytes += len(f.text) - len(masked)
    assert min(hidden_bytes, shown_bytes) > 500


def test_with_a_short_history_a_finding_is_right_or_says_that_it_was_cut():
    letters = [b"a", b"a", b"b", b"b", b"c", b" "] * 5 + [b"\n"]
    cuts = 0
    for rng, patterns in cases(60, 4):
        patterns = [rng.choice(["", "c.*", "c[^c]*?"]) + pattern for pattern in patterns]
        finder = Finder([Rule(pattern, report="matches") for pattern in patterns], history=16)
        for text in (random_text(rng, letters, 90) for _ in range(3)):
            for found in ways(rng, finder, text):
                for index, pattern in enumerate(patterns):
                    mine = of_rule(found, index)
                    assert all(f.text.encode() == text[f.start : f.end] for f in mine)
                    assert all(len(f.text) <= 16 for f in mine)
                    expected = [described(m) for m in python(pattern).finditer(text) if m[0]]
                    for finding, right in zip([*mine, None], [*expected, None], strict=False):
                        if finding and finding.cut:
                            cuts += 1
                            if finding.end != right[1]:
                                break
                        else:
                            got = finding and (
                                finding.start,
                                finding.end,
                                finding.text,
                                finding.captures,
                            )
                            assert got == right, (pattern, text)
    assert cuts > 50


def random_rule(rng, pattern):
    return Rule(
        pattern,
        report=rng.choice(["ends", "matches", "lines"]),
        scope=rng.choice(["stream", "stream", "line"]),
        secret=rng.random() < 0.3,
        errors=int(rng.random() < 0.1),
        unless=rng.choice([(), (), "bb", "^a(?!bb)"]),
        entropy=rng.choice([0, 0, 0, 0.5]),
    )


def test_any_mix_of_rules_on_any_bytes_ignores_cuts_and_survives_a_change_of_rules():
    compared = 0
    for rng, _ in cases(120, 0):
        writers = [Patterns(rng, WIDE_ATOMS, irregular=rng.random() < 0.2) for _ in range(4)]
        rules = [random_rule(rng, writer.one()) for writer in writers]
        try:
            finder = Finder(rules, history=rng.choice([16, 1 << 16]))
        except ValueError:
            continue
        other = Finder(rules[1:], history=rng.choice([16, 64]))
        letters = WIDE + [b"a", b"b", b" "] * rng.choice([0, 10])
        for text in (random_text(rng, letters, 60) for _ in range(3)):
            whole, streamed = feed(finder, [text]), feed(finder, cut(rng, text), restore=True)
            if finder.history > len(text):
                assert streamed == whole, (rules, text)
                compared += len(whole)
            stream = finder.stream()
            for chunk in cut(rng, text):
                stream.feed(chunk)
                stream = rng.choice([finder, other]).stream(stream.save())
            assert all(finding.end <= len(text) for finding in stream.close())
    assert compared > 1000

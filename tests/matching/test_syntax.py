"""What patterns mean, against RE2 where it can say, and how bad ones are refused."""

import pickle
import random
from unittest.mock import ANY

import pytest
import re2

from fyke import Matcher, PatternError
from fyke.matching.syntax import (
    Alternate,
    Atomic,
    Backreference,
    Chars,
    Concat,
    Conditional,
    Group,
    Look,
    Repeat,
    parse,
)
from tests.matching import fuzz

A, B = Chars(((97, 97),)), Chars(((98, 98),))


def ends(pattern, text, **options):
    return (
        Matcher([pattern], **options)
        .scan(text.encode() if isinstance(text, str) else text)["end"]
        .tolist()
    )


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        ("(?x) a  b # a comment\n c\\ [ ]", "abc  ", [5]),
        ("(?x: a ) b", "a b", [3]),
        ("a(?#not this)+", "aa", [1, 2]),
        ("(?<first>a)(?P<second>b)", "ab", [2]),
        (r"\Qa.*\E+", "a.** ab", [3, 4]),
        ("a{,2}", "aa a{,2}", [8]),
        ("a{x}", "a{x}", [4]),
        pytest.param("a|{" + "1" * 100_000, "a", [1], id="digits that count nothing"),
        pytest.param("a" + "(?:(?:b{1000}){500}){0}" * 2000, "a", [1], id="much, no times"),
        (r"\101\x42\x{43}\0", "ABC\0", [4]),
        (r"[]a][^]a]", "]]b", [3]),
        (r"[\d-x]", "-y", [1]),
        (r"\s", "\v\xa0", [1]),
        (r"(?i)\w", "\u212ak", [4]),
        ("(?i)k", "\u212aK", [3, 4]),
        ("(?i)[^k]", "\u212aKx", [5]),
        ("(?i)ß", "ẞ ss", [3]),
        ("(?i)i", "İıI", [5]),
        ("(?i)ς", "σΣ", [2, 4]),
        (r"\p{Greek}\PL\p{^Nd}\pN", "α-x٣", [6]),
        (r"[\p{Han}\p{Lu}]", "a中B", [4, 5]),
        (r"\W\D\S[^a]\PL.", b"\xff\xc0\x80\xed\xa0\xf5", [6]),
        (r"[\x00-\x{10ffff}]", b"\xff", []),
        ("(?-m)^a$", "a\na", []),
        ("(?s).", "\r\n", [1, 2]),
        ("a(?i)b|c", "aB C", [2, 4]),
        ("(a(?i)b)c", "aBC aBc", [7]),
    ],
)
def test_meaning(pattern, text, expected):
    assert ends(pattern, text) == expected


def test_without_utf8_every_byte_is_a_character():
    assert ends("^..$", "é", utf8=False) == [2]
    assert ends(b"(?i)\xe9k", b"\xc9k\xe9K", utf8=False) == [4]
    assert ends(r"a\Cb", b"a\nb", utf8=False) == [3]


def test_random_patterns_are_read_as_re2_reads_them():
    """Both must refuse the same patterns, and find a match in the same whole texts."""
    r, compared = random.Random(1), 0
    options = re2.Options()
    options.log_errors = False
    tokens = [*"aab1 .^$|*+?(())[]-", "[^", "(?i)", "(?:", "(?s:", "{2}", "{1,2}", "{2,}", "{", "}"]
    tokens += [r"\d", r"\W", r"\b", r"\.", r"\x61", r"\pL", "[:alpha:]", "é", "\\", r"\z"]
    for _ in range(3000):
        pattern = "".join(r.choices(tokens, k=r.randint(1, 6)))
        try:
            theirs = re2.compile(pattern, options)
        except re2.error:
            if "[" not in pattern:  # RE2 takes any [: in a class for the start of a name
                with pytest.raises(PatternError):
                    parse(pattern)
            continue
        tree = parse(pattern)
        if compared < 600:
            compared += 1
            matcher = Matcher([Concat((parse(r"\A"), tree, parse(r"\z")))])
            for _ in range(20):
                text = "".join(r.choices("aaAb1 -éÉ{", k=r.randint(0, 3)))
                assert bool(len(matcher.scan(text.encode()))) == bool(theirs.fullmatch(text)), (
                    pattern,
                    text,
                )
    assert compared == 600


@pytest.mark.parametrize(
    ("pattern", "position", "cause"),
    [
        ("ab(c", 2, "never closed"),
        ("ab)c", 2, "closes no group"),
        ("a[bc", 1, "never closed"),
        ("a[z-b]", 2, "backwards"),
        (r"[a-\d]", 1, "one character"),
        ("[[:nope:]]", 1, "unknown class"),
        (r"a\p{Nope}", 1, "unknown class"),
        (r"a\q", 1, "unknown escape"),
        (r"\x{110000}", 0, "last character"),
        (r"\xg", 0, "hex digits"),
        ("a\\", 1, "backslash"),
        ("a|*", 2, "nothing to repeat"),
        ("a**", 2, "cannot follow a repeat"),
        ("a{3,2}", 1, "backwards"),
        ("a{1001}", 1, "count to 1000"),
        ("(?iz)", 3, "unknown flag"),
        ("(?P<n>a)(?P<n>b)", 8, "two groups"),
        ("a(?=bc)", 1, "lookaround"),
        (r"(a)\1", 3, "backreference"),
        ("(?>a)", 0, "atomic"),
        ("a++", 1, "possessive"),
        (r"\C", 0, "inside a character"),
        (b"a\xff", 1, "not UTF-8"),
        pytest.param("(" * 10_000 + ")" * 10_000, 250, "nest", id="nested"),
        pytest.param("a" * 500_001, 500_000, "characters", id="long"),
        pytest.param("".join(rf"[\pL{n:03}]" for n in range(999)), ANY, "ranges", id="classes"),
        ("(a{1000}){1000}", 0, "written out"),
        ("((a{1000}){1000}){1000}", 0, "written out"),
    ],
)
def test_refusal(pattern, position, cause):
    with pytest.raises(PatternError, match=cause) as raised:
        Matcher({"fine": "x", "broken": pattern})
    assert (raised.value.rule, raised.value.position) == ("broken", position)


def test_an_error_shows_a_caret_and_no_control_character():
    with pytest.raises(PatternError) as raised:
        Matcher(["ok", "\x1b中(x"])
    assert str(raised.value) == "rule 1: this group is never closed\n  \\x1b中(x\n        ^"
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_the_deepest_pattern_compiles_and_runs():
    assert ends("x" + "(" * 249 + "a" + ")" * 249, "xa") == [2]
    assert ends("(?:a|b" * 124 + "c" + ")" * 124, "b" * 124 + "c") == [125]


def test_many_ways_between_many_nodes_make_few_edges():
    words = "|".join(f"{number:03}" for number in range(1000))
    matcher = Matcher([f"x(?:{words})+y", "x(?:a?){1000}y"])
    automaton = matcher.engines.compiled.automaton
    assert automaton.follow_start[-1] < 20 * automaton.size
    assert matcher.scan(b"x123999y x12y xaaay").tolist() == [(0, 8), (1, 19)]


def test_the_extended_mode_keeps_what_a_second_pass_needs():
    def tree(pattern):
        return parse(pattern, extended=True)

    assert tree(r"(?P<n>a|b)+?(?P=n)") == Concat(
        (Repeat(Group(Alternate((A, B)), 1, "n"), 1, None, greedy=False), Backreference(1))
    )
    assert tree("(?<!ab)") == Look(Concat((A, B)), behind=True, negated=True)
    assert tree("a{,2}+") == Atomic(Repeat(A, 0, 2))
    assert tree("(a)(?(1)a|b)").items[1] == Conditional(1, A, B)
    assert tree("(?U)a*") == Repeat(A, 0, None, greedy=False)


def test_a_short_fuzz():
    assert sum(fuzz.parser(random.Random(seed)) for seed in range(1500)) > 100

"""The literals that rules require, and each kind of search for them."""

import random

import numpy as np
import pytest

from fyke import Matcher
from fyke.matching.kernels.layout import GRAMS, NIBBLES, PROBES, WINDOWS
from fyke.matching.literals import Sample, required
from fyke.matching.syntax import parse
from tests.matching.forcing import forced


@pytest.mark.parametrize(
    ("pattern", "texts"),
    [
        (r"\d+ failed", {b" failed"}),
        (r"(re|un)mount(ed)?\s", {b"mount"}),
        (r"(re|un)do(ne)?", {b"redo", b"undo", b"redone", b"undone"}),
        (r"[a-z]+(north\d|south.)", {b"north", b"south"}),
        (r"common.*rare", {b"rare"}),
        ("é{2}", {"éé".encode()}),
        (r"north|\d", None),
        (r"(north)?\d", None),
    ],
)
def test_required_literals(pattern, texts):
    found = required(parse(pattern), True, Sample(b"a common word, and common again"))
    assert (found and found.texts) == texts


def words(count, length):
    r = random.Random(count)
    return ["".join(r.choices("bcdfghkstw", k=length)) for _ in range(count)]


@pytest.mark.parametrize("flags", ["", "(?i)"])
@pytest.mark.parametrize(
    ("count", "length", "kind"),
    [
        (1, 1, PROBES),
        (1, 60, PROBES),
        (3, 2, NIBBLES),
        (20, 9, NIBBLES),
        (300, 4, GRAMS),
        (300, 20, GRAMS),
    ],
)
def test_a_literal_is_found_at_every_distance_from_either_end(count, length, kind, flags):
    literals = words(count, length)
    patterns = [rf"{flags}\b\d{{2}}é?{word}" for word in literals]
    plain, filtered = forced(patterns, "dfa"), forced(patterns, "filtered dfa")
    assert filtered.engines.running[0].group.filter.kind == kind
    for place in range(300):
        word = literals[place % count]
        if flags:
            word = word.upper().replace("K", "\u212a") if place % 2 else word.replace("s", "ſ")
        text = ("-" * place + "42" + "é" * (place % 3 == 0) + word + "-" * (299 - place)).encode()
        expected = plain.scan(text).tolist()
        assert expected and filtered.scan(text).tolist() == expected
        stream = filtered.stream()
        assert stream.feed(text[:200]).tolist() + stream.feed(text[200:]).tolist() == expected
        cuts = np.array([0, 100, 101, 200, len(text)])
        assert filtered.scan_records(text, cuts).tolist() == plain.scan_records(text, cuts).tolist()


def test_a_filter_comes_by_itself_and_steps_aside_for_text_full_of_its_literal():
    matcher = Matcher([r"needle\d"])
    assert len(matcher.scan(b"some hay, " * 300_000 + b"needle1")) == 1
    assert matcher.engines.running[0].literals
    assert len(matcher.scan(b"needle, " * 600_000 + b"needle1")) == 1
    assert not matcher.engines.running[0].literals


def test_a_long_rule_with_no_literal_is_found_by_windows():
    patterns, r = [r"\b[0-9a-f]{20}\b", "[0-4é]{17,}[a-c]"], random.Random(0)
    plain, filtered = forced(patterns, "dfa"), forced(patterns, "filtered dfa")
    assert filtered.engines.running[0].group.filter.kind == WINDOWS
    runs = (
        "".join(r.choices(r.choice(["012ab", "0é1111111a"]), k=r.randint(0, 24)))
        for _ in range(4000)
    )
    text = "".join(run + r.choice([" ", "xyz "]) for run in runs).encode()
    expected = plain.scan(text).tolist()
    assert len(expected) > 50 and filtered.scan(text).tolist() == expected
    stream = filtered.stream()
    assert [
        end for at in range(0, len(text), 333) for end in stream.feed(text[at : at + 333]).tolist()
    ] == expected

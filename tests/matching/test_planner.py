"""The matcher changes its engines by itself, and its ends stay those of one plain DFA."""

import random

import numpy as np
import pytest

from fyke import Matcher
from fyke.matching.kernels.layout import TAIL
from tests.bench import corpus
from tests.matching.forcing import forced


def drawn(pieces, count):
    return "".join(random.Random(0).choices(pieces, k=count)).encode()


def engines_of(matcher):
    """Return the rules of each group, and whether it runs without a DFA."""
    return [
        (run.part.rules.tolist(), bool(run.group.bits.rooted)) for run in matcher.engines.running
    ]


def fed(matcher, text):
    stream = matcher.stream()
    return np.concatenate([stream.feed(text[at : at + 9000]) for at in range(0, len(text), 9000)])


def test_a_rule_that_blows_the_dfa_up_leaves_the_others_alone():
    matcher = Matcher(["cab", "a[ab]{30}c", r"\d+"])
    text = drawn("ab" * 20 + "c", 300_000)
    ends = fed(matcher, text)
    array = np.frombuffer(text, np.uint8)
    stops = np.flatnonzero(array == ord("c"))
    clear = stops[1:][np.diff(stops) > 31]
    assert ends["end"][ends["rule"] == 1].tolist() == [
        stop + 1 for stop in [stops[0], *clear] if stop > 30 and array[stop - 31] == ord("a")
    ]
    assert engines_of(matcher) == [([0, 2], False), ([1], True)]


def test_rules_that_thrash_only_together_get_tails():
    words = [f"{a}{b}{c}" for a in "klmn" for b in "opqr" for c in "stu"]
    patterns = [rf"{word}[\w ]{{0,16}}=\d" for word in words]
    text = drawn([*words, " ", "x", "=1"], 60_000)
    matcher = Matcher(patterns)
    assert np.array_equal(fed(matcher, text), forced(patterns, "dfa").scan(text))
    assert all((run.group.role == TAIL).any() for run in matcher.engines.running)


def test_a_plan_for_hostile_text_is_dropped_after_it():
    matcher = Matcher(["[ab][ab]*a[ab]{30}[cd]"])
    matcher.scan(drawn("ab", 100_000))
    assert engines_of(matcher) == [([0], True)]
    calm = b"ababababababc" * 100_000
    for _ in range(400):
        matcher.scan(calm)
        if engines_of(matcher) == [([0], False)]:
            return
    pytest.fail("the matcher never went back to its DFA")


def test_the_lanes_learn_of_a_partial_match_that_outlives_its_line():
    patterns, log = ["BEGIN[^~]*END", r"^\w+ \d+ .*port"], corpus.log(2_000_000)
    matcher = forced(patterns, "dfa")
    text = b"BEGIN" + log + b"END"
    ends = matcher.scan(text)
    assert np.array_equal(ends, forced(patterns, "bits").scan(text)) and ends[-1]["end"] == len(
        text
    )
    assert matcher.engines.running[0].group.walked < len(text) / 5


@pytest.mark.parametrize("name", ["secrets", "templates", "detections"])
def test_a_small_budget_holds_and_changes_no_end(name):
    rules, log, memory = corpus.rule_sets()[name], corpus.log(400_000), 200_000
    small = Matcher(rules, memory=memory)
    assert np.array_equal(fed(small, log), fed(forced(rules, "dfa"), log))
    assert small.stats()["clears"] > 0
    assert small.stats()["bytes"] < memory + 60_000 * small.stats()["groups"]

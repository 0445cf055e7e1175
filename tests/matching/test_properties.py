"""Every engine against brute force, on random patterns, texts and cuts."""

import os
import random

import numpy as np
import pytest

from fyke import Matcher
from fyke.matching.groups import tabulate_quads
from tests.matching.forcing import ENGINES, force, forced, pairs
from tests.matching.oracle import random_cuts, random_rules, random_text, true_ends

ROUNDS = int(os.environ.get("FYKE_TEST_ROUNDS", 40))


def rounds(name, count=ROUNDS):
    return (random.Random(f"{name} {number}") for number in range(count))


@pytest.mark.parametrize("engine", ENGINES)
def test_ends_are_the_true_ones_wherever_the_text_is_cut(engine):
    for r in rounds(engine):
        patterns, meanings = random_rules(r, r.choice([1, 1, 2, 6]))
        matcher = forced(patterns, engine)
        for size in (0, 3, 12, 60, 200):
            text = random_text(r, size)
            expected = true_ends(meanings, text)
            assert pairs(matcher.scan(text)) == expected, (patterns, text)
            stream, found, chunks = matcher.stream(), [], random_cuts(r, text)
            for chunk in chunks:
                found += pairs(stream.feed(chunk))
                if r.random() < 0.5:
                    stream = matcher.stream(stream.save())
            assert sorted(found + pairs(stream.close())) == expected, (patterns, chunks)


def test_every_engine_reports_and_saves_the_same_at_every_cut():
    for r in rounds("alike", ROUNDS // 2):
        patterns, _ = random_rules(r, r.choice([1, 2, 6]))
        chunks = random_cuts(r, random_text(r, 150))
        seen = []
        for engine in ENGINES:
            stream = forced(patterns, engine).stream()
            seen.append([(pairs(stream.feed(chunk)), stream.save()) for chunk in chunks])
            assert seen[-1] == seen[0], (engine, patterns, chunks)


def test_a_change_of_engine_between_chunks_changes_nothing():
    for r in rounds("change"):
        patterns, meanings = random_rules(r, 5)
        text, matcher = random_text(r, 100), Matcher(patterns)
        stream, found = matcher.stream(), []
        for chunk in random_cuts(r, text):
            force(matcher, r.choice(ENGINES))
            found += pairs(stream.feed(chunk))
        assert sorted(found + pairs(stream.close())) == true_ends(meanings, text), (patterns, text)


@pytest.mark.parametrize("engine", ENGINES)
def test_without_assertions_no_end_waits(engine):
    for r in rounds("waiting", ROUNDS // 4):
        patterns, meanings = random_rules(r, 3, assertions=False)
        text = random_text(r, 30).decode(errors="ignore")
        stream, found, fed = forced(patterns, engine).stream(), [], b""
        for char in text:
            fed += char.encode()
            found += pairs(stream.feed(char.encode()))
            assert found == true_ends(meanings, fed), (patterns, fed)


@pytest.mark.parametrize("engine", ENGINES)
def test_many_streams_and_whole_texts_in_one_batch(engine):
    """The batches are long enough for the lanes, and a small budget stops them midway."""
    for r in rounds(f"batch {engine}", max(ROUNDS // 10, 1)):
        patterns, meanings = random_rules(r, r.choice([1, 4]))
        matcher = forced(patterns, engine)
        streams, open_texts, spans, expected = matcher.streams(), {}, [], []
        texts = [random_text(r, r.choice([0, 5, 40, 300])) for _ in range(12)]
        for _ in range(r.choice([20, 300])):
            slot = r.randrange(-1, 4)
            if slot < 0:
                spans.append((slot, text := r.choice(texts)))
                expected += [(-len(spans), *end) for end in true_ends(meanings, text)]
            elif r.random() < 0.3:
                spans.append((slot, None))
                expected += [
                    (len(spans), *end) for end in true_ends(meanings, open_texts.pop(slot, b""))
                ]
            else:
                spans.append((slot, r.choice(texts)))
                open_texts[slot] = open_texts.get(slot, b"") + spans[-1][1]
        for slot, text in open_texts.items():
            spans.append((slot, None))
            expected += [(len(spans), *end) for end in true_ends(meanings, text)]

        # An end is filed under the span that closes its text.
        closer, owner = {}, {}
        for index, (slot, text) in reversed(list(enumerate(spans))):
            if text is None:
                closer[slot] = index + 1
            owner[index] = closer[slot] if slot >= 0 else -index - 1
        sizes = np.array([-1 if text is None else len(text) for _, text in spans])
        starts = np.cumsum(sizes.clip(0) + 2) - sizes.clip(0)
        data = b"".join(b"ab" + (text or b"") for _, text in spans)
        matcher.engines.scanner.block_limit = r.choice([16, 100, 50_000])
        found = []
        for part in streams.feed_many(data, starts, sizes, [slot for slot, _ in spans], budget=50):
            found += zip(part.span.tolist(), part.end.tolist(), part.rule.tolist(), strict=True)
            streams.load(range(4), *streams.save(range(4)))
        assert found == sorted(found)
        assert sorted((owner[span], *end) for span, *end in found) == sorted(expected), patterns


@pytest.mark.parametrize("engine", ENGINES)
def test_a_text_of_several_blocks(engine):
    for r in rounds(f"long {engine}", max(ROUNDS // 40, 1)):
        patterns, meanings = random_rules(r, 2)
        text = b"".join(random_text(r, 1000) for _ in range(55))
        assert pairs(forced(patterns, engine).scan(text)) == true_ends(meanings, text), patterns


@pytest.mark.parametrize("engine", ["dfa", "tails", "bits", "filtered groups"])
def test_kept_rules_resume_and_new_ones_start_afresh(engine):
    for r in rounds("reload"):
        patterns, meanings = random_rules(r, 6)
        old = [pattern for pattern in patterns if r.random() < 0.6]
        before, after = random_text(r, 20) + b"a", random_text(r, 20)
        first = forced(old, engine).stream()
        first.feed(before)
        second = forced(patterns, engine).stream(first.save())
        found = [
            end for end in pairs(second.feed(after)) + pairs(second.close()) if end[0] > len(before)
        ]
        whole, fresh = (
            true_ends(meanings, before + after),
            true_ends(meanings, before + after, len(before)),
        )
        kept = {rule for rule, pattern in enumerate(patterns) if pattern in old}
        least = {end for end in whole if end[1] in kept} | set(fresh)
        assert {end for end in least if end[0] > len(before)} <= set(found) <= set(whole), (
            old,
            patterns,
        )


@pytest.mark.parametrize("engine", ENGINES)
def test_many_records_with_and_without_the_byte_that_separates_them(engine):
    for r in rounds(f"records {engine}", max(ROUNDS // 10, 1)):
        patterns, meanings = random_rules(r, r.choice([1, 1, 4]))
        matcher = forced(patterns, engine)
        for separator in (b"\xfe", b"\xff", b"\xfe"):
            texts = [
                random_text(r, r.choice([0, 2, 9, 50])).replace(b"\xff", separator)
                for _ in range(15)
            ]
            ends = {text: true_ends(meanings, text) for text in texts}
            records = r.choices(texts, k=r.choice([60, 1200]))
            found = matcher.scan_records(b"".join(records), np.cumsum([0, *map(len, records)]))
            expected = [
                (at, rule, end) for at, text in enumerate(records) for end, rule in ends[text]
            ]
            assert found.tolist() == expected, patterns
            for running in matcher.engines.running:
                tabulate_quads(matcher.engines.compiled, running.group.cache)

"""Fuzzers for the parser and the saved-stream reader. Bad input may only raise its own error.

`python -m tests.matching.fuzz parser|saved SECONDS [SEED]` runs one for so much CPU time.
"""

import functools
import random
import sys
import time

from fyke import Matcher, PatternError
from fyke.matching import SavedStreamError
from fyke.matching.syntax import parse
from tests.matching.forcing import ENGINES, force, forced
from tests.matching.oracle import random_pattern, random_rules, random_text

_TOKENS = [
    *"\\[]()^$|*+?{}.,-:#<>=! \n019aiksxzPpQEé\ud800\U0010ffff\0",
    *("(?", "(?P<", "(?P=", "(?<", "(?#", "(?(1)", "(?x)", "(?i)", "(?-", "[:alpha:]", "[:^", ":]"),
    *(r"\p{", r"\pL", r"\p{Greek}", r"\x{", r"\Q", r"\E", r"\k<", r"\1", "{1000}", "{0,70}", "{0}"),
]


def _mutated(r, items, alphabet):
    items = list(items)
    for _ in range(r.choice([1, 1, 2, 5])):
        at, other = r.randint(0, len(items)), r.randint(0, len(items))
        inserted = r.choice([[], r.choices(alphabet, k=r.randint(1, 3)), items[other : other + 12]])
        items[at : at + r.choice([0, 1, 1, len(inserted), 9])] = inserted
    return items


def parser(r):
    """Try a damaged pattern. If it compiles, two engines must agree on it; then return True."""
    pattern = "".join(_mutated(r, random_pattern(r, r.randint(0, 3))[0], _TOKENS))
    utf8 = r.random() < 0.8
    try:
        parse(pattern, utf8=utf8, extended=True)
        if r.random() < 0.7:
            return False
        matcher = Matcher([pattern], utf8)
    except PatternError as error:
        assert 0 <= error.position <= len(pattern) and str(error).endswith("^"), pattern
        return False
    text = random_text(r, 150) + pattern.encode(errors="replace")
    ends = matcher.scan(text).tolist()
    assert force(matcher, r.choice(ENGINES)).scan(text).tolist() == ends, pattern
    return True


@functools.lru_cache(maxsize=1)
def _matcher(seed):
    r = random.Random(seed)
    return forced(random_rules(r, r.randint(1, 8))[0], r.choice(ENGINES))


def saved(r, rules=0):
    """Try a damaged saved stream. If it loads, it must save again and run; then return True."""
    matcher = _matcher(rules)
    stream = matcher.stream()
    stream.feed(random_text(r, r.randint(0, 12)))
    data = bytes(_mutated(r, stream.save(), [0, 0, 1, 1, 2, 3, 0x7F, 0x80, 0xFF, r.randrange(256)]))
    try:
        stream = matcher.stream(data)
    except SavedStreamError:
        return False
    twin, text = matcher.stream(stream.save()), random_text(r, 20)
    assert stream.feed(text).tolist() == twin.feed(text).tolist(), data
    assert stream.close().tolist() == twin.close().tolist(), data
    return True


if __name__ == "__main__":
    name, seconds, first = (*sys.argv[1:], "0")[:3]
    fuzzer = {"parser": parser, "saved": lambda r: saved(r, rules=seed // 200)}[name]
    seed, accepted = int(first), 0
    Matcher([]).warm_up()
    start = time.process_time()
    while time.process_time() - start < float(seconds):
        accepted += fuzzer(random.Random(seed))
        seed += 1
    print(f"{name}: {seed - int(first):,} inputs, {accepted:,} run, no fault in {seconds} s")

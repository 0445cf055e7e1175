"""The bit-parallel engine's short cuts, which need longer rules and texts than brute force."""

import random

import numpy as np
import pytest

from tests.matching.forcing import forced

RULES = {
    "a gap that few bytes end": r"k[\w ]{0,20}\s{0,2}[=:]\d",
    "a gap of wide characters": "k[^=]{0,9}=",
    "a run": "k[a-k1é]{6}",
    "a run with a choice after it": r"k[\w ]{33,40}(=|$)",
    "a loop that rests": "ka.*=1é",
    "loops in several words": r"kk.*a1[^:]*[\w ]{70}.*=:$",
    "a loop that ends at once": "kka.*:",
    "a loop over words and back": r"k(?:[\w ]{70}\b|=)+:",
    "letters that only some wide characters are": "k[aé ]{2,80}ü",
}


@pytest.mark.parametrize("engine", ["tails", "bits", "filtered tails"])
@pytest.mark.parametrize("name", RULES)
def test_it_agrees_with_the_dfa_at_every_cut(name, engine):
    r, found = random.Random(name), 0
    ours, theirs = (forced([RULES[name]], each).stream() for each in (engine, "dfa"))
    for _ in range(300):
        rare = r.choice([0.02, 0.3, 3])
        pieces = [*"ak1 x", "=", ":", "é", "ü", "\n", "=1é", "=:\n"]
        chunk = "".join(
            r.choices(pieces, [9, 4, 4, 4, 4, *[rare] * 7], k=r.randint(0, 400))
        ).encode()
        for part in (chunk[: len(chunk) // 2], chunk[len(chunk) // 2 :]):
            ends = theirs.feed(part)
            assert np.array_equal(ours.feed(part), ends) and ours.save() == theirs.save()
            found += len(ends)
    assert found

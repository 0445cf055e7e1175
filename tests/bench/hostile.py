"""Rules and texts that are chosen to hurt the matcher, against a tenth of Hyperscan's usual speed.

The peer's figure is a tenth of what Hyperscan does with the alerts on an ordinary log in the same
run. Each pair is fed to a new matcher in chunks of 64 KiB: 16 MB to warm up, then another 32 MB
that are timed. The ends in the first 200 kB must agree with Hyperscan's. A text with some c
keeps a filter from skipping all of it.
"""

import time

import numpy as np

from fyke import Matcher, PatternError
from fyke.matching import literals
from fyke.matching.automaton import runs
from fyke.matching.matcher import MEMORY
from tests.bench import corpus, hyperscan
from tests.bench.harness import Bench, best_of
from tests.bench.matcher import CHUNK, check, chunks, databases_for, feed, options, usable


def drawn(pieces, size, seed, weights=None):
    """Return about `size` bytes of pieces, drawn at random."""
    shares = np.array(weights or [1] * len(pieces), float)
    shares /= shares.sum()
    lengths = np.array([len(piece) for piece in pieces])
    rng, flat, parts = np.random.default_rng(seed), np.frombuffer(b"".join(pieces), np.uint8), []
    for _ in range(16):
        picks = rng.choice(len(pieces), int(size / 16 / (shares @ lengths)), p=shares)
        parts.append(flat[runs((lengths.cumsum() - lengths)[picks], lengths[picks])].tobytes())
    return b"".join(parts)


def own_literals(patterns):
    compiled, nothing = Matcher(patterns).engines.compiled, literals.Sample(b"")
    found = [literals.required(tree, True, nothing) for tree in compiled.trees]
    return sorted({text for choice in found if choice for text in choice.texts})


def pairs(sets):
    """Yield each pair's title, its patterns, and the pieces of its text with their weights."""
    hexes = [b"%x" % digit for digit in range(16)]
    for count in (20, 200):
        pattern = f"a[ab]{{{count}}}c"
        yield f"`{pattern}` on a and b", [pattern], [b"a", b"b"], None
        yield f"`{pattern}` on a, b and some c", [pattern], [b"a", b"b", b"c"], [count, count, 1]
    pattern = "key.{0,20}[0-9a-f]{32}"
    yield f"`{pattern}` on hex and key", [pattern], [b"key", *hexes], None
    yield "`(x+x+)+y` on x", ["(x+x+)+y"], [b"x"], None
    for name, patterns in sets.items():
        if len(patterns) > 10:
            texts = own_literals(patterns)
            weights = [1] * len(texts) + [len(texts) / 2, len(texts) / 10]
            yield f"{name} on its own literals", patterns, [*texts, b" ", b"\n"], weights
            yield f"{name} on its own literals, in one line", patterns, texts, None


def _limits(bench):
    rules = corpus.many_rules(1000 if bench.args.quick else 10_000)
    bench.row(
        f"compiling {len(rules):,} rules", "library", best_of(lambda: Matcher(rules), 1)[0], "s"
    )
    for title, pattern in (
        ("`(a{1000}){1000}`", "(a{1000}){1000}"),
        ("10,000 nested groups", "(" * 10_000 + ")" * 10_000),
    ):
        start = time.perf_counter()
        try:
            Matcher([pattern])
        except PatternError:
            bench.row(f"refusing {title}", "library", 1e3 * (time.perf_counter() - start), "ms")
        else:
            raise SystemExit(f"{title} was not refused")


def main():
    bench = Bench(__doc__)
    sets, warm, timed = options(bench)
    sets = {name: usable(patterns) for name, patterns in sets.items() if name != "dense"}
    out = np.ones(1 << 23, np.int64)
    alerts = hyperscan.Database(
        sets.get("alerts") or list(corpus.rule_sets()["alerts"].values()), True
    )
    alerts.scan(*chunks(warm), out)
    floor = len(timed) / best_of(lambda: alerts.scan(*chunks(timed), out))[0] / 1e7
    size = 2_000_000 if bench.args.quick else 16_000_000
    for title, patterns, pieces, weights in pairs(sets):
        (database,) = databases_for(patterns, bench.args.databases, [True])
        matcher = Matcher(patterns)
        matcher.warm_up()
        for seed in (1, 2):
            text = drawn(pieces, seed * size, seed, weights)
            stream, start = matcher.stream(), time.perf_counter()
            for at in range(0, len(text), CHUNK):
                stream.feed(memoryview(text)[at : at + CHUNK])
            seconds = time.perf_counter() - start
        if matcher.stats()["bytes"] > MEMORY:
            raise SystemExit(f"{title}: the caches outgrew their budget")
        ends = np.concatenate(feed(matcher, text[:200_000])).view(np.int64).reshape(-1, 2)
        ends = ends[np.lexsort(ends.T)]
        check(ends, database.scan(*chunks(text[:200_000]), out), None, len(patterns))
        bench.row(title, "library", len(text) / seconds / 1e6, "MB/s", "Hyperscan / 10", floor)
    _limits(bench)


if __name__ == "__main__":
    main()

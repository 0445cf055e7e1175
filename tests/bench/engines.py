"""What each of the matcher's parts is worth: a case that it serves, with the part and without.

Each figure is the best of three scans of a whole text, on one core, with the engines held fixed.
Both ways must find the same ends.
"""

import re
from functools import partial

import numpy as np

from fyke import Matcher
from fyke.matching.groups import tabulate_quads
from fyke.matching.kernels.layout import CHAR
from tests.bench import corpus
from tests.bench.harness import Bench, best_of
from tests.bench.hostile import drawn, own_literals
from tests.matching.forcing import force


def _held(patterns, engine, log):
    matcher = force(Matcher(patterns), engine, log[:30_000])
    matcher.scan(log)
    return matcher


def _one_lane(patterns, log):
    matcher = _held(patterns, "dfa", log)
    matcher.engines.running[0].group.lanes = False
    return matcher


def _by_quads(patterns, log):
    matcher = _held(patterns, "dfa", log)
    tabulate_quads(matcher.engines.compiled, matcher.engines.running[0].group.cache)
    return matcher


def _cases(log):
    """Yield a title, a text, the matcher with the part, what stands in for it, and that matcher."""
    sets = {name: list(rules.values()) for name, rules in corpus.rule_sets().items()}
    alerts, small = sets["alerts"], log[: len(log) // 32]
    yield "lanes, alerts", log, _held(alerts, "dfa", log), "one walk", _one_lane(alerts, log)
    address = sets["one-class"]
    yield (
        "four bytes at a step",
        log,
        _by_quads(address, log),
        "one byte",
        _held(address, "dfa", log),
    )
    hashes = [
        bytes(row).hex()
        for row in np.random.default_rng(0).integers(256, size=(5000, 8), dtype="u1")
    ]
    for title, patterns in {
        "filter, one literal": sets["one-literal"],
        "filter, a few literals": [p for p in alerts if re.match(r"\(\?i\)[\w( ]", p)][:4],
        "filter, 5,000 literals": hashes,
        "backward windows, no literal": [r"\b[0-9a-f]{32}\b"],
    }.items():
        yield title, log, _held(patterns, "filtered dfa", log), "lanes", _held(patterns, "dfa", log)
    gap, text = ["a[ab]{20}c"], drawn([b"a", b"b"], len(small), 0)
    yield (
        "bit-parallel, `a[ab]{20}c`",
        text,
        _held(gap, "bits", text),
        "DFA",
        _held(gap, "dfa", b""),
    )
    secrets = sets["secrets"]
    text = drawn([*own_literals(secrets), b" "], len(small), 0)
    # The text changes between scans in use, so a DFA must not be able to learn this one by heart.
    other = force(Matcher(secrets, memory=1 << 20), "dfa")
    yield "tails, secrets on their literals", text, _held(secrets, "tails", text), "DFA", other
    mixed, chosen = [*alerts, "[a-e].{40}passphrase"], Matcher([*alerts, "[a-e].{40}passphrase"])
    chosen.scan(log)
    yield "groups, alerts and one bad rule", small, chosen, "one DFA", _held(mixed, "dfa", b"")


def main():
    bench = Bench(__doc__)
    log = corpus.log(4_000_000 if bench.parse().quick else 32_000_000)
    for title, text, matcher, peer, other in _cases(log):
        (seconds, ends), (without, same) = (
            best_of(partial(m.scan, text)) for m in (matcher, other)
        )
        if not np.array_equal(ends, same):
            raise SystemExit(f"{title}: the ends differ")
        bench.row(
            title, "library", len(text) / seconds / 1e6, "MB/s", peer, len(text) / without / 1e6
        )
    automaton = Matcher(corpus.rule_sets()["syslog"]).engines.compiled.automaton
    takes = automaton.code[: automaton.size] & 15 == CHAR
    figures = (
        int((takes & (automaton.members > 0)).sum()),
        "positions",
        "unmerged",
        int(takes.sum()),
    )
    bench.row("merging, syslog rules", "library", *figures, lower_is_better=True)


if __name__ == "__main__":
    main()

"""What the second pass costs, against the same rules reporting plain ends, on one core.

Each set of rules is timed through `Finder`'s batch calls, 4 MB a call: as one stream in 64 KiB
chunks, and as one record a line. Lines that a rule matches are first thinned or repeated to 1% of
all. The lines reported must be those in which the plain rules end, and the matches of a sample
must be those of Python's `re`. The other rows put one feature on a rule that hits 1% of the lines,
but for the last, where every line hits and the peer is `re.finditer`.
"""

import random
import re
import time
from pathlib import Path

import numpy as np

import fyke
from fyke import Finder, Rule
from fyke.core.records import as_array
from tests.bench import corpus
from tests.bench.harness import Bench, best_of

SHARE = 0.01
CHUNK, BATCH = 1 << 16, 4 << 20
PLANTED = [
    b"Failed password for invalid user guest from 10.1.2.3 port 4242 ssh2\n",
    *(b"worker 7 starting with key=%s as asked\n" % (b"a1b2c3d4" * size) for size in (4, 5, 12)),
]


def hit_lines(patterns, lines):
    """Return the indices of the lines in which a pattern ends."""
    offsets = np.cumsum([0, *map(len, lines)])
    return np.unique(fyke.Matcher(patterns).scan_records(b"".join(lines), offsets)["record"])


def with_one_percent(patterns, lines):
    """Return a text of the lines that no pattern matches, and 1% of lines that one does."""
    lines, rng = lines + PLANTED, random.Random(0)
    hitting = set(hit_lines(patterns, lines).tolist())
    found = [lines[index] for index in sorted(hitting)]
    quiet = (line for index, line in enumerate(lines) if index not in hitting)
    return b"".join(rng.choice(found) if rng.random() < SHARE else line for line in quiet)


def batches(text, by_line):
    """Return the text's spans, with their slots, in batches."""
    if by_line:
        ends = np.flatnonzero(as_array(text) == ord("\n")) + 1
    else:
        ends = np.append(np.arange(CHUNK, len(text), CHUNK), len(text))
    sizes = np.diff(ends, prepend=0)
    columns = ends - sizes, sizes, np.full(len(ends), -1 if by_line else 0)
    step = len(ends) * BATCH // len(text) + 1
    return [[column[at : at + step] for column in columns] for at in range(0, len(ends), step)]


def timed(rules, text, spans):
    """Return the MB/s of some rules, and their events."""
    finder, data = Finder(rules), as_array(text)

    def run():
        streams = finder.streams()
        return [events for batch in spans for events in streams.feed_many(data, *batch)]

    run()
    seconds, parts = best_of(run)
    return len(text) / 1e6 / seconds, parts


def check(patterns, text):
    sample = text[: text.index(b"\n", min(len(text) // 2, 1 << 19)) + 1]
    lines = sample.splitlines(keepends=True)
    hitting = hit_lines(patterns, lines).tolist()
    found = Finder([Rule(p, report="lines") for p in patterns]).scan(sample)
    assert sorted({finding.line - 1 for finding in found}) == hitting
    sample = b"".join(lines[index] for index in hitting).replace(b"\r", b"")
    found = Finder([Rule(p, report="matches") for p in patterns]).scan(sample)
    for rule in {finding.rule for finding in found}:
        pattern = patterns[int(rule)]
        if "[:" not in pattern and "(?i)" not in pattern[1:]:  # which `re` does not read
            expected = [m.span() for m in re.finditer(pattern.encode(), sample, re.M) if m[0]]
            assert [(f.start, f.end) for f in found if f.rule == rule] == expected, pattern


def against_plain_ends(bench, name, patterns, lines):
    text = with_one_percent(patterns, lines)
    check(patterns, text)
    for shape, by_line in (("chunks", False), ("lines", True)):
        spans = batches(text, by_line)
        plain, _ = timed(patterns, text, spans)
        for report in ("matches", "lines"):
            rate, _ = timed([Rule(pattern, report=report) for pattern in patterns], text, spans)
            feature = f"{name} as {report}, in {shape}"
            bench.row(feature, "library", rate, "MB/s", "plain ends", plain)


def features(bench, lines, secrets):
    login = r"Failed password for (?:invalid user )?\S+ from (?P<address>\S+) port"
    text = with_one_percent([login], lines)
    spans, expected = batches(text, False), len(re.findall(login.encode(), text))
    hidden = [Rule(pattern, secret=True) for pattern in secrets]
    kinds = {
        "captures": [Rule(login, report="matches")],
        "unless": [Rule(login, unless="from localhost")],
        "lookahead": [Rule(login + r"(?! 0\b)", report="matches")],
        "one error": [Rule(login, errors=1, report="lines")],
        f"lines masked by {len(secrets)} secrets": [Rule(login, report="lines"), *hidden],
    }
    for name, rules in kinds.items():
        plain, _ = timed([login, *(rule.pattern for rule in rules[1:])], text, spans)
        rate, parts = timed(rules, text, spans)
        assert sum(int((events.rule == 0).sum()) for events in parts) == expected, name
        bench.row(name, "library", rate, "MB/s", "plain ends", plain)

    text, numbers = text[: len(text) // 8] + b"\n", r"(?P<whole>\d+)\.(?P<part>\d+)"
    seconds, count = best_of(lambda: sum(1 for _ in re.finditer(numbers.encode(), text)), 1)
    rate, parts = timed([Rule(numbers, report="matches")], text, batches(text, False))
    assert sum(len(events.end) for events in parts) == count
    bench.row("captures on most lines", "library", rate, "MB/s", "re", len(text) / 1e6 / seconds)


def loading(bench, patterns):
    times = {}
    for report in ("matches", "ends"):
        start = time.perf_counter()
        Finder([Rule(pattern, report=report) for pattern in patterns])
        times[report] = time.perf_counter() - start
    feature, peer = f"compiling {len(patterns):,} rules as matches", ("plain ends", times["ends"])
    bench.row(feature, "library", times["matches"], "s", *peer, lower_is_better=True)


def main():
    bench = Bench(__doc__)
    bench.parser.add_argument("--log", type=Path, help="by default, a generated one")
    bench.parser.add_argument("--rules", type=Path, nargs="*", help="by default, generated sets")
    args, generated = bench.parse(), corpus.rule_sets()
    text = args.log.read_bytes() if args.log else corpus.log((8 if args.quick else 64) << 20, 1)
    lines = [line + b"\n" for line in text.split(b"\n")]
    sets = {name: list(generated[name].values()) for name in ("one-literal", "alerts", "secrets")}
    secrets = sets["secrets"]
    if args.rules:
        sets = {path.stem: [rule.pattern for rule in fyke.load_rules(path)] for path in args.rules}
    for name, patterns in sets.items():
        against_plain_ends(bench, name, patterns, lines)
    features(bench, lines, secrets)
    loading(bench, list(generated["syslog"].values()))


if __name__ == "__main__":
    main()

"""The matcher against Hyperscan, on one core, with the rules that both compile.

Each engine warms up on one log of 32 MB, and is timed on another of 128 MB, the best of three runs:
as one stream in chunks of 64 KiB, and as one record for each line. fyke gets the chunks by a call
of `feed` from Python for each, and by one call of `feed_many`, as in the service; it gets the lines
by `scan_records`. Hyperscan runs in stream and in block mode, with its loop and its callback
compiled. Both write down every end, and the ends must agree. Rules that end on over 1% of the bytes
are timed as a set of their own, in one run. RE2's set matcher and Python's `re` run on a few lines,
for scale: they only say which rules match a line.
"""

import contextlib
import io
import json
import re
import statistics
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np

from fyke import Matcher, PatternError
from fyke.matching import Ends, alphabet
from fyke.matching.syntax import atoms, parse
from tests.bench import corpus, hyperscan
from tests.bench.harness import Bench, best_of

CHUNK = 1 << 16


def feed(matcher, text):
    """Return the ends of each chunk of a text."""
    stream, view = matcher.stream(), memoryview(text)
    return [
        *(stream.feed(view[at : at + CHUNK]) for at in range(0, len(text), CHUNK)),
        stream.close(),
    ]


def chunks(text):
    return np.frombuffer(text, np.uint8), np.append(np.arange(0, len(text), CHUNK), len(text))


def lines(text):
    """Return a text's lines without their ends, as a buffer and offsets."""
    stops = np.flatnonzero(np.frombuffer(text, np.uint8) == 10)
    data = np.frombuffer(text.replace(b"\n", b""), np.uint8)
    return data, np.append(0, stops - np.arange(len(stops)))


def read_rules(path):
    rows = path.read_text(encoding="utf-8-sig").splitlines()
    return [json.loads(row)["pattern"] if path.suffix == ".jsonl" else row for row in rows if row]


def _ours(pattern):
    try:
        parse(pattern)
    except PatternError:
        return False
    return True


def usable(patterns):
    """Return the patterns that both engines parse."""
    return [pattern for pattern in patterns if _ours(pattern) and hyperscan.parses(pattern)]


def _split_dense(sets, text):
    """Keep the rules that both engines parse, and move the dense ones to a set of their own."""
    dense = []
    for name, patterns in sets.items():
        patterns = usable(patterns)
        counts = np.bincount(Matcher(patterns).scan(text)["rule"], minlength=len(patterns))
        many = (counts > len(text) / 100) | (name == "dense")
        dense += [pattern for pattern, is_dense in zip(patterns, many, strict=True) if is_dense]
        sets[name] = [pattern for pattern in patterns if pattern not in dense]
    return {name: patterns for name, patterns in (sets | {"dense": dense}).items() if patterns}


def databases_for(patterns, folder, modes=(True, False)):
    """Compile for chunks and for records, taking out the patterns that Hyperscan refuses."""
    while True:
        try:
            return [hyperscan.Database(patterns, streaming, folder) for streaming in modes]
        except hyperscan.RefusedError as refusal:
            del patterns[refusal.args[0]]


def check(ours, theirs, offsets, rules):
    """Compare two sets of ends. Hyperscan's come in no strict order, and some twice."""

    def numbered(ends):
        if offsets is None:
            return ends[:, 1] * rules + ends[:, 0]
        record = ends[:, 0] & 0xFFFFFFFF
        return (offsets[record] + record + ends[:, 1]) * rules + (ends[:, 0] >> 32)

    theirs = np.sort(numbered(theirs), kind="stable")
    if not np.array_equal(numbered(ours), theirs[np.diff(theirs, prepend=-1) > 0]):
        raise SystemExit(f"the ends differ: fyke has {len(ours):,} and Hyperscan {len(theirs):,}")


def _fed(matcher, data, _):
    return feed(matcher, data)


def _fed_together(matcher, data, offsets):
    sizes = np.append(np.diff(offsets), -1)
    return list(matcher.streams().feed_many(data, offsets, sizes, np.zeros_like(sizes)))


def _as_records(matcher, data, offsets):
    return [matcher.scan_records(data, offsets)]


def _words(parts):
    """Return ends as two words each, as the peer writes them."""
    if isinstance(parts[0], Ends):
        return np.concatenate([np.column_stack([part.rule, part.end]) for part in parts])
    return np.concatenate([part.view(np.int64) for part in parts]).reshape(-1, 2)


def _race(patterns, ways, database, warm, timed, repeats):
    """Yield the name of each of our ways to scan one shape, its speed and Hyperscan's, in MB/s."""
    size, theirs = len(timed[0]) / 1e6, None
    for name, way in ways.items():
        matcher = Matcher(patterns)
        way(matcher, *warm)
        seconds, ends = best_of(partial(way, matcher, *timed), repeats)
        ends = _words(ends)
        if theirs is None:
            out = np.ones(len(ends) * 3 + 1000, np.int64)
            database.scan(*warm, out)
            their_seconds, theirs = best_of(partial(database.scan, *timed, out), repeats)
        check(ends, theirs, None if database.streaming else timed[1], len(patterns))
        yield name, size / seconds, size / their_seconds


def _for_scale(patterns, text):
    """Yield the speeds of RE2's set matcher and of `re`, over a quarter of a second each."""
    import re2

    options = re2.Options()
    options.max_mem, options.log_errors = 256 << 20, False
    engine, compiled = re2.Set.SearchSet(options), []
    for pattern in patterns:
        with contextlib.suppress(re2.error):
            engine.Add(pattern)
        with contextlib.suppress(re.error), warnings.catch_warnings(action="ignore"):
            compiled.append(re.compile(pattern.encode()))
    engine.Compile()
    for name, match in (
        ("RE2", engine.Match),
        ("re", lambda line: [r.search(line) for r in compiled]),
    ):
        size, start = 0, time.perf_counter()
        for line in io.BytesIO(text):
            match(line)
            size += len(line)
            if (seconds := time.perf_counter() - start) > 0.25:
                break
        yield name, size / seconds / 1e6


def options(bench):
    """Add the options that choose logs and rules, parse them, and return rule sets and two logs."""
    bench.parser.add_argument(
        "--rules", type=Path, nargs="+", help="JSON Lines, or a pattern a line"
    )
    bench.parser.add_argument("--logs", type=Path, nargs=2, metavar=("WARM", "TIMED"))
    bench.parser.add_argument("--databases", type=Path, help="keep Hyperscan's compiled rules here")
    args = bench.parse()
    sets = {name: list(rules.values()) for name, rules in corpus.rule_sets().items()}
    if args.rules:
        sets = {path.stem: read_rules(path) for path in args.rules}
    elif args.quick:
        sets = {name: patterns[:30] for name, patterns in sets.items()}
    sizes = (4_000_000, 8_000_000) if args.quick else (32_000_000, 128_000_000)
    if args.logs:
        logs = [path.read_bytes().replace(b"\r", b"") for path in args.logs]
        return sets, *(
            log[:size] if args.quick else log for log, size in zip(logs, sizes, strict=True)
        )
    return sets, corpus.log(sizes[0], seed=1), corpus.log(sizes[1], seed=2)


def main():
    bench = Bench(__doc__)
    bench.parser.add_argument("--repeats", type=int, default=3)
    sets, warm, timed = options(bench)
    chunked = {"64 KiB chunks, `feed`": _fed, "64 KiB chunks, `feed_many`": _fed_together}
    shapes = [
        (chunked, chunks(warm), chunks(timed)),
        ({"lines": _as_records}, lines(warm), lines(timed)),
    ]
    ratios = {shape: [] for ways, *_ in shapes for shape in ways}
    for name, patterns in _split_dense(sets, warm[: 1 << 19]).items():
        databases = databases_for(patterns, bench.args.databases)
        title = f"{name} ({len(patterns):,} rule{'s' * (len(patterns) > 1)})"
        if databases[0].seconds:
            seconds = min(database.seconds for database in databases)
            figures = 1e3 * _compile_time(patterns), "ms", "Hyperscan", 1e3 * seconds
            bench.row(f"{title}, compiling", "library", *figures, lower_is_better=True)
        repeats = 1 if name == "dense" else bench.args.repeats
        for (ways, *texts), database in zip(shapes, databases, strict=True):
            for shape, ours, theirs in _race(patterns, ways, database, *texts, repeats):
                row = bench.row(f"{title}, {shape}", "library", ours, "MB/s", "Hyperscan", theirs)
                ratios[shape] += [row.ratio] * (name != "dense")
        for peer, speed in _for_scale(patterns, timed):
            bench.row(f"{title}, lines", "library", ours, "MB/s", peer, speed)
    for shape, found in ratios.items():
        mean, title = statistics.geometric_mean(found), f"mean of {len(found)} rule sets, {shape}"
        bench.row(title, "library", mean, "times Hyperscan", "Hyperscan", 1, headline=True)


def _compile_time(patterns):
    """Time one compile, with nothing remembered of any before it."""
    for module in (alphabet, atoms):
        for function in vars(module).values():
            getattr(function, "cache_clear", bool)()
    return best_of(lambda: Matcher(patterns), 1)[0]


if __name__ == "__main__":
    main()

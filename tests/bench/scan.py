"""`fyke scan` on all cores, and the service's scan processor without a broker.

A command's time is that of the whole process, with start-up and the compiling of its rules, on a
file in the page cache and with its output going to a file. ripgrep gets the same rules, less any
that it refuses, with `--no-unicode` and its size limits raised to 1 GB; both must print the same
line numbers. The rows "beyond start-up" take off the time for an empty file, and their peer is one
core running the library's matcher on the same text in memory. The processor takes batches of 1 MB,
encodes every match and checkpoints after every 32.
"""

import gzip
import json
import multiprocessing
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import fyke
from fyke.core.records import NULL, Records, as_array, from_pairs, select
from fyke.processors.base import Send
from tests.bench import corpus
from tests.bench.harness import Bench, best_of
from tests.processors.scan.partition import LAYOUT, make_jobs, write_rules
from tests.support import FYKE

RIPGREP = ["rg", "-an", "--no-unicode", "--crlf", "--dfa-size-limit=1G", "--regex-size-limit=1G"]
SCAN = [*FYKE, "scan"]


def timed(command, out, repeats=2):
    """Return a command's best time and its output."""

    def run():
        with out.open("wb") as file:
            assert subprocess.run(command, stdout=file).returncode < 2, command

    return best_of(run, repeats)[0], out.read_bytes()


def tables(patterns, **more):
    return [{"id": name, "pattern": pattern} | more for name, pattern in patterns.items()]


def accepted(patterns):
    """Return the rules that both programs take, found by halving."""
    try:
        fine = not any(fyke.Finder(list(patterns.values())).matches_everywhere)
    except fyke.FykeError:
        fine = False
    listed = "\n".join(patterns.values()).encode()
    trial = subprocess.run([*RIPGREP, "-f-", "/dev/null"], input=listed, capture_output=True)
    if fine and trial.returncode < 2:
        return patterns
    if len(patterns) == 1:
        return {}
    items = list(patterns.items())
    return accepted(dict(items[: len(items) // 2])) | accepted(dict(items[len(items) // 2 :]))


def against_ripgrep(bench, folder, log, name, patterns):
    patterns = accepted(patterns)
    rules = folder / "rules.jsonl"
    rules.write_text("\n".join(map(json.dumps, tables(patterns, scope="line"))))
    (folder / "patterns").write_text("\n".join(patterns.values()))
    ours, printed = timed([*SCAN, "-n", "--rules", rules, log], folder / "out")
    theirs, wanted = timed([*RIPGREP, "-f", folder / "patterns", log], folder / "out", 1)
    numbers = [[line.split(b":")[0] for line in out.split(b"\n")] for out in (printed, wanted)]
    assert numbers[0] == numbers[1], f"{name}: {len(numbers[0])} lines, not {len(numbers[1])}"
    feature = f"{name}, {len(patterns):,} rules, {log.stat().st_size >> 20} MB"
    bench.row(feature, "command", ours, "s", "ripgrep", theirs, lower_is_better=True)


def beyond_start_up(bench, folder, text, alerts, copies):
    rules, out = write_rules(folder, tables(alerts)), folder / "out"
    scan = [*SCAN, "--rules", rules]
    (folder / "small").write_bytes(text[:100_000])
    bench.row("a small file", "command", timed([*scan, folder / "small"], out, 3)[0], "s")
    matcher = fyke.Matcher(alerts)
    kernel, ends = best_of(lambda: matcher.scan(text))
    sample = text[: text.index(b"\n", len(text) // 8) + 1]
    wrapped = (json.dumps({"host": "a", "m": line}) for line in sample.decode("latin1").split("\n"))
    kinds = {
        "ends as JSON": (["--json"], text, copies),
        "matching lines": ([], text, copies),
        "colours stripped": (
            ["--json", "--strip-colors"],
            text.replace(b" I", b" \x1b[1mI"),
            copies,
        ),
        "a JSON field": (["--json", "--field=m"], "\n".join([*wrapped, ""]).encode(), 4 * copies),
        "gzip": (["--json"], gzip.compress(sample, 4), 4 * copies),
    }
    for name, (options, data, count) in kinds.items():
        with (folder / "large").open("wb") as file:
            file.writelines([data] * count)
        start_up = timed([*scan, *options, "/dev/null"], out)[0]
        seconds, printed = timed([*scan, *options, folder / "large"], out)
        assert printed.count(b"\n") == count * len(ends) or name != "ends as JSON"
        rate = len(sample if name == "gzip" else data) * count / 1e6 / (seconds - start_up)
        peer = ("Matcher.scan", len(text) / 1e6 / kernel)
        bench.row(f"{name}, beyond start-up", "command", rate, "MB/s", *peer)


def batches(text, chunk=None, streams=0):
    """Cut a text into lines or chunks, each keyed by one of `streams` names, in batches."""
    names = b"".join(b"stream-%09d" % k for k in range(streams))
    data = as_array(text + names)
    if chunk:
        ends = np.arange(chunk, len(text), chunk)
    else:
        ends = np.flatnonzero(data[: len(text)] == 10) + 1
    sizes, offsets = np.diff(ends, prepend=0), np.arange(len(ends))
    keys = len(text) + 16 * (offsets % max(streams, 1)), np.full(len(ends), 16 if streams else NULL)
    records = Records(data, *keys, ends - sizes, sizes, offsets, offsets + 1_700_000_000_000)
    step = len(ends) * 1_000_000 // len(text) + 1
    return [select(records, slice(at, at + step)) for at in range(0, len(ends), step)]


def drive(processor, pieces):
    """Return the number of records sent, and those of the state."""
    sent, stored = 0, []
    for number, records in enumerate(pieces, 1):
        outputs = processor.process("in", records, 0)
        sent += sum(len(output.records.offset) for output in outputs if isinstance(output, Send))
        if number % 32 == 0 or number == len(pieces):
            stored += [output.records for output in processor.checkpoint()]
    return sent, stored


def through_the_processor(bench, folder, text, alerts):
    records, rules = {"framing": "records"}, tables(alerts)
    signal = {"pattern": r"\A(?P<first>\S+)", "emit": {"model": "m", "state": "{first}"}}
    loads = {
        "lines": (rules, {}, records, {}),
        "lines, every one a match": ([r"\A."], {}, records, {}),
        "lines, every one a match in JSON": ([r"\A."], {"format": "json"}, records, {}),
        "lines, every one a signal": ([signal], {"steps": "steps"}, records, {}),
        "lines, with a chain": (rules, {"chain": {}}, records, {}),
        "lines of 1,000 streams": (rules, {}, {"terminator": "\n"}, {"streams": 1000}),
        "8 KiB chunks of 1,000 streams": (rules, {}, {}, {"chunk": 8192, "streams": 1000}),
    }
    for name, (chosen, scan, source, shape) in loads.items():
        job, pieces = make_jobs(folder, chosen, scan, **source)[0], batches(text, **shape)
        job.warm_up()
        seconds, (sent, _) = best_of(lambda j=job, p=pieces: drive(j.open(0, LAYOUT), p), 2)
        assert sent
        count = sum(len(piece.offset) for piece in pieces)
        amount, unit = (len(text), "MB/s") if "chunk" in shape else (count, "million/s")
        bench.row(f"the processor: {name}", "library", amount / 1e6 / seconds, unit)


def resident(field):
    return int(Path("/proc/self/status").read_text().split(field)[1].split()[0]) / 1000


def open_streams(folder, alerts, count):
    """Return the peak MB that open streams add to a process, and the seconds of their restore."""
    job = make_jobs(folder, tables(alerts))[0]
    job.warm_up()
    processor, stored, value = job.open(0, LAYOUT), [], b"sshd[1]: Failed password for ro"
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS:")
    for first in range(0, count, 10_000):
        records = from_pairs([(b"stream-%09d" % k, value) for k in range(first, first + 10_000)])
        written = drive(processor, [records])[1]
        stored += written if first < 100_000 else []
    used = resident("VmHWM:") - before
    processor, start = job.open(0, LAYOUT), time.perf_counter()
    for records in stored:
        processor.restore(records)
    seconds = time.perf_counter() - start
    rest = from_pairs([(b"stream-%09d" % 99_999, b"ot from 10.0.0.1")])
    assert drive(processor, [rest])[0] == 1
    return used, seconds


def main():
    bench = Bench(__doc__)
    bench.parser.add_argument("--log", type=Path, help="by default, a generated one")
    bench.parser.add_argument("--rules", type=Path, nargs="*", help="sets to run against ripgrep")
    parts = ["ripgrep", "files", "processor"]
    bench.parser.add_argument("--only", choices=parts, nargs="*", default=parts)
    args, sets = bench.parse(), corpus.rule_sets()
    text = args.log.read_bytes() if args.log else corpus.log((8 if args.quick else 128) << 20, 1)
    compared = {name: sets[name] for name in ("secrets", "syslog")}
    if args.rules:
        loaded = {path.stem: enumerate(fyke.load_rules(path)) for path in args.rules}
        compared = {name: {str(i): r.pattern for i, r in rules} for name, rules in loaded.items()}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "log").write_bytes(text)
        for name, patterns in compared.items() if "ripgrep" in args.only else ():
            against_ripgrep(bench, folder, folder / "log", name, patterns)
        if "files" in args.only:
            beyond_start_up(bench, folder, text, sets["alerts"], 8)
        if "processor" in args.only:
            through_the_processor(bench, folder, text, sets["alerts"])
            count = 100_000 if args.quick else 1_000_000
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                used, seconds = fresh.submit(open_streams, folder, sets["alerts"], count).result()
            bench.row(f"the processor: {count:,} open streams", "library", used, "MB")
            bench.row("the processor: restoring 100,000 streams", "library", seconds * 1e3, "ms")


if __name__ == "__main__":
    main()

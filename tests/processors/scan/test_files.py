"""Files that are scanned in parts, on several threads, give the events of one pass."""

import gzip
import json
import random
from pathlib import Path

import pytest

from fyke.findings import Finder, Rule
from fyke.processors.scan import files, parts, sources
from fyke.processors.scan.matches import MatchWriter
from fyke.processors.scan.spelling import json_lines
from fyke.settings.scan import InputSettings

WORDS = ["ab", "cd", "\x1b[31m", "\n", "\n", "\r\n", " ", "pw=1", "é", "12", "x" * 40]
RULES = {
    "ends": [Rule(r"ab\s+cd"), Rule(r"\Aab"), Rule(r"\bcd$"), Rule(r"(?s).\z")],
    "long memory": [Rule("(?s)BEGIN.*abcd"), Rule(r"BEGIN[^Z]*12\n")],
    "findings": [
        Rule(r"ab(?P<n>\d+)", report="matches"),
        Rule(r"cd\s+ab", report="lines"),
        Rule(r"pw=\S+", secret=True),
    ],
}
SOURCES = {
    "chunks": {"framing": "chunks"},
    "colours": {"framing": "chunks", "strip_colors": True},
    "records": {"framing": "records"},
    "joined fields": {"framing": "records", "field": "m", "terminator": "\n"},
}


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(parts, "SMALL_FILE", 900)
    monkeypatch.setattr(parts, "SMALLEST_PART", 1000)
    monkeypatch.setattr(parts, "GUESS_BYTES", 200)
    monkeypatch.setattr(files, "_HELD_BYTES", 2000)
    monkeypatch.setattr(sources, "BLOCK_BYTES", 700)


def scanned(finder, source, threads, *paths):
    scanner = files.FileScanner(finder, InputSettings("-", **source), threads)
    writer = MatchWriter(finder, "json")
    origin, lines = writer.from_file(scanner.by_lines), []
    for _, items in scanner.scan(map(str, paths)):
        for item in items:
            for records in writer.write(*item, origin):
                lines += json_lines(records).tobytes().splitlines()
    return lines


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
@pytest.mark.parametrize("rules", RULES.values(), ids=RULES)
def test_parts_give_the_events_of_one_pass(tmp_path, rules, source):
    rng = random.Random(1)
    words = rng.choices(WORDS, k=12_000)
    words[3000], words[6000], words[7000] = "BEGINabcd", "Z", "y" * 3000
    text = "".join(words)
    if "field" in source:
        text = "".join(json.dumps({"m": line}) + "\n" for line in text.split("\n"))
    (path := tmp_path / "log").write_bytes(text.encode())
    finder = Finder(rules)
    expected = scanned(finder, source, 1, path)
    assert expected
    assert scanned(finder, source, 3, path, path) == expected * 2


@pytest.mark.parametrize("held", [0, 1 << 20])
@pytest.mark.parametrize("rules", [RULES["ends"], RULES["findings"]])
def test_small_files_in_bundles_are_each_a_text_of_their_own(tmp_path, monkeypatch, rules, held):
    monkeypatch.setattr(files, "_HELD_BYTES", held)
    rng, finder, paths, expected = random.Random(2), Finder(rules), [], []
    for number in range(300):
        text = "".join(rng.choices(WORDS, k=rng.choice([0, 5, 60, 60, 60, 400]))).encode()
        paths.append(tmp_path / str(number))
        paths[-1].write_bytes(gzip.compress(text) if number % 50 == 7 else text)
        expected += [(number, f.end, f.rule, f.text) for f in finder.scan(text, strip_colors=True)]
    found = map(json.loads, scanned(finder, SOURCES["colours"], 2, *paths))
    found = [(int(Path(e["stream"]).name), e["end"], e["rule"], e.get("text")) for e in found]
    assert sorted(found, key=lambda event: event[0]) == found
    assert sorted(found) == sorted(expected)


def test_good_guesses_are_not_scanned_again(tmp_path, monkeypatch):
    (path := tmp_path / "log").write_bytes(b"some \x1b[1mab12 and cd ab\n" * 2000)
    verdicts, judge = [], files.FileScanner._difference
    monkeypatch.setattr(
        files.FileScanner,
        "_difference",
        lambda *args: verdicts.append(judge(*args)) or verdicts[-1],
    )
    for rules in RULES.values():
        scanned(Finder(rules), SOURCES["colours"], 2, path)
    assert len(verdicts) > 30
    assert all(verdict is not None for verdict in verdicts)


def test_a_file_that_is_rotated_is_not_mixed_with_the_next(tmp_path):
    (path := tmp_path / "log").write_bytes(b"old\n" * 20_000)
    scanner = files.FileScanner(Finder(["old", "new"]), InputSettings("-", "chunks"), 2)
    for _, items in scanner.scan([str(path)]):
        path.rename(tmp_path / "log.1")
        path.write_bytes(b"new\n" * 20_000)
        *found, last = items
    assert "replaced" in last.reason
    assert not any(item.events.rule.any() for item in found)


@pytest.mark.parametrize("seed", range(5))
def test_lines_are_those_of_python(tmp_path, seed):
    text = "".join(random.Random(seed).choices([*WORDS, "\r", "y" * 2000], k=500)).encode()
    (path := tmp_path / "log").write_bytes(text)
    found = []
    with sources.open_source(str(path)) as file:
        for records in sources.lines(file):
            spans = zip(records.offset, records.value_start, records.value_size, strict=True)
            found += [(n, records.data[at : at + size].tobytes()) for n, at, size in spans]
    lines = text.removesuffix(b"\n").split(b"\n")
    assert found == [(n, line.removesuffix(b"\r")) for n, line in enumerate(lines, 1)]

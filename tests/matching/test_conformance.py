"""Known answers, from every engine: whole, a byte at a time, and saved and restored at each cut."""

import json
from collections import defaultdict

import numpy as np
import pytest

from tests.matching.forcing import ENGINES, forced
from tests.support import shared

# A pattern, its chunks, and what each `feed` and then `close` returns.
CASES = {
    "a token over a cut": (r"id_\d{3}", [b"my id_1", b"23."], [[], [9], []]),
    "overlapping ends": ("(x|y)(z|zw)*", [b"xzw", b"zy"], [[1, 2, 3], [4, 5], []]),
    "an end at the last byte does not wait": ("halt", [b"we halt"], [[7], []]),
    "a cut is no word boundary": (r"\bdo\b", [b"do", b"ne do", b"!"], [[], [], [7], []]),
    "a cut is no line start": ("^go", [b"to ", b"go\n", b"go"], [[], [], [8], []]),
    "closing settles a line's end": ("ok$", [b"is ok"], [[], [5]]),
    "a cut inside CRLF": ("ok$", [b"ok\r", b"\nok\r\n"], [[2], [6], []]),
    "CRLF holds no empty line": ("^$", [b"x\r\n\r\ny"], [[3], []]),
    "a line starts at once after LF": ("\n^", [b"x\n"], [[2], []]),
    "but may not after CR": ("\r^", [b"x\r", b"\n\r", b"y"], [[], [], [4], []]),
    "the dot stops at CR": ("=.+", [b"a=b\r\n"], [[3], []]),
    "a match over lines": (r"Error\n\s+in ", [b"Error\n", b"  in f"], [[], [11], []]),
    "empty chunks": ("xy", [b"", b"x", b"", b"y"], [[], [], [], [2], []]),
    "an end at 0 waits for text": ("", [b"", b"x"], [[], [0, 1], []]),
    "or for the close": ("", [b""], [[], [0]]),
    "but not for a whole character": ("", [b"\xc3", b"\xa9"], [[0], [2], []]),
    "half a character is no word": (r"a\b", [b"a\xe2", b"\x82", b"\xac"], [[1], [], [], []]),
    "a character over a cut": ("na.ve", [b"na\xc3", b"\xafve"], [[], [6], []]),
    "the dot takes a character": ("^..$", ["ü\nüb\n".encode()], [[6], []]),
    "folding beyond ASCII": ("(?i)σφάλμα", ["ΣΦΆΛΜΑ".encode()], [[12], []]),
    "a Latin-1 byte": ("by .* denied", [b"by Ren\xe9 denied"], [[14], []]),
    "half a character, then LF": ("^x.$", [b"x\xc3\n"], [[2], []]),
    "half a character, then the close": ("x..", [b"x\xe2\x82"], [[], [3]]),
    "an end that two ways decide": (r"a|a\b", [b"a", b" "], [[1], [], []]),
    "NUL": ("x.y", [b"x\0y"], [[3], []]),
    "a POSIX class": (r"\[[[:digit:]]+\]", [b"[17] [d]"], [[4], []]),
    "a flag midway": ("id(?i)x", [b"IDx idX"], [[7], []]),
    "a lazy repeat": ("<.*?>", [b"<a>b>"], [[3, 5], []]),
    "an exponential gap": ("x[xy]{20}z", [b"xx" + b"y" * 10, b"y" * 9 + b"z"], [[], [22], []]),
    "lookaround": (r"(?<!\d)\d\d(?!\d)", [b"123 4", b"5", b" 67"], [[], [], [6], [9]]),
}


def fed(matcher, chunks, restore=False):
    stream, ends = matcher.stream(), []
    for chunk in chunks:
        ends.append(stream.feed(chunk)["end"].tolist())
        if restore:
            stream = matcher.stream(stream.save())
    return [*ends, stream.close()["end"].tolist()]


def byte_by_byte(matcher, text):
    starts, sizes = np.arange(len(text) + 1), np.append(np.ones(len(text), int), -1)
    parts = matcher.streams().feed_many(text, starts, sizes, 0 * starts)
    return [end for part in parts for end in part.end.tolist()]


def check(matcher, chunks, ends):
    text, every = b"".join(chunks), [end for some in ends for end in some]
    assert fed(matcher, chunks) == fed(matcher, chunks, restore=True) == ends
    assert matcher.scan(text)["end"].tolist() == byte_by_byte(matcher, text) == every


@pytest.mark.parametrize("name", CASES)
def test_each_chunk_reports_the_ends_that_it_decides(name):
    pattern, chunks, ends = CASES[name]
    for engine in ENGINES:
        check(forced([pattern], engine), chunks, ends)


@pytest.mark.parametrize("engine", ENGINES)
def test_reference_chunks(engine):
    for line in shared("cases/chunks.jsonl").read_text().splitlines():
        case = json.loads(line)
        chunks = [chunk.encode("latin-1") for chunk in case["chunks"]]
        check(forced([case["pattern"]], engine), chunks, case["ends"])


@pytest.mark.parametrize("engine", [name for name in ENGINES if "groups" not in name])
def test_hyperscans_cases(engine):
    cases = defaultdict(list)
    for line in shared("data/conformance/ends.jsonl").read_text().splitlines():
        case = json.loads(line)
        cases[case["pattern"]].append((case["text"].encode("latin-1"), case["ends"]))
    for pattern, texts in cases.items():
        matcher = forced([pattern], engine, utf8=False)
        for text, ends in texts:
            halves = fed(matcher, [text[: len(text) // 2], text[len(text) // 2 :]], restore=True)
            assert matcher.scan(text)["end"].tolist() == ends, (pattern, text)
            assert byte_by_byte(matcher, text) == sum(halves, []) == ends, (pattern, text)  # noqa: RUF017

"""Findings that people expect, alike through the processor and the command."""

import json

import pytest

from tests.processors.scan.partition import Partition, make_jobs, pick, write_settings
from tests.support import run_fyke


def matches(pattern, **more):
    return {"pattern": pattern, "report": "matches"} | more


def lines(pattern, **more):
    return {"pattern": pattern, "report": "lines"} | more


SECRETS = [lines(r"pw=\S+", secret=True), lines(r"key=\S+", secret=True)]
CASES = {
    "whole number": ([matches(r"\d+")], {}, "id=20¦19 ", ("start", "end"), [(3, 7)]),
    "capture": (
        [matches(r"from (?P<ip>\S+) port")],
        {},
        "from 10.0.0.2¦33 port",
        ("captures",),
        [({"ip": "10.0.0.233"},)],
    ),
    "lines": (
        [lines("err")],
        {},
        "err err\r\nerr\r\n",
        ("text", "line"),
        [("err err", 1), ("err", 2)],
    ),
    "line scope": ([{"pattern": r"user\s+root", "scope": "line"}], {}, "user\nroot", (), []),
    "lookahead": (["GET /(?!health)"], {}, "GET /hea¦lth\nGET /x\n", ("end",), [(17,)]),
    "backreference": ([matches(r"(\w+) \1")], {}, "go go", ("text",), [("go go",)]),
    "one error": ([{"pattern": "timeout", "errors": 1}], {}, "timeut", ("end",), [(6,)]),
    "secrets": (SECRETS, {}, "pw=AAA key=BBB", ("text",), [("****** *******",)] * 2),
    "colours": (["level=error"], {"strip_colors": True}, "level=\x1b[31merror", ("end",), [(16,)]),
    "field": (
        ['^a "b"$'],
        {"framing": "records", "field": "log"},
        r'{"log":"a \"b\"\n"}',
        ("end",),
        [(5,)],
    ),
    "leftmost": ([matches(".bb|b")], {}, "zabb", ("start", "end"), [(1, 4)]),
}
each_case = pytest.mark.parametrize(
    ("rules", "source", "text", "fields", "expected"), CASES.values(), ids=CASES
)


@each_case
def test_through_the_processor(tmp_path, rules, source, text, fields, expected):
    part = Partition(make_jobs(tmp_path, rules, **source)[0])
    for chunk in [*(chunk.encode() for chunk in text.split("¦")), None]:
        part.feed(chunk)
        part.restart()
    assert pick(part.read("out"), *fields) == expected


@each_case
def test_through_the_command(tmp_path, rules, source, text, fields, expected):
    config = write_settings(tmp_path, rules, **source)
    done = run_fyke("scan", "--config", config, "--json", stdin=text.replace("¦", "").encode())
    assert pick(map(json.loads, done.stdout.splitlines()), *fields) == expected
    assert done.returncode == (0 if expected else 1), done.stderr

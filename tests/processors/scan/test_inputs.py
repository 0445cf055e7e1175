"""Values as shippers send them: JSON fields, lines to be joined, and colour codes."""

import json

import pytest

from tests.processors.scan.partition import Partition, make_jobs, pick

WHOLE = {"pattern": "(?s).+", "report": "matches"}


@pytest.fixture
def start(tmp_path):
    return lambda *args, **options: Partition(make_jobs(tmp_path, *args, **options)[0])


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (json.dumps({"a": {"b": 'é "😀"\n\\'}}), 'é "😀"\n\\'),
        ('{"b": "no", "x": {"a": {"b": "no"}}, "a": {"c": ["}", {}], "b": "yes"}}', "yes"),
        ('{"a.b": "flat"}', "flat"),
        ('{"a": {"c": 1}, "a.b": "flat"}', "flat"),
        ('{"a": "text", "a.b": "flat"}', "flat"),
        ('\ufeff { "a" : { "b" : 503 } }\r\n', "503"),
        ('{"a": {"b": {"c": [1]}}}', '{"c": [1]}'),
    ],
)
def test_a_field_is_scanned_unescaped(start, value, text):
    found = start([WHOLE], framing="records", field="a.b").feed(value.encode())
    assert pick(found, "text", "end") == [(text, len(text.encode()))]


def test_a_value_with_no_such_field_is_rejected_without_its_text(start):
    part = start(["pw"], framing="records", field="log")
    values = [b"pw", b'{"log":"pw', b'{"msg":"pw"}', b'{"log":null}', b"", None, b'{"log":"pw"}']
    assert pick(part.feed(*values), "offset") == [(6,)]
    kinds = [(reject.offset, reject.kind) for reject in part.rejected]
    assert kinds == [(0, "json"), (1, "json"), (2, "field"), (3, "field"), (4, "json")]
    assert not any(reject.value or "pw" in reject.reason for reject in part.rejected)


@pytest.mark.parametrize("framing", ["chunks", "records"])
def test_a_terminator_joins_each_keys_lines(start, framing):
    part = start([r"Error\n  at \w+$"], framing=framing, terminator="\n", field="m")
    part.feed((b"a", b'{"m":"Error"}'), (b"b", b'{"m":"Error\\n"}'), (None, b'{"m":"Error"}'))
    part.restart()
    found = part.feed(*((key, b'{"m":"  at f"}') for key in (b"b", None, b"a", b"c")))
    assert pick(found, "stream", "end") == [("b", 12), ("a", 12)]


def test_offsets_survive_turning_colour_stripping_on_and_off(start, tmp_path):
    part = start(["abc"])
    part.feed(b"..a")
    part.restart(make_jobs(tmp_path, ["abc"], strip_colors=True)[0])
    assert pick(part.feed(b"\x1b[1mbc\x1b[ma"), "end") == [(9,)]
    part.restart(make_jobs(tmp_path, ["abc"])[0])
    assert pick(part.feed(b"bc a\x1b[mbc abc"), "end") == [(15,), (26,)]

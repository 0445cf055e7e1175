import json

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fyke.core.records import from_pairs
from fyke.kafka.decode import decode
from fyke.kafka.encode import encode
from fyke.shipping.show import Printer


def raw_lines(pairs, headers=None, every_field=False):
    (batch,) = encode(from_pairs(pairs), headers)
    (piece,) = decode(batch.seal(), 0)
    printer = Printer(every_field)
    return bytes(printer.lines(printer.shown(piece.records), 3))


def lines(*args, **options):
    return [json.loads(line) for line in raw_lines(*args, **options).split(b"\n")[:-1]]


scalars = (
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=40)
)
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner))
maps = st.dictionaries(st.text(max_size=5), values, max_size=4)


@settings(max_examples=80, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(maps, st.sampled_from(["msgpack", "json", "pretty"])), min_size=1, max_size=4
    )
)
def test_maps_come_out_as_they_went_in(records):
    spell = {
        "msgpack": msgpack.packb,
        "json": lambda value: json.dumps(value).encode(),
        "pretty": lambda value: json.dumps(value, indent=1, ensure_ascii=False).encode() + b"\n",
    }
    pairs = [(None, spell[form](value)) for value, form in records]
    assert lines(pairs) == [value for value, _ in records]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(st.sampled_from([b"", b"{", b'{"a":', b"\x81\xa1a"]), st.binary()), min_size=1
    )
)
def test_any_bytes_give_one_line_of_json(records):
    assert len(lines([(None, start + rest) for start, rest in records])) == len(records)


@pytest.mark.parametrize(
    "value", [b"", b"plain", b"5", b"{not json}", b'{"a":1} and more', b'{"a":[}]', b'{"a":NaN}']
)
def test_other_values_are_text(value):
    good = msgpack.packb({"x": 0.1})
    assert lines([(None, good), (None, value), (None, good)]) == [
        {"x": 0.1},
        value.decode(),
        {"x": 0.1},
    ]


def test_what_json_cannot_hold():
    value = msgpack.packb({"stream": b"caf\xe9", "q": [float("nan"), float("-inf"), 1.0]})
    assert raw_lines([(None, value)]) == '{"stream":"caf\ufffd","q":[null,null,1.0]}\n'.encode()


def test_a_map_nested_too_deep_is_text():
    (line,) = lines([(None, b"\x81\xa1a" * 100 + b"\x01")])
    assert isinstance(line, str)


def test_no_control_character_reaches_the_terminal():
    text = "\x1b[2J\x7f\x9b"
    forms = [msgpack.packb({"t": text}), json.dumps({"t": text}, ensure_ascii=False).encode()]
    pairs = [(text.encode(), value) for value in [*forms, text.encode()]]
    assert lines(pairs) == [{"t": text}, {"t": text}, text]
    for shown in raw_lines(pairs), raw_lines(pairs, [[(text, text.encode())]] * 3, True):
        assert shown.decode().replace("\n", "").isprintable()


def test_a_rejection_shows_its_headers():
    why = [("reason", b"no such model"), ("topic", b"in"), ("partition", b"0"), ("offset", b"12")]
    pairs = [(b"m", msgpack.packb({"state": 1})), (None, None), (b"k", b"traced")]
    head = {"reason": "no such model", "topic": "in", "partition": 0, "offset": 12}
    assert lines(pairs, [why, why, [("trace", b"1")]]) == [
        head | {"key": "m", "value": {"state": 1}},
        head | {"key": None, "value": None},
        "traced",
    ]


def test_deletions_show_only_with_every_field():
    assert lines([(b"m#1", None)]) == []
    (line,) = lines([(b"m#1", None)], every_field=True)
    assert line.pop("timestamp") > 0
    assert line == {"partition": 3, "offset": 0, "headers": {}, "key": "m#1", "value": None}

"""The routines that kernels share, each against a library that does the same."""

import json
import random

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fyke.core import json as fast_json
from fyke.core import memory, packing, text
from fyke.core.jit import kernel
from fyke.core.keys import MISSING, KeyTable
from fyke.core.records import as_array, from_pairs, to_pairs

seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)
int64s = st.integers(-(2**63), 2**63 - 1)
EDGES = [s * 2**b + d for s in (1, -1) for b in (5, 7, 8, 15, 16, 31, 32, 62) for d in (-1, 0, 1)]
values = st.recursive(
    st.none() | st.booleans() | int64s | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@kernel
def write_integer(out, value):
    varint = memory.write_varint(out, 0, memory.zigzag(value))
    again = memory.unzigzag(memory.read_varint(out, 0, varint)[0])
    packed = packing.write_int(out, varint, value)
    size = memory.varint_size(memory.zigzag(value))
    return again, size, varint, packed, text.write_decimal(out, packed, value)


@kernel
def read_packed(data):
    kind, number, _ = packing.read_item(data, 0, len(data))
    return kind, number, packing.as_float(kind, number), packing.skip_value(data, 0, len(data))


@kernel
def write_text(out, data):
    packed = packing.write_bytes(out, 0, data, 0, len(data), text.is_utf8(data, 0, len(data)))
    return packed, fast_json.write_string(out, packed, data, 0, len(data))


@kernel
def read_field(data, name, out):
    at = fast_json.find_field(data, 0, len(data), name)
    return fast_json.read_string(data, at, len(data), out, 0) if at >= 0 else (at, 0)


@kernel
def read_number(data):
    return fast_json.read_number(data, 0, len(data))


@pytest.mark.parametrize("value", [0, 9, 10, -(2**63), 2**63 - 1, *EDGES])
def test_integers_are_written_as_the_libraries_write_them(value):
    out = np.zeros(64, np.uint8)
    again, size, varint, packed, end = write_integer(out, value)
    assert (again, size) == (value, varint)
    assert out[varint:packed].tobytes() == msgpack.packb(value)
    assert out[packed:end].tobytes() == str(value).encode()
    assert read_packed(out[varint:packed])[:2] == (packing.INT, value)


@seeded
@given(values | st.binary() | st.builds(msgpack.ExtType, st.just(1), st.binary(max_size=20)))
def test_a_packed_value_is_skipped_whole_and_a_cut_one_is_refused(value):
    packed = msgpack.packb(value)
    assert read_packed(as_array(packed + b"\x01"))[3] == len(packed)
    assert {read_packed(as_array(packed[:cut]))[3] for cut in range(len(packed))} == {-1}


def test_packed_numbers_read_as_floats():
    assert read_packed(as_array(msgpack.packb(1.5, use_single_float=True)))[2] == 1.5
    assert read_packed(as_array(msgpack.packb(-0.1)))[2] == -0.1
    assert read_packed(as_array(msgpack.packb(2**63)))[::2] == (packing.HUGE, 2.0**63)


@seeded
@given(st.binary(max_size=300) | st.text(max_size=300).map(str.encode))
def test_text_survives_both_encodings(raw):
    out = np.zeros(7 * len(raw) + 16, np.uint8)
    packed, end = write_text(out, as_array(raw))
    decoded = raw.decode(errors="surrogateescape")
    replaced = "".join("\ufffd" if "\udc80" <= c <= "\udcff" else c for c in decoded)
    assert out[:packed].tobytes() == msgpack.packb(decoded if decoded == replaced else raw)
    written = out[packed:end].tobytes().decode()
    assert json.loads(written) == replaced
    assert not any(c < " " or "\x7f" <= c < "\xa0" for c in written)


@seeded
@given(st.dictionaries(st.text(), values), st.text(), st.text(), st.booleans())
def test_a_json_field_is_found_and_unescaped(others, name, wanted, escaped):
    others.pop(name, None)
    style = {"ensure_ascii": escaped, "indent": 1 if escaped else None}
    record = json.dumps(others | {name: wanted}, **style).encode()
    out, key = np.zeros(len(record), np.uint8), as_array(name.encode())
    after, size = read_field(as_array(record), key, out)
    assert out[:size].tobytes().decode() == wanted
    assert read_field(as_array(record[: after - 1]), key, out)[0] == fast_json.MALFORMED
    assert read_field(as_array(json.dumps(others).encode()), key, out)[0] == fast_json.ABSENT


@seeded
@given(st.floats(allow_nan=False, allow_infinity=False) | st.integers(-(2**63) + 1, 2**63 - 1))
def test_json_numbers(value):
    spelled = json.dumps(value).encode()
    real, whole, is_whole, end = read_number(as_array(spelled + b","))
    assert end == len(spelled)
    assert real == float(value)
    if isinstance(value, int) or abs(value) < 2**53:
        assert (whole if is_whole else None) == (value if value == int(value) else None)


@pytest.mark.parametrize("spelled", [b"", b"-", b"1.", b".5", b"1e", b"NaN"])
def test_what_is_no_json_number(spelled):
    assert read_number(as_array(spelled))[3] == fast_json.MALFORMED


def test_the_key_table_acts_as_a_dict():
    rng, table, model = random.Random(1), KeyTable(), {}
    pool = [rng.randbytes(rng.randrange(20)) for _ in range(3000)]
    for _ in range(60):
        batch = from_pairs([(key, None) for key in [*rng.choices(pool, k=300), None]])
        *ids, absent = table.add_spans(batch.data, batch.key_start, batch.key_size).tolist()
        assert absent == MISSING
        for (key, _), given_id in zip(to_pairs(batch), ids, strict=False):
            assert model.setdefault(key, given_id) == given_id
        gone = rng.sample(sorted(model), len(model) // 6)
        table.remove(np.array([model.pop(key) for key in gone], np.int64))
        assert {table.key(i): i for i in table.ids()} == model
        assert {table.find(key) for key in gone} == {MISSING}
    assert len(table) == len(model)
    assert table.id_limit < 1500

import json

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fyke.core.records import from_pairs, select, to_pairs
from fyke.learning import transitions as t
from fyke.learning.options import parse
from fyke.processors.learn import fields
from fyke.processors.learn.decode import Decoder
from fyke.processors.learn.transcode import MAX_DEPTH, from_json

NAMED = parse({"algorithm": "q-learning", "actions": ["up", "down", "1"]})
GOOD = {"state": 1, "action": 0, "reward": 0, "next_state": 2}
seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)


def decode(*values, options=NAMED, room=64, **packing):
    packed = [v if isinstance(v, bytes) else msgpack.packb(v, **packing) for v in values]
    # The quick pass keeps clear of a buffer's end, so a long key stands there.
    records = from_pairs([*((b"m", value) for value in packed), (bytes(room), None)])
    return Decoder(options).read(select(records, slice(-1)))


def label(batch, name, i=0):
    value, sizes = getattr(batch, name)[i], getattr(batch, f"{name}_size")
    size = sizes[i] if len(sizes) else t.INTEGER
    return value if size == t.INTEGER else batch.data[value : value + size].tobytes()


def transcoded(text):
    ((key, value),) = to_pairs(from_json(from_pairs([(b"key", text)])))
    assert key == b"key"
    return value


def test_every_field_is_read_in_any_order_and_others_are_stepped_over():
    value = {
        "next_mask": [True, False, True],
        "other": {"state": [1, {"action": b"x"}], "e": msgpack.ExtType(1, b"abc")},
        "truncated": 1,
        "terminated": False,
        "mask": ["down", 2],
        "probability": 0.25,
        "next_action": 2.0,
        "id": b"\x00\xff",
        "episode": "e",
        "next_state": "é",
        "reward": -1.5,
        "action": "down",
        "state": -3.0,
        "states": 1,
        "statE": 1,
    }
    batch, probability, problems = decode(value, use_single_float=True)
    assert problems.tolist() == [0] and probability.tolist() == [0.25]
    assert [label(batch, name) for name in ("state", "next_state", "id")] == [
        -3,
        "é".encode(),
        b"\x00\xff",
    ]
    assert (batch.action[0], batch.next_action[0], batch.reward[0]) == (1, 2, -1.5)
    assert batch.flags[0] == t.TRUNCATED | t.HAS_MASK | t.HAS_NEXT_MASK
    assert batch.mask.tolist() == [[False, True, True]]
    assert batch.next_mask.tolist() == [[True, False, True]]


def test_a_name_wins_over_the_digits_of_an_index():
    batch = decode(GOOD | {"action": "1"}, GOOD | {"action": "0"}, GOOD | {"action": 1}).batch
    assert batch.action.tolist() == [2, 0, 1]


def test_integers_above_int64_become_their_digits():
    numbers = [2**63, 10**19 - 1, 10**19, 2**64 - 1]
    batch = decode(*(GOOD | {"state": n, "next_state": "x"} for n in numbers)).batch
    assert [label(batch, "state", i) for i in range(4)] == [b"%d" % n for n in numbers]
    assert label(batch, "next_state") == b"x"


@pytest.mark.parametrize(
    ("actions", "mask", "allowed"),
    [
        (3, [0, 1, 0], [False, True, False]),
        (3, [0, 1, 2], [True, True, True]),
        (3, [1, 0], [True, True, False]),
        (2, [1, 1], [True, True]),
        (2, [1], [False, True]),
        (3, [True, False], None),
        (3, [3], None),
        (3, [-1], None),
        (4, [1, 0, 1], None),
        (3, 1, None),
    ],
)
def test_masks(actions, mask, allowed):
    options = parse({"algorithm": "q-learning", "actions": actions})
    batch, _, problems = decode(GOOD | {"mask": mask}, options=options)
    assert (None if problems[0] else batch.mask[0].tolist()) == allowed


def test_vectors_must_have_the_models_length():
    options = parse({"algorithm": "linear", "actions": 2, "features": 2})
    states = [[1, 0.5], [1], [1, "x"], 1]
    values = (GOOD | {"state": state, "next_state": [2, 3]} for state in states)
    batch, _, problems = decode(*values, options=options)
    assert (batch.vector[0].tolist(), batch.next_vector[0].tolist()) == ([1, 0.5], [2, 3])
    assert batch.model.tolist() == [0, -1, -1, -1]
    assert {fields.explain(p, dimensions=2)[1] for p in problems[1:]} == {
        "state must be a list of 2 numbers"
    }


@pytest.mark.parametrize("more", [{"id": 300, "terminated": True}, {"mask": [0], "x": [{}]}])
def test_damaged_values_pass_only_if_msgpack_reads_them_the_same(more):
    whole = msgpack.packb(GOOD | {"reward": 0.5, "state": "name"} | more)
    values = [whole[:n] for n in range(len(whole))]
    for place in range(len(whole)):
        values += [whole[:place] + bytes([byte]) + whole[place + 1 :] for byte in range(256)]
    batch, _, problems = decode(*values)
    assert problems[: len(whole)].all() and np.count_nonzero(problems == 0) > 500
    for i in np.flatnonzero(problems == 0):
        read = msgpack.unpackb(values[i], raw=True, strict_map_key=False)
        assert label(batch, "state", i) == read[b"state"]
        assert batch.flags[i] & t.TERMINATED == bool(read.get(b"terminated"))
        assert batch.reward[i] == read[b"reward"] or np.isnan(read[b"reward"])
        assert batch.action[i] == read[b"action"]


edges = [0, 1, 127, 128, 255, 256, 65_535, 65_536, 2**32 - 1, 2**32, 2**63 - 1, -1, -32, -33]
labels = st.sampled_from(edges) | st.text(max_size=3) | st.just("s" * 40)
usual = st.fixed_dictionaries(
    {
        "state": labels,
        "action": st.sampled_from([0, 2, 200, "up", "1"]),
        "reward": st.sampled_from(edges) | st.floats(allow_nan=False),
    },
    optional={
        **dict.fromkeys(["next_state", "id", "episode"], labels),
        **dict.fromkeys(["terminated", "truncated"], st.booleans()),
        "probability": st.sampled_from([1, 0.25]),
    },
)


@seeded
@given(usual.flatmap(lambda value: st.permutations(list(value.items()))), st.sampled_from([0, 64]))
def test_both_passes_read_the_usual_fields_in_any_order(items, room):
    value = dict(items)
    batch, probability, problems = decode(value, room=room)
    assert not problems[0]
    for name in ("state", "next_state", "id"):
        if name in value:
            given = value[name]
            assert label(batch, name) == (given.encode() if isinstance(given, str) else given)
        else:
            sizes = list(getattr(batch, f"{name}_size"))
            assert sizes == [t.ABSENT] or (name == "id" and not sizes)
    assert batch.action[0] == {"up": 0, "1": 2}.get(value["action"], value["action"])
    assert batch.reward[0] == float(value["reward"])
    assert batch.flags[0] == value.get("terminated", 0) + 2 * value.get("truncated", 0)
    np.testing.assert_equal(probability[0], value.get("probability", np.nan))


scalars = st.none() | st.booleans() | st.integers(-(2**63) + 1, 2**63 - 1) | st.text(max_size=40)
scalars |= st.floats(allow_nan=False, allow_infinity=False).filter(
    lambda x: not 2**53 < abs(x) < 1e19
)
documents = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=20) | st.dictionaries(st.text(), inner)
)


@seeded
@given(documents, st.booleans(), st.sampled_from([None, 1]))
def test_json_is_transcoded_to_the_same_value(document, ascii_only, indent):
    text = json.dumps(document, ensure_ascii=ascii_only, indent=indent)
    assert msgpack.unpackb(transcoded(text.encode())) == document


@seeded
@given(st.lists(st.sampled_from([*"{}[],: ", '"a"', "1.5", "true"]), max_size=9).map(" ".join))
def test_only_json_is_transcoded(text):
    try:
        expected = msgpack.packb(json.loads(text))
    except ValueError:
        expected = b""
    assert transcoded(text.encode()) == expected


def test_the_edges_of_json():
    wide = {str(i): [0.1] * 20 for i in range(20)}
    assert msgpack.unpackb(transcoded(json.dumps(wide).encode())) == wide
    assert transcoded(b'\xef\xbb\xbf{"id": 18446744073709551615}\r\n') == msgpack.packb(
        {"id": "18446744073709551615"}
    )
    assert transcoded(b"[" * MAX_DEPTH + b"]" * MAX_DEPTH)
    for text in (b"[" * 100_000 + b"]" * 100_000, b'{"a":1,}', b'{"a"}', b'"cut', b"tru", None):
        assert transcoded(text) == b""

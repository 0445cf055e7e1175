import json

import msgpack
import numpy as np
import pytest

from fyke import learning
from fyke.core.errors import StateError
from fyke.core.records import from_pairs
from fyke.learning.options import ALGORITHMS, parse
from fyke.processors.learn import stored
from fyke.processors.learn.homes import home
from tests.processors.learn.rig import RMAX, Q, Rig, random_transitions, transition


def assert_like_library(policy, options, transitions):
    learner = learning.create(parse(options))
    learner.add_model()
    for one in transitions:
        learner.update(**one)
    expected = learner.policy()
    assert policy["updates"] == len(transitions)
    assert policy["states"] == expected.states
    assert policy["counts"] == expected.entries.counts.tolist()
    assert policy["best"] == expected.entries.best.tolist()
    np.testing.assert_allclose(policy["q"], expected.entries.q, rtol=0, atol=2e-6)


@pytest.mark.parametrize(
    ("key", "hashed"),
    # From UtilsTest.testMurmur2 in Apache Kafka.
    [(b"21", -973932308), (b"foobar", -790332482), (b"abc", 479470107)],
)
def test_a_home_is_the_partition_of_the_java_client(key, hashed):
    assert [home(key, n) for n in (1, 7, 1000)] == [(hashed & 0x7FFFFFFF) % n for n in (1, 7, 1000)]


@pytest.mark.parametrize("spelling", ["msgpack", "json"])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_each_algorithm_learns_what_the_library_does_across_restarts(algorithm, spelling):
    options = {"algorithm": algorithm, "actions": 3, "reward_range": [-1, 1]}
    moves = random_transitions(600)
    for one in moves:
        one["next_action"] = one["next_state"] % 3
        for field in ("state", "next_state"):
            one[field] = [one[field] / 20, 0.5] if algorithm == "linear" else f"s{one[field]}"
    if algorithm == "linear":
        options |= {"low": [0, 0], "high": [1, 1]}
    rig = Rig({"m": options}, partitions=2, format=spelling)
    for first in range(0, 600, 200):
        rig.send("m", moves[first : first + 200], partition=first // 200 % 2)
        rig.restart()
        rig.compact()
    assert rig.rejected == []
    assert_like_library(rig.policy("m"), options, moves)


@pytest.mark.parametrize("algorithm", ["q-learning", "linear"])
def test_warming_up_needs_no_broker(algorithm):
    options = {"algorithm": algorithm, "actions": 2}
    if algorithm == "linear":
        options["features"] = 2
    rig = Rig({"m": options}, steps="steps", format="json")
    rig.job.warm_up()
    assert rig.processors[0].status()["model_count"] == 0


def test_models_of_several_tables_are_each_learned_once_at_their_home():
    tables = {"exact": RMAX, "e*": Q, "*": Q | {"gamma": 0.5}}
    names = ["exact", "e1", "e2", "other", "ünïcode"]
    rig, moves = Rig(tables, partitions=4), random_transitions(2000)
    keys = [names[i % 5] for i in range(2000)]
    for partition in range(4):
        part = slice(500 * partition, 500 * partition + 500)
        rig.send(keys[part], moves[part], partition)
    for i, (name, table) in enumerate(zip(names, ["exact", "e*", "e*", "*", "*"], strict=True)):
        assert_like_library(rig.policy(name), tables[table], moves[i::5])
        holders = [n for n, p in enumerate(rig.processors) if name in p.status()["models"]]
        assert holders == [home(name.encode(), 4)]
        assert rig.counts["updates", name] == 400
        assert rig.counts["reward", name] == pytest.approx(sum(m["reward"] for m in moves[i::5]))
    assert rig.counts["forwarded", ""] == 1500


def test_names_that_differ_in_one_byte_or_in_length_are_different_models():
    names = ["n" * size for size in range(1, 20)] + ["n" * size + "\0" for size in range(1, 20)]
    rig = Rig({"*": Q})
    for _ in range(2):
        rig.send(names * 3, random_transitions(3 * len(names)))
    assert [rig.policy(name)["updates"] for name in names] == [6] * len(names)


GOOD = transition(1, 0, 0.5, 2)
BAD = [
    ("m", b"\xc1", "malformed", "MessagePack"),
    ("m", None, "malformed", "MessagePack"),
    ("m", b'{"state": 1}', "malformed", "format"),
    ("m", msgpack.packb(GOOD) + b"\x00", "malformed", "MessagePack"),
    ("m", GOOD | {"reward": float("nan")}, "reward", "nan"),
    ("m", GOOD | {"reward": 2}, "reward", "range"),
    ("m", GOOD | {"reward": "1"}, "reward", "number"),
    ("m", GOOD | {"action": 3}, "action", "action"),
    ("m", GOOD | {"action": "up"}, "action", "unknown action"),
    ("m", GOOD | {"state": 1.5}, "state", "integer or a string"),
    ("m", GOOD | {"state": None}, "state", "state is missing"),
    ("m", GOOD | {"next_state": None}, "state", "state"),
    ("m", GOOD | {"terminated": "no"}, "malformed", "terminated"),
    ("m", GOOD | {"mask": [1, 2]}, "mask", "mask"),
    ("nobody", GOOD, "model", "unknown model 'nobody'"),
    (None, GOOD, "model", "missing"),
    ("m#0", GOOD, "model", "'#'"),
    (b"m\xff", GOOD, "model", "UTF-8"),
]


@pytest.mark.parametrize("partition", [0, 1])
def test_bad_records_are_rejected_with_their_origin_and_the_rest_are_learned(partition):
    rig = Rig({"m": RMAX}, partitions=2)
    keys = [key for case in BAD for key in ("m", case[0])]
    rig.send(keys, [value for case in BAD for value in (GOOD, case[1])], partition)
    rejected = sorted(rig.rejected, key=lambda reject: reject.offset)
    assert [(r.topic, r.partition, r.offset) for r in rejected] == [
        ("fyke.transitions", partition, 2 * i + 1) for i in range(len(BAD))
    ]
    for reject, (_, value, kind, words) in zip(rejected, BAD, strict=True):
        assert reject.value == (msgpack.packb(value) if isinstance(value, dict) else value)
        assert reject.kind == kind and words in reject.reason, reject
    assert rig.policy("m")["updates"] == len(BAD)


@pytest.mark.parametrize("spelling", ["msgpack", "json"])
@pytest.mark.parametrize("topic", ["fyke.transitions", "steps"])
def test_no_damaged_record_stops_a_partition_or_goes_unaccounted(topic, spelling):
    rng = np.random.default_rng(0)
    pack = msgpack.packb if spelling == "msgpack" else lambda value: json.dumps(value).encode()
    models = {
        "m": RMAX | {"id_window": 0},
        "v": {"algorithm": "linear", "actions": 3, "features": 2},
    }
    rig = Rig(models, partitions=2, steps="steps", format=spelling, max_waiting=200)
    for _ in range(10):
        names, values = [], []
        for name, number in zip(
            rng.choice(["m", "v"], 400), rng.integers(40, size=400), strict=True
        ):
            state = [0.5, 1] if name == "v" else f"s{number}"
            whole = transition(state, 1, 0.5, state, id=int(number), episode="e" * (number % 5))
            whole |= {"mask": [0, 1], "time": 1.5, "truncated": bool(number == 0)}
            value = bytearray(
                pack({key: item for key, item in whole.items() if rng.random() < 0.9})
            )
            for place in rng.integers(len(value), size=rng.integers(3)):
                value[place] = rng.integers(256)
            names.append(str(name))
            values.append(bytes(value))
        rig.send(names, values, int(rng.integers(2)), topic)
        rig.wait(30)
        rig.restart()
    rig.wait()
    rig.wait(4000)
    learned = rig.policy("m")["updates"] + rig.policy("v")["updates"]
    assert learned > 100 and len(rig.rejected) > 1000
    assert all(reject.reason.encode() for reject in rig.rejected)
    assert [processor.status()["waiting_steps"] for processor in rig.processors] == [0, 0]
    if topic != "steps":
        assert learned + len(rig.rejected) + rig.counts["duplicates", "v"] == 4000


def test_a_value_too_large_to_forward_is_rejected_and_large_ones_are_bundled_apart():
    rig = Rig({"m": Q}, partitions=2)
    sizes = [500_000, 950_000, 500_000]
    rig.send("m", [GOOD | {"note": "x" * size} for size in sizes], 1 - home(b"m", 2))
    assert [(r.offset, r.kind) for r in rig.rejected] == [(1, "limit")]
    assert rig.policy("m")["updates"] == 2


def test_a_foreign_record_on_the_forwarding_topic_stops_the_worker():
    rig = Rig({"m": Q})
    rig.forwarded[0].append((None, b"\x01\x00\x00\x00\x00\x00\x09\x00\x00\x00"))
    with pytest.raises(StateError, match=r"offset 0 of g\.forwarded"):
        rig.deliver()


def test_a_bundle_written_by_the_first_release_is_read():
    value = msgpack.packb(GOOD | {"action": 9})
    header = bytes.fromhex("01 00 05000000 01000000")
    entry = bytes.fromhex("2a00000000000000 ffffffffffffffff 01") + bytes([len(value), 0, 0, 0])
    rig = Rig({"m": Q})
    rig.forwarded[0].append((None, header + entry + b"m" + value))
    rig.deliver()
    assert [(r.key, r.value, r.partition, r.offset) for r in rig.rejected] == [(b"m", value, 5, 42)]


def test_a_glob_makes_no_more_than_its_limit_also_after_a_restart():
    rig = Rig({"a*": Q, "b*": Q}, max_models=2)
    rig.send(["a1", "a2", "a3", "b1", "a1"], [GOOD] * 5)
    rig.restart()
    rig.send(["a4", "a2"], [GOOD] * 2)
    assert [(r.key, r.kind) for r in rig.rejected] == [(b"a3", "limit"), (b"a4", "limit")]
    assert "max_models" in rig.rejected[0].reason
    assert [rig.policy(name)["updates"] for name in ("a1", "a2", "b1")] == [2, 2, 1]


def test_a_resent_id_counts_once_across_a_restart():
    rig = Rig({"m": Q})
    rig.send("m", [GOOD | {"id": name} for name in ("a", 7, 2**64 - 1, "a")])
    rig.restart()
    rig.send("m", [GOOD | {"id": name} for name in ("a", "7", 2**64 - 1, 2**64 - 2)])
    assert rig.policy("m")["updates"] == 4
    assert rig.counts["duplicates", "m"] == 4 and not rig.rejected


def test_settings_that_no_longer_fit_name_the_option_and_the_way_out():
    rig = Rig({"m": Q})
    rig.send("m", [GOOD])
    with pytest.raises(StateError, match=r"'m'.*actions is now 4.*fyke reset CONFIG --forget m"):
        rig.restart({"m": Q | {"actions": 4}})


def test_a_model_that_learned_nothing_binds_no_settings():
    rig = Rig({"m": Q})
    rig.send("m", [GOOD | {"action": 3}])
    rig.restart({"m": Q | {"actions": 4}})
    rig.send("m", [GOOD | {"action": 3}])
    assert rig.policy("m")["counts"] == [[0, 0, 0, 1]]


def test_a_model_left_out_of_the_settings_keeps_its_state():
    rig = Rig({"m": Q})
    rig.send("m", [GOOD])
    rig.restart({"other": Q})
    rig.send(["m", "other"], [GOOD] * 2)
    rig.restart({"m": Q})
    assert rig.policy("m")["updates"] == 1 and len(rig.rejected) == 1


def test_a_forgotten_model_starts_afresh_under_other_settings_and_its_versions_rise():
    rig = Rig({"m": RMAX, "mm": Q}, steps="steps")
    rig.send(["m", "mm"] * 50, random_transitions(100))
    rig.steps(["m", "mm"], [{"episode": 1, "state": 1, "action": 0}] * 2)
    version = rig.policy("m")["version"]
    assert stored.forget("nobody", dict(rig.state[0])) is None
    forgetting = stored.forget("m", dict(rig.state[0]))
    assert forgetting.policies == [(b"m", None)]
    rig.state[0] += forgetting.state
    rig.restart({"m": Q | {"actions": 5}, "mm": Q}, steps="steps")
    rig.wait()
    rig.restart()
    rig.send("m", [GOOD])
    rig.steps(["m", "mm"], [{"episode": 1, "terminated": True}] * 2)
    policy = rig.policy("m")
    assert (policy["updates"], policy["states"]) == (1, [1]) and policy["version"] > version
    assert rig.policy("mm")["updates"] == 51


def test_a_model_record_written_by_the_first_release_is_read():
    value = b"\x86\xa6format\x01\xa7version\x29\xa9partition\x00\xa5pages\x01"
    value += b"\xabfingerprint\xc0\xa9forgotten\xc2"
    rig = Rig({"m": Q})
    rig.state[0].append((b"Mm", value))
    rig.restart()
    rig.send("m", [GOOD])
    assert rig.policy("m")["version"] == 42
    assert (b"m#0", None, 0) in rig.published
    rig.state[0].append((b"Mm", value.replace(b"format\x01", b"format\x02")))
    with pytest.raises(StateError, match="format 1"):
        rig.restart()


def test_state_writes_follow_what_changed_and_an_idle_model_writes_nothing():
    rig = Rig({"m": Q})
    rig.send("m", random_transitions(20_000, states=5000))
    rig.wait()
    before = len(rig.state[0]), len(rig.published)
    rig.wait()
    assert (len(rig.state[0]), len(rig.published)) == before
    rig.send("m", [GOOD])
    rig.wait()
    assert sum(len(key + value) for key, value in rig.state[0][before[0] :]) < 1000


def test_the_status_shows_a_bounded_piece_of_each_policy():
    rig = Rig({"*": Q | {"actions": ["a", "b", "c"]}})
    rig.send("m", [transition(f"s{i}", "b", 1, "s0", terminated=True) for i in range(30)])
    rig.send([f"m{i}" for i in range(30)], [GOOD] * 30)
    assert rig.processors[0].status()["models"]["m0"]["unpublished_since"] == rig.now
    rig.wait()
    status = rig.processors[0].status()
    assert (status["model_count"], len(status["models"])) == (31, 20)
    shown = status["models"]["m"]
    assert (shown["updates"], shown["states"], shown["unpublished_since"]) == (30, 30, None)
    assert shown["policy"] == [
        {"state": f"s{i}", "best": "b", "value": 1.0, "visits": 1} for i in range(20)
    ]


def test_a_state_topic_of_another_job_is_refused():
    with pytest.raises(StateError, match="another job"):
        Rig({"m": Q}).processors[0].restore(from_pairs([(b"stream", b"x")]))

import struct

import numpy as np
import pytest

import fyke
from fyke.core.errors import StateError
from fyke.core.records import from_pairs, to_pairs
from fyke.learning import create, index, warm_up
from fyke.learning.options import parse
from tests.learning.test_learners import TABULAR, assert_same, log


def saved(learner):
    return [pair for records in learner.save() for pair in to_pairs(records)]


def restored(options, pairs, prefix=b"taxi#"):
    learner = create(options)
    learner.add_model(prefix)
    for start in range(0, len(pairs), 500):
        some = pairs[start : start + 500]
        learner.restore(np.zeros(len(some), np.int64), from_pairs(some))
    learner.restored()
    return learner


@pytest.mark.parametrize("forgetting", [0, 0.02])
@pytest.mark.parametrize(("kind", "options"), [*TABULAR, (fyke.Linear, {"low": [0], "high": [30]})])
def test_restoring_again_and_again_equals_an_unbroken_run(kind, options, forgetting):
    rng = np.random.default_rng(0)
    state, action, reward, following, ended = log(2400)
    spell = np.array([n if n % 2 else f"s{n}" for n in range(30)], object)
    if kind is fyke.Linear:
        spell = np.arange(30.0)[:, None]
    columns = {"state": spell[state], "action": action, "reward": reward, "terminated": ended}
    columns |= {"next_state": spell[following], "id": rng.integers(1000, size=2400)}
    columns["next_mask"] = (rng.random((2400, 3)) < 0.7) | np.eye(3, dtype=bool)[action]
    unbroken, topic = kind(3, forgetting=forgetting, id_window=300, **options), []
    unbroken.update(**columns)
    for turn, piece in enumerate(np.split(np.arange(2400), 12)):
        if turn % 2 == 0:
            learner = restored(unbroken.options, topic)
            assert not saved(learner)
        learner.update(**{name: column[piece] for name, column in columns.items()})
        topic += saved(learner)
    compacted = [pair for pair in reversed(dict(topic).items()) if pair[1] is not None]
    assert sum(len(value) for key, value in compacted if key[5:6] == b"i") <= 8 * 500
    for pairs in topic, compacted:
        learner = restored(unbroken.options, pairs)
        assert_same(unbroken.policy(), learner.policy(), 1e-6 if "reward_range" in options else 0)
        assert learner.summary()[:6] == unbroken.summary()[:6]
        assert len(learner.take_changed()[0]) == learner.summary().states


def test_writes_follow_what_changed_even_at_a_hub():
    learner = fyke.RMax(2, reward_range=(0, 1))
    learner.update(0, 0, 0, np.arange(60_000))
    learner.update(np.arange(60_000), 1, 0, 0)
    pieces = list(learner.save())
    assert max(len(records.data) for records in pieces) < 4 << 20
    assert max(records.value_size.max() for records in pieces) < 200
    learner.update(0, 0, 1, 7)
    assert [key for key, _ in saved(learner)] == [b"m", b"r\x00", b"e\x00\x00\x00\x07"]


def test_an_earlier_life_of_another_shape_is_passed_over():
    old, new = fyke.RMax(5, reward_range=(0, 1)), fyke.QLearning(3)
    old.update(*log(), id=np.arange(3000))
    new.update(*log(40, seed=1))
    before = saved(old)
    topic = before * 3 + [(key, None) for key, _ in before] + saved(new)
    assert_same(new.policy(), restored(new.options, topic, b"").policy())


def doubles(*numbers):
    return struct.pack(f"<{len(numbers)}d", *numbers)


FORMAT_1 = [
    (b"taxi#i" + bytes(8), bytes.fromhex("0900000000000000311cbc77ce736fc2")),
    (b"taxi#m", doubles(2, 1.5, 2, 1, 0, 0, 0, 2, 2, 0, 2, 0, 0, 0)),
    (b"taxi#r\xa1a", b"\x00\x00\x00\x00\x00\x00" + doubles(0, 0, 0, 0, 0, 1, 1, 0.5, 0, 1)),
    (b"taxi#r\xcd\x01\x00", b"\x01\x00\x00\x00\x00\x01" + doubles(1, 1, 1, 0, 1, 0, 0, 0, 0, 0)),
    (b"taxi#e\x01\x00\xa1a\xcd\x01\x00", doubles(1)),
]
OPTIONS = parse({"algorithm": "rmax", "actions": 2, "gamma": 0.5, "reward_range": [0, 1]})


def test_format_1_is_written_and_read():
    learner = restored(OPTIONS, [])
    transitions = ["a", 256], [1, 0], [0.5, 1], [256, None], [False, True]
    learner.update(*transitions, mask=[None, [0]], id=[9, "some agent's id"])
    assert saved(learner) == FORMAT_1
    learner = restored(OPTIONS, FORMAT_1)
    learner.update(*transitions, id=["9", "some agent's id"])
    assert (learner.policy().value("a"), learner.policy().best("a"), learner.summary().repeats) == (
        1,
        1,
        2,
    )


@pytest.mark.parametrize(
    ("options", "cells", "q"),
    [
        ({"algorithm": "q-learning"}, (4, 2.5), 2.5),
        ({"algorithm": "ucb"}, (4, 2.5, 4, 1, 2, 3), 2.5),
    ],
)
def test_format_1_of_the_other_tables(options, cells, q):
    figures = doubles(4, 10, 0, 0, 0, 0, 0, 1, 1, 0, 0, 0, 0, 0)
    pairs = [(b"m", figures), (b"r\x07", bytes(5) + doubles(*cells))]
    policy = restored(parse({"actions": 1, **options}), pairs, b"").policy()
    assert (policy.value(7), policy.counts(7)[0]) == (q, 4)


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        ((b"taxi#r\xa1a", None), "states are missing"),
        ((b"taxi#r\xa1a", b"short"), "wrong size"),
        ((b"taxi#r\xa5a", FORMAT_1[2][1]), "no state"),
        ((b"taxi#r\xa1\xff", FORMAT_1[2][1]), "UTF-8"),
        ((b"taxi#r\xa1a", FORMAT_1[3][1]), "one place"),
        ((b"taxi#e\x02\x00\x01\x01", doubles(1)), "action is unknown"),
        ((b"taxi#e\x00\x00\x01\x01", doubles(1)), "more successors"),
        ((b"taxi#i\x01" + bytes(7), bytes(8)), "ids overlap"),
        ((b"taxi#z", b""), "unknown kind"),
        ((b"taxi#", b""), "cut short"),
    ],
)
def test_damage_is_refused(pair, message):
    with pytest.raises(StateError, match=message):
        restored(OPTIONS, [*FORMAT_1, pair])


@pytest.mark.parametrize(
    ("before", "change", "named"),
    [
        ({"algorithm": "q-learning"}, {"algorithm": "sarsa"}, "algorithm"),
        ({"algorithm": "q-learning"}, {"actions": ["a", "b"]}, "actions"),
        ({"algorithm": "q-learning"}, {"gamma": 0.5}, "gamma"),
        ({"algorithm": "q-learning"}, {"alpha": 0.5, "epsilon": 0.3, "id_window": 5}, None),
        ({"algorithm": "rmax", "reward_range": [0, 2]}, {"reward_range": [0, 1]}, "reward_range"),
        (
            {"algorithm": "rmax", "reward_range": [0, 2]},
            {"reward_range": [-1, 3], "gamma": 0.5, "m": 2},
            None,
        ),
        ({"algorithm": "linear", "low": [0], "high": [1]}, {"tiles": 3}, "tiles"),
    ],
)
def test_a_change_that_does_not_fit_is_named(before, change, named):
    stored = parse({"actions": 2} | before).fingerprint()
    misfit = parse({"actions": 2} | before | change).misfit(stored)
    assert (misfit and misfit.split()[0]) == named


@pytest.mark.parametrize(("kind", "options"), [*TABULAR, (fyke.Linear, {"features": 2})])
def test_warming_up_works_for_every_algorithm(kind, options):
    warm_up(kind(2, **options).options)
    assert len(index._look_up.overloads) == len(index._add_missed.overloads) == 1

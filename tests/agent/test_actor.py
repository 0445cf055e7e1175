"""The agent's side of the policy records, against the publisher and with no broker."""

import json

import msgpack
import numpy as np
import pytest

from fyke.agent.actor import Actor
from fyke.agent.outbox import Outbox
from fyke.agent.records import Follower, PolicyError, Shelf, policy_from
from fyke.core.records import from_pairs, to_pairs
from fyke.learning.options import ALGORITHMS
from tests.processors.learn.rig import Q, Rig, random_transitions, transition


class Listener:
    def __init__(self, rig, actions=3, explore=True):
        self.rig, self.shelf, self.read = rig, Shelf(b"m"), 0
        self.follower, self.actor = (
            Follower(self.shelf, b"m"),
            Actor(actions, explore, 0, "msgpack"),
        )

    def catch_up(self, end=None):
        self.rig.wait()
        pairs = [(key, value) for key, value, _ in self.rig.published[self.read : end]]
        self.read += len(pairs)
        for key, value in self.shelf.own(from_pairs(pairs)):
            self.shelf.put(key, value)
        if change := self.follower.change():
            self.actor.adopt(change, is_pin=False)
        return change


def observe(actor, choice, reward, following, terminated=False, next_mask=None):
    return actor.observe(choice, reward, following, terminated, False, next_mask, None)


def ends(states, action=1, reward=1.0):
    return [transition(state, action, reward, None, terminated=True) for state in states]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_loop_of_acting_and_learning_finds_each_states_best_action(algorithm):
    options = {"algorithm": algorithm, "actions": ["a", "b", "c"], "reward_range": [0, 1]}
    options |= {"features": 3, "epsilon": 0.5} if algorithm == "linear" else {"gamma": 0}
    states = np.eye(3, dtype=np.float32) if algorithm == "linear" else [np.int64(0), "1", "two"]
    rig = Rig({"m": options})
    listener = Listener(rig, ["a", "b", "c"])
    for version in range(6):
        values = []
        for i in range(150):
            choice = listener.actor.act(states[i % 3], None)
            assert choice.version == version and 0 < choice.probability <= 1
            values.append(
                observe(listener.actor, choice, choice.action == "abc"[i % 3], None, True)
            )
        rig.send("m", values)
        listener.catch_up()
    assert not rig.rejected and listener.actor.latest.updates == 900
    careful = Listener(rig, explore=False)
    careful.catch_up()
    choices = [careful.actor.act(state, None) for state in states]
    assert [(choice.action, choice.probability) for choice in choices] == [(0, 1), (1, 1), (2, 1)]


def test_probabilities_are_those_of_the_draws_and_masks_hold():
    rig = Rig({"m": Q | {"epsilon": 0.4}})
    rig.send("m", ends([5]))
    listener = Listener(rig)
    listener.catch_up()
    choices = [listener.actor.act(5, [1, 2]) for _ in range(4000)]
    assert {(choice.action, round(choice.probability, 9)) for choice in choices} == {
        (1, 0.8),
        (2, 0.2),
    }
    assert np.mean([choice.action == 2 for choice in choices]) == pytest.approx(0.2, abs=0.03)
    assert len({choice.id for choice in choices}) == 4000
    assert listener.actor.known(5) and not listener.actor.known("unseen")


def test_the_local_copy_moves_on_between_versions():
    rig = Rig({"m": {"algorithm": "rmax", "actions": 3, "reward_range": [0, 1], "m": 2}})
    rig.send("m", ends([0], action=0, reward=0))
    listener, tried = Listener(rig), []
    listener.catch_up()
    for _ in range(5):
        choice = listener.actor.act(0, None)
        observe(listener.actor, choice, 0, None, terminated=True)
        tried.append(choice.action)
    assert sorted(tried) == [0, 1, 1, 2, 2]


@pytest.mark.parametrize("spelling", ["msgpack", "json"])
def test_a_transition_goes_out_as_the_contract_spells_it(spelling):
    actor = Actor(["up", "down"], True, 0, spelling)
    choice = actor.act(np.int64(3), np.array([0, 1], np.int8))
    value = observe(actor, choice, np.float32(0.5), "x", np.True_, ["up"])
    assert (json.loads if spelling == "json" else msgpack.unpackb)(value) == {
        **transition(3, "down", 0.5, "x", terminated=True, probability=1, id=choice.id),
        **{"mask": [False, True], "next_mask": [True, False]},
    }


def test_bad_observations_raise_and_a_vector_is_copied():
    actor, vector = Actor(2, True, 0, "msgpack"), np.zeros(2)
    choice = actor.act(vector, None)
    vector[:] = 1
    assert msgpack.unpackb(observe(actor, choice, 0, vector))["state"] == [0, 0]
    for reward, following in [(float("nan"), 1), (0, 1.5), (0, [np.inf]), (0, "s" * 5000)]:
        with pytest.raises(ValueError):
            observe(actor, actor.act(0, None), reward, following)


@pytest.mark.parametrize("spelling", ["msgpack", "json"])
def test_a_paged_version_counts_once_it_is_whole_and_only_changed_pages_are_opened(spelling):
    rig = Rig({"m*": Q}, output_format=spelling)
    rig.send("m", ends(range(40_000)))
    rig.send("m2", ends([0], action=2))
    listener = Listener(rig, explore=False)
    assert listener.catch_up(end=5) is None and listener.actor.act(0, None).version == 0
    assert listener.catch_up().is_whole and not listener.shelf
    for states in ([123], range(0, 25_000, 50), range(39_990, 41_000)):
        rig.send("m", ends(states, action=2, reward=9))
        change = listener.catch_up()
        assert not change.is_whole and (len(change.pages) == 1) == (states == [123])
        published, held = rig.policy("m"), listener.actor.latest
        assert (held.number, held.policy.states) == (published["version"], published["states"])
        assert held.policy.entries.q.tolist() == published["q"]
        assert listener.actor.act(states[0], None).action == 2


def test_a_head_whose_page_was_compacted_away_is_passed_over():
    rig = Rig({"m": Q})
    rig.send("m", ends(range(40_000)))
    rig.wait()
    rig.send("m", ends([0]))
    rig.wait()
    del rig.published[0]
    listener = Listener(rig)
    assert listener.catch_up(end=-1) is None
    assert listener.catch_up().head.updates == 40_001


@pytest.mark.parametrize("actions", [4, ["a", "b", "c"]])
def test_a_policy_with_other_actions_is_refused(actions):
    rig = Rig({"m": Q})
    rig.send("m", ends([0]))
    with pytest.raises(PolicyError, match="the model's actions are 3"):
        Listener(rig, actions).catch_up()


def test_printed_records_give_the_policy_back_and_bad_ones_say_why():
    rig = Rig({"m": Q})
    rig.send("m", random_transitions(100))
    head = rig.policy("m")
    assert policy_from([head]).entries.q.tolist() == head["q"]
    for records, words in [
        ([], "one head"),
        ([head | {"format": 2}], "format 2"),
        ([head | {"q": head["q"][1:]}], "do not fit"),
        ([head | {"best": [3] * len(head["best"])}], "unknown action"),
        ([head | {"pages": [1]}], "pages"),
        ([head | {"counts": None}], "malformed"),
    ]:
        with pytest.raises(PolicyError, match=words):
            policy_from(records)


def test_a_policy_record_of_the_first_release_is_read():
    shelf = Shelf(b"m")
    shelf[b"m"] = (
        b'{"model":"m","version":3,"updates":1,"format":1,"algorithm":"q-learning","actions":2,'
        b'"options":{"algorithm":"q-learning","actions":2},"pages":[],'
        b'"states":["s"],"best":[1],"values":[0.5],"q":[[0.0,0.5]],"counts":[[0,1]]}'
    )
    policy = Follower(shelf, b"m").change().apply()
    assert (policy.best("s"), policy.value("s"), policy.updates) == (1, 0.5, 1)


def test_the_outbox_keeps_order_repeats_until_confirmed_and_drops_the_oldest_when_full(caplog):
    outbox, sent = Outbox(b"m", 4000, lambda: None), []
    for number in range(1000):
        outbox.add(b"%010d" % number)
    while (records := outbox.oldest()) is not None:
        assert list(to_pairs(outbox.oldest())) == list(to_pairs(records))
        sent += [(key, int(value)) for key, value in to_pairs(records)]
        outbox.confirm()
    assert sent == [(b"m", number) for number in range(600, 1000)]
    assert (outbox.waiting, outbox.dropped) == (0, 600) and caplog.text.count("dropped") == 1

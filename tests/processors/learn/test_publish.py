import msgpack
import pytest

from fyke import learning
from fyke.learning.options import parse
from fyke.processors.learn.publish import policy_records
from tests.processors.learn.rig import RMAX, Q, Rig, random_transitions, transition


def ends(states, reward=1.0):
    return [transition(state, 1, reward, state, terminated=True) for state in states]


def test_a_small_policy_is_one_record_with_the_fields_of_the_contract():
    rig = Rig({"m": Q | {"actions": ["left", "right"]}})
    rig.send("m", [transition("a", "right", 2, 7.0), transition("7", 0, -1, "a", terminated=True)])
    head = rig.policy("m")
    assert parse(head.pop("options")) == rig.settings.model["m"]
    assert head.pop("summary")["settled"] is True
    assert head == {
        "format": 1,
        "model": "m",
        "algorithm": "q-learning",
        "version": 1,
        "updates": 2,
        "actions": ["left", "right"],
        "pages": [],
        "states": ["a", 7],
        "best": [1, 0],
        "values": [2.0, -1.0],
        "q": [[0.0, 2.0], [-1.0, 0.0]],
        "counts": [[0, 1], [1, 0]],
    }


def test_a_change_is_published_when_the_input_goes_quiet_but_not_more_often_than_asked():
    rig = Rig({"m": Q}, publish_interval="5s")
    rig.send("m", ends([1]))
    rig.send("m", ends([2]))
    rig.take(0, rig.processors[0].tick(rig.now + 4999, True))
    assert rig.records()["m"]["updates"] == 1
    rig.take(0, rig.processors[0].tick(rig.now + 5000, True))
    assert rig.records()["m"]["updates"] == 2


@pytest.mark.parametrize("spelling", ["msgpack", "json"])
def test_a_growing_policy_is_paged_and_a_small_change_rewrites_one_page(spelling):
    rig = Rig({"m": Q}, partitions=3, output_format=spelling)
    for first in range(0, 60_000, 15_000):
        rig.send("m", ends(range(first, first + 15_000)))
        policy = rig.policy("m")
        assert policy["states"] == list(range(first + 15_000))
        assert bool(policy["pages"]) == (first > 0)
    assert len({partition for _, _, partition in rig.published}) == 1
    rig.published, earlier = [], rig.published
    rig.send("m", ends([30_000], reward=-5))
    rig.wait()
    assert len(rig.published) == 2 and rig.published[-1][0] == b"m"
    assert sum(len(value) for _, value, _ in rig.published) < 50_000
    rig.published[:0] = earlier
    changed = rig.policy("m")
    assert changed["counts"][29_999:30_002] == [[0, 1, 0], [0, 2, 0], [0, 1, 0]]
    assert changed["pages"].count(changed["version"]) == 1


def test_a_new_owner_publishes_the_same_policy_under_a_higher_version_and_drops_spare_pages():
    rig = Rig({"m": Q}, output_format="json")
    rig.send("m", ends(range(30_000)))
    before = rig.policy("m")
    rig.restart({"m": Q})
    after = rig.policy("m")
    assert after["version"] > before["version"] and len(after["pages"]) < len(before["pages"])
    assert len(rig.records()) == 1 + len(after["pages"])
    for field in ("updates", "states", "best", "q", "counts"):
        assert after[field] == before[field]


@pytest.mark.parametrize("spelling", ["msgpack", "json"])
def test_long_names_and_many_actions_still_fit_in_records(spelling):
    rig = Rig({"long": Q, "wide": Q | {"actions": 4096}}, output_format=spelling)
    names = ["\x01" * 4000 + str(i) for i in range(400)]
    rig.send("long", ends(names))
    rig.send("wide", ends(range(60), reward=-1 / 3))
    assert rig.policy("long")["states"] == names
    assert rig.policy("wide")["best"] == [1] * 60


def test_an_unsettled_plan_is_published_only_while_more_transitions_come(monkeypatch):
    rig = Rig({"m": RMAX})
    rig.send("m", random_transitions(10))
    planner = type(learning.create(parse(RMAX)))
    with monkeypatch.context() as patch:
        patch.setattr(planner, "plan", lambda *_: False)
        for _ in range(3):
            rig.now += 2500
            rig.send("m", random_transitions(10))
            rig.take(0, rig.processors[0].tick(rig.now + 1000, True))
    rig.wait()
    heads = [msgpack.unpackb(value) for _, value, _ in rig.published]
    seen = [(head["updates"], head["summary"]["settled"]) for head in heads]
    assert seen[-3:] == [(20, False), (30, False), (40, True)]


def test_a_diverged_model_keeps_its_last_good_policy():
    options = {"algorithm": "linear", "actions": 1, "features": 1, "gamma": 0.99, "alpha": 1}
    rig = Rig({"m": options})
    rig.send("m", [transition([1], 0, 1, [2])])
    good = rig.policy("m")
    rig.send("m", [transition([1], 0, 1, [2])] * 2000)
    rig.take(0, rig.processors[0].tick(rig.now + 5000, True))
    assert rig.records()["m"] == good
    assert {reject.kind for reject in rig.rejected} == {"diverged"}
    assert rig.processors[0].status()["models"]["m"]["diverged"]


def test_a_learner_of_the_library_gives_the_same_records():
    learner, moves = learning.create(parse(Q)), random_transitions(50)
    learner.add_model()
    for one in moves:
        learner.update(**one)
    rig = Rig({"m": Q})
    rig.send("m", moves)
    assert list(policy_records(learner, ["m"])) == [rig.policy("m")]

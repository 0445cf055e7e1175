import json
import random

import msgpack
import numpy as np
import pytest

from fyke.core.errors import StateError
from fyke.core.records import from_pairs, to_pairs
from fyke.processors.base import Reject
from fyke.processors.learn.steps import Assembler
from tests.processors.learn.rig import RMAX, Q, Rig, transition

HOUR = 3_600_000


class Run:
    """An assembler, with what came out of it and the state that it saved."""

    def __init__(self, window=10, **options):
        self._make = lambda: Assembler(window, **{"default_reward": -9} | options)
        self.assembler, self.stored, self._offset = self._make(), {}, 0
        self.transitions, self.rejected = [], []

    def take(self, pieces):
        for piece in pieces:
            if isinstance(piece, Reject):
                self.rejected.append(piece)
            else:
                self.transitions += [msgpack.unpackb(v) for _, v in to_pairs(piece.records)]
        return self

    def feed(self, *steps, now=0, partition=0, **more):
        values = (s if isinstance(s, bytes) else msgpack.packb({"episode": 1} | s) for s in steps)
        records = from_pairs([(b"m", value) for value in values])
        records.offset[:] += self._offset
        self._offset += len(steps)
        return self.take(self.assembler.feed(records, np.full(len(steps), partition), now, **more))

    def tick(self, now, caught_up=True):
        return self.take(self.assembler.tick(now, caught_up, HOUR))

    def finish(self):
        return self.take(self.assembler.finish())

    def restart(self):
        for records in self.assembler.save(b"S"):
            self.stored |= {key[1:]: value for key, value in to_pairs(records)}
        self.stored = {key: value for key, value in self.stored.items() if value is not None}
        self.assembler = self._make()
        self.assembler.load(self.stored)

    def rewards(self):
        return [one["reward"] for one in self.transitions]


def test_states_actions_and_rewards_become_transitions():
    run = Run().feed(
        {"state": "full", "mask": [0, 1]},
        {"action": "restart", "probability": 0.5},
        {"reward": 1},
        {"state": "passing"},
        {"state": "slow", "reward": 2},
        {"action": 0},
        {"action": 1},
        {"state": "up", "reward": 4, "terminated": True},
    )
    assert run.transitions == [
        transition("full", "restart", 3, "slow", mask=[0, 1], probability=0.5, next_action=0),
        transition("slow", 0, -9, "slow", next_action=1),
        transition("slow", 1, 4, "up", terminated=True),
    ]
    assert len(run.assembler) == 0 and not run.rejected
    assert run.assembler.counts["default_rewards", ""] == 1


def test_rewards_find_their_decisions_by_id_late_or_early():
    run = Run().feed(
        {"id": "c", "reward": 30},
        {"id": "c", "reward": 3},
        {"state": 0, "action": 0, "id": 1},
        {"state": 1, "action": 0, "id": 2**64 - 1},
        {"state": 2, "action": 0, "id": "c", "episode": "1"},
        {"id": "18446744073709551615", "reward": 2},
        {"id": 1.0, "reward": 1},
        {"truncated": True},
    )
    assert run.rewards() == [1, 2, 33] and not run.rejected and len(run.assembler) == 0


def test_a_window_closes_by_the_episodes_own_time_and_the_default_is_given_once():
    run = Run().feed(
        {"state": 0, "action": 0, "id": "a", "time": 100},
        {"state": 1, "action": 0, "id": "b", "time": 105},
        {"state": 0, "episode": "wild", "time": 1e18},
        {"state": 2, "time": 110},
    )
    assert run.transitions == []
    run.feed({"state": 2, "action": 0, "time": 110.5})
    assert run.rewards() == [-9]
    run.feed({"id": "a", "reward": 1, "time": 109}, {"id": "b", "reward": 2, "time": 115.1})
    run.feed({"id": "b", "reward": 3, "time": 115}).finish()
    assert run.rewards() == [-9, 3, -9]
    assert sorted((r.offset, r.kind) for r in run.rejected) == [(5, "late"), (6, "late")]


@pytest.mark.parametrize(("timestamps", "reward"), [([-1] * 3, 1), ([0, 0, 10_001], -9)])
def test_without_a_time_the_timestamp_counts_and_then_the_line_number(timestamps, reward):
    steps = [{"state": 0}, {"action": 0}, {"reward": 1}]
    records = from_pairs([(b"m", msgpack.packb({"episode": 1} | step)) for step in steps])
    records.timestamp[:] = timestamps
    run = Run()
    assert run.take(run.assembler.feed(records)).finish().rewards() == [reward]
    records.timestamp[:], records.offset[2] = -1, 12
    assert run.take(run.assembler.feed(records)).finish().rewards() == [reward, -9]


def test_quiet_closes_a_window_but_not_while_input_is_behind_or_just_after_a_restore():
    run = Run().feed({"state": 0, "action": 0}, {"state": 1}, now=1000)
    assert run.tick(10_999).tick(20_000, caught_up=False).transitions == []
    run.restart()
    assert run.tick(30_000).tick(39_999).transitions == []
    assert run.tick(40_000).transitions == [transition(0, 0, -9, 1)]
    assert [r.kind for r in run.feed({"reward": 1}, now=40_000).rejected] == ["late"]


def test_a_decision_waits_for_its_next_state_until_its_episode_is_idle():
    run = Run().feed(
        {"state": 0, "action": 0, "reward": 1}, {"episode": 2, "state": 5, "action": 0}
    )
    assert run.tick(20_000).transitions == []
    run.feed({"state": 1}, now=20_000).tick(30_000)
    assert run.transitions == [transition(0, 0, 1, 1)]
    run.tick(20_000 + HOUR)
    assert run.transitions[1:] == [transition(5, 0, -9, 5, truncated=True)]
    assert len(run.assembler) == 0


def test_a_bandits_decision_waits_for_no_next_state():
    run = Run().feed({"state": 0, "action": 0, "reward": 1}, one_step=True)
    assert run.tick(10_000).rewards() == [1]


def test_a_reward_from_another_partition_counts_though_the_episode_ran_ahead():
    run = Run(spread=True).feed({"state": 0, "action": 0, "id": 1, "time": 0, "terminated": True})
    run.feed({"id": 1, "reward": 5, "time": 3}, partition=1, now=500)
    assert run.tick(5000).transitions == []
    assert run.tick(10_000).rewards() == [5]


def test_an_episodes_name_and_ids_can_be_used_again_once_it_has_ended():
    blocker = {"episode": 2, "state": 0, "action": 0}
    one = {"state": 0, "action": 0, "id": 1}, {"id": 1, "reward": 1, "terminated": True}
    run = Run().feed(blocker, blocker, *one, *one, one[0], one[0]).finish()
    assert run.rewards() == [-9, 1, 1, -9, -9]
    assert [(r.offset, r.kind) for r in run.rejected] == [(7, "repeat")]


def test_a_gap_drops_the_decision_whose_outcome_may_be_missing():
    run = Run().feed({"state": 0, "action": 0}, {"state": 1, "action": 0})
    run.feed({"episode": 2, "state": 7, "action": 0}, partition=1)
    run.assembler.gap(0)
    run.feed({"state": 2}).finish()
    assert [(one["state"], one["next_state"]) for one in run.transitions] == [(0, 1), (7, 7)]


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (b"\x91\x01", "MessagePack"),
        ({"episode": None, "state": 1}, "episode is missing"),
        ({"episode": [1], "state": 1}, "episode must be"),
        ({"episode": "e" * 1001, "state": 1}, "1000 bytes"),
        ({"state": "s" * 16_000}, "16,000 bytes"),
        ({"state": 1, "time": "noon"}, "seconds"),
        ({"state": 1, "action": 0, "reward": float("nan")}, "finite"),
        ({"state": 1, "terminated": "yes"}, "true or false"),
        ({"action": 0}, "before any state"),
        ({"reward": 1}, "no decision"),
    ],
)
def test_a_bad_step_is_rejected_and_leaves_nothing_behind(step, words):
    run = Run().feed(step)
    assert len(run.rejected) == 1 and words in run.rejected[0].reason
    assert len(run.assembler) == 0


def test_abandoned_episodes_make_way_at_the_limit_and_none_is_lost():
    run = Run(window=200, max_waiting=1000)
    for first in range(0, 10_000, 100):
        run.feed(*({"episode": i, "state": i, "action": 0} for i in range(first, first + 100)))
        run.feed(*({"episode": i, "reward": 1} for i in range(first, first + 100)))
        assert len(run.assembler) <= 1000
    assert [one["state"] for one in run.finish().transitions] == list(range(10_000))
    assert set(run.rewards()) == {1} and not run.rejected


def test_long_states_meet_the_limit_sooner():
    run = Run(window=1000, max_waiting=1000)
    for number in range(500):
        run.feed({"episode": number, "state": f"{number:10000}", "action": 0})
        assert len(run.assembler) < 300
    assert [int(one["state"]) for one in run.finish().transitions] == list(range(500))


def simulate(rng, delay):
    """Return interleaved episodes' steps, with rewards moved by `delay`, and their transitions."""
    steps, expected, last, rewards = [], [], {}, []
    for number in range(1500):
        episode, state = rng.randrange(12), f"s{rng.randrange(9)}" * rng.randrange(1, 9)
        ends = episode in last and rng.random() < 0.05
        step = {"episode": episode, "state": state, "time": number}
        step |= {"terminated": True} if ends else {"action": number % 3, "id": number}
        steps.append((number, step))
        if episode in last:
            outcome = {"terminated": True} if ends else {"next_action": number % 3}
            expected.append(last.pop(episode) | {"next_state": state} | outcome)
        if not ends:
            reward = rng.choice([None, rng.randrange(100)])
            last[episode] = {"state": state, "action": number % 3, "reward": reward}
            last[episode]["reward"] = -9 if reward is None else reward
            rewards += [(number, episode, reward)] * (reward is not None)
    for number, episode, reward in rewards:
        end = next(
            (n for n, s in steps[number:1500] if s["episode"] == episode and "id" not in s), 1500
        )
        time = min(number + delay(), end - 0.5)
        steps.append((time, {"episode": episode, "id": number, "reward": reward, "time": time}))
    return [step for _, step in sorted(steps, key=lambda pair: pair[0])], expected


@pytest.mark.parametrize("seed", range(4))
def test_shuffled_rewards_any_batching_and_restarts_give_the_same_transitions(seed):
    rng = random.Random(seed)
    steps, expected = simulate(random.Random(seed), lambda: rng.uniform(-40, 40))
    run = Run(window=40)
    while steps:
        count = rng.randrange(1, 150)
        run.feed(*steps[:count])
        del steps[:count]
        if rng.random() < 0.7:
            run.restart()
    assert run.finish().transitions[: len(expected)] == expected and not run.rejected
    in_order, _ = simulate(random.Random(seed), lambda: 0.1)
    assert Run(window=40).feed(*in_order).finish().transitions == run.transitions
    run.restart()
    assert list(run.stored) == [b""]


def test_saving_follows_what_changed():
    run = Run().feed(*({"episode": i, "state": 0, "action": 0} for i in range(5000)))
    run.restart()
    assert list(run.assembler.save(b"S")) == []
    run.feed({"episode": 2500, "reward": 1})
    assert sum(records.value_size.sum() for records in run.assembler.save(b"S")) < 4000


def stored_block(link=1):
    episode = [1, 0, 0, 0, 0, 0, 0, 1, 1, link, 0, 1, 0, 0, 0, 0, 0]
    decision = [1, 0, 1, 0, 0, 0, 0, 2, 0, -1, 2, 2, 0, 0, 0, 3, 77]
    numbers = [*episode, *decision, *[0] * 17 * 6, 4, 9, *[-1] * 6]
    keys = b"Em#1" + b"A\x02" + bytes(7)
    return np.array(numbers, "<i8").tobytes() + keys + b"\x05" + b"\x05\x02"


def test_steps_stored_by_the_first_release_are_read():
    run = Run()
    run.assembler.load({b"": b"\x95\x01\x02\xff\xff\x00", bytes(4): stored_block()})
    run.feed({"state": 6, "reward": 1, "terminated": True})
    assert run.transitions == [transition(5, 2, 1, 6, terminated=True)]


@pytest.mark.parametrize(
    ("meta", "block"),
    [
        (b"\x95\x02\x02\xff\xff\x00", stored_block()),
        (b"\x95\x01\x02\x09\x09\x00", stored_block()),
        (b"\x95\x01\x02\xff\xff\x00", stored_block(link=800)),
        (b"\x95\x01\x02\xff\xff\x00", stored_block()[:-1]),
    ],
    ids=["format", "queue", "link", "size"],
)
def test_damaged_state_is_refused(meta, block):
    with pytest.raises(StateError):
        Run().assembler.load({b"": meta, bytes(4): block})


@pytest.mark.parametrize("spelling", ["msgpack", "json"])
def test_the_service_learns_from_steps_on_any_partition_across_restarts(spelling):
    rig = Rig({"m": RMAX, "b": Q | {"algorithm": "ucb"}}, 3, steps="steps", steps_format=spelling)
    for partition in range(3):
        rig.steps(
            ["m", "b"], [{"episode": partition, "state": "a", "action": partition}] * 2, partition
        )
        rig.restart()
    rig.steps(
        "m", [{"episode": 0, "reward": 7, "terminated": True}, {"episode": 9, "id": 1, "reward": 0}]
    )
    rig.steps(["nobody", "m"], [{"episode": 1}, {"episode": 1, "reward": 1, "state": "z"}], 1)
    rig.wait(61)
    assert rig.policy("m")["counts"] == [[0, 1, 0]]
    assert rig.policy("b")["counts"] == [[1, 1, 1]]
    assert sorted((r.topic, r.partition, r.offset, r.kind) for r in rig.rejected) == [
        ("steps", 0, 0, "reward"),
        ("steps", 0, 3, "late"),
        ("steps", 1, 2, "model"),
    ]
    read = json.loads if spelling == "json" else msgpack.unpackb
    assert {read(reject.value).get("reward") for reject in rig.rejected} == {7, 0, None}

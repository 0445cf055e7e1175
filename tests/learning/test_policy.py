import numpy as np
import pytest

import fyke
from fyke.learning import Schedule
from fyke.learning.options import parse
from fyke.learning.policy import Entries
from tests.learning.test_learners import assert_same, every_learner, log


def test_epsilon_follows_its_schedule():
    learner = fyke.QLearning(2, epsilon=Schedule(start=1, end=0.2, steps=100))
    for count, epsilon in (50, 0.6), (50, 0.2), (1000, 0.2):
        learner.update(0, 1, np.ones(count), 0, True)
        assert learner.policy().probabilities(0)[0] == pytest.approx(epsilon / 2)


def test_boltzmann_is_a_softmax_that_cannot_overflow():
    schedule = {"start": 5, "end": 2, "steps": 3}
    learner = fyke.SARSA(3, exploration="boltzmann", temperature=schedule)
    learner.update(0, [0, 1, 2], [1e6, 1e6 + 2, 1e6 + 4], 0, True)
    weights = np.exp([0, 1, 2])
    assert learner.policy().probabilities(0) == pytest.approx(weights / weights.sum())


def test_ucb_adds_the_bonus_of_ucb1():
    learner = fyke.UCB(2, reward_range=(0, 2))
    learner.update(0, [0] * 95 + [1] * 4, [2] * 95 + [1] * 4)
    policy = learner.policy()
    assert policy.entries.spread[0] == pytest.approx(2 * np.sqrt(2 * np.log(100) / [95, 4]))
    assert (policy.explore(0), policy.best(0), policy.value(0)) == (1, 0, 2)


@pytest.mark.parametrize(
    ("means", "spreads"),
    [
        ([0, 0.5, 1], [1, 1, 1]),
        ([1, 0.9, -3, 0.99], [0.001, 0.1, 2, 0.01]),
        ([1, 0.5, 0.6], [3, 0.01, 0.02]),
        ([5] * 40, [0.2] * 40),
    ],
)
def test_thompsons_probabilities_are_those_of_drawing_the_beliefs(means, spreads):
    count = len(means)
    policy = fyke.Policy(parse({"algorithm": "thompson", "actions": count}))
    policy.put([0], Entries([0], [0], [means], [[5] * count], None, [spreads]))
    draws = np.random.default_rng(0).normal(means, spreads, (200_000, count))
    shares = np.bincount(draws.argmax(axis=1), minlength=count) / len(draws)
    assert policy.probabilities(0) == pytest.approx(shares, abs=0.015)


@every_learner
def test_a_policy_is_a_snapshot(kind, options):
    learner = kind(3, **options)
    learner.update(*log(200))
    policy, twin = learner.policy(), learner.policy()
    learner.update(["new", 0], 1, 1, 1)
    later = learner.policy()
    assert_same(policy, twin)
    assert later.known("new") and not policy.known("new")
    policy.update("local", 2, 1.0, 0)
    policy.update(0, 2, 1.0, 0)
    assert policy.known("local") and policy.best("local") == 2 and not policy.known("new")
    assert not twin.known("local")
    assert_same(later, learner.policy())


@every_learner
def test_a_policy_can_be_built_and_patched_from_its_lists(kind, options):
    learner = kind(3, **options)
    learner.update(*log(60), mask=[0, 1, 2])
    copy = fyke.Policy(learner.options)
    copy.put(learner.policy().states, learner.policy().entries)
    learner.take_changed()
    learner.update(*log(20, 50, seed=1), next_mask=[0, 1])
    whole, (model, place) = learner.policy(), learner.take_changed()
    order = np.sort(place)
    copy.put([whole.states[i] for i in order], learner.entries(model, order)[1])
    copy.updates = whole.updates
    assert_same(whole, copy, 1e-6)
    with pytest.raises(ValueError, match="do not fit"):
        copy.put([1, 2], whole.entries)


def test_local_updates_alone_are_q_learning():
    learner = fyke.QLearning(3)
    policy = learner.policy()
    for row in zip(*log(500), strict=True):
        policy.update(*row)
    learner.update(*log(500))
    assert policy.entries.q == pytest.approx(learner.policy().entries.q)


def test_local_updates_alone_are_linear_learning():
    rng = np.random.default_rng(0)
    learner = fyke.Linear(2, low=[0, 0], high=[1, 1])
    columns = rng.random((300, 2)), rng.integers(2, size=300), rng.random(300), rng.random((300, 2))
    policy = learner.policy()
    for row in zip(*columns, strict=True):
        policy.update(*row)
    learner.update(*columns)
    for vector in columns[0][:20]:
        assert policy.q(vector) == pytest.approx(learner.policy().q(vector))


@pytest.mark.parametrize("kind", [fyke.UCB, fyke.Thompson])
def test_a_bandit_with_no_policy_yet_still_finds_the_better_arm(kind):
    policy, rng = kind(2).policy(), np.random.default_rng(0)
    for _ in range(1000):
        action = policy.explore(0, rng)
        policy.update(0, action, float(rng.random() < [0.2, 0.8][action]), None, True)
    assert 2 < policy.counts(0)[0] < 100


def test_a_mask_must_allow_something():
    policy = fyke.QLearning(2).policy()
    for call in policy.best, policy.explore:
        with pytest.raises(ValueError, match="allows no action"):
            call(0, mask=[False, False])

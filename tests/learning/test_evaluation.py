import numpy as np
import pytest

import fyke
from tests.learning.worlds import gym_world, random_world


def optimal_policy(world, gamma):
    learner = fyke.RMax(world.shape[1], gamma, reward_range=(-10, 20))
    learner.update(*world.samples(60_000, np.random.default_rng(9)))
    return learner.policy()


def noisy(policy, world, epsilon):
    states, actions = world.shape
    return (
        epsilon / actions + (1 - epsilon) * np.eye(actions)[list(map(policy.best, range(states)))]
    )


@pytest.mark.parametrize("method", ["importance", "model"])
def test_intervals_hold_the_true_value_as_often_as_they_claim(method):
    rng = np.random.default_rng(0)
    world = random_world(8, 2, 4, rng, ending=0.35)
    policy = optimal_policy(world, 0.8)
    truth, chances = world.worth_of(policy, 0.8), noisy(policy, world, 0.4)
    estimates = [
        fyke.evaluate(
            policy, **world.episodes(chances, 600, 40, rng), method=method, confidence=0.8
        )
        for _ in range(200)
    ]
    assert 0.72 <= np.mean([e.low <= truth <= e.high for e in estimates]) <= 0.92
    assert np.mean([e.value for e in estimates]) == pytest.approx(truth, rel=0.01)


def test_the_model_joins_episodes_that_importance_sampling_cannot_use():
    world, rng = gym_world("FrozenLake"), np.random.default_rng(0)
    policy = optimal_policy(world, 0.95)
    log = world.episodes(np.full((16, 4), 0.25), 20_000, 100, rng)
    assert "follow the policy" in fyke.evaluate(policy, **log, method="importance").reason
    estimate = fyke.evaluate(policy, **log)
    assert (estimate.method, estimate.episodes) == ("model", 20_000)
    assert 0.1 < estimate.low < world.worth_of(policy) < estimate.high < 0.25


def test_probabilities_undo_what_a_hidden_cause_does_to_a_log():
    """The logger saw which customers would buy anyway, and gave them action 1 more often."""
    rng = np.random.default_rng(0)
    keen = rng.random(20_000) < 0.5
    chance = np.where(keen, 0.9, 0.1)
    action = rng.random(20_000) < chance
    learner = fyke.UCB(2)
    learner.update("all", action.astype(int), keen)
    log = learner.policy(), "all", action.astype(int), keen
    estimate = fyke.evaluate(
        *log, probability=np.where(action, chance, 1 - chance), confidence=0.99
    )
    assert estimate.method == "importance" and estimate.low < 0.5 < estimate.high < 0.55
    assert fyke.evaluate(*log).value == pytest.approx(0.9, abs=0.02)


def test_a_part_that_the_logger_never_tried_is_not_averaged_away():
    """In a fifth of the episodes, the second step never takes the policy's action."""
    second = 1 + (np.arange(5000) % 5 == 0)
    state, following = np.column_stack([0 * second, second]).ravel(), second.repeat(2)
    log = state, (state == 2).astype(int), 1, following, state > 0
    estimate = fyke.evaluate(fyke.QLearning(2).policy(), *log, probability=1)
    assert "step 2 average 0.8" in estimate.reason and "19% of" in estimate.reason


def test_a_log_that_never_ends_is_valued_over_its_states():
    learner = fyke.QLearning(1, gamma=0.5)
    log = np.arange(1000) % 2, 0, np.arange(1000) % 2, np.arange(1, 1001) % 2
    assert fyke.evaluate(learner.policy(), *log).value == pytest.approx(1)


def test_a_mask_in_the_log_binds_the_policy():
    learner = fyke.UCB(2)
    learner.update(0, [0, 1], [0, 1])
    log = learner.policy(), 0, [0, 1] * 100, [0, 1] * 100
    assert fyke.evaluate(*log, probability=1, mask=[[0], [1]] * 100).value == pytest.approx(0.5)


def test_vectors_are_evaluated_by_importance():
    rng = np.random.default_rng(0)
    vectors, action = rng.normal(size=(8000, 2)), rng.integers(2, size=8000)
    log = vectors, action, vectors[np.arange(8000), action], None, True
    learner = fyke.Linear(2, features=2)
    learner.update(*log)
    estimate = fyke.evaluate(learner.policy(), *log, probability=0.5, confidence=0.99)
    assert estimate.low < 1 / np.sqrt(np.pi) < estimate.high
    assert "vectors" in fyke.evaluate(learner.policy(), *log).reason


def test_a_log_that_cannot_support_an_estimate_says_why():
    world, rng = gym_world("Taxi"), np.random.default_rng(0)
    policy = optimal_policy(world, 0.95)

    def reason(log, **options):
        estimate = fyke.evaluate(policy, **log | options)
        assert not estimate.supported and estimate[:3] == (None, None, None)
        return estimate.reason

    never_drops_off = np.tile([0.2] * 5 + [0], (500, 1))
    assert "never took" in reason(world.episodes(never_drops_off, 500, 200, rng))
    faithful = noisy(policy, world, 0)
    assert "only once" in reason(world.episodes(faithful, 5, 200, rng))
    assert "cut off" in reason(world.episodes(faithful, 500, 3, rng), method="importance")
    log = world.episodes(faithful, 500, 200, rng)
    assert "no probability" in reason(log, probability=None, method="importance")
    assert "probabilities are wrong" in reason(log, probability=0.3, method="importance")
    assert "give each an episode" in reason(log, episode=None, method="importance")
    assert "empty" in reason({name: column[:0] for name, column in log.items()})
    with pytest.raises(ValueError, match=r"probability 1\.5"):
        fyke.evaluate(policy, **log | {"probability": 1.5})

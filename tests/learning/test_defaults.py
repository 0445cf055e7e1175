"""Each default, against the failure that it is there to prevent."""

import numpy as np
import pytest

import fyke
from tests.learning.test_learners import every_learner
from tests.learning.worlds import gym_world


def run(learner, world, steps, every, rng, local=True, limit=200):
    """Act on a policy that is refreshed now and then, and return the reward."""
    state, age, total = rng.choice(len(world.start), p=world.start), 0, 0.0
    bounds, following, rewards, ended = (a.tolist() for a in (world.chance.cumsum(2), *world[1:4]))
    for _ in range(steps // every):
        policy, log = learner.policy(), []
        for draw in rng.random(every).tolist():
            action = policy.explore(state, rng)
            branch = sum(draw >= bound for bound in bounds[state][action][:-1])
            log.append(
                (state, action, *(a[state][action][branch] for a in (rewards, following, ended)))
            )
            if local:
                policy.update(*log[-1])
            state, age, total = log[-1][3], age + 1, total + log[-1][2]
            if log[-1][4] or age == limit:
                state, age = rng.choice(len(world.start), p=world.start), 0
        learner.update(*map(np.array, zip(*log, strict=True)))
    return total


def test_best_is_safe_to_deploy_where_the_optimist_is_not():
    world, rng = gym_world("Taxi"), np.random.default_rng(0)
    chances = 0.3 / 6 + 0.7 * np.eye(6)[fyke.solve(*world.matrices()).best]
    log = world.episodes(chances, 3000, 200, rng)
    del log["probability"], log["episode"]
    worth = {}
    for learner in fyke.RMax(6, reward_range=(-10, 20)), fyke.QLearning(6):
        learner.update(**log)
        policy = learner.policy()
        assert all(policy.counts(state)[policy.best(state)] for state in policy.states)
        plain = world.worth([policy.q(state).argmax() for state in range(500)], 0.95)
        worth[learner.algorithm] = world.worth_of(policy)
        assert worth[learner.algorithm] > plain + 20
    assert worth["rmax"] > 1.6


def test_local_updates_keep_a_stale_policy_exploring():
    def earned(local):
        learner = fyke.MBIEEB(6, reward_range=(-10, 20), beta=0.01)
        return run(learner, gym_world("Taxi"), 60_000, 1000, np.random.default_rng(0), local)

    assert earned(local=True) > 0 > -40_000 > earned(local=False)


def test_rmax_counts_on_past_m():
    learner = fyke.RMax(1, reward_range=(0, 1), m=4)
    learner.update(0, 0, [0] * 4 + [1] * 96, 0, True)
    assert learner.policy().q(0) == pytest.approx([0.96])


def test_ties_are_broken_at_random():
    learner = fyke.QLearning(4, epsilon=0)
    assert run(learner, gym_world("FrozenLake"), 5000, 50, np.random.default_rng(0)) > 0
    learner = fyke.QLearning(4, epsilon=0)
    learner.update(0, 0, -1, 0, True)
    assert learner.policy().probabilities(0) == pytest.approx([0, 1 / 3, 1 / 3, 1 / 3])


@pytest.mark.parametrize("kind", [fyke.RMax, fyke.MBIEEB])
def test_the_reward_range_is_required_and_held(kind):
    with pytest.raises(ValueError, match="needs reward_range"):
        kind(2)
    with pytest.raises(ValueError, match="outside reward_range"):
        kind(2, reward_range=(0, 5)).update(5, 1, 10_000, 5)


@pytest.mark.parametrize(
    ("rewards", "exploring", "exploiting"),
    [((-100, -1), -1, -2000), ((2, 3), 60, 2), ((-10, 20), 400, -200)],
)
def test_what_an_unknown_pair_is_worth(rewards, exploring, exploiting):
    learner = fyke.RMax(2, reward_range=rewards, m=1)
    learner.update("seen", 0, rewards[1], "unseen")
    policy = learner.policy()
    assert policy.q("seen")[1] == pytest.approx(exploring)
    assert policy.value("unseen") == pytest.approx(exploiting)
    assert policy.value("seen") == pytest.approx(rewards[1] + 0.95 * exploiting)


@pytest.mark.parametrize("seed", range(5))
def test_negative_rewards_do_not_end_exploration_early(seed):
    world, learner = gym_world("CliffWalking"), fyke.RMax(4, reward_range=(-100, -1), m=1)
    run(learner, world, 1500, 1, np.random.default_rng(seed), local=False)
    assert world.worth_of(learner.policy()) == pytest.approx(-9.733158)


def test_terminated_ends_the_return_and_truncated_does_not():
    world = gym_world("Taxi")
    *columns, ended = world.samples(60_000, np.random.default_rng(0))
    for flags, value in ({"terminated": ended}, 1.73), ({"truncated": ended}, 97.01):
        learner = fyke.RMax(6, reward_range=(-10, 20))
        learner.update(*columns, **flags)
        values = list(map(learner.policy().value, range(500)))
        assert world.start @ values == pytest.approx(value, abs=0.005)


@pytest.mark.parametrize(
    ("options", "error"), [({"omega": 1}, 12.2), ({"omega": 0.7}, 1.6), ({}, 0.15)]
)
def test_the_rate_is_polynomial(options, error):
    learner = fyke.QLearning(1, **options)
    learner.update(0, 0, np.ones(10_000), 0)
    assert 20 - learner.policy().value(0) == pytest.approx(error, rel=0.04)


@every_learner
def test_nan_is_rejected(kind, options):
    with pytest.raises(ValueError, match="not a finite number"):
        kind(2, **options).update(0, 0, float("nan"), 0)


@every_learner
def test_an_unseen_state_gets_a_flagged_answer(kind, options):
    learner = kind(3, **options)
    for _ in range(2):
        policy = learner.policy()
        assert not policy.known("new")
        assert (policy.best("new"), policy.best("new", mask=[2]), policy.value("new")) == (0, 2, 0)
        assert policy.probabilities("new") == pytest.approx([1 / 3] * 3)
        learner.update("old", 1, 1, "new")
    assert learner.policy().known("old")


@every_learner
def test_a_masked_action_enters_no_target_and_gets_no_probability(kind, options):
    learner = kind(3, **options)
    learner.update("door", np.arange(300) % 3, [0, 1, 0.5] * 100, None, True)
    assert learner.policy().best("door") == 1
    learner.update("hall", 0, [0] * 100, "door", mask=[0], next_mask=[True, False, True])
    if kind not in (fyke.UCB, fyke.Thompson):
        assert 0.4 < learner.policy().value("hall") <= 0.95 * 0.5 + 1e-6
    learner.update("door", 0, 0, None, True, mask=np.array([1, 0, 1], np.int8))
    policy = learner.policy()
    assert (policy.best("door"), policy.probabilities("door")[1]) == (2, 0)
    assert policy.probabilities("hall").tolist() == [1, 0, 0]
    assert policy.probabilities("door", mask=[1]).tolist() == [0, 1, 0]


def test_a_linear_target_leaves_out_masked_actions():
    learner = fyke.Linear(2, features=2, alpha=1)
    learner.update([[0, 1], [0, 1]], [0, 1], [1, 100], None, True)
    learner.update([1, 0], 0, 0, [0, 1], next_mask=[0])
    assert learner.policy().value([1, 0]) == pytest.approx(0.95)


@every_learner
def test_forgetting_follows_a_world_that_changes(kind, options):
    def best(forgetting):
        learner = kind(2, forgetting=forgetting, **options)
        learner.update(0, np.arange(2_000_000) % 2, np.arange(1, 2_000_001) % 2, 0, True)
        learner.update(0, np.arange(600) % 2, np.arange(600) % 2, 0, True)
        return learner.policy().best(0)

    assert (best(0), best(0.01)) == (0, 1)


@pytest.mark.parametrize(("kind", "options"), [(fyke.RMax, {"m": 2}), (fyke.UCB, {})])
def test_forgetting_tries_a_neglected_action_again(kind, options):
    learner = kind(2, reward_range=(0, 1), forgetting=0.02, **options)
    learner.update(0, 1, [0] * 200, 0, True)
    learner.update(0, 0, [0.9] * 20, 0, True)
    assert learner.policy().explore(0) == 0
    learner.update(0, 0, [0.9] * 500, 0, True)
    assert (learner.policy().explore(0), learner.policy().best(0)) == (1, 0)


@every_learner
def test_the_probability_is_the_one_with_which_an_action_is_taken(kind, options):
    learner, rng = kind(3, **options), np.random.default_rng(0)
    learner.update(0, [0, 1, 2] * 4, [0.5, 0.5, 0.1] * 4, 0, True)
    policy = learner.policy()
    choices = [policy.choose(0, rng) for _ in range(3000)]
    for action, probability in set(choices):
        assert choices.count((action, probability)) / 3000 == pytest.approx(probability, abs=0.03)

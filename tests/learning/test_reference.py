"""Figures from the literature's tasks, each within the spread of its own seeds."""

import numpy as np
import pytest

import fyke
from fyke.learning import create
from fyke.learning.options import parse
from fyke.learning.tasks import river_swim, six_arms
from fyke.learning.transitions import Transitions
from tests.learning.worlds import World, environment, gym_world


def world_of(task):
    states = len(task.probability)
    following = np.broadcast_to(np.arange(states), task.probability.shape)
    start = np.bincount(task.starts, minlength=states) / len(task.starts)
    return World(task.probability, following, task.reward, following < 0, start)


class Fleet:
    """One model for each seed, all in one learner and in step."""

    def __init__(self, world, seeds, **options):
        self.world, self.rng = world, np.random.default_rng(0)
        self.learner = create(parse({"actions": world.shape[1], **options}))
        self.model = np.array([self.learner.add_model() for _ in range(seeds)])
        self.places = np.full((seeds, world.shape[0]), -1)
        self.state = self.rng.choice(len(world.start), seeds, p=world.start)

    def greedy(self, state):
        self.learner.plan()
        place = self.places[self.model, state]
        q = np.zeros((len(state), self.world.shape[1]))
        q[place >= 0] = self.learner.entries(self.model[place >= 0], place[place >= 0])[1].q
        return (self.rng.random(q.shape) * (q >= q.max(axis=1, keepdims=True) - 1e-6)).argmax(
            axis=1
        )

    def learn(self, action, reward, following, ended, **more):
        new = self.places[self.model, self.state] < 0
        self.places[new, self.state[new]] = self.places[new].max(axis=1) + 1
        columns = self.state, action, reward, following, ended.astype(np.uint8), self.model
        assert not self.learner.learn(Transitions(*columns, **more)).any()
        self.state = following


@pytest.mark.parametrize(
    ("task", "options", "low", "high"),
    [
        (river_swim, {"algorithm": "rmax", "m": 16}, 2.90, 3.04),
        (river_swim, {"algorithm": "mbie-eb", "beta": 0.4}, 3.06, 3.20),
        (six_arms, {"algorithm": "rmax", "m": 6}, 2.25, 2.85),
        (six_arms, {"algorithm": "mbie-eb", "beta": 0.8}, 7.6, 10.8),
    ],
)
def test_millions_earned_in_5000_steps(task, options, low, high):
    fleet, total = Fleet(world_of(task()), 200, reward_range=task().reward_range, **options), 0
    for _ in range(5000):
        action = fleet.greedy(fleet.state)
        outcome = fleet.world.draw(fleet.state, action, fleet.rng)
        fleet.learn(action, *outcome)
        total += outcome[0].mean()
    assert low < total / 1e6 < high


def test_river_swims_optimum():
    task = river_swim()
    matrix, rewards = task.matrices()
    best = fyke.solve(matrix, rewards, 0.95).best
    assert best.tolist() == [1] * 6
    shares, total = world_of(task).start, 0
    for _ in range(5000):
        total, shares = total + shares @ rewards[:, 1], shares @ matrix[1::2]
    assert total / 1e6 == pytest.approx(3.34, abs=0.02)


@pytest.mark.parametrize(("algorithm", "mean"), [("q-learning", -50), ("sarsa", -27)])
def test_cliff_walking_episodes_401_to_500(algorithm, mean):
    world = gym_world("CliffWalking")
    fleet = Fleet(world, 40, algorithm=algorithm, alpha=0.5, gamma=1)

    def explore(state):
        slips = fleet.rng.random(len(state)) < 0.1
        return np.where(slips, fleet.rng.integers(4, size=len(state)), fleet.greedy(state))

    episodes, total, action = np.zeros(40, int), 0, explore(fleet.state)
    while episodes.min() < 500:
        reward, following, ended = world.draw(fleet.state, action, fleet.rng)
        total += reward[(episodes >= 400) & (episodes < 500)].sum()
        following, episodes = np.where(ended, world.start.argmax(), following), episodes + ended
        planned = explore(following) if algorithm == "sarsa" else np.full(40, -1)
        fleet.learn(action, reward, following, ended, next_action=planned)
        action = planned if algorithm == "sarsa" else explore(following)
    assert total / (40 * 100) == pytest.approx(mean, abs=4)


@pytest.mark.parametrize(
    ("name", "rewards", "optimum"), [("FrozenLake", (0, 1), 0.180472), ("Taxi", (-10, 20), 1.72993)]
)
def test_both_learners_reach_the_optimal_policy(name, rewards, optimum):
    world = gym_world(name)
    log, actions = world.samples(3_000_000, np.random.default_rng(0)), world.shape[1]
    for learner in fyke.QLearning(actions), fyke.RMax(actions, reward_range=rewards):
        learner.update(*log)
        policy = learner.policy()
        assert world.worth_of(policy) == pytest.approx(optimum, abs=1e-6)
        values = [policy.value(state) for state in range(len(world.start))]
        assert world.start @ values == pytest.approx(optimum, abs=0.02)


def test_the_linear_learner_solves_mountain_car():
    task, rng = environment("MountainCar"), np.random.default_rng(0)
    box = task.observation_space
    learner = fyke.Linear(3, gamma=0.99, alpha=0.3, epsilon=0, low=box.low, high=box.high)

    def episode(seed, choose):
        state, steps, over = task.reset(seed=seed)[0], [], False
        while not over:
            action = choose(state)
            following, reward, ended, cut, _ = task.step(action)
            steps.append((state, action, reward, following, ended))
            state, over = following, ended or cut
        return steps

    for seed in range(250):
        policy = learner.policy()
        steps = episode(seed, lambda state, policy=policy: policy.explore(state, rng))
        learner.update(*map(np.array, zip(*reversed(steps), strict=True)))
    runs = [episode(1000 + seed, learner.policy().best) for seed in range(20)]
    assert all(steps[-1][-1] for steps in runs)
    assert np.mean([len(steps) for steps in runs]) < 150


@pytest.mark.parametrize("kind", [fyke.UCB, fyke.Thompson])
def test_regret_grows_logarithmically(kind):
    """Each state is a run of its own. Linear regret would gain 8 times as much in each period."""
    means, rng, runs = np.array([0.1, 0.5, 0.9]), np.random.default_rng(0), 10
    learner, regrets = kind(3), []
    for _ in range(6400):
        policy = learner.policy()
        action = np.array([policy.explore(state, rng) for state in range(runs)])
        learner.update(np.arange(runs), action, rng.random(runs) < means[action])
        regrets.append((means.max() - means[action]).mean())
    total = np.cumsum(regrets)
    earlier, later = total[799] - total[99], total[6399] - total[799]
    assert later < 2 * earlier + 1
    assert total[-1] < 2 * np.log(6400) * (1 / 0.4 + 1 / 0.8)

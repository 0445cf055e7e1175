"""Decision processes with known answers, and logs drawn from them."""

import functools
from typing import NamedTuple

import numpy as np
from scipy import sparse


class World(NamedTuple):
    """Outcomes as arrays of states by actions by branches."""

    chance: np.ndarray
    following: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    start: np.ndarray

    @property
    def shape(self):
        return self.chance.shape[:2]

    def matrices(self):
        states, actions, branches = self.chance.shape
        rows = np.arange(states * actions).repeat(branches)
        chances = (self.chance * ~self.terminated).ravel()
        matrix = sparse.csr_array(
            (chances, (rows, self.following.ravel())), (states * actions, states)
        )
        return matrix, (self.chance * self.reward).sum(axis=2)

    def draw(self, state, action, rng):
        """Return the reward, next state and end of each step."""
        bounds = self.chance[state, action].cumsum(axis=-1)
        branch = (rng.random(np.shape(state))[..., None] * bounds[..., -1:] >= bounds).sum(axis=-1)
        at = state, action, branch
        return self.reward[at], self.following[at], self.terminated[at]

    def samples(self, count, rng):
        """Return transitions from pairs drawn evenly."""
        state, action = (rng.integers(size, size=count) for size in self.shape)
        return state, action, *self.draw(state, action, rng)

    def episodes(self, chances, count, limit, rng):
        """Return the columns of episodes under a table of probabilities, a step of each in turn."""
        episode, state = np.arange(count), rng.choice(len(self.start), count, p=self.start)
        steps = []
        for time in range(limit):
            bounds = chances[state].cumsum(axis=1)
            action = (rng.random((len(state), 1)) * bounds[:, -1:] >= bounds).sum(axis=1)
            reward, following, ended = self.draw(state, action, rng)
            cut = ~ended & (time == limit - 1)
            steps.append(
                (state, action, reward, following, ended, cut, chances[state, action], episode)
            )
            state, episode = following[~ended], episode[~ended]
        names = "state", "action", "reward", "next_state", "terminated", "truncated"
        names += "probability", "episode"
        return dict(zip(names, map(np.concatenate, zip(*steps, strict=True)), strict=True))

    def worth(self, best, gamma):
        """Return the exact value of a policy from the start states."""
        matrix, rewards = self.matrices()
        states = np.arange(len(rewards))
        chain = matrix[states * rewards.shape[1] + np.asarray(best)].toarray()
        return self.start @ np.linalg.solve(
            np.eye(len(states)) - gamma * chain, rewards[states, best]
        )

    def worth_of(self, policy, gamma=0.95):
        return self.worth([policy.best(state) for state in range(len(self.start))], gamma)


def _name(prefix):
    import gymnasium

    return max(name for name in gymnasium.registry if name.startswith(prefix + "-v"))


def environment(prefix, **options):
    """Make the newest version of one of Gymnasium's environments."""
    import gymnasium

    return gymnasium.make(_name(prefix), **options)


@functools.cache
def gym_world(prefix):
    """Return one of Gymnasium's toy-text tasks, from its own table."""
    task = environment(prefix).unwrapped
    table = task.P
    branches = max(len(outcomes) for row in table.values() for outcomes in row.values())
    columns = np.zeros((len(table), len(table[0]), branches, 4))
    for state, row in table.items():
        for action, outcomes in row.items():
            columns[state, action, : len(outcomes)] = outcomes
    chance, following, reward, ended = np.moveaxis(columns, 3, 0)
    return World(chance, following.astype(int), reward, ended > 0, task.initial_state_distrib)


def random_world(states, actions, branches, rng, ending=0.0):
    """Return a world in which each pair leads to a few states anywhere."""
    shape = states, actions, branches
    reward = rng.random((states, actions, 1)).repeat(branches, axis=2)
    chance = rng.dirichlet(np.full(branches, 2.0), (states, actions))
    following = rng.integers(states, size=shape)
    return World(chance, following, reward, rng.random(shape) < ending, np.full(states, 1 / states))


def grid_world(side, rng):
    """Return a slippery grid with a cost for each step and a few cells that pay."""
    row, column = np.divmod(np.arange(side * side), side)
    moves = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])
    taken = moves[(np.arange(4)[:, None] + [0, 1, 3]) % 4]
    following = side * np.clip(row[:, None, None] + taken[..., 0], 0, side - 1)
    following += np.clip(column[:, None, None] + taken[..., 1], 0, side - 1)
    pays = np.where(rng.random(side * side) < 0.001, 1.0, -0.04 * rng.random(side * side))
    chance = np.broadcast_to([0.8, 0.1, 0.1], following.shape)
    start = np.full(side * side, 1 / side**2)
    return World(chance, following, pays[following], np.zeros(following.shape, bool), start)


def oracle(matrix, rewards, gamma):
    """Return QuantEcon's form of a process, with one more state in which episodes end."""
    from quantecon.markov import DiscreteDP

    states, actions = rewards.shape
    matrix = sparse.csr_matrix(matrix)
    missing = 1 - np.asarray(matrix.sum(axis=1))
    missing[missing < 1e-12] = 0
    whole = sparse.bmat([[matrix, sparse.csr_matrix(missing)], [None, sparse.eye(1)]], "csr")
    state, action = np.divmod(np.arange(states * actions + 1), actions)
    return DiscreteDP(np.append(rewards, 0), whole, gamma, state, action)

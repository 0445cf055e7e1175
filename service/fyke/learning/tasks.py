"""Two small tasks that are hard to explore, from Strehl and Littman (2008)."""

from typing import NamedTuple

import numpy as np

from fyke.core.records import Floats


class Task(NamedTuple):
    """A decision process that never ends. Both arrays are states by actions by next states."""

    probability: Floats
    reward: Floats
    starts: tuple[int, ...]

    @property
    def actions(self) -> int:
        return self.probability.shape[1]

    @property
    def reward_range(self) -> tuple[float, float]:
        return float(self.reward.min()), float(self.reward.max())

    def start(self, rng: np.random.Generator) -> int:
        """Draw a first state."""
        return self.starts[rng.integers(len(self.starts))]

    def step(self, state: int, action: int, rng: np.random.Generator) -> tuple[float, int]:
        """Draw the reward and the next state."""
        bounds = self.probability[state, action].cumsum()
        following = int(bounds.searchsorted(rng.random() * bounds[-1], "right"))
        return float(self.reward[state, action, following]), following

    def matrices(self) -> tuple[Floats, Floats]:
        """Return P and R as `fyke.solve` takes them."""
        rows = self.probability.reshape(-1, len(self.probability))
        return rows, (self.probability * self.reward).sum(axis=2)


def river_swim() -> Task:
    """Action 0 drifts left to a small reward; action 1 swims against the current to a large one."""
    probability, reward = np.zeros((2, 6, 2, 6))
    for state in range(6):
        probability[state, 0, max(state - 1, 0)] = 1
    for state in range(1, 5):
        probability[state, 1, state - 1 : state + 2] = 0.1, 0.6, 0.3
    probability[0, 1, :2] = probability[5, 1, 4:] = 0.7, 0.3
    reward[0, 0, 0], reward[5, 1, 5] = 5, 10_000
    return Task(probability, reward, (1, 2))


def six_arms() -> Task:
    """From a hub, each action may reach a room; the harder to reach, the more it pays to stay."""
    probability, reward = np.zeros((2, 7, 6, 7))
    chances, pays = (1, 0.15, 0.1, 0.05, 0.03, 0.01), (50, 133, 300, 800, 1660, 6000)
    for arm, (chance, pay) in enumerate(zip(chances, pays, strict=True)):
        room = arm + 1
        probability[0, arm, [0, room]] = 1 - chance, chance
        for action in range(6):
            stays = action != 4 if room == 1 else action == arm
            probability[room, action, room if stays else 0] = 1
        reward[room, :, room] = pay * probability[room, :, room]
    return Task(probability, reward, (0,))

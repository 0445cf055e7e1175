"""The second scene: an agent in RiverSwim, acting on the policies that the worker publishes."""

import numpy as np
from rich.console import Console, ConsoleOptions, Group, RenderResult
from rich.panel import Panel
from rich.text import Text

from fyke.agent import Agent
from fyke.learning.tasks import river_swim
from fyke.local.demo.scene import ACCENT, PolicyScene, Stage, Verdict

MODEL = "river"
_STEPS = 6000
_AHEAD = 300
_STATES = range(6)
_BLOCKS = " ▁▂▃▄▅▆▇█"
_CHART_ROWS = 4


class River(PolicyScene):
    """Drifting left pays 5 at once. Only a long swim against the current finds the 10,000."""

    def __init__(self, stage: Stage, agent: Agent) -> None:
        self._task = river_swim()
        super().__init__(stage, MODEL, self._task.matrices(), _STEPS)
        self._agent = agent
        self._learned_before = agent.updates
        self._rng = np.random.default_rng(stage.rng.getrandbits(64))
        self._state = self._task.start(self._rng)
        self._rewards: list[float] = []

    def advance(self, share: float) -> None:
        # The agent stays close to its policy, so that a slow machine delays it and no more.
        learned = self._agent.updates - self._learned_before
        while len(self._rewards) < min(share * self.updates, 1.3 * learned + _AHEAD):
            choice = self._agent.act(self._state)
            action = self.actions.index(choice.action)
            reward, self._state = self._task.step(self._state, action, self._rng)
            self._agent.observe(choice, reward, self._state, False)
            self._rewards.append(reward)

    def verdict(self) -> Verdict:
        return self.judged("RiverSwim", _STATES)

    def __rich__(self) -> Panel:
        places, arrows = Text("agent   pays 5 ", "dim"), Text("policy         ", "dim")
        for state in _STATES:
            here, best = state == self._state, self.published("best", state)
            places.append("~><>~" if here else "~~~~~", "not dim bold yellow" if here else "blue")
            style = "not dim green" if best == self.optimal[state] else "not dim red"
            arrows.append("  ·  " if best is None else f"  {'←→'[best]}  ", style)
        places.append(" pays 10,000")
        return Panel(
            Group(places, arrows, _RewardChart(self._rewards, self.updates)),
            title="[bold]Learning RiverSwim with R-max",
            subtitle=self.progress(),
            title_align="left",
            subtitle_align="right",
        )


class _RewardChart:
    """The mean reward of all steps so far, as bars that fill the width by the last step."""

    def __init__(self, rewards: list[float], steps: int) -> None:
        self._means = np.cumsum(rewards) / np.arange(1, len(rewards) + 1)
        self._steps = steps

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        latest = self._means[-1] if len(self._means) else 0
        labels = ["mean reward", "per step", "", f"{latest:,.0f}"]
        steps = np.linspace(0, self._steps - 1, max(1, options.max_width - 15)).astype(int)
        means = self._means[steps[steps < len(self._means)]]
        eighths = np.ceil(means / means.max(initial=500) * 8 * _CHART_ROWS).astype(int)
        for row, label in zip(reversed(range(_CHART_ROWS)), labels, strict=True):
            bars = "".join(_BLOCKS[level] for level in np.clip(eighths - 8 * row, 0, 8))
            yield Text.assemble((f"{label:15}", "dim" if row else "bold"), (bars, ACCENT))

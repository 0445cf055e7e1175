"""What the demo's scenes have in common.

A scene makes traffic, watches what the worker makes of it, and knows the right answer by other
means. It reads and writes with confluent-kafka and msgpack, as any outside program could.
"""

import random
from abc import ABC, abstractmethod
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from confluent_kafka import Producer
from rich.console import RenderableType

import fyke
from fyke.settings import Settings

SETTINGS_FILE = Path(__file__).with_name("fyke.toml")
ACCENT = "cyan"


class Verdict(NamedTuple):
    """Whether a scene's result is right, and what was compared."""

    right: bool
    text: str


class Stage(NamedTuple):
    """What a scene plays on."""

    bootstrap: str
    producer: Producer
    settings: Settings
    rng: random.Random


class Scene(ABC):
    """One part of the demo."""

    @abstractmethod
    def advance(self, share: float) -> None:
        """Send traffic until this share of it, from 0 to 1, has gone."""

    @abstractmethod
    def see(self, record: dict[str, Any]) -> None:
        """Take a match or a policy, which may be another scene's."""

    @abstractmethod
    def answered(self) -> bool:
        """Return whether the worker has dealt with all the traffic."""

    @abstractmethod
    def verdict(self) -> Verdict:
        """Compare what came out with the right answer."""

    @abstractmethod
    def __rich__(self) -> RenderableType:
        """Draw the scene as it stands."""


class PolicyScene(Scene):
    """A scene in which a model should find the optimal policy of a known decision process."""

    def __init__(self, stage: Stage, model: str, matrices: tuple[Any, Any], updates: int) -> None:
        assert stage.settings.learn is not None
        options = stage.settings.learn.model[model]
        self.model = model
        self.actions = options.action_names
        self.updates = updates
        self.optimal = [int(best) for best in fyke.solve(*matrices, options.gamma).best]
        self.policy: dict[str, Any] = {"version": 0, "updates": 0, "states": []}

    def see(self, record: dict[str, Any]) -> None:
        if record.get("model") == self.model:
            self.policy = record

    def answered(self) -> bool:
        return self.policy["updates"] >= self.updates

    def published(self, column: str, state: int | str) -> Any:
        """Return a state's entry in one of the policy's lists, or None if it is not there yet."""
        states = [str(each) for each in self.policy["states"]]
        return self.policy[column][states.index(str(state))] if str(state) in states else None

    def progress(self) -> str:
        """Say which policy is shown."""
        return f"policy {self.policy['version']}, from {self.policy['updates']:,} transitions"

    def judged(self, title: str, states: Any) -> Verdict:
        """Compare the policy in `states`, which are in the matrices' order, with the optimal."""
        pairs = zip(states, self.optimal, strict=True)
        agreed = sum(self.published("best", state) == best for state, best in pairs)
        return Verdict(
            agreed == len(self.optimal) and self.policy["updates"] == self.updates,
            f"{title}: {self.policy['updates']:,} of {self.updates:,} transitions learned, "
            f"best action in {agreed} of {len(self.optimal)} states",
        )


class Shipment:
    """A text that goes to Kafka as one stream, cut at random places, and is then closed."""

    def __init__(self, stage: Stage, topic: str, stream: str, text: bytes, longest: int) -> None:
        self.text = text
        self.cuts = [0]
        while self.cuts[-1] < len(text):
            self.cuts.append(min(len(text), self.cuts[-1] + stage.rng.randint(1, longest)))
        self.chunks_sent = 0
        self._producer, self._topic, self._stream = stage.producer, topic, stream

    @property
    def bytes_sent(self) -> int:
        return self.cuts[self.chunks_sent]

    def advance(self, share: float) -> None:
        """Send chunks until this share of them has gone."""
        due = int(share * (len(self.cuts) - 1))
        for start, end in pairwise(self.cuts[self.chunks_sent : due + 1]):
            self._producer.produce(self._topic, self.text[start:end], self._stream)
            if end == len(self.text):
                self._producer.produce(self._topic, None, self._stream)
        self.chunks_sent = due
        self._producer.poll(0)  # Until this is called, delivered chunks stay in its queue.

"""What the status page shows: the worker's `Stats` now, and their recent course."""

import math
import time
from collections import deque
from itertools import groupby, islice, pairwise
from typing import Any

from fyke.runtime.observe.stats import PartitionStats, Stats

SAMPLE_SECONDS = 1.0
_SAMPLES = 300
_POINTS = 60
_ROWS = 10
_MODELS = 20
_LONGEST_NAME = 200


class RewardCurve:
    """Mean reward against updates, over a model's whole time on this worker, in bounded space."""

    def __init__(self) -> None:
        self._totals = [(0.0, 0.0)]

    def add(self, updates: float, reward: float) -> None:
        """Take the totals so far."""
        if updates > self._totals[-1][0]:
            self._totals.append((updates, reward))
        if len(self._totals) > _SAMPLES:
            self._totals = self._thinned(_SAMPLES // 2)

    def points(self) -> list[tuple[float, float]]:
        """Return (updates, mean reward since the point before)."""
        steps = pairwise(self._thinned(_POINTS))
        return [(end[0], (end[1] - start[1]) / (end[0] - start[0])) for start, end in steps]

    def _thinned(self, parts: int) -> list[tuple[float, float]]:
        """Return the last totals in each of `parts` equal stretches of updates, after (0, 0)."""
        stretch = self._totals[-1][0] / parts or 1
        return list({math.ceil(totals[0] / stretch): totals for totals in self._totals}.values())


class Status:
    """Samples a worker's `Stats`, and describes them in plain types."""

    def __init__(self, stats: Stats) -> None:
        self._stats = stats
        self._started = time.monotonic()
        self._last = (self._started, self._totals())
        self._samples: deque[dict[str, float]] = deque(maxlen=_SAMPLES)
        self._curves: dict[str, RewardCurve] = {}

    def sample(self) -> None:
        """Note the rates since the last call."""
        (then, before), now, totals = self._last, time.monotonic(), self._totals()
        self._last = (now, totals)
        rates = {name: (total - before[name]) / (now - then) for name, total in totals.items()}
        lag = sum(partition.lag or 0 for partition in self._stats.partitions.values())
        self._samples.append({**rates, "lag": lag})
        for model, updates in self._stats.totals["updates"].items():
            curve = self._curves.setdefault(model, RewardCurve())
            curve.add(updates, self._stats.totals["reward"][model])

    def describe(self) -> dict[str, Any]:
        """Return all that the page shows."""
        stats = self._stats
        partitions = sorted(stats.partitions.items())
        recent = (match for _, each in partitions for match in each.status.get("recent", [])[-3:])
        return {
            "waiting_for": stats.waiting_for(),
            "problems": sorted(
                {job.get("reload_error") or "" for job in stats.jobs.values()} - {""}
            ),
            "uptime": time.monotonic() - self._started,
            "totals": self._totals(),
            "samples": list(self._samples),
            "rules": stats.totals["matches"].most_common(_ROWS),
            "rejected": stats.totals["rejected"].most_common(_ROWS),
            "recent": [
                {**match, "stream": (match["stream"] or "")[:_LONGEST_NAME]}
                for match in islice(recent, _ROWS)
            ],
            "inputs": [
                _input(topic, [each for _, each in owned])
                for topic, owned in groupby(partitions, key=lambda item: item[0][0])
            ],
            "models": [
                {**model, "name": name, "curve": self._curves.get(name, RewardCurve()).points()}
                for name, model in sorted(stats.models().items())[:_MODELS]
            ],
        }

    def _totals(self) -> dict[str, float]:
        names = ("bytes", "records", "matches", "updates")
        return {name: self._stats.totals[name].total() for name in names}


def _input(topic: str, partitions: list[PartitionStats]) -> dict[str, Any]:
    streams = [each.status["streams"] for each in partitions if "streams" in each.status]
    return {
        "topic": topic,
        "partitions": len(partitions),
        "streams": sum(streams) if streams else None,
        "lag": sum(each.lag or 0 for each in partitions),
    }

"""What a worker tells of itself. Apart from `working`, only the event loop's thread uses this."""

import time
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

MAX_LABELS = 500
"""The most values that one metric's label takes. Later ones are counted together as `OTHER`."""

OTHER = "(other)"

Phase = Literal["compiling", "connecting", "running", "stopping"]


@dataclass
class PartitionStats:
    """One input partition that the worker owns."""

    restoring: bool = True
    lag: int | None = None
    """Offsets between what is committed and the input's end, once both are known."""
    status: dict[str, Any] = field(default_factory=dict)
    """The processor's latest `status()`."""


class Durations:
    """A histogram of seconds."""

    BOUNDS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, float("inf"))

    def __init__(self) -> None:
        self.buckets = [0] * len(self.BOUNDS)
        self.total = 0.0

    def add(self, seconds: float) -> None:
        """Count one duration."""
        self.buckets[bisect_left(self.BOUNDS, seconds)] += 1
        self.total += seconds


class Stats:
    """The state of one worker, and its totals since it started."""

    def __init__(self) -> None:
        self.phase: Phase = "compiling"
        """`running` once the worker has its share of the partitions, even an empty one."""
        self.partitions: dict[tuple[str, int], PartitionStats] = {}
        self.jobs: dict[str, dict[str, Any]] = {}
        """Each job's latest `status()`, by input topic."""
        self.commits = Durations()
        self.restores = Durations()
        self.totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """By metric, then by label."""
        self._busy_since: float | None = None

    def count(self, counts: Mapping[tuple[str, str], float]) -> None:
        """Add to the totals, by (metric, label)."""
        for (metric, label), amount in counts.items():
            totals = self.totals[metric]
            if label not in totals and len(totals) >= MAX_LABELS:
                label = OTHER
            totals[label] += float(amount)  # type: ignore[assignment]

    @contextmanager
    def working(self) -> Iterator[None]:
        """Surround each call on the processing thread, so that one that never ends is noticed."""
        self._busy_since = time.monotonic()
        try:
            yield
        finally:
            self._busy_since = None

    def busy_seconds(self) -> float:
        """Return how long the processing thread has been in its current call."""
        since = self._busy_since
        return 0.0 if since is None else time.monotonic() - since

    def waiting_for(self) -> str | None:
        """Return why the worker is not ready, or None if it is."""
        if self.phase != "running":
            return self.phase
        restoring = sum(partition.restoring for partition in self.partitions.values())
        return f"restoring {restoring} of {len(self.partitions)} partitions" if restoring else None

    def models(self) -> dict[str, dict[str, Any]]:
        """Return what the owned partitions tell of their models, by name."""
        shown = (partition.status.get("models", {}) for partition in self.partitions.values())
        return {name: model for models in shown for name, model in models.items()}

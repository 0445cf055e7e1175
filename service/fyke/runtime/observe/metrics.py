"""A worker's `Stats` as Prometheus metrics, worked out when they are asked for.

Labels are bounded: by the topics and partitions that the worker owns, or by `MAX_LABELS`.
No stream name, state or text is ever a label.
"""

import time
from collections.abc import Iterator
from itertools import accumulate, islice
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from fyke.runtime.observe.stats import MAX_LABELS, Durations, Stats

COUNTERS = {
    "records": ("topic", "Input records committed."),
    "bytes": ("topic", "Input bytes committed."),
    "gap_records": ("topic", "Input offsets that retention deleted before they were read."),
    "failures": ("topic", "Times that a partition was dropped after an error, to be restored."),
    "rejected": ("reason", "Records sent to the rejected topic."),
    "matches": ("rule", "Match events committed."),
    "flagged": ("chain", "Steps that a Markov chain found unlikely."),
    "streams_closed": ("cause", "Streams that fyke closed by itself."),
    "updates": ("model", "Transitions learned."),
    "duplicates": ("model", "Transitions skipped because their id was seen before."),
    "policies": ("model", "Policies published."),
    "default_rewards": ("", "Decisions that got the default reward, since none came."),
    "steps_shed": ("", "Episodes, decisions and rewards closed early at learn.max_waiting."),
    "forwarded": ("", "Transitions and steps sent on to their model's home."),
}
"""The label and the meaning of each count that workers and processors keep."""


def registry(stats: Stats) -> CollectorRegistry:
    """Return a registry of the worker's metrics and of its process's."""
    metrics = CollectorRegistry()
    metrics.register(_WorkerCollector(stats))
    ProcessCollector(registry=metrics)
    return metrics


class _WorkerCollector(Collector):
    def __init__(self, stats: Stats) -> None:
        self._stats = stats

    def collect(self) -> Iterator[Metric]:
        stats = self._stats
        ready = stats.waiting_for() is None
        yield GaugeMetricFamily("fyke_ready", "1 once compiled, joined and restored.", ready)
        yield _histogram("fyke_commit_seconds", "Time to commit a transaction.", stats.commits)
        yield _histogram("fyke_restore_seconds", "Time to restore a partition.", stats.restores)
        yield from _counters(stats)
        yield from _partitions(stats)
        yield from _jobs(stats)
        yield from _models(stats)


def _counters(stats: Stats) -> Iterator[Metric]:
    for name in COUNTERS.keys() | stats.totals.keys() - {"reward"}:
        label, meaning = COUNTERS.get(name, ("label", name))
        family = CounterMetricFamily(f"fyke_{name}", meaning, labels=[label] if label else [])
        # A counter that first appears above zero shows no increase, and so raises no alert.
        zeros = {topic: 0 for topic, _ in stats.partitions} if label == "topic" else {}
        for value, total in (zeros | stats.totals[name]).items():
            family.add_metric([value], total)
        yield family
    # Rewards can be negative, so their sum is no counter.
    rewards = {(model,): total for model, total in stats.totals["reward"].items()}
    yield _gauge("fyke_reward_sum", "Sum of the rewards learned from.", ["model"], rewards)


def _partitions(stats: Stats) -> Iterator[Metric]:
    labels = ["topic", "partition"]
    owned = {(topic, str(number)): each for (topic, number), each in stats.partitions.items()}
    lags = {key: each.lag for key, each in owned.items()}
    yield _gauge("fyke_lag_records", "Input offsets not yet committed.", labels, lags)
    restoring = {key: each.restoring for key, each in owned.items()}
    yield _gauge("fyke_restoring", "1 while an owned partition is restored.", labels, restoring)
    streams = {key: each.status.get("streams") for key, each in owned.items()}
    yield _gauge("fyke_open_streams", "Streams that are open.", labels, streams)


def _jobs(stats: Stats) -> Iterator[Metric]:
    scans = {(topic,): status for topic, status in stats.jobs.items() if "rules" in status}
    rules = {key: status["rules"] for key, status in scans.items()}
    yield _gauge("fyke_rules", "Rules in use.", ["topic"], rules)
    failed = {key: bool(status.get("reload_error")) for key, status in scans.items()}
    yield _gauge("fyke_rules_stale", "1 while changed rules fail to load.", ["topic"], failed)
    caches = {key: status.get("cache", {}) for key, status in scans.items()}
    for size, meaning in ("states", "States in the DFA's cache."), ("bytes", "The cache's memory."):
        sizes = {key: cache.get(size) for key, cache in caches.items()}
        yield _gauge(f"fyke_dfa_cache_{size}", meaning, ["topic"], sizes)
    meaning = "Times that the DFA's cache filled up and was emptied."
    clears = CounterMetricFamily("fyke_dfa_cache_clears", meaning, labels=["topic"])
    for key, cache in caches.items():
        clears.add_metric(key, cache.get("clears", 0))
    yield clears


def _models(stats: Stats) -> Iterator[Metric]:
    models = {(name,): model for name, model in islice(stats.models().items(), MAX_LABELS)}
    now = time.time()

    def seconds_since(field: str, otherwise: float | None) -> dict[tuple[str], float | None]:
        return {
            key: max(0.0, now - model[field] / 1000) if model.get(field) else otherwise
            for key, model in models.items()
        }

    states = {key: model["states"] for key, model in models.items()}
    yield _gauge("fyke_model_states", "States that a model has seen.", ["model"], states)
    diverged = {key: bool(model.get("diverged")) for key, model in models.items()}
    yield _gauge("fyke_model_diverged", "1 if a model's values diverged.", ["model"], diverged)
    meaning = "Time since a model's policy was published."
    yield _gauge("fyke_policy_age_seconds", meaning, ["model"], seconds_since("published", None))
    meaning = "How long learning has waited to be published; 0 if none waits."
    waits = seconds_since("unpublished_since", 0)
    yield _gauge("fyke_policy_behind_seconds", meaning, ["model"], waits)


def _gauge(name: str, meaning: str, labels: list[str], values: dict[Any, Any]) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=labels)
    for key, value in values.items():
        if value is not None:
            family.add_metric(key, value)
    return family


def _histogram(name: str, meaning: str, durations: Durations) -> Metric:
    bounds = map(floatToGoString, durations.BOUNDS)
    buckets = list(zip(bounds, accumulate(durations.buckets), strict=True))
    return HistogramMetricFamily(name, meaning, buckets=buckets, sum_value=durations.total)

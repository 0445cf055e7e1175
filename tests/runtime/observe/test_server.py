import asyncio
import json
import logging
import socket

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families

from fyke.core.errors import FykeError
from fyke.local.ports import HOST, free_port
from fyke.runtime.observe.logs import JsonFormatter, TextFormatter
from fyke.runtime.observe.server import serving
from fyke.runtime.observe.stats import MAX_LABELS, OTHER, PartitionStats, Stats
from fyke.runtime.observe.status import RewardCurve
from fyke.settings.http import HttpSettings


@pytest.fixture
def stats():
    return Stats()


@pytest.fixture
async def ask(stats):
    settings = HttpSettings(port=free_port(), stuck_after="1ms")
    async with serving(settings, stats), aiohttp.ClientSession() as session:

        async def request(path, method="GET", **options):
            url = f"http://{HOST}:{settings.port}{path}"
            async with session.request(method, url, **options) as response:
                return response.status, await response.text()

        yield request


async def samples(ask):
    families = text_string_to_metric_families((await ask("/metrics"))[1])
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


async def test_readiness_waits_for_the_compiler_and_every_restore(stats, ask):
    assert await ask("/readyz") == (503, "compiling\n")
    stats.phase = "running"
    stats.partitions = {("in", 0): PartitionStats(restoring=False), ("in", 1): PartitionStats()}
    assert await ask("/readyz") == (503, "restoring 1 of 2 partitions\n")
    assert await ask("/healthz") == (200, "ok\n")
    stats.partitions["in", 1].restoring = False
    assert await ask("/readyz") == (200, "ok\n")


async def test_liveness_fails_while_a_call_is_stuck(stats, ask):
    with stats.working():
        await asyncio.sleep(0.01)
        assert (await ask("/healthz"))[0] == 503
    assert (await ask("/healthz"))[0] == 200


async def test_metrics_keep_their_totals_within_bounded_labels(stats, ask):
    stats.partitions["in", 3] = PartitionStats(lag=7)
    stats.count({("matches", 'odd "rule"\n'): 2, ("reward", "m"): -1.5})
    stats.count({("matches", f"rule-{n}"): 1 for n in range(MAX_LABELS + 99)})
    for seconds in 0.001, 0.02, 100:
        stats.commits.add(seconds)
    values = await samples(ask)
    assert values["fyke_matches_total", 'odd "rule"\n'] == 2
    assert values["fyke_matches_total", OTHER] == 100
    assert sum(name == "fyke_matches_total" for name, *_ in values) == MAX_LABELS + 1
    assert values["fyke_reward_sum", "m"] == -1.5
    assert values["fyke_lag_records", "3", "in"] == 7
    assert values["fyke_gap_records_total", "in"] == 0
    buckets = [values["fyke_commit_seconds_bucket", le] for le in ("0.01", "0.025", "+Inf")]
    assert buckets == [1, 2, 3]


async def test_the_port_is_read_only_and_answers_only_to_loopback_names(ask):
    assert (await ask("/", "POST"))[0] == 405
    hosts = {"LocalHost:1": 200, "[::1]": 200, "site.example": 421, "localhost:x": 421}
    assert {host: (await ask("/", headers={"Host": host}))[0] for host in hosts} == hosts


async def test_a_port_in_use_is_named(stats):
    with socket.create_server((HOST, 0)) as taken, pytest.raises(FykeError, match="already in use"):
        async with serving(HttpSettings(port=taken.getsockname()[1]), stats):
            pass


def test_a_long_reward_curve_stays_small_and_keeps_its_means():
    curve, reward = RewardCurve(), 0
    for second in range(1, 10_001):
        reward += 10 * (1 if second <= 5000 else 3)
        curve.add(10 * second, reward)
    points = curve.points()
    assert len(points) <= 61
    assert (points[0][1], points[-1]) == (1, (100_000, 3))
    assert sum(mean == 1 for _, mean in points) >= 10


def test_log_lines_stay_one_line():
    record = logging.makeLogRecord(
        {"name": "fyke", "levelname": "INFO", "msg": "a %s", "args": ("b\n\x1b",), "partition": 2}
    )
    entry = json.loads(JsonFormatter().format(record))
    assert entry.pop("time").endswith("+00:00")
    assert entry == {"level": "info", "logger": "fyke", "message": "a b\n\x1b", "partition": 2}
    assert TextFormatter().format(record).endswith(r"info    a b\x0a\x1b")

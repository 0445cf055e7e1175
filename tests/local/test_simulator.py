import re
import tomllib
from collections import Counter, defaultdict

import pytest

import fyke
from fyke.local import simulator
from fyke.local.demo.scene import SETTINGS_FILE
from tests.service.driver import Service, table

SETTINGS = tomllib.loads(SETTINGS_FILE.read_text())
MODEL = SETTINGS["learn"]["model"]["remedies"]


def steps(text):
    """Count what followed each (failure, remedy) in a log."""
    incidents, counts = defaultdict(list), defaultdict(Counter)
    for number, event in re.findall(r"incident=(\d+) (.*)", text):
        incidents[number].append(event)
    for events in incidents.values():
        for at in range(0, len(events) - 1, 2):
            counts[events[at], events[at + 1]][events[at + 2]] += 1
    return counts


def test_the_log_follows_the_stated_odds():
    counts = steps("".join(simulator.log(10_000)))
    assert len(counts) == 16
    for pair, followers in counts.items():
        seen = {event: count / followers.total() for event, count in followers.items()}
        assert seen == pytest.approx(simulator.outcomes(*pair), abs=0.05)


def test_the_best_remedy_for_a_deadlock_is_not_the_greedy_one():
    moves, rewards = simulator.matrices()
    best = fyke.solve(moves, rewards, MODEL["gamma"]).best
    assert [simulator.REMEDIES[action] for action in best] == [
        "adding a worker",
        "dropping caches",
        "failing over",
        "restarting worker",
    ]
    assert simulator.REMEDIES[rewards[3].argmax()] == "failing over"


def test_the_optimal_policy_is_learned_from_the_log_across_a_sigkill(kafka, tmp_path):
    text = "".join(simulator.log(3000, seed=5))
    # The cut is inside a remedy's name, and so inside a match and inside several episodes.
    cut = text.index(" dropping caches", len(text) // 2) + 5
    with Service(kafka, tmp_path) as service:

        def ship(part):
            chunks = [part[at : at + 777].encode() for at in range(0, len(part), 777)]
            service.produce(service.chunks, [(b"service.log", chunk) for chunk in chunks])

        service.configure(
            SETTINGS_FILE.with_name(SETTINGS["scan"]["rules"]),
            {"remedies": MODEL},
            partitions=2,
            kafka={"session_timeout_ms": 3000},
            learn={"steps": service.topic("steps"), "window": "1h"},
        )
        first = service.start()
        ship(text[:cut])
        service.until(lambda: service.policies().get("remedies", {}).get("updates"), "policy")
        first.kill()
        ship(text[cut:])
        service.start()
        policy = service.policy("remedies", updates=text.count(" WARN "))
        assert service.read(service.rejections) == []

    rows, counts = table(policy), steps(text)
    optimal = fyke.solve(*simulator.matrices(), MODEL["gamma"])
    for failure, best, value in zip(simulator.FAILURES, optimal.best, optimal.values, strict=True):
        learned, q, visits = rows[failure]
        assert learned == best
        assert q[best] == pytest.approx(value, abs=0.08)
        assert visits == [counts[failure, remedy].total() for remedy in simulator.REMEDIES]

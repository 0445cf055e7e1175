"""A simulated service that only writes a log: `python -m fyke.local.simulator > service.log`.

Things fail, a watchdog tries remedies at random, and each incident ends in a recovery or in a
call for help. Incidents overlap, among lines about other things. The odds below are what fyke
has to discover from the text; `matrices` states them for `fyke.solve`, to check it.
"""

import random
import sys
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import count, islice

import click
import numpy as np

from fyke.core.records import Floats

FAILURES = ("queue full", "out of memory", "database timeout", "deadlock")
REMEDIES = ("restarting worker", "adding a worker", "dropping caches", "failing over")
RECOVERED, PAGED = "recovered", "paging on-call"
REWARDS = {RECOVERED: 1, PAGED: -1}

# No restart cures a deadlock. It leaves a full queue, which is easy to cure, and so it is the
# best remedy, though only failing over ever helps at once.
_EFFECTS = {
    ("queue full", "adding a worker"): {RECOVERED: 0.8},
    ("queue full", "restarting worker"): {RECOVERED: 0.2},
    ("out of memory", "dropping caches"): {RECOVERED: 0.75},
    ("out of memory", "restarting worker"): {RECOVERED: 0.2, "queue full": 0.1},
    ("database timeout", "failing over"): {RECOVERED: 0.7},
    ("database timeout", "adding a worker"): {"deadlock": 0.4},
    ("deadlock", "restarting worker"): {"queue full": 0.9},
    ("deadlock", "failing over"): {RECOVERED: 0.2},
}
_PAGED_IF_NO_EFFECT = 0.25
_AT_ONCE = 3
_START = datetime(2030, 1, 1)
_PAGES = ("/", "/cart", "/checkout", "/search?q=nets", "/account")


def outcomes(failure: str, remedy: str) -> dict[str, float]:
    """Return the probability of each thing that can follow a remedy."""
    effects = _EFFECTS.get((failure, remedy), {})
    rest = 1 - sum(effects.values())
    return {**effects, PAGED: rest * _PAGED_IF_NO_EFFECT, failure: rest * (1 - _PAGED_IF_NO_EFFECT)}


def matrices() -> tuple[Floats, Floats]:
    """Return P and R as `fyke.solve` takes them, in the order of `FAILURES` and `REMEDIES`."""
    rows = [outcomes(failure, remedy) for failure in FAILURES for remedy in REMEDIES]
    moves = [[row.get(failure, 0.0) for failure in FAILURES] for row in rows]
    rewards = [sum(row.get(end, 0.0) * pay for end, pay in REWARDS.items()) for row in rows]
    return np.array(moves), np.array(rewards).reshape(len(FAILURES), len(REMEDIES))


def log(incidents: int | None = None, seed: int = 0) -> Iterator[str]:
    """Yield the lines of a log that holds this many whole incidents, or that never ends."""
    rng = random.Random(seed)
    waiting = (_incident(number, rng) for number in islice(count(1), incidents))
    under_way = list(islice(waiting, _AT_ONCE))
    clock = _START
    while under_way:
        incident = rng.choice(under_way)
        if entry := chatter(rng) if rng.random() < 0.4 else next(incident, None):
            clock += timedelta(milliseconds=rng.randrange(1, 200))
            yield f"{clock.isoformat(timespec='milliseconds')}Z {entry}\n"
        else:
            under_way.remove(incident)
            under_way += islice(waiting, 1)


def chatter(rng: random.Random) -> str:
    """Return a log entry that is no part of any incident."""
    page, client = rng.choice(_PAGES), f"192.0.2.{rng.randrange(1, 255)}"
    return f"INFO {client} GET {page} 200 {rng.randrange(2, 300)}ms"


def _incident(number: int, rng: random.Random) -> Iterator[str]:
    situation = rng.choice(FAILURES)
    while situation in FAILURES:
        remedy = rng.choice(REMEDIES)
        yield f"ERROR incident={number} {situation}"
        yield f"WARN incident={number} {remedy}"
        odds = outcomes(situation, remedy)
        [situation] = rng.choices(list(odds), list(odds.values()))
    yield f"{'INFO' if situation == RECOVERED else 'FATAL'} incident={number} {situation}"


@click.command()
@click.option("--incidents", type=click.IntRange(0), default=2000, show_default=True)
@click.option("--seed", type=int, default=0, show_default=True)
def _main(incidents: int, seed: int) -> None:
    """Print the log of a simulated service."""
    sys.stdout.writelines(log(incidents, seed))


if __name__ == "__main__":
    _main()

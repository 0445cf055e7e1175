"""One worker runs for ten minutes under steady load: lines, chunks of streams that are closed or
left to idle out and never named again, transitions of two learners at home and forwarded, and
rejections. Its resident size is read every second. Growth is the median of the last fifth of the
run less that of the second fifth; the first is left for caches to fill.
"""

import itertools
import random
import statistics
import time

from fyke.local.broker import Cluster
from fyke.local.tether import scratch_folder
from tests.bench import corpus
from tests.bench.harness import Bench
from tests.service.driver import Service, transition

MODELS = {
    "q": {"algorithm": "q-learning", "actions": 4, "id_window": 10_000},
    "r": {"algorithm": "rmax", "actions": 4, "reward_range": [0, 1], "id_window": 10_000},
}
PARTITIONS = 4
EACH_SECOND = 2000
"""Records on each of the three inputs."""


def _traffic(service):
    """Yield (topic, value, key, partition) without end."""
    rng, text = random.Random(0), corpus.log(16 << 20, 2)
    lines = text.splitlines()
    for number in itertools.count():
        yield service.lines, lines[number % len(lines)], None
        stream, start = number // 10, rng.randrange(len(text))
        closes = number % 20 == 9
        yield service.chunks, None if closes else text[start : start + 500], b"s%d" % stream
        state, action = rng.randrange(200), rng.randrange(4)
        reward = float("nan") if number % 500 == 0 else rng.random()
        move = transition(state, action, reward, (state + rng.randrange(4)) % 200, id=number)
        yield service.transitions, move, rng.choice([b"q", b"r"]), rng.randrange(PARTITIONS)


def main():
    bench = Bench(__doc__)
    seconds = 20 if bench.parse().quick else 600
    with (
        Cluster() as cluster,
        scratch_folder("fyke-bench-") as folder,
        Service(cluster.bootstrap, folder) as service,
    ):
        service.configure(
            corpus.rule_sets()["alerts"], MODELS, PARTITIONS, scan={"idle_close": "20s"}
        )
        worker = service.start()
        service.until(service.members, "group")
        producer, traffic, sizes = service.producer(), _traffic(service), []
        began = time.monotonic()
        for tenth in range(10 * seconds):
            for record in itertools.islice(traffic, 3 * EACH_SECOND // 10):
                producer.produce(*record)
            producer.poll(0)
            time.sleep(max(0, began + (tenth + 1) / 10 - time.monotonic()))
            if tenth % 10 == 0:
                sizes.append(worker.memory() / 1e6)
        assert producer.flush(60) == 0
        service.settle()
        sent = seconds * EACH_SECOND
        usable = sent - sent // 500
        service.until(lambda: sum(p["updates"] for p in service.policies().values()) == usable)
    fifths = [statistics.median(sizes[n * seconds // 5 : (n + 1) * seconds // 5]) for n in range(5)]
    print("MB by fifths of the run:", *(f"{size:.1f}" for size in fifths))
    bench.row(f"soak of {seconds} s, memory", "Kafka", max(sizes), "MB", lower_is_better=True)
    bench.row(
        f"soak of {seconds} s, growth", "Kafka", fifths[4] - fifths[1], "MB", lower_is_better=True
    )


if __name__ == "__main__":
    main()

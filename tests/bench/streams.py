"""A worker on default settings opens a million streams, each with a name of 24 bytes and a log line
cut at a random place. Memory is the peak of its resident size, less that of the same worker when
idle. A second worker then restores them all, and every thousandth stream finishes a match.
"""

import random
import time

from fyke.local.broker import Cluster
from fyke.local.tether import scratch_folder
from tests.bench import corpus
from tests.bench.harness import Bench
from tests.service.driver import Service


def _name(number):
    return b"node-%07d/var/app.log" % number


def main():
    bench = Bench(__doc__)
    count = 20_000 if bench.parse().quick else 1_000_000
    lines, rng = corpus.log(4 << 20, 1).splitlines(), random.Random(0)
    cut = [line[: rng.randrange(len(line) + 1)] for line in lines]
    rules = corpus.rule_sets()["alerts"] | {"probe": "still open"}
    with (
        Cluster() as cluster,
        scratch_folder("fyke-bench-") as folder,
        Service(cluster.bootstrap, folder) as service,
    ):
        service.configure(rules, partitions=4)
        worker = service.start()
        service.produce(service.chunks, [(b"first", lines[0])])
        service.settle()
        idle = worker.memory()
        chunks = (
            (_name(n), cut[n % len(cut)] + (b"" if n % 1000 else b"still ")) for n in range(count)
        )
        service.produce(service.chunks, chunks)
        service.settle()

        def memory(what, worker):
            added = (worker.memory("VmHWM") - idle) / 1e6
            bench.row(
                f"{count:,} open streams, {what}",
                "Kafka",
                added,
                "MB over idle",
                lower_is_better=True,
            )

        memory("memory", worker)
        worker.stop()
        service.produce(service.chunks, ((_name(n), b"open") for n in range(0, count, 1000)))
        began = time.perf_counter()
        worker = service.start()
        service.settle()
        seconds = time.perf_counter() - began
        assert sum(match["rule"] == "probe" for match in service.matches()) == count // 1000
        memory("memory to restore", worker)
        bench.row(
            f"{count:,} open streams, start and restore",
            "Kafka",
            seconds,
            "s",
            lower_is_better=True,
        )


if __name__ == "__main__":
    main()

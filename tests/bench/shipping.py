"""`fyke send` and `fyke tail` against kcat, which is C on librdkafka, on one local broker. Times
are of the whole command, start-up included, and the better of two runs. Both send with one key and
an idempotent producer. kcat copies transitions and matches as they are, while fyke converts them
between JSON and MessagePack.
"""

import json
import random
import shutil
import subprocess
import time

import msgpack

from fyke.core.records import from_pairs
from fyke.local.broker import Cluster
from fyke.local.tether import scratch_folder
from tests.bench import corpus
from tests.bench.backlog import Broker
from tests.bench.harness import Bench, best_of
from tests.service.driver import Service
from tests.support import FYKE


def _transitions(count):
    rng = random.Random(0)
    moves = (
        {"state": rng.randrange(500), "action": rng.randrange(6), "reward": rng.random()}
        | {"next_state": rng.randrange(500), "terminated": rng.random() < 0.02}
        for _ in range(count)
    )
    return "".join(json.dumps(move) + "\n" for move in moves).encode()


def _matches(count):
    for n in range(count):
        match = {"rule": f"rule-{n % 40}", "stream": f"host-{n % 1000}", "end": 131 * n}
        place = {"topic": "logs", "partition": 0, "offset": n, "timestamp": 1_800_000_000_000 + n}
        yield match["stream"].encode(), msgpack.packb(match | place)


class _Runs:
    def __init__(self, service):
        self._service = service
        self._runs = 0

    def send(self, command):
        """Return the seconds that `command(topic)` takes on a new topic, and the records sent."""
        self._runs += 1
        topics = [self._service.topic(f"{self._runs}-{n}") for n in range(2)]
        self._service.create(*topics)
        waiting = list(topics)
        seconds, _ = best_of(lambda: subprocess.run(command(waiting.pop()), check=True), 2)
        sent = sum(self._service.ends(topics[0]).values())
        for topic in topics:
            self._service.delete(topic)
        return seconds, sent

    def follow(self, command, size):
        """Return the seconds until a follower has committed `size` bytes of chunks."""
        service = self._service
        service.create(service.chunks)
        began = time.perf_counter()
        sender = service.launch(command(service.chunks))
        service.until(lambda: sum(service.ends(service.chunks).values()) > size >> 16)
        sender.stop()
        return time.perf_counter() - began

    def read(self, command):
        """Return the seconds that a command takes to fill a file, and that file."""
        path = self._service.folder / "out"

        def run():
            with path.open("wb") as out:
                subprocess.run(command, stdout=out, check=True)

        return best_of(run, 2)[0], path


def main():
    bench = Bench(__doc__)
    rounds = 1 if bench.parse().quick else 32
    kcat = shutil.which("kcat") or bench.parser.error("kcat is not installed")
    with (
        Cluster(full_speed=True) as cluster,
        scratch_folder("fyke-bench-") as folder,
        Service(cluster.bootstrap, folder) as service,
    ):
        runs, log, moves = _Runs(service), folder / "app.log", folder / "moves.jsonl"
        log.write_bytes(corpus.log(16 << 20, 1) * rounds)
        moves.write_bytes(_transitions(100_000) * rounds)
        broker = ["-b", cluster.bootstrap]

        def send(path, *options):
            return lambda topic: [*FYKE, "send", *broker, topic, path, *options]

        def peer(path):
            options = ["-k", "app.log", "-X", "enable.idempotence=true", "-l", path]
            return lambda topic: [kcat, "-P", *broker, "-t", topic, *options]

        seconds, _ = runs.send(send(log, "--as", "chunks"))
        bench.row("send, chunks", "command", log.stat().st_size / seconds / 1e6, "MB/s")
        for name, path, options in [
            ("lines", log, ["--as", "lines", "--stream", "app.log"]),
            ("transitions from JSON Lines", moves, ["--model", "app.log"]),
        ]:
            (seconds, count), (peer_seconds, peer_count) = map(
                runs.send, (send(path, *options), peer(path))
            )
            assert count == peer_count, (count, peer_count)
            rate, peer_rate = count / seconds / 1e6, count / peer_seconds / 1e6
            bench.row(f"send, {name}", "command", rate, "million/s", "kcat", peer_rate)
        seconds = runs.follow(send(log, "--as", "chunks", "--follow"), log.stat().st_size)
        bench.row("send --follow, a backlog", "command", log.stat().st_size / seconds / 1e6, "MB/s")

        service.create(service.output)
        share = from_pairs(list(_matches(100_000)))
        count = Broker(cluster.bootstrap).fill(service.output, [share], 100_000 * rounds, 1 << 19)
        seconds, out = runs.read([*FYKE, "tail", *broker, service.output, "--until-end"])
        lines = out.read_bytes()
        assert lines.count(b"\n") == count
        assert json.loads(lines[-300:].splitlines()[-1])["offset"] == 99_999
        # With its default queue, librdkafka pauses for a second whenever that is full.
        quick = ["-X", "queued.min.messages=10000000", "-X", "queued.max.messages.kbytes=2000000"]
        peer_seconds, _ = runs.read([kcat, "-C", *broker, "-t", service.output, "-eq", *quick])
        rate, peer_rate = count / seconds / 1e6, count / peer_seconds / 1e6
        bench.row("tail, matches", "command", rate, "million/s", "kcat", peer_rate)


if __name__ == "__main__":
    main()

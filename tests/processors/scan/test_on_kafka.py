"""Signals, the chain and a reload, in a worker on Apache Kafka that is killed on the way."""

from collections import Counter
from itertools import pairwise

import msgpack

from tests.processors.scan.test_chain import NAMES, text, walk
from tests.service.driver import Service

RULES = [{"id": name, "pattern": name, "emit": {"model": "m", "state": name}} for name in NAMES]


def test_signals_and_one_chain_survive_a_kill_and_rules_reload(kafka, tmp_path):
    walks = [walk(seed, 4000) for seed in range(3)]
    with Service(kafka, tmp_path) as service:
        steps, chains, flagged = map(service.topic, ("steps", "chains", "flagged"))
        scan = {"steps": steps, "chain": {"output": chains, "flagged": flagged, "rules": NAMES}}
        service.configure(RULES, partitions=3, scan=scan, kafka={"session_timeout_ms": 3000})

        def read(topic):
            return [msgpack.unpackb(message.value()) for message in service.read(topic)]

        def send(first, stop):
            for k, names in enumerate(walks):
                chunks = (text(names)[at : at + 1000] for at in range(first, stop, 1000))
                service.produce(service.chunks, [(b"%d" % k, c) for c in chunks], partition=k)

        worker = service.start()
        send(0, 8000)
        service.settle()
        send(8000, 16_000)
        worker.kill()
        worker = service.start()
        send(16_000, 30_000)
        service.produce(service.chunks, [(b"odd", b"login clo")], partition=1)
        service.settle()

        service.write_rules([{"id": "new", "pattern": "fresh"}, *RULES])
        service.until(lambda: "reloaded the rules" in worker.log, "the reload")
        service.until(lambda: (read(chains) or [{}])[-1].get("steps") == 3 * 3999, "the chain")
        service.produce(service.chunks, [(b"odd", b"se fresh")], partition=1)
        service.until(lambda: read(chains)[-1]["steps"] > 3 * 3999, "the last step")

        chain = read(chains)[-1]
        counts = sum((Counter(pairwise(names)) for names in walks), Counter([("login", "close")]))
        rows = zip(chain["from"], chain["to"], chain["counts"], strict=True)
        assert {(NAMES[i], NAMES[j]): count for i, j, count in rows} == counts
        assert [(step["stream"], step["rule"]) for step in read(flagged)] == [("odd", "close")]
        emitted = read(steps)
        for k, names in enumerate(walks):
            assert [step["state"] for step in emitted if step["episode"] == str(k)] == names
        odd = [(m["rule"], m["end"]) for m in service.matches() if m["stream"] == "odd"]
        assert odd == [("login", 5), ("close", 11), ("new", 17)]

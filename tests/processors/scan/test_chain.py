"""The Markov chain between rules, from the partitions that scan to the one that learns."""

import json
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from tests.processors.scan.partition import Partition, make_jobs, pick, write_rules
from tests.support import run_fyke

NAMES = ["close", "login", "read", "write"]
RULES = [{"id": name, "pattern": name} for name in NAMES]
MATRIX = np.array([[0, 1, 0, 0], [0, 0, 0.7, 0.3], [0.2, 0, 0.5, 0.3], [0.6, 0, 0.4, 0]])


def walk(seed, count):
    rng, node, names = np.random.default_rng(seed), 1, []
    for draw in rng.random(count):
        names.append(NAMES[node])
        node = np.searchsorted(MATRIX[node].cumsum(), draw)
    return names


def text(names):
    return "".join(f"{name}\n" for name in names).encode()


class Cluster:
    def __init__(self, folder, rules=RULES, chain=None, **source):
        scan, learn = make_jobs(folder, rules, {"chain": chain or {}}, **source)
        self.parts, self.home = [Partition(scan, 0), Partition(scan, 1)], Partition(learn)

    def feed(self, number, *values, **options):
        part = self.parts[number]
        part.feed(*values, **options)
        self.home.feed(*part.topics.pop(self.home.job.input, []))

    def published(self):
        self.home.wait(2)
        return self.home.read("fyke.chains")[-1]

    def counts(self):
        chain = self.published()
        rows = zip(chain["from"], chain["to"], chain["counts"], strict=True)
        return {(chain["states"][i], chain["states"][j]): count for i, j, count in rows}


def test_one_chain_across_partitions_and_restarts(tmp_path):
    cluster = Cluster(tmp_path)
    walks = [walk(seed, 6000) for seed in range(4)]
    for first in range(0, 40_000, 3333):
        for k, names in enumerate(walks):
            cluster.feed(k % 2, text(names)[first : first + 3333], key=b"%d" % k)
        for part in [*cluster.parts, cluster.home]:
            part.restart(compact=True)
    counts = sum((Counter(pairwise(names)) for names in walks), Counter())
    assert cluster.counts() == counts
    assert cluster.home.read("fyke.flagged") == []

    chain = cluster.published()
    seen = np.array([[counts[a, b] for b in NAMES] for a in NAMES], float)
    seen /= seen.sum(axis=1, keepdims=True)
    values, vectors = np.linalg.eig(seen.T)
    steady = vectors[:, np.argmax(values.real)].real
    assert (chain["states"], chain["version"], chain["cut"]) == (NAMES, 1, False)
    assert chain["steady"] == pytest.approx(steady / steady.sum(), abs=1e-8)
    assert chain["probabilities"] == pytest.approx(seen[chain["from"], chain["to"]])

    cluster.feed(1, b"login\nclose\n", key=b"intruder", timestamp=9)
    flagged = cluster.home.read("fyke.flagged")
    fields = ("stream", "previous", "rule", "end", "topic", "partition", "timestamp")
    assert pick(flagged, *fields) == [("intruder", "login", "close", 11, "in", 1, 9)]
    cluster.home.restart()
    assert cluster.published()["version"] == 2


def test_no_step_spans_a_close_a_gap_or_a_long_silence(tmp_path):
    cluster = Cluster(tmp_path, [{"id": name, "pattern": rf"{name}\b"} for name in NAMES])
    cluster.feed(0, b"login read", None, b"login write ", None)
    cluster.feed(0, b"write ")
    cluster.parts[0].commit(cluster.parts[0].processor.gap("in"))
    cluster.feed(0, b"close ")
    cluster.parts[0].wait(8 * 86_400)
    assert cluster.parts[0].stored() == {}
    cluster.feed(0, b"close ")
    assert cluster.counts() == {("login", "read"): 1, ("login", "write"): 1}


def test_records_chain_by_key_and_only_the_chosen_rules_count(tmp_path):
    cluster = Cluster(tmp_path, chain={"rules": ["*e", "login"]}, framing="records")
    cluster.feed(0, b"login", (None, b"write"), b"read", None, (None, b"close"), b"write")
    assert cluster.counts() == {("login", "write"): 1, ("write", "close"): 1}


def test_the_last_rule_is_known_by_its_id(tmp_path):
    cluster = Cluster(tmp_path)
    cluster.feed(0, b"login ")
    cluster.parts[0].restart(make_jobs(tmp_path, RULES[::-1], {"chain": {}})[0])
    cluster.feed(0, b"close ")
    assert cluster.counts() == {("login", "close"): 1}


def test_a_chain_too_large_for_a_record_keeps_its_common_steps(tmp_path):
    cluster = Cluster(tmp_path, [{"id": f"r{k}", "pattern": f"<{k}>"} for k in range(200)])
    order = [*np.random.default_rng(0).integers(0, 200, 40_000), *[5, 6] * 50]
    cluster.feed(0, "".join(f"<{k}>" for k in order).encode())
    assert cluster.published()["cut"]
    assert cluster.counts()["r5", "r6"] >= 50


def test_a_record_that_holds_no_steps_is_rejected(tmp_path):
    home = Cluster(tmp_path).home
    home.feed(b"junk", None)
    assert [reject.kind for reject in home.rejected] == ["chain", "chain"]


def test_on_files(tmp_path):
    names = [*walk(0, 20_000), "login", "close"]
    rules = write_rules(tmp_path, RULES)
    done = run_fyke("scan", "--rules", rules, "--chain", "--json", stdin=text(names))
    *flagged, chain = map(json.loads, done.stdout.splitlines())
    assert pick(flagged[-1:], "previous", "rule", "end") == [
        ("login", "close", len(text(names)) - 1)
    ]
    assert sum(chain["counts"]) == chain["steps"] == len(names) - 1
    shown = run_fyke("scan", "--rules", rules, "--chain", stdin=text(names)).stdout.decode()
    assert "login -> close" in shown and "-> write" in shown

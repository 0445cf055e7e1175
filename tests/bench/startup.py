"""What a first run waits for. Starting from an empty cache, each step compiles the kernels that the
steps before it did not, on one core, and its time is that of the whole process. The last step takes
in findings, signals, chains, steps, JSON, every learner and `solve`.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.bench.harness import Bench, best_of
from tests.support import FYKE

PLAIN = """
[scan]
rules = "plain.txt"
inputs = [{ topic = "log", framing = "chunks" }]
[learn.model]
q = { algorithm = "q-learning", actions = 2 }
r = { algorithm = "rmax", actions = 2, reward_range = [0, 1] }
"""
EVERYTHING = """
[scan]
rules = "signals.toml"
inputs = [{ topic = "log", framing = "chunks", field = "message", strip_colors = true }]
format = "json"
chain = {}
[learn]
steps = "steps"
format = "json"
[learn.model]
s = { algorithm = "sarsa", actions = 2 }
m = { algorithm = "mbie-eb", actions = 2, reward_range = [0, 1] }
l = { algorithm = "linear", actions = 2, low = [0], high = [1] }
u = { algorithm = "ucb", actions = 2 }
t = { algorithm = "thompson", actions = 2 }
"""
SIGNALS = """
include = ["starter"]
rule = [{ id = "s", pattern = 'is (?P<s>\\w+)', emit = { model = "s", state = "{s}" } }]
"""
WARM_UP = """
import pathlib, fyke
from fyke.core.records import from_pairs
from fyke.kafka import decode, encode
from fyke.runtime.jobs import make_jobs
from fyke.settings import load
for job in make_jobs(load(pathlib.Path("{}"))):
    job.warm_up()
list(decode.decode(next(encode.encode(from_pairs([(b"k", b"v")]))).seal(), 0))
"""
SOLVE = "from fyke.learning.tasks import river_swim; fyke.solve(*river_swim().matrices(), 0.95)"
STEPS = {
    "`fyke scan`": [*FYKE, "scan", "-e", "ERROR", "plain.txt"],
    "a worker with Q-learning and R-max": [sys.executable, "-c", WARM_UP.format("plain.toml")],
    "every other feature": [sys.executable, "-c", WARM_UP.format("all.toml") + SOLVE],
}


def main():
    bench = Bench(__doc__)
    bench.parse()
    files = {"plain.txt": "ERROR", "plain.toml": PLAIN, "all.toml": EVERYTHING}
    with tempfile.TemporaryDirectory() as folder:
        for name, text in (files | {"signals.toml": SIGNALS}).items():
            Path(folder, name).write_text(text)
        env = os.environ | {"FYKE_CACHE_DIR": folder}
        run = partial(subprocess.run, cwd=folder, env=env, check=True, stdout=subprocess.DEVNULL)
        bench.row("`fyke --help`", "command", best_of(lambda: run([*FYKE, "--help"]))[0], "s")
        total = 0
        for name, command in STEPS.items():
            seconds = best_of(partial(run, command), 1)[0]
            total += bench.row(f"compiling for {name}", "command", seconds, "s").value
        bench.row("compiling for all of these", "command", total, "s")


if __name__ == "__main__":
    main()

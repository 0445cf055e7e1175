"""The learners, on one core, from arrays of transitions drawn evenly from generated processes.

The bare loop is Q-learning in Numba on dense indices with a constant rate and no checks, on the
same arrays: a ceiling, not a rival. Each run starts from an empty learner. A refresh is `update`
and `policy()` on a model that was planned before, and the figure is the slowest of five. `solve`
is asked for 1e-6, and QuantEcon for the same with each of value iteration and modified policy
iteration (k = 5, 20 and 80), of which the fastest counts; its policy iteration factorises a matrix
of all the states in every round and is left out. Its set-up is not timed, and ours is. `fyke learn`
reads on a second core. It is timed as a whole process, against a Python loop over the same file
that fills a dict.
"""

import csv
import json
import subprocess
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import msgpack
import msgspec
import numba
import numpy as np
from quantecon.markov import DiscreteDP

import fyke
from fyke.learning import warm_up
from fyke.learning.chain import Chain
from tests.bench.harness import Bench, best_of
from tests.learning.worlds import grid_world, random_world
from tests.support import FYKE

FIELDS = "state", "action", "reward", "next_state", "terminated"
RATE = "million/s"
FEW = 500


@numba.njit
def bare_loop(q, state, action, reward, following, ended):
    for i in range(len(state)):
        ahead = q[following[i], 0]
        for other in range(1, q.shape[1]):
            ahead = max(ahead, q[following[i], other])
        target = reward[i] if ended[i] else reward[i] + 0.95 * ahead
        q[state[i], action[i]] += 0.1 * (target - q[state[i], action[i]])
    return q


def trained(kind, actions, columns, more=None, **options):
    learner = kind(actions, **options)
    learner.update(*columns, **more or {})
    return learner


def updates(bench, count, states, actions):
    rng = np.random.default_rng(0)
    log = random_world(states, actions, 3, rng, 0.01).samples(count, rng)
    bare, q = best_of(lambda: bare_loop(np.zeros((states, actions)), *log), 4)
    policy = trained(fyke.QLearning, actions, log, alpha=0.1).policy()
    assert np.allclose(policy.entries.q, q[policy.states])

    def row(name, kind, columns=log, more=None, **options):
        seconds, _ = best_of(lambda: trained(kind, actions, columns, more, **options))
        rates = len(columns[1]) / seconds / 1e6, RATE, "bare loop", count / bare / 1e6
        bench.row(f"{name}, {states:,} states", "library", *rates)

    row("Q-learning", fyke.QLearning)
    row("R-max counting", fyke.RMax, reward_range=(-1, 1))
    if states != FEW:
        return
    few = [column[: count // 10] for column in log]
    names = np.array([f"state-{n}" for n in range(states)], object)
    row("SARSA", fyke.SARSA, more={"next_action": np.roll(log[1], 1)})
    row("MBIE-EB counting, forgetting", fyke.MBIEEB, reward_range=(0, 1), forgetting=0.001)
    row("UCB and Thompson", fyke.Thompson)
    row("Q-learning with ids", fyke.QLearning, few, {"id": np.arange(count // 10)})
    row("Q-learning on strings", fyke.QLearning, (names[few[0]], *few[1:3], names[few[3]], few[4]))
    vectors = rng.random((count // 10 + 1, 2))
    columns, box = (vectors[:-1], *few[1:3], vectors[1:]), {"low": [0, 0], "high": [1, 1]}
    seconds, _ = best_of(lambda: trained(fyke.Linear, actions, columns, **box))
    bench.row("Linear, 8 tilings", "library", count / 10 / seconds / 1e6, RATE)
    steps = log[0] % 100, log[3] % 100
    seconds, _ = best_of(lambda: Chain().observe(*steps))
    bench.row("Markov chain, 100 nodes", "library", count / seconds / 1e6, RATE)


def single_calls(bench):
    rng = np.random.default_rng(0)
    log = random_world(500, 6, 3, rng, 0.1).samples(100_000, rng)
    rows = list(zip(*(column[:10_000].tolist() for column in log), strict=True))
    learner = trained(fyke.QLearning, 6, log)
    policy, beliefs = learner.policy(), trained(fyke.Thompson, 6, log).policy()
    for name, call in {
        "update with one transition": learner.update,
        "Policy.best": lambda state, *_: policy.best(state),
        "Policy.explore": lambda state, *_: policy.explore(state, rng),
        "Policy.explore, Thompson": lambda state, *_: beliefs.explore(state, rng),
        "Policy.update": policy.update,
    }.items():
        seconds, _ = best_of(lambda call=call: [call(*row) for row in rows])
        bench.row(name, "library", seconds / len(rows) * 1e6, "µs", lower_is_better=True)
    log = random_world(500, 6, 3, rng, 0.1).samples(1_000_000, rng)
    seconds, estimate = best_of(lambda: fyke.evaluate(policy, *log))
    assert estimate.supported
    bench.row("evaluate", "library", 1 / seconds, RATE)


def worlds(states):
    rng = np.random.default_rng(1)
    return {"random": random_world(states, 4, 3, rng), "grid": grid_world(round(states**0.5), rng)}


def planning(bench, count, states):
    rng = np.random.default_rng(2)
    for name, world in worlds(states).items():
        learner = trained(fyke.RMax, 4, world.samples(count, rng), reward_range=(-1, 1))
        where = f"{name}, {world.shape[0]:,} states"
        seconds, _ = best_of(learner.policy, 1)
        bench.row(
            f"R-max first plan, {where}", "library", 1000 * seconds, "ms", lower_is_better=True
        )
        for size in 1, 100:

            def refresh(learner=learner, world=world, size=size):
                learner.update(*world.samples(size, rng))
                learner.policy()

            seconds = max(best_of(refresh, 1)[0] for _ in range(5))
            feature = f"R-max refresh after {size}, {where}"
            bench.row(feature, "library", 1000 * seconds, "ms", lower_is_better=True)


def fastest_of(peer):
    """Return the time and the values of QuantEcon's fastest method."""
    peer.solve("mpi", max_iter=1)
    fastest, values = np.inf, None
    for method, options in [*(("mpi", {"k": k}) for k in (20, 5, 80)), ("vi", {})]:
        solve = partial(peer.solve, method, epsilon=2e-6, **options)
        # A method is given up once it has had half as long again as the fastest took.
        each = best_of(partial(solve, max_iter=4), 1)[0] / 4
        most = int(min(1.5 * fastest / each + 3, 100_000))
        seconds, result = best_of(partial(solve, max_iter=most), 1)
        if result.num_iter < most:
            seconds = min(seconds, best_of(partial(solve, max_iter=most), 1)[0])
            fastest, values = min(fastest, seconds), result.v
    return fastest, values


def solving(bench, states):
    for name, world in worlds(states).items():
        matrix, rewards = world.matrices()
        pairs = np.divmod(np.arange(rewards.size), 4)
        for gamma in 0.95, 0.99:
            theirs, values = fastest_of(DiscreteDP(rewards.ravel(), matrix, gamma, *pairs))
            seconds, solution = best_of(partial(fyke.solve, matrix, rewards, gamma))
            assert np.abs(solution.values - values).max() < 2e-6
            feature = f"solve, {name}, {len(rewards):,} states, γ = {gamma}"
            figures = 1000 * seconds, "ms", "QuantEcon", 1000 * theirs
            bench.row(feature, "library", *figures, lower_is_better=True, headline=gamma == 0.95)


def python_learns(path):
    q = defaultdict(lambda: [0.0] * 6)
    with path.open("r" if path.suffix == ".csv" else "rb") as file:
        if path.suffix == ".csv":
            lines = csv.reader(file)
            next(lines)
            rows = ((int(s), int(a), float(r), int(n), e == "True") for s, a, r, n, e in lines)
        else:
            maps = (
                map(msgspec.json.decode, file)
                if path.suffix == ".jsonl"
                else msgpack.Unpacker(file)
            )
            rows = map(dict.values, maps)
        for state, action, reward, following, ended in rows:
            target = reward if ended else reward + 0.95 * max(q[following])
            q[state][action] += 0.1 * (target - q[state][action])
    return q


def files(bench, count):
    rng, part = np.random.default_rng(3), 100_000
    log = random_world(500, 6, 3, rng, 0.01).samples(part, rng)
    rows = list(
        zip(
            *(np.round(c, 4).tolist() if c.dtype == float else c.tolist() for c in log), strict=True
        )
    )
    maps = [dict(zip(FIELDS, row, strict=True)) for row in rows]
    bodies = {
        "csv": "".join(",".join(map(str, row)) + "\n" for row in rows).encode(),
        "jsonl": "".join(json.dumps(row) + "\n" for row in maps).encode(),
        "msgpack": b"".join(map(msgpack.packb, maps)),
    }
    options = "--algorithm", "q-learning", "--actions", "6", "--alpha", "0.1", "--json"
    with tempfile.TemporaryDirectory() as folder:
        for suffix, body in bodies.items():
            path = Path(folder) / f"log.{suffix}"
            header = (",".join(FIELDS) + "\n").encode() if suffix == "csv" else b""
            path.write_bytes(header + body * (count // part))
            command = [*FYKE, "learn", path, *options]
            seconds, output = best_of(lambda command=command: subprocess.check_output(command), 2)
            theirs, q = best_of(lambda path=path: python_learns(path), 1)
            record = json.loads(output)
            assert np.allclose(record["q"], [q[state] for state in record["states"]])
            rates = count / seconds / 1e6, RATE, "Python loop", count / theirs / 1e6
            bench.row(f"fyke learn, {count:,} transitions, {suffix}", "command", *rates)


def main():
    bench = Bench(__doc__)
    bench.parser.add_argument("parts", nargs="*", help="updates, calls, planning, solve, files")
    args = bench.parse()
    count, states = (400_000, 4096) if args.quick else (10_000_000, 100_000)
    warm_up(fyke.RMax(4, reward_range=(0, 1)).options)
    parts = {
        "updates": lambda: (updates(bench, count, FEW, 6), updates(bench, count, states, 4)),
        "calls": lambda: single_calls(bench),
        "planning": lambda: planning(bench, count, states),
        "solve": lambda: solving(bench, states),
        "files": lambda: files(bench, count // 2),
    }
    for name in args.parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()

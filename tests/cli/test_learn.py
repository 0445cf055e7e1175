import gzip
import json

import msgpack
import numpy as np
import pytest
from click.testing import CliRunner

import fyke
from fyke.cli import evaluate, learn
from fyke.core.errors import FykeError
from tests.learning.worlds import gym_world, random_world
from tests.support import run_fyke

RMAX = "--algorithm", "rmax", "--actions", 3, "--reward-range", -1, 1
Q = "--algorithm", "q-learning", "--actions", 2, "--alpha", 1


def run(*args, command=learn.command):
    return CliRunner().invoke(command, list(map(str, args)), catch_exceptions=False)


def records_of(*args):
    return [json.loads(line) for line in run(*args, "--json").stdout.splitlines()]


def rows_of(columns):
    values = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in values]


def write(path, rows):
    if ".csv" in path.suffixes:
        lines = [rows[0], *(map(str, row.values()) for row in rows)]
        data = "".join(",".join(line) + "\n" for line in lines).encode()
    elif ".jsonl" in path.suffixes:
        data = "".join(json.dumps(row) + "\n" for row in rows).encode()
    else:
        data = b"".join(map(msgpack.packb, rows))
    path.write_bytes(gzip.compress(data, 1) if path.suffix == ".gz" else data)
    return path


@pytest.fixture(scope="module")
def columns():
    rng = np.random.default_rng(0)
    log = random_world(50, 3, 3, rng, 0.05).samples(50_000, rng)
    return dict(zip(("state", "action", "reward", "next_state", "terminated"), log, strict=True))


@pytest.mark.parametrize("name", ["taxi.jsonl", "taxi.csv", "taxi.msgpack", "taxi.csv.gz"])
def test_each_format_gives_the_librarys_policy(tmp_path, columns, name):
    learner = fyke.QLearning(3, 0.9)
    learner.update(**columns)
    policy, path = learner.policy(), write(tmp_path / name, rows_of(columns))
    [record] = records_of(path, "--algorithm", "q-learning", "--actions", 3, "--gamma", 0.9)
    assert (record["model"], record["updates"], record["pages"]) == ("taxi", 50_000, [])
    assert record["states"] == policy.states
    for key in ("best", "q", "counts"):
        assert record[key] == getattr(policy.entries, key).tolist()


def test_the_table_is_safe_for_a_terminal():
    rows = b"state,action,reward,terminated\n\x1b[2J,stay,0.5,true\n7,go,2,true\n"
    process = run_fyke("learn", "-", "--algorithm", "ucb", "--actions", "stay, go", stdin=rows)
    assert [line.split() for line in process.stdout.decode().splitlines()[2:]] == [
        ["state", "best", "value", "visits", "q(stay)", "q(go)"],
        ["7", "go", "2", "1", "-", "2"],
        ["\\x1b[2J", "stay", "0.5", "1", "0.5", "-"],
    ]


def test_the_plot_shows_the_value_rising(tmp_path, columns):
    path = write(tmp_path / "log.msgpack", rows_of(columns))
    result = run(path, *RMAX, "--plot", "--json")
    assert json.loads(result.stdout)["best"] == records_of(path, *RMAX)[0]["best"]
    lines = result.stderr.splitlines()
    top, *_, bottom = lines[
        lines.index(" " * 12 + "value of exploiting, averaged over the visits") + 1 :
    ][:6]
    assert float(top.split()[0]) > 5 > -5 > float(bottom.split()[0])
    assert top[12] == " " != bottom[12] and len(top) > len(bottom)
    assert lines[-1].split()[::3] == ["10", "50,000"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"reward": float("nan")}, "not a JSON object"),
        ({"reward": 5}, "outside reward_range"),
        ({"reward": "1,5"}, "must be a finite number .it is '1,5'"),
        ({"action": 3}, "unknown action 3"),
        ({"state": None}, "state is missing"),
        ({"next_state": None}, "next_state is missing"),
        ({"model": "a#b"}, "cannot contain"),
    ],
)
def test_a_bad_record_is_named_or_skipped(tmp_path, row, message):
    good = {"state": 0, "action": 0, "reward": 1, "next_state": 0}
    path = write(tmp_path / "log.jsonl", [good, good | row, good])
    with pytest.raises(FykeError, match=f"log.jsonl: line 2: .*{message}"):
        run(path, *RMAX)
    result = run(path, *RMAX, "--skip-bad", "--json")
    assert json.loads(result.stdout)["updates"] == 2
    assert "skipped 1 " in result.stderr


def test_an_empty_file_and_missing_options_are_errors(tmp_path):
    (path := tmp_path / "empty").touch()
    with pytest.raises(FykeError, match="no transition"):
        run(path, *Q)
    with pytest.raises(FykeError, match="needs reward_range"):
        run(path, "--algorithm", "rmax", "--actions", 2)
    assert "give --actions" in run(path, "--algorithm", "rmax").stderr


def test_models_come_from_the_records_and_their_options_from_the_settings(tmp_path):
    (config := tmp_path / "fyke.toml").write_text(
        '[learn.model."shop-*"]\nalgorithm = "ucb"\nactions = 2\n'
        '[learn.model.car]\nalgorithm = "linear"\nactions = 1\nfeatures = 2\nalpha = 1\n'
    )
    rows = [{"model": f"shop-{n % 2}", "state": 0, "action": 1, "reward": n} for n in range(4)]
    rows.append({"model": "car", "state": [0, 2], "action": 0, "reward": 6, "terminated": True})
    records = records_of(write(tmp_path / "log.jsonl", rows), "--config", config)
    assert {record["model"]: record["q"] for record in records} == {
        "shop-0": [[0, 1]],
        "shop-1": [[0, 2]],
        "car": [[3]],
    }


def test_steps_are_assembled_whatever_the_order_of_their_rewards(tmp_path):
    decisions = [
        {"episode": "e", "state": "full", "action": 1, "id": 1},
        {"episode": "e", "state": "calm", "action": 0, "id": 2},
    ]
    rewards = [{"episode": "e", "reward": -2, "id": 1}, {"episode": "e", "reward": 5, "id": 2}]
    for order in rewards, rewards[::-1]:
        path = write(
            tmp_path / "steps.jsonl", [*decisions, *order, {"episode": "e", "terminated": True}]
        )
        [record] = records_of(path, *Q)
        assert dict(zip(record["states"], record["q"], strict=True)) == {
            "full": [0, -2],
            "calm": [5, 0],
        }
    assert "line 4" in run(path, *Q, "--window", "2s", "--default-reward", 7).stderr


def test_evaluate_agrees_with_the_library_and_says_when_it_cannot(tmp_path):
    world, rng = gym_world("FrozenLake"), np.random.default_rng(0)
    past, log = (world.episodes(np.full((16, 4), 0.25), 5000, 100, rng) for _ in range(2))
    options = "--algorithm", "rmax", "--actions", 4, "--reward-range", 0, 1, "--json"
    printed = run(write(tmp_path / "lake.msgpack", rows_of(past)), *options).stdout
    (policy := tmp_path / "policy.jsonl").write_text(printed * 2)
    learner = fyke.RMax(4, reward_range=(0, 1))
    learner.update(*list(past.values())[:5])
    expected = fyke.evaluate(learner.policy(), **log)

    rows = rows_of(log | {"id": np.arange(len(log["state"]))})
    path = write(tmp_path / "log.csv", rows + rows[:5000])
    result = run(path, "--policy", policy, "--json", command=evaluate.command)
    found = json.loads(result.stdout)
    assert result.exit_code == 0
    assert [found[key] for key in ("low", "value", "high")] == pytest.approx(sorted(expected[:3]))

    result = run(write(path, rows[:20]), "--policy", policy, command=evaluate.command)
    assert result.exit_code == 1 and "cannot support" in result.stdout
    with pytest.raises(FykeError, match="line 1 is not a record of a policy"):
        run(path, "--policy", path, command=evaluate.command)

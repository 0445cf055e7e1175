"""The service as another team's programs see it: through confluent-kafka and msgpack alone."""

import random

import pytest

from tests.service.driver import QUICK, Service, headers, table, transition

RULES = {"error": r"ERROR \d+;", "panic": r"panic\b"}
MODELS = {
    "q": {"algorithm": "q-learning", "actions": 2, "gamma": 0.9},
    "r": {"algorithm": "rmax", "actions": 2, "gamma": 0.9, "reward_range": [-1, 10], "m": 2},
}
BEFORE = [(b"app", b"ERROR 1; ERR"), (b"db", b"pan"), (b"app", b"OR 4"), (b"db", b"ic")]
AFTER = [(b"app", b"2; panic"), (b"db", b"ky"), (b"app", None), (b"app", b"ERROR 3;")]


def corridor(episodes):
    """Walk at random in states 0 to 3. Action 1 leads right, and off the end for a reward."""
    rng, moves = random.Random(7), []
    for _ in range(episodes):
        state = 0
        while state < 4:
            action = rng.randrange(2)
            after = max(0, state + 2 * action - 1)
            reward, done = (10, True) if after == 4 else (-1, False)
            moves.append(transition(state, action, reward, after, terminated=done))
            state = after
    return [(name.encode(), move) for move in moves for name in MODELS]


def results(service, updates):
    service.settle()
    matches = [(m["stream"], m["rule"], m["end"], m["offset"]) for m in service.matches()]
    return matches, {name: table(service.policy(name, updates)) for name in MODELS}


def test_a_kill_within_a_match_and_an_episode_changes_nothing(service, tmp_path_factory):
    moves = corridor(30)
    cut = len(corridor(15)) + 2 * len(MODELS)  # an episode takes four steps or more
    updates = len(moves) // len(MODELS)

    service.configure(RULES, MODELS, kafka=QUICK)
    worker = service.start()
    service.produce(service.chunks, BEFORE)
    service.produce(service.transitions, moves[:cut])
    service.settle()
    worker.kill()
    service.produce(service.chunks, AFTER)
    service.produce(service.transitions, moves[cut:])
    service.start()
    matches, policies = results(service, updates)

    with Service(service.bootstrap, tmp_path_factory.mktemp("unbroken")) as unbroken:
        unbroken.configure(RULES, MODELS)
        unbroken.produce(unbroken.chunks, BEFORE + AFTER)
        unbroken.produce(unbroken.transitions, moves)
        unbroken.start()
        expected_matches, expected = results(unbroken, updates)

    assert matches == expected_matches
    assert matches == [
        ("app", "error", 8, 0),
        ("app", "error", 18, 4),
        ("app", "panic", 24, 6),
        ("app", "error", 8, 7),
    ]
    assert policies["q"] == expected["q"]
    for state, value in enumerate([4.58, 6.2, 8, 10]):  # -1 a step, then 10, discounted by 0.9
        best, q, counts = policies["r"][state]
        assert (best, counts) == (1, expected["r"][state][2])
        assert q == pytest.approx(expected["r"][state][1], abs=1e-6)
        assert q[1] == pytest.approx(value, abs=1e-6)


def test_the_records_on_the_wire(service):
    service.configure({"e": "E"}, MODELS)
    service.produce(service.chunks, [(b"s", b"xE"), (b"\xff", b"E"), (None, b"E")], timestamp=1234)
    service.produce(service.lines, [(b"s", None), (b"s", b"E")], timestamp=1234)
    bad = transition(0, 5, 1, 1)
    service.produce(service.transitions, [(b"q", bad), (b"q", transition("a", 1, 2.5, "b"))])
    service.start()
    service.settle()

    def match(stream, end, topic, offset):
        place = {"topic": topic, "partition": 0, "offset": offset, "timestamp": 1234}
        return {"rule": "e", "stream": stream, "end": end} | place

    assert sorted(service.matches(), key=lambda m: m["topic"]) == [
        match("s", 2, service.chunks, 0),
        match(b"\xff", 1, service.chunks, 1),
        match(None, 1, service.chunks, 2),
        match("s", 1, service.lines, 1),
    ]
    assert {message.key() for message in service.read(service.output)} == {b"s", b"\xff", None}
    policy = service.policy("q", 1)
    assert (policy["model"], policy["algorithm"], policy["pages"]) == ("q", "q-learning", [])
    assert table(policy)["a"] == (1, [0, 2.5], [0, 1])
    (rejected,) = service.read(service.rejections)
    found = headers(rejected)
    assert (rejected.key(), rejected.value()) == (b"q", bad)
    assert "action" in found.pop("reason")
    assert found == {"topic": service.transitions, "partition": "0", "offset": "0"}

from tests.service.driver import QUICK, table, transition
from tests.support import run_fyke

Q = {"algorithm": "q-learning", "actions": 2, "alpha": 1.0}


def test_an_input_moves_to_a_time_its_start_and_its_end(service):
    service.configure({"r": "abc"})
    for text, seconds in [(b"abc", 0), (b"-abc-ab", 60)]:
        service.produce(service.chunks, [(b"s", text)], timestamp=(1_700_000_000 + seconds) * 1000)
    service.run_worker()
    assert "offset 2 -> 0" in service.reset("--input", service.chunks, "--to", "start", "--dry-run")
    assert service.committed()[service.chunks, 0] == 2

    printed = service.reset("--input", service.chunks, "--to", "2023-11-14T22:13:50Z")
    assert printed == f"{service.chunks} partition 0: offset 2 -> 1\n"
    assert service.committed()[service.chunks, 0] == 1
    service.run_worker()

    service.produce(service.chunks, [(b"s", b"skipped abc")])
    service.reset("--input", service.chunks, "--to", "end")
    service.produce(service.chunks, [(b"s", b"c abc")])
    service.run_worker()
    found = [(match["offset"], match["end"]) for match in service.matches()]
    assert found == [(0, 3), (1, 7), (1, 4), (3, 5)]


def test_a_forgotten_model_starts_again_and_the_others_stay(service):
    service.configure(models={"m*": Q}, partitions=2)
    names = [b"m", b"m2", b"m3"]
    service.produce(service.transitions, [(name, transition("old", 1, 5, 0)) for name in names])
    worker = service.fork()
    before = [service.policy(name.decode(), 1) for name in names]
    worker.stop()

    assert service.reset("--forget", "m") == "model m: forgotten\n"
    assert sorted(service.policies()) == ["m2", "m3"]
    service.configure(models={"m": Q | {"actions": 3}, "m*": Q})
    service.produce(service.transitions, [(name, transition("new", 0, 1, 0)) for name in names])
    service.fork()
    policy = service.policy("m", 1)
    assert "old" not in table(policy) and table(policy)["new"][2] == [1, 0, 0]
    assert policy["version"] > before[0]["version"]
    assert table(service.policy("m2", 2))["old"][1] == [0, 5]


def test_it_refuses_running_workers_and_unknown_names(service):
    def refusal(*arguments):
        done = run_fyke("reset", service.config, *arguments)
        assert done.returncode == 2
        return done.stderr.decode()

    service.configure({"r": "abc"}, {"m": Q}, kafka=QUICK)
    service.produce(service.chunks, [(b"s", b"abc")])
    worker = service.fork()
    service.settle()
    move = ["--input", service.chunks, "--to", "start"]
    assert "stop the workers first" in refusal(*move)
    worker.kill()
    assert "no model 'typo'" in refusal(*move, "--forget", "typo")
    assert service.lines in refusal("--to", "start")
    assert "offset 1 -> 0" in service.reset(*move)

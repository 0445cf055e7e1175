"""Agents and workers on real Kafka."""

import json
import socket
import threading

import msgpack
import numpy as np
import pytest
from confluent_kafka import TopicPartition

import fyke
from fyke.agent import PolicyError
from fyke.core.errors import FykeError
from tests.learning.worlds import environment, gym_world
from tests.service.driver import DEADLINE, QUICK, Service, transition
from tests.support import ROOT, run_fyke

Q = {"algorithm": "q-learning", "actions": ["left", "right"], "alpha": 1}
TAXI = {"algorithm": "rmax", "actions": 6, "reward_range": [-10, 20], "m": 2}
TAXI_OPTIMUM = 1.729930


@pytest.fixture(scope="module")
def running(kafka, tmp_path_factory):
    with Service(kafka, tmp_path_factory.mktemp("agents")) as service:
        service.configure(models={"q-*": Q, "taxi": TAXI}, partitions=2)
        service.start()
        yield service


def join(service, model, kind=fyke.Agent, **options):
    return kind.from_settings(service.config, model, timeout=DEADLINE, **options)


def policy_command(service, *args):
    done = run_fyke("policy", *args, "--config", service.config)
    return done.returncode, (done.stdout + done.stderr).decode()


def teach(service, model, action, reward):
    value = transition("<\x1b>", action, reward, None, terminated=True)
    service.produce(service.transitions, [(model.encode(), value)])


def drive_taxi(agent, seed, halfway, failures):
    try:
        world = environment("Taxi")
        state, _ = world.reset(seed=seed)
        for step in range(1, 8001):
            choice = agent.act(state)
            state, reward, terminated, truncated, _ = world.step(choice.action)
            agent.observe(choice, reward, state, terminated, truncated)
            if terminated or truncated:
                state, _ = world.reset()
            if step == 2000:
                halfway.wait(DEADLINE)
            # A world that takes no time would be over before the first policy came.
            if step % 1000 == 0:
                assert agent.wait_for_policy(4 * step, DEADLINE)
    except BaseException as error:
        failures.append(error)
        halfway.abort()


def test_four_agents_learn_taxi_together_though_the_worker_is_killed(kafka, tmp_path):
    with Service(kafka, tmp_path) as service:
        service.configure(models={"taxi": TAXI}, partitions=2, kafka=QUICK)
        worker, failures = service.start(), []
        halfway = threading.Barrier(4, action=lambda: (worker.kill(), service.start()))
        agents = [join(service, "taxi", seed=seed) for seed in range(4)]
        threads = [
            threading.Thread(target=drive_taxi, args=(agent, seed, halfway, failures))
            for seed, agent in enumerate(agents)
        ]
        for thread in threads:
            thread.start()
        for thread, agent in zip(threads, agents, strict=True):
            thread.join()
            agent.close()
        assert not failures and len(service.workers) == 2
        assert np.sum(service.policy("taxi", 32_000)["counts"]) == 32_000
        with join(service, "taxi", explore=False) as agent:
            assert agent.updates == 32_000
            best = np.array([agent.act(state).action for state in range(500)])
    assert gym_world("Taxi").worth(best, 0.95) >= 0.95 * TAXI_OPTIMUM


def test_the_manuals_example_learns_taxi(running, capsys):
    code = (ROOT / "docs/agents.md").read_text().split("```python")[1].split("```")[0]
    code = code.replace("localhost:9092", running.bootstrap)
    topics = f"input={running.transitions!r}, output={running.published!r}"
    running.until(lambda: running.members())
    exec(code.replace("actions=6", f"actions=6, timeout={DEADLINE}, {topics}"), names := {})
    assert capsys.readouterr().out.count("episode") == 5
    policy = running.policy("taxi", names["agent"]._link.outbox.sent)
    assert policy["summary"]["episodes"] == 500 and policy["summary"]["coverage"] > 0.9


async def test_an_async_agent_reports_and_follows(running):
    async with join(running, "q-async", fyke.AsyncAgent, seed=1) as agent:
        for step in range(200):
            choice = await agent.act("s") if step % 2 else agent.act("s")
            done = agent.observe(choice, choice.action == "right", terminated=True)
            if step % 2:
                await done
        assert await agent.flush(DEADLINE) and agent.waiting == 0
        assert await agent.wait_for_policy(200, DEADLINE)
        assert not await agent.wait_for_policy(201, 0.01)
        assert agent.act("s").version > 0 and agent.policy.best("s") == "right"
    with pytest.raises(FykeError, match="closed"):
        agent.observe(choice, 0, "s")


def test_a_pin_holds_agents_while_learning_goes_on(running):
    teach(running, "q-pin", "left", 1)
    first = running.policy("q-pin", 1)["version"]
    teach(running, "q-pin", "right", 2)
    running.policy("q-pin", 2)
    with join(running, "q-pin") as agent:
        assert policy_command(running, "pin", "q-pin", "--version", first)[0] == 0
        running.until(lambda: agent.pinned)
        teach(running, "q-pin", "right", 3)
        assert agent.wait_for_policy(3, DEADLINE)
        with join(running, "q-pin") as newcomer:
            choices = [one.act("<\x1b>") for one in (agent, newcomer) for _ in range(50)]
        assert {(c.action, c.probability, c.version) for c in choices} == {("left", 1, first)}

        status, shown = policy_command(running, "show", "q-pin")
        assert status == 0 and "3 updates" in shown and "coverage 100%" in shown
        assert f"pinned to version {first}" in shown
        assert shown.splitlines()[-1].split() == ["<\\x1b>", "right", "3", "3", "1", "3"]
        listed = policy_command(running, "show")[1]
        assert f"q-pin: q-learning, version 3, 3 updates, pinned to version {first}" in listed
        status, refusal = policy_command(running, "pin", "q-pin", "--version", 99)
        assert status == 2 and "the latest is 3" in refusal

        assert policy_command(running, "unpin", "q-pin")[0] == 0
        running.until(lambda: not agent.pinned)
        assert agent.version == 3 and agent.policy.best("<\x1b>") == "right"


def test_other_actions_than_the_models_are_refused_at_the_start(running):
    teach(running, "q-other", "left", 1)
    running.policy("q-other", 1)
    with pytest.raises(PolicyError, match="the agent was given 3"):
        fyke.Agent(running.bootstrap, "q-other", 3, output=running.published, timeout=DEADLINE)
    status, refusal = policy_command(running, "show", "q-none")
    assert status == 2 and "no policy of the model 'q-none'" in refusal


def test_a_million_states_arrive_whole_and_a_small_change_costs_a_small_write(running):
    million, topic = 1_000_000, running.published
    with join(running, "q-large", explore=False) as agent:
        values = (transition(s, s % 2, 1, None, terminated=True) for s in range(million))
        running.produce(running.transitions, ((b"q-large", value) for value in values))
        assert agent.wait_for_policy(million, DEADLINE)
        assert agent.policy.states == list(range(million))
        assert (agent.policy.entries.best == np.arange(million) % 2).all()
        topics = topic, running.state_topic(running.transitions)
        before = running.ends(*topics)
        change = transition(654_321, "left", 5, None, terminated=True)
        running.produce(running.transitions, [(b"q-large", change)])
        assert agent.wait_for_policy(million + 1, DEADLINE)
        assert [agent.act(state).action for state in (654_321, 654_323)] == ["left", "right"]
    assert bytes_between(running, before, running.ends(*topics)) < 50_000


def bytes_between(service, starts, ends):
    waiting, size = {at for at in ends if ends[at] > starts[at]}, 0
    consumer = service.consumer(**{"enable.partition.eof": True})
    consumer.assign([TopicPartition(*at, starts[at]) for at in waiting])
    while waiting:
        message = consumer.poll(DEADLINE)
        if message.error():
            waiting.discard((message.topic(), message.partition()))
        else:
            size += len(message.key()) + len(message.value() or b"")
    consumer.close()
    return size


def test_json_from_steps_to_a_paged_pin_across_a_kill(kafka, tmp_path):
    with Service(kafka, tmp_path) as service:
        steps = service.topic("steps")
        learn = {"format": "json", "steps": steps, "window": "1h"}
        service.configure(models={"m": Q}, partitions=2, kafka=QUICK, learn=learn)
        worker = service.start()

        def send(partition, events):
            pairs = [(b"m", json.dumps(event).encode()) for event in events]
            service.produce(steps, pairs, partition=partition)

        decisions = [{"episode": e, "state": e, "action": "right", "id": 1} for e in range(30_000)]
        ends = [{"episode": e, "id": 1, "reward": e, "terminated": True} for e in range(30_000)]
        for partition in (0, 1):
            send(partition, decisions[partition::2])
        service.settle()
        worker.kill()
        service.start()
        for partition in (0, 1):
            send(partition, ends[partition::2])
        with join(service, "m") as agent:
            agent.observe(agent.act("other"), -1, terminated=True)
            assert agent.wait_for_policy(30_001, DEADLINE) and agent.updates == 30_001
            assert policy_command(service, "pin", "m")[0] == 0
            service.until(lambda: agent.pinned)
            assert [agent.policy.value(state) for state in range(30_000)] == list(range(30_000))
        assert policy_command(service, "unpin", "m")[0] == 0
        last = {message.key(): message.value() for message in service.read(service.published)}
        assert json.loads(last[b"m"])["pages"] and last[b"m#pin"] is None
        assert not [key for key, value in last.items() if b"pin" in key and value]
        assert service.read(service.rejections) == []


def test_an_agent_acts_and_learns_with_no_broker(caplog):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with fyke.Agent(f"127.0.0.1:{deaf.getsockname()[1]}", "m", 2, seed=0, timeout=0.1) as agent:
            for _ in range(300):
                choice = agent.act("s")
                agent.observe(choice, choice.action, terminated=True)
            assert (choice.version, agent.policy.best("s"), agent.waiting) == (0, 1, 300)
            assert not agent.flush(0.01)
    assert "300 transitions unsent" in caplog.text and "Traceback" not in caplog.text


def test_what_is_observed_during_an_outage_arrives_after_it_in_order(local_kafka, tmp_path):
    with local_kafka() as cluster, Service(cluster.bootstrap, tmp_path) as service:
        with fyke.Agent(cluster.bootstrap, "m", 2, timeout=DEADLINE) as agent:
            agent.observe(agent.act(0), 0, 1)
            assert agent.flush(DEADLINE)
            cluster.node(1).stop()
            for state in range(1, 5000):
                agent.observe(agent.act(state), 0, state + 1)
            service.until(lambda: agent.error)
            cluster.node(1).start()
        arrived = [msgpack.unpackb(m.value()) for m in service.read("fyke.transitions")]
        assert [one["state"] for one in arrived] == list(range(5000))

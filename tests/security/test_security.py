import json
import os
import re
import socket
import urllib.request

import pytest

import fyke
from fyke.local.ports import HOST, free_port
from tests.service.driver import Service, transition
from tests.support import ROOT, run_fyke

MODELS = {"m": {"algorithm": "q-learning", "actions": 2}}
WAYS = ["TLS", "MUTUAL", "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]


@pytest.fixture
def service(secured, tmp_path):
    with Service(secured.plain, tmp_path) as service:
        yield service


def variables(keys):
    return {f"FYKE_KAFKA__{key.upper()}": str(value) for key, value in keys.items() if value}


def listed_acls(service, create):
    """Return the ACLs in the manual's table, for a service's names."""
    names = {
        "`<group>`": [service.group],
        "`<group>.`": [f"{service.group}."],
        "each input": service.inputs(),
        "each output": [service.output, service.published, service.rejections],
    }
    manual = (ROOT / "docs" / "security.md").read_text()
    rows = re.findall(r"^\| (\w+) \| (.+) \| (literal|prefixed) \| (.+) \|$", manual, re.M)

    def constant(word):
        return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", word).upper()

    return [
        (constant(resource), name, constant(pattern), constant(operation))
        for resource, which, pattern, operations in rows
        for name in names[which]
        for operation in operations.split(", ") + ["Create"] * (create and resource == "Topic")
    ]


def one_line(done):
    assert done.returncode == 2, done.stderr.decode()
    [line] = done.stderr.decode().splitlines()
    return line


@pytest.mark.parametrize("way", WAYS)
def test_commands_connect(secured, service, way):
    service.create(service.output)
    service.produce(service.output, [(b"k", transition(1, 0, 2.5, 3))])
    environment = os.environ | variables(secured.way_in(way))
    done = run_fyke("tail", "-e", service.output, env=environment)
    assert done.returncode == 0, done.stderr.decode()
    assert json.loads(done.stdout)["reward"] == 2.5


def test_a_worker_and_an_agent_need_only_the_listed_acls(secured, service):
    port = free_port()
    keys = secured.way_in("SCRAM-SHA-512", "limited")
    more = {"http": {"port": port}, "log": {"level": "debug"}}
    service.configure({"e": r"ERROR \d"}, MODELS, partitions=0, kafka=keys, **more)
    acls = listed_acls(service, create=True)
    secured.allow(acls)
    worker = service.start()
    service.until(service.members, "member of the group")
    service.produce(service.chunks, [(b"app", b"ERR")])
    service.settle()
    worker.stop()

    # Another start restores, and creates nothing.
    keys["create_topics"] = False
    service.configure({"e": r"ERROR \d"}, MODELS, partitions=0, kafka=keys, **more)
    secured.allow(listed_acls(service, create=False))
    second = service.start()
    service.produce(service.chunks, [(b"app", b"OR 5")])
    for partition in range(2):  # One of them is not the model's home.
        pairs = [(b"m", transition(0, 1, 1.0, 0)), (b"m", b"nonsense")]
        service.produce(service.transitions, pairs, partition=partition)
    service.settle()
    assert [match["end"] for match in service.matches()] == [7]
    assert service.policy("m", updates=2)["best"] == [1]
    service.until(lambda: len(service.read(service.rejections)) == 2, "rejections")
    for path in "metrics", "status.json":
        with urllib.request.urlopen(f"http://{HOST}:{port}/{path}") as page:
            assert secured.password not in page.read().decode()
    second.stop()
    assert secured.password not in worker.log + second.log

    secured.allow(
        [
            ("TOPIC", service.transitions, "LITERAL", "WRITE"),
            ("TOPIC", service.published, "LITERAL", "READ"),
        ]
    )
    before = sum(service.ends(service.transitions).values())
    with fyke.Agent.from_settings(service.config, "m") as agent:
        service.until(lambda: agent.act(0).version, "policy at the agent")
        agent.observe(agent.act(0), 1.0, 0, False)
    assert sum(service.ends(service.transitions).values()) == before + 1


@pytest.mark.parametrize("missing", ["group", "transactional id", "input", "output"])
def test_a_missing_acl_is_named(secured, service, missing):
    keys = secured.way_in("SCRAM-SHA-256", "limited")
    service.configure({"e": "ERROR"}, kafka=keys)
    service.produce(service.lines, [(None, b"ERROR")])
    resource, name, operation = {
        "group": ("GROUP", service.group, "READ"),
        "transactional id": ("TRANSACTIONAL_ID", f"{service.group}.", "WRITE"),
        "input": ("TOPIC", service.lines, "READ"),
        "output": ("TOPIC", service.output, "WRITE"),
    }[missing]
    acls = listed_acls(service, create=True)
    secured.allow([acl for acl in acls if (*acl[:2], acl[3]) != (resource, name, operation)])
    worker = service.start()
    assert worker.wait() == 2
    [line] = [line for line in worker.log.splitlines() if '"level": "info"' not in line]
    assert "ACL" in line and name in line


def failures(secured):
    scram, mutual = secured.way_in("SCRAM-SHA-512"), secured.way_in("MUTUAL")
    wrong = {"sasl_password_file": None, "sasl_password": "wr0ng-guess"}
    return {
        "wrong SCRAM password": (scram | wrong, "password"),
        "wrong PLAIN password": (secured.way_in("PLAIN") | wrong, "password"),
        "untrusted": (scram | {"tls_ca": secured.folder / "other-ca.pem"}, "certificate"),
        "other host": (
            scram | {"bootstrap": scram["bootstrap"].replace(HOST, "localhost")},
            "not valid for 'localhost'",
        ),
        "no client certificate": (
            secured.way_in("TLS") | {"bootstrap": mutual["bootstrap"]},
            "tls_cert",
        ),
        "wrong key password": (mutual | {"tls_key_password": "wr0ng-guess"}, "key's password"),
        "no TLS": ({"bootstrap": scram["bootstrap"]}, "TLS"),
    }


@pytest.mark.parametrize(
    ("command", "case"),
    [
        ("serve", "wrong SCRAM password"),
        ("serve", "untrusted"),
        ("send", "wrong PLAIN password"),
        ("tail", "other host"),
        ("tail", "no client certificate"),
        ("tail", "wrong key password"),
        ("tail", "no TLS"),
    ],
)
def test_a_refusal_is_one_line_that_names_the_cause(secured, service, command, case):
    keys, cause = failures(secured)[case]
    service.configure(models=MODELS, partitions=0, log={"level": "warning"})
    target = [service.config] if command == "serve" else [service.chunks]
    target += ["--as", "lines"] if command == "send" else []
    line = one_line(run_fyke(command, *target, env=os.environ | variables(keys), timeout=200))
    assert cause in line
    assert "wr0ng-guess" not in line and secured.password not in line


def test_an_agent_with_a_wrong_password_raises(secured, monkeypatch):
    keys, cause = failures(secured)["wrong SCRAM password"]
    for name, value in variables(keys).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(fyke.FykeError, match=cause):
        fyke.Agent(keys["bootstrap"], "m", actions=2)


def test_an_unreachable_broker_is_named_once(service):
    with socket.socket() as closed:
        closed.bind((HOST, 0))
        address = f"{HOST}:{closed.getsockname()[1]}"
        service.configure(models=MODELS, partitions=0, kafka={"bootstrap": address})
        worker = service.start()
        service.until(lambda: address in worker.log, "word of the broker")
        line = one_line(run_fyke("tail", "--bootstrap", address, "topic"))
        worker.stop()
    [logged] = [entry for entry in worker.log.splitlines() if address in entry]
    assert address in line and "refused" in line and "refused" in logged

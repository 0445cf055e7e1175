"""Real shippers, run with the settings that docs/shippers.md gives."""

import json
import re
import socket
import subprocess
import tomllib

from fyke.local.ports import free_port
from tests.service.driver import DEADLINE
from tests.support import ROOT, program

RULES = {"failure": r"Failed password for \w+$", "trace": r"Traceback\n.*File "}
LINES = [b"Accepted key", b"Failed password for root", b"Traceback", b"  File x", b"caf\xe9"]


def documented(service, heading):
    """Return a section's blocks of code with this test's names, and its inputs."""
    page = (ROOT / "docs" / "shippers.md").read_text()
    text = page.split(f"\n## {heading}")[1].split("\n## ")[0]
    text = text.replace("localhost:9092", service.bootstrap)
    text = re.sub(r"\b\w+-logs\b", lambda name: service.topic(name[0]), text)
    *blocks, inputs = re.findall(r"```\w*\n(.*?)```", text, re.S)
    return blocks, tomllib.loads(inputs)["inputs"]


def scanned(service):
    service.fork()
    service.settle()
    return [(m["stream"], m["rule"], m["offset"], m["end"]) for m in service.matches()]


def test_kcat(service):
    program("kcat")
    (command,), inputs = documented(service, "kcat")
    service.configure(RULES, scan={"inputs": inputs})
    (service.folder / "app.log").write_bytes(b"\r\n".join(LINES) + b"\r\n")
    for codec in ("none", "gzip", "snappy", "lz4", "zstd"):
        compressed = command.replace("-P", f"-P -z {codec}")
        subprocess.run(compressed, shell=True, cwd=service.folder, check=True, timeout=DEADLINE)
    host = socket.gethostname()
    assert scanned(service) == [(host, "failure", 5 * run + 1, 24) for run in range(5)]


def test_rsyslog(service):
    (output,), inputs = documented(service, "rsyslog")
    service.configure(RULES, scan={"inputs": inputs})
    topic, port, folder = inputs[0]["topic"], free_port(), service.folder
    listener = f'module(load="imtcp")\ninput(type="imtcp" address="127.0.0.1" port="{port}")\n'
    (folder / "rsyslog.conf").write_text(listener + output)
    service.launch([program("rsyslogd"), "-n", "-f", folder / "rsyslog.conf", "-i", "NONE"])

    def connected():
        connection = socket.socket()
        return connection.close() if connection.connect_ex(("127.0.0.1", port)) else connection

    with service.until(connected, "rsyslog") as connection:
        for line in LINES:  # two hosts take turns, so only their keys keep the traces whole
            for host in (b"web", b"db"):
                connection.sendall(b"<38>Jan  2 10:00:00 %s sshd[1]: %s\n" % (host, line))
    service.until(lambda: len(service.read(topic)) == 2 * len(LINES), "lines from rsyslog")
    sent, expected = service.read(topic), []
    for host in ("db", "web"):
        text = b"".join(message.value() for message in sent if message.key() == host.encode())
        assert text.count(b"\n") == len(LINES)
        expected += [(host, "failure", text.index(b"root\n") + 4)]
        expected += [(host, "trace", text.index(b"File ") + 5)]
    assert sorted((host, rule, end) for host, rule, _, end in scanned(service)) == expected


def test_the_shapes_that_vector_fluent_bit_and_filebeat_send(service):
    _, inputs = documented(service, "Vector")
    service.configure(RULES, scan={"inputs": inputs})
    line = 'user "é": Failed password for root'
    events = [
        {"file": "/a.log", "host": "web", "message": line, "source_type": "file"},
        {"@timestamp": 1798884000.5, "file": "/a.log", "log": line},
        {"@metadata": {"beat": "filebeat"}, "log": {"offset": 0}, "message": line},
    ]
    for source, event in zip(inputs, events, strict=True):
        service.produce(source["topic"], [(b"/a.log", json.dumps(event).encode())])
    assert scanned(service) == [("/a.log", "failure", 0, len(line.encode()))] * 3

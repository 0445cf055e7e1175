import gzip
import json
import signal
import subprocess

import msgpack
import pytest

from tests.service.driver import table, transition
from tests.support import FYKE, run_fyke, shared

Q = {"algorithm": "q-learning", "actions": ["left", "right"]}


def parsed(output):
    return [json.loads(line) for line in output.splitlines()]


def pairs(service, topic):
    return [(message.key(), message.value()) for message in service.read(topic)]


def refused(service, command, *args, **options):
    done = run_fyke(command, "-b", service.bootstrap, *args, **options)
    assert done.returncode == 2 and b"Traceback" not in done.stderr, done.stderr
    return done.stderr.decode()


def test_real_logs_come_out_of_the_service_as_they_do_from_scan(service):
    logs = sorted(shared("data/logs").glob("*.log"))
    rules = service.folder / "rules.jsonl"
    sets = (shared(f"data/rules/{name}.jsonl").read_text() for name in ("alerts", "gitleaks"))
    rules.write_text("\n".join(sets))
    service.configure(rules, partitions=3)
    service.fork()
    service.run("send", service.chunks, "--config", service.config, "--chunk-size", 1000, *logs)
    scanned = run_fyke("scan", "--json", "--rules", rules, *logs)
    assert scanned.returncode == 0, scanned.stderr
    service.settle()
    served = service.run("tail", service.output, "--until-end")

    def ends(output):
        return sorted((match["stream"], match["end"], match["rule"]) for match in parsed(output))

    assert ends(served) == ends(scanned.stdout)
    assert len(ends(served)) > 1000


def test_chunks_are_a_files_bytes_and_then_a_close(service, tmp_path):
    text = bytes(range(256)) * 5000
    (tmp_path / "a.gz").write_bytes(gzip.compress(text))
    (tmp_path / "empty").touch()
    service.create(service.chunks)
    service.run("send", service.chunks, "--as", "chunks", "a.gz", "empty", cwd=tmp_path)
    options = ["--as", "chunks", "--stream", "pipe", "--chunk-size", 2, "--keep-open"]
    service.run("send", service.chunks, *options, stdin=b"abc")
    *chunks, closed, empty, first, second = pairs(service, service.chunks)
    assert {key for key, _ in chunks} == {b"a.gz"}
    assert b"".join(value for _, value in chunks) == text
    assert max(len(value) for _, value in chunks) <= 65536
    assert [closed, empty] == [(b"a.gz", None), (b"empty", None)]
    assert [first, second] == [(b"pipe", b"ab"), (b"pipe", b"c")]


def test_lines_lose_their_ends_and_a_byte_order_mark(service):
    text = b"\xef\xbb\xbfone\r\n\r\ncaf\xe9\nlast"
    service.run("send", service.lines, "--as", "lines", "--prefix", "web:", stdin=text)
    assert pairs(service, service.lines) == [
        (b"web:-", v) for v in (b"one", b"", b"caf\xe9", b"last")
    ]


def test_a_line_too_long_for_a_record_is_refused_before_anything_is_sent(service, tmp_path):
    (tmp_path / "log").write_bytes(b"short\n" * 200_000 + b"x" * 2_000_000 + b"\nend\n")
    arguments = [service.lines, "--as", "lines", tmp_path / "log"]
    assert "--split-lines; nothing was sent" in refused(service, "send", *arguments)
    assert not service.ends(service.lines)
    service.run("send", *arguments, "--split-lines")
    sizes = [len(value) for _, value in pairs(service, service.lines)]
    assert sizes == [5] * 200_000 + [900_000, 900_000, 200_000, 3]


def test_an_interrupted_send_closes_its_stream(service):
    command = [*FYKE, "send", "-b", service.bootstrap, service.chunks, "--as", "chunks"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as sender:
        sender.stdin.write(b"no newline yet")
        sender.stdin.flush()
        service.until(lambda: service.read(service.chunks), "chunk from an open pipe")
        sender.send_signal(signal.SIGTERM)
        assert sender.wait() == 1
    assert pairs(service, service.chunks) == [(b"-", b"no newline yet"), (b"-", None)]


def test_a_transition_from_a_pipe_goes_at_once(service):
    command = [*FYKE, "send", "-b", service.bootstrap, service.transitions, "--model", "m"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as sender:
        sender.stdin.write(b'{"state": 1, "action": 0, "reward": 0.5, "next_state": "b"}\n')
        sender.stdin.flush()
        (message,) = service.until(lambda: service.read(service.transitions), "transition")
    assert sender.returncode == 0
    assert message.value() == transition(1, 0, 0.5, "b")


@pytest.mark.parametrize("form", ["msgpack", "json"])
def test_transitions_in_and_policies_out(service, tmp_path, form):
    service.configure(models={"*": Q}, partitions=3, learn={"format": form})
    service.fork()
    move = {"state": "s", "action": "right", "reward": 0.1, "next_state": 2, "terminated": True}
    files = {
        "a.jsonl": "".join(json.dumps(move | {"model": name}) + "\n" for name in "abcd").encode(),
        "b.csv": b"model,state,action,reward,next_state,terminated\r\nb,s,right,0.1,2,true\r\n",
        "c.msgpack": msgpack.packb(move | {"model": "c"}) * 2,
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    send = ["send", service.transitions, "--config", service.config]
    service.run(*send, *files, cwd=tmp_path)
    service.run(*send, "--model", "d", stdin=files["a.jsonl"])
    service.settle()

    def learned():
        policies = {p["model"]: p for p in parsed(service.run("tail", service.published, "-e"))}
        updates = {name: policy["updates"] for name, policy in policies.items()}
        return updates == {"a": 1, "b": 2, "c": 3, "d": 5} and policies

    assert table(service.until(learned, "policies")["c"])["s"] == (1, [0, 0.1], [0, 3])
    service.produce(service.transitions, [(name.encode(), b"") for name in "abcd"])
    places = {(message.key(), message.partition()) for message in service.read(service.transitions)}
    assert len(places) == 4  # the partitions that librdkafka's copy of Java's hash gives
    service.settle()
    rejected = parsed(service.run("tail", service.rejections, "-e"))
    assert sorted(line["key"] for line in rejected if line["reason"]) == list("abcd")


def test_a_bad_transition_is_named_before_anything_is_sent(service, tmp_path):
    good = '{"state": 1, "action": 0, "reward": 1, "next_state": 2}\n'
    (tmp_path / "log").write_text(good + "{oops\n" + good)
    message = refused(service, "send", service.transitions, "--model", "m", tmp_path / "log")
    assert "line 2" in message and "nothing was sent" in message
    assert not service.ends(service.transitions)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["send", "t"], "--as chunks, lines or transitions"),
        (["send", "t", "--as", "lines", "--keep-open"], "--keep-open does not apply"),
        (["send", "t", "--as", "lines", "--follow"], "regular files"),
        (["send", "t", "--as", "lines", "missing.log"], "missing.log"),
        (["send", "t", "--model", "a#b"], "'#'"),
        (["tail", "t", "--from", "noon"], "start, end, a time"),
        (["tail", "no-such-topic", "-e"], "there is no topic no-such-topic"),
    ],
)
def test_mistakes_are_named(service, arguments, words):
    assert words in refused(service, *arguments)


def test_tail_shows_only_what_is_committed_and_can_start_at_a_time(service):
    topic = service.topic("mixed")
    service.create(topic)
    service.produce(topic, [(None, b"old")], timestamp=1_600_000_000_000)
    producer = service.producer(**{"transactional.id": topic})
    producer.init_transactions()
    for number, end in enumerate([producer.commit_transaction, producer.abort_transaction] * 2):
        producer.begin_transaction()
        service.produce(topic, [(b"k", msgpack.packb({"n": number}))], producer)
        end()
    assert parsed(service.run("tail", topic, "-e")) == ["old", {"n": 0}, {"n": 2}]
    assert parsed(service.run("tail", topic, "--from", "1h", "-n", 1)) == [{"n": 0}]
    assert service.run("tail", topic, "--from", "end", "-e") == b""


def test_tail_waits_for_a_topic_and_for_new_partitions(service):
    topic = service.topic("late")
    tail = service.launch([*FYKE, "tail", "-b", service.bootstrap, topic, "--meta"])
    service.until(lambda: "waiting" in tail.log)
    service.create(topic)
    service.produce(topic, [(b"k", b"first")])
    service.until(lambda: "first" in tail.log)
    service.add_partitions(topic, 2)
    service.produce(topic, [(b"k", b"second")], partition=1)
    service.until(lambda: "second" in tail.log)
    tail.stop()
    lines = [json.loads(line) for line in tail.log.splitlines() if line.startswith("{")]
    assert [(line["partition"], line["value"]) for line in lines] == [(0, "first"), (1, "second")]

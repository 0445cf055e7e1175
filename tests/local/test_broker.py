import os
import socket
import subprocess
import time
from pathlib import Path

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from fyke.core.errors import FykeError
from fyke.local.ports import HOST, free_port, is_free
from fyke.local.tether import Tethered
from tests.support import FYKE, run_fyke


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_the_command_keeps_its_data_and_no_broker_outlives_a_sigkill(local_kafka, tmp_path):
    port, folder = free_port(), tmp_path / "my data"
    command = [*FYKE, "broker", "--port", str(port), "--dir", str(folder)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as broker:
        try:
            assert broker.stdout.readline().decode() == f"{HOST}:{port}\n"
            producer = Producer({"bootstrap.servers": f"{HOST}:{port}"})
            producer.produce("kept", b"value")
            assert producer.flush(60) == 0
            del producer
        finally:
            broker.kill()
    until(lambda: is_free(port))

    with local_kafka(folder=folder) as cluster:
        consumer = Consumer({"bootstrap.servers": cluster.bootstrap, "group.id": "reader"})
        consumer.assign([TopicPartition("kept", 0, 0)])
        assert consumer.poll(60).value() == b"value"
        consumer.close()
    assert not cluster.node(1).running


def test_a_scratch_folder_goes_when_its_maker_is_killed():
    script = (
        "import time; from fyke.local.tether import scratch_folder\n"
        "with scratch_folder('fyke-test-') as folder: print(folder, flush=True); time.sleep(300)"
    )
    maker = Tethered([FYKE[0], "-c", script], stdout=subprocess.PIPE)
    folder = Path(maker.stdout.readline().decode().strip())
    assert folder.is_dir() and "fyke-test-" in folder.name
    maker.end()
    until(lambda: not folder.exists())


def test_a_port_in_use_is_named(local_kafka):
    with socket.create_server((HOST, 0)) as taken:
        port = taken.getsockname()[1]
        done = run_fyke("broker", "--port", port)
    assert done.returncode == 2
    assert (
        done.stderr.decode() == f"fyke: cannot listen on port {port}: it is in use or not allowed\n"
    )


def test_a_bad_property_is_named(local_kafka):
    cluster = local_kafka(properties={"num.partitions": "many"})
    with pytest.raises(FykeError, match=r"num\.partitions"), cluster:
        pass


def test_an_old_java_is_named(tmp_path):
    java = tmp_path / "java"
    java.write_text("#!/bin/sh\necho 'openjdk version \"1.8.0_392\"' >&2\n")
    java.chmod(0o755)
    done = run_fyke("broker", env=os.environ | {"PATH": str(tmp_path), "JAVA_HOME": ""})
    assert done.returncode == 2
    assert done.stderr.decode().endswith(f"needs Java 17 or later, and {java} is Java 8\n")

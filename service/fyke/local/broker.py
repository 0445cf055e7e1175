"""Real Apache Kafka on loopback, for `fyke broker`, the demo, the tests and the benchmarks.

Each node is one JVM that is both broker and controller:

    with Cluster(nodes=3) as cluster:
        connect(cluster.bootstrap)
        cluster.node(2).kill()
        cluster.node(2).start()
"""

import base64
import subprocess
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from fyke.core.errors import FykeError
from fyke.local.jars import jars, java
from fyke.local.ports import HOST, free_port, is_free
from fyke.local.tether import Tethered, scratch_folder

START_SECONDS = 180
_READY = b"Kafka Server started"
_LIGHT_JVM = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]
_FULL_SPEED_JVM = ["-Xmx1g", "-XX:+UseSerialGC"]
_LOGGING = [
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
]
_PROPERTIES = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 3,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    "log.cleaner.backoff.ms": 500,
}
_QUICK_FAILOVER = {"broker.session.timeout.ms": 3000, "broker.heartbeat.interval.ms": 500}


class Node:
    """One broker. `process` is its JVM, which tests may send signals to."""

    def __init__(self, id: int, folder: Path, ports: dict[str, int], jvm: list[str]) -> None:
        self.id = id
        self.folder = folder
        self.ports = ports
        self.log = folder / "kafka.log"
        self.process: Tethered | None = None
        self._config = folder / "server.properties"
        self._jvm = jvm

    @property
    def running(self) -> bool:
        """Whether the JVM is alive."""
        return self.process is not None and self.process.poll() is None

    def prepare(self, properties: Mapping[str, object], format_options: Sequence[str]) -> None:
        """Write the node's settings, and format its storage unless an earlier run did."""
        for port in self.ports.values():
            if not is_free(port):
                raise FykeError(f"cannot listen on port {port}: it is in use or not allowed")
        self.folder.mkdir(parents=True, exist_ok=True)
        listeners = ",".join(f"{name}://{HOST}:{port}" for name, port in self.ports.items())
        own = {"node.id": self.id, "listeners": listeners, "log.dirs": "data"}
        lines = (f"{key}={value}\n" for key, value in {**own, **properties}.items())
        self._config.write_text("".join(lines))
        if not (self.folder / "data" / "meta.properties").exists():
            tool = ["kafka.tools.StorageTool", "format", "--config", self._config.name]
            with self.log.open("wb") as log:
                command = [*self._jvm, *tool, *format_options]
                if subprocess.run(command, cwd=self.folder, stdout=log, stderr=log).returncode:
                    raise self.failure("could not format its storage")

    def start(self, wait: bool = True) -> None:
        """Start on the node's ports and data. It is ready only once most nodes are running."""
        self.kill()
        with self.log.open("wb") as log:
            command = [*self._jvm, "kafka.Kafka", self._config.name]
            self.process = Tethered(command, cwd=self.folder, stdout=log, stderr=log)
        if wait:
            self.wait_until_ready()

    def wait_until_ready(self) -> None:
        """Return once the node serves clients."""
        deadline = time.monotonic() + START_SECONDS
        while _READY not in self.log.read_bytes():
            if not self.running:
                raise self.failure("stopped while starting")
            if time.monotonic() > deadline:
                raise self.failure(f"was not ready after {START_SECONDS} s")
            time.sleep(0.1)

    def kill(self) -> None:
        """End the node as a crash would."""
        if self.process is not None:
            self.process.end()

    def stop(self) -> None:
        """Shut the node down in good order."""
        if self.process is not None:
            self.process.end(grace=20)

    def failure(self, what: str) -> FykeError:
        """Return an error that says what the node did, and the last cause in its log."""
        lines = self.log.read_text(errors="replace").splitlines()
        causes = [line for line in lines if "Exception" in line and not line[:1].isspace()]
        cause = "".join(f": {line}" for line in (causes or lines)[-1:])
        return FykeError(f"Kafka node {self.id} {what}{cause}")


class Cluster:
    """A Kafka cluster that runs for the length of a `with` block, and never past this process.

    Args:
        nodes: How many brokers. With three, topics have three replicas and need two in sync.
        port: The first node's plain port; the others follow it. Free ones by default.
        folder: Where data is kept between runs. By default it is temporary.
        properties: Broker settings, on top of the defaults.
        listeners: Further listeners, as name to security protocol. See `address`.
        format_options: Further arguments to Kafka's storage tool, such as `--add-scram`.
        full_speed: Let the JVM optimise fully, which costs far more CPU at first.
    """

    def __init__(
        self,
        nodes: int = 1,
        *,
        port: int | None = None,
        folder: Path | None = None,
        properties: Mapping[str, object] | None = None,
        listeners: Mapping[str, str] | None = None,
        format_options: Sequence[str] = (),
        full_speed: bool = False,
    ) -> None:
        self.nodes: list[Node] = []
        self._count = nodes
        self._port = port
        self._folder = folder
        self._properties = properties or {}
        self._protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        self._format_options = format_options
        self._jvm_options = _FULL_SPEED_JVM if full_speed else _LIGHT_JVM
        self._cleanup = ExitStack()

    @property
    def bootstrap(self) -> str:
        """Every node's plain address, separated by commas."""
        return self.address("PLAINTEXT")

    def address(self, listener: str) -> str:
        """Return every node's address for a listener, separated by commas."""
        return ",".join(f"{HOST}:{node.ports[listener]}" for node in self.nodes)

    def node(self, id: int) -> Node:
        """Return the node with a broker id, as metadata names it. Ids start at 1."""
        return self.nodes[id - 1]

    def start(self) -> None:
        """Start every node that is not running, together, and wait until all are ready."""
        for node in self.nodes:
            if not node.running:
                node.start(wait=False)
        for node in self.nodes:
            node.wait_until_ready()

    def kill(self) -> None:
        """End every node as a crash would. `start` brings them back with their data."""
        for node in self.nodes:
            node.kill()

    def __enter__(self) -> Self:
        jvm = [java(), *self._jvm_options, *_LOGGING, "-cp", f"{jars().resolve()}/*"]
        with ExitStack() as cleanup:
            folder = self._folder or cleanup.enter_context(scratch_folder("fyke-kafka-"))
            cleanup.callback(self.kill)
            self.nodes = [
                Node(index + 1, folder / f"node-{index + 1}", self._ports(index), jvm)
                for index in range(self._count)
            ]
            options = ["--cluster-id", _cluster_id(), *self._format_options]
            for node in self.nodes:
                node.prepare(self._shared_properties(), options)
            self.start()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def _ports(self, index: int) -> dict[str, int]:
        ports = {name: free_port() for name in self._protocols}
        if self._port:
            ports["PLAINTEXT"] = self._port + index
        return ports

    def _shared_properties(self) -> dict[str, object]:
        replicas = min(3, self._count)
        in_sync = replicas // 2 + 1
        voters = (f"{node.id}@{HOST}:{node.ports['CONTROLLER']}" for node in self.nodes)
        protocols = (f"{name}:{protocol}" for name, protocol in self._protocols.items())
        return {
            **_PROPERTIES,
            **(_QUICK_FAILOVER if self._count > 1 else {}),
            "controller.quorum.voters": ",".join(voters),
            "listener.security.protocol.map": ",".join(protocols),
            "default.replication.factor": replicas,
            "offsets.topic.replication.factor": replicas,
            "transaction.state.log.replication.factor": replicas,
            "min.insync.replicas": in_sync,
            "transaction.state.log.min.isr": in_sync,
            **self._properties,
        }


def _cluster_id() -> str:
    # A leading zero byte keeps the id from starting with a dash, like an option.
    return base64.urlsafe_b64encode(b"\0" + uuid.uuid4().bytes[1:]).decode().rstrip("=")

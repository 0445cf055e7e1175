"""Run the demo: start a broker and a worker, play the scenes, and check what came out."""

import http.client
import logging
import os
import random
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import msgpack
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from fyke.agent import Agent
from fyke.core import jit
from fyke.core.errors import FykeError
from fyke.local.broker import Cluster
from fyke.local.demo import river
from fyke.local.demo.matches import Matches
from fyke.local.demo.remedies import Remedies
from fyke.local.demo.scene import SETTINGS_FILE, Scene, Stage
from fyke.local.jars import KAFKA_VERSION, BrokerUnavailable
from fyke.local.memory import memory_cluster
from fyke.local.ports import HOST, free_port
from fyke.local.tether import Tethered, scratch_folder
from fyke.runtime.topic_names import topic_names
from fyke.settings import load

_FRAME_SECONDS = 0.1
_START_SECONDS = 900
_ANSWER_SECONDS = 120
_FIRST_ACT = 0.6
_TRAFFIC_ROUND_SECONDS = 30


def show(seconds: float, seed: int | None) -> bool:
    """Play the scenes for about `seconds`, and return whether every result was right."""
    console = Console(highlight=False)
    jit.report = lambda news: console.print(news.capitalize(), style="dim")
    with ExitStack() as stack:
        with console.status("Starting Kafka"):
            bootstrap, real = _start_kafka(stack, console)
        stage = _stage(bootstrap, seed)
        with console.status("Starting a worker") as status:
            if not real:
                for topic in topic_names(stage.settings):
                    stage.producer.list_topics(topic, _ANSWER_SECONDS)  # This makes the topic.
            worker = _Worker(stack, bootstrap)
            closing_act = [Remedies(stage)]
            for news in worker.starting():
                status.update(f"Starting a worker: {news}")
        console.print(f"Status page  http://{HOST}:{worker.port}/")
        outputs = stack.enter_context(closing(_outputs(stage)))
        with _agent(stage) as agent:
            first_act = [Matches(stage, seconds * _FIRST_ACT), river.River(stage, agent)]
            _play(first_act, seconds * _FIRST_ACT, console, worker, outputs)
        _play(closing_act, seconds * (1 - _FIRST_ACT), console, worker, outputs, first_act)

    verdicts = [scene.verdict() for scene in [*first_act, *closing_act]]
    console.print("Checked against Python's re and fyke.solve:")
    for right, text in verdicts:
        console.print(Text.assemble(("✓ ", "green") if right else ("✗ ", "bold red"), text))
    return all(right for right, _ in verdicts)


def send_traffic(bootstrap: str, seed: int | None) -> None:
    """Send the scenes' traffic, without end, to workers that run on the demo's settings."""
    stage = _stage(bootstrap, seed)
    with _agent(stage) as agent:
        while True:
            scenes = [Matches(stage, _TRAFFIC_ROUND_SECONDS), river.River(stage, agent)]
            overtimes = _advancing([*scenes, Remedies(stage)], _TRAFFIC_ROUND_SECONDS)
            while next(overtimes) < 0:
                time.sleep(_FRAME_SECONDS)
            if stage.producer.flush(_ANSWER_SECONDS):
                raise FykeError(f"Kafka at {bootstrap} does not take the demo's traffic")


def _start_kafka(stack: ExitStack, console: Console) -> tuple[str, bool]:
    """Return the broker's address, and whether it is the real thing."""
    try:
        bootstrap = stack.enter_context(Cluster()).bootstrap
    except BrokerUnavailable as error:
        bootstrap = stack.enter_context(memory_cluster())
        console.print(Text(f"{error}.", "yellow"))
        console.print(f"Kafka        {bootstrap}, librdkafka's in-memory stand-in")
        return bootstrap, False
    console.print(f"Kafka        {bootstrap}, Apache Kafka {KAFKA_VERSION}")
    return bootstrap, True


def _stage(bootstrap: str, seed: int | None) -> Stage:
    # Settings meant for a real deployment must not reach the demo's worker or its agent.
    for name in [name for name in os.environ if name.startswith("FYKE_") and "__" in name]:
        del os.environ[name]
    producer = Producer(_client(bootstrap) | {"enable.idempotence": True})
    return Stage(bootstrap, producer, load(SETTINGS_FILE), random.Random(seed))


def _client(bootstrap: str) -> dict[str, object]:
    return {"bootstrap.servers": bootstrap, "logger": logging.getLogger("librdkafka")}


def _agent(stage: Stage) -> Agent:
    assert stage.settings.learn is not None
    actions = list(stage.settings.learn.model[river.MODEL].action_names)
    return Agent(stage.bootstrap, river.MODEL, actions=actions)


def _outputs(stage: Stage) -> Consumer:
    """Return a reader of the worker's matches and policies."""
    assert stage.settings.scan is not None and stage.settings.learn is not None
    options = {"group.id": "demo", "enable.auto.commit": False, "fetch.wait.max.ms": 50}
    consumer = Consumer(_client(stage.bootstrap) | options | {"isolation.level": "read_committed"})
    consumer.assign(
        [
            TopicPartition(topic, number, OFFSET_BEGINNING)
            for topic in (stage.settings.scan.output, stage.settings.learn.output)
            for number in consumer.list_topics(topic, _ANSWER_SECONDS).topics[topic].partitions
        ]
    )
    return consumer


def _advancing(scenes: Sequence[Scene], seconds: float) -> Iterator[float]:
    """Spread the scenes' traffic over `seconds`. Yield the time past that, negative at first."""
    start = time.monotonic()
    while True:
        elapsed = time.monotonic() - start
        for scene in scenes:
            scene.advance(min(1.0, elapsed / seconds))
        yield elapsed - seconds


def _play(
    scenes: Sequence[Scene],
    seconds: float,
    console: Console,
    worker: "_Worker",
    outputs: Consumer,
    finished: Sequence[Scene] = (),
) -> None:
    """Show scenes until they are answered. `finished` ones still see what comes out too late."""
    with Live(Group(*scenes), console=console, auto_refresh=False) as live:
        for overtime in _advancing(scenes, seconds):
            worker.check()
            for message in outputs.consume(100_000, _FRAME_SECONDS):
                if value := not message.error() and message.value():
                    record = msgpack.unpackb(value)
                    for scene in [*finished, *scenes]:
                        scene.see(record)
            live.refresh()
            answered = all(scene.answered() for scene in scenes)
            if overtime >= (0 if answered else _ANSWER_SECONDS):
                break
    if not console.is_terminal:
        console.line()


class _Worker:
    """`fyke serve` on the demo's settings, until `stack` closes."""

    def __init__(self, stack: ExitStack, bootstrap: str) -> None:
        self.port = free_port()
        self._log: Path = stack.enter_context(scratch_folder("fyke-demo-")) / "worker.log"
        settings = {
            "FYKE_KAFKA__BOOTSTRAP": bootstrap,
            "FYKE_HTTP__PORT": str(self.port),
            "FYKE_LOG__FORMAT": "text",
        }
        command = [sys.executable, "-m", "fyke", "serve", str(SETTINGS_FILE)]
        with self._log.open("wb") as log:
            self._process = Tethered(command, stdout=log, stderr=log, env=os.environ | settings)
        stack.callback(self._process.end)

    def check(self) -> None:
        """Raise if the worker has ended."""
        if self._process.poll() is not None:
            raise self._failure("stopped")

    def starting(self) -> Iterator[str]:
        """Yield what the worker is doing, until it is ready."""
        deadline = time.monotonic() + _START_SECONDS
        while (answer := self._readiness()) != "ok":
            self.check()
            if time.monotonic() > deadline:
                raise self._failure("did not become ready")
            cold = "compiling the" in self._log.read_text(errors="replace")
            if answer == "compiling":
                answer = "compiling kernels, which takes a minute, once" if cold else "loading"
            yield answer
            time.sleep(2 * _FRAME_SECONDS)

    def _readiness(self) -> str:
        try:
            with closing(http.client.HTTPConnection(HOST, self.port, timeout=30)) as connection:
                connection.request("GET", "/readyz")
                return connection.getresponse().read().decode().strip()
        except OSError:
            return "loading"

    def _failure(self, what: str) -> FykeError:
        lines = self._log.read_text(errors="replace").splitlines()
        return FykeError("\n".join([f"the demo's worker {what}. Its log ends:", *lines[-20:]]))

"""`Agent` and `AsyncAgent`: act on a model's published policy, and report what came of it."""

import asyncio
import atexit
import os
from collections.abc import Generator, Sequence
from types import TracebackType
from typing import Any, Self

import msgspec

from fyke.agent.actor import Actor, Choice
from fyke.agent.link import READING, SENDING, Link, log
from fyke.core.errors import FykeError
from fyke.learning.options import OptionError
from fyke.learning.policy import Action, Policy, State
from fyke.settings import load, load_kafka
from fyke.settings.kafka import KafkaSettings, check_name
from fyke.settings.learn import POLICIES_TOPIC, TRANSITIONS_TOPIC, name_problem
from fyke.settings.scan import Format


class _Done:
    """What a call gives that had nothing to wait for. Awaiting it lets other tasks run."""

    def __await__(self) -> Generator[Any, None, None]:
        return asyncio.sleep(0).__await__()


class _Base:
    """What the two agents share: everything that never waits."""

    def __init__(
        self,
        kafka: str | KafkaSettings,
        model: str,
        actions: int | Sequence[str],
        *,
        explore: bool = True,
        seed: int | None = None,
        input: str = TRANSITIONS_TOPIC,
        output: str = POLICIES_TOPIC,
        format: Format = "msgpack",
        timeout: float = 10.0,
        buffer_bytes: int = 256 << 20,
    ) -> None:
        """Start following `model`.

        `kafka` is a bootstrap address, to which `FYKE_KAFKA__` variables add TLS and SASL, or a
        whole `KafkaSettings`. Without `explore` the agent always takes the best action. `input`,
        `output` and `format` are those of `[learn]`. Starting and closing each wait up to `timeout`
        seconds for the broker, and `buffer_bytes` of transitions are kept while it is away.
        """
        if problem := name_problem(model.encode()):
            raise OptionError(problem)
        if format not in ("msgpack", "json"):
            raise OptionError(f"format is 'msgpack' or 'json', not {format!r}")
        check_name(input)
        check_name(output)
        if isinstance(kafka, str):
            fields = msgspec.structs.asdict(load_kafka())
            fields["bootstrap"] = kafka
            kafka = KafkaSettings(**fields)
        self.model, self._timeout = model, timeout
        self._actor = Actor(actions, explore, seed, format)
        self._link = Link(kafka, model.encode(), (input, output), self._actor, buffer_bytes)
        self._process: int | None = os.getpid()
        atexit.register(self._close)
        self._made()

    def _made(self) -> None:
        pass

    @classmethod
    def from_settings(cls, path: str | os.PathLike[str], model: str, **options: Any) -> Self:
        """Make an agent with the cluster, topics, format and actions of a worker's settings."""
        settings = load(path)
        learn = settings.learn
        if learn is None or (table := learn.table_for(model)) is None:
            raise OptionError(f"{path}: no [learn.model] table has or fits the name {model!r}")
        given: dict[str, Any] = {
            "input": learn.input,
            "output": learn.output,
            "format": learn.format_of(learn.input),
        }
        return cls(settings.kafka, model, learn.model[table].actions, **given | options)

    @property
    def version(self) -> int:
        """Of the policy that the agent acts on, or 0 before there is one."""
        return self._actor.current.number

    @property
    def updates(self) -> int:
        """How many transitions, of all agents, the latest published version has learned."""
        return self._actor.latest.updates

    @property
    def pinned(self) -> bool:
        """Whether `fyke policy pin` holds the agent on one version."""
        return self._actor.pinned is not None

    @property
    def policy(self) -> Policy:
        """The agent's own copy of the policy, which `observe` and new versions change."""
        return self._actor.current.policy

    @property
    def waiting(self) -> int:
        """How many transitions the broker has yet to confirm."""
        return self._link.outbox.waiting

    @property
    def dropped(self) -> int:
        """How many transitions were given up because `buffer_bytes` ran out."""
        return self._link.outbox.dropped

    @property
    def error(self) -> Exception | None:
        """What keeps the agent from sending or from following the policy just now."""
        return self._link.errors.get(SENDING) or self._link.errors.get(READING)

    def act(self, state: State, mask: Any = None) -> Choice:
        """Choose an action, among those that `mask` allows. This never waits for the network."""
        return self._actor.act(state, mask)

    def known(self, state: State) -> bool:
        """Tell whether the policy has tried any action in a state, or only has a fallback."""
        return self._actor.known(state)

    def observe(
        self,
        choice: Choice,
        reward: float,
        next_state: State = None,
        terminated: bool = False,
        truncated: bool = False,
        *,
        next_mask: Any = None,
        next_action: Action | None = None,
    ) -> Any:
        """Report what a choice led to. This never waits for the network."""
        if self._process != os.getpid():
            raise FykeError("the agent is closed, or was made in another process: make a new one")
        outcome = reward, next_state, terminated, truncated, next_mask, next_action
        self._link.outbox.add(self._actor.observe(choice, *outcome))

    def _start(self) -> None:
        self._link.wait(lambda: self._link.has_looked, self._timeout)
        if error := self._link.refusal(READING):
            self._close()
            raise error

    def _flush(self, timeout: float | None) -> bool:
        link, outbox = self._link, self._link.outbox
        target = outbox.added

        def done() -> bool:
            return outbox.sent + outbox.dropped >= target

        link.wait(lambda: done() or link.refusal(SENDING) or self._process is None, timeout)
        if not done() and (error := link.refusal(SENDING)):
            raise error
        return done()

    def _wait_for(self, updates: int, timeout: float | None) -> bool:
        def done() -> bool:
            return self._actor.latest.number > 0 and self.updates >= updates

        link = self._link
        link.wait(lambda: done() or link.refusal(READING) or self._process is None, timeout)
        if not done() and (error := link.refusal(READING)):
            raise error
        return done()

    def _close(self) -> None:
        if self._process != os.getpid():
            return
        try:
            self._flush(self._timeout)
        finally:
            self._process = None
            atexit.unregister(self._close)
            self._link.stop()
            if lost := self.waiting + self.dropped:
                log.error("the agent of %s closed with %d transitions unsent", self.model, lost)


class Agent(_Base):
    """For blocking code. Making one waits for the model's present policy, if the broker answers.

    with Agent("localhost:9092", "taxi", actions=6) as agent:
        choice = agent.act(state)
        agent.observe(choice, reward, next_state, terminated)
    """

    def _made(self) -> None:
        self._start()

    def flush(self, timeout: float | None = None) -> bool:
        """Wait until the broker has all that was observed so far, and tell whether it does."""
        return self._flush(timeout)

    def wait_for_policy(self, updates: int = 0, timeout: float | None = None) -> bool:
        """Wait for a version that has learned that many transitions, and tell whether one came."""
        return self._wait_for(updates, timeout)

    def close(self) -> None:
        """Send what is left, and stop."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        self._close()


class AsyncAgent(_Base):
    """For asyncio, with `async with`. `act` and `observe` are at once done, and may be awaited."""

    def observe(self, *args: Any, **keywords: Any) -> _Done:
        """As `Agent.observe`."""
        super().observe(*args, **keywords)
        return _Done()

    async def flush(self, timeout: float | None = None) -> bool:
        """As `Agent.flush`."""
        return await asyncio.to_thread(self._flush, timeout)

    async def wait_for_policy(self, updates: int = 0, timeout: float | None = None) -> bool:
        """As `Agent.wait_for_policy`."""
        return await asyncio.to_thread(self._wait_for, updates, timeout)

    async def close(self) -> None:
        """Send what is left, and stop."""
        await asyncio.to_thread(self._close)

    async def __aenter__(self) -> Self:
        await asyncio.to_thread(self._start)
        return self

    async def __aexit__(
        self, *_: type[BaseException] | BaseException | TracebackType | None
    ) -> None:
        await self.close()

"""A trap around a fyke command's requests to Kafka, laid by `lay` before the command starts.

The test arms it by writing a `Trap` to a file. When the chosen request comes, the process removes
that file and strikes itself, so a fault lands on an exact step of a commit or a restore.
"""

import asyncio
import functools
import json
import os
import signal
from typing import NamedTuple

# Requests, by their number in Kafka's protocol.
PRODUCE, FETCH, LIST_OFFSETS, OFFSET_COMMIT, SYNC_GROUP = 0, 1, 2, 8, 14
INIT_PRODUCER, ADD_PARTITIONS, END_TRANSACTION = 22, 24, 26


class Trap(NamedTuple):
    action: str
    """kill, freeze, lose (the request or its reply), or stall (until the `held` file goes)."""
    request: int
    topic: str = ""
    """Only a request that names a topic with this in its name counts."""
    answered: bool = False
    """Strike after the broker has answered, instead of before sending."""
    skip: int = 0
    """How many such requests to let by first."""
    joined: bool = False
    """Only requests count that come after the worker has asked to join its group."""

    def arm(self, path):
        draft = path.with_suffix(".draft")
        draft.write_text(json.dumps(self))
        draft.replace(path)


def held(path):
    return path.with_suffix(".held")


def _names(value, part):
    if isinstance(value, str):
        return part in value
    if isinstance(value, dict):
        value = list(value.items())
    return isinstance(value, list | tuple) and any(_names(item, part) for item in value)


def _lay_trap(path):
    from fyke.kafka.connect import Cluster
    from fyke.kafka.errors import NoAnswer

    send = Cluster.send
    passed, joined = 0, False

    async def spring(request, answered):
        nonlocal passed, joined
        joined |= request.API_KEY == SYNC_GROUP
        try:
            trap = Trap(*json.loads(path.read_text()))
        except FileNotFoundError:
            return
        if (trap.request, trap.answered) != (request.API_KEY, answered) or trap.joined > joined:
            return
        if trap.topic and not _names(vars(request), trap.topic):
            return
        passed += 1
        if passed <= trap.skip:
            return
        passed = 0
        if trap.action == "stall":
            held(path).touch()
        path.unlink()
        if trap.action == "lose":
            raise NoAnswer("the test lost it")
        if trap.action != "stall":
            os.kill(os.getpid(), signal.SIGKILL if trap.action == "kill" else signal.SIGSTOP)
        while held(path).exists():
            await asyncio.sleep(0.02)

    async def trapped(self, address, request, *args, **options):
        await spring(request, False)
        reply = await send(self, address, request, *args, **options)
        await spring(request, True)
        return reply

    Cluster.send = trapped


def _remove_fencing():
    """Give each process transactional ids of its own, so that none shuts another out."""
    from fyke.settings.kafka import KafkaSettings

    shared = KafkaSettings.transactional_id
    KafkaSettings.transactional_id = lambda *args: f"{shared(*args)}.{os.getpid()}"


def _remove_state_write():
    """Commit output and offsets, but none of the processors' state."""
    from fyke.runtime.work import Work

    assert callable(Work._store)
    Work._store = lambda *_: None


def lay(path, sabotage=None):
    """Return a `prepare` for `Service.fork`. `sabotage` takes out "fencing" or "state"."""
    return functools.partial(_prepare, path, sabotage)


def _prepare(path, sabotage):
    _lay_trap(path)
    if sabotage:
        {"fencing": _remove_fencing, "state": _remove_state_write}[sabotage]()

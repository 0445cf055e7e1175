import asyncio
import threading

import pytest

from fyke.kafka.connect import Cluster
from tests.runtime.tally import Tallies


@pytest.fixture
def tally(kafka, tmp_path):
    with Tallies(kafka, tmp_path) as service:
        yield service


class Intercept:
    """Stands between every `Cluster` and its brokers, to delay, lose or alter what passes."""

    def __init__(self, send):
        self._send = send
        self.requests = []
        self.handlers = {}
        """By a request's class name: async functions of (request, send) that return the reply."""

    async def __call__(self, cluster, address, request, wait=None):
        def send():
            return self._send(cluster, address, request, wait)

        name = type(request).__name__
        self.requests.append((name, request if "Produce" not in name else None))
        handler = self.handlers.get(name)
        return await (handler(request, send) if handler else send())

    def count(self, name):
        return sum(seen == name for seen, _ in self.requests[:])

    def hold(self, name, when=lambda _: True):
        """Keep such requests back until the returned event is set."""
        gate = threading.Event()

        async def held(request, send):
            while when(request) and not gate.is_set():
                await asyncio.sleep(0.02)
            return await send()

        self.handlers[name] = held
        return gate

    def once(self, name, handler):
        """Handle only the next such request."""

        async def first(request, send):
            del self.handlers[name]
            return await handler(request, send)

        self.handlers[name] = first


@pytest.fixture
def intercept(monkeypatch):
    between = Intercept(Cluster.send)
    monkeypatch.setattr(Cluster, "send", lambda *arguments: between(*arguments))
    return between

"""A worker's HTTP port: the status page, metrics and probes. Nothing here changes anything.

The server shares the worker's event loop on purpose: if the loop is stuck, probes time out.
"""

import asyncio
import ipaddress
import logging
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from fyke.core.errors import FykeError
from fyke.runtime.observe.metrics import registry
from fyke.runtime.observe.stats import Stats
from fyke.runtime.observe.status import SAMPLE_SECONDS, Status
from fyke.settings.duration import milliseconds
from fyke.settings.http import HttpSettings

_log = logging.getLogger("fyke.http")
_ASSETS = {
    "/": ("page.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@asynccontextmanager
async def serving(settings: HttpSettings, stats: Stats) -> AsyncIterator[None]:
    """Serve for the length of the block, if a port is set."""
    if settings.port is None:
        yield
        return
    status = Status(stats)
    application = _application(settings, stats, status)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    sampler = asyncio.create_task(_keep_sampling(status))
    try:
        site = web.TCPSite(runner, settings.host, settings.port)
        try:
            await site.start()
        except OSError as error:
            number = error.errno or 0  # A failed look-up of the host has a negative one.
            cause = os.strerror(number) if number > 0 else error.strerror
            raise FykeError(f"cannot listen on {site.name} (see [http]): {cause}") from None
        _log.info("status page at %s", site.name)
        yield
    finally:
        sampler.cancel()
        await runner.cleanup()


async def _keep_sampling(status: Status) -> None:
    while True:
        await asyncio.sleep(SAMPLE_SECONDS)
        status.sample()


def _application(settings: HttpSettings, stats: Stats, status: Status) -> web.Application:
    metrics = registry(stats)
    stuck_seconds = milliseconds(settings.stuck_after) / 1000

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        # Any web site can point a name of its own at loopback, and then read what is there.
        asked_for = re.sub(r":\d*$", "", request.host).strip("[]")
        if _is_loopback(settings.host) and not _is_loopback(asked_for):
            raise web.HTTPMisdirectedRequest(text="ask for localhost, or set http.host\n")
        response = await handler(request)
        response.headers.update(_HEADERS)
        return response

    async def asset(request: web.Request) -> web.Response:
        name, kind = _ASSETS[request.path]
        text = Path(__file__).with_name(name).read_text(encoding="utf-8")
        return web.Response(text=text, content_type=kind)

    async def describe(request: web.Request) -> web.Response:
        body = msgspec.json.encode(status.describe())
        return web.Response(body=body, content_type="application/json")

    async def expose(request: web.Request) -> web.Response:
        headers = {"Content-Type": CONTENT_TYPE_LATEST}
        return web.Response(body=generate_latest(metrics), headers=headers)

    async def live(request: web.Request) -> web.Response:
        busy = stats.busy_seconds()
        return _probe(f"stuck in one call for {busy:.0f} s" if busy > stuck_seconds else None)

    async def ready(request: web.Request) -> web.Response:
        return _probe(stats.waiting_for())

    routes = {"/status.json": describe, "/metrics": expose, "/healthz": live, "/readyz": ready}
    application = web.Application(middlewares=[guard])
    for path, handler in (dict.fromkeys(_ASSETS, asset) | routes).items():
        application.router.add_get(path, handler)
    return application


def _probe(fault: str | None) -> web.Response:
    return web.Response(status=503 if fault else 200, text=f"{fault or 'ok'}\n")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"

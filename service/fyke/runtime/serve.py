"""The process around a worker: its log, its HTTP port, its signals and its memory."""

import asyncio
import contextlib
import ctypes
import functools
import os
import signal
import sys

from fyke.runtime.jobs import make_jobs
from fyke.runtime.observe import logs
from fyke.runtime.observe.server import serving
from fyke.runtime.observe.stats import Stats
from fyke.runtime.worker import Worker
from fyke.settings import Settings

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def serve(settings: Settings) -> None:
    """Run one worker until SIGTERM or SIGINT."""
    logs.configure(settings.log)
    _reuse_memory()
    # While rules compile in Python, each return from a kernel or a socket waits this long.
    sys.setswitchinterval(0.0005)
    stats = Stats()
    asyncio.run(_serve(settings, stats))
    if stats.busy_seconds():
        os._exit(0)  # An orderly exit would take the compiler apart under the thread that uses it.


async def _serve(settings: Settings, stats: Stats) -> None:
    homes_of = settings.learn.input if settings.learn else None
    worker = Worker(settings.kafka, functools.partial(make_jobs, settings), stats, homes_of)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, worker.stop)
    async with serving(settings.http, stats):
        await worker.run()


def _reuse_memory() -> None:
    """Have glibc keep freed buffers of a few megabytes: faulting in fresh ones halves the speed."""
    with contextlib.suppress(AttributeError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 16 << 20)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)

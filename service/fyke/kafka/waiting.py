"""Wait for an event or a time, whichever comes first, without the cost of an exception."""

import asyncio


async def wait_for(event: asyncio.Event, seconds: float) -> None:
    """Return once `event` is set, and set it if it is not within `seconds`."""
    timer = asyncio.get_running_loop().call_later(seconds, event.set)
    try:
        await event.wait()
    finally:
        timer.cancel()

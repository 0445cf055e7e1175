"""A place in a topic, as users name it."""

import time
from datetime import datetime
from typing import Any

import click

HELP = (
    "start, end, a time such as 2027-01-02T15:04 (local if it has no zone), or an age such as 2h."
)


class When(click.ParamType):
    """Converts to the `when` of `fyke.kafka.offsets.list_offsets`."""

    name = "when"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        from fyke.kafka.offsets import EARLIEST, LATEST
        from fyke.settings.duration import milliseconds

        ends = {"start": EARLIEST, "earliest": EARLIEST, "end": LATEST, "latest": LATEST}
        if value.lower() in ends:
            return ends[value.lower()]
        try:
            return max(int(datetime.fromisoformat(value).timestamp() * 1000), 0)
        except (ValueError, OverflowError):
            pass
        try:
            return max(time.time_ns() // 1_000_000 - milliseconds(value), 0)
        except ValueError:
            self.fail(f"{value!r} is not {HELP}", param, ctx)

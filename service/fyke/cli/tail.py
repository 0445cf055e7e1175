"""`fyke tail`."""

import sys
from typing import Any

import click

from fyke.cli import _when
from fyke.cli._kafka import kafka_options
from fyke.cli._running import show_warnings, until_stopped


@click.command()
@click.argument("topic")
@click.option("--from", "start", type=_when.When(), default="start", help=f"Begin at {_when.HELP}")
@click.option("--until-end", "-e", is_flag=True, help="Stop at the topic's present end.")
@click.option("--count", "-n", type=click.IntRange(1), metavar="N", help="Stop after N records.")
@click.option("--meta", is_flag=True, help="Show keys, offsets, headers and deletions too.")
@kafka_options
def command(
    kafka: Any, topic: str, start: int, until_end: bool, count: int | None, meta: bool
) -> None:
    """Print a topic's committed records as JSON Lines.

    MessagePack maps and JSON objects come out as objects, and other values as strings. It reads
    from the start and waits for more, unless told otherwise.
    """
    import asyncio

    from fyke.shipping.tail import Tail

    show_warnings()
    printing = Tail(topic, sys.stdout.buffer, meta, count).run(kafka, start, until_end)
    # A signal is the usual way to end an endless tail, but cuts any other short.
    (asyncio.run if until_end or count else until_stopped)(printing)

"""`fyke serve`: one worker."""

import signal
import sys
from pathlib import Path

import click


@click.command()
@click.argument("config", type=click.Path(path_type=Path))
def command(config: Path) -> None:
    """Run one worker on the settings in CONFIG. Start more to scale out.

    SIGTERM or Ctrl-C commits the work in hand and leaves the group.
    """
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # until the worker has its own handler

    from fyke.settings import load

    settings = load(config)

    from fyke.runtime.serve import serve

    serve(settings)

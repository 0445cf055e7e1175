"""`fyke reset`."""

from pathlib import Path

import click

from fyke.cli import _when


@click.command()
@click.argument("config", type=click.Path(path_type=Path, dir_okay=False))
@click.option("--input", "inputs", multiple=True, metavar="TOPIC", help="An input to move.")
@click.option("--to", "when", type=_when.When(), help=f"Move to {_when.HELP}")
@click.option("--forget", "models", multiple=True, metavar="MODEL", help="A model to forget.")
@click.option("--dry-run", is_flag=True, help="Say what would be done, and change nothing.")
def command(
    config: Path, inputs: tuple[str, ...], when: int | None, models: tuple[str, ...], dry_run: bool
) -> None:
    """Move an input to its start, its end or a time, or forget a model.

    Stop the workers first. Records that are read again are matched or learned again, and the
    input's open streams restart at offset 0.
    """
    import asyncio

    from fyke.core.terminal import harmless
    from fyke.runtime.reset import input_topics, reset
    from fyke.settings import load

    if when is None and (inputs or not models):
        raise click.UsageError("give --input TOPIC --to WHEN, or --forget MODEL")
    settings = load(config)
    known = input_topics(settings)
    if when is not None and not inputs and len(known) == 1:
        inputs = (known[0],)
    if when is not None and not (inputs and set(inputs) <= set(known)):
        raise click.UsageError(f"--input must name one of: {', '.join(known)}")
    moves = {} if when is None else dict.fromkeys(inputs, when)
    asyncio.run(reset(settings, moves, models, dry_run, lambda line: click.echo(harmless(line))))
    if dry_run:
        click.echo("nothing was changed")

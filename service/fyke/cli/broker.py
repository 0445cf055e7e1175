"""`fyke broker`: a local Apache Kafka in the foreground."""

from pathlib import Path

import click


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    default=9092,
    show_default=True,
    help="The port on 127.0.0.1; 0 picks a free one.",
)
@click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep the data here between runs. Without it, the data is removed at the end.",
)
def command(port: int, folder: Path | None) -> None:
    """Run a local Apache Kafka until Ctrl-C.

    Prints its address when it is ready. Needs Java 17 or later, and Maven for the first run.
    """
    import signal

    from fyke.local.broker import Cluster

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Cluster(port=port, folder=folder, full_speed=True) as cluster:
        node = cluster.node(1)
        assert node.process is not None
        try:
            click.echo(cluster.bootstrap)
            click.echo("Kafka is ready. Ctrl-C stops it.", err=True)
            node.process.wait()
        except KeyboardInterrupt:
            if folder is not None:
                node.stop()
        else:
            raise node.failure("stopped")

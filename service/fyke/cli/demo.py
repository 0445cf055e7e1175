"""`fyke demo`: the whole service on a local broker."""

import click


@click.command()
@click.option(
    "--seconds",
    type=click.FloatRange(0.1, 86_400),
    metavar="N",
    default=25,
    show_default=True,
    help="How long the traffic lasts.",
)
@click.option("--seed", type=int, help="Generate the same logs as in another run.")
@click.option(
    "--traffic",
    metavar="HOST:PORT",
    help="Only send the demo's traffic, until stopped, to a broker whose workers are running.",
)
def command(seconds: float, seed: int | None, traffic: str | None) -> None:
    """Watch fyke scan and learn on a local Kafka.

    Starts a broker and a worker, ships logs, runs an agent, checks the results against the right
    answers and cleans up. Exits with 1 if a result is wrong.
    """
    import contextlib
    import signal

    from fyke.local.demo import run

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if traffic:
        with contextlib.suppress(KeyboardInterrupt):
            run.send_traffic(traffic, seed)
    elif not run.show(seconds, seed):
        raise SystemExit(1)

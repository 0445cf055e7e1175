"""`fyke evaluate`: what a policy would earn, from a log."""

import click


@click.command()
@click.argument("log")
@click.option(
    "--policy",
    "policy_file",
    required=True,
    metavar="FILE",
    help="Wire records as JSON Lines, from `fyke learn --json` or `fyke tail`.",
)
@click.option("--model", metavar="NAME", help="Which model, if FILE holds several.")
@click.option("--gamma", type=float, metavar="G", help="The discount.  [default: the policy's]")
@click.option(
    "--method",
    type=click.Choice(["auto", "importance", "model"]),
    default="auto",
    show_default=True,
    help="auto takes importance sampling where the log supports it.",
)
@click.option("--confidence", type=float, default=0.95, show_default=True, help="Of the interval.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(
    log: str,
    policy_file: str,
    model: str | None,
    gamma: float | None,
    method: str,
    confidence: float,
    as_json: bool,
) -> None:
    """Estimate a policy's value from a LOG of transitions that it was not learned from.

    Exits with 0 for an estimate, 1 if the log cannot support one, and 2 for an error.
    """
    import sys

    import msgspec

    from fyke.cli._evaluation import read_log, read_policy
    from fyke.core.terminal import harmless
    from fyke.learning.evaluation import estimate

    name, policy = read_policy(policy_file, model)
    columns = read_log(log, name, policy.options)
    result = estimate(policy, *columns, gamma, method, confidence)  # type: ignore[arg-type]
    if as_json:
        fields = {"model": name, "supported": result.supported, "confidence": confidence}
        click.echo(msgspec.json.encode(fields | result._asdict()))
    elif result.supported:
        click.echo(
            f"{harmless(name)}: {result.value:.6g}, from {result.low:.6g} to {result.high:.6g} "
            f"with {100 * confidence:g}% confidence ({result.method}, {result.episodes:,} episodes)"
        )
    else:
        click.echo(f"{harmless(name)}: the log cannot support an estimate ({result.reason})")
    sys.exit(0 if result.supported else 1)

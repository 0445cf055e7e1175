"""`fyke learn`: a learner on files of transitions or steps."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from fyke.settings.learn import LearnSettings

_ALGORITHMS = ["q-learning", "sarsa", "rmax", "mbie-eb", "linear", "ucb", "thompson"]


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--algorithm", type=click.Choice(_ALGORITHMS, case_sensitive=False))
@click.option("--actions", metavar="N", help="How many there are, or their names with commas.")
@click.option("--gamma", type=float, metavar="G", help="The discount.  [default: 0.95]")
@click.option(
    "--reward-range",
    type=float,
    nargs=2,
    metavar="LO HI",
    help="The lowest and highest reward of one step. rmax and mbie-eb need it.",
)
@click.option("--alpha", type=float, help="A constant learning rate.")
@click.option("--m", type=int, help="The tries after which rmax trusts a pair.  [default: 16]")
@click.option(
    "-o",
    "--option",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="Any other key of a model's table, with its value in TOML.",
)
@click.option(
    "--config",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Take the models, and the window of steps, from a settings file.",
)
@click.option("--model", metavar="NAME", help="For records that name none.  [default: the file's]")
@click.option(
    "--steps/--transitions",
    default=None,
    help="What the records are.  [default: steps if they have episode but no next_state]",
)
@click.option("--window", metavar="TIME", help="How long a step waits for rewards.  [default: 60s]")
@click.option("--default-reward", type=float, help="For a decision that gets none.  [default: 0]")
@click.option("--skip-bad", is_flag=True, help="Count records that cannot be used, and go on.")
@click.option("--json", "as_json", is_flag=True, help="Print the policy's wire records.")
@click.option("--plot", is_flag=True, help="Draw the learning curve.")
@click.option("--all", "everything", is_flag=True, help="Print every state, however many.")
def command(
    files: tuple[str, ...],
    config: Path | None,
    model: str | None,
    steps: bool | None,
    window: str | None,
    default_reward: float | None,
    skip_bad: bool,
    as_json: bool,
    plot: bool,
    everything: bool,
    assignments: tuple[str, ...],
    **options: Any,
) -> None:
    """Learn a policy from logged transitions, and print it.

    Each FILE is JSON Lines, CSV or MessagePack, plain or gzip, and - is standard input. A record
    has state, action, reward, next_state and, where an episode ends, terminated.
    """
    import sys

    import msgspec

    from fyke.cli._curve import Curve
    from fyke.cli._logs import FileLearning
    from fyke.cli._policy_view import policy_lines
    from fyke.processors.learn.publish import policy_records

    given = {key: value for key, value in options.items() if value is not None}
    timing = {"window": window, "default_reward": default_reward}
    settings = _settings(config, given, assignments, timing)
    curve = Curve() if plot else None
    learning = FileLearning(settings, model or _model_name(settings, files[0]), skip_bad, curve)
    learning.read(files, steps)
    for family in learning.families.values():
        if as_json:
            for record in policy_records(family.learner, family.names):
                sys.stdout.buffer.write(msgspec.json.encode(record) + b"\n")
            continue
        for number, name in enumerate(family.names):
            policy, summary = family.learner.policy(number), family.learner.summary(number)
            click.echo("\n".join(policy_lines(name, policy, summary._asdict(), everything)))
    sys.stdout.flush()
    if curve:
        click.echo("\n".join(curve.lines()), err=as_json)


def _model_name(settings: "LearnSettings", file: str) -> str:
    names = list(settings.model)
    if len(names) == 1 and not set(names[0]) & set("*?["):
        return names[0]
    stem = Path(file).name.lstrip(".").split(".")[0].replace("#", "_")
    return "model" if file == "-" or not stem else stem.encode(errors="replace").decode()


def _settings(
    config: Path | None, given: dict[str, Any], assignments: tuple[str, ...], timing: dict[str, Any]
) -> "LearnSettings":
    """Return the `[learn]` section that the command line stands for."""
    import msgspec

    from fyke.core.errors import FykeError
    from fyke.learning.options import parse
    from fyke.settings import load
    from fyke.settings.learn import LearnSettings

    given |= dict(map(_assignment, assignments))
    if config and given:
        raise click.UsageError(f"with --config, {min(given)} comes from the settings file")
    if config:
        settings = load(config).learn
        if settings is None:
            raise FykeError(f"{config} has no [learn] section")
    elif missing := {"algorithm", "actions"} - given.keys():
        raise click.UsageError(f"give --{max(missing)}, or --config")
    else:
        if isinstance(actions := given["actions"], str):
            names = [name.strip() for name in actions.split(",")]
            given["actions"] = int(actions) if actions.strip().isdecimal() else names
        settings = LearnSettings({"*": parse(given)})  # type: ignore[dict-item]
    changes = {key: value for key, value in timing.items() if value is not None}
    try:
        return LearnSettings(**msgspec.structs.asdict(settings) | changes)
    except ValueError as error:
        raise click.UsageError(str(error)) from None


def _assignment(text: str) -> tuple[str, Any]:
    import tomllib

    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise click.UsageError(f"--option takes KEY=VALUE, not {text!r}")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value

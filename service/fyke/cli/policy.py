"""`fyke policy`: look at published policies, and hold agents on one version."""

import functools
import sys
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

import click

from fyke.cli._kafka import kafka_options
from fyke.core.terminal import harmless

if TYPE_CHECKING:
    from fyke.agent.pins import Published, Version
    from fyke.kafka.connect import Cluster
    from fyke.settings.kafka import KafkaSettings


@click.group("policy")
def command() -> None:
    """Show a model's published policy, or hold its agents on one version."""


def _on_the_policies(work: Callable[..., Coroutine[Any, Any, None]]) -> Callable[..., None]:
    """Add the options that find the policies topic, and run `work` with a cluster and that."""

    @kafka_options
    @click.option("--topic", help="The policies [default: learn.output, or fyke.policies].")
    @functools.wraps(work)
    def run(kafka: "KafkaSettings", topic: str | None, **arguments: Any) -> None:
        import asyncio

        from fyke.kafka.connect import connect

        async def connected() -> None:
            async with connect(kafka) as cluster:
                await work(cluster, topic or _configured_topic(), **arguments)

        asyncio.run(connected())

    return run


def _configured_topic() -> str:
    import tomllib

    from fyke.settings import load
    from fyke.settings.learn import POLICIES_TOPIC

    config = click.get_current_context().params["config"]
    has_learn = config and "learn" in tomllib.loads(config.read_text(encoding="utf-8-sig"))
    learn = load(config).learn if has_learn else None
    return learn.output if learn else POLICIES_TOPIC


@command.command()
@click.argument("model", required=False)
@click.option("--version", type=int, help="An earlier or a pinned version [default: the latest].")
@click.option("--all", "everything", is_flag=True, help="Every state, not the 1,000 most visited.")
@click.option("--json", "as_json", is_flag=True, help="Print the records, one a line, head last.")
@_on_the_policies
async def show(
    cluster: "Cluster",
    topic: str,
    model: str | None,
    version: int | None,
    everything: bool,
    as_json: bool,
) -> None:
    """Print a model's table, coverage and convergence. Without MODEL, list the models."""
    import msgspec

    from fyke.agent.pins import look_up
    from fyke.agent.records import decode
    from fyke.cli._policy_view import policy_lines

    if model is None:
        return await _list_models(cluster, topic, as_json)
    found = await look_up(cluster, topic, model.encode(), version)
    shown = _required(found)
    if as_json:
        for value in (*shown.pages, shown.head):
            sys.stdout.buffer.write(msgspec.json.encode(decode(value, dict)) + b"\n")
        return None
    lines = policy_lines(model, shown.policy(), shown.stamp.summary, everything)
    click.echo(next(lines))
    notes = [f"version {shown.stamp.version}"]
    if not shown.stamp.summary.get("settled", True):
        notes.append("its plan had not yet converged")
    if pinned := found.pinned:
        notes.append(f"agents are pinned to version {pinned.stamp.version}")
    click.echo("\n".join(["; ".join(notes), *lines]))
    return None


async def _list_models(cluster: "Cluster", topic: str, as_json: bool) -> None:
    import json

    from fyke.agent.pins import list_heads
    from fyke.agent.records import pin_key

    heads = await list_heads(cluster, topic)
    for key in sorted(key for key in heads if b"#" not in key):
        head, pin, name = heads[key], heads.get(pin_key(key)), key.decode(errors="replace")
        if as_json:
            row = {"model": name, "algorithm": head.algorithm, "version": head.version}
            row |= {"updates": head.updates, "summary": head.summary}
            click.echo(json.dumps(row | {"pinned": pin and pin.version}))
        else:
            line = f"{name}: {head.algorithm}, version {head.version}, {head.updates:,} updates"
            click.echo(harmless(line + (f", pinned to version {pin.version}" if pin else "")))


def _required(found: "Published") -> "Version":
    from fyke.agent.records import PolicyError

    if found.wanted is None:
        name = found.shelf.model.decode()
        raise PolicyError(f"the model {name!r} has no policy now: it was forgotten")
    return found.wanted


@command.command()
@click.argument("model")
@click.option("--version", type=int, help="One that the topic still holds [default: the latest].")
@_on_the_policies
async def pin(cluster: "Cluster", topic: str, model: str, version: int | None) -> None:
    """Have a model's agents take one version's best actions, while learning goes on."""
    from fyke.agent.pins import look_up, set_pin

    found = await look_up(cluster, topic, model.encode(), version)
    chosen = _required(found)
    await set_pin(cluster, topic, found, chosen)
    click.echo(harmless(f"{model}: agents are pinned to version {chosen.stamp.version}"))


@command.command()
@click.argument("model")
@_on_the_policies
async def unpin(cluster: "Cluster", topic: str, model: str) -> None:
    """Let a model's agents follow its latest version again."""
    from fyke.agent.pins import look_up, set_pin

    found = await look_up(cluster, topic, model.encode(), None)
    await set_pin(cluster, topic, found, None)
    news = "agents follow the latest version again" if found.pinned else "was not pinned"
    click.echo(harmless(f"{model}: {news}"))

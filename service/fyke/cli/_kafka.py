"""The options by which a command finds its cluster."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click


def kafka_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add `--bootstrap` and `--config`, and pass the command their result as `kafka`."""

    @click.option("--bootstrap", "-b", metavar="HOST:PORT", help="Kafka [default: localhost:9092].")
    @click.option(
        "--config",
        type=click.Path(path_type=Path, dir_okay=False),
        help="A settings file whose [kafka] section gives the address, TLS and SASL.",
    )
    @functools.wraps(command)
    def with_settings(bootstrap: str | None, config: Path | None, **arguments: Any) -> Any:
        import msgspec

        from fyke.settings import load_kafka

        kafka = load_kafka(config)
        if bootstrap is not None:
            fields: dict[str, Any] = msgspec.structs.asdict(kafka) | {"bootstrap": bootstrap}
            try:
                kafka = type(kafka)(**fields)
            except ValueError as error:
                raise click.BadParameter(str(error), param_hint="--bootstrap") from None
        return command(kafka=kafka, **arguments)

    return with_settings

"""`fyke send`."""

import os
import signal
from typing import Any

import click
from click.core import ParameterSource

from fyke.cli._kafka import kafka_options
from fyke.cli._running import show_warnings, until_stopped

_MAX_NAME_BYTES = 8192
_TEXT = ("chunks", "lines")
_APPLIES = {
    "model": ("transitions",),
    "stream": _TEXT,
    "prefix": _TEXT,
    "follow": _TEXT,
    "rotate_wait": _TEXT,
    "chunk_size": ("chunks",),
    "keep_open": ("chunks",),
    "split_lines": ("lines",),
}


@click.command()
@click.argument("topic")
@click.argument("files", nargs=-1, metavar="[FILE]...")
@click.option(
    "--as",
    "form",
    type=click.Choice([*_TEXT, "transitions"]),
    help="What a record holds. --config or --model may settle it.",
)
@click.option("--model", metavar="NAME", help="The transitions' model [default: their own field].")
@click.option("--stream", metavar="NAME", help="The key of one file [default: its path].")
@click.option("--prefix", metavar="TEXT", help="Goes before each path [with --follow: HOST:].")
@click.option(
    "--chunk-size",
    type=click.IntRange(1, 512 << 10),
    default=64 << 10,
    show_default=True,
    metavar="BYTES",
    help="The most in one chunk.",
)
@click.option("--keep-open", is_flag=True, help="Do not close a stream at the end of its file.")
@click.option("--split-lines", is_flag=True, help="Cut a line that is too long for one record.")
@click.option("--follow", "-f", is_flag=True, help="Go on as files grow and rotate, exactly once.")
@click.option(
    "--rotate-wait",
    type=click.FloatRange(0),
    default=2.0,
    show_default=True,
    metavar="SECONDS",
    help="How long a rotated file must be quiet before --follow leaves it.",
)
@kafka_options
def command(kafka: Any, topic: str, files: tuple[str, ...], **options: Any) -> None:
    """Put files or transitions on a topic.

    A file goes as the chunks of one stream, or a line a record. Transitions and steps are read
    from JSON Lines, CSV or MessagePack. With no FILE, or with -, it reads standard input.
    """
    from fyke.shipping import send
    from fyke.shipping.frames import Frames

    show_warnings()
    settings = _settings()
    form = _form(topic, settings, options)
    names = list(files or ["-"])
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if form == "transitions":
        send.send_transitions(kafka, topic, names, options["model"], settings and settings.learn)
        return
    frames = Frames(
        form == "lines", options["chunk_size"], options["split_lines"], options["keep_open"]
    )
    streams = _streams(names, options["stream"], options["prefix"], options["follow"])
    if options["follow"]:
        from fyke.shipping.follow import Follower

        until_stopped(Follower(kafka, topic, streams, frames, options["rotate_wait"]).run())
    else:
        send.send_text(kafka, topic, streams, frames)


def _settings() -> Any:
    """Return the worker's settings, if --config has more than a [kafka] section."""
    import tomllib

    from fyke.settings import load

    config = click.get_current_context().params["config"]
    sections = tomllib.loads(config.read_text("utf-8-sig")) if config else {}
    return load(config) if sections.keys() & {"scan", "learn"} else None


def _form(topic: str, settings: Any, options: dict[str, Any]) -> str:
    """Return what the topic's records hold, and refuse the options that do not fit it."""
    from fyke.settings.kafka import check_name
    from fyke.settings.learn import name_problem

    context, model = click.get_current_context(), options["model"]
    try:
        check_name(topic)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    if model is not None and (problem := name_problem(os.fsencode(model))):
        raise click.UsageError(problem)
    configured = _configured(topic, settings) if settings else None
    form = options["form"] or configured or ("transitions" if model else None)
    if form is None:
        raise click.UsageError("say what the topic holds: --as chunks, lines or transitions")
    if configured not in (None, form):
        raise click.UsageError(f"by the settings, {topic} holds {configured}, not {form}")
    for name, forms in _APPLIES.items():
        if form not in forms and context.get_parameter_source(name) != ParameterSource.DEFAULT:
            raise click.UsageError(f"--{name.replace('_', '-')} does not apply to {form}")
    return form


def _configured(topic: str, settings: Any) -> str | None:
    if settings.learn and topic in (settings.learn.input, settings.learn.steps):
        return "transitions"
    for source in settings.scan.inputs if settings.scan else ():
        if source.topic == topic:
            return "chunks" if source.framing == "chunks" else "lines"
    return None


def _streams(
    names: list[str], stream: str | None, prefix: str | None, follow: bool
) -> list[tuple[str, bytes]]:
    """Pair each file with the key of its records."""
    if stream is not None and len(names) > 1:
        raise click.UsageError("--stream names one file; for several, use --prefix")
    if follow:
        if "-" in names or any(os.path.exists(n) and not os.path.isfile(n) for n in names):
            raise click.UsageError("--follow needs regular files; a pipe is followed without it")
        if any(name.endswith(".gz") for name in names):
            raise click.UsageError("--follow takes the live file, and finds its rotations itself")
        names = list(dict.fromkeys(map(os.path.abspath, names)))
        if prefix is None and stream is None:
            prefix = f"{os.uname().nodename}:"
    keys = [os.fsencode((prefix or "") + (name if stream is None else stream)) for name in names]
    if max(map(len, keys)) > _MAX_NAME_BYTES:
        raise click.UsageError(f"a stream's name has at most {_MAX_NAME_BYTES} bytes")
    return list(zip(names, keys, strict=True))

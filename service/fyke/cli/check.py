"""`fyke check`: all that a worker would refuse before it reached a broker, and rules' examples."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from fyke.findings.rule import Rule
    from fyke.settings import Settings


@click.command()
@click.argument("config", type=click.Path(path_type=Path))
def command(config: Path) -> None:
    """Check the settings in CONFIG and their rules, without a broker.

    Compiles the rules, runs their examples, reads certificates and password files, and prints what
    a worker would do. Exits with 2 if anything is wrong.
    """
    from fyke.core.errors import FykeError
    from fyke.core.terminal import harmless
    from fyke.settings import load

    settings = load(config)

    from fyke.kafka.connection import sasl_password, tls_context
    from fyke.runtime.topic_names import topic_names
    from fyke.settings.kafka import check_name

    tls_context(settings.kafka)
    sasl_password(settings.kafka)
    for topic in topic_names(settings):
        try:
            check_name(topic)
        except ValueError as error:
            raise FykeError(f"{config}: {error}") from None
    rules = []
    if settings.scan:
        from fyke.findings.examples import check_examples
        from fyke.processors.scan.ruleset import with_ids
        from fyke.rules import load_rules

        rules = with_ids(load_rules(settings.scan.rules))
        if faults := [*check_examples(rules, settings.scan.utf8), *_stray_signals(settings, rules)]:
            raise FykeError("\n".join(faults))
    for line in _summary(settings, rules):
        click.echo(harmless(line))
    click.echo(f"{config} is valid.")


def _stray_signals(settings: "Settings", rules: "list[Rule]") -> Iterator[str]:
    """Name the rules whose every event these settings' own learners would reject."""
    from fyke.findings.rule import PLACEHOLDER

    learn = settings.learn
    if not learn or not settings.scan or settings.scan.steps not in (None, learn.steps):
        return
    for rule in rules:
        if not rule.emit or PLACEHOLDER.search(model := rule.emit.model):
            continue
        if (table := learn.table_for(model)) is None:
            yield f"rule {rule.id} emits to the model {model!r}, which [learn.model] does not have"
        elif (action := rule.emit.action) is not None and not PLACEHOLDER.search(str(action)):
            options = learn.model[table]
            if str(action) not in (*options.action_names, *map(str, range(options.action_count))):
                yield f"rule {rule.id} emits the action {action!r}, which {model!r} does not have"


def _summary(settings: "Settings", rules: "list[Rule]") -> Iterator[str]:
    kafka = settings.kafka
    security = ["TLS" if kafka.uses_tls else "no TLS", kafka.sasl_mechanism]
    yield f"kafka  {kafka.bootstrap}, group {kafka.group}, {', '.join(filter(None, security))}"
    if scan := settings.scan:
        tried = sum(bool(rule.examples) for rule in rules)
        yield f"rules  {len(rules)}" + (f", {tried} with examples, which pass" if tried else "")
        for source in scan.inputs:
            yield f"scan   {source.topic} ({source.framing}) -> {scan.output}"
    if learn := settings.learn:
        yield f"learn  {', '.join(filter(None, [learn.input, learn.steps]))} -> {learn.output}"
        for name, options in learn.model.items():
            yield f"model  {name}: {options.algorithm}, {options.action_count} actions"
    if settings.http.port:
        yield f"http   {settings.http.host}:{settings.http.port}"

"""`fyke explain`: what the matcher makes of some rules."""

import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from fyke.core.terminal import harmless

if TYPE_CHECKING:
    from fyke.matching.explain import Report

_SAMPLE = 32 << 20
_MOST_LITERALS = 4


@click.command()
@click.argument("samples", nargs=-1, type=click.File("rb"), metavar="[SAMPLE]...")
@click.option("-e", "--regexp", "patterns", multiple=True, metavar="PATTERN", help="A rule.")
@click.option("-f", "--rules", type=click.Path(path_type=Path), help="A file or folder of rules.")
@click.option("--rules-format", metavar="NAME", help="Such as grep, if its name does not say.")
@click.option("--rule", "only", multiple=True, metavar="ID", help="Show only this rule.")
@click.option("--bytes", "as_bytes", is_flag=True, help="Each byte is a character; no UTF-8.")
@click.option("--draw", is_flag=True, help="Draw each automaton, as is done for a single rule.")
@click.option("--dot", is_flag=True, help="Print only the automata, for Graphviz.")
@click.option("--json", "as_json", is_flag=True, help="Print an object a line.")
def command(
    samples: tuple[BinaryIO, ...],
    patterns: tuple[str, ...],
    rules: Path | None,
    rules_format: str | None,
    only: tuple[str, ...],
    as_bytes: bool,
    draw: bool,
    dot: bool,
    as_json: bool,
) -> None:
    """Show each rule's engine and literals, and which rules are costly on a sample.

    The matcher chooses its engines from the text, so give it some: it reads up to 32 MiB.
    """
    from fyke.findings import Finder, Rule
    from fyke.matching.drawing import Drawing
    from fyke.matching.explain import explain
    from fyke.rules import load_rules

    listed = [*map(Rule, patterns), *(load_rules(rules, rules_format) if rules else [])]
    if not listed:
        raise click.UsageError("say what to explain, with -e PATTERN or --rules")
    finder = Finder(listed, not as_bytes)
    if unknown := set(only) - set(finder.names):
        raise click.UsageError(f"there is no rule {harmless(min(unknown))}")
    sample = b"".join(file.read(_SAMPLE // len(samples)) for file in samples)
    if sample.startswith(b"\x1f\x8b"):
        raise click.UsageError("the sample is compressed: use `zcat FILE | fyke explain ... -`")
    named = [(finder.names[finder.rule_of(r.rule)], r) for r in explain(finder.matcher, sample)]
    named = [(name, report) for name, report in named if not only or name in only]
    if as_json:
        for name, report in named:
            click.echo(json.dumps(dataclasses.asdict(report) | {"rule": name}))
        return
    if not dot:
        _print_table(named, len(sample))
    for name, report in named:
        if dot or draw or (len(named) == 1 and report.positions <= 60):
            drawing = Drawing(finder.matcher.engines.compiled.trees[report.rule], not as_bytes)
            click.echo(drawing.dot() if dot else f"\nRule {harmless(name)}:\n{drawing.text()}")


def _print_table(named: list[tuple[str, "Report"]], sample_size: int) -> None:
    rows = [["rule", "group", "engine", "positions", "ends", "literals"]]
    for name, report in named:
        texts = [json.dumps(text, ensure_ascii=False) for text in report.literals[:_MOST_LITERALS]]
        if (more := len(report.literals) - _MOST_LITERALS) > 0:
            texts.append(f"and {more:,} more")
        engine = "filter, " * report.filtered + report.engine
        figures = f"{report.positions:,}", f"{report.ends:,}" if sample_size else "-"
        row = [name, str(report.group + 1), engine, *figures, " ".join(texts) or "none"]
        rows.append([harmless(cell) for cell in row])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
    if not sample_size:
        click.echo("\nEvery rule starts in one DFA. Give a sample file to see what it moves to.")
        return
    costly = [(name, report) for name, report in named if report.reasons]
    costly.sort(key=lambda pair: -pair[1].live - 20 * pair[1].ends / sample_size)
    click.echo(f"\nCostly on this sample of {sample_size:,} bytes:{'' if costly else ' none'}")
    for name, report in costly:
        click.echo(f"  {harmless(name)}: " + ";\n    ".join(report.reasons))

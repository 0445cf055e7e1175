"""The work of `fyke scan`: from options to rules and files, and from findings to an exit code."""

import os
import re
import signal
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import click
import msgspec
from msgspec.structs import replace

from fyke.cli._scan_output import Chain, Counts, Json, Lines, Names, Quiet, Report, Steps
from fyke.cli._scan_screen import Screen
from fyke.core.errors import FykeError
from fyke.findings.finder import HISTORY, Finder
from fyke.findings.rule import Rule
from fyke.processors.scan.files import Doubt, Failed, FileScanner, Item, Skipped
from fyke.processors.scan.printing import Printer, Style
from fyke.processors.scan.ruleset import compile_rules, for_input, with_ids
from fyke.rules import load_rules
from fyke.settings.scan import ChainSettings, InputSettings, ScanSettings

_MOST_THREADS = 16
_ESCAPES = {r"\n": "\n", r"\r": "\r", r"\t": "\t", r"\0": "\0"}


@dataclass
class Options:
    """The command line, as `fyke.cli.scan` describes it."""

    files: tuple[str, ...]
    patterns: tuple[str, ...]
    rules: Path | None
    rules_format: str | None
    config: Path | None
    topic: str | None
    ignore_case: bool
    fixed_strings: bool
    errors: int | None
    report: str | None
    scope: str | None
    history: int | None
    as_bytes: bool
    framing: Literal["chunks", "records"] | None
    field: str | None
    terminator: str | None
    strip_colors: bool
    recursive: bool
    as_json: bool
    steps: bool
    chain: bool
    count: bool
    list_files: bool
    quiet: bool
    only_matching: bool
    numbers: bool | None
    names: bool | None
    show_rule: bool | None
    color: str
    threads: int | None


def run(options: Options) -> int:
    """Scan, and return the exit code."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # end quietly once `head` has had enough
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sum([options.steps, options.chain, options.count, options.list_files]) > 1:
        raise click.UsageError("choose one of --steps, --chain, --count and --files-with-matches")
    if options.as_json and (options.count or options.list_files):
        raise click.UsageError("--json prints events: leave out --count and --files-with-matches")
    settings = _settings(options)
    source = _source(options, settings)
    utf8 = not options.as_bytes and (settings is None or settings.utf8)
    history = options.history or (settings.history if settings else HISTORY)
    finder = compile_rules(_rules(options, settings), utf8, history)
    threads = options.threads or min(_cores(), _MOST_THREADS)
    scanner = FileScanner(finder, source, threads)
    names = list(_files(options))
    matched = failed = False
    with Screen(names, lambda: scanner.bytes_read) as screen:
        report = _report(options, settings, finder, utf8, scanner, screen)
        for name, items in scanner.scan(names):
            hit, trouble = _one_file(name, items, report, screen, scanner)
            if hit and options.quiet:
                return 0
            matched, failed = matched or hit, failed or trouble
        report.finish()
    return 2 if failed else 0 if matched else 1


def _one_file(
    name: str,
    items: Iterable[Item],
    report: Report,
    screen: Screen,
    scanner: FileScanner,
) -> tuple[bool, bool]:
    """Report one file. Return whether anything matched, and whether some of it went unread."""
    matched, skipped = False, dict[str, Skipped]()
    report.start_file(name)
    for item in items:
        if isinstance(item, Failed):
            screen.warn(f"{name}: {item.reason}")
            return matched, True
        if isinstance(item, Doubt):
            screen.warn(f"{name}: {item.reason}")
        elif isinstance(item, Skipped):
            before = skipped.get(item.kind, item._replace(total=0))
            skipped[item.kind] = before._replace(total=before.total + item.total)
        else:
            matched = True
            report.take(item)
            if not report.wants_all:
                break
    report.end_file()
    for lines in skipped.values():
        more = f" (and {lines.total - 1:,} more)" * (lines.total > 1)
        screen.warn(f"{name}: line {lines.first}{more} not scanned: {lines.reason}")
    return matched, "json" in skipped or bool(skipped and not scanner.found_text)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _settings(options: Options) -> ScanSettings | None:
    if options.config is None:
        return None
    from fyke.settings import load

    if (settings := load(options.config).scan) is None:
        raise FykeError(f"{options.config} has no [scan] section")
    return settings


def _source(options: Options, settings: ScanSettings | None) -> InputSettings:
    """Return how the files hold their text: as an input of the settings, and as the options say."""
    given: dict[str, Any] = {"topic": "-", "framing": "records" if options.field else "chunks"}
    inputs = settings.inputs if settings else []
    chosen = [source for source in inputs if source.topic == options.topic]
    if options.topic is not None and not chosen:
        known = ", ".join(source.topic for source in inputs) or "none, without --config"
        raise click.UsageError(f"--input is one of the settings' inputs: {known}")
    if chosen or len(inputs) == 1:
        given = msgspec.structs.asdict((chosen or inputs)[0])
    for key in ("framing", "field", "terminator", "strip_colors"):
        if value := getattr(options, key):
            given[key] = value
    if options.terminator:
        given["terminator"] = re.sub(r"\\[nrt0]", lambda m: _ESCAPES[m[0]], options.terminator)
    return InputSettings(**given)


def _rules(options: Options, settings: ScanSettings | None) -> list[Rule]:
    escape = _escape if options.fixed_strings else str
    rules = [Rule(escape(pattern)) for pattern in options.patterns]
    if path := options.rules or (settings and settings.rules):
        rules += load_rules(path, options.rules_format)
    if not rules:
        raise click.UsageError("say what to look for, with -e PATTERN, --rules or --config")
    rules = with_ids(rules)
    if options.topic:
        rules = for_input(rules, options.topic)
    if options.steps:
        if not any(rule.emit for rule in rules):
            raise FykeError("--steps needs a rule with `emit`")
        rules = [rule for rule in rules if rule.emit or rule.secret]
    changes = {"errors": options.errors, "scope": options.scope, "report": options.report}
    changes = {key: value for key, value in changes.items() if value is not None}
    if options.only_matching and not options.count:
        changes["report"] = "matches"
    elif not (
        options.as_json or options.steps or options.chain or options.quiet or options.list_files
    ):
        changes["report"] = "lines"
    if changes.get("report") == "lines" and not options.steps:
        changes["emit"] = None
    flags = "(?i)" * options.ignore_case
    return [replace(rule, pattern=flags + rule.pattern, **changes) for rule in rules]


def _escape(text: str) -> str:
    return re.sub(r"[\\.^$*+?()\[\]{}|]", r"\\\g<0>", text)


def _files(options: Options) -> Iterator[str]:
    """Yield the names to read. A folder that cannot be listed stays, to fail in its turn."""
    for name in options.files or ["." if options.recursive else "-"]:
        yield from _below(name) if options.recursive and os.path.isdir(name) else [name]


def _below(folder: str) -> Iterator[str]:
    waiting = [(folder, True)]
    while waiting:
        name, is_folder = waiting.pop()
        try:
            entries = sorted(os.scandir(name), key=lambda entry: entry.name) if is_folder else None
        except OSError:
            entries = None
        if entries is None:
            yield name
        for entry in reversed(entries or []):
            if not entry.is_symlink() and (entry.is_dir() or entry.is_file()):
                waiting.append((entry.path, entry.is_dir()))


def _report(
    options: Options,
    settings: ScanSettings | None,
    finder: Finder,
    utf8: bool,
    scanner: FileScanner,
    screen: Screen,
) -> Report:
    if options.quiet:
        return Quiet(screen)
    if options.steps:
        return Steps(screen, finder, scanner.by_lines)
    if options.chain:
        chain = (settings and settings.chain) or ChainSettings()
        return Chain(screen, finder, chain, options.as_json)
    if options.as_json:
        return Json(screen, finder, scanner.by_lines)
    terminal = sys.stdout.isatty()
    colors = terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    many = len(options.files) > 1 or options.recursive
    style = Style(
        color=colors if options.color == "auto" else options.color == "always",
        names=many if options.names is None else options.names,
        numbers=terminal if options.numbers is None else options.numbers,
        rules=terminal and not options.patterns if options.show_rule is None else options.show_rule,
        only_matching=options.only_matching,
    )
    kind = Names if options.list_files else Counts if options.count else Lines
    return kind(screen, Printer(finder.rules, utf8, style, scanner.by_lines))

"""The forms in which `fyke scan` reports what it finds."""

from typing import Any

import msgspec

from fyke.cli._scan_screen import Screen
from fyke.core.terminal import harmless
from fyke.findings.finder import Finder
from fyke.processors.scan.files import Found
from fyke.processors.scan.matches import NO_CLOSES, MatchWriter
from fyke.processors.scan.printing import Printer
from fyke.processors.scan.signals import Dropped, SignalWriter
from fyke.processors.scan.spelling import json_lines
from fyke.settings.scan import ChainSettings


class Report:
    """Takes each file's events in order."""

    wants_all = True
    """Whether to read on after a file's first match."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen

    def start_file(self, name: str) -> None:
        """Begin a file."""

    def take(self, found: Found) -> None:
        """Report some events."""

    def end_file(self) -> None:
        """End a file that could be read."""

    def finish(self) -> None:
        """End the last file."""


class Quiet(Report):
    """Nothing."""

    wants_all = False


class Lines(Report):
    """The matching lines, or the matches."""

    def __init__(self, screen: Screen, printer: Printer) -> None:
        super().__init__(screen)
        self._printer = printer
        self._count = 0

    def start_file(self, name: str) -> None:
        self._printer.start_file(name)
        self._count = 0

    def take(self, found: Found) -> None:
        for text in self._printer.lines(found):
            self._screen.write(text.data)


class Counts(Lines):
    """The number of matching lines in each file."""

    def take(self, found: Found) -> None:
        self._count += len(self._printer.new_lines(found))

    def end_file(self) -> None:
        self._screen.write(b"%s%d\n" % (self._printer.prefix, self._count))


class Names(Lines):
    """The names of the files that match."""

    wants_all = False

    def take(self, found: Found) -> None:
        self._screen.write(self._printer.name + b"\n")


class Json(Report):
    """The records of the matches topic."""

    def __init__(self, screen: Screen, finder: Finder, by_lines: bool) -> None:
        super().__init__(screen)
        self._writer = MatchWriter(finder, "json")
        self._origin = self._writer.from_file(by_lines)

    def take(self, found: Found) -> None:
        for records in self._writer.write(*found, self._origin):
            self._screen.write(json_lines(records).data)


class Steps(Report):
    """The events of the steps topic, each with its model and its line as its time."""

    def __init__(self, screen: Screen, finder: Finder, by_lines: bool) -> None:
        super().__init__(screen)
        self._writer = SignalWriter(finder, "json", on_files=True)
        self._by_lines = by_lines
        self._dropped: dict[str, int] = {}

    def take(self, found: Found) -> None:
        for item in self._writer.write(*found, NO_CLOSES, b"", self._by_lines):
            if isinstance(item, Dropped):
                self._dropped[item.reason] = self._dropped.get(item.reason, 0) + 1
            else:
                self._screen.write(json_lines(item).data)

    def finish(self) -> None:
        for reason, count in self._dropped.items():
            self._screen.warn(f"{count:,} times, {reason}")


class Chain(Report):
    """Each unlikely step as it comes, and then the chain."""

    def __init__(
        self, screen: Screen, finder: Finder, settings: ChainSettings, as_json: bool
    ) -> None:
        from fyke.processors.scan.chain import RuleChain
        from fyke.processors.scan.trails import Trails

        super().__init__(screen)
        self._trails, self._chain = Trails(settings.rules), RuleChain(settings)
        self._trails.use(finder.names)
        self._as_json = as_json

    def start_file(self, name: str) -> None:
        self._trails.table.forget_all()

    def take(self, found: Found) -> None:
        if steps := self._trails.follow(*found, NO_CLOSES, 0):
            for _, event, _ in self._chain.learn(steps):
                step = f"{event['previous']} -> {event['rule']}, {event['probability']:.2g}"
                self._show(event, [f"{event['stream']}: unlikely at byte {event['end']}: {step}"])

    def finish(self) -> None:
        chain = self._chain.record()
        states = chain["states"]
        lines = [
            f"{share:7.2%}  {state}" for state, share in zip(states, chain["steady"], strict=True)
        ]
        rows = [[line] for line in lines]
        for i, j, count, chance in zip(
            *(chain[k] for k in ("from", "to", "counts", "probabilities")), strict=True
        ):
            rows[i].append(f"{chance:16.2%}  -> {states[j]} ({count:,})")
        head = f"{chain['steps']:,} steps. Each rule's steady share, and what follows it:"
        self._show(chain, [head, *(line for row in rows for line in row)])

    def _show(self, record: dict[str, Any], lines: list[str]) -> None:
        if self._as_json:
            self._screen.write(msgspec.json.encode(record) + b"\n")
        else:
            self._screen.write("".join(harmless(line) + "\n" for line in lines).encode())

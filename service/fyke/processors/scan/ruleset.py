"""Rules compiled for scanning, and the file of rules that a worker keeps up with."""

import contextlib
import logging
import os
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec.structs import replace

from fyke.core.errors import FykeError
from fyke.findings.finder import Finder
from fyke.findings.rule import Rule, RuleError
from fyke.processors.scan.matches import MatchWriter
from fyke.processors.scan.signals import SignalWriter
from fyke.rules import load_rules
from fyke.settings.scan import ScanSettings

log = logging.getLogger("fyke.scan")

_Stamps = dict[Path, tuple[int, int, int, int]]


def with_ids(rules: Sequence[Rule]) -> list[Rule]:
    """Give each rule that has no id its index, before any are left out."""
    return [replace(r, id=str(i)) if r.id is None else r for i, r in enumerate(rules)]


def for_input(rules: Sequence[Rule], topic: str) -> list[Rule]:
    """Return the rules that apply to an input."""
    return [
        rule
        for rule in rules
        if rule.inputs is None or any(fnmatchcase(topic, glob) for glob in rule.inputs)
    ]


def compile_rules(rules: Sequence[Rule], utf8: bool, history: int) -> Finder:
    """Return a finder, unless a rule would report every position of every text."""
    finder = Finder(rules, utf8, history=history)
    for rule, everywhere in zip(rules, finder.matches_everywhere, strict=True):
        if everywhere:
            raise RuleError(
                f"rule {rule.id!r} matches at every position, since `{rule.pattern[:200]}`"
                " can match no text at all; make some part of it required, as in a+ for a*"
            )
    return finder


class Ruleset:
    """The rules of one input: their finder, and the writers of their records."""

    def __init__(self, rules: Sequence[Rule], settings: ScanSettings, steps_format: str) -> None:
        self.rules = rules
        self.finder = compile_rules(rules, settings.utf8, settings.history)
        self.matches = MatchWriter(self.finder, settings.format)
        self.signals = None
        if any(rule.emit for rule in rules):
            self.signals = SignalWriter(self.finder, steps_format, on_files=False)

    def warm_up(self) -> None:
        """Load the kernels that these rules need."""
        self.finder.warm_up()
        self.matches.warm_up()
        if self.signals:
            self.signals.warm_up()


class Rulebook:
    """The current ruleset of each input. Inputs with the same rules share one."""

    def __init__(self, settings: ScanSettings, steps_format: str | None) -> None:
        self._settings = settings
        self._steps_format = steps_format
        self._sources: list[Path] = []
        self.error: str | None = None
        """Why the file as it is now is not in use."""
        self.rulesets: dict[str, Ruleset] = {}
        self.rulesets = self._load()
        # The files are not known before they are read, so the first refresh reads them again.
        self._read_at: _Stamps | None = None
        self._seen_at = self._stamps()

    def refresh(self) -> None:
        """Take up changed files, once two calls in a row have found them alike.

        A file that is still being written could hold some of the rules, and the others would lose
        their partial matches.
        """
        before, self._seen_at = self._seen_at, self._stamps()
        if self._seen_at != before or self._seen_at == self._read_at:
            return
        self._read_at = before
        try:
            rulesets = self._load()
        except (FykeError, OSError) as error:
            if self.error != str(error):
                log.error("the old rules stay in use: %s", error)
            self.error = str(error)
            return
        if self._stamps() != before:
            self._read_at = None
            return
        if rulesets != self.rulesets or self.error:
            for ruleset in rulesets.values():
                ruleset.warm_up()
            log.info("reloaded the rules from %s", self._settings.rules)
        self.rulesets, self.error = rulesets, None

    def _stamps(self) -> _Stamps:
        stamps = {}
        for path in self._sources:
            with contextlib.suppress(OSError):
                found = os.stat(path)
                stamps[path] = (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
        return stamps

    def _load(self) -> dict[str, Ruleset]:
        settings = self._settings
        self._sources = [settings.rules]
        rules = with_ids(load_rules(settings.rules, sources=self._sources))
        topics = [source.topic for source in settings.inputs]
        for rule in rules:
            if rule.inputs is not None and not any(for_input([rule], topic) for topic in topics):
                log.warning("rule %r applies to none of the inputs: %s", rule.id, ", ".join(topics))
            if rule.emit and self._steps_format is None:
                raise RuleError(f"rule {rule.id!r} emits events: set learn.steps or scan.steps")
        known, rulesets = list(self.rulesets.values()), {}
        for topic in topics:
            chosen = for_input(rules, topic)
            ruleset = next((ruleset for ruleset in known if ruleset.rules == chosen), None)
            if ruleset is None:
                known.append(ruleset := Ruleset(chosen, settings, self._steps_format or "msgpack"))
            rulesets[topic] = ruleset
        return rulesets

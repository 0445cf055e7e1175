"""A rule: a pattern, and what to report when it matches."""

import re

from msgspec import Struct

from fyke.core.errors import FykeError

MAX_ERRORS = 8
"""The most edits that an approximate rule may allow."""

PLACEHOLDER = re.compile(r"\{(\w+)\}")
"""In a signal's string, the name of a capture."""


class RuleError(FykeError, ValueError):
    """A rule or a file of rules cannot be used."""


class Signal(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The event for a learner that a match stands for. A string may hold `{capture}`."""

    model: str
    episode: str | int | None = None
    """By default, the stream."""
    state: str | int | None = None
    action: str | int | None = None
    reward: str | float | None = None
    terminated: bool = False
    truncated: bool = False
    id: str | int | None = None
    time: str | float | None = None

    @property
    def captures(self) -> list[str]:
        """The names of the captures that the signal uses."""
        values = (getattr(self, name) for name in self.__struct_fields__)
        return [name for v in values if isinstance(v, str) for name in PLACEHOLDER.findall(v)]


class Filter(Struct, frozen=True, forbid_unknown_fields=True):
    """Drops a finding when every pattern given here is found in its part of the finding."""

    line: str | None = None
    match: str | None = None
    value: str | None = None
    """The value is the capture `Rule.value_group`."""


class Examples(Struct, frozen=True, forbid_unknown_fields=True):
    """Texts that a rule must find something in, and texts that it must not."""

    match: tuple[str, ...] = ()
    no_match: tuple[str, ...] = ()


class Rule(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One rule. docs/rules.md explains each field."""

    pattern: str
    id: str | None = None
    """A finder names a rule that has no id by its index."""
    report: str = "ends"
    """One of `ends`, `matches` and `lines`."""
    scope: str = "stream"
    """`stream` or `line`."""
    errors: int = 0
    secret: bool = False
    unless: str | tuple[str, ...] = ()
    requires: str | None = None
    """A pattern that the finding's line must match as well."""
    allow: tuple[Filter, ...] = ()
    entropy: float = 0.0
    """The value's Shannon entropy, in bits a byte, must be above this."""
    value_group: int = 0
    """The capture that is the finding's value. With 0, the first that is not empty, or else all."""
    severity: str | int | None = None
    tags: tuple[str, ...] = ()
    description: str = ""
    inputs: tuple[str, ...] | None = None
    """The topics that the rule applies to. By default, all."""
    examples: tuple[str, ...] | Examples = ()
    emit: Signal | None = None

    def __post_init__(self) -> None:
        if self.report not in ("ends", "matches", "lines"):
            raise RuleError(f'report is "ends", "matches" or "lines", not {self.report!r}')
        if self.scope not in ("stream", "line"):
            raise RuleError(f'scope is "stream" or "line", not {self.scope!r}')
        if not 0 <= self.errors <= MAX_ERRORS:
            raise RuleError(f"errors may be from 0 to {MAX_ERRORS}")
        if not 0 <= self.entropy < 8:
            raise RuleError("entropy is in bits a byte, from 0 to below 8")
        if any(test == Filter() for test in self.allow):
            raise RuleError("each entry of allow needs a line, a match or a value")
        if self.report == "lines" and self.emit and self.emit.captures:
            raise RuleError('a signal that uses captures cannot have report = "lines"')

    @property
    def shows_text(self) -> bool:
        """Whether the rule asks for text in its events. A signal alone does not."""
        return self.report != "ends"

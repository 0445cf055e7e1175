"""The `[scan]` section: which topics are read, how their records hold text, and where ends go."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from fyke.settings.duration import milliseconds

Name = Annotated[str, Meta(min_length=1)]
Format = Literal["msgpack", "json"]


class InputSettings(Struct, forbid_unknown_fields=True, frozen=True):
    """One topic of text."""

    topic: Name
    framing: Literal["chunks", "records"]
    start: Literal["earliest", "latest"] = "earliest"
    field: Name | None = None
    """Values are JSON objects, and this field or dotted path holds the text."""
    terminator: Annotated[str, Meta(min_length=1, max_length=16)] | None = None
    """Ends each value that does not end with it, and joins one key's values into a stream."""
    strip_colors: bool = False

    @property
    def has_streams(self) -> bool:
        """Whether a match can span records."""
        return self.framing == "chunks" or self.terminator is not None


class ChainSettings(Struct, forbid_unknown_fields=True, frozen=True):
    """A Markov chain, learned from the order in which rules fire on each stream."""

    name: Name = "rules"
    """The key of the published chain."""
    rules: list[Name] | None = None
    """The ids, or globs of ids, of the rules that count. By default all do."""
    output: Name = "fyke.chains"
    flagged: Name = "fyke.flagged"
    threshold: Annotated[float, Meta(gt=0, lt=1)] = 0.001
    """A step is flagged if the chain gives it less than this probability."""


class ScanSettings(Struct, forbid_unknown_fields=True, frozen=True):
    """The `[scan]` section."""

    rules: Path
    inputs: Annotated[list[InputSettings], Meta(min_length=1)]
    output: Name = "fyke.matches"
    format: Format = "msgpack"
    idle_close: str = "7d"
    utf8: bool = True
    history: Annotated[int, Meta(ge=16, le=1 << 16)] = 1 << 16
    """The longest text of a finding, in bytes. With more, one might not fit in a record."""
    steps: Name | None = None
    """Where rules with `emit` send their events. By default `learn.steps`."""
    chain: ChainSettings | None = None

    def __post_init__(self) -> None:
        try:
            milliseconds(self.idle_close)
        except ValueError as error:
            raise ValueError(f"idle_close: {error}") from None
        read = Counter(source.topic for source in self.inputs)
        written = [self.output, self.steps]
        if self.chain:
            written += [self.chain.output, self.chain.flagged]
        for topic, count in read.items():
            if count > 1:
                raise ValueError(f"the topic {topic!r} is among the inputs {count} times")
            if topic in written:
                raise ValueError(f"the topic {topic!r} is both an input and an output")

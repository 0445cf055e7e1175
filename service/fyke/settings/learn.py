"""The `[learn]` section: where transitions and steps come from, and which models they feed."""

import math
from fnmatch import fnmatchcase
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from fyke.learning.options import AnyOptions
from fyke.settings.duration import milliseconds
from fyke.settings.scan import Format, Name

TRANSITIONS_TOPIC = "fyke.transitions"
POLICIES_TOPIC = "fyke.policies"
MAX_NAME_BYTES = 255
MAX_OPTIONS_BYTES = 100_000
"""A model's options, action names included, are repeated in each of its policy's head records."""


def name_problem(name: bytes | None) -> str | None:
    """Say why no model can have this name, if that is so."""
    if not name:
        return "the model's name, which is the record's key, is missing"
    if len(name) > MAX_NAME_BYTES:
        return f"a model's name has at most {MAX_NAME_BYTES} bytes, not {len(name)}"
    if b"#" in name:
        return "a model's name cannot contain '#'"
    try:
        name.decode()
    except UnicodeDecodeError:
        return "a model's name must be UTF-8"
    return None


class LearnSettings(Struct, forbid_unknown_fields=True, frozen=True):
    """The `[learn]` section."""

    model: Annotated[dict[str, AnyOptions], Meta(min_length=1)]
    """Options by a model's name, or by a glob that makes a model of each name that fits."""
    input: Name = TRANSITIONS_TOPIC
    output: Name = POLICIES_TOPIC
    steps: Name | None = None
    format: Format = "msgpack"
    """Of all three topics, except those that have a key of their own below."""
    input_format: Format | None = None
    output_format: Format | None = None
    steps_format: Format | None = None
    max_models: Annotated[int, Meta(ge=1)] = 10_000
    """The most models that one glob makes on one home partition."""
    publish_interval: str = "100ms"
    """The least time between two versions of a policy."""
    window: str = "60s"
    """How long a decision among the steps waits for rewards."""
    default_reward: float = 0.0
    """What a decision earns if no reward came."""
    idle_close: str = "1h"
    """An episode of steps that is silent this long is truncated."""
    max_waiting: Annotated[int, Meta(ge=16)] = 500_000
    """The most episodes, decisions and early rewards that one home partition holds."""

    def __post_init__(self) -> None:
        for key in ("publish_interval", "window", "idle_close"):
            try:
                milliseconds(getattr(self, key))
            except ValueError as error:
                raise ValueError(f"{key}: {error}") from None
        if not math.isfinite(self.default_reward):
            raise ValueError("default_reward must be finite")
        topics = [self.input, self.output, self.steps]
        if len(set(topics)) < len(topics):
            raise ValueError("input, output and steps must be different topics")
        for name, options in self.model.items():
            if problem := name_problem(name.encode()):
                raise ValueError(f"model {name!r}: {problem}")
            if len(msgspec.json.encode(options)) > MAX_OPTIONS_BYTES:
                raise ValueError(f"model {name!r}: its options take over {MAX_OPTIONS_BYTES} bytes")

    def table_for(self, name: str) -> str | None:
        """Return the key in `model` that covers a model: its own name, or the first glob."""
        if name in self.model:
            return name
        return next((glob for glob in self.model if fnmatchcase(name, glob)), None)

    def format_of(self, topic: str) -> Format:
        """Return the format of the input, the output or the steps topic."""
        own = {
            self.input: self.input_format,
            self.output: self.output_format,
            self.steps: self.steps_format,
        }
        return own.get(topic) or self.format

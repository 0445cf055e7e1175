"""The keys of the transitions' state topic, and how a model is forgotten there.

| Key | Value |
| `M`, the model's name | a `StoredModel`, as MessagePack |
| `L`, the name's size as a byte, the name, the learner's own key | the learner's |
| `S`, the assembler's own key | the assembler's |
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from fyke.core.errors import StateError
from fyke.core.records import Records, to_pairs
from fyke.processors.learn.homes import page_key

FORMAT = 1
MODEL, LEARNER, STEPS = b"M", b"L", b"S"


class StoredModel(msgspec.Struct):
    """What must outlive a model's owner besides what it has learned."""

    format: int
    version: int
    """Of its latest policy."""
    partition: int
    """Of the policies topic. It stays put when that topic gains partitions."""
    pages: int
    fingerprint: dict[str, Any] | None
    """The options that what it has learned depends on. None if it has learned nothing."""
    forgotten: bool = False
    """The next owner has yet to drop the model's waiting steps."""


def learner_prefix(name: bytes) -> bytes:
    return LEARNER + bytes([len(name)]) + name


def keep_last(values: dict[bytes, bytes], records: Records) -> None:
    """Keep each key's last value, under the key without its first byte."""
    for key, value in to_pairs(records):
        assert key is not None
        if value is None:
            values.pop(key[1:], None)
        else:
            values[key[1:]] = value


def read_model(name: bytes, value: bytes) -> StoredModel:
    """Decode a model's record, or raise `StateError`."""
    try:
        stored = msgspec.msgpack.decode(value, type=StoredModel)
    except (msgspec.DecodeError, UnicodeDecodeError):
        stored = None
    if stored is None or stored.format != FORMAT:
        shown = name.decode(errors="replace")
        raise StateError(f"the stored model {shown!r} is damaged, or not in format {FORMAT}")
    return stored


class Forgetting(NamedTuple):
    """What to write, in one transaction, to forget a model."""

    state: list[tuple[bytes, bytes | None]]
    policies: list[tuple[bytes, bytes | None]]
    partition: int
    """Of the policies topic."""


def forget(name: str, stored: Mapping[bytes, bytes]) -> Forgetting | None:
    """Plan to forget a model, given one state partition's keys. None if the model is not there.

    Only the values of the keys that start with MODEL are read. The model's version stays, so that
    its next policy has a higher one than any before.
    """
    key = name.encode()
    if MODEL + key not in stored:
        return None
    model = read_model(key, stored[MODEL + key])
    stub = StoredModel(FORMAT, model.version, model.partition, 0, None, forgotten=True)
    prefix = learner_prefix(key)
    state: list[tuple[bytes, bytes | None]] = [(k, None) for k in stored if k.startswith(prefix)]
    state.append((MODEL + key, msgspec.msgpack.encode(stub)))
    published = [key, *(page_key(key, page) for page in range(model.pages))]
    return Forgetting(state, [(record, None) for record in published], model.partition)

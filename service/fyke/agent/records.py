"""Reads one model's records from the policies topic, with no I/O of its own.

A `Shelf` keeps the last value of each key unopened, so a long log of old versions costs little.
A `Follower` opens only the pages that changed since the version that it last gave out.

A pin is a copy of one version: its head under `model#pin`, and its pages under `model#pin7#0` and
so on, for version 7. A new pin thus never overwrites a page that the last one still needs.
"""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from fyke.core.errors import FykeError
from fyke.core.records import Records, select, to_pairs
from fyke.learning.options import Options, parse
from fyke.learning.policy import Entries, Policy
from fyke.processors.learn.homes import page_key
from fyke.processors.learn.publish import FORMAT

Rows = tuple[list[int | str], Entries]
_Record = TypeVar("_Record")


class PolicyError(FykeError, ValueError):
    """A policy's records cannot be used."""


class Stamp(msgspec.Struct):
    """What can be read of any policy record without opening its lists."""

    version: int
    updates: int = 0
    algorithm: str = ""
    pages: list[int] = []
    format: int = FORMAT
    options: dict[str, Any] = {}
    summary: dict[str, Any] = {}


class _Lists(msgspec.Struct):
    states: list[int | str]
    best: list[int]
    values: list[float]
    q: list[list[float]]
    counts: list[list[int]]
    masks: list[list[bool]] | None = None
    spread: list[list[float]] | None = None


def decode(value: bytes, kind: type[_Record]) -> _Record:
    """Read a record in either format: no MessagePack map starts with a brace."""
    codec = msgspec.json if value.startswith(b"{") else msgspec.msgpack
    try:
        return codec.decode(value, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise PolicyError(f"a record of the policy is malformed: {error}") from None


def _options(head: Stamp) -> Options:
    if head.format != FORMAT:
        raise PolicyError(f"the policy is in format {head.format}, and this fyke reads {FORMAT}")
    try:
        return parse(head.options)
    except ValueError as error:
        raise PolicyError(f"the policy's options cannot be used: {error}") from None


def _rows(lists: _Lists, options: Options) -> Rows:
    count, actions = len(lists.states), options.action_count

    def table(rows: list[Any] | None, kind: type) -> Any:
        if rows is None:
            return None
        if set(map(len, rows)) - {actions}:
            raise ValueError
        return np.fromiter(chain.from_iterable(rows), kind).reshape(count, actions)

    try:
        entries = Entries(
            np.array(lists.best, np.int64).reshape(count),
            np.array(lists.values, np.float64).reshape(count),
            table(lists.q, np.float64),
            table(lists.counts, np.int64),
            table(lists.masks, np.bool_),
            table(lists.spread, np.float64),
        )
    except (ValueError, OverflowError):
        raise PolicyError("a policy's lists do not fit its states and actions") from None
    if ((entries.best < 0) | (entries.best >= actions)).any() or not np.isfinite(entries.q).all():
        raise PolicyError("a policy has an unknown action or a value that is not finite")
    return lists.states, entries


def policy_from(records: Iterable[Mapping[str, Any]]) -> Policy:
    """Return the policy in one head record and its pages, as `fyke learn --json` prints them."""
    records = list(records)
    heads = [record for record in records if "pages" in record]
    if len(heads) != 1:
        raise PolicyError(f"a policy has one head record, and here are {len(heads)}")
    try:
        head = msgspec.convert(heads[0], Stamp)
        lists = msgspec.convert(records, list[_Lists])
    except msgspec.ValidationError as error:
        raise PolicyError(f"a record of the policy is malformed: {error}") from None
    if sorted(head.pages) != sorted(r.get("version", 0) for r in records if "pages" not in r):
        raise PolicyError("the policy's pages are not those that its head lists")
    policy = Policy(_options(head), head.updates)
    for page in lists:
        policy.put(*_rows(page, policy.options))
    return policy


def pin_key(model: bytes) -> bytes:
    return model + b"#pin"


def page_keys(key: bytes, head: Stamp) -> list[bytes]:
    """Return the keys of the pages of the head that has this key."""
    stem = key + b"%d" % head.version if b"#" in key else key
    return [page_key(stem, number) for number in range(len(head.pages))]


class Shelf(dict[bytes, bytes]):
    """The last value of each of one model's keys."""

    def __init__(self, model: bytes) -> None:
        super().__init__()
        self.model = model

    def own(self, records: Records) -> list[tuple[bytes, bytes | None]]:
        """Return the model's records among those of a partition."""
        which = np.flatnonzero(records.key_size >= len(self.model))
        for place, byte in enumerate(self.model):
            which = which[records.data[records.key_start[which] + place] == byte]
        pairs = to_pairs(select(records, which))
        return [(k, v) for k, v in pairs if k and k.partition(b"#")[0] == self.model]

    def put(self, key: bytes, value: bytes | None) -> None:
        if value is None:
            self.pop(key, None)
        else:
            self[key] = value

    def whole(self, key: bytes) -> tuple[Stamp, list[bytes]] | None:
        """Return the head with this key, and its pages, if they are all here."""
        if key not in self:
            return None
        head = decode(self[key], Stamp)
        pages = [self.get(page, b"") for page in page_keys(key, head)]
        versions = [decode(page, Stamp).version if page else None for page in pages]
        return (head, pages) if versions == head.pages else None


class Change(NamedTuple):
    """What a new version changes."""

    head: Stamp
    options: Options
    pages: list[Rows]
    is_whole: bool
    """The pages are all of it, so nothing of the last version may stay."""

    def apply(self, policy: Policy | None = None) -> Policy:
        """Put the pages into the last version's policy, or into an empty one."""
        policy = Policy(self.options) if policy is None else policy
        for page in self.pages:
            policy.put(*page)
        policy.updates = self.head.updates
        return policy


def open_change(head: Stamp, values: list[bytes], is_whole: bool) -> Change:
    """Decode the records that hold a version's new lists."""
    options = _options(head)
    return Change(head, options, [_rows(decode(v, _Lists), options) for v in values], is_whole)


class Follower:
    """Follows the head with one key. It takes off the shelf what it has opened."""

    def __init__(self, shelf: Shelf, key: bytes) -> None:
        self._shelf, self.key = shelf, key
        self._last = Stamp(0)

    def forget(self) -> None:
        """Note that the head was deleted."""
        self._last = Stamp(0)

    def change(self) -> Change | None:
        """Return a new version, once all its pages are there."""
        if self.key not in self._shelf:
            return None
        head = decode(self._shelf[self.key], Stamp)
        goes_on = head.version > self._last.version and b"#" not in self.key
        held = self._last.pages if goes_on else []
        keys = [
            (key, version)
            for number, (key, version) in enumerate(
                zip(page_keys(self.key, head), head.pages, strict=True)
            )
            if number >= len(held) or held[number] != version
        ]
        for key, version in keys:
            if key not in self._shelf or decode(self._shelf[key], Stamp).version != version:
                return None
        values = [self._shelf[key] for key, _ in keys] if head.pages else [self._shelf[self.key]]
        change = open_change(head, values, len(keys) == len(head.pages))
        for key in (self.key, *(key for key, _ in keys)):
            del self._shelf[key]
        self._last = head
        return change
